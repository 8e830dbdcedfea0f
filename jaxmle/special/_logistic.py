"""The logistic curve, with derivatives that stay exact at zero and in both tails."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

Pair = tuple[jax.Array, jax.Array]


@jax.custom_jvp
def _both_tails(x: ArrayLike) -> Pair:
    """sigmoid(x) and sigmoid(-x), from one exponential. 1 - sigmoid(x) rounds to zero beyond x = 37."""
    small = jnp.exp(-jnp.abs(x))
    large = 1.0 / (1.0 + small)
    positive = jnp.asarray(x) >= 0
    return jnp.where(positive, large, small * large), jnp.where(positive, small * large, large)


@_both_tails.defjvp
def _both_tails_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[Pair, Pair]:
    up, down = _both_tails(*primals)
    change = up * down * tangents[0]
    return (up, down), (change, -change)


def sigmoid(x: ArrayLike) -> jax.Array:
    """1 / (1 + exp(-x))."""
    return _both_tails(x)[0]


@jax.custom_jvp
def log_sigmoid(x: ArrayLike) -> jax.Array:
    """log(1 / (1 + exp(-x)))."""
    # log1p(e) = 2 atanh(e / (2 + e)). For e up to 1 the series vectorizes, and XLA's log1p does not.
    small = jnp.exp(-jnp.abs(x))
    ratio = small / (2.0 + small)
    square, series = ratio * ratio, 0.0
    for odd in range(31, 0, -2):
        series = series * square + 2.0 / odd
    return jnp.minimum(x, 0.0) - ratio * series


@log_sigmoid.defjvp
def _log_sigmoid_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> Pair:
    return log_sigmoid(*primals), _both_tails(*primals)[1] * tangents[0]


def softplus(x: ArrayLike) -> jax.Array:
    """log(1 + exp(x))."""
    return -log_sigmoid(jnp.negative(x))
