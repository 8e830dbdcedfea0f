"""The log-likelihood around one maximum or many, and the means to follow profiles across it."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._inference.estimates import directions_in_user_units
from .._likelihood.functions import PointFunction
from .._likelihood.layout import Layout
from .._likelihood.problem import Problem
from .._solver.outcome import HAS_MAXIMUM, assign, select
from .._solver.tracking import HIGHER_BY, End, Ends, Goals, Tracker
from .._spaces import IDENTITY, Link, default_link
from .penalties import in_free_coordinates
from .progress import Progress
from .settings import Settings
from .single import solve

_TRACK_NUMBERS = 1 << 21  # of Hessians held at once
STIFFNESS = 1e6  # of a spring, over the curvature that it works against


class Scales(NamedTuple):
    """The quantities that are profiled, on the scales where they are followed. Each is `weights` · source."""

    source: PointFunction | None  # None: the point itself
    weights: np.ndarray
    links: Sequence[Link]
    bounds: np.ndarray

    @staticmethod
    def of_entries(layout: Layout, entries: Sequence[int]) -> "Scales":
        parts = [next(part for part, own in layout.entries.items() if own.start <= at < own.stop) for at in entries]
        bounds = layout.entry_bounds()[:, entries]
        if all(part.space.elementwise for part in parts):
            places = [
                at - layout.entries[part].start + layout.coordinates[part].start
                for at, part in zip(entries, parts, strict=True)
            ]
            links = [part.space.link if part.is_linked else IDENTITY for part in parts]
            return Scales(None, 1.0 * (np.array(places)[:, None] == np.arange(layout.size)), links, bounds)
        links, names = [default_link(*each) for each in bounds.T.tolist()], [layout.entry_names[at] for at in entries]
        linked = PointFunction.of(
            lambda params: [link.forward(params[name]) for link, name in zip(links, names, strict=True)], layout
        )
        return Scales(linked, np.eye(len(entries)), links, bounds)

    @staticmethod
    def of_function(function: PointFunction) -> "Scales":
        count = len(function.names)
        return Scales(function, np.eye(count), [IDENTITY] * count, np.tile([[-np.inf], [np.inf]], count))

    def at(self, points: np.ndarray, weights: np.ndarray) -> Sequence[Any]:
        """Values and derivatives in the user's units."""
        return [np.vecdot(points, weights), weights] if self.source is None else self.source.weighted(points, weights)

    def natural(self, linked: np.ndarray) -> np.ndarray:
        """The quantities run along the last axis."""
        return np.stack([np.asarray(link.inverse(linked[..., at])) for at, link in enumerate(self.links)], axis=-1)


class Tracks(NamedTuple):
    """Axis 0 counts tracks. See `Goals`."""

    fit: np.ndarray
    weights: np.ndarray
    drop: np.ndarray
    stop: np.ndarray
    logged: np.ndarray
    doubtful: np.ndarray
    spring: np.ndarray | None = None  # weights of a second quantity, held where it is at the maximum; 1 is stiff


@dataclass(frozen=True)
class Landscape:
    """Maxima, and the means to look around them. Axis 0 counts fits; coordinates are the solver's."""

    problem: Problem
    loss: Callable[[np.ndarray, np.ndarray], Sequence[np.ndarray]] | None  # of fits at points; None at a kink
    free: np.ndarray
    transform: np.ndarray | None  # for all fits, or for each
    edges: np.ndarray  # coordinates at an edge of the support
    alone: Callable[[int], Problem]
    settings: Settings
    lift: float = 0.0  # how far the log-likelihood at `free` is below the maximum

    def _transform(self, fits: np.ndarray) -> Any:
        return self.transform if self.transform is None or self.transform.ndim == 2 else self.transform[fits]

    def in_user_units(self, fits: np.ndarray, free: np.ndarray) -> np.ndarray:
        points, transform = self.problem.layout.expand(free), self._transform(fits)
        return points if transform is None else (transform @ points[..., None])[..., 0]

    def drawn_in(self, drift: np.ndarray) -> "Landscape":
        """For one fit at a limit: from a point a little way in, where a function has neither faded nor exploded."""
        if not drift.any() or self.loss is None:
            return self
        fits, problem = np.zeros(1, int), self.alone(0)
        top, rest = self.in_user_units(fits, self.free)[0], problem.starts(np.full(len(drift), np.nan))[0][0]
        pulled = (drift != 0) & (top != rest)
        settings = replace(self.settings, optimizer=None, max_steps=None, starts=None, progress=False)
        for strength in np.array([1.0, 0.1, 0.01]) / max(pulled.sum(), 1):
            stiffness = np.where(pulled, strength / (top - rest) ** 2, 0.0)

            def energy(points: np.ndarray, stiffness: np.ndarray = stiffness) -> list[np.ndarray]:
                return [(points - rest) ** 2 @ stiffness / 2, (points - rest) * stiffness, np.diag(stiffness)[None]]

            free = self.problem.in_solver_units(solve(problem.replace(springs=[energy]), settings, top).point)[None]
            if (lift := self.loss(fits, free)[0][0] - self.loss(fits, self.free)[0][0]) < 0.1:
                return replace(self, free=free, lift=lift)
        return self

    def follow(self, scales: Scales, tracks: Tracks) -> Ends:
        """The ends' points are in the user's units. What the quick way cannot do is done by refitting."""
        count, size = len(tracks.fit), self.free.shape[1]
        ends = Ends(
            np.full(count, End.FAILED),
            np.full(count, np.nan),
            np.full(count, np.nan),
            self.in_user_units(tracks.fit, self.free[tracks.fit]),
        )
        step = max(_TRACK_NUMBERS // size**2, 8)
        with Progress("profiles", count, self.settings.progress) as progress:
            for start in range(0, count if self.loss else 0, step):
                some = slice(start, start + step)
                assign(ends, some, self._quickly(scales, select(tracks, some), progress))
                progress.advance(int((ends.kind[some] != End.FAILED).sum()))
            for at in np.flatnonzero(ends.kind == End.FAILED):
                assign(ends, at, _Refits(self, scales, select(tracks, at)).end())
                progress.advance()
            # Tracking also stalls at a corner of the profile, and at an edge that other parameters could move.
            for at in np.flatnonzero(ends.kind == End.WALL) if self.loss else ():
                refits = _Refits(self, scales, select(tracks, at))
                if refits.may_pass(ends.target[at]):
                    assign(ends, at, refits.end())
        return ends

    def _quickly(self, scales: Scales, tracks: Tracks, progress: Progress) -> Ends:
        def quantity(weights: np.ndarray, which: np.ndarray, free: np.ndarray) -> Sequence[Any]:
            fits = tracks.fit[which]
            found = scales.at(self.in_user_units(fits, free), weights[which])
            return [*in_free_coordinates(self.problem, found, self._transform(fits)), None][:3]

        def loss(which: np.ndarray, free: np.ndarray) -> Sequence[Any]:
            progress.advance(0)
            return with_spring(which, free, own_loss(tracks.fit[which], free))

        def with_spring(which: np.ndarray, free: np.ndarray, sums: Sequence[Any]) -> Sequence[Any]:
            if tracks.spring is None:
                return sums
            value, *slopes = quantity(tracks.spring, which, free)
            return [own + each for own, each in zip(sums, _spring(value - rest[which], *slopes), strict=True)]

        assert self.loss is not None
        own_loss, start, everyone = self.loss, self.free[tracks.fit], np.arange(len(tracks.fit))
        rest = np.zeros(0) if tracks.spring is None else quantity(tracks.spring, everyone, start)[0]
        fits, places = np.unique(tracks.fit, return_inverse=True)
        first = with_spring(everyone, start, [each[places] for each in own_loss(fits, self.free[fits])])
        held = self.edges[tracks.fit] & (quantity(tracks.weights, everyone, start)[1] == 0)
        goals = Goals(tracks.drop, tracks.stop, tracks.logged, tracks.doubtful, held)
        tracker = Tracker(
            loss,
            lambda *at: quantity(tracks.weights, *at),
            start,
            first,
            goals,
            self.problem.layout.unitless,
            self.lift,
        )
        ends = tracker.run()
        return ends._replace(point=self.in_user_units(tracks.fit, ends.point))


class _Refits:
    """One track by whole fits, which cope with kinks. A fit with a spring on the target ends on its profile."""

    def __init__(self, land: Landscape, scales: Scales, one: Tracks) -> None:
        fits, self._scales, self._one = np.array([one.fit]), scales, one
        self._settings = replace(land.settings, optimizer=None, max_steps=None, starts=None, progress=False)
        self._problem, top = land.alone(int(one.fit)), land.in_user_units(fits, land.free[fits])
        self._top = solve(self._problem, self._settings, top[0])
        (self._origin,), (normal,), *_ = scales.at(top, one.weights[None])
        root = directions_in_user_units(self._problem.layout, self._top.problem.transform, self._top.verdict.root[0])
        error = float(np.linalg.norm(normal @ root)) / math.sqrt(self._problem.total_weight)
        self._scale = error if error > 0 and not one.doubtful else 0.1 * abs(self._origin) or 1.0
        self._others = [] if one.spring is None else [self._spring(one.spring, self._value(top[0], one.spring))]
        self._seen: list[Any] = [Ends(End.FOUND, self._origin, 0.0, top[0])]  # pyright: ignore[reportArgumentType]

    def _value(self, point: np.ndarray, weights: np.ndarray) -> float:
        return self._scales.at(point[None], weights[None])[0][0]

    def _spring(self, weights: np.ndarray, rest: float) -> Callable[[np.ndarray], Sequence[np.ndarray]]:
        def energy(points: np.ndarray) -> Sequence[np.ndarray]:
            value, *slopes = self._scales.at(points, weights[None])
            return _spring(value - rest, *slopes)

        return energy

    def _at(self, value: float) -> Any:
        one, stiff = self._one, math.sqrt(STIFFNESS) / self._scale
        springs = [self._spring(stiff * one.weights, stiff * value), *self._others]
        nearest = min(self._seen, key=lambda each: abs(each.target - value))
        solved = solve(self._problem.replace(springs=springs), self._settings, nearest.point)
        if not HAS_MAXIMUM[solved.verdict.cause[0]]:
            raise ValueError
        drop = self._top.height - solved.height - sum(each(solved.point[None])[0][0] for each in springs)
        kind = End.HIGHER if drop < -HIGHER_BY and math.isfinite(one.drop) else End.FOUND
        self._seen.append(Ends(kind, self._value(solved.point, one.weights), drop, solved.point))  # pyright: ignore[reportArgumentType]
        if kind == End.HIGHER:
            raise ValueError
        return self._seen[-1]

    def may_pass(self, wall: float) -> bool:
        beyond = 0.01 * max(abs(wall - self._origin), self._scale)
        with contextlib.suppress(ValueError):
            return self._at(wall + beyond).target > wall + 0.01 * beyond
        return self._scales.source is None  # against a function's own limit, a stiff spring may find no rest

    def end(self) -> Ends:
        with contextlib.suppress(ValueError):
            found = self._at(float(self._one.stop)) if math.isinf(self._one.drop) else self._crossing()
            missed = (
                (found.target - self._one.stop) / self._scale
                if math.isinf(self._one.drop)
                else found.drop - self._one.drop
            )
            if found.kind != End.FOUND or abs(missed) < 1e-3:
                return found
        last = self._seen[-1]
        return last if last.kind == End.HIGHER else last._replace(kind=End.FAILED, target=np.nan, drop=np.nan)

    def _crossing(self) -> Any:
        import scipy.optimize

        def excess(value: float) -> float:
            return math.sqrt(max(self._at(value).drop, 0.0) if value > origin else 0.0) - math.sqrt(goal)

        origin, goal, seen = self._origin, float(self._one.drop), self._seen
        for _ in range(12):  # a scale that was only guessed may be far too large
            if not self._one.doubtful or self._at(origin + self._scale).drop < 20 * goal:
                break
            self._scale /= 10
        inside, scale = origin, self._scale
        for outside in origin + scale * 2.5 ** np.arange(1, 12):
            if excess(outside) > 0:
                return self._at(scipy.optimize.brentq(excess, inside, outside, xtol=1e-5 * scale))  # pyright: ignore[reportArgumentType]
            if outside - origin > 30 * scale and seen[-1].drop - seen[-2].drop < 1e-4 * (goal - seen[-1].drop):
                return seen[-1]._replace(kind=End.LIMIT if seen[-1].target - seen[-2].target > scale else End.WALL)
            inside = outside
        raise ValueError


def _spring(stretch: np.ndarray, normal: np.ndarray, bend: Any = None) -> list[np.ndarray]:
    curvature = normal[..., None] * normal[:, None] + (0 if bend is None else stretch[:, None, None] * bend)
    return [stretch**2 / 2, stretch[:, None] * normal, curvature]
