"""One fit as a pure JAX function, whose derivatives come from the implicit function theorem."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._data.traced import is_traced
from .._likelihood.compiling import remembered
from .._likelihood.functions import PointFunction
from .._likelihood.problem import FIRTH, Problem
from .._likelihood.sums import TracedDesign, misindexed_in
from .._solver.algebra import TRACED
from .._solver.descent import descend_fully
from .._solver.glance import finished_without_hessian, first_status, solved_by_products, status_of
from .._solver.newton import FINE, initial_state, newton_loop
from .._solver.outcome import STATUSES
from .._solver.verdict import Kinds
from .firth import firth_in_tiles
from .penalties import traced_penalty
from .run import kinds_of
from .settings import Settings, observations
from .traced import Inputs, Skeleton, inputs_of, laid_out, skeleton_of, total_sums

_WORTH_FORWARD_MODE = 8  # coordinates of a row


class _Plan(NamedTuple):
    """All that is compiled in. It holds no rows."""

    problem: Problem
    skeleton: Skeleton
    kinds: Kinds
    settings: Settings
    binary: int | None  # the place of a yes/no response among the data


def implicit_solve(problem: Problem, settings: Settings, starts: Any, pinned: Any, sound: Any) -> tuple[Any, Any, Any]:
    """The best point from the (starts, size) `starts`, its log-likelihood, and its place in `STATUSES`."""
    kernel, layout, penalty = problem.kernel, problem.layout, problem.penalty
    layout.require_freedom()
    # There is no second try under jit, so a NaN in an unused branch must not reach the first.
    if kernel.predictors + kernel.shared <= _WORTH_FORWARD_MODE and not kernel.program.uses("custom_vjp_call"):
        problem = problem.replace(kernel=kernel.variant(forward=True)) if not problem.pieces else problem
    inputs, skeleton, kinds = inputs_of(problem), skeleton_of(problem), kinds_of(problem)
    inputs = [own if own.embedding is not None else own._replace(pinned=pinned) for own in inputs]
    bare = PointFunction(penalty.program, (), ()) if isinstance(penalty, PointFunction) else penalty
    plain = Problem(problem.model, problem.recipe, problem.rows, layout, problem.kernel, [], [], penalty=bare)
    response, binary = next(iter(problem.model.data_arguments), ""), None
    if problem.model.labels == "binary" and not problem.pieces and is_traced(problem.rows.data[response]):
        binary = list(problem.kernel.data).index(response)
    elif problem.model.labels:
        inputs = [
            _without_slopes(own, list(kernel.data), response) for own, (kernel, _) in zip(inputs, skeleton, strict=True)
        ]
    plan = _Plan(plain.without_rows(), skeleton, kinds, settings, binary)
    shapes = [(kernel, own.terms, own.free.tobytes(), own.size) for kernel, own in skeleton]
    key = *shapes, *(each.tobytes() for each in kinds), layout.free.tobytes(), getattr(penalty, "key", penalty)
    compiled = remembered(
        ("implicit", key, problem.model.labels, binary, settings), lambda: jax.jit(functools.partial(_solve, plan))
    )
    rows = problem.rows
    weight = rows.count * 1.0 if rows.weights is None else rows.weights.sum()
    sizes = weight, observations(rows.count, weight, jnp)
    return compiled(inputs, getattr(penalty, "constants", ()), starts, pinned, sizes, sound)


@jax.custom_jvp
def _no_slope(labels: Any) -> Any:
    return labels


_no_slope.defjvps(lambda tangent, *_: jnp.nan * tangent)


def _without_slopes(inputs: Inputs, names: list[Any], response: Any) -> Inputs:
    """A derivative in the code of a label means nothing."""
    data = [
        _no_slope(each) if name == response and is_traced(each) else each
        for name, each in zip(names, inputs.block.data, strict=True)
    ]
    return inputs._replace(block=inputs.block._replace(data=data))


def _between_outcomes(plan: _Plan, inputs: Sequence[Inputs]) -> tuple[Skeleton, Sequence[Inputs]]:
    """The same sums, but linear in a yes/no response, whatever its model's formula is between 0 and 1."""
    if (at := plan.binary) is None:
        return plan.skeleton, inputs
    block, found = inputs[0].block, []
    y = jax.lax.stop_gradient(block.data[at])
    change = block.weights * (block.data[at] - y)
    for outcome, weights in ((y, block.weights + (2 * y - 1) * change), (1 - y, (1 - 2 * y) * change)):
        data = [*block.data[:at], outcome, *block.data[at + 1 :]]
        found.append(inputs[0]._replace(block=block._replace(data=data, weights=weights)))
    return [*plan.skeleton] * 2, found


def _orthonormalizing(columns: Any, loose: np.ndarray) -> tuple[Any, Any]:
    """A triangular transform that mixes only the `loose` columns, and their lengths."""
    design = TracedDesign(jax.lax.stop_gradient(columns))
    gram = design.gram(jnp.full(columns.shape[1], 1 / columns.shape[1]), design)
    used = loose & (jnp.diagonal(gram) > 0)
    gram = jnp.where(used & used[:, None], gram, np.eye(len(loose)))
    return TRACED.inverse_root(gram, 1e-11 * used * jnp.diagonal(gram)), jnp.sqrt(jnp.diagonal(gram))


def _whitening(plan: _Plan, inputs: Inputs) -> tuple[Inputs, Any]:
    """Designs with orthonormal columns, and the transform back. One that repeats others becomes zero."""
    layout, designs, blocks = plan.problem.layout, [], []
    for at, (columns, term) in enumerate(zip(inputs.block.designs, layout.terms, strict=True)):
        root, lengths = _orthonormalizing(columns, plan.problem.loose_columns(at))
        whitened = root.T @ columns
        # One pass cannot tell a column's own part from rounding, which the solver would go on to fit.
        again = _orthonormalizing(whitened, plan.problem.loose_columns(at))[0]
        repeats = jnp.diagonal(root) * jnp.diagonal(again) * lengths > 1e13
        designs.append(whitened - repeats[:, None] * jax.lax.stop_gradient(whitened))
        blocks += [root] * term.components
    shared = np.eye(layout.size - sum(map(len, blocks)))
    return inputs._replace(block=inputs.block._replace(designs=designs)), jax.scipy.linalg.block_diag(*blocks, shared)


def _solve(
    plan: _Plan, inputs: Sequence[Inputs], constants: Any, starts: Any, pinned: Any, sizes: Any, sound: Any
) -> Any:
    problem, skeleton, (weight, count) = plan.problem, plan.skeleton, jax.lax.stop_gradient(sizes)
    layout, inputs, transform = problem.layout, laid_out(skeleton, inputs), None
    if skeleton[0][1].terms and inputs[0].embedding is None and not layout.is_large:
        inputs[0], transform = _whitening(plan, inputs[0])
        starts = jax.scipy.linalg.solve_triangular(transform, starts.T).T

    def loss(skeleton: Skeleton, arrays: Any, free: Any, order: Any, _: Any = None) -> list[Any]:
        inputs, constants, pinned = arrays
        if order == "hessian" and layout.is_large:
            return [None] * 3
        sums, point = total_sums(skeleton, inputs, order, free), layout.expand(free, pinned)
        less = [0.0] * len(sums)
        if problem.penalty == FIRTH:
            block = jax.tree.map(lambda each: each[None], inputs[0].block)
            less = [
                each[0] for each in firth_in_tiles(problem, point[None], block, 0, inputs[0].constants, _same, _same)
            ]
        elif problem.penalty is not None:
            less = traced_penalty(problem, order, point, transform, constants)
        return [(each - own) / weight for own, each in zip(sums, less, strict=False)]

    arrays = inputs, constants, pinned
    held, starts = (
        functools.partial(loss, skeleton, jax.lax.stop_gradient(arrays)),
        jax.lax.stop_gradient(starts[:, layout.free]),
    )
    ends = jax.lax.map(functools.partial(_climb, plan, held, count, sound), starts)
    best = jnp.argmin(jnp.where((ends[2] == 0).any() & (ends[2] != 0), jnp.inf, jnp.nan_to_num(ends[1], nan=np.inf)))
    found, _, status, root = (each[best] for each in ends)
    sound &= ~_misindexed(skeleton, jax.lax.stop_gradient(inputs), starts[0])
    status = jnp.where(sound, status, STATUSES.index("invalid_data"))
    spoiled = jnp.where(status == 0, 1.0, jnp.nan)

    def inverse(times: Any, right: Any) -> Any:
        """Only `times` is differentiated again, so derivatives of every order are exact."""
        solver = solved_by_products if layout.is_large else lambda _, right: root @ (right @ root)
        return spoiled * jax.lax.custom_linear_solve(times, spoiled * right, solver, symmetric=True)

    skeleton, inputs = _between_outcomes(plan, inputs)
    free = jax.lax.custom_root(
        lambda free: loss(skeleton, (inputs, constants, pinned), free, "score")[1],
        found,
        lambda _, found: found,
        inverse,
    )
    free *= jnp.where(status == STATUSES.index("invalid_data"), jnp.nan, 1.0)
    point, loglik = layout.expand(free, pinned), total_sums(skeleton, inputs, "value", free)[0]
    loglik = jnp.where(status == STATUSES.index("unbounded"), jnp.inf, 0.0) + loglik
    return point if transform is None else transform @ point, loglik, status


def _same(array: Any) -> Any:
    return array


def _misindexed(skeleton: Skeleton, inputs: Sequence[Inputs], free: Any) -> Any:
    found = jnp.array(False)
    for (kernel, layout), own in zip(skeleton, inputs, strict=True):
        if kernel.compiled_misindexed is not None:
            point = layout.expand(free if own.embedding is None else own.embedding @ free, own.pinned)
            found |= misindexed_in(kernel, layout.terms, point, own.block, own.constants).any()
    return found


def _climb(plan: _Plan, loss: Any, count: Any, sound: Any, start: Any) -> tuple[Any, Any, Any, Any]:
    """The end, its loss, its status, and the Hessian's inverse root there."""
    optimizer, limit, unitless = plan.settings.optimizer, plan.settings.limit, plan.kinds.unitless
    first = loss(start, "value")[0]
    if plan.problem.layout.is_large:
        import optax

        steps = 10_000 if plan.settings.max_steps is None and optimizer is None else limit
        point = descend_fully(optimizer or optax.lbfgs(), loss, start, count, steps, ~sound)[0]
        (point, status), root = finished_without_hessian(loss, point, count), jnp.zeros(())
    else:
        state = initial_state(start, count)._replace(done=~sound)
        if optimizer is not None:  # two evaluations of Newton's then check the point, and need not move it
            end, peak = descend_fully(optimizer, loss, start, count, limit, ~sound)[0], loss(start, "hessian")[2]
            state, limit = state._replace(trial=end, peak=abs(jnp.diagonal(peak))), 0
        state = newton_loop(lambda free: loss(free, "hessian"), state, limit, unitless, FINE)[0]
        root = TRACED.inverse_root(state.hessian, 0.0)
        state = state if optimizer is None else state._replace(checked=state.decrement < 1e-8)
        point, status = state.point, status_of(loss, state, start, plan.kinds)
    status = jnp.where(jnp.isfinite(first), status, first_status(invalid_data=True))
    return point, loss(point, "value")[0], status, root
