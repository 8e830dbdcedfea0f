"""The status of one fit under jit, where `verdict.py` cannot go on asking questions: it gets two."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from .algebra import TRACED, generic_direction
from .newton import ENDLESS, NewtonState, at_rounding, certify, reference_curvature
from .outcome import STATUSES
from .verdict import Kinds

Loss = Callable[[Any, Any], Sequence[Any]]
_WEAK = 1e-8


def first_status(**conditions: Any) -> Any:
    """The place in `STATUSES` of the first that holds, or else that of "not_converged"."""
    places = [STATUSES.index(name) for name in conditions]
    return jnp.select(list(conditions.values()), places, STATUSES.index("not_converged"))


def status_of(loss: Loss, state: NewtonState, start: Any, kinds: Kinds) -> Any:
    point, count, way = state.point, state.count, state.point - start
    curvature, size = abs(TRACED.diagonal(state.hessian)), jnp.maximum(abs(point), abs(start))
    metric = reference_curvature(curvature, state.peak, size, count, kinds.unitless, jnp)
    metric = jnp.where(metric > 0, metric, 1.0)
    root = TRACED.inverse_root(state.hessian, _WEAK * metric)
    level = count * ((state.gradient @ root) ** 2).sum() < 1e-2
    level &= count * (state.gradient**2 / metric).sum() < 1e-8
    weak = ((root**2).sum(axis=1) * metric).max() > 0.01 / _WEAK
    drift = way
    for _ in range(2):  # what is left of the way lies in the directions that have no curvature
        drift = _WEAK * root @ ((metric * drift) @ root)
    # A direction that is only just weak has shrunk too.
    drift *= jnp.clip(jnp.nan_to_num((metric * way) @ drift / ((metric * drift) @ drift)), 1, 1e4)
    drift = jnp.where(count * way @ state.hessian @ way < 1e-6, way, drift)  # as when every row is certain
    behind, ahead = (count * (loss(point + share * drift, "value")[0] - state.value) for share in (-1, 0.03))
    limit = level & weak & ~(behind < 1e-5) & (ahead < 1e-5)
    moved = abs(drift) * jnp.sqrt(metric)
    pushing = kinds.unitless & (abs(way) > 60) & (-count * state.gradient * jnp.sign(way) > 0.1)
    return first_status(
        converged=certify(state, start, kinds.unitless)[0],
        unbounded=(state.value < -ENDLESS) | (pushing | at_rounding(curvature, point) | (abs(point) > 1e100)).any(),
        separation=limit & (kinds.coefficients & (moved > 1e-3 * moved.max())).any(),
        boundary=limit,
        not_identified=level & weak,
    )


def solved_by_products(times: Callable[[Any], Any], right: Any) -> Any:
    return jax.scipy.sparse.linalg.cg(times, right, tol=1e-11, maxiter=5000)[0]


def finished_without_hessian(loss: Loss, point: Any, count: Any) -> tuple[Any, Any]:
    """After one Newton step by conjugate gradients: the point, and whether it is a firm maximum."""

    def slope(at: Any) -> Any:
        return loss(at, "score")[1]

    gradient, times = jax.linearize(slope, point)
    step, right = solved_by_products(times, gradient), generic_direction(len(point))
    weakest = solved_by_products(times, right)
    move = 0.01 * weakest / jnp.sqrt(count * weakest @ right)
    holds = abs(count * move @ (slope(point + move) - slope(point - move)) / 2e-4 - 1) < 0.01
    firm = holds & (abs(times(weakest) - right).max() < 0.01 * abs(right).min())
    firm &= abs(count * gradient @ step) < 1e-6
    return jnp.where(firm, point - step, point), first_status(converged=firm)
