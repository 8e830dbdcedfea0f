"""Means, labels and parameters, for the fit's own rows and for new ones."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import NORMAL, logit, normal_logpdf, poisson, with_ones

import jaxmle


def test_probabilities_and_labels(frame):
    frame["answer"] = np.where(frame.hit, "yes", "no")
    fit, p = jaxmle.fit("logistic", frame, "answer ~ x"), logit(frame.hit, with_ones(frame.x)).mu
    assert_allclose(fit.predict(), p, rtol=1e-7)
    assert_allclose(fit.predict({"x": frame.x}, "logit"), np.log(p / (1 - p)), atol=1e-7)
    assert_array_equal(fit.predict(frame, "label"), np.where(p > 0.5, "yes", "no"))


def test_a_matrix_by_position_and_a_frame_by_name(frame):
    X, p = frame[["x", "z"]], logit(frame.hit, with_ones(frame.x, frame.z)).mu
    bare, named = jaxmle.fit("logistic", frame.hit, X.to_numpy()), jaxmle.fit("logistic", frame.hit, X)
    for fit, new in [(bare, X.to_numpy()), (bare, X), (bare, {"p": X}), (named, frame[["z", "w", "x"]])]:
        assert_allclose(fit.predict(new), p, rtol=1e-7)
    assert_allclose(named.predict(X.to_numpy()[0]), p[:1], rtol=1e-7)
    assert_allclose(named.predict(frame[["z", "x"]].iloc[0]), p[:1], rtol=1e-7)
    with pytest.raises(ValueError, match="had 2 columns"):
        bare.predict(np.ones((4, 3)))


def test_the_mean_of_an_exponential_is_not_its_rate(frame):
    fit, means = jaxmle.fit("exponential", frame, "wait ~ group"), frame.groupby("group").wait.mean()
    assert_allclose(fit.predict({"group": ["c", "a"]}), means[["c", "a"]], rtol=1e-7)
    assert_allclose(fit.predict({"group": ["b"]}, "rate"), 1 / means["b"], rtol=1e-7)


def test_each_parameter_needs_only_its_own_columns(frame):
    fit = jaxmle.fit("normal", frame, {"mu": "height ~ x", "sigma": "~ z"})
    assert_allclose(fit.predict({"x": [2.0]}), [fit.params["mu"] @ [1, 2]])
    assert_allclose(fit.predict({"z": [2.0]}, "sigma"), [np.exp(fit.params["sigma"] @ [1, 2])])


def test_a_fit_with_an_offset_needs_one(frame):
    fit = jaxmle.fit("poisson", frame, "count ~ x", offset="log_exposure")
    mean = poisson(frame["count"], with_ones(frame.x), offset=frame.log_exposure.to_numpy()).mu
    assert_allclose(fit.predict(frame), mean, rtol=1e-7)
    assert_allclose(fit.predict(frame, offset=frame.log_exposure + 1), mean * np.e, rtol=1e-7)
    with pytest.raises(ValueError, match="offset"):
        fit.predict(frame[["x"]])


def test_dropped_rows_keep_their_place(frame):
    frame.loc[1, "x"] = np.nan
    fit, kept = jaxmle.fit("logistic", frame, "hit ~ x", missing="drop"), frame.drop(1)
    expected = np.insert(logit(kept.hit, with_ones(kept.x)).mu, 1, np.nan)
    assert_allclose(fit.predict(), expected, rtol=1e-7)
    assert_allclose(fit.predict(frame), expected, rtol=1e-7)
    assert_array_equal(pd.isna(fit.predict(frame, "label")), np.isnan(expected))


def test_a_row_that_the_fit_cannot_determine_gets_nan(frame):
    with pytest.warns(jaxmle.FitWarning):
        fit = jaxmle.fit("logistic", frame.assign(twice=2 * frame.x), "hit ~ x + twice")
    expected = logit(frame.hit, with_ones(frame.x)).predict([1.0, 1.0])[0]
    assert_allclose(fit.predict({"x": [1.0, 1.0], "twice": [2.0, 0.0]}), [expected, np.nan], rtol=1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"group": ["d"]}, "`group` holds `d`, which the fit never saw"),
        ({"group": [1]}, "`group` holds `1`"),
        ({"w": [9]}, "9.*not among its levels"),
        ({"z": ["high"]}, "`z` must hold numbers"),
        ({"z": pd.to_datetime(["2020-01-01"])}, "cannot be evaluated"),
        ({"z": [np.nan]}, "`z` is missing in row 0"),
        ({"z": [-1.0]}, r"`log\(z\)` is nan in row 0"),
    ],
)
def test_bad_new_rows(frame, changes, message):
    fit = jaxmle.fit("logistic", frame, "hit ~ group + C(w) + log(z)")
    with pytest.raises(ValueError, match=message):
        fit.predict({"group": ["a"], "w": [1], "z": [1.0]} | changes)


def test_what_cannot_be_predicted(frame):
    fit = jaxmle.fit(normal_logpdf, frame.height, params=NORMAL)
    for kind, message in [("mean", "has no mean"), ("label", "no labels"), ("sgima", "Did you mean `sigma`")]:
        with pytest.raises(ValueError, match=message):
            fit.predict(kind=kind)
    with pytest.raises(ValueError, match="table"):
        jaxmle.fit("normal", frame, "height ~ x").predict(np.ones((3, 1)))


def test_several_quantiles_of_a_normal_model(frame):
    fit = jaxmle.fit("normal", frame.height)
    assert_allclose(
        fit.predict(frame[:1], "quantile", q=[0.5, 0.8413447]), [[fit.params["mu"], sum(fit.params.values())]], 1e-6
    )


def test_a_fit_does_not_predict_with_a_variable_that_has_changed():
    y, fits, k = np.array([1.0, 2.0, 6.0]), {}, 1.0

    @jaxmle.model(rate=jaxmle.positive(), mean=lambda rate: 1 / (rate * k))
    def scaled(y, rate):
        return jax.numpy.log(rate * k) - rate * k * y

    for k in (1.0, 3.0):
        fits[k] = jaxmle.fit(scaled, y), jaxmle.fit_many(scaled, np.stack([y, y]))
    for each in fits[1.0]:
        with pytest.raises(ValueError, match="changed since this fit"):
            each.predict()
    np.testing.assert_allclose(fits[1.0][0].predict(kind="rate"), 1 / 3)
    for k in fits:
        np.testing.assert_allclose(fits[k][0].predict(), 3.0)


def test_nor_after_pickling():
    k = 1.0

    @jaxmle.model(rate=jaxmle.positive(), mean=lambda rate: 1 / (rate * k))
    def scaled(y, rate):
        return jax.numpy.log(rate * k) - rate * k * y

    y = np.array([1.0, 2.0, 6.0])
    fit, joint = jaxmle.fit(scaled, y), jaxmle.fit(jaxmle.joint({"only": jaxmle.Likelihood(scaled, y)}))
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(), 3.0)
    k = 3.0
    fit, joint = pickle.loads(pickle.dumps((fit, joint)))
    assert_allclose([fit.params["rate"], joint.params["rate"]], 1 / 3)
    for question in (lambda: fit.predict({"y": y}), fit.profile_interval, joint.profile_interval):
        with pytest.raises(ValueError, match="changed since this fit"):
            question()


@pytest.mark.parametrize("kind", ["plain", "grouped", "many"])
def test_nor_is_it_saved_or_used_once_loaded(kind, tmp_path):
    k, rows = 1.0, pd.DataFrame({"y": [1.0, 5.0, 2.0, 4.0], "town": [0, 0, 1, 1]})

    @jaxmle.model(rate=jaxmle.positive(), mean=lambda y, rate: 0 * y + 1 / (rate * k))
    def scaled(y, rate):
        return (jax.numpy.log(rate * k) - rate * k * y).sum()

    model = jaxmle.grouped(scaled, "town") if kind == "grouped" else scaled
    fit = jaxmle.fit_many(model, rows, by="town") if kind == "many" else jaxmle.fit(model, rows)
    fit.save(tmp_path / "good")
    loaded, k = jaxmle.load(tmp_path / "good", model), 3.0
    with pytest.raises(ValueError, match="changed since this fit"):
        fit.save(tmp_path / "bad")
    for each in (fit, loaded, *pickle.loads(pickle.dumps((fit, loaded)))):
        with pytest.raises(ValueError, match="changed since this fit"):
            each.predict(rows)
    k = 1.0
    assert_allclose([fit.predict(rows), loaded.predict(rows)], 3.0)


def test_a_fit_without_data_is_saved_whatever_has_changed(tmp_path):
    centre = 1.0

    def loglik(params):
        return -((params["mu"] - centre) ** 2)

    fit, centre = jaxmle.fit(loglik, params={"mu": 0.0}), 3.0
    fit.save(tmp_path / "fit")
    assert_allclose(jaxmle.load(tmp_path / "fit", loglik).params["mu"], 1.0)


def test_nor_when_the_variable_chooses_the_form():
    link = jax.numpy.exp
    model = jaxmle.model(a=jaxmle.real(1.0), mean=lambda a: link(a))(lambda y, a: -((y - link(a)) ** 2))
    fit = jaxmle.fit(model, np.array([1.0, 2.0, 6.0]))
    assert_allclose(fit.predict(), 3.0)
    link = jax.numpy.sinh
    with pytest.raises(ValueError, match="changed since this fit"):
        fit.predict()


def test_nor_does_a_grouped_fit(frame):
    k = 1.0

    @jaxmle.model(mu=jaxmle.real(), sigma=jaxmle.positive(), mean=lambda mu: k * mu)
    def scaled(y, mu, sigma):
        return jax.scipy.stats.norm.logpdf(y, k * mu, sigma)

    rows = frame.assign(town=frame.index % 20, y=frame.height + frame.index % 20 % 3)
    fit = jaxmle.fit(jaxmle.random_intercept(scaled, "town"), rows, "y ~ x")
    assert fit.predict().mean() == pytest.approx(rows.y.mean(), abs=0.05)
    k = 3.0
    with pytest.raises(ValueError, match="changed since this fit"):
        fit.predict()
