"""Taking out the rows that have faults, or a weight of 0."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from .._wording import listing
from .design import Design
from .faults import Fault, Report, faults_where, non_finite
from .formula import FormulaCoding
from .matrix import MatrixCoding, column_labels
from .roles import Matrix, Roles
from .table import Column, Table, numbers


class NoRows(ValueError):
    dropped = 0  # for missing values


class Screen:
    """The columns in use, from which rows with faults are taken out in turn."""

    def __init__(
        self, table: Table, names: list[Any], missing: str, report: Report, *, keeps_variety: bool = True
    ) -> None:
        self.columns = {name: table[name] for name in names}
        lengths = {name: column.shape[0] for name, column in self.columns.items()}
        self.count = self.total = lengths[names[0]]
        for name, length in lengths.items():
            if length != self.count:
                raise ValueError(
                    f"{listing(names[:1])} has {self.count:,} rows but {listing([name])} has {length:,}. "
                    "All the data must have the same length along axis 0."
                )
        if not self.count:
            raise NoRows(f"The data have no rows: {listing(names[:1])} is empty.")
        self.positions: np.ndarray | None = None
        self.dropped = 0
        self._drops, self._report, self._keeps_variety = missing == "drop", report, keeps_variety

    def remove(self, faults: list[Fault], also: np.ndarray | None = None) -> np.ndarray | None:
        """Report the faults and take out their rows, and those `also` marked. Returns the rows kept."""
        if not faults and (also is None or not also.any()):
            return None
        gone = np.zeros(self.count, bool)
        for fault in faults:
            if fault.values is None and self._drops:
                gone[fault.rows] = True
        self.dropped += int(gone.sum())
        excused = gone.copy()
        for fault in faults:
            if (left := np.flatnonzero(~excused[fault.rows])).size:
                rows, values = fault.rows[left], None if fault.values is None else fault.values[left]
                gone[rows] = True
                rows = rows if self.positions is None else self.positions[rows]
                self._report(Fault(fault.column, rows, values, fault.advice))
        kept = np.flatnonzero(~gone if also is None else ~(gone | also))
        if not len(kept):
            reason = faults[0].message() if faults else "Every weight is 0."
            error = NoRows(f"No row can be used. {reason}")
            error.dropped = self.dropped
            raise error
        before, self.columns = self.columns, {name: column[kept] for name, column in self.columns.items()}
        if self._keeps_variety and excused.any():
            self._refuse_constants(before)
        self.count, self.positions = len(kept), kept if self.positions is None else self.positions[kept]
        return kept

    def _refuse_constants(self, before: Mapping[Any, Column]) -> None:
        for name, column in self.columns.items():
            if (lost := np.flatnonzero(_varies(before[name]) & ~_varies(column))).size:
                place = listing([name]) if column.ndim == 1 else f"column {lost[0]} of {listing([name])}"
                raise left_constant(place)


def left_constant(place: str) -> ValueError:
    return ValueError(
        f"Dropping the rows with missing values leaves {place} constant, so whether a value is "
        "missing depends on it. Fill the values in, or leave out the column that lacks them."
    )


def _varies(column: Column) -> Any:
    if isinstance(column, pd.Categorical):
        column = np.where(column.codes < 0, np.nan, column.codes)
    return np.fmax.reduce(column) > np.fmin.reduce(column) if isinstance(column, np.ndarray) else np.False_


def screened(table: Table, roles: Roles, names: list[Any], missing: str, report: Report, is_whole: bool) -> Screen:
    """Without the rows that have faults in these columns, or a weight of 0. `is_whole` says that it is no partition."""
    screen = Screen(table, names, missing, report, keeps_variety=is_whole)
    screen.remove(column_faults(screen.columns, roles))
    weights = [name for name in (roles.frequencies, roles.sampling) if name is not None]
    if weights:
        columns = {name: per_row(screen.columns[name], name) for name in weights}
        advice = "A weight cannot be negative."
        faults = [fault for name, each in columns.items() for fault in faults_where(each < 0, each, name, advice)]
        screen.remove(faults, also=np.any([each == 0 for each in columns.values()], axis=0))
    return screen


def column_faults(columns: Mapping[Any, Column], roles: Roles) -> list[Fault]:
    labels = {
        each.source: column_labels(each.labels, columns[each.source].shape[1])
        for each in roles.predictors.values()
        if isinstance(each, Matrix) and each.source in columns and columns[each.source].ndim == 2
    }
    return [
        fault
        for name, column in columns.items()
        for fault in non_finite(column, name, labels.get(name), name in roles.infinite)
    ]


def design_faults(coding: FormulaCoding | MatrixCoding, design: Design) -> list[Fault]:
    """Values that a formula's transforms made out of sound ones. They are never dropped as missing."""
    if not isinstance(coding, FormulaCoding) or not coding.formula.calls_python:
        return []
    advice = "The formula's transform is not defined there: change it, or leave the row out."
    return [
        Fault(each.column, each.rows, np.full(len(each.rows), np.nan) if each.values is None else each.values, advice)
        for values, places in design.pieces()
        for each in non_finite(values, None, [coding.names[at] for at in places])
    ]


def per_row(column: Column, name: Any) -> np.ndarray:
    """One float per row."""
    values = numbers(column, name)
    if values.size != len(values):
        raise ValueError(f"{listing([name])} has shape {values.shape}, but must hold one number per row.")
    return values.ravel().astype(float, copy=False)
