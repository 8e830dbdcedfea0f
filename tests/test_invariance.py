"""Changes of units, origin, order and weighting that a fit must follow exactly."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.scipy.stats import logistic

import jaxmle

seeded = settings(max_examples=12, deadline=None, derandomize=True)
seeds, units, origins = st.integers(0, 10**6), st.integers(-9, 9).map(lambda k: 10.0**k), st.floats(-1e6, 1e6)
MODELS = ["logistic", "poisson", "gamma", "student_t", "laplace"]


def sample(model, seed, rows=151):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 2))
    eta = x @ [0.5, -0.3]
    draws = {
        "logistic": eta > rng.logistic(size=rows),
        "poisson": rng.poisson(np.exp(eta)),
        "gamma": rng.gamma(2, np.exp(eta)),
    }
    return draws.get(model, eta + rng.standard_t(2, rows)), x


def assert_equal_in_errors(estimates, errors, expected):
    np.testing.assert_allclose(errors, expected.se, rtol=1e-5)
    assert (np.abs(estimates - expected.estimate) < 1e-5 * expected.se).all()


@pytest.mark.parametrize("model", MODELS)
@seeded
@given(seed=seeds, unit=units, origin=origins)
def test_units_and_origin_of_a_predictor(model, seed, unit, origin):
    y, x = sample(model, seed)
    plain, moved = jaxmle.fit(model, y, x), jaxmle.fit(model, y, (x + np.array([origin, 0])) * [unit, 1])
    table, factors = moved.table().iloc[1:], np.where(np.arange(len(plain.names) - 1) == 0, unit, 1)
    assert_equal_in_errors(table.estimate * factors, table.se * factors, plain.table().iloc[1:])
    assert moved.loglik == pytest.approx(plain.loglik, abs=1e-6)


@pytest.mark.parametrize("model", ["normal", "laplace", "gev", "own"])
@seeded
@given(seed=seeds, unit=units, origin=origins)
def test_units_and_origin_of_the_response(model, seed, unit, origin):
    y, params = np.random.default_rng(seed).gumbel(size=151), None
    if model == "own":  # whose starts do not follow the data
        model, params = lambda y, mu, s: logistic.logpdf(y, mu, s), {"mu": 0.0, "s": jaxmle.positive()}
    plain, moved = (jaxmle.fit(model, each, params=params).table() for each in (y, (y + origin) * unit))
    factors, shifts = np.array([unit, unit, 1])[: len(plain)], np.array([origin, 0, 0])[: len(plain)]
    assert_equal_in_errors(moved.estimate / factors - shifts, moved.se / factors, plain)


@pytest.mark.parametrize("model", MODELS)
@seeded
@given(seed=seeds)
def test_order_of_rows_and_repeating_or_weighting_them(model, seed):
    y, x = sample(model, seed)
    rng = np.random.default_rng(seed)
    counts = rng.integers(0, 4, len(y))
    rows = rng.permutation(np.repeat(np.arange(len(y)), counts))
    repeated, weighted = jaxmle.fit(model, y[rows], x[rows]), jaxmle.fit(model, y, x, freq_weights=counts)
    assert_equal_in_errors(weighted.table().estimate, weighted.table().se, repeated.table())
    assert (weighted.loglik, weighted.nobs) == pytest.approx((repeated.loglik, repeated.nobs))
