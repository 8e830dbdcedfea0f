"""Driving an optimizer from Python, for one fit."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from .._likelihood.functions import PointFunction
from .._likelihood.problem import Problem
from .._likelihood.sums import traced_sums
from .._solver.descent import arrived, begin, descend
from .._solver.newton import NewtonState, brisk, initial_state, tolerance
from .device import as_arrays, by_columns
from .penalties import traced_penalty

Loss = Callable[[np.ndarray, Any], Sequence[Any]]  # minus the mean log-likelihood, up to an order
Watch = Callable[[float, Any], None]  # is told the best loss after each step, and the point if that is at hand


def climb(
    loss: Loss,
    start: np.ndarray,
    optimizer: Any,
    limit: int,
    watch: Watch,
    *,
    rough_hessian: np.ndarray | None = None,
    enough: float = 0.0,
) -> NewtonState:
    """Newton's method, until it is done, has taken `limit` steps, or the squared decrement is `enough`.

    Given a `rough_hessian`, steps take only the score, and update that Hessian by BFGS, as long as
    they do well. The last point always gets the exact one.
    """
    state: NewtonState = optimizer.init(start)
    rough, best_is_exact = rough_hessian, True
    while True:
        trial, before = state.trial, state
        if rough is not None or state.probing:
            value, gradient = loss(trial, "score")
            hessian = state.hessian if state.probing else rough
            if state.steps and not state.probing:
                hessian = _bfgs(state.hessian, trial - state.point, gradient - state.gradient)
            state = optimizer.update(gradient, before, trial, value=value, hessian=hessian)[1]
            if state.accepted and (state.decrement < tolerance(state.count, brisk(len(start))) or state.done):
                state, rough = before, None  # it came sooner than expected: take this step again, exactly
        if state is before:
            value, gradient, hessian = loss(trial, "hessian")
            state = optimizer.update(gradient, before, trial, value=value, hessian=hessian)[1]
        if state.accepted:
            best_is_exact = rough is None
        if not before.probing:
            watch(state.value, state.point)
        ended = state.done or (state.steps > limit and not state.probing) or state.decrement < enough
        if not best_is_exact and (ended or state.probing):
            return _afresh(loss, state, optimizer, limit, watch)
        if ended:
            return state
        if rough_hessian is not None:
            rate = state.decrement / before.decrement if before.steps else 1e-3
            far = state.decrement * rate > 0.5 * tolerance(state.count, brisk(len(start)))
            rough = state.hessian if rate < 0.25 and far else None


def _afresh(loss: Loss, state: NewtonState, optimizer: Any, limit: int, watch: Watch) -> NewtonState:
    exact = climb(loss, state.point, optimizer, max(limit - int(state.steps) + 1, 0), watch)
    return exact._replace(steps=exact.steps + state.steps - 1, peak=np.maximum(exact.peak, state.peak))


def _bfgs(hessian: np.ndarray, move: np.ndarray, turn: np.ndarray) -> np.ndarray:
    expected = hessian @ move
    if not (turn @ move > 0 and expected @ move > 0):
        return hessian
    return hessian + np.outer(turn, turn / (turn @ move)) - np.outer(expected, expected / (expected @ move))


def climb_with(
    optimizer: Any, problem: Problem, loss: Loss, start: np.ndarray, count: float, limit: int, watch: Watch, device: Any
) -> NewtonState:
    """Any optax optimizer, on the whole data under jit. The state describes the point where it ends."""
    layout, total = problem.layout, problem.total_weight
    # Few enough steps per call that Ctrl-C is prompt, and enough that the Hessians between them cost little.
    stride = int(np.clip(2e8 / (problem.rows.count * (10 + layout.size)), 2, 25))

    @jax.jit
    def some_steps(descent: Any, block: Any, constants: Any) -> Any:
        block = by_columns(layout.terms, block)

        def traced_loss(free: Any, order: Any) -> list[Any]:
            sums = traced_sums(problem.kernel, layout.terms, order, layout.expand(free), block, constants)
            sums = layout.restrict(sums)
            if isinstance(problem.penalty, PointFunction):
                less = traced_penalty(problem, order, layout.expand(free), problem.transform, problem.penalty.constants)
                sums = [own - each for own, each in zip(sums, less, strict=True)]
            return [-each / total for each in sums]

        return descend(optimizer, traced_loss, descent, stride, limit)

    descent, *arrays = jax.device_put(
        (begin(optimizer, jax.numpy.asarray(start)), as_arrays(problem), problem.constants), device
    )
    point, steps, failed, gain = start, 0, False, np.inf
    value, gradient, hessian = loss(point, "hessian")
    peak = np.abs(hessian.diagonal())
    watch(value, start)
    while not (done := failed or arrived(gradient, hessian, count, gain)) and steps < limit:
        descent, values = some_steps(descent, *arrays)
        values = np.asarray(values)[: int(descent.steps) - steps]
        for at, each in enumerate(values, 1):
            watch(each, np.asarray(descent.point) if at == len(values) else None)
        point, steps, failed, before = (np.asarray(descent.point), int(descent.steps), bool(descent.failed), value)
        value, gradient, hessian = loss(point, "hessian")
        peak, gain = np.maximum(peak, np.abs(hessian.diagonal())), before - value
    return initial_state(point, count)._replace(
        value=value, gradient=gradient, hessian=hessian, peak=peak, steps=steps + 1.0, done=np.bool_(done)
    )
