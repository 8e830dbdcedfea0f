"""Each space reaches its closed form, and reports on the natural scale."""

import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from jax.scipy.special import ndtr, ndtri
from jax.scipy.stats import multivariate_normal
from numpy.testing import assert_allclose
from oracles import normal_logpdf, with_ones

import jaxmle


@pytest.mark.parametrize(
    "space",
    [
        jaxmle.real(),
        jaxmle.positive(5.0),
        jaxmle.unit_interval(0.9),
        jaxmle.interval(-2, 3),
        jaxmle.interval(-1, np.inf),
        jaxmle.interval(-np.inf, 4, start=-3.0),
    ],
    ids=repr,
)
def test_the_space_changes_neither_estimate_nor_error(space):
    fit = jaxmle.fit(normal_logpdf, [0.1, 0.2, 0.6, 0.7], params={"mu": space}, fixed={"sigma": 3.0})
    assert_allclose([fit.params["mu"], fit.se["mu"], fit.information[0, 0]], [0.4, 1.5, 4 / 9], rtol=1e-6)
    row = fit.table(level=0.9).loc["mu"]
    assert space.low < row.lower < 0.4 < row.upper < space.high
    assert np.isnan(row.p_value) == (space.low >= 0)


def test_an_array_of_positive_numbers(rng):
    y = rng.exponential([[1.0, 2.0], [3.0, 4.0]], (30, 2, 2))
    params = {"rate": jaxmle.positive(np.ones((2, 2)))}
    fit = jaxmle.fit(lambda y, rate: jnp.sum(jnp.log(rate) - rate * y), y, params=params)
    assert fit.names == ["rate[0,0]", "rate[0,1]", "rate[1,0]", "rate[1,1]"]
    assert_allclose(fit.params["rate"], 1 / y.mean(axis=0), rtol=1e-7)
    assert_allclose(fit.se["rate"], 1 / y.mean(axis=0) / np.sqrt(30), rtol=1e-6)


def test_simplex():
    y, p = np.repeat([0, 1, 2], [10, 30, 60]), np.array([0.1, 0.3, 0.6])
    fit = jaxmle.fit(lambda y, p: jnp.log(p[y]), y, params={"p": jaxmle.simplex(3)})
    assert_allclose(fit.params["p"], p, rtol=1e-7)
    assert_allclose(fit.cov(), (np.diag(p) - np.outer(p, p)) / 100, rtol=1e-6)
    assert_allclose(np.linalg.pinv(fit.information, rtol=1e-10), fit.cov(), rtol=1e-6)
    assert_allclose(fit.aic, 4 - 200 * p @ np.log(p))


def test_ordered(rng):
    y = rng.normal([-2.0, 0.0, 3.0], 1, (25, 3))
    fit = jaxmle.fit(lambda y, mu: normal_logpdf(y, mu, 1.0).sum(), y, params={"mu": jaxmle.ordered(3)})
    assert_allclose(fit.params["mu"], y.mean(axis=0), rtol=1e-7)
    assert_allclose(fit.information, 25 * np.eye(3), atol=1e-6)


def test_covariance(rng):
    y = rng.multivariate_normal([1, -1], [[4, 1], [1, 2]], 80)
    params = {"mu": np.zeros(2), "cov": jaxmle.covariance(2)}
    fit = jaxmle.fit(lambda y, mu, cov: multivariate_normal.logpdf(y, mu, cov), y, params=params)
    cov = np.cov(y.T, bias=True)
    assert_allclose(fit.params["cov"], cov, rtol=1e-7)
    assert_allclose(fit.se["cov"] ** 2, (cov**2 + np.outer(np.diag(cov), np.diag(cov))) / 80, rtol=1e-6)
    assert_allclose(fit.aic, 10 - 2 * fit.loglik)


def test_a_link_of_ones_own(frame):
    @jaxmle.model(p=jaxmle.unit_interval(link=jaxmle.Link("probit", ndtri, ndtr)))
    def probit(y, p):
        return jnp.log(jnp.where(y == 1, p, 1 - p))

    fit = jaxmle.fit(probit, frame, "hit ~ x")
    reference = sm.Probit(frame.hit, with_ones(frame.x)).fit(disp=0, tol=1e-12)
    assert_allclose([fit.params["p"], fit.se["p"]], [reference.params, reference.bse], rtol=1e-6)


def test_params_may_narrow_a_registered_models_space(rng):
    x = rng.normal(0, 2, 50)
    fit = jaxmle.fit("normal", x, params={"sigma": jaxmle.interval(1, 2.5)})
    assert_allclose(fit.params["sigma"], x.std(), rtol=1e-7)
    assert fit.table(level=0.9999).loc["sigma", "upper"] < 2.5


@pytest.mark.parametrize(
    "space",
    [
        jaxmle.positive(-1.0),
        jaxmle.unit_interval(1.0),
        jaxmle.simplex(2, [0.5, 0.6]),
        jaxmle.simplex(3, [0.5, 0.5]),
        jaxmle.ordered(2, [1.0, 0.0]),
        jaxmle.covariance(2, [[1.0, 2.0], [2.0, 1.0]]),
        np.nan,
    ],
)
def test_a_start_outside_the_space_is_refused(space):
    with pytest.raises(ValueError, match="start for `theta`"):
        jaxmle.fit(lambda y, theta: -jnp.sum((y - theta) ** 2), [1.0, 2.0], params={"theta": space})
