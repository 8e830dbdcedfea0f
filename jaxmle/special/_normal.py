"""The log of the normal distribution function."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ._gamma import LOG_SQRT_2PI
from ._rules import floats, horner, with_partials

# The Chebyshev interpolant of (u + 5) * _hazard_excess(u) in t = (u - 5) / (u + 5), lowest power first.
_COEFFICIENTS = (
    1.865039671258421, -1.404603790452801, 0.7386350010143911, -0.1849722441526999,
    -0.08631347402150004, 0.11308979128397195, -0.04060626213472945, -0.014677291898301708,
    0.02223241133187009, -0.006933591804814949, -0.004041601765265648, 0.004398055696114125,
    -0.0007880557216475148, -0.0010813220777337075, 0.0007603041828119705, -3.799503219818641e-06,
    -0.0002369232354574401, 0.0001090937801918438, 2.304412859521608e-05, -4.4286638387704464e-05,
    1.282152054321184e-05, 8.231653388410538e-06, -7.0227226173131285e-06, 8.233703605115165e-08,
    1.6599317771527842e-06, -3.95412890208611e-07, -1.7176002905703565e-07, 6.518298354970171e-08,
)  # fmt: skip


@jax.jit
def _hazard_excess(u: jax.Array) -> jax.Array:
    """pdf(u) / cdf(-u) - u for u >= 0. The second derivative needs it, and subtracting would lose it."""
    inverse = 1 / (u + 5)
    return inverse * horner(_COEFFICIENTS, 1 - 10 * inverse)


def _parts(x: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The log-density, the hazard and its excess at |x|. The value and both derivatives share them."""
    u = jnp.where(x < 0, -x, x)
    excess = _hazard_excess(u)
    return -0.5 * x * x - LOG_SQRT_2PI, u + excess, excess


def _curvature(x: jax.Array) -> jax.Array:
    slope = _slope(x)
    # The slope is exactly zero beyond 40; the cap keeps 0 * inf out.
    return -slope * jnp.where(x < 0, _parts(x)[2], jnp.minimum(x, 40.0) + slope)


@with_partials(_curvature)
def _slope(x: jax.Array) -> jax.Array:
    log_density, hazard, _ = _parts(x)
    density = jnp.exp(log_density)
    return jnp.where(x < 0, hazard, density / (1 - density / hazard))


@with_partials(_slope)
def _log_ndtr(x: jax.Array) -> jax.Array:
    log_density, hazard, _ = _parts(x)
    log = jnp.log1p(jnp.where(x < 0, hazard - 1, -jnp.exp(log_density) / hazard))
    return jnp.where(x < 0, log_density - log, log)


def log_ndtr(x: ArrayLike) -> jax.Array:
    """log P(Z <= x) for a standard normal Z."""
    return _log_ndtr(*floats(x))
