"""Formulas, built by formulaic, behind the checks that it leaves out."""

import ast
import builtins
import copy
import functools
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from .._wording import listing
from .design import Design
from .lookup import MANY_LEVELS, can_look_up, combinations, find_factors, look_up
from .sparse import SparseDesign
from .table import Column, holds_dates, numbers, widened

MAX_LEVELS = 10_000
_MANY_ROWS = 20_000


@dataclass(frozen=True)
class Formula:
    """A parsed formula. `left` is a column's name, a `Formula` that computes the response, or None."""

    text: str
    terms: Any
    variables: tuple[str, ...]  # the columns that the terms read
    left: Any = None

    def __str__(self) -> str:
        return " + ".join(map(str, self.terms))

    @property
    def bare_variables(self) -> set[str]:
        """The columns that appear outside any function."""
        return {each.expr for term in self.terms for each in term.factors if each.eval_method.value == "lookup"}

    @property
    def calls_python(self) -> bool:
        return any(each.eval_method.value == "python" for term in self.terms for each in term.factors)


def parse(text: str, available: Sequence[Any], columns: Sequence[Any] | None = None) -> Formula:
    """`available` are the columns that a dot stands for, if those are not all the `columns`."""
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
    if not len(right):
        raise ValueError(f"The formula {text!r} has no terms. Write `~ 1` for a constant, or use `fixed`.")
    columns = available if columns is None else columns
    response: Any = None if left is None else Formula(text, left, _variables(left, columns))
    if left is not None and len(left) == 1 and len(left[0].factors) == 1 and not response.calls_python:
        response = left[0].factors[0].expr
    formula = Formula(text, right, _variables(right, columns), response)
    if isinstance(response, str) and response in formula.bare_variables:
        raise ValueError(f"{listing([response])} is on both sides of {text!r}. Take it off the right side.")
    return formula


def _variables(terms: Any, columns: Sequence[Any]) -> tuple[str, ...]:
    """formulaic's own list misses the x of center(x), columns named like a transform, and names with a dot."""
    found = set()
    for factor in (each for term in terms for each in term.factors):
        if factor.eval_method.value == "lookup":
            found.add(factor.expr)
        elif factor.eval_method.value == "python":
            found |= _read_by(factor.expr, columns)
    return tuple(sorted(found))


def _read_by(expression: str, columns: Sequence[Any]) -> set[str]:
    from formulaic.transforms import TRANSFORMS

    # Text in quotes stays as it is; a name in backticks becomes Q("name").
    pattern = r"""('[^']*'|"[^"]*")|`([^`]*)`"""
    code = re.sub(pattern, lambda match: match[1] or f"Q({match[2]!r})", expression)
    nodes = list(ast.walk(ast.parse(code.strip(), mode="eval")))
    calls = {node.func: node.args for node in nodes if isinstance(node, ast.Call)}
    found, local = set(), {node.arg for node in nodes if isinstance(node, ast.arg)}
    for node in (node for node in nodes if isinstance(node, ast.Name)):
        if node in calls:
            if node.id == "offset":
                raise ValueError(f"A formula cannot hold {listing([expression])}. Pass `offset=` to `fit` instead.")
            if node.id == "Q":
                found |= {each.value for each in calls[node] if isinstance(each, ast.Constant)}
        elif isinstance(node.ctx, ast.Store):
            local.add(node.id)
        elif node.id in columns or not (node.id in TRANSFORMS or hasattr(builtins, node.id)):
            found.add(node.id)
    return found - local


@dataclass(frozen=True)
class FormulaCoding:
    """What a formula learned from the data: its levels, its transforms' state and its columns."""

    formula: Formula
    spec: Any
    levels: Mapping[str, pd.Index]
    drops_intercept: bool
    names: tuple[str, ...]
    witnesses: Sequence[tuple[Mapping[str, Column], Design]] = ()  # single rows of the data, and how they were coded
    needs_other_rows: bool = False  # as witnesses once showed

    @property
    def variables(self) -> list[str]:
        return list(self.formula.variables)

    def design(self, columns: Mapping[str, Column], count: int) -> Design:
        """The design of new rows."""
        if not self.codes_rows_alone:
            raise ValueError(
                f"A term of {self.formula.text!r} depends on the other rows, so new rows cannot be coded "
                "as the fit's were. Use center(x) or scale(x), or compute that column beforehand."
            )
        return self._build(columns, count)

    @functools.cached_property
    def codes_rows_alone(self) -> bool:
        pairs = ((self._build(row, 1).dense(), coded.dense()) for row, coded in self.witnesses)
        return not self.needs_other_rows and all(
            np.allclose(*each, rtol=1e-9, atol=1e-12, equal_nan=True) for each in pairs
        )

    def witnessed(self, columns: Mapping[str, Column], design: Design) -> "FormulaCoding":
        # Three, since a row that holds a column's maximum or mean cannot show that a term reads it.
        count = len(design.matrix)
        picks = [[0], [count // 2], [count - 1]] if self.formula.calls_python else []
        return replace(
            self, witnesses=[({name: each[at] for name, each in columns.items()}, design.take(at)) for at in picks]
        )

    def without_rows(self) -> "FormulaCoding":
        return replace(self, witnesses=(), needs_other_rows=not self.codes_rows_alone)

    def _build(self, columns: Mapping[str, Column], count: int) -> Design:
        known = {name: self._as_learned(columns[name], name) for name in self.variables}
        spec, design = _design(self.spec, self.formula, known, count)
        if tuple(spec.column_names[self.drops_intercept :]) != self.names:
            raise ValueError(f"The formula {self.formula.text!r} gives other columns for these rows than in the fit.")
        return design.without_first() if self.drops_intercept else design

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
    formula: Formula,
    columns: Mapping[str, Column],
    count: int,
    *,
    intercept: bool = True,
    state: Any = None,
    total: int | None = None,
) -> tuple[FormulaCoding, Design]:
    """Build the design, and remember how. Without `intercept`, it is built with one that is then dropped.

    If these rows only stand for a `total`, `state` is what the transforms learned from all of them.
    """
    from formulaic import ModelSpec

    columns = {name: _as_factor(columns[name], name, formula, total or count) for name in formula.variables}
    source = ModelSpec(formula=formula.terms, transform_state=copy.deepcopy(state)) if state else formula.terms
    spec, design = _design(source, formula, columns, count)
    drops = not intercept and spec.column_names[:1] == ("Intercept",)
    levels = {
        name: column.categories
        for name, column in columns.items()
        if isinstance(column, pd.Categorical) and not holds_dates(column)
    }
    design = design.without_first() if drops else design
    coding = FormulaCoding(formula, spec, levels, drops, tuple(spec.column_names[drops:]))
    return coding.witnessed(columns, design), design


def _as_factor(column: Column, name: str, formula: Formula, rows: int) -> Column:
    """Drops unused levels, and refuses labels that were hardly meant as a factor."""
    if not isinstance(column, pd.Categorical):
        return column
    if len(pd.unique(column.codes[:100_000])) < len(column.categories):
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
        if len(levels) > max(50, 0.9 * rows):
            raise ValueError(
                f"{listing([name])} has {len(levels):,} levels in {rows:,} rows, like an ID. "
                "Leave it out of the formula."
            )
    return column


def _design(source: Any, formula: Formula, columns: Mapping[str, Column], count: int) -> tuple[Any, Design]:
    """The model spec and the design. `source` is the formula's terms, or a spec learned before."""
    series = {name: _series(column, name, formula) for name, column in columns.items()}
    factors = find_factors(formula.terms, series)
    widest = max(formula.terms, key=lambda term: combinations(term, factors))
    if (width := combinations(widest, factors)) > MAX_LEVELS:
        raise ValueError(
            f"The term {listing([widest])} has {width:,} levels, and the limit is {MAX_LEVELS:,}. "
            "If it is an ID, leave it out; if it is a measurement, pass it as numbers, without C()."
        )
    build = functools.partial(_matrix, source, formula)
    if (count > _MANY_ROWS or width > MANY_LEVELS) and can_look_up(formula.terms, series, factors):
        return look_up(formula.terms, series, factors, count, build)
    matrix = build(series, count, "sparse" if width > MANY_LEVELS else "numpy")
    design = SparseDesign.of(matrix.__wrapped__) if width > MANY_LEVELS else Design(np.asarray(matrix, dtype=float))
    return matrix.model_spec, design


def _matrix(source: Any, formula: Formula, series: Mapping[str, Any], count: int, output: str) -> Any:
    from formulaic.errors import DataMismatchWarning, FormulaicError

    frame = pd.DataFrame(series, pd.RangeIndex(count), copy=False)
    build = functools.partial(source.get_model_matrix, frame, context={}, output=output)
    try:
        with warnings.catch_warnings() if formula.calls_python else nullcontext():
            if not formula.calls_python:
                return build(na_action="ignore")
            # Otherwise C(x) codes a level that it does not know as the baseline.
            warnings.simplefilter("error", DataMismatchWarning)
            matrix = build(na_action="drop")
            if matrix.shape[0] == count:
                return matrix
            return _with_holes(build) if output == "numpy" else build(na_action="raise")
    except DataMismatchWarning as warning:
        found = str(warning).partition("): ")[2].partition("}")[0].lstrip("{")
        raise ValueError(f"A factor of {formula.text!r} holds {found}, which is not among its levels.") from None
    except (FormulaicError, TypeError) as error:
        raise ValueError(f"The formula {formula.text!r} cannot be evaluated. {error}") from None


def _with_holes(build: Any) -> Any:
    """The matrix, with NaN wherever a transform gives no value. formulaic codes such a label as the baseline."""
    from formulaic import ModelMatrix

    spec = (matrix := build(na_action="ignore")).model_spec
    values = np.array(matrix, dtype=float)
    for term, columns in spec.term_slices.items():
        holes: set[int] = set()
        alone = spec.subset([term]).update(na_action="drop")
        alone.get_model_matrix(*build.args, context={}, drop_rows=holes)
        values[sorted(holes), columns] = np.nan
    return ModelMatrix(values, spec)


def frame_of(formula: Formula, columns: Mapping[str, Column]) -> pd.DataFrame:
    return pd.DataFrame({name: _series(columns[name], name, formula) for name in formula.variables}, copy=False)


def _series(column: Column, name: str, formula: Formula) -> Any:
    if isinstance(column, pd.Categorical):
        return np.asarray(column) if holds_dates(column) else column
    column = numbers(column, name)
    if column.size != len(column):
        raise ValueError(
            f"{listing([name])} has shape {column.shape}, but a formula takes one value per row. "
            "Pass a matrix as `predictors` instead."
        )
    # Powers and products of integers overflow silently. Inside C() they stay, so that levels read 2, not 2.0.
    as_levels = any("C(" in each.expr and name in each.expr for term in formula.terms for each in term.factors)
    column = widened(column.ravel())
    return column.astype(float) if column.dtype.kind == "i" and not as_levels else column
