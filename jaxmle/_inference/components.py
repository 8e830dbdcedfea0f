"""Interchangeable components, such as a mixture's, in the order that the model asks for."""

import numpy as np

from .._data.design import spread
from .._likelihood.problem import Problem
from .prediction import predict
from .row_rule import target_of

_ROWS = 16  # over which the keys of components with predictors are averaged


def entry_order(problem: Problem, points: np.ndarray) -> np.ndarray | None:
    """For (fits, size) points, the order to take each fit's entries in; None if they stay as they are."""
    model, layout = problem.model, problem.layout
    if model.sort_by is None or any(part.pinned is not None for part in layout.parts):
        return None
    if not problem.holds_rows:
        return problem.sample(_ROWS).gathered(entry_order, points)[0]
    index = spread(problem.rows.count, _ROWS if layout.terms else 1)
    rows, owner = problem.rows.take(np.tile(index, len(points))), np.repeat(np.arange(len(points)), len(index))
    keys = predict(problem, target_of(model, model.sort_by), rows, (points, 0 * points, 0 * points), owner)
    ranks = np.argsort(np.nanmean(keys.reshape(len(points), len(index), -1), axis=1), axis=1, kind="stable")
    order = np.tile(np.arange(len(layout.entry_names)), (len(points), 1))
    for part in (part for part in layout.moving if part.space.value_shape[:1] == ranks.shape[1:]):
        entries = layout.entries[part]
        order[:, entries] = (
            np.arange(entries.start, entries.stop).reshape(ranks.shape[1], -1)[ranks].reshape(len(points), -1)
        )
    return order
