"""Shapes made into densities, against those whose constants are known."""

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from jax.scipy.stats import norm
from numpy.testing import assert_allclose

import jaxmle
from jaxmle import positive


def events(rng, width):
    return np.concatenate([rng.normal(125.3, width, 150), 100 + scipy.stats.truncexpon(3, scale=20).rvs(1500, rng)])


def test_a_narrow_peak_on_a_falling_background(rng):
    def shape(m, height, mass, width, tau):
        return jnp.log(height * jnp.exp(-0.5 * ((m - mass) / width) ** 2) + jnp.exp((100 - m) / tau))

    def exact(m, height, mass, width, tau):
        area = height * width * np.sqrt(2 * np.pi) + tau * (1 - jnp.exp(-60 / tau))
        return shape(m, height, mass, width, tau) - jnp.log(area)

    model = jaxmle.normalized(shape, 100, 160)
    for width in (0.3, 1e-4):
        m = events(rng, width)
        params = {
            "height": positive(0.5 / width),
            "mass": 125.3 + width,
            "width": positive(2 * width),
            "tau": positive(30),
        }
        fit, peer = jaxmle.fit(model, m, params=params), jaxmle.fit(exact, m, params=params)
        assert fit.loglik == pytest.approx(peer.loglik, abs=1e-6)
        assert_allclose(fit.table()[["estimate", "se"]], peer.table()[["estimate", "se"]], rtol=1e-6)
    assert scipy.stats.kstest(fit.residuals(), "norm").pvalue > 0.2
    with pytest.raises(ValueError, match="at least 100, and at most 160"):
        jaxmle.fit(model, np.append(m, 99), params=params)


def test_a_peak_that_no_parameter_points_to_is_not_missed(rng):
    def exact(m, share):
        return jnp.log(share * norm.pdf(m, 125.3, 2e-4) + (1 - share) / 60)

    m, params = events(rng, 2e-4), {"share": jaxmle.unit_interval()}
    fit, peer = (jaxmle.fit(each, m, params=params) for each in (jaxmle.normalized(exact, 100, 160), exact))
    assert fit.loglik == pytest.approx(peer.loglik, abs=1e-4)
    assert_allclose(fit.table(), peer.table(), rtol=1e-5)


def test_a_pole_and_an_infinite_limit_give_the_gamma_distribution(rng):
    shape = jaxmle.model(k=positive(), scale=positive(1000.0))(lambda y, k, scale: (k - 1) * jnp.log(y) - y / scale)
    y = rng.gamma(0.6, 1e4, 200)
    fit, peer = jaxmle.fit(jaxmle.normalized(shape, 0, np.inf), y), jaxmle.fit("gamma", y)
    assert fit.loglik == pytest.approx(peer.loglik, abs=1e-6)
    assert (fit.params["k"], fit.se["k"]) == pytest.approx((peer.params["shape"], peer.se["shape"]), rel=1e-6)
    assert fit.predict(y[:1]) == pytest.approx(y.mean(), rel=1e-7)
    assert_allclose(fit.residuals(), peer.residuals(), atol=1e-6)


def test_predictors_and_censoring_work_on_the_whole_line(frame):
    bell = jaxmle.model(mu=0.0, sigma=positive())(lambda y, mu, sigma: -0.5 * ((y - mu) / sigma) ** 2)
    fit, peer = (
        jaxmle.fit(jaxmle.censored(each, upper=1), frame[:60], "height ~ x")
        for each in (jaxmle.normalized(bell), "normal")
    )
    assert_allclose(fit.table(), peer.table(), rtol=1e-5)


def test_a_shape_with_no_finite_integral_is_refused():
    with pytest.raises(ValueError, match="not finite at the start"):
        jaxmle.fit(jaxmle.normalized(lambda y, a: -a * jnp.log(y), 1, None), [2.0, 3.0], params={"a": 0.5})
    with pytest.raises(ValueError, match="is discrete"):
        jaxmle.normalized("poisson", 0, 5)
