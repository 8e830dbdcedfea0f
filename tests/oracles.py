"""Answers found without jaxmle, and the comparisons that tests share."""

import numpy as np
import statsmodels.api as sm
from jax.scipy.stats import norm
from numpy.testing import assert_allclose

import jaxmle

NORMAL = {"mu": 0.0, "sigma": jaxmle.positive(1.0)}


def normal_logpdf(x, mu, sigma):
    return norm.logpdf(x, mu, sigma)


def with_ones(*columns):
    return np.column_stack([np.ones(len(columns[0])), *columns]).astype(float)


def logit(y, design, **options):
    return glm(y, design, sm.families.Binomial(), **options)


def poisson(y, design, **options):
    return glm(y, design, sm.families.Poisson(), **options)


def glm(y, design, family, cov_type="nonrobust", **options):
    model = sm.GLM(np.asarray(y, float), np.asarray(design, float), family, **options)
    return model.fit(tol=1e-13, cov_type=cov_type)


def assert_matches(fit, reference, rtol=1e-6):
    """The same estimates, errors and log-likelihood as a statsmodels result."""
    assert fit.converged
    table = fit.table()
    assert_allclose(table["estimate"], reference.params, rtol=rtol, atol=1e-9)
    assert_allclose(table["se"], reference.bse, rtol=rtol)
    assert_allclose(fit.loglik, reference.llf, rtol=1e-9)


def gradient(function, point, step=1e-5):
    """By central differences."""
    moves = step * np.eye(len(point))
    return np.array([(function(point + move) - function(point - move)) / (2 * step) for move in moves])


def hessian(function, point, step=1e-4):
    return gradient(lambda at: gradient(function, at, step), point, step)
