"""Parameters that enter a user's function almost collinearly defeat its Hessian. Whiten them, and go on."""

from dataclasses import replace

import numpy as np

from .._data.design import whitening
from .._solver.outcome import STATUS_OF
from .progress import Progress
from .run import Run
from .settings import Settings, Solved


def in_a_better_basis(solved: Solved, settings: Settings, progress: Progress) -> Solved | None:
    """None unless that settles the matter."""
    problem, layout, summit, point = solved.problem, solved.problem.layout, solved.verdict.summit, solved.point
    shared = slice(layout.size - problem.kernel.shared, None)
    loose = layout.expand(1.0 * layout.mask(lambda part: part.space.is_real), fill=0.0)[shared] > 0
    limit = settings.limit - int(summit.steps[0]) + 1 if settings.max_steps is not None else settings.limit
    if loose.sum() < 2 or limit < 1:
        return None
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
    again = run.solved(state, free) if np.isfinite(state.value) else solved
    if STATUS_OF[again.verdict.cause[0]] not in ("converged", "unbounded"):
        return None
    again.verdict.summit.steps[:] += summit.steps - 1
    return again._replace(history=np.concatenate([solved.history, again.history[1:]]))
