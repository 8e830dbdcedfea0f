"""From the arguments that every entry point shares to a `Problem`."""

from collections.abc import Mapping
from typing import Any

from ._data.roles import DataOptions, assign_roles
from ._data.rows import Recipe, Rows, read_rows
from ._data.table import Table, is_table
from ._likelihood.density import row_shapes
from ._likelihood.parameters import as_model
from ._likelihood.problem import Problem, bind, whole_data_model
from ._model import Model
from ._wording import listing


def set_up(
    model: Any, data: Any, options: DataOptions, params: Mapping[str, Any] | None, fixed: Mapping[str, Any] | None
) -> Problem:
    if data is None:
        return _without_data(model, options, params, fixed)
    model = as_model(model, params, fixed)
    table = Table(data if is_table(data) else None)
    rows, recipe = read_rows(model, table, assign_roles(model, data, options, table), options)
    return bind(model, recipe, rows, row_shapes(rows.data), params, fixed)


def _without_data(
    model: Any, options: DataOptions, params: Mapping[str, Any] | None, fixed: Mapping[str, Any] | None
) -> Problem:
    if isinstance(model, str) or (isinstance(model, Model) and model.data_arguments):
        model = as_model(model, params, fixed)
        raise ValueError(f"`{model.name}` needs `data`, for {listing(model.data_arguments)}.")
    given = [name for name, value in vars(options).items() if value is not None and name not in ("intercept", "missing")]
    if given:
        raise ValueError(f"{listing(given)} cannot be used without `data`.")
    if not isinstance(model, Model):
        if not isinstance(params, Mapping) or not params:
            raise ValueError('A log-likelihood needs `params`, such as {"mu": 0.0, "sigma": jaxmle.positive()}.')
        whole = {name: value for name, value in (fixed or {}).items() if name.isidentifier()}
        model = whole_data_model(model, {**params, **{name: whole[name] for name in whole if name not in params}})
    return bind(model, Recipe(), Rows(1), {}, params, fixed)
