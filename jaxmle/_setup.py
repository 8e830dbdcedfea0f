"""From the arguments that every entry point shares to a `Problem`."""

from collections.abc import Mapping
from typing import Any

from ._data.roles import DataOptions, assign_roles
from ._data.rows import Recipe, Rows, read_rows
from ._data.table import Table, is_dask, is_table
from ._likelihood.binding import bind, whole_data_model
from ._likelihood.density import row_shapes
from ._likelihood.joint import Joint, bind_joint
from ._likelihood.parameters import as_model, require_dicts, whole_parameters
from ._likelihood.problem import Problem
from ._model import Model, Pending
from ._wording import choices, listing


def set_up(
    model: Any, data: Any, options: DataOptions, params: Mapping[str, Any] | None, fixed: Mapping[str, Any] | None
) -> Problem:
    if data is None:
        return _without_data(model, options, params, fixed)
    if isinstance(model, Joint):
        raise ValueError("A joint likelihood takes no `data`: each of its parts has its own.")
    model = as_model(model, params, fixed)
    if is_dask(data, vars(options)):
        from ._dask.problem import set_up_remote

        return set_up_remote(model, data, options, params, fixed)
    table = Table(data if is_table(data) else None)
    rows, recipe = read_rows(model, table, assign_roles(model, data, options, table), options)
    return bind(model, recipe, rows, row_shapes(rows.data), params, fixed).replace(table=table)


def _without_data(
    model: Any, options: DataOptions, params: Mapping[str, Any] | None, fixed: Mapping[str, Any] | None
) -> Problem:
    require_dicts(params, fixed)
    if isinstance(model, str | Pending) or (isinstance(model, Model) and model.data_arguments):
        model = as_model(model, params, fixed)
        raise ValueError(f"`{model.name}` needs `data`, for {listing(model.data_arguments)}.")
    given = [
        name for name, value in vars(options).items() if value is not None and name not in ("intercept", "missing")
    ]
    if given:
        raise ValueError(f"{listing(given)} cannot be used without `data`.")
    if isinstance(model, Joint):
        return bind_joint(model, params, fixed)
    if not isinstance(model, Model):
        if not isinstance(params, Mapping) or not params:
            raise ValueError('A log-likelihood needs `params`, such as {"mu": 0.0, "sigma": jaxmle.positive()}.')
        only_fixed = {name: value for name, value in (fixed or {}).items() if name not in params}
        model = whole_data_model(model, whole_parameters({**params, **only_fixed}))
        if needed := [name for name, required in model.data_arguments.items() if required]:
            raise ValueError(f"`{model.name}` needs `data`, for {listing(needed)}.")
    problem = bind(model, Recipe(), Rows(1), {}, params, fixed)
    _refuse_unread([name for name in fixed or {} if name not in (params or {})], problem)
    return problem


def _refuse_unread(names: list[str], problem: Problem) -> None:
    """A function of the params dict accepts any name, so a misspelt fixed one would leave its parameter free."""
    program, parts = problem.kernel.program, [part for part in problem.layout.parts if part.is_constant]
    inputs = program.inputs[len(program.inputs) - len(problem.constants) :]
    read = {part.parameter for part, each in zip(parts, inputs, strict=False) if each in program.readers}
    for name in (part.parameter for part in parts):
        if name in names and name not in read:
            known = choices(name, [each for each in problem.layout.trees if each != name], "parameters")
            raise ValueError(f"`fixed` names {listing([name])}, which `{problem.model.name}` never reads. {known}")
