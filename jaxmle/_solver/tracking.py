"""Following many profiles at once, each until it has dropped by a given amount or reached a given value.

A step moves the target along the quadratic model's profile and corrects the other coordinates (Venzon and
Moolgavkar, 1988). Brackets and backtracking guard it, so an ordinary end takes two or three evaluations.
"""

import enum
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .outcome import assign, select
from .probes import times

# (which tracks, their points) -> a value, its gradient and its Hessian. A linear target's Hessian is None.
Quadratic = Callable[[np.ndarray, np.ndarray], Sequence[Any]]

HIGHER_BY = 1e-4
_MOST_EVALUATIONS = 300
_LONGEST_LOG_STEP = 6.0


class End(enum.IntEnum):
    FAILED = 0
    FOUND = enum.auto()
    LIMIT = enum.auto()  # the profile levels off before it has dropped far enough
    WALL = enum.auto()  # the target can go no further
    HIGHER = enum.auto()  # than the maximum


class Goals(NamedTuple):
    """By track. Each raises its target until the loss has risen by `drop`, or the target is at `stop`."""

    drop: np.ndarray
    stop: np.ndarray
    logged: np.ndarray  # the target is on a log or logit scale
    doubtful: np.ndarray  # its curvature at the start says nothing about its scale
    held: np.ndarray  # coordinates that stay at an edge


class Ends(NamedTuple):
    kind: np.ndarray
    target: np.ndarray
    drop: np.ndarray
    point: np.ndarray


class _Here(NamedTuple):
    point: np.ndarray
    loss: np.ndarray
    gradient: np.ndarray
    hessian: np.ndarray
    target: np.ndarray
    normal: np.ndarray
    bend: np.ndarray


class _Model(NamedTuple):
    """The profile of the quadratic model."""

    along: np.ndarray  # the move for each unit of the target
    across: np.ndarray  # the move to the best point at this value of the target
    gain: np.ndarray  # of that move
    slope: np.ndarray
    curvature: np.ndarray
    concave: Any  # across, so that a small gain is no sign of having arrived


def _units(hessian: np.ndarray) -> np.ndarray:
    diagonal = np.abs(np.diagonal(hessian, axis1=1, axis2=2))
    return np.where(diagonal > 1e-300, diagonal, 1.0) ** -0.5


def _model(here: _Here, multiplier: np.ndarray, held: np.ndarray) -> _Model:
    hessian = here.hessian - multiplier[:, None, None] * here.bend if here.bend.size else here.hessian
    unit = _units(hessian) * ~held
    scaled, gradient, normal = hessian * unit[:, None] * unit[..., None], here.gradient * unit, here.normal * unit
    length = np.linalg.norm(normal, axis=1, keepdims=True)
    normal = normal / length
    pull = times(scaled, normal)
    pull -= normal * np.vecdot(normal, pull)[:, None]
    # The Hessian across the target, with 1 in the place of the target's own direction.
    rest = pull + normal * (np.vecdot(normal, times(scaled, normal)) - 1)[:, None] / 2
    mixed = normal[..., None] * rest[:, None]
    values, vectors = np.linalg.eigh(np.nan_to_num(scaled - mixed - mixed.mT) + np.eye(unit.shape[1]) * held[:, None])
    strength = np.maximum(np.abs(values), 1e-12)
    slopes = times(vectors.mT, gradient - normal * np.vecdot(normal, gradient)[:, None])
    gains, concave = slopes**2 / strength / 2, values < -1e-6
    # A coordinate that has faded toward a limit is left there, unless it would do better further in.
    eagerness = np.where(gains > 1e-3, 1.0, np.where(concave, 3.0, gains > 1e-12))
    across = -times(vectors, eagerness * slopes / strength)
    along = (normal - times(vectors, times(vectors.mT, pull) / strength)) / length
    curvature = np.vecdot(along, times(scaled, along))
    return _Model(
        along * unit, across * unit, gains.sum(axis=1), np.vecdot(gradient, along), curvature, concave.any(axis=1)
    )


class Tracker:
    """From `start`, where the loss and its derivatives are `first`. That is `lift` above the lowest loss."""

    def __init__(
        self,
        loss: Quadratic,
        target: Quadratic,
        start: np.ndarray,
        first: Sequence[np.ndarray],
        goals: Goals,
        unitless: np.ndarray,
        lift: float = 0.0,
    ) -> None:
        self._loss, self._target, self._goals, self._unitless = loss, target, goals, unitless
        count = len(start)
        self._here = here = self._at(np.arange(count), start.copy(), first)
        self._floor, self._origin = here.loss - lift, here.target.copy()
        self._low, self._high = here.target.copy(), np.full(count, np.inf)
        self._multiplier, self._share, self._escapes = np.zeros(count), np.ones(count), np.zeros(count)
        self._change = np.full(here.hessian.shape, np.nan)  # of the Hessian over the last step, if that was long
        self._model = model = _model(here, self._multiplier, goals.held)
        self._blocked = np.zeros(count, bool)  # the last trial that failed was outside the support
        # Where curvature has faded, its ratios still tell how far the target would be if it were as far out.
        unit = _units(here.hessian)
        extent = np.abs(start) / unit
        faded = np.max(extent, axis=1, where=extent < 0.01, initial=0.0)
        by_size = 0.1 * np.maximum(
            np.abs(here.target),
            np.linalg.norm(here.normal * unit, axis=1)
            * np.where(faded > 1e-12, faded, 1.0)
            * (np.abs(here.target) < 1),
        )
        by_curvature = np.fmin(model.curvature**-0.5, np.where(goals.logged, 0.5, np.inf))
        usable = ~goals.doubtful & np.isfinite(by_curvature)
        self._scale = np.fmin(np.where(usable, by_curvature, by_size), 1 / np.abs(model.slope))
        self._reach = self._scale * np.where(usable, 4.0, 1.0)
        self._ends = Ends(np.full(count, End.FAILED), np.full(count, np.nan), np.full(count, np.nan), start.copy())

    def _at(self, which: np.ndarray, points: np.ndarray, sums: Sequence[np.ndarray]) -> _Here:
        value, normal, bend = self._target(which, points)
        return _Here._make(
            map(np.array, (points, *sums, value, normal, np.zeros((len(which), 0, 0)) if bend is None else bend))
        )

    def run(self) -> Ends:
        going = np.arange(len(self._floor))
        for _ in range(_MOST_EVALUATIONS):
            if not len(going := self._step(going)):
                break
        return self._ends

    def _step(self, which: np.ndarray) -> np.ndarray:
        """End the tracks that can be ended, try one point for each of the others, and return those."""
        here, model, goals = select(self._here, which), select(self._model, which), select(self._goals, which)
        scale, share = self._scale[which], self._share[which]
        height, distance = here.loss - self._floor[which], np.abs(here.target - self._origin[which])
        stuck, restless = share < 1e-4, model.concave & (self._escapes[which] < 20)
        settled = ((model.gain < 0.05) & ~restless) | (stuck & (model.gain < 1e-4))
        exact, left = settled & (model.gain < np.where(stuck, 1e-4, 2e-5)), goals.drop - (height - model.gain)
        sure = settled & (np.abs(left) > 2 * model.gain)
        low = self._low[which] = np.where(
            sure & (left > 0), np.maximum(self._low[which], here.target), self._low[which]
        )
        high = self._high[which] = np.where(
            sure & (left < 0), np.minimum(self._high[which], here.target), self._high[which]
        )

        divisor = model.slope + np.sqrt(model.slope**2 + 2 * model.curvature * left)
        wanted = np.where((divisor > 0) & np.isfinite(left), 2 * left / divisor, np.copysign(np.inf, left))
        wanted = np.minimum(wanted, goals.stop - here.target)
        expected = wanted * (model.slope + wanted * model.curvature / 2)
        found = exact & (np.abs(wanted) <= 0.004 * distance) & (np.abs(expected) < 0.01)
        # Where the Hessian hardly changed on the way here, the model can be trusted for a longer last step.
        move = model.across + wanted[:, None] * model.along
        length, change = (np.vecdot(move, times(each, move)) for each in (here.hessian, self._change[which]))
        steady = settled & (length < 0.005) & (np.abs(change) < 0.1 * length) & (here.bend.size == 0)
        found |= steady & (np.abs(wanted) <= 0.03 * distance) & (np.abs(expected) < 0.2)
        stride = np.clip(wanted, -self._reach[which], self._reach[which])
        outside = (here.target + stride > high) | ((here.target + stride < low) & np.isfinite(high))
        stride = np.where(settled, np.where(outside, (low + high) / 2 - here.target, stride), 0.0)

        open_ended = exact & (left > 0) & np.isinf(high) & ~found
        levelling = np.where(np.isinf(goals.stop), model.slope * distance / left, np.inf)
        # Only the support stops a linear target. Another may have an end of its own, or near one ever more slowly.
        wall = open_ended & (stride > 0) & (share * stride < 1e-8 * np.maximum(distance, scale))
        wall &= (np.abs(model.slope) * share * stride < 1e-6) & (self._blocked[which] | (here.bend.size > 0))
        limit = (
            open_ended & (distance > 30 * scale) & (levelling < np.where(wall | (distance > 1e4 * scale), 0.01, 1e-6))
        )
        higher = (height < -HIGHER_BY) & np.isfinite(goals.drop)
        failed = (stuck & ~settled) | (share < 1e-14) | ~np.isfinite(model.slope + model.gain)
        kind = np.select(
            [higher, found, limit, wall, failed], [End.HIGHER, End.FOUND, End.LIMIT, End.WALL, End.FAILED], -1
        )
        last, over = np.where(kind == End.FOUND, wanted, 0.0), kind >= 0
        point = here.point + (kind == End.FOUND)[:, None] * np.nan_to_num(model.across + last[:, None] * model.along)
        drop = height + np.where(kind == End.FOUND, expected - model.gain, 0.0)
        assign(self._ends, which[over], select(Ends(kind, here.target + last, drop, point), over))
        if not over.all():
            self._try(which[~over], select(here, ~over), select(model, ~over), stride[~over])
        return which[~over]

    def _try(self, which: np.ndarray, here: _Here, model: _Model, stride: np.ndarray) -> None:
        move = model.across + stride[:, None] * model.along
        longest = np.abs(move * self._unitless).max(axis=1)
        share = self._share[which] * np.minimum(1, _LONGEST_LOG_STEP / longest)
        move, stride = share[:, None] * move, share * stride
        there = self._at(which, here.point + move, self._loss(which, here.point + move))
        rise, moved = there.loss - here.loss, there.target - here.target
        promise = np.vecdot(move, here.gradient + times(here.hessian, move) / 2)
        slack = 1e-13 * np.abs(here.target) + 1e-12 * self._scale[which]
        if here.bend.size:
            slack += share**2 * np.abs(np.vecdot(model.across, times(here.bend, model.across)))
        sound = np.isfinite(
            there.loss + there.gradient.sum(axis=1) + there.hessian.sum(axis=(1, 2)) + there.normal.sum(axis=1)
        )
        # A step across must gain. A step along may overshoot a little, since that gives a bracket.
        gained = rise - model.slope * moved < 1e-9 + 1e-13 * np.abs(here.loss)
        followed = (rise < 2 * np.maximum(promise, 0) + 3) & (np.abs(moved - stride) <= 0.5 * np.abs(stride) + slack)
        good = sound & np.where(stride == 0, gained, followed)
        self._escapes[which] += (stride == 0) & (model.gain < 0.05)
        self._blocked[which] = np.where(good, self._blocked[which], ~sound)
        was_whole = self._share[which] == 1
        self._share[which] = np.where(good, 1.0, 0.3 * self._share[which])
        reach = np.where(was_whole, np.maximum(self._reach[which], 2.5 * np.abs(stride)), 1.5 * np.abs(stride))
        self._reach[which] = np.where(good & (stride != 0), reach, self._reach[which])
        which, there = which[good], select(there, good)
        self._multiplier[which] = (model.slope + stride * model.curvature)[good]
        self._change[which] = np.where(
            (np.abs(rise) > 0.5)[good, None, None], there.hessian - here.hessian[good], np.nan
        )
        assign(self._here, which, there)
        assign(self._model, which, _model(there, self._multiplier[which], self._goals.held[which]))
