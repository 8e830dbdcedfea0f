"""Rows to predict for, coded exactly as the fit's were."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from .._model import Model
from .._wording import listing
from .faults import refuse
from .matrix import MatrixCoding
from .roles import by_parameter
from .rows import Recipe, Rows, with_groups
from .screening import Screen, column_faults, design_faults, per_row
from .table import Table, column_names, is_frame, is_table, numbers, widened


def read_new_rows(
    model: Model, recipe: Recipe, new: Any, offset: Any, parameters: Collection[str], arguments: Collection[str]
) -> tuple[Rows, int]:
    """What the `parameters` and data `arguments` need of `new`, and how many rows `new` has."""
    table = Table(new if is_table(new) else None)
    codings = {name: coding for name, coding in recipe.codings.items() if name in parameters}
    wanted = {name: recipe.roles.data[name] for name in arguments if name in recipe.roles.data}
    matrices = {name: coding for name, coding in codings.items() if isinstance(coding, MatrixCoding)}
    alone = len(matrices) + len(wanted) == 1 and len(matrices) == len(codings)
    sources = {coding.source: _matrix_source(name, coding, new, table, alone) for name, coding in matrices.items()}
    for argument, source in wanted.items():
        if alone and not is_table(new):
            sources[source] = table.add(new, argument)
        elif isinstance(source, tuple):
            sources[source] = table.source(source, argument)
        else:
            sources[source] = argument if source not in table and argument in table else source
    sources |= {name: name for each in codings.values() for name in each.variables if name not in sources}
    offsets = _offset_sources(model, recipe, offset, table, parameters)

    names = list(dict.fromkeys([*sources.values(), *offsets.values()]))
    if not names:
        count = table[table.names[0]].shape[0] if table.names else len(new) if hasattr(new, "__len__") else 0
        if not count:
            raise ValueError("The new data have no rows.")
        return Rows(count, designs={name: coding.design({}, count) for name, coding in codings.items()}), count
    screen = Screen(table, names, recipe.missing, refuse, keeps_variety=False)
    screen.remove(column_faults(screen.columns, recipe.roles))
    columns = {name: screen.columns[source] for name, source in sources.items()}
    designs = {name: coding.design(columns, screen.count) for name, coding in codings.items()}
    screen.remove([fault for name in designs for fault in design_faults(codings[name], designs[name])])
    return Rows(
        screen.count,
        {argument: widened(numbers(columns[source], source)) for argument, source in wanted.items()},
        designs,
        {name: per_row(screen.columns[source], source) for name, source in offsets.items()},
        positions=screen.positions,
    ), screen.total


def read_new_groups(recipe: Recipe, new: Any, rows: Rows) -> tuple[Rows, pd.Index]:
    """`rows` with the groups and the order that `new` gives them, and the groups' keys."""
    table, roles = Table(new if is_table(new) else None), recipe.roles
    if absent := [name for name in (*roles.groups, roles.order) if name is not None and name not in table]:
        raise ValueError(f"Each new row needs its group: add the column {listing(absent)}, or pass effects=False.")
    return with_groups(rows, roles, table if rows.positions is None else table.take(rows.positions))


def _matrix_source(parameter: str, coding: MatrixCoding, new: Any, table: Table, alone: bool) -> Any:
    given = new[parameter] if isinstance(new, Mapping) and parameter in new else new
    if isinstance(given, pd.Series) and coding.width > 1 and set(coding.labels or ()) & set(given.index):
        given = {name: [value] for name, value in given.items()}  # one row, whose entries have names
    if coding.labels is not None and is_table(given):
        return table.add(Table(given).matrix(coding.labels), "predictors")
    if given is new and (not alone or isinstance(new, Mapping)):
        raise ValueError(f'The predictors of `{parameter}` were a matrix, so pass {{"{parameter}": matrix, ...}}.')
    if is_frame(given) and len(column_names(given)) == coding.width:
        given = Table(given).matrix(column_names(given))
    elif np.asarray(given).ndim == 1 and coding.width > 1:
        given = np.asarray(given)[None]
    return table.add(given, "predictors")


def _offset_sources(
    model: Model, recipe: Recipe, offset: Any, table: Table, parameters: Collection[str]
) -> dict[str, Any]:
    fitted = recipe.roles.offsets
    if len(fitted) == 1 and offset is not None and not isinstance(offset, Mapping):
        offset = {next(iter(fitted)): offset}
    given = by_parameter(offset, model)
    if extra := [name for name in given if name not in fitted]:
        raise ValueError(f"The fit had no offset for {listing(extra)}, so a prediction takes none.")
    sources = {}
    for name in (name for name in fitted if name in parameters):
        if name not in given and fitted[name] not in table:
            raise ValueError(
                f"The fit had an offset for `{name}`, so a prediction needs one. "
                f"Pass `offset=`, or add the column {listing([fitted[name]])}."
            )
        sources[name] = table.source(given[name], "offset") if name in given else fitted[name]
    return sources
