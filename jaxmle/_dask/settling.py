"""The recipe of the whole data, from summaries of each partition: levels, labels, transforms and intercepts."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._data import formula as formulas
from .._data.design import constant_column
from .._data.faults import Report, refuse
from .._data.formula import MAX_LEVELS, Formula, FormulaCoding
from .._data.labels import MAX_LABELS, find_labels
from .._data.matrix import MatrixCoding, as_matrix
from .._data.roles import DataOptions, Matrix, Roles
from .._data.rows import Recipe, require_intercept_option
from .._data.screening import NoRows, left_constant, screened
from .._model import Model
from .._wording import listing
from .partitions import Columns, declared_order, is_categorical, table_of
from .tasks import compute, on_each, opaque, task
from .transforms import State, Summary, factor_values, learn_transforms, summaries
from .workers import require_coded_alone


class _Reading(NamedTuple):
    roles: Roles
    names: list[Any]
    missing: str
    report: Report
    labelled: Any  # the response's column, if it holds labels


class _Census(NamedTuple):
    """Of one partition."""

    rows: int
    distinct: dict[Any, Any]  # the values of labels and factors, each once
    extents: dict[Any, Any]  # enough values to tell whether a column varies, before and after rows are dropped
    summaries: dict[str, Summary]


def _screened(part: Mapping[Any, Any], reading: _Reading) -> dict[Any, Any] | None:
    try:
        return screened(
            table_of(part, reading.names), reading.roles, reading.names, reading.missing, reading.report, False
        ).columns
    except NoRows:
        return None


def _extent(column: Any) -> Any:
    if isinstance(column, pd.Categorical):
        return set(column.dropna().unique()[:2])
    return [
        {low, high} if low == low else set()
        for low, high in np.reshape([np.fmin.reduce(column), np.fmax.reduce(column)], (2, -1)).T.tolist()
    ]


def _census(part: Mapping[Any, Any], reading: _Reading) -> _Census:
    columns, extents = _screened(part, reading), {}
    if reading.missing == "drop" and len(next(iter(part.values()))):
        table = table_of(part, reading.names)
        extents = {name: (_extent(table[name]), columns and _extent(columns[name])) for name in reading.names}
    if columns is None:
        return _Census(0, {}, extents, {})
    in_formulas = {name for each in reading.roles.formulas for name in each.variables}
    distinct = {}
    for name, column in columns.items():
        if isinstance(column, pd.Categorical) and (name in in_formulas or name == reading.labelled):
            if formulas.holds_dates(column) and name != reading.labelled:
                continue
            distinct[name] = column.unique()[: MAX_LEVELS + 1]
            if len(column.categories) > MAX_LEVELS:
                distinct[name] = distinct[name].remove_unused_categories()
        elif name == reading.labelled:
            distinct[name] = pd.unique(column.ravel())[: MAX_LABELS + 1]
    computing = [each for each in reading.roles.formulas if each.calls_python]
    return _Census(len(next(iter(columns.values()))), distinct, extents, summaries(columns, computing, {}))


def _require_variety(found: Sequence[_Census]) -> None:
    for name in next((each.extents for each in found if each.extents), ()):
        sides = [[own for each in found if each.extents and (own := each.extents[name][side])] for side in (0, 1)]
        sides = [[[own] if isinstance(own, set) else own for own in side] for side in sides]
        before, after = ([len(set().union(*each)) > 1 for each in zip(*side, strict=False)] for side in sides)
        if any(varied and not varies for varied, varies in zip(before, after, strict=False)):
            raise left_constant(listing([name]))


def _together(name: Any, found: Sequence[_Census], declared: bool) -> Any:
    """Each value of a column once. Text sorts, and declared categories keep their order."""
    own = [each.distinct.get(name) for each in found if each.rows]
    kinds = [isinstance(each, pd.Categorical) for each in own]
    if len(set(kinds)) > 1:
        places = [at for at, each in enumerate(found) if each.rows]
        raise ValueError(
            f"{listing([name])} holds text in partition {places[kinds.index(True)]} and numbers in partition "
            f"{places[kinds.index(False)]}. Make it all numbers or all text."
        )
    if not kinds[0]:
        return pd.unique(np.concatenate(own))  # pyright: ignore
    levels = declared_order([each.categories for each in own])  # pyright: ignore
    values = pd.unique(np.concatenate([np.asarray(each, object) for each in own]))
    return pd.Categorical(values, levels if declared else levels.sort_values(), own[0].ordered)  # pyright: ignore


def _examples(columns: Mapping[Any, Any] | None, formula: Formula, state: State) -> dict[Any, Any] | None:
    """Rows that show every level of every factor."""
    if columns is None:
        return None
    factors = [columns[name] for name in formula.variables if isinstance(columns[name], pd.Categorical)]
    for each in factor_values(formula, columns, state) if formula.calls_python else ():
        kind, plain = (
            getattr(getattr(each, "__formulaic_metadata__", None), "kind", None),
            getattr(each, "__wrapped__", each),
        )
        if np.ndim(plain) == 1 and (
            getattr(kind, "value", None) == "categorical" or pd.Series(plain).dtype.kind in "OU"
        ):
            factors.append(plain)
    firsts = [np.flatnonzero(~pd.Series(each).duplicated())[: MAX_LEVELS + 1] for each in factors]
    rows = np.unique(np.concatenate([[0], *firsts]))
    return {name: columns[name][rows] for name in formula.variables}


def _coding(
    formula: Formula, examples: list[Any], levels: Mapping[Any, Any], state: State, total: int, intercept: bool
) -> FormulaCoding:
    examples = [each for each in examples if each is not None]
    columns: dict[str, Any] = {
        name: np.concatenate([np.asarray(each[name]) for each in examples]) for name in formula.variables
    }
    count = max(map(len, columns.values()), default=1)
    if not formula.calls_python:  # one partition's examples serve, with every level put in
        count = max([count, *(len(levels[name]) for name in columns if name in levels)])
        columns = {name: np.resize(np.asarray(levels.get(name, each)), count) for name, each in columns.items()}
    for name, each in columns.items():
        if name in levels or isinstance(examples[0][name], pd.Categorical):
            columns[name] = pd.Categorical(each, dtype=levels[name].dtype if name in levels else None)
    coding, design = formulas.learn(formula, columns, count, intercept=intercept, state=state, total=total)
    for column in columns.values() if formula.calls_python else ():  # it may vary only between partitions
        order = column.argsort()
        require_coded_alone(coding, {name: each[order] for name, each in columns.items()}, design.take(order))
    return dataclasses.replace(coding, witnesses=())


def _constants(columns: Mapping[Any, Any] | None, source: Any) -> tuple[int, dict[int, float]] | None:
    if columns is None:
        return None
    matrix = as_matrix(columns[source], source)
    same = np.flatnonzero((matrix[:64] == matrix[0]).all(axis=0))
    return matrix.shape[1], {int(j): float(matrix[0, j]) for j in same if constant_column(matrix[:, j, None]) == 0}


def _matrix_coding(source: Matrix, parts: Sequence[Any], first: int, intercept: bool) -> MatrixCoding:
    tasks = on_each(_constants, parts, source.source)
    width, constant = compute([tasks[first]])[0] or (0, {})
    for _, own in filter(None, compute(tasks) if constant and intercept else ()):
        constant = {j: value for j, value in constant.items() if own.get(j) == value}
    return MatrixCoding(source.source, source.labels, width, intercept and not constant)


def settle(
    model: Model, columns: Columns, roles: Roles, options: DataOptions, report: Report = refuse
) -> tuple[Recipe, list[int]]:
    """Also how many rows each partition has. Passes read only the columns that they need."""
    response = next(iter(roles.data.values()))
    if model.labels and isinstance(response, Formula):
        raise ValueError(f"On Dask, the response of `{model.name}` must be a column. Compute it with `assign` first.")
    whole = _Reading(roles, roles.variables, options.missing, report, response if model.labels else None)

    def reading(names: Sequence[Any]) -> tuple[list[Any], Any]:
        weights = [name for name in (roles.frequencies, roles.sampling) if name is not None]
        names = whole.names if options.missing == "drop" else list(dict.fromkeys([*names, *weights]))
        return columns.parts(names), opaque(whole._replace(names=names))

    def screened_parts(names: Sequence[Any]) -> list[Any]:
        parts, how = reading(names or whole.names[:1])
        return on_each(_screened, parts, how)

    def is_text(name: Any) -> bool:
        return columns[name].dtype.kind not in "biuf"

    needed = [name for each in roles.formulas for name in each.variables if each.calls_python or is_text(name)]
    parts, how = reading([whole.names[0], *needed])
    found = compute(on_each(_census, parts, how))
    sizes = [each.rows for each in found]
    if not any(sizes):
        raise ValueError("No row can be used: every partition is empty, or has only missing values or weights of 0.")
    _require_variety(found)
    first, names = int(np.flatnonzero(sizes)[0]), dict.fromkeys(name for each in found for name in each.distinct)
    levels = {name: _together(name, found, is_categorical(columns[name])) for name in names}
    factors = {name: each for name, each in levels.items() if isinstance(each, pd.Categorical)}
    computing = [each for each in roles.formulas if each.calls_python]
    state = learn_transforms(screened_parts(needed), opaque(computing), [each.summaries for each in found])

    def coding(source: Formula | Matrix, intercept: bool) -> Any:
        parts = screened_parts(source.variables)  # pyright: ignore[reportArgumentType]
        if isinstance(source, Matrix):
            return _matrix_coding(source, parts, first, intercept and options.intercept)
        formula, learned = opaque(source), opaque(state)
        examples = on_each(_examples, parts, formula, learned)
        examples = examples if source.calls_python else [examples[first]]
        return compute([task(_coding, formula, examples, opaque(factors), learned, sum(sizes), intercept)])[0]

    for source in roles.predictors.values():
        require_intercept_option(source, options.intercept)
    codings = {
        name: coding(each, getattr(model.spaces[name], "intercept", True)) for name, each in roles.predictors.items()
    }
    labels = model.labels and find_labels(levels[response], model.labels, response)
    computed = coding(response, True) if isinstance(response, Formula) else None
    return Recipe(roles, codings, labels, options.missing, sum(sizes), computed=computed), sizes
