"""A model, its rows and the user's parameters, bound into a `Problem`."""

from collections.abc import Callable, Mapping
from typing import Any

from .._data.rows import Recipe, Rows
from .._model import ByName, Model, arguments, from_function
from .density import Shapes, density
from .grouped import bind_groups
from .layout import Layout
from .parameters import declared_spaces, read_parameters
from .problem import Problem


def bind(
    model: Model,
    recipe: Recipe,
    rows: Rows,
    shapes: Shapes,
    params: Mapping[str, Any] | None,
    fixed: Mapping[str, Any] | None,
) -> Problem:
    """`shapes` are those of one row's data."""
    response = shapes.get(next(iter(model.data_arguments), ""))
    spaces = declared_spaces(model, recipe, () if response is None else response.shape)
    parts, trees = read_parameters(spaces, recipe, params or {}, fixed or {})
    if model.grouping is None:
        (kernel, products), constants, traced = density(model, parts, trees, shapes)
        problem = Problem(model, recipe, rows, Layout(parts, trees, products), kernel, constants, [], as_traced=traced)
    else:
        problem = bind_groups(model, recipe, rows, shapes, Layout(parts, trees, {}))
    return problem.replace(declared=(params, fixed)).with_rows(rows)


def whole_data_model(loglik: Callable[..., Any], params: Mapping[str, Any]) -> Model:
    """A function of the params dict, as a model of a single row with no data."""
    if set(params) <= set(arguments(loglik)) and len(arguments(loglik)) > 1:
        return from_function(loglik, params)

    name = getattr(loglik, "__name__", "loglik")

    def of_dict(values: dict[str, Any]) -> Any:
        try:
            return loglik(values[next(iter(params))] if list(params) == list(arguments(loglik)) else values)
        except KeyError as error:
            raise ValueError(f"`{name}` reads the parameter {error}, which `params` lacks.") from error

    return from_function(ByName(of_dict, dict.fromkeys(params, True), name), params)
