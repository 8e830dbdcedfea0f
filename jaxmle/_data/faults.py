"""Rows that cannot be used, and what to tell the user about them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from .._threads import add_up
from .._wording import counted, listing, shown
from .table import Column

_SPAN = 1 << 21  # numbers scanned per task


@dataclass(frozen=True)
class Fault:
    """One thing wrong with some rows of one column."""

    column: Any
    rows: np.ndarray  # positions, in rising order
    values: Any  # what those rows hold; None where they are missing
    advice: str

    def message(self, among: np.ndarray | None = None) -> str:
        """The error for the faulty rows, or for those at the positions `among` them."""
        among = np.arange(len(self.rows)) if among is None else among
        found = "is missing" if self.values is None else f"is {shown(self.values[among[0]])}"
        others = f" (and {counted(len(among) - 1, 'other row')} like it)" if len(among) > 1 else ""
        return f"{listing([self.column])} {found} in row {self.rows[among[0]]}{others}. {self.advice}"


Report = Callable[[Fault], None]


def refuse(fault: Fault) -> None:
    raise ValueError(fault.message())


def faults_where(bad: np.ndarray, values: Any, column: Any, advice: str) -> list[Fault]:
    rows = np.flatnonzero(bad.any(axis=tuple(range(1, bad.ndim))))
    return [Fault(column, rows, None if values is None else values[rows], advice)] if len(rows) else []


def non_finite(column: Column, name: Any, labels: Sequence[str] | None = None, infinite: bool = False) -> list[Fault]:
    """Missing values, and infinite ones unless they are allowed. `labels` name the columns of a matrix."""
    fill = 'Fill it in, or pass missing="drop" to leave such rows out.'
    if isinstance(column, pd.Categorical):
        return faults_where(column.codes < 0, None, name, fill)
    if column.dtype.kind != "f" or _surely_finite(column.data if scipy.sparse.issparse(column) else column):
        return []
    if labels is not None:
        suspects = np.flatnonzero(~np.isfinite(np.asarray(column.sum(axis=0)).ravel()))
        return [fault for j in suspects.tolist() for fault in non_finite(_matrix_column(column, j), labels[j])]
    missing, advice = faults_where(np.isnan(column), None, name, fill), "correct it, or leave the row out."
    return missing + (
        [] if infinite else faults_where(np.isinf(column), column, name, f"Values must be finite: {advice}")
    )


def _matrix_column(matrix: Any, j: int) -> np.ndarray:
    return matrix[:, [j]].toarray().ravel() if scipy.sparse.issparse(matrix) else matrix[:, j]


def _surely_finite(array: np.ndarray) -> bool:
    """A sum of squares is the fastest scan there is. Overflow only costs a closer look."""
    if not (array.flags.forc and array.size):
        return bool(np.isfinite(array.sum()))
    flat = array.ravel(order="K")
    spans = [flat[start : start + _SPAN] for start in range(0, flat.size, _SPAN)]
    # Unlike `@`, `np.dot` lets other threads run.
    return bool(np.isfinite(add_up(lambda span: [np.dot(span, span)], spans)[0]))
