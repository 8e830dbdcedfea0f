"""Predictors given as a matrix: their names, and whether they need an intercept."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import scipy.sparse

from .._wording import listing
from .design import Design, constant_column
from .sparse import SparseDesign
from .table import Column, numbers


@dataclass(frozen=True)
class MatrixCoding:
    """`source` is the matrix's name in the table; `labels` are its own column names, if it has any."""

    source: Any
    labels: tuple[Any, ...] | None
    width: int
    intercept: bool

    @property
    def names(self) -> tuple[str, ...]:
        return ("Intercept",) * self.intercept + column_labels(self.labels, self.width)

    @property
    def variables(self) -> list[Any]:
        return [self.source]

    def design(self, columns: Mapping[Any, Column], count: int) -> Design:
        matrix = as_matrix(columns[self.source], self.source)
        if matrix.shape[1] != self.width:
            raise ValueError(
                f"The fit had {self.width} columns of predictors, but the new ones have shape {matrix.shape}. "
                "Pass one row per prediction, with the columns that `fit` was given."
            )
        return _design(matrix, self.intercept)


def column_labels(labels: tuple[Any, ...] | None, width: int) -> tuple[str, ...]:
    return tuple(label if isinstance(label, str) else f"x{label}" for label in labels or range(width))


def as_matrix(column: Column, name: Any) -> Any:
    matrix = column if scipy.sparse.issparse(column) else numbers(column, name)
    if matrix.ndim > 2:
        raise ValueError(f"{listing([name])} has shape {matrix.shape}, but predictors are rows by columns.")
    return matrix[:, None] if matrix.ndim == 1 else matrix


def learn(source: Any, labels: tuple[Any, ...] | None, matrix: Any, intercept: bool) -> tuple[MatrixCoding, Design]:
    if not (intercept or matrix.shape[1]):
        raise ValueError(f"{listing([source])} has no columns and no intercept. Leave it out, or add a column.")
    design = _design(matrix, intercept)
    if intercept and constant_column(design.matrix) is not None:
        design = _design(matrix, False)
    return MatrixCoding(source, labels, matrix.shape[1], design.intercept), design


def _design(matrix: Any, intercept: bool) -> Design:
    return SparseDesign.of(matrix, intercept) if scipy.sparse.issparse(matrix) else Design(matrix, intercept)
