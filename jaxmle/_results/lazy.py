"""Predictions for rows that are on Dask: what to read, and what the result will look like."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from .._data.matrix import MatrixCoding
from .._inference.prediction import Target, predict
from .._likelihood.elsewhere import made_up_rows
from .._likelihood.problem import Problem


def predict_lazily(
    function: Callable[[Any, Any], Any],
    problem: Problem,
    wanted: Target,
    new: Any,
    offset: Any,
    also: Sequence[Any] = (),
    bands: bool = False,
) -> Any:
    """`function` predicts one partition. Without `new`, the rows are the problem's own. `also` are columns to read."""
    from .._dask.lazy import lazily
    from .._dask.partitions import Columns, flat_names

    recipe, zero = problem.recipe, np.zeros((1, problem.layout.size))
    shape = predict(problem, wanted, made_up_rows(problem), [zero] * 3).shape[1:]
    meta: Any = (
        np.zeros(0, np.array(recipe.labels).dtype if recipe.missing == "raise" else object)
        if wanted.as_labels
        else np.zeros((0, *shape))
    )
    if bands:
        meta = pd.DataFrame(
            {name: np.zeros(0) for name in ["outcome"] * bool(shape) + ["estimate", "se", "lower", "upper"]}
        )
    matrices = {name: each for name, each in recipe.codings.items() if isinstance(each, MatrixCoding)}
    names = [name for each in recipe.codings.values() for name in (getattr(each, "labels", None) or each.variables)]
    names += [*recipe.roles.offsets.values(), *recipe.roles.groups, *also, *wanted.data]
    names += [recipe.roles.data[name] for name in wanted.data if name in recipe.roles.data]
    by_position = any(each.labels is None for each in matrices.values())
    if new is None:
        own: Any = getattr(problem, "columns", None)
        others = {name: each for name, each in own.others.items() if name in names or own.frame is None}
        new = Columns(
            own.frame,
            others
            | {
                name: own[list(each.source)] if isinstance(each.source, tuple) else own[each.source]
                for name, each in matrices.items()
            },
        )
    return lazily(function, new, offset, None if by_position else flat_names(names), meta)
