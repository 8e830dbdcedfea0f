"""One climb from one start, and its verdict."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._likelihood.compiling import cpu
from .._likelihood.problem import Problem
from .._solver.newton import FINE, Newton, NewtonState, brisk, certify
from .._solver.outcome import Cause, Summit, Verdict
from .._solver.verdict import Kinds, settle
from .climb import Loss, climb
from .descents import climb_with
from .device import choose_devices, on_devices
from .host import LARGE_BLOCK, sums_of
from .penalties import penalty_sums
from .progress import Progress
from .settings import Settings, Solved, observations

_WORTH_A_GPU = 2e10  # multiplications in one Hessian
_MOST_ON_A_PATH = 100  # coordinates, beyond which the way to the maximum is not kept


def mean_loss(sums: Any, held: np.ndarray | None = None, share: float = 1.0) -> Loss:
    """A subsample takes its `share` of the penalty."""
    problem = sums.problem
    factor = -1 / problem.total_weight

    def loss(free: np.ndarray, order: Any) -> Sequence[Any]:
        found = sums(free, order)
        if problem.penalty is not None or problem.springs:
            found = [own - share * each for own, each in zip(found, penalty_sums(problem, free, order), strict=False)]
        found = [factor * each for each in found]
        if held is None or not held.any():
            return found
        masks = [False, held, held | held[:, None]]
        return [np.where(mask, 0.0, each)[()] for each, mask in zip(found, masks, strict=False)]

    return loss


def is_worth_a_gpu(problem: Problem) -> bool:
    return problem.rows.count * (problem.layout.size**2 + 1000) > _WORTH_A_GPU


def kinds_of(problem: Problem) -> Kinds:
    return Kinds(problem.layout.unitless, problem.coefficients, problem.layout.logged)


class Run:
    """A problem with its sums set up, and the history of the climbs on it."""

    def __init__(self, problem: Problem, settings: Settings, progress: Progress) -> None:
        self.problem, self.settings, self.progress = problem, settings, progress
        rows, size = problem.rows, problem.layout.size
        self._devices = choose_devices(settings.device, is_worth_a_gpu(problem)) if problem.holds_rows else []
        self._sums: Any = on_devices(problem, self._devices) if self._devices else sums_of(problem)
        self.count = float(observations(rows.count, rows.nobs))
        self._newton = Newton(self.count, problem.layout.unitless, brisk(size) if self._sums.large else FINE)
        self.loss = mean_loss(self._sums)
        self.history: list[float] = []
        self._path: list[np.ndarray] = []

    def set_last_constant(self, value: np.ndarray) -> None:
        self._sums.set_constants([*self.problem.constants[:-1], value])

    def climb(self, start: np.ndarray) -> NewtonState:
        """By exact Newton steps alone."""
        return climb(self.loss, start, self._newton, self.settings.limit, self._watch)

    def _watch(self, value: float, point: np.ndarray | None) -> None:
        if np.isfinite(value):
            if point is not None and len(point) <= _MOST_ON_A_PATH:
                self._path.append(self.problem.in_user_units(point))
            self.history.append(value)
            self.progress.advance(1, -value * self.problem.total_weight)

    def first_climb(self, start: np.ndarray) -> NewtonState:
        optimizer, limit = self.settings.optimizer, self.settings.limit
        if optimizer is not None:
            device = self._devices[0] if self._devices else cpu()
            return climb_with(self.problem, self.settings, self.loss, start, self.count, self._watch, device)
        # Rough steps save passes for Hessians, but there are more of them, and each has to factor one.
        row_cost = 30 + self.problem.kernel.shared + sum(design.cost for design in self.problem.designs)
        worthwhile = self.problem.rows.count * row_cost**2 > 10 * len(start) ** 3
        if not (self._devices or self.problem.pieces) and self._sums.large and worthwhile and limit > 10:
            rough = self._on_subsample(start)
            if rough is not None:
                # With few parameters, or rows that are far away, the exact Hessian costs little more than the score.
                hessian = rough.hessian if len(start) > 4 and self.problem.holds_rows else None
                state = climb(self.loss, rough.point, self._newton, limit, self._watch, rough_hessian=hessian)
                if np.isfinite(state.value):
                    return state._replace(peak=np.maximum(state.peak, rough.peak))
        return self.climb(start)

    def _on_subsample(self, start: np.ndarray) -> NewtonState | None:
        """A rough maximum. It only steers: sorted rows or rare levels may cost time, but never accuracy."""
        count, state = self.problem.rows.count, None
        most = -(-max(count // 16, 40 * len(start)) // LARGE_BLOCK) * LARGE_BLOCK
        # Most steps go on a few rows. The larger sample is then there for its Hessian.
        for size in (2048, most) if len(start) <= 64 else (most,):
            if size > count / 2:
                break
            sample = self.problem.sample(size)
            loss = mean_loss(sums_of(sample, large=size == most), share=sample.rows.count / count)
            optimizer = Newton(sample.rows.count, self.problem.layout.unitless)
            enough = 0.5 * len(start)
            found = climb(loss, start, optimizer, 50, lambda *_: self.progress.advance(0), enough=enough)
            if found.decrement < enough:
                state, start = found._replace(point=found.trial), found.trial
        return state

    def solved(self, state: NewtonState, start: np.ndarray, *, probed: bool = False) -> Solved:
        """With `probed`, even a certified point is put to the test."""
        certain, root = certify(state, start, self.problem.layout.unitless)
        if certain and not probed:
            verdict = Verdict(Summit.of(state), np.array([Cause.MAXIMUM]), root[None])
        else:
            verdict = self._verdict(state, start)
        return Solved(
            self.problem, verdict, -self.problem.total_weight * np.array(self.history), path=tuple(self._path)
        )

    def _verdict(self, state: NewtonState, start: np.ndarray) -> Verdict:
        def evaluate(_: np.ndarray, points: np.ndarray, order: Any) -> list[np.ndarray]:
            self.progress.advance(0)
            return [np.asarray(each)[None] for each in self.loss(points[0], order)]

        def climb_again(_: np.ndarray, starts: np.ndarray, held: np.ndarray, steps: np.ndarray) -> Summit:
            limit = max(self.settings.limit - int(steps[0]), 0)
            state = climb(mean_loss(self._sums, held[0]), starts[0], self._newton, limit, self._watch)
            return Summit.of(state._replace(steps=state.steps + steps[0]))

        again = climb_again if self.settings.optimizer is None else None
        return settle(evaluate, again, Summit.of(state), start[None], kinds_of(self.problem))
