"""Arrays with an axis of fits before the axis of rows. They are neither copied nor scanned here."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.core
import numpy as np
import pandas as pd

from .._model import Model
from .._threads import in_spans
from .._wording import listing
from .design import Design, constant_column
from .faults import refuse
from .formula import Formula
from .labels import encode, find_labels
from .matrix import MatrixCoding
from .roles import DataOptions, Roles, assign_roles
from .rows import Recipe, Rows, learn_design
from .screening import Screen, column_faults, design_faults
from .table import Table, as_column, is_frame, numbers, widened


class Arrays(NamedTuple):
    """The arrays of `Rows`, or something about each of them."""

    data: Mapping[str, Any]
    designs: Mapping[str, Any]
    offsets: Mapping[str, Any]
    frequencies: Any
    sampling: Any


@dataclass(frozen=True)
class Stack:
    """Columns of shape (fits, rows, ...), except for the `common` ones, which all fits share."""

    columns: Mapping[Any, Any]
    common: frozenset[Any]
    roles: Roles
    fits: int
    rows: int

    @property
    def needs_long_form(self) -> bool:
        """Whether a formula has to be built on the rows of all the fits."""
        return any(name not in self.common for each in self.roles.formulas for name in each.variables)

    def long_form(self) -> Table:
        repeats = np.tile(np.arange(self.rows), self.fits)
        return Table(
            {name: each[repeats] if name in self.common else _flat(each, name) for name, each in self.columns.items()}
        )

    def table_of(self, fit: int) -> Table:
        return Table({name: each if name in self.common else each[fit] for name, each in self.columns.items()})


def _as_stacked(values: Any, name: Any) -> Any:
    if isinstance(values, jax.Array) and not isinstance(values, jax.core.Tracer):
        return jax.device_put(values, values.sharding)  # no copy, but JAX then computes where the array lies
    if isinstance(values, np.ndarray | list) and np.ndim(values[:1]) > 1 and np.asarray(values[:1]).dtype.kind in "USO":
        return np.asarray(values, dtype=object if isinstance(values, list) else None)
    return as_column(values, name)


def _flat(array: Any, name: Any) -> Any:
    flat = array.reshape(-1, *array.shape[2:])
    return flat if flat.dtype.kind in "biuf" else as_column(flat, name)


def find_stack(model: Model, data: Any, shared: Any, options: DataOptions) -> Stack:
    if is_frame(data):
        raise ValueError(
            "A table needs `by=` to say which column forms the groups. "
            "If each of its rows is the response of one fit, pass `data.to_numpy()`."
        )
    shared = {} if shared is None else shared
    if not (isinstance(shared, Mapping) or is_frame(shared)):
        raise ValueError('`shared` must be a mapping or a table, such as {"x": grid}.')
    common = Table(shared)
    own = dict(data) if isinstance(data, Mapping) else {next(iter(model.data_arguments), "y"): data}
    if both := [name for name in own if name in common]:
        raise ValueError(f"{listing(both)} is both in `data` and in `shared`. Pass it in one of them.")
    table = Table({**own, **{name: common[name] for name in common.names}}, convert=_as_stacked)
    roles = assign_roles(model, own, options, table)
    columns = {name: table[name] for name in roles.variables}
    matrices = [each.source for each in roles.predictors.values() if not isinstance(each, Formula)]

    def is_common(name: Any) -> bool:
        if isinstance(name, tuple):
            return is_common(name[0])
        return name not in own and (name in common or columns[name].ndim <= 1 + (name in matrices))

    stacked = {name: each for name, each in columns.items() if not is_common(name)}
    if not stacked:
        raise ValueError("Nothing differs between the fits. Pass arrays of shape (fits, rows) in `data`.")
    first = next(iter(stacked))
    for name, each in columns.items():
        if name in stacked and each.ndim < 2:
            raise ValueError(
                f"{listing([name])} has shape {each.shape}, but axis 0 counts fits and axis 1 rows. "
                "Pass what all fits have in common in `shared`, or the groups of a table with `by=`."
            )
        wanted = stacked[first].shape[name not in stacked : 2]
        if each.shape[: len(wanted)] != wanted and stacked[first].ndim > 1:
            raise ValueError(
                f"{listing([first])} has {wanted[-1]:,} rows in each of {len(stacked[first]):,} fits, "
                f"but {listing([name])} has shape {each.shape}, which should begin with {wanted}."
            )
    fits, rows = stacked[first].shape[:2]
    if not fits or not rows:
        raise ValueError(
            f"The data have no {'rows' if fits else 'fits'}: {listing([first])} has shape {stacked[first].shape}."
        )
    return Stack(columns, frozenset(columns) - set(stacked), roles, fits, rows)


def read_stack(model: Model, stack: Stack, options: DataOptions) -> tuple[Arrays, Arrays, Rows, Recipe]:
    """The arrays, whether each is common, the rows of the first fit, and the recipe."""
    roles, columns, count, dropped = stack.roles, dict(stack.columns), stack.rows, 0
    if stack.common:
        screen = Screen(stack.table_of(0), [name for name in columns if name in stack.common], options.missing, refuse)
        if (kept := screen.remove(column_faults(screen.columns, roles))) is not None:
            columns = {name: each if name in stack.common else each[:, kept] for name, each in columns.items()}
        columns, count, dropped = columns | screen.columns, screen.count, screen.dropped

    def numeric(name: Any) -> Any:
        column = columns[name]
        if name in stack.common or column.dtype.kind in "biuf":
            return numbers(column, name)
        return numbers(_flat(column, name), name).reshape(column.shape)

    def per_row(name: Any) -> Any:
        if name is not None and columns[name].ndim != 2 - (name in stack.common):
            raise ValueError(f"{listing([name])} has shape {columns[name].shape}, but must hold one number per row.")
        return None if name is None else numeric(name)

    response, labels, data = next(iter(model.data_arguments)), None, {}
    for argument, name in roles.data.items():
        if argument == response and columns[name].shape[1 + (name not in stack.common) :] == (1,):
            columns[name] = columns[name][..., 0]
        if argument == response and model.labels:
            labels, data[argument] = _coded(columns[name], model.labels, name)
        else:
            data[argument] = numeric(name)
    codings, designs = {}, {}
    for parameter, source in roles.predictors.items():
        if all(name in stack.common for name in source.variables):
            codings[parameter], design = learn_design(model, parameter, source, columns, count, options.intercept)
            for fault in design_faults(codings[parameter], design):
                refuse(fault)
            designs[parameter] = design.as_array()
        else:
            assert not isinstance(source, Formula)
            designs[parameter] = matrix = numeric(source.source)
            if matrix.ndim != 3:
                raise ValueError(f"{listing([source.source])} has shape {matrix.shape}, not (fits, rows, columns).")
            wanted = options.intercept and getattr(model.spaces[parameter], "intercept", True)
            codings[parameter] = MatrixCoding(
                source.source, source.labels, matrix.shape[2], wanted and not _has_constant(matrix)
            )
    offsets = {parameter: per_row(name) for parameter, name in roles.offsets.items()}
    arrays = Arrays(data, designs, offsets, per_row(roles.frequencies), per_row(roles.sampling))
    common = Arrays(
        {argument: name in stack.common for argument, name in roles.data.items()},
        {parameter: design.ndim == 2 for parameter, design in designs.items()},
        {parameter: offset.ndim == 1 for parameter, offset in offsets.items()},
        *(None if each is None else each.ndim == 1 for each in arrays[3:]),
    )
    recipe = Recipe(roles, codings, labels, options.missing, count, dropped)
    return arrays, common, rows_of(model, arrays, common, recipe, np.arange(1)), recipe


def rows_of(model: Model, arrays: Arrays, common: Arrays, recipe: Recipe, fits: np.ndarray) -> Rows:
    """The rows of some fits, one fit after the other, unchecked."""

    def own(array: Any, is_common: bool) -> np.ndarray:
        array = np.broadcast_to(array, (len(fits), *array.shape)) if is_common else np.asarray(array[fits])
        return array.reshape(len(fits) * recipe.total, *array.shape[2:])

    found = jax.tree.map(own, arrays, common)
    data = prepared(model, {name: found.data[name] for name in arrays.data})
    designs = {
        name: Design(each, len(recipe.codings[name].names) > each.shape[1]) for name, each in found.designs.items()
    }
    return Rows(len(fits) * recipe.total, data, designs, *jax.tree.map(lambda each: each.astype(float), found[2:]))


def prepared(model: Model, data: Mapping[str, Any]) -> dict[str, Any]:
    """The data arguments in the types that the kernel takes."""
    coded = next(iter(model.data_arguments)) if model.labels or model.self_contained else None
    return {name: each.astype(float) if name == coded else widened(each) for name, each in data.items()}


def _coded(column: Any, kind: str, name: Any) -> tuple[tuple[Any, ...], Any]:
    flat = column if column.ndim == 1 else _flat(column, name)
    labels = find_labels(flat, kind, name)
    codes = encode(flat, labels)
    if codes is not flat:  # a stray value is a fault, even where missing ones are dropped
        codes = np.where(np.isnan(codes) & ~pd.isna(np.asarray(flat)), np.inf, codes)
    return labels, codes.reshape(column.shape)


def _is_constant(matrix: Any, column: int, value: Any) -> bool:
    """Values that are not finite do not count: they only spoil their own fit."""
    same: list[bool] = []

    def scan(fits: slice) -> None:
        values = matrix[fits, :, column]
        same.append(bool((values == value).all() or ((values == value) | (values * 0 != 0)).all()))

    in_spans(scan, len(matrix), matrix.shape[1]) if isinstance(matrix, np.ndarray) else scan(slice(None))
    return all(same)


def _has_constant(matrix: Any) -> bool:
    head = np.asarray(matrix[:8, :64]).reshape(-1, matrix.shape[2])
    head = head[np.isfinite(head).all(axis=1)]
    while len(head) and (column := constant_column(head)) is not None:
        if _is_constant(matrix, column, head[0, column]):
            return True
        head[:, column] = 0
    return False
