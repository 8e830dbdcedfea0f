"""Formulas, built by formulaic, behind the checks that it leaves out."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .._wording import listing
from .design import Design
from .table import Column, holds_dates, numbers, widened

MAX_LEVELS = 5_000


@dataclass(frozen=True)
class Formula:
    """A parsed formula. `left` is a column's name, a `Formula` that computes the response, or None."""

    text: str
    terms: Any
    left: Any = None

    @property
    def variables(self) -> list[str]:
        return sorted(map(str, self.terms.required_variables))

    @property
    def bare_variables(self) -> set[str]:
        """The columns that appear outside any function."""
        return {each.expr for term in self.terms for each in term.factors if each.eval_method.value == "lookup"}

    @property
    def calls_python(self) -> bool:
        return any(each.eval_method.value == "python" for term in self.terms for each in term.factors)


def parse(text: str, available: Sequence[Any]) -> Formula:
    """`available` are the columns that a dot stands for."""
    # Imported on first use: formulaic takes a third of a second to load.
    import formulaic
    from formulaic.parser.algos.tokenize import tokenize

    try:
        tokens = list(tokenize(text))
        context = {"__formulaic_variables_available__": [name for name in available if isinstance(name, str)]}
        parsed: Any = formulaic.Formula(text, _context=context)  # pyright: ignore[reportAbstractUsage]
    except (formulaic.errors.FormulaicError, SyntaxError) as error:  # pyright: ignore
        reason = str(error).splitlines()[0]
        raise ValueError(f"The formula {text!r} cannot be read. {reason}") from None
    for base, operator, power in zip(tokens, tokens[1:], tokens[2:], strict=False):
        if operator.token in ("**", "^") and base.token not in (")", "."):
            raise ValueError(
                f"In a formula, {base}{operator}{power} means just {base}. For a power, write I({base}**{power})."
            )
    left, right = getattr(parsed, "lhs", None), getattr(parsed, "rhs", parsed)
    if not isinstance(right, formulaic.SimpleFormula) or isinstance(left, tuple):
        raise ValueError(f"The formula {text!r} has a `|`. Give each parameter a formula of its own, in a dict.")
    if left is None:
        return Formula(text, right)
    response = Formula(text, left)
    plain = len(left) == 1 and len(left[0].factors) == 1 and not response.calls_python
    return Formula(text, right, left[0].factors[0].expr if plain else response)


@dataclass(frozen=True)
class FormulaCoding:
    """What a formula learned from the data: its levels, its transforms' state and its columns."""

    formula: Formula
    spec: Any
    levels: Mapping[str, pd.Index]
    drops_intercept: bool
    witness: tuple[Mapping[str, Column], Design] | None  # one row of the data, and how it was coded

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.spec.column_names[self.drops_intercept :])

    @property
    def variables(self) -> list[str]:
        return self.formula.variables

    def design(self, columns: Mapping[str, Column], count: int) -> Design:
        """The design of new rows."""
        if self.witness is not None:
            alone = self._build(self.witness[0], 1).dense()
            if not np.allclose(alone, self.witness[1].dense(), rtol=1e-9, atol=1e-12, equal_nan=True):
                raise ValueError(
                    f"A term of {self.formula.text!r} depends on the other rows, so new rows cannot be coded "
                    "as the fit's were. Use center(x) or scale(x), or compute that column beforehand."
                )
        return self._build(columns, count)

    def _build(self, columns: Mapping[str, Column], count: int) -> Design:
        known = {name: self._as_learned(columns[name], name) for name in self.variables}
        return _design(_matrix(self.spec, self.formula, known, count), self.drops_intercept)

    def _as_learned(self, column: Column, name: str) -> Column:
        if name not in self.levels:
            return column if holds_dates(column) else numbers(column, name)
        column = pd.Categorical(column).remove_unused_categories()
        unseen = [level for level in column.categories if level not in self.levels[name]]
        if unseen:
            raise ValueError(
                f"{listing([name])} holds {listing(unseen)}, which the fit never saw. "
                f"Its levels are {listing(self.levels[name])}."
            )
        return column.set_categories(self.levels[name])


def learn(
    formula: Formula, columns: Mapping[str, Column], count: int, *, intercept: bool = True
) -> tuple[FormulaCoding, Design]:
    """Build the design, and remember how. Without `intercept`, it is built with one that is then dropped."""
    columns = {name: _as_factor(columns[name], name, formula) for name in formula.variables}
    matrix = _matrix(formula.terms, formula, columns, count)
    spec = matrix.model_spec
    drops = not intercept and spec.column_names[:1] == ("Intercept",)
    levels = {
        name: column.categories
        for name, column in columns.items()
        if isinstance(column, pd.Categorical) and not holds_dates(column)
    }
    design, last = _design(matrix, drops), [count - 1]
    witness = {name: column[last] for name, column in columns.items()}, design.take(last)
    return FormulaCoding(formula, spec, levels, drops, witness if formula.calls_python else None), design


def _as_factor(column: Column, name: str, formula: Formula) -> Column:
    """Drops unused levels, and refuses labels that were hardly meant as a factor."""
    if not isinstance(column, pd.Categorical):
        return column
    if not np.bincount(column.codes, minlength=len(column.categories)).all():
        column = column.remove_unused_categories()
    levels = column.categories
    if name in formula.bare_variables:
        if holds_dates(column):
            numbers(column, name)
        as_text = len(levels) > 10 and levels.inferred_type == "string"
        if as_text and np.mean(pd.notna(pd.to_numeric(levels, errors="coerce"))) > 0.8:
            raise ValueError(
                f"{listing([name])} holds numbers stored as text, which would become {len(levels):,} levels. "
                f"Convert it to numbers, or write C({name}) if it is a factor."
            )
        if len(levels) > max(50, 0.9 * len(column)):
            raise ValueError(
                f"{listing([name])} has {len(levels):,} levels in {len(column):,} rows, like an ID. "
                "Leave it out of the formula."
            )
    return column


def _matrix(source: Any, formula: Formula, columns: Mapping[str, Column], count: int) -> Any:
    from formulaic.errors import DataMismatchWarning, FormulaicError

    frame = pd.DataFrame(
        {name: _series(column, name) for name, column in columns.items()}, pd.RangeIndex(count), copy=False
    )
    try:
        with warnings.catch_warnings() if formula.calls_python else nullcontext():
            if formula.calls_python:
                # Otherwise C(x) codes a level that it does not know as the baseline.
                warnings.simplefilter("error", DataMismatchWarning)
            return source.get_model_matrix(frame, context={}, output="numpy", na_action="ignore")
    except DataMismatchWarning as warning:
        found = str(warning).partition("): ")[2].partition("}")[0].lstrip("{")
        raise ValueError(f"A factor of {formula.text!r} holds {found}, which is not among its levels.") from None
    except FormulaicError as error:
        raise ValueError(f"The formula {formula.text!r} cannot be evaluated. {error}") from None


def _series(column: Column, name: str) -> Any:
    if isinstance(column, pd.Categorical):
        return np.asarray(column) if holds_dates(column) else column
    column = numbers(column, name)
    if column.size != len(column):
        raise ValueError(
            f"{listing([name])} has shape {column.shape}, but a formula takes one value per row. "
            "Pass a matrix as `predictors` instead."
        )
    return widened(column.ravel())


def _design(matrix: Any, drops_intercept: bool) -> Design:
    return Design(np.asarray(matrix, dtype=float)[:, drops_intercept:])
