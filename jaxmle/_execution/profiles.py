"""Profile likelihoods of entries and functions, for one fit or many."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from .._inference.intervals import half_width
from .._likelihood.functions import PointFunction
from .._likelihood.layout import Layout
from .._likelihood.problem import Problem
from .._solver.outcome import HAS_MAXIMUM, assign, select
from .._solver.tracking import HIGHER_BY, End, Ends, Goals, track
from .._spaces import IDENTITY, Link, default_link
from .penalties import in_free_coordinates
from .progress import Progress
from .settings import Settings
from .single import solve

_TRACK_NUMBERS = 1 << 21  # of Hessians held at once
_STIFFNESS = 1e6  # of a spring, over the curvature that it works against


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

    def _transform(self, fits: np.ndarray) -> Any:
        return self.transform if self.transform is None or self.transform.ndim == 2 else self.transform[fits]

    def in_user_units(self, fits: np.ndarray, free: np.ndarray) -> np.ndarray:
        points, transform = self.problem.layout.expand(free), self._transform(fits)
        return points if transform is None else (transform @ points[..., None])[..., 0]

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
                assign(ends, at, self._by_refits(scales, select(tracks, at)))
                progress.advance()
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
        ends = track(loss, lambda *at: quantity(tracks.weights, *at), start, first, goals, self.problem.layout.unitless)
        return ends._replace(point=self.in_user_units(tracks.fit, ends.point))

    def _by_refits(self, scales: Scales, one: Tracks) -> Ends:
        """A fit with a spring on the target ends exactly on its profile, and can cope with kinks and edges."""
        import scipy.optimize

        fits, settings = (
            np.array([one.fit]),
            replace(self.settings, optimizer=None, max_steps=None, starts=None, progress=False),
        )
        problem, top = self.alone(int(one.fit)), self.in_user_units(fits, self.free[fits])
        at_top = solve(problem, settings, top[0])
        (origin,), (normal,), *_ = scales.at(top, one.weights[None])
        transform = np.eye(len(normal)) if at_top.problem.transform is None else at_top.problem.transform
        error = np.linalg.norm((normal @ transform)[problem.layout.free] @ at_top.verdict.root[0]) / math.sqrt(
            problem.total_weight
        )
        scale = error if error > 0 and not one.doubtful else 0.1 * abs(origin) or 1.0

        def spring(weights: np.ndarray, rest: float) -> Callable[[np.ndarray], Sequence[np.ndarray]]:
            def energy(points: np.ndarray) -> Sequence[np.ndarray]:
                value, *slopes = scales.at(points, weights[None])
                return _spring(value - rest, *slopes)

            return energy

        others = [] if one.spring is None else [spring(one.spring, scales.at(top, one.spring[None])[0][0])]
        seen = [Ends(End.FOUND, origin, 0.0, top[0])]  # pyright: ignore[reportArgumentType]

        def drop_at(value: float) -> float:
            stiff, nearest = math.sqrt(_STIFFNESS) / scale, min(seen, key=lambda each: abs(each.target - value))
            springs = [spring(stiff * one.weights, stiff * value), *others]
            solved = solve(problem.replace(springs=springs), settings, nearest.point)
            if not HAS_MAXIMUM[solved.verdict.cause[0]]:
                raise ValueError
            drop = at_top.height - solved.height - sum(each(solved.point[None])[0][0] for each in springs)
            seen.append(Ends(End.FOUND, scales.at(solved.point[None], one.weights[None])[0][0], drop, solved.point))  # pyright: ignore[reportArgumentType]
            if drop < -HIGHER_BY and math.isfinite(one.drop):
                seen[-1] = seen[-1]._replace(kind=End.HIGHER)
                raise ValueError
            return drop

        def excess(value: float) -> float:
            return math.sqrt(max(drop_at(value) if value > origin else 0.0, 0.0)) - math.sqrt(one.drop)

        try:
            if math.isinf(one.drop):
                drop_at(float(one.stop))
                return seen[-1]
            inside = origin
            for outside in origin + scale * 2.5 ** np.arange(1, 12):
                if excess(outside) > 0:
                    drop_at(scipy.optimize.brentq(excess, inside, outside, xtol=1e-5 * scale))  # pyright: ignore[reportArgumentType]
                    return seen[-1]
                inside = outside
                if outside - origin > 30 * scale and seen[-1].drop - seen[-2].drop < 1e-4 * (one.drop - seen[-1].drop):
                    moves = seen[-1].target - seen[-2].target > scale
                    return seen[-1]._replace(kind=End.LIMIT if moves else End.WALL)
        except ValueError:
            if seen[-1].kind == End.HIGHER:
                return seen[-1]
        return Ends(End.FAILED, np.nan, np.nan, top[0])  # pyright: ignore[reportArgumentType]


def _spring(stretch: np.ndarray, normal: np.ndarray, bend: Any = None) -> list[np.ndarray]:
    curvature = normal[..., None] * normal[:, None] + (0 if bend is None else stretch[:, None, None] * bend)
    return [stretch**2 / 2, stretch[:, None] * normal, curvature]


class Intervals(NamedTuple):
    """(fits, quantities, 2) ends on the natural scale, and their `End`s."""

    values: np.ndarray
    kinds: np.ndarray
    ends: Ends  # as they were followed


def intervals(land: Landscape, scales: Scales, estimates: np.ndarray, errors: np.ndarray, level: float) -> Intervals:
    """`estimates` and `errors` are (fits, quantities), as the table shows them."""
    shape = (*estimates.shape, 2)
    bounds = np.broadcast_to(scales.bounds.T, shape)
    open_ = estimates[..., None] != bounds  # an estimate that is at its limit is its own end
    fit, quantity, upper = np.nonzero(open_)
    side, logged = 2.0 * upper - 1, np.array([link != IDENTITY for link in scales.links])
    drop = np.full(len(fit), half_width(level) ** 2 / 2)
    ends = land.follow(
        scales,
        Tracks(
            fit,
            side[:, None] * scales.weights[quantity],
            drop,
            drop * np.inf,
            logged[quantity],
            np.isnan(errors[fit, quantity]),
        ),
    )
    linked, kinds = np.zeros(shape), np.full(shape, End.LIMIT)
    linked[open_], kinds[open_] = side * ends.target, ends.kind
    values = scales.natural(linked.mT).mT
    falling = np.array(
        [float(link.inverse(np.array(1.0))) < float(link.inverse(np.array(0.0))) for link in scales.links]
    )
    values[:, falling], kinds[:, falling] = values[:, falling, ::-1], kinds[:, falling, ::-1]
    # A function that only nears 0, as a variance does, is left a rounding error short of it.
    values[(kinds == End.WALL) & (np.abs(values) < 1e-6 * np.abs(estimates[..., None]))] = 0.0
    values = np.where(kinds == End.LIMIT, bounds, np.where(np.isin(kinds, [End.FOUND, End.WALL]), values, np.nan))
    return Intervals(values, kinds, ends)


def curve(land: Landscape, scales: Scales, linked: np.ndarray, doubtful: bool) -> Ends:
    """One fit's profile of one quantity, at these values on its link scale."""
    top = land.in_user_units(np.zeros(1, int), land.free)
    side, count = np.where(linked < scales.at(top, scales.weights)[0], -1.0, 1.0), len(linked)
    flags = (np.full(count, each) for each in (scales.links[0] != IDENTITY, doubtful))
    return land.follow(
        scales,
        Tracks(np.zeros(count, int), side[:, None] * scales.weights, np.full(count, np.inf), side * linked, *flags),
    )


def contour(land: Landscape, scales: Scales, root: np.ndarray, level: float, count: int) -> Ends:
    """One fit's joint region for two quantities, along rays that are evenly spread where their `root` is round."""
    half_width(level)
    angles, whitened = np.linspace(0, 2 * np.pi, count, endpoint=False), np.linalg.solve(root, scales.weights)
    along, across = (np.column_stack([np.cos(each), np.sin(each)]) @ whitened for each in (angles, angles + np.pi / 2))
    drop, no = np.full(count, scipy.special.chdtri(2, 1 - level) / 2), np.zeros(count, bool)
    return land.follow(
        scales, Tracks(np.zeros(count, int), along, drop, drop * np.inf, no, no, math.sqrt(_STIFFNESS) * across)
    )
