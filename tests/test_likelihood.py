"""`Likelihood` away from the maximum, against formulas and finite differences."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import NORMAL, gradient, hessian, normal_logpdf, with_ones
from scipy import special, stats

import jaxmle


def test_the_logistic_score_and_information(frame):
    likelihood = jaxmle.Likelihood("logistic", frame, "hit ~ x", freq_weights="w", offset="z")
    design, theta, w = with_ones(frame.x), np.array([-1.0, 0.4]), frame.w.to_numpy()
    p = special.expit(design @ theta + frame.z.to_numpy())
    assert likelihood.names == ["p:Intercept", "p:x"]
    for params in ({"p": theta}, {"p:x": 0.4, "p:Intercept": -1}, {"p": [-1.0, 9.0], "p:x": 0.4}):
        assert_allclose(likelihood.loglik(params), w @ stats.bernoulli.logpmf(frame.hit, p), rtol=1e-12)
        assert_allclose(likelihood.score(params), w * (frame.hit - p) @ design, rtol=1e-12)
        assert_allclose(likelihood.information(params), design.T * (w * p * (1 - p)) @ design, rtol=1e-12)


def test_derivatives_are_on_the_reported_scale(frame):
    def loglik(at):
        return stats.norm.logpdf(frame.height, at[0] + at[1] * frame.x, at[2]).sum()

    likelihood = jaxmle.Likelihood("normal", frame, "height ~ x")
    params, point = {"mu": [1.0, -1.0], "sigma": 3.0}, np.array([1.0, -1.0, 3.0])
    assert_allclose(likelihood.score(params), gradient(loglik, point), rtol=1e-7)
    assert_allclose(likelihood.information(params), -hessian(loglik, point), rtol=1e-5, atol=1e-4)


def test_fixed_values_may_be_left_out_but_not_contradicted(frame):
    likelihood = jaxmle.Likelihood("normal", frame, "height ~ x", fixed={"sigma": 2.0, "mu:x": 1.0})
    assert likelihood.names == ["mu:Intercept"]
    for params in ({"mu:Intercept": 0.5}, {"mu": [0.5, 1.0], "sigma": 2.0}):
        assert_allclose(likelihood.score(params), [np.sum(frame.height - 0.5 - frame.x) / 4])
    with pytest.raises(ValueError, match="`sigma` was fixed"):
        likelihood.loglik({"mu:Intercept": 0.5, "sigma": 3.0})


def test_a_whole_data_loglik():
    likelihood = jaxmle.Likelihood(lambda p: -(p["mu"] ** 2) * p["sigma"] ** 3, params=NORMAL)
    assert_allclose(likelihood.information({"mu": 1.0, "sigma": 2.0}), [[16, 24], [24, 12]])


def test_it_works_under_jit_vmap_and_grad_in_float64_only(frame):
    likelihood = jaxmle.Likelihood(normal_logpdf, frame.height, params=NORMAL)
    y, means = frame.height.to_numpy(), np.array([0.1, 0.7])

    def loglik(mu):
        return likelihood.loglik({"mu": mu, "sigma": 2.0})

    with jax.enable_x64(True):
        values, slope = jax.jit(jax.vmap(loglik))(means), jax.grad(loglik)(0.1)
        information = jax.jit(likelihood.information)({"mu": 0.1, "sigma": 2.0})
    assert_allclose(values, stats.norm.logpdf(y, means[:, None], 2).sum(axis=1), rtol=1e-12)
    assert_allclose(slope, np.sum(y - 0.1) / 4, rtol=1e-12)
    assert_allclose(np.asarray(information)[0], [60, np.sum(y - 0.1) / 4], rtol=1e-12)
    with pytest.raises(ValueError, match="enable_x64"):
        jax.jit(loglik)(0.1)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"mu": [0.0, 0.0]}, "No value is given for `sigma`"),
        ({"mu": [0.0, 0.0], "sigma": -1.0}, "`sigma` must be above 0"),
        ({"mu": 0.0, "sigma": 1.0}, "`mu:Intercept` and `mu:x`"),
        ({"mu": [0.0, 0.0], "sigma": 1.0, "nu": 1.0}, "no parameter `nu`"),
        (np.ones(3), "dict"),
    ],
)
def test_bad_parameters(frame, params, message):
    with pytest.raises(ValueError, match=message):
        jaxmle.Likelihood("normal", frame, "height ~ x").loglik(params)
