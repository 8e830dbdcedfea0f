"""Choose a ridge penalty by gradient descent on the held-out log-likelihood, through the fit."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxmle

rng = np.random.default_rng(0)
X = rng.normal(size=(2200, 30))
y = rng.binomial(1, 1 / (1 + np.exp(-X @ rng.normal(0, 0.3, 30))))
held_out = jaxmle.Likelihood("logistic", y[200:], X[200:])


def loss(log_strength):
    def ridge(params):
        return jnp.exp(log_strength) / 2 * (params["p"][1:] ** 2).sum()

    return -held_out.loglik(jaxmle.solve("logistic", y[:200], X[:200], penalty=ridge).params)


with jax.enable_x64(True):
    loss_and_slope, optimizer = jax.jit(jax.value_and_grad(loss)), optax.adam(optax.cosine_decay_schedule(0.3, 100))
    log_strength = jnp.zeros(())
    state = optimizer.init(log_strength)
    for step in range(100):
        value, slope = loss_and_slope(log_strength)
        if step % 20 == 0:
            print(f"step {step:3}: strength {np.exp(log_strength):6.2f}, held-out log-likelihood {-value:.2f}")
        update, state = optimizer.update(slope, state)
        log_strength += update
    on_a_grid = min(loss_and_slope(each)[0] for each in jnp.linspace(-2, 6, 81))
    print(
        f"Chosen: {np.exp(log_strength):.2f}, with {-value:.2f}. The best of 81 values on a grid has {-on_a_grid:.2f}."
    )
    assert value < on_a_grid + 0.01
