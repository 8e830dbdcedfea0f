"""Any optax optimizer in the place of Newton's method, and Newton's method as an optax optimizer."""

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from oracles import NORMAL, assert_matches, logit, normal_logpdf, with_ones
from scipy import optimize
from scipy.special import expit

import jaxmle

OPTIMIZERS = {
    "sgd": optax.sgd(0.5),
    "adam": optax.adam(0.05),
    "lbfgs": optax.lbfgs(),
    "chain": optax.chain(optax.clip(1.0), optax.scale(-1.0)),
    "newton": jaxmle.newton(),
}


@pytest.mark.parametrize("optimizer", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_every_optimizer_reaches_the_maximum(frame, optimizer):
    fit = jaxmle.fit("logistic", frame, "hit ~ x", optimizer=optimizer)
    assert_matches(fit, logit(frame.hit, with_ones(frame.x)), rtol=1e-5)


def test_lbfgs_with_a_constraint_and_a_far_start(rng):
    x = rng.normal(50, 0.5, 100)
    fit = jaxmle.fit(normal_logpdf, x, params=NORMAL, optimizer=optax.lbfgs())
    assert_allclose(list(fit.params.values()), [x.mean(), x.std()], rtol=1e-6)


def test_sgd_is_gradient_ascent_on_the_mean(frame):
    design, theta = with_ones(frame.x), np.zeros(2)
    with pytest.warns(jaxmle.FitWarning, match="max_steps") as caught:
        fit = jaxmle.fit("logistic", frame, "hit ~ x", params={"p": theta}, optimizer=optax.sgd(0.5), max_steps=3)
    for _ in range(3):
        theta = theta + 0.5 * (frame.hit - expit(design @ theta)) @ design / 240
    assert_allclose(fit.params["p"], theta, rtol=1e-12)
    assert (fit.status, len(fit.history), len(caught)) == ("not_converged", 4, 1)


def test_an_optimizer_that_does_not_move_has_not_converged(frame):
    with pytest.warns(jaxmle.FitWarning):
        fit = jaxmle.fit("logistic", frame, "hit ~ x", optimizer=optax.set_to_zero())
    assert not fit.converged


def test_newton_minimizes_rosenbrock_in_a_loop_of_ones_own():
    optimizer, point = jaxmle.newton(), np.array([-1.2, 1.0])
    with jax.enable_x64(True):
        point = jax.numpy.asarray(point)
        state, update = optimizer.init(point), jax.jit(optimizer.update)
        for _ in range(100):
            at = np.asarray(point)
            value, hessian = optimize.rosen(at), optimize.rosen_hess(at)
            updates, state = update(optimize.rosen_der(at), state, point, value=value, hessian=hessian)
            point = optax.apply_updates(point, updates)
    assert state.done
    assert_allclose(point, [1, 1], rtol=1e-7)
