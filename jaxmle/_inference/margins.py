"""Average marginal effects and contrasts. Each changed column goes through the formulas again."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._data.faults import refuse
from .._data.formula import FormulaCoding
from .._data.lookup import find_factors
from .._data.matrix import MatrixCoding, as_matrix, column_labels
from .._data.rows import Rows
from .._data.screening import design_faults
from .._data.table import CHANGED, Table, numbers
from .._likelihood.problem import Problem
from .._models.composing import response_of
from .._wording import choices, listing, shown
from .prediction import at_limits
from .row_rule import RowRule, Target

_STEP = 2.0**-17  # of a column's spread: central differences then keep about ten digits


class Effect(NamedTuple):
    variable: str
    contrast: str
    values: np.ndarray  # one for each value that the rule gives
    jacobian: np.ndarray


class Margins:
    """`table` holds the user's columns at the rows of `problem`."""

    def __init__(self, problem: Problem, wanted: Target, table: Table, points: Sequence[np.ndarray]) -> None:
        self._problem, self._wanted, self._points, recipe = problem, wanted, points, problem.recipe
        self._codings = {name: coding for name, coding in recipe.codings.items() if name in wanted.parameters}
        given = [name for name in wanted.data if name != response_of(problem.model) and name in recipe.roles.data]
        self._arguments = {name: recipe.roles.data[name] for name in given}
        self._offsets = {name: source for name, source in recipe.roles.offsets.items() if name in wanted.parameters}
        self._places: dict[str, tuple[Any, int | None]] = {}  # the source of each variable, and its column there
        self._levels: dict[str, Any] = {}
        for coding in self._codings.values():
            if isinstance(coding, MatrixCoding):
                labels = column_labels(coding.labels, coding.width)
                self._places |= {
                    self._unused(label, coding.source): (coding.source, at) for at, label in enumerate(labels)
                }
            else:
                self._places |= {name: (name, None) for name in _in_order(coding)}
                factors = find_factors(coding.formula.terms, {name: table[name] for name in coding.variables})
                self._levels |= {name: levels for name, (_, levels) in factors.items()} | dict(coding.levels)
        self._usual = list(self._places)
        for name, source in self._arguments.items():
            shape = problem.rows.data[name].shape
            own = (
                {f"{name}[{at}]": (source, at) for at in range(shape[1])}
                if len(shape) == 2
                else {str(source): (source, None)}
                if len(shape) == 1
                else {}
            )
            self._usual += [] if self._codings else list(own)
            self._places = own | self._places
        self._columns = {source: table[source] for source, _ in self._places.values()}
        for name, design in self._rows(self._columns).designs.items():
            probe = np.cos(np.arange(design.width))[None]
            if not np.allclose(design.times(probe), problem.rows.designs[name].times(probe), rtol=1e-9, atol=1e-12):
                raise ValueError(CHANGED)

    def _unused(self, label: str, source: Any) -> str:
        return label if self._places.get(label, (source,))[0] == source else f"{source}:{label}"

    def _place(self, name: Any) -> tuple[Any, int | None]:
        if name not in self._places:
            raise ValueError(
                f"The prediction does not depend on a variable {listing([name])}. "
                + choices(name, self._places, "variables")
            )
        return self._places[name]

    def _column(self, name: str) -> Any:
        source, at = self._place(name)
        column = self._columns[source] if at is None else as_matrix(self._columns[source], source)[:, at]
        return column.toarray() if hasattr(column, "toarray") else column

    def _set(self, name: str, values: Any) -> dict[Any, Any]:
        (source, at), count = self._place(name), self._problem.rows.count
        if name in self._levels and values not in list(self._levels[name]):
            raise ValueError(
                f"{listing([name])} has no level {shown(values)}. Its levels are {listing(self._levels[name])}."
            )
        if isinstance(own := self._columns[source], pd.Categorical):
            return self._columns | {
                source: pd.Categorical.from_codes(np.full(count, own.categories.get_loc(values)), dtype=own.dtype)
            }
        if np.asarray(values).dtype.kind not in "biuf" or np.shape(values) not in ((), (count,)):
            raise ValueError(f"{listing([name])} takes a number, not {values!r}.")
        if at is None:
            keeps_type = (
                name in self._levels or own.dtype == bool or (own.dtype.kind == "i" and isinstance(values, int))
            )
            return self._columns | {source: np.full(count, values, own.dtype if keeps_type else float)}
        matrix = as_matrix(own, source).astype(float)
        matrix = matrix.tolil() if hasattr(matrix, "tolil") else matrix
        matrix[:, at] = values
        return self._columns | {source: matrix}

    def _rows(self, columns: Mapping[Any, Any]) -> Rows:
        rows = self._problem.rows
        designs = {name: coding.design(columns, rows.count) for name, coding in self._codings.items()}
        for fault in (each for name in designs for each in design_faults(self._codings[name], designs[name])):
            refuse(fault)
        changed = {
            name: numbers(columns[source], source)
            for name, source in self._arguments.items()
            if columns.get(source) is not None and columns[source].dtype == float
        }
        offsets = {name: columns[source].astype(float) for name, source in self._offsets.items() if source in columns}
        whole = {
            name: columns[source].astype(rows.data[name].dtype)
            for name, source in self._arguments.items()
            if source in columns
        }
        return rows.replace(
            designs=designs, data={**rows.data, **whole, **changed}, offsets={**rows.offsets, **offsets}
        )

    def _differences(self, name: str, low: Any, highs: Mapping[str, Any], divisor: Any = 1.0) -> list[Effect]:
        """From `low` to each of the `highs`, by contrast."""
        rows, effects = self._problem.rows, []
        weights = (
            (1.0 if rows.weights is None else rows.weights)
            / (self._problem.total_weight * divisor)
            * np.ones(rows.count)
        )

        def rule_at(values: Any) -> RowRule:
            return RowRule(self._problem, self._wanted, self._rows(self._set(name, values)))

        def gradient(rule: RowRule) -> np.ndarray:
            return rule.total_gradient(rule.slopes(self._points[0]), width, weights)

        first = rule_at(low)
        width = first.at(self._points[0]).size // rows.count
        before = gradient(first)
        for contrast, high in highs.items():
            second = rule_at(high)
            values = at_limits(
                lambda point, rule=second: weights @ (rule.at(point) - first.at(point)).reshape(-1, width), self._points
            )
            effects.append(Effect(name, contrast, values, gradient(second) - before))
        return effects

    def _slope(self, name: str) -> Effect:
        column = numbers(self._column(name), name).astype(float).ravel()
        spread = column.std() or abs(column[0]) or 1.0
        # Logs and roots bend sharply near 0, so the step shrinks there.
        step = _STEP * 2.0 ** np.round(np.log2(np.minimum(column, spread) if column.min() > 0 else spread))
        step = np.maximum(
            step, 2.0**-30 * np.abs(column) if not self._codings or column.std() < 1e-4 * abs(column[0]) else 0
        )
        low, high = column - step, column + step
        try:
            return self._differences(name, low, {"slope": high}, high - low)[0]
        except ValueError:  # a spline or a root may not be defined beyond the data
            low, high = np.maximum(low, column.min()), np.minimum(high, column.max())
            return self._differences(name, low, {"slope": high}, high - low)[0]

    def effects(
        self, variables: Any, at: Mapping[str, Any] | None, contrasts: Mapping[str, Any] | None
    ) -> Iterator[Effect]:
        for label, given in (("at", at), ("contrasts", contrasts)):
            if given is not None and not isinstance(given, Mapping):
                raise ValueError(f"`{label}` must be a dict by variable, not {given!r}.")
        contrasts = contrasts or {}
        usual = list(contrasts) or [
            name
            for name in self._usual
            if name in self._levels or np.ptp(numbers(self._column(name), name).astype(float))
        ]
        names = (
            usual if variables is None else [*([variables] if isinstance(variables, str) else variables), *contrasts]
        )
        if not names:
            raise ValueError("The prediction has no predictors, so it has no marginal effects.")
        for name, value in (at or {}).items():
            self._columns = self._set(name, value)
        for name in dict.fromkeys(names):
            levels = [False, True] if self._column(name).dtype == bool else list(self._levels.get(name, ()))
            if name in contrasts and (isinstance(contrasts[name], str) or np.shape(contrasts[name]) != (2,)):
                raise ValueError(
                    f"The contrast of {listing([name])} must be a pair (from, to), not {contrasts[name]!r}."
                )
            low, *highs = list(contrasts.get(name, levels)) or [None]
            if highs:
                yield from self._differences(name, low, {f"{high} - {low}": high for high in highs})
            elif not levels:
                yield self._slope(name)


def _in_order(coding: FormulaCoding) -> list[str]:
    """A formula's variables, as they come in it."""
    text = " ".join(map(str, coding.formula.terms))
    return sorted(
        coding.variables,
        key=lambda name: found.start() if (found := re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text)) else len(text),
    )
