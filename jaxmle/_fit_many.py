"""`fit_many`, which wires the stages together for a batch."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ._data.faults import Fault
from ._data.groups import arrange, find_groups, group_sources
from ._data.members import within_fits
from ._data.roles import DataOptions, Roles, assign_roles
from ._data.rows import Recipe, Rows, read_rows
from ._data.stacks import find_stack, read_stack
from ._data.table import Table, is_table
from ._execution.batch import Batch
from ._execution.packing import Grouped, Source, Stacked
from ._execution.penalties import penalized
from ._execution.settings import Settings
from ._execution.several_starts import best_of_starts
from ._likelihood.binding import bind
from ._likelihood.density import row_shapes
from ._likelihood.parameters import as_model
from ._likelihood.per_fit import bind_with_starts
from ._likelihood.problem import Problem
from ._likelihood.starts import given_start
from ._model import get_model
from ._results.fits import Fits
from ._results.messages import FitWarning
from ._threads import numerics, serial_blas
from ._wording import listing


def fit_many(
    model: Any,
    data: Any,
    predictors: Any = None,
    *,
    by: Any = None,
    shared: Any = None,
    params: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
    intercept: bool = True,
    response: Any = None,
    columns: Mapping[str, Any] | None = None,
    freq_weights: Any = None,
    sampling_weights: Any = None,
    offset: Any = None,
    missing: str = "raise",
    penalty: Any = None,
    optimizer: Any = None,
    max_steps: int | None = None,
    starts: int | Sequence[Mapping[str, Any]] | None = None,
    seed: int = 0,
    device: Any = None,
    progress: bool | None = None,
) -> Fits:
    """Fit one model many times, with what a loop of `fit` would give on the same design.

    Levels, the response's coding, transforms and the intercept are settled once, on all the data.
    Arguments that are not listed here are those of `fit`.

    Args:
        data: With `by`, a table. Without, an array or a mapping of arrays, in which axis 0 counts fits
            and axis 1 rows.
        predictors: As in `fit`. Without `by`, a matrix with two axes is common to all fits, and one with
            three holds a matrix for each. Weights and offsets likewise have one axis or two.
        by: A column, a list of columns, or a label for each row. Each group gets a fit.
        shared: Without `by`, a mapping or a table of data that are common to all fits.
        params: As in `fit`. A start may have a leading axis, with one value for each fit.

    Returns:
        `Fits`. Bad data in one fit give it the status "invalid_data". One `FitWarning` counts the fits
        that did not converge.
    """
    options = DataOptions(predictors, intercept, response, columns, freq_weights, sampling_weights, offset, missing)
    settings = Settings(optimizer, max_steps, starts, seed, device, progress)
    with numerics(), serial_blas():
        source, keys, per_fit = _Reader(model, options, params, fixed).read(data, by, shared)
        source.problem = penalized(source.problem, penalty, settings)
        given = given_start(source.problem.layout, source.problem.levels(), per_fit)
        fits = Fits(Batch(source, best_of_starts(source, settings, given), settings, given), keys)
    failed = {status: count for status, count in fits.counts().items() if status != "converged"}
    if failed:
        first = keys[int(np.argmin(fits.converged))]
        warnings.warn(
            f"{sum(failed.values()):,} of {len(fits):,} fits did not converge: "
            f"{', '.join(f'{count:,} {status}' for status, count in failed.items())}. See `status` and "
            f"`message(key)`. The first is {listing([first])}. {fits.message(first)}",
            FitWarning,
            stacklevel=2,
        )
    return fits


class _Reader:
    """From the user's data to a source of fits, their keys, and the starts that differ between them."""

    def __init__(self, model: Any, options: DataOptions, params: Any, fixed: Any) -> None:
        self._given = get_model(model) if isinstance(model, str) else model
        self._model, self._options, self._params, self._fixed = (as_model(model, params, fixed), options, params, fixed)

    def read(self, data: Any, by: Any, shared: Any) -> tuple[Source, pd.Index, dict[str, np.ndarray]]:
        if data is None:
            raise ValueError("`fit_many` needs `data`: a table with `by=`, or arrays with an axis of fits.")
        if by is not None:
            if shared is not None:
                raise ValueError("`shared` goes with stacked arrays. With `by`, make it a column of the table.")
            table = Table(data if is_table(data) else None)
            sources = group_sources(by, table)
            roles = assign_roles(self._model, data, self._options, table, reserved=sources)
            return self._grouped(table, roles, *find_groups(table, sources, self._options.missing))
        stack = find_stack(self._model, data, shared, self._options)
        keys = pd.RangeIndex(stack.fits, name="fit")
        if stack.needs_long_form or self._model.grouping:
            places = np.repeat(np.arange(stack.fits), stack.rows)
            return self._grouped(stack.long_form(), stack.roles, keys, places, stack.rows)
        arrays, common, rows, recipe = read_stack(self._model, stack, self._options)
        problem, starts = self._bound(rows, recipe, stack.fits)
        return Stacked(problem, stack, self._options, arrays, common), keys, starts

    def _grouped(self, table: Table, roles: Roles, keys: pd.Index, places: np.ndarray, stride: int = 0) -> Any:
        faults: list[Fault] = []
        rows, recipe = read_rows(self._model, table, roles, self._options, faults.append)
        if len(places) != recipe.total:
            raise ValueError(f"`by` has {len(places):,} labels, but the data have {recipe.total:,} rows.")
        if self._model.grouping is not None:
            if rows.sampling is not None:
                raise ValueError("With a grouped model, `fit_many` takes no sampling weights. Use `fit` on each.")
            rows, recipe = within_fits(rows, recipe, places)
        problem, starts = self._bound(rows, recipe, len(keys))
        return (
            Grouped(problem.replace(table=table), arrange(rows.positions, places, len(keys), faults), stride),
            keys,
            starts,
        )

    def _bound(self, rows: Rows, recipe: Recipe, fits: int) -> tuple[Problem, dict[str, np.ndarray]]:
        def with_params(params: Mapping[str, Any]) -> Problem:
            model = as_model(self._given, params, self._fixed)
            return bind(model, recipe, rows, row_shapes(rows.data), params, self._fixed)

        return bind_with_starts(with_params, self._given, self._params or {}, fits)
