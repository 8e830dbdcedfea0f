"""Many fits of a grouped model. Fits whose groups have one padded length are packed as fits of plain rows are."""

from collections.abc import Iterator

import numpy as np

from .._data.groups import arrange
from .._likelihood.grouped import GroupedProblem, lengths_of, pads
from .._likelihood.problem import Problem
from .packing import Grouped


class Bucketed(Grouped):
    """Some of a source's `fits`, with groups in the place of rows."""

    def __init__(self, whole: Grouped, fits: np.ndarray, bucket: Problem, owners: np.ndarray) -> None:
        super().__init__(bucket, arrange(None, np.searchsorted(fits, owners), len(fits), []))
        self._whole, self.fits = whole, fits

    @property
    def rows(self) -> int:
        return self.problem.work

    def tile_lengths(self, sizes: np.ndarray, whole: bool) -> np.ndarray:
        # Each row is a whole group, too costly to pad.
        return (
            1 << np.ceil(np.log2(sizes)).astype(int)
            if whole
            else np.where(sizes < 64, 1, super().tile_lengths(sizes, whole))
        )

    def single(self, fit: int) -> Problem:
        return self._whole.single(int(self.fits[fit]))


def buckets_of(source: Grouped) -> Iterator[Bucketed]:
    """Fits that none of them holds must be solved alone: those with flaws, or unpadded groups of several lengths."""
    problem, count = source.problem, source.count
    assert isinstance(problem, GroupedProblem)
    members, fit_of_row = problem.members, source.groups.places[problem.rows.position(np.arange(problem.rows.count))]
    owners, usable = fit_of_row[members.firsts], np.append(source.groups.sizes > 0, False)
    for rows, _ in problem.flaws():
        usable[fit_of_row[rows]] = False
    longest, groups = np.zeros(count + 1, int), np.bincount(owners % (count + 1), minlength=count + 1)
    np.maximum.at(longest, owners, members.sizes)
    # One long group among many short ones would multiply the work.
    room = longest * groups / np.maximum(np.bincount(owners % (count + 1), members.sizes, count + 1), 1)
    fits = np.flatnonzero(usable & (room <= (8 if pads(problem.model) else 1)))
    lengths = lengths_of(problem.model, longest[fits], groups[fits]) if len(fits) else fits
    for length in np.unique(lengths).tolist():
        own = np.flatnonzero(np.isin(owners, some := fits[lengths == length]))
        yield Bucketed(source, some, problem.bucket(own, length).replace(penalty=problem.penalty), owners[own])
