"""Fits that form no Hessian, minibatches, and modules as parameters."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import jaxmle
from jaxmle._likelihood import layout


@pytest.fixture
def lean(monkeypatch):
    """Fits as if the parameters were many."""

    def fit(*arguments, **options):
        monkeypatch.setattr(layout, "MANY_COORDINATES", 0)
        return jaxmle.fit(*arguments, **options)

    return fit


def counts_by_item(rng, items):
    item = np.tile(np.arange(items), 3)
    y = 1 + rng.poisson(np.exp(rng.normal(size=items))[item])
    return y, item, np.bincount(item, y)


def test_100_000_parameters_in_memory_that_grows_in_step(rng):
    def logpdf(y, item, rate):
        return y * jnp.log(rate[item]) - rate[item]

    peaks = []
    for items in (10_000, 100_000):
        y, item, totals = counts_by_item(rng, items)
        tracemalloc.start()
        fit = jaxmle.fit(logpdf, {"y": y, "item": item}, params={"rate": jaxmle.positive(np.ones(items))})
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert_allclose(fit.params["rate"], totals / 3, rtol=1e-5)
    assert peaks[1] < 11 * peaks[0]
    assert_allclose(fit.table(names=["rate[7]", "rate[99999]"]).se, np.sqrt(totals[[7, -1]]) / 3, rtol=1e-5)
    assert fit.delta(lambda p: p["rate"].sum()).se.item() == pytest.approx(np.sqrt(y.sum()) / 3, rel=1e-5)
    assert np.isnan(fit.se["rate"]).all() and np.abs(fit.score).max() < 1e-3
    assert "first 10 of 100,000" in fit.summary()
    for call in (fit.cov, fit.profile_interval, fit.bootstrap, fit.influence, lambda: fit.table(cov="sandwich")):
        with pytest.raises(ValueError, match=r"does not form|at most 1,000"):
            call()


@pytest.mark.parametrize("optimizer", [None, optax.lbfgs()])
def test_a_sparse_design_stays_sparse(rng, optimizer):
    y, item, totals = counts_by_item(rng, 20_000)
    X = scipy.sparse.csr_array((np.ones(len(y)), (np.arange(len(y)), item)))
    fit = jaxmle.fit("poisson", y, X, intercept=False, optimizer=optimizer)
    assert_allclose(fit.params["rate"], np.log(totals / 3), atol=1e-4)


def test_it_agrees_with_newton_whatever_the_units(frame, lean):
    arguments = "normal", frame.assign(x=1e6 * frame.x, z=1e-5 * frame.z), "height ~ x + z + group"
    options = {"penalty": lambda p: p["mu:group[T.b]"] ** 2, "fixed": {"mu:group[T.c]": 0.1}}
    dense = jaxmle.fit(*arguments, **options)
    table, cov, band = dense.table(), dense.cov(), dense.predict(frame[:2], interval="confidence")
    fit = lean(*arguments, **options)
    assert_allclose(fit.table(names=fit.names), table, rtol=1e-4)
    assert_allclose(fit.cov(names=fit.names), cov, rtol=1e-4, atol=1e-7)
    assert_allclose(fit.predict(frame[:2], interval="confidence"), band, rtol=1e-4)


@pytest.mark.parametrize(
    ("formula", "options", "status", "named"),
    [
        ("count ~ x + z + I(x - z) + group", {}, "not_identified", "moves `rate:x`, `rate:z` and `rate:I"),
        ("none_in_c ~ x + group", {}, "separation", r"as `rate:group\[T.c\]` goes to -inf, so"),
        ("none_in_a ~ x + group", {}, "separation", "`rate:Intercept` goes to -inf"),
        ("count ~ x + z", {"max_steps": 2}, "not_converged", "after 2 steps"),
    ],
)
def test_the_verdict_holds_without_a_hessian(frame, lean, formula, options, status, named):
    frame = frame.assign(**{f"none_in_{level}": frame["count"] * (frame.group != level) for level in "ac"})
    with pytest.warns(jaxmle.FitWarning, match=named):
        assert lean("poisson", frame, formula, **options).status == status


def test_levels_with_only_zeros_among_thousands(rng):
    g = np.repeat(np.arange(5100), 5)
    y = rng.poisson(np.exp(2 + rng.normal(size=5100))[g]) * (g != 9)
    with pytest.warns(jaxmle.FitWarning, match="Separation"):
        fit = jaxmle.fit("poisson", {"y": y, "g": g}, "y ~ C(g)")
    assert (np.isinf(fit.params["rate"]) == (np.bincount(g, y) == 0)).all()


def test_a_batch_of_large_fits_goes_one_by_one(rng):
    y, level = rng.normal(size=(2, 3000)), {"level": np.zeros(1500)}
    fits = jaxmle.fit_many(
        lambda y, item, level: -((y - level[item]) ** 2), y, shared={"item": np.arange(3000) // 2}, params=level
    )
    assert_allclose(fits.params["level"], y.reshape(2, -1, 2).mean(axis=2), atol=1e-6)
    assert list(fits.nobs) == [3000, 3000]


def test_minibatches_are_seeded_and_end_near_the_maximum(frame):
    def fitted(seed):
        adam = optax.adam(optax.cosine_decay_schedule(0.05, 1500))
        with pytest.warns(jaxmle.FitWarning, match="after 1,500 steps|no further step"):
            return jaxmle.fit(
                "poisson",
                frame,
                "count ~ x",
                freq_weights="w",
                optimizer=adam,
                batch_size=32,
                max_steps=1500,
                seed=seed,
            )

    exact, first = jaxmle.fit("poisson", frame, "count ~ x", freq_weights="w"), fitted(0).params["rate"]
    assert (np.abs(first - exact.params["rate"]) < 0.2 * exact.se["rate"]).all()
    assert (first == fitted(0).params["rate"]).all() and (first != fitted(1).params["rate"]).all()
    finished = jaxmle.fit("poisson", frame, "count ~ x", freq_weights="w", batch_size=32)
    assert_allclose(finished.table(), exact.table(), rtol=1e-6)
    with pytest.raises(ValueError, match="`batch_size` must be"):
        jaxmle.fit("poisson", frame, "count ~ x", batch_size=0)


def test_an_equinox_module_is_a_parameter_and_its_settings_are_not(frame):
    eqx = pytest.importorskip("equinox")

    class Curve(eqx.Module):
        layer: eqx.nn.Linear
        power: int

    data = {"y": frame.height, "x": frame[["x", "z"]]}
    start = Curve(eqx.nn.Linear(2, "scalar", key=jax.random.key(0)), 2)
    fit = jaxmle.fit(lambda y, x, net: -((y - net.layer(x**net.power)) ** 2), data, params={"net": start})
    known = np.linalg.lstsq(np.column_stack([frame.x**2, frame.z**2, np.ones(len(frame))]), frame.height)[0]
    assert fit.names == ["net.layer.weight[0,0]", "net.layer.weight[0,1]", "net.layer.bias[0]"]
    assert_allclose([*fit.params["net"].layer.weight[0], *fit.params["net"].layer.bias], known)
    assert fit.params["net"].power == 2
