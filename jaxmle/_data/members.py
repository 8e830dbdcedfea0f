"""The rows of each group of a grouped model, in order, and the few lengths to which groups are padded."""

import dataclasses
from typing import NamedTuple

import numpy as np

from .rows import Recipe, Rows

_FREE_PADDING = 8192  # rows that cost less than compiling for another length


class Members(NamedTuple):
    """Group g has the rows `order[starts[g]:][:sizes[g]]`. Only groups that have rows are counted."""

    order: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray

    @staticmethod
    def of(rows: Rows) -> "Members":
        assert rows.groups is not None
        order = np.argsort(rows.groups, kind="stable") if rows.order is None else np.lexsort((rows.order, rows.groups))
        starts = np.flatnonzero(np.diff(rows.groups[order], prepend=-1))
        return Members(order, starts, np.diff(starts, append=len(order)))

    @property
    def firsts(self) -> np.ndarray:
        return self.order[self.starts]

    @property
    def of_rows(self) -> np.ndarray:
        """Each row's group."""
        groups = np.empty(len(self.order), np.intp)
        groups[self.order] = np.repeat(np.arange(len(self.sizes)), self.sizes)
        return groups

    def padded(self, groups: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
        """(groups, length) rows, and which are real. The others repeat the last, so they are as finite as it is."""
        within, sizes = np.arange(length), self.sizes[groups, None]
        return self.order[self.starts[groups, None] + np.minimum(within, sizes - 1)], within < sizes

    def where_neighbours(self, values: np.ndarray, equal: bool) -> np.ndarray:
        """The rows whose value is, or is not, that of the row before them in their group."""
        ordered = values[self.order]
        found = np.append(False, (ordered[1:] == ordered[:-1]) == equal)
        found[self.starts] = False
        return self.order[found]


def within_fits(rows: Rows, recipe: Recipe, places: np.ndarray) -> tuple[Rows, Recipe]:
    """With groups of one name told apart if they belong to different fits. `places` gives each table row's fit."""
    assert rows.groups is not None
    fits, count = places[rows.position(np.arange(rows.count))].astype(np.int64) + 1, len(recipe.keys)
    pairs, groups = np.unique(fits * count + rows.groups, return_inverse=True)
    return rows.replace(groups=groups), dataclasses.replace(recipe, keys=recipe.keys[pairs % count])


def padded_lengths(sizes: np.ndarray, counts: np.ndarray | None = None) -> np.ndarray:
    """A length for each size, of which there are `counts`: 4, 6, 8, 12 and so on, or longer if that is cheap."""
    power = 1 << np.ceil(np.log2(np.maximum(sizes, 2))).astype(int)
    ladder, places = np.unique(np.where(4 * sizes <= 3 * power, 3 * power // 4, power), return_inverse=True)
    tally = np.bincount(places, counts)
    allowance, lengths, spent = max(_FREE_PADDING, tally @ ladder / 5), ladder.copy(), 0.0
    for at in reversed(range(len(ladder) - 1)):
        spent += tally[at] * (lengths[at + 1] - ladder[at])
        lengths[at], spent = (lengths[at + 1], spent) if spent <= allowance else (ladder[at], 0.0)
    return lengths[places]
