"""Inverse roots of one matrix in NumPy, formed only as far as multiplying by them needs."""

from typing import Any

import numpy as np
from scipy.linalg import blas, lapack

_WORTH_SOLVING, _WORTH_A_SEARCH = 64, 200  # coordinates


def inverse_root(matrix: np.ndarray, shift: Any) -> Any:
    if len(matrix) > _WORTH_A_SEARCH and (block := _diagonal_block(matrix)):
        return _BorderedRoot(matrix, np.broadcast_to(shift, len(matrix)), block)
    shifted = matrix.copy()
    shifted.flat[:: len(matrix) + 1] += shift
    factor, failed = lapack.dpotrf(shifted.T, overwrite_a=True)  # pyright: ignore
    root = _InverseFactor(factor * np.nan if failed else factor)
    return root if len(matrix) > _WORTH_SOLVING else np.asarray(root)


class _InverseFactor:
    """The inverse of a Cholesky factor. Solving with it a few times is cheaper than inverting it."""

    __array_ufunc__ = None

    def __init__(self, factor: np.ndarray) -> None:
        self._factor = factor

    def __matmul__(self, vector: np.ndarray) -> np.ndarray:
        return blas.dtrsv(self._factor, vector)  # pyright: ignore

    def __rmatmul__(self, vector: np.ndarray) -> np.ndarray:
        return blas.dtrsv(self._factor, vector, trans=1)  # pyright: ignore

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return lapack.dtrtri(self._factor)[0]  # pyright: ignore


class _BorderedRoot:
    """The inverse root where a `block` is diagonal, as for a factor's levels. Only the rest is factored."""

    __array_ufunc__ = None

    def __init__(self, matrix: np.ndarray, shift: np.ndarray, block: slice) -> None:
        self._rest = rest = np.r_[: block.start, block.stop : len(matrix)]
        self._scale, self._columns = np.zeros(len(matrix)), np.empty((len(matrix), len(rest)))
        self._scale[block] = scale = 1 / np.sqrt(matrix.diagonal()[block] + shift[block])
        border = matrix[block, rest] * scale[:, None]
        inner = np.asarray(inverse_root(matrix[np.ix_(rest, rest)] - border.T @ border, shift[rest]))
        self._columns[rest], self._columns[block] = inner, -scale[:, None] * (border @ inner)
        if not np.isfinite(scale.sum() + inner.sum()):
            self._scale[:] = self._columns[:] = np.nan

    def __matmul__(self, vector: np.ndarray) -> np.ndarray:
        return self._scale * vector + self._columns @ vector[self._rest]

    def __rmatmul__(self, vector: np.ndarray) -> np.ndarray:
        product = self._scale * vector
        product[self._rest] = vector @ self._columns
        return product

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        whole = np.diag(self._scale)
        whole[:, self._rest] = self._columns
        return whole


def _diagonal_block(matrix: np.ndarray) -> slice | None:
    """Most of the coordinates, if they lie together and have no curvature with each other."""
    edges = np.r_[0, np.flatnonzero(matrix.diagonal(-1)) + 1, len(matrix)]
    longest = np.diff(edges).argmax()
    block = slice(edges[longest] + 1, edges[longest + 1])  # one short, so that there is always a rest
    square = matrix[block, block]
    is_most = 2 * len(square) > len(matrix)
    return block if is_most and np.count_nonzero(square != 0) == np.count_nonzero(square.diagonal()) else None
