"""The logistic curve, with derivatives that stay exact at zero and in both tails."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


@jax.custom_jvp
def sigmoid(x: ArrayLike) -> jax.Array:
    """1 / (1 + exp(-x))."""
    small = jnp.exp(-jnp.abs(x))
    return jnp.where(jnp.asarray(x) >= 0, 1.0, small) / (1.0 + small)


@sigmoid.defjvp
def _sigmoid_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    (x,), (dx,) = primals, tangents
    value = sigmoid(x)
    # value * (1 - value) rounds to zero beyond x = 37.
    return value, value * sigmoid(-x) * dx


@jax.custom_jvp
def log_sigmoid(x: ArrayLike) -> jax.Array:
    """log(1 / (1 + exp(-x)))."""
    return jnp.minimum(x, 0.0) - jnp.log1p(jnp.exp(-jnp.abs(x)))


@log_sigmoid.defjvp
def _log_sigmoid_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    (x,), (dx,) = primals, tangents
    return log_sigmoid(x), sigmoid(-x) * dx


def softplus(x: ArrayLike) -> jax.Array:
    """log(1 + exp(x))."""
    return -log_sigmoid(jnp.negative(x))
