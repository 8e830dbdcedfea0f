"""One fit, from its start to its verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._data.design import spread
from .._likelihood.compiling import cpu
from .._likelihood.problem import Problem
from .._solver.newton import NewtonState, certify, newton
from .._solver.outcome import Cause, Summit, Verdict
from .._solver.verdict import Kinds, settle
from .bad_start import explain_bad_start, finite_start
from .climb import Loss, climb, climb_with
from .device import DeviceSums, choose_devices
from .host import HostSums
from .progress import Progress

_MOST_OBSERVATIONS = 1e9  # beyond this, tolerances in standard errors would be below rounding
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


def solve(problem: Problem, settings: Settings, start: np.ndarray | None = None) -> Solved:
    """`start` is a whole point in the user's units, in place of the problem's own."""
    start, chosen = problem.start(problem.levels()) if start is None else (start, np.ones(len(start), bool))
    problem = problem.whitened()
    with Progress("steps", shown=settings.progress) as progress:
        run = _Run(problem, settings, progress)
        free = run.inner(start)
        state = run.first_climb(free)
        if not np.isfinite(state.value):
            # Reverse mode turns an infinite slope in the unused branch of a `where` into NaN.
            if np.isfinite(run.loss(free, "value")[0]):
                run = _Run(problem.replace(kernel=problem.kernel.in_forward_mode), settings, progress)
            else:
                free = finite_start(problem, run.loss, start, chosen, run.inner)
            state = run.first_climb(free)
        if not np.isfinite(state.value):
            raise ValueError(explain_bad_start(HostSums(run.problem), free))
        verdict = run.verdict(state, free)
    return Solved(run.problem, verdict, -problem.total_weight * np.array(run.history))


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

    def verdict(self, state: NewtonState, start: np.ndarray) -> Verdict:
        unitless = self.problem.layout.unitless
        certain, root = certify(state, start, unitless)
        if certain:
            return Verdict(Summit.of(state), np.array([Cause.MAXIMUM]), root[None])

        def evaluate(_: np.ndarray, points: np.ndarray, order: Any) -> list[np.ndarray]:
            self._progress.advance(0)
            return [np.asarray(each)[None] for each in self.loss(points[0], order)]

        def climb_again(_: np.ndarray, starts: np.ndarray, held: np.ndarray, steps: np.ndarray) -> Summit:
            limit = max(self._settings.limit - int(steps[0]), 0)
            state = climb(mean_loss(self._sums, held[0]), starts[0], self._newton, limit, self._watch)
            gradient = self.loss(state.point, "score")[1] if held.any() else state.gradient
            return Summit.of(state._replace(gradient=gradient, steps=state.steps + steps[0]))

        again = climb_again if self._settings.optimizer is None else None
        return settle(evaluate, again, Summit.of(state), start[None], Kinds(unitless, self.problem.coefficients))
