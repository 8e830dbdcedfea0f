"""Trying several starts for many fits, and keeping each fit's best."""

import numpy as np

from .._inference.components import entry_order
from .._likelihood.starts import listed_start, scattered
from .._solver.outcome import STATUS_OF, count_maxima, is_better
from .many import solve_many
from .outcomes import Outcomes
from .packing import Source
from .settings import Settings


def best_of_starts(source: Source, settings: Settings, given: np.ndarray) -> Outcomes:
    """`given` holds the user's starts: one point, or one for each fit."""
    problem, random = source.problem, np.random.default_rng(settings.seed)
    plan = [(listed_start(problem.layout, problem.levels(), each, given), 0) for each in settings.listed_starts]
    plan = plan or [(given, guess) for guess in range(len(problem.starts(given.reshape(-1, given.shape[-1])[0])[0]))]
    best = solve_many(source, settings, *plan[0])
    if len(plan) + settings.random_starts > 1:
        centre = np.where(np.isnan(given), best.points(problem.layout, np.arange(source.count))[0], given)
        heights = [_heights(best)]
        for at in range(1, len(plan) + settings.random_starts):
            start = plan[at] if at < len(plan) else (scattered(problem.layout, centre, random), 0)
            other = solve_many(source, settings, *start)
            heights.append(_heights(other))
            best.adopt(other, is_better(other.cause, other.loglik, best.cause, best.loglik))
        best.maxima = count_maxima(np.array(heights))
    for start in range(0, source.count if problem.model.sort_by and not problem.penalty else 0, 1 << 14):
        fits = np.arange(start, min(start + (1 << 14), source.count))
        if (order := entry_order(problem, best.points(problem.layout, fits)[0])) is not None:
            best.reorder(problem.layout, fits, order)
    return best


def _heights(outcomes: Outcomes) -> np.ndarray:
    return np.where(STATUS_OF[outcomes.cause] == "converged", outcomes.loglik, np.nan)
