"""The checked arrays of a fit, and the recipe that makes the same of new data."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._model import Model, call
from .._wording import listing
from . import formula, matrix
from .design import Design
from .faults import Fault, Report, faults_where, non_finite, refuse
from .formula import Formula, FormulaCoding
from .groups import find_groups, one_group, places_in_order
from .labels import encode, find_labels
from .matrix import MatrixCoding, as_matrix
from .roles import DataOptions, Matrix, Roles
from .screening import design_faults, per_row, screened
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

    def require_likelihood(self, purpose: str) -> None:
        if self.sampling is not None:
            raise ValueError(f"{purpose} is not defined with sampling weights: their sum is no log-likelihood.")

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
            name, column = str(source), design.dense()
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
        faults += faults_where(outside, data[response], roles.data[response], advice)
    return data, labels, faults
