"""Combinations of exp and log that cancel when written out."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ._rules import by_order, floats, horner, with_partials

NEAR_ZERO = 0.125


def _taylor(coefficient: Callable[[int], float], terms: int, order: int, x: jax.Array) -> jax.Array:
    """A derivative of the power series whose kth coefficient is `coefficient(k)`."""
    return horner([coefficient(k) * math.perm(k, order) for k in range(order, order + terms)], x)


@by_order
def _log1p_ratio(order: int, x: jax.Array) -> jax.Array:
    # Leibniz's rule on x * f(x) = log1p(x) gives each derivative from the one before.
    far = jnp.log1p(x) / x
    for n in range(1, order + 1):
        far = (-math.factorial(n - 1) * (-1 / (1 + x)) ** n - n * far) / x
    near = _taylor(lambda k: (-1) ** k / (k + 1), 18, order, x)
    return jnp.where(jnp.abs(x) < NEAR_ZERO, near, jnp.where(x == jnp.inf, 0.0, far))


@by_order
def _expm1_ratio(order: int, x: jax.Array) -> jax.Array:
    power = jnp.exp(x)
    far = (power - 1) / x
    for n in range(1, order + 1):
        far = (power - n * far) / x
    near = _taylor(lambda k: 1 / math.factorial(k + 1), 14, order, x)
    return jnp.where(jnp.abs(x) < 0.5, near, jnp.where(power == jnp.inf, jnp.inf, far))


def log1p_ratio(x: ArrayLike) -> jax.Array:
    """log(1 + x) / x for x > -1, smooth through its value of 1 at zero."""
    return _log1p_ratio(0, *floats(x))


def expm1_ratio(x: ArrayLike) -> jax.Array:
    """(exp(x) - 1) / x, smooth through its value of 1 at zero."""
    return _expm1_ratio(0, *floats(x))


def exp_excess_series(x: jax.Array) -> jax.Array:
    """exp(x) - 1 - x, for |x| < NEAR_ZERO only."""
    return x * x * horner([1 / math.factorial(k) for k in range(2, 12)], x)


@by_order
def _exp_excess(order: int, x: jax.Array) -> jax.Array:
    power, near = jnp.exp(x), jnp.abs(x) < NEAR_ZERO
    if order == 0:
        return jnp.where(near, exp_excess_series(x), power - 1 - x)
    if order == 1:
        return jnp.where(near, exp_excess_series(x) + x, power - 1)
    return power


def exp_excess(x: jax.Array) -> jax.Array:
    """exp(x) - 1 - x. A deviance is a multiple of this, with x the log of a ratio."""
    return _exp_excess(0, x)


def expm1(x: jax.Array) -> jax.Array:
    """exp(x) - 1. XLA's is slower, and its derivative rounds to zero below x = -37."""
    return _exp_excess(1, x)


def _odds_slope(x: jax.Array) -> jax.Array:
    odds = _odds(x)
    return odds * (1 + odds)


@with_partials(_odds_slope)
def _odds(x: jax.Array) -> jax.Array:
    return jnp.exp(x) / jnp.abs(expm1(x))


@with_partials(lambda x: -_odds(x))
def _log1mexp(x: jax.Array) -> jax.Array:
    return jnp.where(x > -math.log(2), jnp.log(-expm1(x)), jnp.log1p(-jnp.exp(x)))


def log1mexp(x: ArrayLike) -> jax.Array:
    """log(1 - exp(x)) for x <= 0."""
    return _log1mexp(*floats(x))


def _hazard(x: jax.Array) -> jax.Array:
    """exp(x), capped where exp(-exp(x)) is zero already."""
    return jnp.exp(jnp.where(x > 7, 7.0, x))


@with_partials(lambda x: jnp.exp(-_hazard(x)) / expm1_ratio(-_hazard(x)))
def _log1mexpexp(x: jax.Array) -> jax.Array:
    hazard, small = _hazard(x), x < -0.5
    return jnp.where(small, x, 0.0) + jnp.log1p(jnp.where(small, expm1_ratio(-hazard) - 1, -jnp.exp(-hazard)))


def log1mexpexp(x: ArrayLike) -> jax.Array:
    """log(1 - exp(-exp(x))): the log-probability of an event whose cumulative hazard is exp(x)."""
    return _log1mexpexp(*floats(x))


def logdiffexp(a: ArrayLike, b: ArrayLike) -> jax.Array:
    """log(exp(a) - exp(b)) for a >= b. Where b is -inf, this is a, with a's derivatives."""
    a, b = floats(a, b)
    return a + log1mexp(jnp.where(b == -jnp.inf, -jnp.inf, b - a))
