"""One fit: its starts, what to try when plain Newton steps fail, and the best of it all."""

from dataclasses import replace

import numpy as np

from .._inference.components import entry_order
from .._likelihood.problem import Problem
from .._likelihood.starts import given_start, listed_start, scattered
from .._solver.outcome import STATUS_OF, Cause, count_maxima, is_better
from .bad_start import BadStart, explain_bad_start, finite_start, refuse_bad_indices
from .descents import steered_by_minibatches
from .host import sums_of
from .kinks import through_kinks
from .lean import solve_lean
from .penalties import with_penalty_apart
from .progress import Progress
from .rebasing import foldable, in_a_better_basis, mixable, nearly_collinear
from .run import Run
from .settings import Settings, Solved

PERHAPS_KINKED = (Cause.STALLED, Cause.OUT_OF_STEPS, Cause.ROUGH, Cause.DIFFERENCED)
_SCREENING_ROWS = 4096


def solve(problem: Problem, settings: Settings, given: np.ndarray | None = None) -> Solved:
    """`given` replaces the user's starts: a whole point in their units, with NaN where it is open."""
    return with_penalty_apart(_in_order(problem, settings, given))


def _in_order(problem: Problem, settings: Settings, given: np.ndarray | None) -> Solved:
    """The best maximum, with any interchangeable components in their order."""
    layout, whitened = problem.layout, problem if problem.layout.is_large else problem.whitened()
    layout.require_freedom()
    if settings.listed_starts:
        given = given_start(layout, problem.levels()) if given is None else given
        found = [problem.starts(listed_start(layout, problem.levels(), each, given)) for each in settings.listed_starts]
        starts = [(points[0], chosen) for points, chosen in found]
    else:
        points, chosen = problem.starts(given)
        starts = [(point, chosen) for point in {point.tobytes(): point for point in points}.values()]
    refuse_bad_indices(whitened, whitened.in_solver_units(starts[0][0]))
    with Progress("steps", shown=settings.progress) as progress:
        best = None
        if (
            len(starts) > 1
            and settings.starts is None
            and problem.rows.count > 4 * _SCREENING_ROWS
            and not problem.pieces
        ):
            best = _screened(whitened, settings, progress, starts)
        best = best or _best_of(whitened, settings, progress, starts)
        order = None if problem.penalty or problem.springs else entry_order(problem, best.point[None])
        if order is None or (np.diff(order[0]) == 1).all():
            return best
        point = layout.point_of(layout.report(best.point[None])[0][0, order[0]])
        again = (
            _from(whitened, settings, progress, point, np.ones(layout.size, bool)) if np.isfinite(point).all() else best
        )
    if STATUS_OF[again.verdict.cause[0]] != STATUS_OF[best.verdict.cause[0]]:
        return best
    again.verdict.summit.steps[:] = best.verdict.summit.steps
    return again._replace(history=best.history, path=best.path, maxima=best.maxima)


def _screened(problem: Problem, settings: Settings, progress: Progress, starts: list) -> Solved | None:
    """A model's own starts are tried on some rows, and only the best on all."""
    try:
        rough = _best_of(problem.sample(_SCREENING_ROWS), replace(settings, max_steps=50), progress, starts)
        found = _from(problem, settings, progress, rough.point, np.ones(problem.layout.size, bool))
    except BadStart:
        return None
    return found._replace(maxima=rough.maxima) if STATUS_OF[found.verdict.cause[0]] == "converged" else None


def _best_of(problem: Problem, settings: Settings, progress: Progress, starts: list) -> Solved:
    random, chosen = np.random.default_rng(settings.seed) if settings.random_starts else None, starts[0][1]
    best, heights, failure = None, [], None
    for at in range(len(starts) + settings.random_starts):
        if at == len(starts):
            centre = starts[0][0] if best is None else np.where(chosen, starts[0][0], best.point)
            assert random is not None
            starts = [
                *starts,
                *(
                    (scattered(problem.layout, centre, random), ~np.isnan(centre))
                    for _ in range(settings.random_starts)
                ),
            ]
        try:
            found = _from(problem, settings, progress, *starts[at])
        except BadStart as error:
            failure = failure or error
            continue
        cause = found.verdict.cause[0]
        heights.append(found.height if STATUS_OF[cause] == "converged" else np.nan)
        if best is None or is_better(cause, found.height, best.verdict.cause[0], best.height):
            best = found
    if best is None:
        raise failure or AssertionError
    return best._replace(maxima=int(count_maxima(np.array(heights)))) if len(heights) > 1 else best


def _from(problem: Problem, settings: Settings, progress: Progress, start: np.ndarray, chosen: np.ndarray) -> Solved:
    free = problem.in_solver_units(start)
    if settings.batch_size and settings.optimizer is None:
        free = steered_by_minibatches(problem, settings, free)
    if problem.layout.is_large:
        return solve_lean(problem, settings, progress, free)
    run = Run(problem, settings, progress)
    may_smooth = settings.optimizer is None and settings.limit > 10
    if may_smooth and _is_straight(problem, free) and (found := through_kinks(run, free)):
        return found
    state = run.first_climb(free)
    if not np.isfinite(state.value):
        # Reverse mode turns an infinite slope in the unused branch of a `where` into NaN.
        if np.isfinite(run.loss(free, "value")[0]):
            run = Run(problem.replace(kernel=problem.kernel.variant(forward=True)), settings, progress)
        else:
            free = finite_start(problem, run.loss, start, chosen)
        state = run.first_climb(free)
    if not np.isfinite(state.value):
        raise BadStart(explain_bad_start(run.problem, free))
    solved = run.solved(state, free)
    cause = solved.verdict.cause[0]
    if may_smooth and cause in PERHAPS_KINKED and problem.kinks:
        found = through_kinks(run, solved.verdict.summit.point[0])
        if found and found.height > solved.height - 1e-6:
            return found
    if may_smooth and cause == Cause.ROUGH and free.any():
        # From a start that is already far out, the curvature is never seen to fade.
        state = run.climb(0 * free)
        found = run.solved(state, 0 * free) if np.isfinite(state.value) else solved
        if found.verdict.cause[0] in (Cause.SEPARATED, Cause.AT_LIMIT) and found.height > solved.height - 1e-6:
            return found
    doubtful = solved.verdict.doubts is not None and cause != Cause.AT_EDGE
    if settings.optimizer is not None or not doubtful or problem.pieces:
        return solved
    # An intercept outside the design, such as a cutpoint, is beyond the reach of the design's own whitening.
    if foldable(problem).any() and nearly_collinear(foldable(problem), run.loss(free, "hessian")[2][None])[0]:
        return in_a_better_basis(solved._replace(problem=run.problem.folded()), settings, progress) or solved
    if cause in PERHAPS_KINKED or nearly_collinear(mixable(problem), solved.verdict.summit.hessian)[0]:
        return in_a_better_basis(solved, settings, progress) or solved
    return solved


def _is_straight(problem: Problem, free: np.ndarray) -> bool:
    """Whether kinks are all the curvature that some coordinate has, so that plain steps would be wasted."""
    if not problem.kinks:
        return False
    _, gradient, hessian = sums_of(problem.sample(1023))(free, "hessian")
    return bool(((hessian.diagonal() == 0) & (gradient != 0)).any())
