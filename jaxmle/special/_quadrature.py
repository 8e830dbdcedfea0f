"""The tail area of a gamma or beta distribution, relative to its density at the cut.

On the log (gamma) or logit (beta) scale both densities are log-concave, so the tail that leads away
from the mode is a smooth, falling integrand whatever the parameters. One fixed rule then serves them
all. Unlike a continued fraction, it costs no more for huge shapes and differentiates in every mode.

With shapes a and b, cut p <= 1/2 and m = (a + b) p, the log-density at a distance u from the cut is
`a u - (a + b) log1p(p expm1(u))`. The gamma distribution is the limit p = 0, with m its cut.
"""

from functools import partial, reduce
from itertools import combinations_with_replacement

import jax
import jax.numpy as jnp
import numpy as np

from ._elementary import expm1, log1p_ratio

# (a - m, m) for a gamma tail and (a - m, m, p) for a beta tail. With the slope a - m in place of a,
# derivatives do not cancel when huge a and m move together.
Shape = tuple[jax.Array, ...]
# Derivatives in the members of a Shape, keyed by their sorted positions.
Derivatives = dict[tuple[int, ...], jax.Array]

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(32)
# Integrate until the log-density has fallen this far.
_DEPTH = 40.0
# The density bends on a scale of 1, so on a range much longer than this the nodes crowd towards the cut.
_CROWDING = 12.0


def _log_density(u: jax.Array, slope: jax.Array, m: jax.Array, p: jax.Array | None = None) -> jax.Array:
    growth = expm1(u)
    return slope * u - m * ((growth if p is None else growth * log1p_ratio(p * growth)) - u)


def _reach(direction: jax.Array, shape: Shape) -> jax.Array:
    """The signed distance at which the log-density has fallen by _DEPTH, or NaN if it is not found."""
    slope, m, p = (*shape, 0.0)[:3]
    curvature = m * (1 - p)
    start = direction * 2 * _DEPTH / (jnp.abs(slope) + jnp.hypot(slope, jnp.sqrt(2 * _DEPTH * curvature)))

    def newton(_: int, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        # The fall is close to a power of u, so step on the log-log scale.
        u = state[0]
        height, growth = _log_density(u, *shape), expm1(u)
        power = u * (slope - curvature * growth / (1 + p * growth)) / height
        miss = jnp.log(-height / _DEPTH)
        return u * jnp.exp(-miss / power), miss

    u, miss = jax.lax.fori_loop(0, 4, newton, (start, start))
    return jnp.where(jnp.abs(miss) < 0.1, u, jnp.nan)


def _density(positions: tuple[int, ...], u: jax.Array, shape: Shape) -> jax.Array:
    """The density, differentiated in the members of `shape` at these positions."""
    if not positions:
        return jnp.exp(_log_density(u, *shape))
    i = positions[0]

    def along(x: jax.Array) -> jax.Array:
        return _density(positions[1:], u, (*shape[:i], x, *shape[i + 1 :]))

    return jax.jvp(along, (shape[i],), (jnp.ones_like(shape[i]),))[1]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
@partial(jax.jit, static_argnums=0)
def _mean_density(order: int, reach: jax.Array, shape: Shape) -> Derivatives:
    """The density's mean between 0 and `reach`, with every derivative up to `order`, in one pass.

    The pass then costs the same however many parameters lie behind `shape`, and reverse mode stores
    nothing from it.
    """
    keys = [key for n in range(order + 1) for key in combinations_with_replacement(range(len(shape)), n)]
    crowding = jnp.abs(reach) / _CROWDING

    def add(sums: Derivatives, node: tuple[jax.Array, jax.Array]) -> tuple[Derivatives, None]:
        t, weight = node
        squeeze = 1 / (1 + crowding * (1 - t))
        u, weight = reach * t * squeeze, weight * (1 + crowding) * squeeze**2
        return {key: sums[key] + weight * _density(key, u, shape) for key in keys}, None

    zeros = dict.fromkeys(keys, jnp.zeros_like(reach))
    return jax.lax.scan(add, zeros, (jnp.array(0.5 * (_NODES + 1)), jnp.array(0.5 * _WEIGHTS)))[0]


@_mean_density.defjvp
def _(
    order: int, primals: tuple[jax.Array, Shape], tangents: tuple[jax.Array, Shape]
) -> tuple[Derivatives, Derivatives]:
    means = _mean_density(order + 1, *primals)
    keys = [key for key in means if len(key) <= order]

    def change(key: tuple[int, ...]) -> jax.Array:
        return reduce(jnp.add, (means[tuple(sorted((*key, i)))] * step for i, step in enumerate(tangents[1])))

    return {key: means[key] for key in keys}, {key: change(key) for key in keys}


def log_outer_area(a: jax.Array, m: jax.Array, p: jax.Array | None = None) -> tuple[jax.Array, jax.Array]:
    """The log of the relative area of the tail away from the mode, and whether that is the lower tail."""
    cut = 0.0 if p is None else p
    lower = m + 2 * cut < a + 1
    # A tiny shape makes its tail very long. Integrating by parts once raises that shape by 1.
    shape = (a + lower - m, m) if p is None else (a + lower - (m + p), m + p, p)
    # The area does not depend on where the nodes lie, so derivatives need not follow them.
    reach = _reach(jnp.where(lower, -1.0, 1.0), jax.lax.stop_gradient(shape))
    raised = _mean_density(0, reach, shape)[()]
    first, weight = jnp.where(lower, 1.0, cut), jnp.where(lower, m, m * (1 - cut))
    divisor = jnp.where(lower, a, m - a * cut)
    return jnp.log(first + weight * jnp.abs(reach) * raised) - jnp.log(divisor), lower
