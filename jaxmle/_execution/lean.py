"""One climb and its verdict where there are too many parameters for a Hessian."""

import functools
from typing import Any

import numpy as np

from .._likelihood.compiling import cpu
from .._likelihood.functions import PointFunction
from .._likelihood.problem import Problem
from .._solver.matrix_free import Search
from .bad_start import BadStart, explain_bad_start
from .descents import steps_per_check, strides
from .device import choose_devices
from .host import sums_of
from .progress import Progress
from .run import kinds_of, mean_loss
from .settings import Settings, Solved

_STEPS = 10_000


def hessian_times(sums: Any, point: np.ndarray, direction: np.ndarray) -> np.ndarray:
    problem, product = sums.problem, -sums.along(point, direction)[1]
    if not isinstance(problem.penalty, PointFunction):
        return product
    layout = problem.layout
    return product + problem.penalty.along(layout.expand(point), layout.expand(direction, fill=0.0))[1][layout.free]


def solve_lean(problem: Problem, settings: Settings, progress: Progress, start: np.ndarray) -> Solved:
    sums, weight, history = sums_of(problem), problem.total_weight, []
    loss = mean_loss(sums)

    def score(point: np.ndarray) -> list[Any]:
        progress.advance(0)
        return [weight * each for each in loss(point, "score")]

    def watch(value: float) -> None:
        history.append(-value)
        progress.advance(1, -value)

    search = Search(score, functools.partial(hessian_times, sums), start, watch)
    if not search.finite:
        if np.isfinite(search.value) and not problem.kernel.forward and problem.kernel.shared < 100:
            return solve_lean(problem.replace(kernel=problem.kernel.variant(forward=True)), settings, progress, start)
        raise BadStart(explain_bad_start(problem, start))
    watch(search.value)
    if settings.optimizer is None:
        search.climb(limit := _STEPS if settings.max_steps is None else settings.max_steps)
        done = search.steps < limit
    else:
        done = _follow(search, problem, settings, score, watch)
    verdict = search.verdict(done, kinds_of(problem), weight)
    return Solved(problem, verdict, np.array(history), curvature=search.curvature)


def _follow(search: Search, problem: Problem, settings: Settings, score: Any, watch: Any) -> bool:
    """Take the search to where the user's optimizer ends, and say whether it stopped by itself."""
    device = next(iter(choose_devices(settings.device, True)), cpu())
    end, done, value, check = None, False, search.value, 0.0
    for end in strides(problem, settings, search.start, device):
        if end.steps < min(check, settings.limit) and not end.failed:
            continue
        before, (value, gradient) = value, score(end.point)
        for each in [*problem.total_weight * end.values[:-1], value]:
            watch(each)
        check = end.steps + steps_per_check(problem, settings)
        if done := end.failed or value == before or np.sum((gradient * search.curvature.unit) ** 2) < 1e-15:
            break
    if end is not None:
        search.move_to(end.point, end.steps)
    return bool(done)
