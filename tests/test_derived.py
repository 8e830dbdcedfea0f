"""The delta method, ratios, margins and intervals of predictions."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import jaxmle


def test_delta_in_closed_form(frame):
    fit = jaxmle.fit("normal", frame.z)
    mu, sigma = fit.params.values()
    table = fit.delta(lambda p: {"cv": p["sigma"] / p["mu"], "both": jnp.array([p["mu"], p["sigma"] ** 2])})
    cv = sigma / mu
    assert list(table.index) == ["cv", "both[0]", "both[1]"]
    np.testing.assert_allclose(
        table.se * np.sqrt(240), [cv * np.sqrt(0.5 + cv**2), sigma, np.sqrt(2) * sigma**2], rtol=1e-7
    )
    with pytest.raises(ValueError, match="Did you mean `sigma`"):
        fit.delta(lambda p: p["sgima"])
    with pytest.raises(ValueError, match=r"jax\.numpy"):
        fit.delta(lambda p: np.exp(p["mu"]))


def test_delta_knows_which_combinations_are_determined(frame):
    with pytest.warns(jaxmle.FitWarning):
        fit = jaxmle.fit("poisson", frame.assign(twice=2 * frame.x), "count ~ x + twice")
    table = fit.delta(lambda p: [p["rate:x"] + 2 * p["rate:twice"], p["rate:x"]])
    np.testing.assert_allclose(table.iloc[0], jaxmle.fit("poisson", frame, "count ~ x").table().iloc[1], rtol=1e-5)
    assert table.iloc[1].isna().all()


def test_ratios(frame):
    peer = smf.logit("hit ~ x", frame).fit(disp=0)
    ratios = jaxmle.fit("logistic", frame, "hit ~ x").ratios()
    np.testing.assert_allclose(
        ratios[["estimate", "lower", "upper"]], np.exp(np.c_[peer.params, peer.conf_int()]), rtol=1e-6
    )
    np.testing.assert_allclose(ratios.p_value, peer.pvalues, rtol=1e-5)
    with pytest.raises(ValueError, match="log or logit"):
        jaxmle.fit("probit", frame, "hit ~ x").ratios()


@pytest.mark.parametrize(
    "model, peer, response",
    [("probit", sm.Probit, "hit"), ("poisson", sm.Poisson, "count"), ("multinomial", sm.MNLogit, "group")],
)
def test_margins_against_statsmodels(frame, model, peer, response):
    expected = peer(frame[response], sm.add_constant(frame[["x", "z"]])).fit(disp=0, tol=1e-12).get_margeff()
    for fit in (jaxmle.fit(model, frame, f"{response} ~ x + z"), jaxmle.fit(model, frame[response], frame[["x", "z"]])):
        np.testing.assert_allclose(
            fit.margins()[["estimate", "se"]].T, [expected.margeff.ravel(), expected.margeff_se.ravel()], rtol=1e-5
        )


def test_margins_through_interactions_transforms_and_weights(frame):
    data = frame.assign(b=frame.group == "b")
    fit = jaxmle.fit("logistic", data, "hit ~ x * b + I(x**2) + np.log(z)", freq_weights="w")
    x, z, own, weights = (
        data.x.to_numpy(),
        data.z.to_numpy(),
        1.0 * data.b.to_numpy(),
        (data.w / data.w.sum()).to_numpy(),
    )

    def by_hand(p, z=z):
        def chance(b):
            eta = p["p:Intercept"] + (p["p:x"] + p["p:x:b"] * b) * x + p["p:b"] * b + p["p:I(x ** 2)"] * x**2
            return 1 / (1 + jnp.exp(-eta - p["p:np.log(z)"] * np.log(z)))

        slope = chance(own) * (1 - chance(own))
        effects = (
            slope * (p["p:x"] + p["p:x:b"] * own + 2 * p["p:I(x ** 2)"] * x),
            chance(1) - chance(0),
            slope * p["p:np.log(z)"] / z,
        )
        return [weights @ each for each in effects]

    found = fit.margins(cov="sandwich")
    assert list(found.index) == [("x", "slope"), ("b", "True - False"), ("z", "slope")]
    np.testing.assert_allclose(found, fit.delta(by_hand, cov="sandwich"), rtol=1e-6)
    np.testing.assert_allclose(fit.margins(at={"z": 2}), fit.delta(lambda p: by_hand(p, 2.0)), rtol=1e-6)


def test_contrasts_are_differences_of_average_predictions(frame):
    fit = jaxmle.fit("poisson", frame, "count ~ bs(x, df=4) + group * z + C(w)", offset="log_exposure")
    found = fit.margins(["x", "group", "w"], contrasts={"z": (1, 3)}).estimate

    def change(name, low, high):
        return (fit.predict(frame.assign(**{name: high})) - fit.predict(frame.assign(**{name: low}))).mean()

    assert found["group", "c - a"] == pytest.approx(change("group", "a", "c"))
    assert found["w", "4 - 1"] == pytest.approx(change("w", 1, 4))
    assert found["z", "3 - 1"] == pytest.approx(change("z", 1, 3))
    low, high = (np.clip(frame.x + each, frame.x.min(), frame.x.max()) for each in (-1e-4, 1e-4))
    assert found["x", "slope"] == pytest.approx(
        ((fit.predict(frame.assign(x=high)) - fit.predict(frame.assign(x=low))) / (high - low)).mean(), rel=1e-4
    )


@pytest.mark.parametrize("unit, origin", [(1e-9, 0), (3600, 1.7e9), (1, 1e7)])
def test_margins_in_any_units_and_in_a_users_model(frame, unit, origin):
    expected = jaxmle.fit("logistic", frame, "hit ~ x").margins().iloc[0, :2] / unit
    data = frame.assign(x=frame.x * unit + origin)
    own = jaxmle.model(a=0.0, b=0.0, mean=lambda x, a, b: 1 / (1 + jnp.exp(-a - b * x)))(
        lambda hit, x, a, b: hit * (a + b * x) - jnp.logaddexp(0, a + b * x)
    )
    for fit in (jaxmle.fit("logistic", data, "hit ~ x"), jaxmle.fit(own, data)):
        np.testing.assert_allclose(fit.margins().iloc[0, :2], expected, rtol=1e-4)


@pytest.mark.parametrize("model, family, response", [("logistic", "Binomial", "hit"), ("poisson", "Poisson", "count")])
def test_confidence_bands_against_statsmodels(frame, model, family, response):
    new = pd.DataFrame({"x": [-4.0, 0, 5], "group": list("abc")}, index=[7, 8, 9])
    peer = smf.glm(f"{response} ~ x + group", frame, family=getattr(sm.families, family)()).fit(
        tol=1e-13, cov_type="HC0"
    )
    found = jaxmle.fit(model, frame, f"{response} ~ x + group").predict(
        new, interval="confidence", level=0.9, cov="sandwich"
    )
    np.testing.assert_allclose(found, peer.get_prediction(new).summary_frame(0.1), rtol=1e-6)
    assert found.index.equals(new.index)


def test_bands_of_several_parameters_stay_in_range(frame):
    new = pd.DataFrame({"x": [-9.0, 9.0]})
    shares = jaxmle.fit("multinomial", frame, "group ~ x").predict(new, interval="confidence")
    assert list(shares.loc[0].index) == list("abc") and ((shares.lower > 0) & (shares.upper < 1)).all()
    fit = jaxmle.fit("lognormal", frame, "wait ~ x")
    band, expected = (
        fit.predict(new, interval="confidence"),
        fit.delta(lambda p: jnp.exp(p["mu"][0] + p["mu"][1] * new.x.to_numpy() + p["sigma"] ** 2 / 2)),
    )
    np.testing.assert_allclose(band[["estimate", "se"]], expected[["estimate", "se"]])
    assert (band.lower > 0).all() and (expected.lower < 0).any()


@pytest.mark.parametrize("model", ["normal", "weibull", "poisson"])
def test_prediction_intervals_cover_far_from_the_data(model):
    rng, covered = np.random.default_rng(0), []
    x = np.r_[np.linspace(-1, 1, 80), np.full(200, 5.0)]
    draw = {
        "normal": rng.normal,
        "weibull": lambda eta: np.exp(eta) * rng.weibull(2, len(x)),
        "poisson": lambda eta: rng.poisson(np.exp(eta + 4)),
    }[model]
    for _ in range(40 if model == "poisson" else 80):
        y = draw(0.1 * x)
        band = jaxmle.fit(model, y[:80], x[:80]).predict([5.0], interval="prediction", level=0.9).iloc[0]
        covered.append(((band.lower <= y[80:]) & (y[80:] <= band.upper)).mean())
    assert 0.85 < np.mean(covered) < 0.95


def test_a_counts_quantile_takes_its_ends_from_the_rate():
    fit = jaxmle.fit("poisson", [1, 3, 2, 5, 0, 2])
    band = fit.predict(kind="quantile", q=0.9, interval="confidence").iloc[0]
    np.testing.assert_equal(list(band), [4, np.nan, *stats.poisson.ppf(0.9, fit.table().iloc[0, 4:])])
