"""A design matrix, the products that a fit needs of it, and its whitening where it is ill-conditioned."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg

from .._threads import add_up, in_spans, long_product

_CACHED_NUMBERS = 1 << 16  # a scaled copy of this size is still in cache when BLAS reads it
_SMALL_PRODUCT = 1_000_000  # multiplications, up to which OpenBLAS skips packing
_WORST_CONDITION = 1e6  # of the scaled XᵀX; errors then keep ten digits
_ROUNDING = 1e-12  # a scaled singular value below this is exact collinearity


@dataclass(frozen=True)
class Design:
    """Predictors by row. The intercept is implied, so that the user's matrix is never copied."""

    matrix: Any
    intercept: bool = False

    @property
    def width(self) -> int:
        return self.matrix.shape[-1] + self.intercept

    @property
    def cost(self) -> int:
        """The numbers stored per row."""
        return self.matrix.shape[-1]

    def take(self, rows: Any) -> "Design":
        matrix = self.matrix
        if not (isinstance(rows, np.ndarray) and rows.dtype.kind == "i" and matrix.flags.c_contiguous):
            return Design(matrix[rows], self.intercept)
        taken = np.empty((len(rows), *matrix.shape[1:]), matrix.dtype)
        in_spans(lambda span: matrix.take(rows[span], 0, taken[span], "wrap"), len(rows), self.cost)
        return Design(taken, self.intercept)

    def in_float64(self) -> "Design":
        """Ready for BLAS. Meant for a span of rows, since it may copy."""
        matrix = self.matrix
        usable = matrix.dtype == np.float64 and min(matrix.strides) == 8
        return self if usable else Design(matrix.astype(np.float64), self.intercept)

    def as_array(self) -> np.ndarray:
        """A plain array; an implied intercept stays implied."""
        return self.matrix

    def dense(self) -> np.ndarray:
        """One float64 array, with the intercept as a column."""
        full = np.ones((*self.matrix.shape[:-1], self.width))
        full[..., self.intercept :] = self.matrix
        return full

    def pieces(self) -> list[tuple[Any, Sequence[int]]]:
        """The matrices that are stored, each with the positions of its columns."""
        return [(self.matrix, range(self.intercept, self.width))]

    def without_first(self) -> "Design":
        return Design(self.matrix[:, 1:])

    def level(self) -> np.ndarray:
        """Coefficients that make every row's predictor 1, or as near as can be."""
        level = np.zeros(self.width)
        if self.intercept or (self.width and (self.matrix[:: len(self.matrix) // 256 + 1, 0] == 1).all()):
            level[0] = 1.0
            return level
        sample = self.take(spread(len(self.matrix), 256 + 2 * self.width)).dense()
        sample = sample[np.isfinite(sample).all(axis=1)]  # the first of many fits may have bad data
        if len(sample) and (column := constant_column(sample)) is not None:
            level[column] = 1 / sample[0, column]
        return level if level.any() or not len(sample) else np.linalg.lstsq(sample, np.ones(len(sample)))[0]

    def whitened(self, loose: np.ndarray) -> tuple["Design", np.ndarray | None]:
        """A well-conditioned design with the same span and its transform, or this one and None."""
        return _whitened(self, loose)

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        """(k, width) coefficients to (k, rows) linear predictors."""
        eta = coefficients[:, self.intercept :] @ self.matrix.T
        if self.intercept:
            eta += coefficients[:, :1]
        return eta

    def times_each(self, coefficients: np.ndarray, owner: np.ndarray) -> np.ndarray:
        """(fits, k, width) coefficients, and each row's fit, to (rows, k) linear predictors."""
        return np.einsum("nkp,np->nk", coefficients[owner], self.dense())

    def weigh(self, weights: np.ndarray) -> np.ndarray:
        """(k, rows) weights to (k, width) weighted column sums."""
        sums = long_product(weights, self.matrix)
        return np.concatenate([weights.sum(axis=1, keepdims=True), sums], axis=1) if self.intercept else sums

    def gram(self, weights: np.ndarray, other: "Design") -> np.ndarray:
        """selfᵀ diag(weights) other."""
        if type(other) is not Design:
            return other.gram(weights, self).T
        gram = np.empty((self.width, other.width))
        gram[self.intercept :, other.intercept :] = _weighted_product(self.matrix, weights, other.matrix)
        if self.intercept:
            gram[0] = other.weigh(weights[None])[0]
        if other.intercept:
            gram[:, 0] = gram[0] if other is self else self.weigh(weights[None])[0]
        return gram


def _weighted_product(left: np.ndarray, weights: np.ndarray, right: np.ndarray) -> Any:
    width = left.shape[1]
    # ZᵀZ does half the work of a general product, but needs weights of one sign.
    sign = 0 if left is not right or width < 32 else int(weights.min() >= 0) or -int(weights.max() <= 0)
    scale = np.sqrt(np.abs(weights)) if sign else weights
    cached = max(_CACHED_NUMBERS // max(width, 1), 4 * width)
    step = cached if sign else min(cached, max(_SMALL_PRODUCT // max(width * right.shape[1], 1), 512))
    total: Any = 0.0
    for start in range(0, len(left), step):
        rows = slice(start, start + step)
        scaled = left[rows] * scale[rows, None]
        total += long_product(scaled.T, scaled if sign else right[rows])
    return -total if sign < 0 else total


def constant_column(matrix: Any) -> int | None:
    """The first column that holds one non-zero value throughout."""
    head = matrix[:64]
    for j in np.flatnonzero((head == head[0]).all(axis=0) & (head[0] != 0)):
        same: list[bool] = []
        in_spans(lambda rows, j=j, same=same: same.append((matrix[rows, j] == head[0, j]).all()), len(matrix), 8)
        if all(same):
            return int(j)
    return None


def spread(count: int, size: int) -> np.ndarray:
    """`size` of `count` rows, spread evenly yet out of step with any period in their order."""
    if size >= count:
        return np.arange(count)
    turns = np.arange(size) ** 2 * 0.6180339887498949
    edges = np.arange(size + 1) * count // size
    return edges[:-1] + ((turns - np.floor(turns)) * (edges[1:] - edges[:-1])).astype(np.intp)


def _unit_diagonal(gram: np.ndarray, loose: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The scaled Gram matrix of the `loose` columns, with the identity for the rest; and the scale."""
    scale = np.sqrt(np.diagonal(gram, axis1=-2, axis2=-1))
    used = loose & (scale > 0)
    scale = np.where(used, scale, 1.0)
    scaled = gram / scale[..., None] / scale[..., None, :]
    return np.where(used[..., None] & used[..., None, :], scaled, np.eye(len(loose))), scale


def ill_conditioned(gram: np.ndarray, loose: np.ndarray) -> np.ndarray:
    """Whether each XᵀX, over leading axes, would lose digits that standard errors need."""
    scaled, _ = _unit_diagonal(gram, loose)
    if scaled.ndim == 2:
        shifted = scaled - np.eye(len(scaled)) / _WORST_CONDITION
        return np.array(scipy.linalg.lapack.dpotrf(shifted)[1] != 0)  # pyright: ignore
    return np.linalg.eigvalsh(scaled)[..., 0] < 1 / _WORST_CONDITION


def whitening(gram_of: Callable[[np.ndarray], np.ndarray], loose: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """T such that XT has orthonormal columns, and which columns of XT are zero but for rounding.

    `gram_of(T)` is (XT)ᵀ(XT), over any leading axes. One pass cannot see singular values below 1e-7;
    a second, on the result of the first, reaches the precision of QR from sums alone. Only the `loose`
    columns are mixed, so that a fixed coefficient stays a coordinate.
    """
    embed = np.eye(len(loose))[:, loose]
    scaled, scale = _unit_diagonal(gram_of(embed), loose[loose])
    values, vectors = np.linalg.eigh(scaled)
    rough = vectors / np.sqrt(np.maximum(values, 1e-13))[..., None, :]
    values, vectors = np.linalg.eigh(gram_of(embed @ (rough / scale[..., None])))
    mixed = rough @ vectors
    length = np.linalg.norm(mixed, axis=-2)
    singular = np.sqrt(np.maximum(values, 0)) / length
    null = (singular < _ROUNDING) | (values < 1e-14)
    # Null directions are stretched as far as any other, so that loadings on them compare fairly.
    smallest = np.min(singular, axis=-1, where=~null, initial=1.0, keepdims=True)
    mixed /= (length * np.where(null, smallest, singular))[..., None, :] * scale[..., None]
    return embed @ mixed @ embed.T + np.diag(~loose), (null @ embed.T).astype(bool)


def _whitened(design: Design, loose: np.ndarray) -> tuple[Design, np.ndarray | None]:
    count, width = len(design.matrix), design.width
    if width < 2:
        return design, None
    step = max(_CACHED_NUMBERS // width, 4 * width)
    spans = [slice(start, start + step) for start in range(0, count, step)]

    def gram_of(transform: np.ndarray | None, parts: list[Any] = spans) -> np.ndarray:
        def task(rows: Any) -> list[np.ndarray]:
            part = design.take(rows).dense()
            part = part if transform is None else part @ transform
            return [long_product(part.T, part) / count]

        return add_up(task, parts)[0]

    samples = [[spread(count, 1024 + 4 * width)]] if count > 2048 + 8 * width else []
    if not all(ill_conditioned(gram_of(None, parts), loose) for parts in [*samples, spans]):
        return design, None
    transform, null = whitening(gram_of, loose)
    matrix = np.empty((count, width))
    in_spans(lambda rows: np.matmul(design.take(rows).dense(), transform * ~null, matrix[rows]), count, width)
    return Design(matrix), transform
