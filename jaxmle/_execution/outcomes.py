"""The results of many fits, as compact arrays."""

from dataclasses import dataclass, field

import numpy as np

from .._inference.estimates import Estimates
from .._likelihood.layout import Layout
from .._solver.outcome import Cause, select
from .._threads import filled

_ARRAYS = ("values", "errors", "loglik", "nobs", "steps", "cause")


@dataclass
class Outcomes:
    """Axis 0 counts fits. Fits that needed judging keep their `Estimates` in `judged`, without the spread."""

    values: np.ndarray
    errors: np.ndarray
    loglik: np.ndarray
    nobs: np.ndarray
    steps: np.ndarray
    cause: np.ndarray
    judged: list[tuple[np.ndarray, Estimates]] = field(default_factory=list)
    maxima: np.ndarray | None = None  # how many different ones each fit's starts reached

    @staticmethod
    def empty(count: int, entries: int) -> "Outcomes":
        """Every fit is invalid until it is shown otherwise."""
        values, errors, loglik, nobs = (filled(shape, np.nan) for shape in [(count, entries)] * 2 + [(count,)] * 2)
        return Outcomes(values, errors, loglik, nobs, np.zeros(count, np.int32), np.full(count, Cause.INVALID, np.int8))

    def consolidate(self) -> None:
        """Join the judged fits into one piece, in which a fit's latest judgement stands."""
        if len(self.judged) > 1:
            fits, found = zip(*reversed(self.judged), strict=True)
            fits, latest = np.unique(np.concatenate(fits), return_index=True)
            self.judged = [(fits, Estimates(*(np.concatenate(each)[latest] for each in zip(*found, strict=True))))]

    def points(self, layout: Layout, places: np.ndarray) -> list[np.ndarray]:
        """The point, drift and flat direction of the fits at these sorted `places`."""
        point = layout.point_of(self.values[places])
        points = [point, np.zeros_like(point), np.zeros_like(point)]
        for fits, found in self.judged:
            _, here, there = np.intersect1d(places, fits, return_indices=True)
            for array, known in zip(points, (found.point, found.drift, found.flat), strict=True):
                array[here] = known[there]
        return points

    def insert(self, places: np.ndarray, other: "Outcomes") -> None:
        for name in _ARRAYS:
            getattr(self, name)[places] = getattr(other, name)
        if other.maxima is not None:
            self.maxima = np.ones(len(self.cause), int) if self.maxima is None else self.maxima
            self.maxima[places] = other.maxima
        self.judged += [(places[fits], found) for fits, found in other.judged]

    def adopt(self, other: "Outcomes", better: np.ndarray) -> None:
        for name in _ARRAYS:
            getattr(self, name)[better] = getattr(other, name)[better]
        self.judged = [
            (fits[kept[fits]], select(found, kept[fits]))
            for outcomes, kept in ((self, ~better), (other, better))
            for fits, found in outcomes.judged
        ]

    def reorder(self, layout: Layout, places: np.ndarray, order: np.ndarray) -> None:
        """Take the entries of the fits at `places` in another order."""
        for array in (self.values, self.errors):
            array[places] = np.take_along_axis(array[places], order, axis=1)
        for fits, found in self.judged:
            _, here, there = np.intersect1d(places, fits, return_indices=True)
            found.concerned[there] = np.take_along_axis(found.concerned[there], order[here], axis=1)
            for direction in (found.drift, found.flat, found.point) if len(there) else ():
                moved = found.point[there] + (0 if direction is found.point else direction[there])
                moved, base = (_reordered(layout, each, order[here]) for each in (moved, found.point[there]))
                direction[there] = base if direction is found.point else np.nan_to_num(moved - base)


def _reordered(layout: Layout, points: np.ndarray, order: np.ndarray) -> np.ndarray:
    return layout.point_of(np.take_along_axis(layout.report(points)[0], order, axis=1))
