"""Small tools for stating a function together with its derivatives."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.typing import ArrayLike

Elementwise = Callable[..., jax.Array]


def floats(*args: ArrayLike) -> tuple[jax.Array, ...]:
    """Cast without broadcasting, so that work on a scalar argument stays scalar."""
    return tuple(jnp.asarray(x, dtype=float) for x in args)


def horner(coefficients: Sequence[float], x: jax.Array) -> jax.Array:
    """A polynomial, lowest power first. `jnp.polyval` would compile a loop."""
    total = coefficients[-1] * x
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]


def by_order(formula: Callable[[int, jax.Array], jax.Array]) -> Callable[[int, jax.Array], jax.Array]:
    """Chain `formula(n, x)`, the nth derivative of a function, so that each order differentiates to the next.

    The formula itself is never differentiated, so its unused branches may hold anything.
    """
    traced_once = jax.jit(formula, static_argnums=0)

    @partial(jax.custom_jvp, nondiff_argnums=(0,))
    def function(order: int, x: jax.Array) -> jax.Array:
        return traced_once(order, x)

    @function.defjvp
    def _(order: int, primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
        return function(order, *primals), function(order + 1, *primals) * tangents[0]

    return function


def with_partials(*partials: Elementwise | None) -> Callable[[Elementwise], Elementwise]:
    """Give a function one partial derivative per argument, each a function of all the arguments.

    Only the partials of arguments that vary are traced. `None` marks an argument precomputed from
    the others, whose effect their partials already include.
    """

    def decorate(formula: Elementwise) -> Elementwise:
        function = jax.custom_jvp(jax.jit(formula))

        def rule(primals: Sequence[jax.Array], tangents: Sequence[Any]) -> tuple[jax.Array, jax.Array]:
            value = function(*primals)
            total = jnp.zeros_like(value)
            for slope, tangent in zip(partials, tangents, strict=True):
                if slope is not None and not isinstance(tangent, SymbolicZero):
                    total = total + slope(*primals) * tangent
            return value, total

        function.defjvp(rule, symbolic_zeros=True)
        return function

    return decorate
