"""One fit, from its start to its verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._data.design import spread, whitening
from .._likelihood.compiling import cpu
from .._likelihood.problem import Problem
from .._solver.algebra import ON_HOST
from .._solver.newton import NewtonState, certify, newton
from .._solver.outcome import STATUS_OF, Cause, Summit, Verdict
from .._solver.verdict import Kinds, settle
from .bad_start import explain_bad_start, finite_start, refuse_bad_indices
from .climb import Loss, climb, climb_with
from .device import DeviceSums, choose_devices
from .host import HostSums
from .progress import Progress

_MOST_OBSERVATIONS = 1e9  # beyond this, tolerances in standard errors would be below rounding
_PERHAPS_COLLINEAR = (Cause.FLAT, Cause.STALLED, Cause.OUT_OF_STEPS, Cause.ROUGH, Cause.DIFFERENCED)
_WORTH_A_GPU = 2e10  # multiplications in one Hessian


@dataclass(frozen=True)
class Settings:
    """The arguments of `fit` that say how to maximize."""

    optimizer: Any = None
    max_steps: int | None = None
    device: Any = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        if self.max_steps is not None and not (isinstance(self.max_steps, int | np.integer) and self.max_steps >= 0):
            raise ValueError(f"`max_steps` must be a whole number, 0 or more, not {self.max_steps!r}.")

    @property
    def limit(self) -> int:
        return self.max_steps if self.max_steps is not None else 1000 if self.optimizer is None else 20_000


class Solved(NamedTuple):
    problem: Problem  # as it was solved, so perhaps whitened
    verdict: Verdict
    history: np.ndarray


def observations(count: Any, nobs: Any, xp: Any = np) -> Any:
    """The number that turns the mean loss into a log-likelihood whose units the tolerances are in."""
    return xp.minimum(xp.maximum(count, nobs), _MOST_OBSERVATIONS)


def mean_loss(sums: Any, held: np.ndarray | None = None) -> Loss:
    factor = -1 / sums.problem.total_weight

    def loss(free: np.ndarray, order: Any) -> Sequence[Any]:
        found = [factor * each for each in sums(free, order)]
        if held is None or not held.any():
            return found
        masks = [False, held, held | held[:, None]]
        return [np.where(mask, 0.0, each)[()] for each, mask in zip(found, masks, strict=False)]

    return loss


def solve(problem: Problem, settings: Settings, given: np.ndarray | None = None) -> Solved:
    """`given` replaces the user's starts: a whole point in their units, with NaN where it is open."""
    problem.layout.require_freedom()
    start, chosen = problem.start(given)
    problem = problem.whitened()
    with Progress("steps", shown=settings.progress) as progress:
        run = _Run(problem, settings, progress)
        free = run.inner(start)
        refuse_bad_indices(problem, free)
        state = run.first_climb(free)
        if not np.isfinite(state.value):
            # Reverse mode turns an infinite slope in the unused branch of a `where` into NaN.
            if np.isfinite(run.loss(free, "value")[0]):
                run = _Run(problem.replace(kernel=problem.kernel.in_forward_mode), settings, progress)
            else:
                free = finite_start(problem, run.loss, start, chosen, run.inner)
            state = run.first_climb(free)
        if not np.isfinite(state.value):
            raise ValueError(explain_bad_start(run.problem, free))
        solved = run.solved(state, free)
        if settings.optimizer is None and solved.verdict.cause[0] in _PERHAPS_COLLINEAR:
            return _in_a_better_basis(solved, settings, progress) or solved
    return solved


def _in_a_better_basis(solved: Solved, settings: Settings, progress: Progress) -> Solved | None:
    """Parameters that enter a user's function almost collinearly defeat its Hessian. Whiten them, and go on."""
    problem, layout, summit = solved.problem, solved.problem.layout, solved.verdict.summit
    shared = slice(layout.size - problem.kernel.shared, None)
    loose = layout.expand(1.0 * layout.mask(lambda part: part.space.is_real), fill=0.0)[shared] > 0
    limit = settings.limit - int(summit.steps[0]) + 1 if settings.max_steps is not None else settings.limit
    if loose.sum() < 2 or limit < 1:
        return None
    point, embed = layout.expand(summit.point[0]), np.eye(len(loose))[:, loose]
    kept = np.searchsorted(layout.free, shared.start + np.flatnonzero(loose))
    point = point if problem.transform is None else problem.transform @ point

    def run_along(basis: np.ndarray) -> _Run:
        return _Run(problem.rebased(basis), replace(settings, max_steps=limit), progress)

    def curvature(columns: np.ndarray) -> np.ndarray:
        run = run_along(columns @ embed.T + np.diag(~loose))
        values, vectors = np.linalg.eigh(np.nan_to_num(run.loss(run.inner(point), "hessian")[2][np.ix_(kept, kept)]))
        return vectors * np.abs(values) @ vectors.T

    run = run_along(whitening(curvature, loose)[0])
    state = run.first_climb(run.inner(point))
    again = run.solved(state, run.inner(point)) if np.isfinite(state.value) else solved
    if STATUS_OF[again.verdict.cause[0]] not in ("converged", "unbounded"):
        return None
    again.verdict.summit.steps[:] += summit.steps - 1
    return again._replace(history=np.concatenate([solved.history, again.history[1:]]))


class _Run:
    def __init__(self, problem: Problem, settings: Settings, progress: Progress) -> None:
        self.problem, self._settings, self._progress = problem, settings, progress
        rows, size = problem.rows, problem.layout.size
        self._devices = choose_devices(settings.device, rows.count * (size**2 + 1000) > _WORTH_A_GPU)
        self._sums = DeviceSums(problem, self._devices) if self._devices else HostSums(problem)
        self._count = float(observations(rows.count, rows.nobs))
        self._newton = newton(self._count, problem.layout.unitless)
        self.loss = mean_loss(self._sums)
        self.history: list[float] = []

    def inner(self, point: np.ndarray) -> np.ndarray:
        """The free coordinates of a point in the user's units."""
        transform = self.problem.transform
        return (point if transform is None else np.linalg.solve(transform, point))[self.problem.layout.free]

    def _watch(self, value: float) -> None:
        if np.isfinite(value):
            self.history.append(value)
            self._progress.advance(1, -value * self.problem.total_weight)

    def first_climb(self, start: np.ndarray) -> NewtonState:
        optimizer, limit = self._settings.optimizer, self._settings.limit
        if optimizer is not None:
            device = self._devices[0] if self._devices else cpu()
            return climb_with(optimizer, self.problem, self.loss, start, self._count, limit, self._watch, device)
        if isinstance(self._sums, HostSums) and self._sums.large and limit > 10:
            rough = self._on_subsample(start)
            if rough is not None:
                # With few parameters, the exact Hessian costs little more than the score.
                hessian = rough.hessian if len(start) > 4 else None
                state = climb(self.loss, rough.point, self._newton, limit, self._watch, rough_hessian=hessian)
                if np.isfinite(state.value):
                    return state._replace(peak=np.maximum(state.peak, rough.peak))
        return climb(self.loss, start, self._newton, limit, self._watch)

    def _on_subsample(self, start: np.ndarray) -> NewtonState | None:
        """A rough maximum. It only steers: sorted rows or rare levels may cost time, but never accuracy."""
        count = self.problem.rows.count
        size = -(-max(count // 24, 40 * len(start)) // 8192) * 8192
        if size > count / 3:
            return None
        loss = mean_loss(HostSums(self.problem.take(spread(count, size)), large=True))
        optimizer = newton(size, self.problem.layout.unitless)
        enough = max(0.3 * len(start), 1.0)
        state = climb(loss, start, optimizer, 50, lambda _: self._progress.advance(0), enough=enough)
        return state._replace(point=state.trial) if state.decrement < enough else None

    def solved(self, state: NewtonState, start: np.ndarray) -> Solved:
        certain, root = certify(state, start, self.problem.layout.unitless)
        if certain:
            state, root = self._polished(state, root)
            verdict = Verdict(Summit.of(state), np.array([Cause.MAXIMUM]), root[None])
        else:
            verdict = self._verdict(state, start)
        return Solved(self.problem, verdict, -self.problem.total_weight * np.array(self.history))

    def _polished(self, state: NewtonState, root: np.ndarray) -> tuple[NewtonState, np.ndarray]:
        """One more step if it is cheap and would show, as in an estimate far smaller than its error."""
        step = root @ (state.gradient @ root)
        shows = self.problem.transform is not None or (np.abs(step) > 1e-9 * np.abs(state.point)).any()
        if not shows or self._sums.large or state.steps > self._settings.limit:
            return state, root
        value, gradient, hessian = self.loss(state.point - step, "hessian")
        new_root = ON_HOST.inverse_root(hessian, 0.0)
        if not np.sum((gradient @ new_root) ** 2) < state.gradient @ step:
            return state, root
        self.history[-1] = value
        return state._replace(point=state.point - step, value=value, gradient=gradient, hessian=hessian), new_root

    def _verdict(self, state: NewtonState, start: np.ndarray) -> Verdict:
        def evaluate(_: np.ndarray, points: np.ndarray, order: Any) -> list[np.ndarray]:
            self._progress.advance(0)
            return [np.asarray(each)[None] for each in self.loss(points[0], order)]

        def climb_again(_: np.ndarray, starts: np.ndarray, held: np.ndarray, steps: np.ndarray) -> Summit:
            limit = max(self._settings.limit - int(steps[0]), 0)
            state = climb(mean_loss(self._sums, held[0]), starts[0], self._newton, limit, self._watch)
            return Summit.of(state._replace(steps=state.steps + steps[0]))

        kinds = Kinds(self.problem.layout.unitless, self.problem.coefficients)
        again = climb_again if self._settings.optimizer is None else None
        return settle(evaluate, again, Summit.of(state), start[None], kinds)
