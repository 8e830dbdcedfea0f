"""The log-gamma function and its relatives, from Stirling's series and one fixed shift."""

import math
from functools import cache

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ._rules import Elementwise, by_order, floats, horner, with_partials

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798, -174611 / 330)
# The series reaches full precision from here on; smaller arguments are moved up by this much.
_SHIFT = 8


def _leading(order: int, x: jax.Array) -> jax.Array:
    """A derivative of Stirling's approximation, (x - 1/2) log x - x + log sqrt(2 pi)."""
    if order == 0:
        return (x - 0.5) * (jnp.log(x) - 1) + (LOG_SQRT_2PI - 0.5)
    inverse = 1 / x
    if order == 1:
        return jnp.log(x) - 0.5 * inverse
    return -math.factorial(order - 2) * (-inverse) ** (order - 1) * (1 + 0.5 * (order - 1) * inverse)


def _series(order: int, x: jax.Array) -> jax.Array:
    """A derivative of what Stirling's approximation leaves out, for x >= _SHIFT."""
    coefficients = [
        (-1) ** order * bernoulli * math.factorial(2 * k + order - 2) / math.factorial(2 * k)
        for k, bernoulli in enumerate(_BERNOULLI, start=1)
    ]
    inverse = 1 / x
    return inverse ** (order + 1) * horner(coefficients, inverse * inverse)


def _steps(order: int, x: jax.Array) -> jax.Array:
    """A derivative of log(x (x + 1) ... (x + 7))."""
    if order > 2:
        return -math.factorial(order - 1) * sum((-1 / (x + k)) ** order for k in range(_SHIFT))  # pyright: ignore[reportReturnType]
    # Pairing (x + k)(x + 7 - k) = u + k (7 - k) leaves one log or one division.
    u, slope = x * (x + 7), 2 * x + 7
    product = u * (u + 6) * (u + 10) * (u + 12)
    if order == 0:
        return jnp.log(product)
    first = horner((720, 504, 84, 4), u)
    if order == 1:
        return slope * first / product
    inverse = 1 / product
    second = horner((504, 168, 12), u)
    return (2 * first + slope**2 * (second - first**2 * inverse)) * inverse


@by_order
def _gammaln(order: int, x: jax.Array) -> jax.Array:
    small = x < _SHIFT
    shifted = jnp.where(small, x + _SHIFT, x)
    value = _leading(order, shifted) + _series(order, shifted) - jnp.where(small, _steps(order, x), 0.0)
    if order == 0:
        value = jnp.where((x == 1) | (x == 2), 0.0, value)
    return jnp.where(x < 0, jnp.nan, value)


@by_order
def stirling_error(order: int, x: jax.Array) -> jax.Array:
    """A derivative of gammaln(x) minus Stirling's approximation, which is about 1 / (12 x).

    Densities built on this cancel their large terms on paper instead of in floating point.
    """
    small = x < _SHIFT
    shifted = jnp.where(small, x + _SHIFT, x)
    moved = _leading(order, shifted) - _steps(order, x) - _leading(order, x)
    return _series(order, shifted) + jnp.where(small, moved, 0.0)


@cache
def stirling_change(order: int) -> Elementwise:
    """The function stirling_error(order, x + step) - stirling_error(order, x) of x and step.

    At step 0 it and its derivatives in x are exactly zero, which fused multiply-adds would not give.
    """

    @with_partials(
        lambda x, step: stirling_change(order + 1)(x, step), lambda x, step: stirling_error(order + 1, x + step)
    )
    def change(x: jax.Array, step: jax.Array) -> jax.Array:
        return jnp.where(step == 0, 0.0, stirling_error(order, x + step) - stirling_error(order, x))

    return change


def gammaln(x: ArrayLike) -> jax.Array:
    """The log of the gamma function, for x > 0."""
    return _gammaln(0, *floats(x))


def digamma(x: ArrayLike) -> jax.Array:
    """The derivative of `gammaln`, for x > 0."""
    return _gammaln(1, *floats(x))


def trigamma(x: ArrayLike) -> jax.Array:
    """The derivative of `digamma`, for x > 0."""
    return _gammaln(2, *floats(x))


def betaln_slope(a: jax.Array, b: jax.Array) -> jax.Array:
    """digamma(a) - digamma(a + b), which cancels as written when a is much the larger."""
    return -stirling_change(1)(a, b) - jnp.log1p(b / a) - 0.5 * (b / a) / (a + b)


@with_partials(betaln_slope, lambda a, b: betaln_slope(b, a))
def _betaln(a: jax.Array, b: jax.Array) -> jax.Array:
    low, high = jnp.minimum(a, b), jnp.maximum(a, b)
    errors = stirling_change(0)(high, low)
    return gammaln(low) - errors - (high - 0.5) * jnp.log1p(low / high) - low * (jnp.log(a + b) - 1)


def betaln(a: ArrayLike, b: ArrayLike) -> jax.Array:
    """The log of the beta function, for a, b > 0."""
    return _betaln(*floats(a, b))
