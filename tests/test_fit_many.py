"""`fit_many` against a loop of `fit`, in each of its forms."""

import subprocess
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from devices import DEVICES
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.scipy.stats import norm

import jaxmle

FITS, ROWS = 12, 40


def quietly(function, *args, **kwargs):
    with warnings.catch_warnings(action="ignore", category=jaxmle.FitWarning):
        return function(*args, **kwargs)


def assert_same(fits, key, fit, rtol=1e-6):
    at, table, expected = list(fits.keys).index(key), fits.table().loc[key], fit.table()
    assert fits.status[at] == fit.status
    assert list(table.index) == fit.names
    np.testing.assert_allclose(table.se, expected.se, rtol=10 * rtol)
    np.testing.assert_allclose(
        table.estimate, expected.estimate, rtol=rtol, atol=rtol * np.nan_to_num(expected.se).max()
    )
    assert fits.loglik[at] == pytest.approx(fit.loglik, abs=1e-7)
    assert fits.nobs[at] == pytest.approx(fit.nobs)


def regression(model, seed=0, fits=FITS, rows=ROWS):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(fits, rows, 2)) * [1, 30] + [0, 50]
    eta = 0.3 + 0.6 * x[..., 0] + (x[..., 1] - 50) / 90
    draws = {
        "logistic": lambda: 1.0 * (rng.logistic(size=eta.shape) < eta),
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "normal": lambda: rng.normal(eta),
    }
    return draws[model](), x


def stores(seed=0, sizes=(9, 33, 64, 300, 1025, 2500)):
    rng = np.random.default_rng(seed)
    store = rng.permutation(np.repeat([f"s{at}" for at in range(len(sizes))], sizes))
    frame = pd.DataFrame(
        {"store": store, "price": rng.normal(size=len(store)), "day": rng.choice(list("abc"), len(store))}
    )
    return frame.assign(sold=rng.poisson(np.exp(1 - 0.4 * frame.price + 0.3 * (frame.day == "b"))))


def line(y, x, a, b, sigma):
    return norm.logpdf(y, a + b * x, sigma)


LINE = {"a": 0.0, "b": 0.0, "sigma": jaxmle.positive()}


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    model=st.sampled_from(["logistic", "poisson", "normal"]),
    seed=st.integers(0, 10_000),
    sizes=st.lists(st.integers(4, 200), min_size=1, max_size=6),
    unit=st.sampled_from([1e-6, 1.0, 1e6]),
    origin=st.sampled_from([0.0, 1e7]),
)
def test_groups_equal_a_loop_of_fit(model, seed, sizes, unit, origin):
    y, x = regression(model, seed, 1, sum(sizes))
    group = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(sizes)), sizes))
    frame = pd.DataFrame({"y": y[0], "u": (x[0, :, 0] + origin) * unit, "v": x[0, :, 1], "g": group})
    fits = quietly(jaxmle.fit_many, model, frame, "y ~ u + v", by="g")
    for key, part in frame.groupby("g"):
        fit = quietly(jaxmle.fit, model, part, "y ~ u + v")
        assert fits.status[key] == fit.status
        if fit.converged:
            assert_same(fits, key, fit)


@pytest.mark.parametrize("device", [pytest.param(None, id="threads"), *DEVICES])
@pytest.mark.parametrize("model", ["logistic", "poisson"])
def test_stacked_arrays_equal_a_loop_of_fit(model, device):
    y, x = regression(model)
    fits = jaxmle.fit_many(model, y, x, device=device)
    assert list(fits.keys) == list(range(FITS))
    for at in range(FITS):
        assert_same(fits, at, jaxmle.fit(model, y[at], x[at]))


def test_closed_forms_over_more_fits_than_one_pack():
    y = np.random.default_rng(1).normal(5, 2, size=(30_001, 7))
    fits = jaxmle.fit_many("normal", y)
    np.testing.assert_allclose(fits.params["mu"], y.mean(axis=1), rtol=1e-7)
    np.testing.assert_allclose(fits.params["sigma"], y.std(axis=1), rtol=1e-7)
    np.testing.assert_allclose(fits.se["sigma"], y.std(axis=1) / np.sqrt(14), rtol=1e-6)


def test_a_common_design_with_timestamps_weights_an_offset_and_a_fixed_coefficient():
    rng = np.random.default_rng(2)
    x = np.column_stack([1.7e9 + rng.uniform(0, 100, ROWS), rng.normal(size=ROWS)])
    y, weights = rng.poisson(4, (FITS, ROWS)), rng.integers(0, 4, (FITS, ROWS))
    options = {"offset": rng.normal(size=ROWS) / 4, "fixed": {"rate:x1": 0.1}}
    fits = jaxmle.fit_many("poisson", y, x, freq_weights=weights, **options)
    for at in range(FITS):
        assert_same(fits, at, jaxmle.fit("poisson", y[at], x, freq_weights=weights[at], **options))
    assert (fits.params["rate"][:, 2] == 0.1).all()


def test_sampling_weights_give_sandwich_errors_also_beside_a_separated_coefficient():
    y, x = regression("logistic")
    x[3, :, 1], y[3, :5] = np.arange(ROWS) < 5, 1
    weights = np.random.default_rng(3).uniform(0.5, 3, y.shape)
    fits = quietly(jaxmle.fit_many, "logistic", y, x, sampling_weights=weights)
    assert fits.status[3] == "separation"
    for at in range(5):
        assert_same(fits, at, quietly(jaxmle.fit, "logistic", y[at], x[at], sampling_weights=weights[at]))


def test_a_users_function_on_a_shared_grid_with_a_start_for_each_fit():
    def peak(y, t, centre, sigma):
        return norm.logpdf(y, jnp.exp(-((t - centre) ** 2)), sigma)

    t, centres = np.linspace(-20, 20, 200), np.linspace(-15, 15, FITS)
    y = np.exp(-((t - centres[:, None]) ** 2)) + np.random.default_rng(4).normal(0, 0.05, (FITS, 200))
    starts = t[y.argmax(axis=1)]
    fits = jaxmle.fit_many(peak, y, shared={"t": t}, params={"centre": starts, "sigma": jaxmle.positive()})
    np.testing.assert_allclose(fits.params["centre"], centres, atol=0.1)
    for at in (0, 7):
        params = {"centre": starts[at], "sigma": jaxmle.positive()}
        assert_same(fits, at, jaxmle.fit(peak, {"y": y[at], "t": t}, params=params))


def test_a_vector_as_long_as_the_fits_is_still_a_vector_or_else_refused():
    y, x = regression("normal", fits=2)
    params = {"beta": np.zeros(2), "sigma": jaxmle.positive()}
    fits = jaxmle.fit_many(lambda y, x, beta, sigma: norm.logpdf(y, x @ beta, sigma), {"y": y, "x": x}, params=params)
    np.testing.assert_allclose(fits.params["beta"][1], np.linalg.lstsq(x[1], y[1])[0], rtol=1e-6)
    with pytest.raises(ValueError, match="one start per fit or one vector"):
        jaxmle.fit_many(
            lambda y, x, beta, sigma: norm.logpdf(y, jnp.sum(x * beta), sigma), {"y": y, "x": x}, params=params
        )


def test_formulas_on_stacked_and_on_shared_columns():
    y, x = regression("poisson")
    arm = np.array(["a", "b"] * (ROWS // 2))
    on_shared = jaxmle.fit_many("poisson", y, "~ arm", shared={"arm": arm})
    on_both = jaxmle.fit_many("poisson", {"y": y, "u": x[..., 0]}, "y ~ arm + u", shared={"arm": arm})
    data = {"y": y[5], "arm": arm, "u": x[5, :, 0]}
    assert_same(on_shared, 5, jaxmle.fit("poisson", data, "y ~ arm"))
    assert_same(on_both, 5, fit := jaxmle.fit("poisson", data, "y ~ arm + u"))
    np.testing.assert_allclose(on_both.predict()[5], fit.predict(), rtol=1e-6)


@pytest.mark.parametrize("device", [pytest.param(None, id="threads"), *DEVICES])
def test_groups_of_very_unequal_sizes_in_any_order(device):
    frame = stores()
    fits = jaxmle.fit_many("poisson", frame, "sold ~ price", by="store", device=device)
    assert list(fits.keys) == sorted(set(frame.store))
    for key, part in frame.groupby("store"):
        assert_same(fits, key, jaxmle.fit("poisson", part, "sold ~ price"))


def test_groups_by_several_columns_of_a_polars_table():
    pl = pytest.importorskip("polars")
    frame = stores(sizes=(200, 300))
    fits = jaxmle.fit_many("poisson", pl.from_pandas(frame), "sold ~ price", by=["store", "day"])
    assert fits.table().index.names == ["store", "day", "name"]
    for key, part in frame.groupby(["store", "day"]):
        assert_same(fits, key, jaxmle.fit("poisson", part, "sold ~ price"))
    np.testing.assert_allclose(fits.predict(frame), fits.predict())


@pytest.mark.parametrize(
    "absent, lost", [("c", ["rate:day[T.c]"]), ("a", ["rate:Intercept", "rate:day[T.b]", "rate:day[T.c]"])]
)
def test_an_absent_level_is_nan_and_the_rest_stays_right(absent, lost):
    frame = stores(sizes=(200, 300)).query("store == 's1' or day != @absent")
    with pytest.warns(jaxmle.FitWarning, match="1 of 2 fits did not converge: 1 not_identified"):
        fits = jaxmle.fit_many("poisson", frame, "sold ~ price + day", by="store")
    part = frame.query("store == 's0'")
    table, alone = fits.table().loc["s0"], jaxmle.fit("poisson", part, "sold ~ price + day")
    assert list(table.index[table.estimate.isna()]) == lost
    assert all(name in fits.message("s0") for name in lost)
    np.testing.assert_allclose(
        table.loc["rate:price"][:2].astype(float), alone.table().loc["rate:price"][:2], rtol=1e-6
    )
    np.testing.assert_allclose(fits.predict(part), alone.predict(), rtol=1e-6)
    assert np.isnan(fits.predict({"store": ["s0"], "price": [0.0], "day": [absent]})).all()
    assert fits["s0"].status == "not_identified"


def test_each_fit_has_its_own_status_and_disturbs_no_other():
    y, x = regression("logistic")
    clean = jaxmle.fit_many("logistic", y, x)
    y[1] = x[1, :, 0] > 0
    x[2, :, 1] = 2 * x[2, :, 0]
    x[0, 7, 1], y[4, 9], x[5, 3, 0] = np.nan, 2, np.inf
    with pytest.warns(jaxmle.FitWarning, match="5 of 12 fits") as caught:
        fits = jaxmle.fit_many("logistic", y, x)
    assert len(caught) == 1
    assert list(fits.status[:6]) == ["invalid_data", "separation", "not_identified", "converged", *["invalid_data"] * 2]
    assert fits.params["p"][1, 1] == np.inf
    assert "`x1` is missing in row 7" in fits.message(0)
    assert "`y` is 2 in row 9" in fits.message(4)
    assert np.isnan(fits.params["p"][[0, 4, 5]]).all()
    np.testing.assert_array_equal(fits.params["p"][6:], clean.params["p"][6:])
    np.testing.assert_array_equal(fits.se["p"][6:], clean.se["p"][6:])
    with pytest.raises(ValueError, match="row 3"):
        fits[5]


def test_boundary_and_unbounded_fits():
    counts = quietly(jaxmle.fit_many, "poisson", [[0, 0, 0], [1, 2, 3], [1, -1, 2], [1, 0.5, 2]])
    assert list(counts.status) == ["boundary", "converged", "invalid_data", "invalid_data"]
    np.testing.assert_allclose(counts.params["rate"], [0, 2, np.nan, np.nan])
    assert list(quietly(jaxmle.fit_many, "normal", [[2.0, 2, 2], [1, 2, 4]]).status) == ["unbounded", "converged"]


def test_bad_rows_in_groups_are_named_by_their_place_in_the_table_or_dropped():
    frame = stores(sizes=(50, 60, 70))
    row = int(np.flatnonzero(frame.store == "s1")[4])
    frame.loc[row, "price"] = np.nan
    fits = quietly(jaxmle.fit_many, "poisson", frame, "sold ~ price", by="store")
    assert list(fits.status) == ["converged", "invalid_data", "converged"]
    assert f"`price` is missing in row {row}" in fits.message("s1")
    dropped = jaxmle.fit_many("poisson", frame, "sold ~ price", by="store", missing="drop")
    assert_same(dropped, "s1", jaxmle.fit("poisson", frame.dropna().query("store == 's1'"), "sold ~ price"))


def test_dropping_missing_values_makes_stacks_of_unequal_length():
    y, x = regression("normal")
    y[0, 25:], x[1, 0, 0], y[2] = np.nan, np.nan, np.nan
    fits = quietly(jaxmle.fit_many, "normal", y, x, missing="drop")
    np.testing.assert_array_equal(fits.nobs[:4], [25, 39, np.nan, 40])
    assert_same(fits, 0, jaxmle.fit("normal", y[0, :25], x[0, :25]))
    assert_same(fits, 1, fits[1])


def test_labels_are_coded_once_for_all_fits():
    y = np.array([["no", "yes", "yes", "yes"], ["no", "no", "no", "no"]])
    fits = quietly(jaxmle.fit_many, "logistic", y)
    np.testing.assert_allclose(fits.params["p"], [0.75, 0])
    assert list(fits.predict(kind="label")[:, 0]) == ["yes", "no"]


def test_a_start_that_is_not_finite_and_a_gradient_hidden_by_where_are_handled_as_fit_does():
    y = np.random.default_rng(5).uniform(0, 1, (3, 20)) * [[0.5], [7], [40]]
    uniform = lambda y, upper: jnp.where(y <= upper, -jnp.log(upper), -jnp.inf)  # noqa: E731
    fits = quietly(jaxmle.fit_many, uniform, y, params={"upper": jaxmle.positive()})
    assert list(fits.status) == ["boundary"] * 3
    np.testing.assert_allclose(fits.params["upper"], y.max(axis=1), rtol=1e-8)

    def power(y, x, a, b):
        return norm.logpdf(y, jnp.where(x > 0, a * jnp.exp(b * jnp.log(x)), 0.0))

    x = np.arange(20.0)
    fits = jaxmle.fit_many(power, y + x, shared={"x": x}, params={"a": 1.0, "b": 1.0})
    assert_same(fits, 1, jaxmle.fit(power, {"y": y[1] + x, "x": x}, params={"a": 1.0, "b": 1.0}))


def test_an_index_out_of_range_is_invalid_data():
    y = np.array([[0, 1, 2, 2], [1, 2, 3, 3], [0, 1, 2, -1]])
    fits = quietly(jaxmle.fit_many, lambda y, p: jnp.log(p[y]), y, params={"p": jaxmle.simplex(3)})
    assert list(fits.status) == ["converged", "invalid_data", "invalid_data"]
    np.testing.assert_allclose(fits.params["p"][0], [0.25, 0.25, 0.5], rtol=1e-7)
    assert "row 2" in fits.message(1)


def test_any_optimizer_and_a_limit_on_steps():
    frame = stores(sizes=(30, 50, 60))
    by_newton = jaxmle.fit_many("poisson", frame, "sold ~ price", by="store")
    by_lbfgs = jaxmle.fit_many("poisson", frame, "sold ~ price", by="store", optimizer=optax.lbfgs())
    np.testing.assert_allclose(by_lbfgs.params["rate"], by_newton.params["rate"], rtol=1e-5)
    stopped = quietly(jaxmle.fit_many, "poisson", frame, "sold ~ price", by="store", max_steps=1)
    assert list(stopped.status) == ["not_converged"] * 3
    assert stopped.table().estimate.isna().all()


def test_a_whole_fit_a_prediction_and_a_summary():
    frame = stores(sizes=(80, 90))
    fits = jaxmle.fit_many("poisson", frame, "sold ~ price + day", by="store")
    part = frame.query("store == 's1'")
    alone = jaxmle.fit("poisson", part, "sold ~ price + day")
    pd.testing.assert_frame_equal(fits["s1"].table(cov="sandwich"), alone.table(cov="sandwich"), rtol=1e-6)
    np.testing.assert_allclose(fits["s1"].predict(), alone.predict(), rtol=1e-7)
    np.testing.assert_allclose(fits.predict(frame)[frame.store == "s1"], alone.predict(), rtol=1e-7)
    with pytest.raises(ValueError, match="no fit for `s9`"):
        fits.predict(frame.assign(store="s9"))
    with pytest.raises(KeyError, match="s9"):
        fits["s9"]
    assert "2 converged" in fits.summary()
    assert "80 to 90 per fit" in fits.summary()


def test_predictions_of_stacked_fits():
    y, x = regression("poisson")
    fits, alone = jaxmle.fit_many("poisson", y, x), jaxmle.fit("poisson", y[3], x[3])
    np.testing.assert_allclose(fits.predict()[3], alone.predict(), rtol=1e-7)
    np.testing.assert_allclose(fits.predict(x[0, :5])[3], alone.predict(x[0, :5]), rtol=1e-7)
    np.testing.assert_allclose(fits.predict(x[:, :4])[3], alone.predict(x[3, :4]), rtol=1e-7)


@pytest.mark.parametrize(
    "arguments, options, message",
    [
        ((np.ones(5),), {}, "axis 0 counts fits and axis 1 rows"),
        ((np.ones((0, 5)),), {}, "no fits"),
        ((np.ones((3, 5)), np.ones((4, 2))), {}, "5 rows in each of 3 fits"),
        ((np.ones((3, 5)), np.ones((2, 5, 2))), {}, "should begin with"),
        ((np.ones((3, 5)), np.full((5, 2), np.nan)), {}, "missing in row 0"),
        ((np.ones((3, 5)),), {"params": {"rate": [1.0, -1.0, 1.0]}}, "in fit 1"),
        ((pd.DataFrame({"y": [1, 2]}),), {}, "needs `by=`"),
        ((pd.DataFrame({"y": [1, 2], "g": [1, None]}),), {"by": "g"}, "`g` is missing in row 1"),
        ((pd.DataFrame({"y": [1, 2], "shop": [1, 2]}),), {"by": "shops"}, "Did you mean `shop`"),
        ((np.ones((3, 5)),), {"device": "tpu"}, "no 'tpu' device"),
    ],
)
def test_bad_input_names_its_cause(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        jaxmle.fit_many("poisson", *arguments, **options)


def test_new_group_sizes_compile_nothing(caplog):
    jaxmle.fit_many("poisson", stores(0), "sold ~ price", by="store")
    with jax.log_compiles():
        jaxmle.fit_many("poisson", stores(1, (15, 77, 501, 999, 3333, 41, 5000)), "sold ~ price", by="store")
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize("device", DEVICES)
def test_a_device_gives_the_answers_of_the_threads(device):
    y, x = regression("logistic", fits=5000)
    y[::500] = x[::500, :, 0] > 0
    expected = quietly(jaxmle.fit_many, "logistic", y, x, device="cpu")
    with jax.enable_x64(True):
        there = jax.device_put((y, x), jax.devices()[0] if device == "gpu" else device)
    for arrays in ((y, x), there):
        fits = quietly(jaxmle.fit_many, "logistic", *arrays, device=device)
        assert list(fits.status) == list(expected.status)
        np.testing.assert_allclose(
            fits.params["p"][fits.converged], expected.params["p"][fits.converged], rtol=1e-6, atol=1e-7
        )
        np.testing.assert_allclose(fits.se["p"], expected.se["p"], rtol=1e-6)
    y, x = y[1:].ravel(), x[1:].reshape(-1, 2)
    single = jaxmle.fit("logistic", y, x, device=device).table()
    pd.testing.assert_frame_equal(single, jaxmle.fit("logistic", y, x, device="cpu").table(), rtol=1e-5)


def test_several_devices_share_the_work():
    script = """
import jax, numpy as np
jax.config.update("jax_num_cpu_devices", 3)
import jaxmle
devices, used, put = jax.devices("cpu"), set(), jax.device_put
def watched(value, device):
    used.update([device] if isinstance(value, tuple) and len(value) == 4 else [])
    return put(value, device)
jax.device_put = watched
y = np.random.default_rng(0).exponential(size=(60_000, 50))
fits = jaxmle.fit_many("exponential", y, device=devices)
np.testing.assert_allclose(fits.params["rate"], 1 / y.mean(axis=1), rtol=1e-7)
assert used == set(devices), used
"""
    subprocess.run([sys.executable, "-c", script], check=True)
