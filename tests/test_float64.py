"""float64 inside, the user's settings outside, and never a silent float32."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from oracles import NORMAL, normal_logpdf
from scipy import special, stats
from threadpoolctl import threadpool_info

import jaxmle


def test_global_settings_are_left_alone(frame):
    def settings():
        return dict(jax.config.values), np.geterr(), [each["num_threads"] for each in threadpool_info()]

    before = settings()
    fit = jaxmle.fit("logistic", frame, "hit ~ x")
    fit.predict(frame), fit.table(cov="sandwich"), fit.information
    with pytest.raises(ValueError):
        jaxmle.fit("poisson", [-1])
    assert settings() == before
    assert jnp.ones(1).dtype == np.float32


def test_digits_beyond_float32_survive(rng):
    x = 1e8 + rng.normal(size=50)
    fit = jaxmle.fit(normal_logpdf, x, params=NORMAL | {"mu": 1e8})
    assert_allclose(fit.params["mu"] - 1e8, x.mean() - 1e8, atol=1e-6)
    assert_allclose(fit.predict(kind="mu") - 1e8, x.mean() - 1e8, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.uint16, np.float32])
def test_narrow_data_are_widened(dtype):
    def logpdf(y, rate):
        return y * jnp.log(rate) - rate - jax.scipy.special.gammaln(y + 1) + jnp.log1p(y)

    y = np.array([0, 3, 100, 127], dtype)
    wide = y.astype(float)
    fit = jaxmle.fit(logpdf, y, params={"rate": jaxmle.positive()})
    assert_allclose(fit.loglik, np.sum(stats.poisson.logpmf(wide, wide.mean()) + np.log1p(wide)), rtol=1e-12)


def test_booleans_stay_masks_and_never_become_float32():
    data = {"y": [1.0, 3.0, 9.0], "skip": [False, False, True]}
    fit = jaxmle.fit(lambda y, skip, mu: jnp.where(~skip, -((y - mu) ** 2), 0), data, params={"mu": 0.0})
    assert_allclose(fit.params["mu"], 2)
    with pytest.raises(ValueError, match=r"astype\(float\)"):
        jaxmle.fit(lambda y, skip, mu: jnp.log1p(skip) - (y - mu) ** 2, data, params={"mu": 0.0})


def test_a_float32_constant_is_refused():
    constant = jnp.log(2 * jnp.pi)
    with pytest.raises(ValueError, match=r"float32.*`numpy` or `math`"):
        jaxmle.fit(lambda y, mu: -0.5 * ((y - mu) ** 2 + constant), [1.0, 2.0], params={"mu": 0.0})


def test_float32_inside_a_nested_jit_is_refused():
    square = jax.jit(lambda x: (x.astype(jnp.float32) ** 2).astype(float))
    with pytest.raises(ValueError, match="float32"):
        jaxmle.fit(lambda y, mu: -square(y - mu), [1.0, 2.0], params={"mu": 0.0})


def test_a_float32_start_is_only_a_start():
    fit = jaxmle.fit(lambda y, mu: -jnp.sum((y - mu) ** 2), [[0.1, 0.2], [0.2, 0.5]], params={"mu": jnp.zeros(2)})
    assert_allclose(fit.params["mu"], [0.15, 0.35], rtol=1e-12)


@pytest.mark.parametrize("optimizer", [None, optax.lbfgs()], ids=["newton", "lbfgs"])
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["plain", "jitted"])
def test_the_users_later_float32_jit_of_a_closed_over_array_works(optimizer, wrap):
    knots = np.array([0.1, 0.2, 0.7])
    logpdf = wrap(lambda y, mu: -jnp.sum(knots * (y - mu) ** 2))
    fit = jaxmle.fit(logpdf, [1.0, 2.0], params={"mu": 0.0}, optimizer=optimizer)
    assert_allclose(fit.loglik, -0.5, rtol=1e-12)
    for result in (jax.jit(lambda x: x * knots)(2.0), jax.jit(lambda x: 2 * x)(knots)):
        assert result.dtype == np.float32
        assert_allclose(result, 2 * knots, rtol=1e-6)


def test_data_captured_by_an_earlier_float32_jit_keep_their_digits(rng):
    y = rng.normal(size=1024)
    earlier = jax.jit(lambda x: x * y)
    earlier(2.0)
    for options in ({}, {"device": jax.devices("cpu")[0]}, {"optimizer": optax.lbfgs()}):
        assert_allclose(jaxmle.fit("normal", y, **options).loglik, stats.norm.logpdf(y, y.mean(), y.std()).sum(), 1e-12)
    assert earlier(3.0).dtype == np.float32


def test_a_closure_captured_by_an_earlier_float32_jit_is_exact_or_explained():
    knots = np.array([0.1, 0.2, 0.7])
    earlier = jax.jit(lambda x: x * knots)
    earlier(2.0)
    try:
        fit = jaxmle.fit(lambda y, mu: -jnp.sum((y - mu * knots) ** 2), [1.0, 2.0], params={"mu": 0.0})
    except ValueError as error:
        assert "clear_caches" in str(error)
    else:
        assert_allclose(fit.params["mu"], 1.5 / 0.54, rtol=1e-12)


def test_logistic_keeps_its_tails():
    likelihood = jaxmle.Likelihood("logistic", [0, 1], [1.0, 2.0], intercept=False)
    assert_allclose(likelihood.loglik({"p": [800.0]}), -800)
    assert_allclose(likelihood.information({"p": [50.0]}), [[special.expit(-50)]], rtol=1e-9)


def test_strict_promotion_settings_do_not_break_a_fit(frame):
    with jax.numpy_rank_promotion("raise"):
        fit = jaxmle.fit(lambda x, mu: -((x - mu) ** 2) / 7, frame, {"mu": "~ 1"}, params={"mu": 0.0})
        assert_allclose(fit.predict(kind="mu"), frame.x.mean())
        assert fit.cov("sandwich") > 0


def test_integer_data_do_not_overflow_in_a_users_function_and_still_index():
    def logpdf(k, g, means):
        return -((k**2 / 1e19 - means[g]) ** 2)

    fit = jaxmle.fit(logpdf, {"k": [4 * 10**9, 5 * 10**9], "g": [0, 1]}, params={"means": np.zeros(2)})
    np.testing.assert_allclose(fit.params["means"], [1.6, 2.5])
