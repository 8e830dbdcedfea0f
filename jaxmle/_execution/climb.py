"""Driving Newton's method from Python, for one fit."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._solver.newton import NewtonState, brisk, tolerance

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
