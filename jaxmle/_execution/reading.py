"""The arguments of `fit_many`: from the user's data to a source of fits, and on to a solved batch."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .._data.faults import Fault
from .._data.groups import arrange, find_groups, group_sources
from .._data.members import within_fits
from .._data.roles import DataOptions, Roles, assign_roles
from .._data.rows import Recipe, Rows, read_rows
from .._data.stacks import find_stack, read_stack
from .._data.table import Table, is_table
from .._likelihood.binding import bind
from .._likelihood.density import row_shapes
from .._likelihood.parameters import as_model
from .._likelihood.per_fit import bind_with_starts
from .._likelihood.problem import Problem
from .._likelihood.starts import given_start
from .._model import Model
from .batch import Batch
from .packing import Grouped, Source, Stacked
from .penalties import penalized
from .settings import Settings
from .several_starts import best_of_starts

Read = tuple[Source, pd.Index, dict[str, np.ndarray]]  # the fits, their keys, and the starts that differ between them


@dataclass(frozen=True)
class Job:
    """All but the data."""

    given: Any  # the model, as the user gave it
    options: DataOptions
    params: Any
    fixed: Any
    penalty: Any
    settings: Settings

    @functools.cached_property
    def model(self) -> Model:
        return as_model(self.given, self.params, self.fixed)

    def read(self, data: Any, by: Any, shared: Any) -> Read:
        model = self.model
        if data is None:
            raise ValueError("`fit_many` needs `data`: a table with `by=`, or arrays with an axis of fits.")
        if by is not None:
            if shared is not None:
                raise ValueError("`shared` goes with stacked arrays. With `by`, make it a column of the table.")
            table = Table(data if is_table(data) else None)
            sources = group_sources(by, table)
            return self.read_groups(table, assign_roles(model, data, self.options, table, reserved=sources), sources)
        stack = find_stack(model, data, shared, self.options)
        keys = pd.RangeIndex(stack.fits, name="fit")
        if stack.needs_long_form or model.grouping:
            places = np.repeat(np.arange(stack.fits), stack.rows)
            return self._grouped(stack.long_form(), stack.roles, keys, places, stack.rows, None)
        arrays, common, rows, recipe = read_stack(model, stack, self.options)
        problem, starts = self._bound(rows, recipe, stack.fits)
        return Stacked(problem, stack, self.options, arrays, common), keys, starts

    def read_groups(self, table: Table, roles: Roles, by: list[Any], settled: Recipe | None = None) -> Read:
        """With a `settled` recipe, the table holds only some of the groups."""
        return self._grouped(table, roles, *find_groups(table, by, self.options.missing), 0, settled)

    def _grouped(
        self, table: Table, roles: Roles, keys: pd.Index, places: np.ndarray, stride: int, settled: Recipe | None
    ) -> Read:
        faults: list[Fault] = []
        rows, recipe = read_rows(self.model, table, roles, self.options, faults.append, settled, settled is None)
        if len(places) != recipe.total:
            raise ValueError(f"`by` has {len(places):,} labels, but the data have {recipe.total:,} rows.")
        if self.model.grouping is not None:
            if rows.sampling is not None:
                raise ValueError("With a grouped model, `fit_many` takes no sampling weights. Use `fit` on each.")
            rows, recipe = within_fits(rows, recipe, places)
        problem, starts = self._bound(rows, recipe, -1 if settled else len(keys))
        groups = arrange(rows.positions, places, len(keys), faults)
        return Grouped(problem.replace(table=table), groups, stride), keys, starts

    def _bound(self, rows: Rows, recipe: Recipe, fits: int) -> tuple[Problem, dict[str, np.ndarray]]:
        def with_params(params: Mapping[str, Any]) -> Problem:
            return bind(
                as_model(self.given, params, self.fixed), recipe, rows, row_shapes(rows.data), params, self.fixed
            )

        return bind_with_starts(with_params, self.given, self.params or {}, fits)

    def solve(self, source: Source, per_fit: Mapping[str, np.ndarray]) -> Batch:
        source.problem = penalized(source.problem, self.penalty, self.settings)
        given = given_start(source.problem.layout, source.problem.levels(), per_fit)
        return Batch(source, best_of_starts(source, self.settings, given), self.settings, given)
