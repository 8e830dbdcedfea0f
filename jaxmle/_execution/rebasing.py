"""Parameters that enter a user's function almost collinearly defeat its Hessian. Whiten them, and go on."""

from dataclasses import replace

import numpy as np

from .._data.design import whitening
from .._likelihood.problem import Problem
from .._solver.outcome import STATUS_OF
from .progress import Progress
from .run import Run
from .settings import Settings, Solved

_MOST_FOLDED = 100


def mixable(problem: Problem) -> np.ndarray:
    """The free coordinates that a new basis may mix: those with units, which no design multiplies."""
    layout = problem.layout
    return layout.mask(lambda part: part not in layout.term_parts) & ~layout.unitless


def foldable(problem: Problem) -> np.ndarray:
    """Those that it may mix once the designs are folded in, if that adds any and costs little."""
    layout = problem.layout
    return ~layout.unitless & (
        bool(layout.terms) and problem.holds_rows and layout.size <= _MOST_FOLDED and mixable(problem).any()
    )


def nearly_collinear(among: np.ndarray, hessians: np.ndarray) -> np.ndarray:
    """For each Hessian, whether the coordinates `among` leave it fewer than about six digits."""
    kept = np.flatnonzero(among)
    if len(kept) < 2:
        return np.zeros(len(hessians), bool)
    block = np.nan_to_num(hessians[:, kept[:, None], kept])
    scale = np.sqrt(np.abs(np.diagonal(block, axis1=1, axis2=2)))
    scaled = np.where(
        scale[:, None] * scale[..., None] > 0, block / scale[:, None] / scale[..., None], np.eye(len(kept))
    )
    return np.abs(np.linalg.eigvalsh(scaled)).min(axis=1) < 1e-9


def in_a_better_basis(solved: Solved, settings: Settings, progress: Progress) -> Solved | None:
    """None unless that settles the matter, or shows that the point was no maximum."""
    problem, layout, summit, point = solved.problem, solved.problem.layout, solved.verdict.summit, solved.point
    shared = slice(layout.size - problem.kernel.shared, None)
    loose = layout.expand(1.0 * mixable(problem), fill=0.0)[shared] > 0
    limit = settings.limit - int(summit.steps[0]) + 1 if settings.max_steps is not None else settings.limit
    if loose.sum() < 2 or limit < 1:
        return None
    # Reverse mode applies the basis after summing the rows, and so magnifies any rounding that differs between sums.
    if layout.size <= _MOST_FOLDED and not problem.kernel.program.uses("custom_vjp_call"):
        problem = problem.replace(kernel=problem.kernel.variant(forward=True))
    embed, kept = np.eye(len(loose))[:, loose], np.searchsorted(layout.free, shared.start + np.flatnonzero(loose))

    def along(basis: np.ndarray) -> tuple[Run, np.ndarray]:
        run = Run(problem.rebased(basis), replace(settings, max_steps=limit), progress)
        return run, run.problem.in_solver_units(point)

    def curvature(columns: np.ndarray) -> np.ndarray:
        run, free = along(columns @ embed.T + np.diag(~loose))
        values, vectors = np.linalg.eigh(np.nan_to_num(run.loss(free, "hessian")[2][np.ix_(kept, kept)]))
        return vectors * np.abs(values) @ vectors.T

    run, free = along(whitening(curvature, loose)[0])
    state = run.first_climb(free)
    # Whitening makes any trace of curvature look firm, even along a ridge.
    again = run.solved(state, free, probed=True) if np.isfinite(state.value) else solved
    before, after = (STATUS_OF[each.verdict.cause[0]] for each in (solved, again))
    settles = after == "converged" or (before == "not_converged" and after in ("unbounded", "separation"))
    if not settles and not (before in ("separation", "not_identified") and again.height > solved.height + 1e-3):
        return None
    again.verdict.summit.steps[:] += summit.steps - 1
    return again._replace(history=np.concatenate([solved.history, again.history[1:]]), path=(*solved.path, *again.path))
