"""Maxima at kinks, as in Laplace and quantile regression: round them off, and then ever less."""

from dataclasses import replace

import numpy as np

from .._likelihood.problem import Problem
from .._solver.newton import NewtonState
from .._solver.outcome import STATUS_OF, Cause
from .host import HostSums, sums_of
from .penalties import penalty_sums
from .run import Run
from .settings import Solved

_NARROWING = 0.1
_STAGES = 14
_SETTLED = 1e-7  # the change from one stage to the next, in standard errors


def through_kinks(exact: Run, start: np.ndarray) -> Solved | None:
    """None unless this ends at a maximum that kinks shape."""
    problem, count = exact.problem, exact.problem.rows.count
    sample = problem.sample(1024)
    widths = np.ones(problem.kernel.kinks)
    smooth = problem.replace(kernel=problem.kernel.variant(smoothed=True), constants=[*problem.constants, widths])
    run = Run(smooth, replace(exact.settings, max_steps=min(exact.settings.limit, 200)), exact.progress)

    def typical_distances(point: np.ndarray) -> np.ndarray:
        return sample.gathered(_typical_distances, point)[0]

    # As wide as a density estimate's bandwidth, so that the first Hessian is a sound one for sandwiches.
    share, first, origin = min(max(count, 30) ** (-1 / 3), 0.3), None, start
    for _ in range(8):
        run.set_last_constant(widths := share * typical_distances(start))
        state = run.first_climb(start) if first is None else run.climb(start)
        if not np.isfinite(state.value):
            return None
        first, start = run.solved(state, start), state.point
        if (np.abs(np.log(share * typical_distances(start) / widths)) < 0.4).all():
            break
    if first is None or STATUS_OF[first.verdict.cause[0]] in ("not_converged", "unbounded"):
        return None
    rough, root = first.verdict.summit, first.verdict.root[0]
    # Wide rounding may have led to another local maximum than the one that `start` is near.
    for point, width in ((rough.point[0], widths), (origin, widths * 1e-3)):
        if (found := _narrowed(run, point, width, rough.hessian[0])) is not None:
            state, point = found
            value, _, hessian = exact.loss(point, "hessian")
            if run.count * (value - min(exact.loss(each, "value")[0] for each in (origin, rough.point[0]))) < 1e-6:
                break
    else:
        return None

    # Where kinks supply the curvature there is no observed information, but the scores' variance estimates it.
    kinked = np.abs(state.hessian.diagonal() - hessian.diagonal()) > 1e-3 * np.abs(state.hessian.diagonal())
    kinked |= hessian.diagonal() == 0
    variance = rough.hessian[0]
    if count > 1:
        products = sums_of(problem)(point, "products")[2]
        variance = (products + penalty_sums(problem, point, "hessian")[2]) / problem.total_weight
    information = np.where(kinked & kinked[:, None], variance, state.hessian)
    unused = ~root.any(axis=0)
    values, vectors = np.linalg.eigh(root.T @ information @ root + np.diag(unused))
    if not (kinked.any() and values[0] > 1e-6):
        return None
    steps = np.array([len(run.history)], float)
    summit = rough._replace(
        point=point[None],
        value=np.array([value]),
        gradient=state.gradient[None],
        hessian=information[None],
        steps=steps,
    )
    cause = np.where(STATUS_OF[first.verdict.cause] == "converged", Cause.AT_KINK, first.verdict.cause)
    verdict = first.verdict._replace(
        summit=summit, cause=cause, root=(root @ (vectors / np.sqrt(values)) @ vectors.T)[None]
    )
    history = -problem.total_weight * np.array([*run.history[:-1], value])
    return Solved(problem, verdict, history, bread=root @ root.T)


def _typical_distances(problem: Problem, point: np.ndarray) -> np.ndarray:
    found = next(HostSums(problem, large=False).by_block(problem.kernel.compiled_distances, point))
    gaps = [each[: problem.rows.count] for each in found]
    return np.array([np.median(each[each > 0]) if each.any() else 1.0 for each in gaps])


def _narrowed(
    run: Run, point: np.ndarray, widths: np.ndarray, metric: np.ndarray
) -> tuple[NewtonState, np.ndarray] | None:
    """The last stage's state, and where the maximum tends to as the widths go to zero."""
    guess = point
    for _ in range(_STAGES):
        run.set_last_constant(widths := widths * _NARROWING)
        state = run.climb(guess)
        if not state.done:
            break
        # The maximum moves in step with the widths, which tells where it goes next and where it ends.
        move, point = state.point - point, state.point
        guess = point + _NARROWING * move
        if np.sqrt(abs(run.count * move @ metric @ move)) < max(_SETTLED, 1e-9 * run.problem.rows.count):
            return state, point + move * _NARROWING / (1 - _NARROWING)
    return None
