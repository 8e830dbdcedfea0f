"""The checked arrays of a fit, and the recipe that makes the same of new data."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from .._model import Model, call
from .._wording import listing
from . import formula, matrix
from .design import Design
from .faults import Fault, Report, faults_where, non_finite, refuse
from .formula import Formula, FormulaCoding
from .groups import find_groups, one_group, places_in_order
from .labels import encode, find_labels
from .matrix import MatrixCoding, as_matrix, column_labels
from .roles import DataOptions, Matrix, Roles
from .table import Column, Table, numbers, widened


@dataclass(frozen=True)
class Rows:
    """Axis 0 of every array counts rows. Designs and offsets go by parameter."""

    count: int
    data: Mapping[str, np.ndarray] = field(default_factory=dict)
    designs: Mapping[str, Design] = field(default_factory=dict)
    offsets: Mapping[str, np.ndarray] = field(default_factory=dict)
    frequencies: np.ndarray | None = None
    sampling: np.ndarray | None = None
    positions: np.ndarray | None = None  # in the user's table, if some of its rows are left out
    groups: np.ndarray | None = None  # under a grouped model, each row's place among the recipe's `keys`
    order: np.ndarray | None = None

    @property
    def weights(self) -> np.ndarray | None:
        if self.frequencies is None or self.sampling is None:
            return self.sampling if self.frequencies is None else self.frequencies
        return self.frequencies * self.sampling

    @property
    def nobs(self) -> float:
        return self.count if self.frequencies is None else float(self.frequencies.sum())

    @property
    def total_weight(self) -> float:
        return self.count if (weights := self.weights) is None else float(weights.sum())

    def position(self, row: Any) -> Any:
        return row if self.positions is None else self.positions[row]

    def take(self, index: np.ndarray) -> "Rows":
        return Rows(
            len(index),
            {name: array[index] for name, array in self.data.items()},
            {name: design.take(index) for name, design in self.designs.items()},
            {name: array[index] for name, array in self.offsets.items()},
            None if self.frequencies is None else self.frequencies[index],
            None if self.sampling is None else self.sampling[index],
            self.position(index),
            *(None if each is None else each[index] for each in (self.groups, self.order)),
        )

    def replace(self, **changes: Any) -> "Rows":
        return dataclasses.replace(self, **changes)


@dataclass(frozen=True)
class Tally(Rows):
    """All that is known of rows that are elsewhere. Its arrays are empty."""

    observations: float = 0.0
    weight: float = 0.0
    checksum: Any = None  # of the responses
    lack: str = ""  # completes a message about what needs them

    @property
    def nobs(self) -> float:
        return self.observations

    @property
    def total_weight(self) -> float:
        return self.weight

    def plus(self, other: "Tally") -> "Tally":
        sums = {
            name: getattr(self, name) + getattr(other, name) for name in ("count", "observations", "weight", "checksum")
        }
        return dataclasses.replace(self, **sums)


class NoRows(ValueError):
    dropped = 0  # for missing values


@dataclass(frozen=True)
class Recipe:
    """All that was settled from the data."""

    roles: Roles = field(default_factory=Roles)
    codings: Mapping[str, FormulaCoding | MatrixCoding] = field(default_factory=dict)
    labels: tuple[Any, ...] | None = None
    missing: str = "raise"
    total: int = 1  # rows in the user's table
    dropped: int = 0  # for missing values
    keys: Any = None  # a grouped model's groups, as a pandas index
    computed: FormulaCoding | None = None  # of a response that a formula makes, where that was settled beforehand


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
                raise ValueError(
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


def read_rows(
    model: Model,
    table: Table,
    roles: Roles,
    options: DataOptions,
    report: Report = refuse,
    settled: Recipe | None = None,
    is_whole: bool = True,
) -> tuple[Rows, Recipe]:
    """Rows with faults go to `report`, and are left out if it returns. A `settled` recipe is followed."""
    screen = screened(table, roles, roles.variables, options.missing, report, is_whole)
    columns, count = screen.columns, screen.count
    data, labels, faults = _data_arguments(model, roles, columns, count, settled)
    codings, designs = {}, {}
    for name, source in roles.predictors.items():
        if settled is None:
            codings[name], designs[name] = learn_design(model, name, source, columns, count, options.intercept)
        else:
            codings[name], designs[name] = settled.codings[name], settled.codings[name].design(columns, count)
        faults += design_faults(codings[name], designs[name])
    frequencies, sampling = (
        None if name is None else per_row(columns[name], name) for name in (roles.frequencies, roles.sampling)
    )
    offsets = {name: per_row(columns[source], source) for name, source in roles.offsets.items()}
    rows = Rows(count, data, designs, offsets, frequencies, sampling, screen.positions)
    rows, keys = (rows, None) if model.grouping is None else with_groups(rows, roles, Table(columns))
    kept = screen.remove(faults)
    return rows if kept is None else rows.take(kept), Recipe(
        roles, codings, labels, options.missing, screen.total, screen.dropped, keys
    )


def with_groups(rows: Rows, roles: Roles, table: Table) -> tuple[Rows, Any]:
    """With the groups and the order that `table` gives these rows; and the groups' keys."""
    keys, groups = find_groups(table, list(roles.groups), "raise") if roles.groups else one_group(rows.count)
    for fault in () if roles.order is None else non_finite(table[roles.order], roles.order):
        refuse(fault)
    order = None if roles.order is None else places_in_order(table[roles.order], roles.order)
    return rows.replace(groups=groups, order=order), keys


def learn_design(
    model: Model, parameter: str, source: Formula | Matrix, columns: Mapping[Any, Column], count: int, intercept: bool
) -> tuple[FormulaCoding | MatrixCoding, Design]:
    allowed = getattr(model.spaces[parameter], "intercept", True)
    if isinstance(source, Matrix):
        given = as_matrix(columns[source.source], source.source)
        return matrix.learn(source.source, source.labels, given, intercept and allowed)
    require_intercept_option(source, intercept)
    return formula.learn(source, columns, count, intercept=allowed)


def require_intercept_option(source: Formula | Matrix, intercept: bool) -> None:
    if isinstance(source, Formula) and not intercept and "1" in map(str, source.terms):
        raise ValueError(f"intercept=False applies to matrices. In a formula, write {source.text + ' - 1'!r}.")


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


def _data_arguments(
    model: Model, roles: Roles, columns: Mapping[Any, Column], count: int, settled: Recipe | None
) -> tuple[dict[str, np.ndarray], tuple[Any, ...] | None, list[Fault]]:
    data, faults, labels = {}, [], settled and settled.labels
    response = next(iter(model.data_arguments))
    for argument, source in roles.data.items():
        if isinstance(source, Formula):
            known = settled and settled.computed
            coding, design = (known, known.design(columns, count)) if known else formula.learn(source, columns, count)
            faults += design_faults(coding, design)
            name, column = " + ".join(map(str, source.terms)), design.dense()
        else:
            name, column = source, columns[source]
        if argument == response and column.shape[1:] == (1,):
            column = column[:, 0]
        if argument == response and model.labels:
            if column.ndim > 1:
                raise ValueError(f"{listing([name])} has shape {column.shape}, but must hold one label per row.")
            labels = labels or find_labels(column, model.labels, name)
            data[argument] = encode(column, labels).astype(float, copy=False)
            advice = f"The response of `{model.name}` must have two values, here {listing(labels)}."
            faults += faults_where(np.isnan(data[argument]), column, name, advice)
        elif argument == response and model.self_contained:  # one compiled kernel then serves every dtype
            data[argument] = numbers(column, name).astype(float, copy=False)
        else:
            data[argument] = widened(numbers(column, name))
    if model.support is not None and response in data:
        outside = ~np.asarray(call(model.support.test, data))
        advice = f"The response of `{model.name}` must be {model.support.description}."
        source = roles.data[response]
        name = " + ".join(map(str, source.terms)) if isinstance(source, Formula) else source
        faults += faults_where(outside, data[response], name, advice)
    return data, labels, faults
