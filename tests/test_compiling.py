"""What is compiled is reused whenever it can be, and only then."""

import gc
import subprocess
import sys
import threading
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import NORMAL

import jaxmle

SHIFT = 0.0


@pytest.fixture
def compilations():
    seen = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    jax.jit(lambda x: x + 1)(1.0)
    assert seen, "JAX no longer reports compilations under this name"
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


def use(fit):
    return fit.summary(), fit.information, fit.predict(), fit.cov("sandwich")


@pytest.mark.parametrize(("model", "response"), [("logistic", "hit"), ("normal", "height")])
def test_a_new_row_count_or_formula_compiles_nothing(frame, compilations, model, response):
    use(jaxmle.fit(model, frame, f"{response} ~ x"))
    compilations.clear()
    use(jaxmle.fit(model, frame[:101], f"{response} ~ x"))
    use(jaxmle.fit(model, frame.sample(3000, replace=True, random_state=0), f"{response} ~ x * group + log(z)"))
    use(jaxmle.fit(model, frame[response] > 0.5, frame[["x", "z"]], freq_weights=frame.w, offset=frame.z))
    assert not compilations


def test_a_new_large_row_count_compiles_nothing(rng, compilations):
    y, X = rng.poisson(2, 50_000), rng.normal(size=(50_000, 8))
    jaxmle.fit("poisson", y[:40_000], X[:40_000, :6])
    compilations.clear()
    jaxmle.fit("poisson", y, X)
    assert not compilations


def test_a_function_defined_again_compiles_nothing(rng, compilations):
    def fit_afresh(count):
        def gumbel(x, mu, sigma):
            return -(x - mu) / sigma - jnp.exp(-(x - mu) / sigma) - jnp.log(sigma)

        return jaxmle.fit(gumbel, rng.gumbel(size=count), params=NORMAL)

    fit_afresh(50)
    compilations.clear()
    fit_afresh(70)
    assert not compilations


def test_a_new_fixed_value_is_used_without_compiling(compilations):
    jaxmle.fit("normal", [1.0, 3.0], fixed={"mu": 0.0})
    compilations.clear()
    assert_allclose(jaxmle.fit("normal", [1.0, 3.0], fixed={"mu": 2.0}).params["sigma"], 1, rtol=1e-7)
    assert not compilations


def test_a_loop_over_a_number_that_a_function_reads_soon_stops_compiling(compilations):
    for at, shift in enumerate([1.0, 2.0, 3.5, -4.0]):
        compilations.clear()
        penalty = lambda p, shift=shift: shift**2 * p["mu"] ** 2  # noqa: E731
        fit = jaxmle.fit(
            lambda y, mu, shift=shift: -((y - mu - shift) ** 2), [1.0, 3.0], params={"mu": 0.0}, penalty=penalty
        )
        assert_allclose(fit.params["mu"], 2 * (2 - shift) / (2 + shift**2), atol=1e-12)
        assert at < 2 or not compilations


def shifted(y, mu):
    return -((y - mu - SHIFT) ** 2)


@pytest.mark.parametrize(
    ("model", "params"),
    [(shifted, {"mu": 0.0}), (jax.jit(shifted), {"mu": 0.0}), (jaxmle.model(mu=jaxmle.real())(shifted), None)],
    ids=["function", "jitted", "model"],
)
def test_a_changed_global_is_noticed(monkeypatch, model, params):
    for shift in (1.0, 5.0):
        monkeypatch.setitem(globals(), "SHIFT", shift)
        assert_allclose(jaxmle.fit(model, [1.0, 3.0], params=params).params["mu"], 2 - shift)


def test_a_closed_over_array_changed_in_place_is_noticed():
    centres = np.array([1.0, 3.0])

    def loglik(params):
        return -jnp.sum((centres - params["mu"]) ** 2)

    assert_allclose(jaxmle.fit(loglik, params={"mu": 0.0}).params["mu"], 2)
    centres += 10
    assert_allclose(jaxmle.fit(loglik, params={"mu": 0.0}).params["mu"], 12)


def test_functions_that_differ_only_in_a_custom_derivative_are_told_apart():
    for slope in (1.0, 2.0):
        same = jax.custom_jvp(lambda x: x)
        same.defjvp(lambda primals, tangents, slope=slope: (primals[0], slope * tangents[0]))
        likelihood = jaxmle.Likelihood(lambda y, mu, same=same: y * same(mu), [3.0], params={"mu": 0.0})
        assert_allclose(likelihood.score({"mu": 1.0}), [3 * slope])


def test_groups_batches_and_solve_compile_once(frame, compilations):
    def each(table):
        jaxmle.fit(
            jaxmle.random_intercept("poisson", "town", points=1), table.assign(town=table.index // 4), "count ~ x"
        )
        jaxmle.fit_many("poisson", table, "count ~ x", by="group")
        jaxmle.solve("poisson", table["count"][:200].to_numpy(), table[["x"]][:200].to_numpy())

    each(frame)
    compilations.clear()
    each(frame[20:].reset_index())
    assert not compilations


def test_importing_waits_for_the_first_use():
    code = """import sys, jaxmle
assert "jax" not in sys.modules
jaxmle.fit("poisson", [1, 2])
print(*sys.modules)"""
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {
        "formulaic",
        "dask",
        "duckdb",
        "sklearn",
        "matplotlib",
        "scipy.stats",
        "scipy.optimize",
        "typer",
        "optax",
    } & set(loaded)


def test_a_thousand_new_functions_leave_nothing_behind(rng):
    def fit_afresh(y, centres):
        def logpdf(y, mu):
            return -((y - mu - centres[0]) ** 2)

        jaxmle.fit(logpdf, y, params={"mu": 0.0})
        return [weakref.ref(each) for each in (logpdf, y, centres)]

    def after(fits):
        held = [each for _ in range(fits) for each in fit_afresh(rng.normal(size=50), rng.normal(size=2))]
        gc.collect()
        return sum(each() is not None for each in held), len(gc.get_objects()) - len(held), threading.active_count()

    _, objects, threads = after(200)
    held, more_objects, more_threads = after(800)
    assert held <= 3 and more_objects - objects < 800 and more_threads <= threads
