"""A design with mostly empty columns, such as the indicators of many levels."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from .design import Design


@dataclass(frozen=True)
class SparseDesign(Design):
    """`matrix` holds the full columns and `sparse` the rest; `places` gives their positions in that order."""

    sparse: Any = None
    places: Any = None

    @staticmethod
    def of(matrix: Any, intercept: bool = False) -> Design:
        matrix = scipy.sparse.csr_array(matrix).astype(float, copy=False)
        full = np.bincount(matrix.indices, minlength=matrix.shape[1]) > matrix.shape[0] / 4
        places = np.concatenate([np.arange(intercept), np.argsort(~full, kind="stable") + intercept])
        dense = Design(matrix[:, full].toarray(), intercept)
        return dense if full.all() else SparseDesign(dense.matrix, intercept, matrix[:, ~full], places)

    @property
    def _full(self) -> Design:
        return Design(self.matrix, self.intercept)

    @property
    def width(self) -> int:
        return len(self.places)

    @property
    def cost(self) -> int:
        return self.matrix.shape[1] + 2 * self.sparse.nnz // self.sparse.shape[0]

    @functools.cached_property
    def _entry_rows(self) -> np.ndarray:
        return np.repeat(np.arange(self.sparse.shape[0]), np.diff(self.sparse.indptr))

    @functools.cached_property
    def _has_lone_entries(self) -> bool:
        """At most one in a row, as with a single factor."""
        return np.diff(self.sparse.indptr).max(initial=0) <= 1

    def _in_place(self, full: np.ndarray, rest: np.ndarray) -> np.ndarray:
        joined = np.empty((len(full), self.width))
        joined[:, self.places[: full.shape[1]]], joined[:, self.places[full.shape[1] :]] = full, rest
        return joined

    def _split(self, coefficients: np.ndarray) -> list[np.ndarray]:
        return np.split(coefficients[..., self.places], [self._full.width], axis=-1)

    def take(self, rows: Any) -> Design:
        everything = isinstance(rows, slice) and rows == slice(None)
        return self if everything else SparseDesign(self.matrix[rows], self.intercept, self.sparse[rows], self.places)

    def in_float64(self) -> Design:
        return self

    def as_array(self) -> np.ndarray:
        return self.dense()[:, self.intercept :]

    def dense(self) -> np.ndarray:
        return self._in_place(self._full.dense(), self.sparse.toarray())

    def pieces(self) -> list[tuple[Any, Sequence[int]]]:
        return [
            (self.matrix, self.places[self.intercept : self._full.width]),
            (self.sparse, self.places[self._full.width :]),
        ]

    def without_first(self) -> Design:
        return SparseDesign(self.matrix[:, 1:], False, self.sparse, self.places[1:] - 1)

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        full, rest = self._split(coefficients)
        return self._full.times(full) + (self.sparse @ rest.T).T

    def times_each(self, coefficients: np.ndarray, owner: np.ndarray) -> np.ndarray:
        (full, rest), entries = self._split(coefficients), self.sparse.tocoo()
        eta = self._full.times_each(full, owner)
        np.add.at(eta, entries.row, entries.data[:, None] * rest[owner[entries.row], :, entries.col])
        return eta

    def weigh(self, weights: np.ndarray) -> np.ndarray:
        return self._in_place(self._full.weigh(weights), (self.sparse.T @ weights.T).T)

    def gram(self, weights: np.ndarray, other: Design) -> np.ndarray:
        rest, full = self.sparse, self._full
        entries = rest.data * weights.take(self._entry_rows)
        scaled = scipy.sparse.csr_array((entries, rest.indices, rest.indptr), rest.shape).T

        def against(dense: Design) -> np.ndarray:
            sums = [scaled @ np.ones((len(weights), 1))] if dense.intercept else []
            return self._in_place(
                full.gram(weights, full if dense.matrix is self.matrix else dense).T,
                np.hstack([*sums, scaled @ dense.matrix]).T,
            ).T

        if not isinstance(other, SparseDesign):
            return against(other)
        gram, start = np.zeros((self.width, other.width)), other._full.width
        gram[:, other.places[:start]] = border = against(other._full)
        gram[np.ix_(self.places[: full.width], other.places[start:])] = (
            border.T if other is self else other.gram(weights, full).T
        )[:, other.places[start:]]
        own = self.places[full.width :]
        if other is self and self._has_lone_entries:
            gram[own, own] = np.bincount(rest.indices, entries * rest.data, len(own))
        else:
            corner = (scaled.tocsr() @ other.sparse).tocoo()
            gram[own[corner.row], other.places[start:][corner.col]] = corner.data
        return gram

    def level(self) -> np.ndarray:
        """Indicators without a constant beside them are taken to sum to one."""
        full = self._full.level() if self._full.width else np.zeros(0)
        has_constant = np.count_nonzero(full) == 1 and np.allclose(self._full.take(slice(64)).times(full[None]), 1)
        rest = np.full((1, self.sparse.shape[1]), not has_constant and bool((self.sparse.sum(axis=1) == 1).all()))
        return self._in_place(full[None] * (not rest.any()), rest)[0]

    def whitened(self, loose: np.ndarray) -> tuple[Design, np.ndarray | None]:
        """Only the full columns are mixed, so the rest stay sparse."""
        places = self.places[: self._full.width]
        full, inner = self._full.whitened(loose[places])
        if inner is None:
            return self, None
        transform = np.eye(self.width)
        transform[np.ix_(places, places)] = inner
        return SparseDesign(full.matrix, False, self.sparse, self.places), transform


def as_csr(design: Design) -> Any:
    """With every column in its place, the intercept too."""
    full = scipy.sparse.csr_array(Design(design.matrix, design.intercept).dense())
    if not isinstance(design, SparseDesign):
        return full
    whole: Any = scipy.sparse.hstack([full, design.sparse], format="csr")
    return whole[:, np.argsort(design.places)]
