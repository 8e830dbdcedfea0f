"""Profile intervals, curves and contours, each as a set of tracks."""

import math
from typing import NamedTuple

import numpy as np
import scipy.special

from .._inference.intervals import half_width
from .._solver.tracking import End, Ends
from .._spaces import IDENTITY
from .landscape import STIFFNESS, Landscape, Scales, Tracks


class Intervals(NamedTuple):
    """(fits, quantities, 2) ends on the natural scale, and their `End`s."""

    values: np.ndarray
    kinds: np.ndarray
    ends: Ends  # as they were followed


def intervals(land: Landscape, scales: Scales, estimates: np.ndarray, errors: np.ndarray, level: float) -> Intervals:
    """`estimates` and `errors` are (fits, quantities), as the table shows them."""
    shape = (*estimates.shape, 2)
    bounds = np.broadcast_to(scales.bounds.T, shape)
    falling = np.array([np.diff(np.asarray(link.inverse(np.arange(2.0))))[0] < 0 for link in scales.links])
    # An estimate that is at its limit is its own end.
    open_ = estimates[..., None] != np.where(falling[:, None], bounds[..., ::-1], bounds)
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
    values[:, falling], kinds[:, falling] = values[:, falling, ::-1], kinds[:, falling, ::-1]
    # A function that only nears 0, as a variance does, is left a rounding error short of it.
    size = np.where(kinds == End.FOUND, np.abs(values), 0.0).max(axis=-1, keepdims=True)
    values[(kinds == End.WALL) & (np.abs(values) < 1e-7 * np.fmax(size, np.abs(estimates[..., None])))] = 0.0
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
        scales, Tracks(np.zeros(count, int), along, drop, drop * np.inf, no, no, math.sqrt(STIFFNESS) * across)
    )
