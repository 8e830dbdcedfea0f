"""Designs of many rows or many levels. formulaic codes each combination of levels once, and rows look it up."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from .._threads import in_spans
from .design import Design
from .sparse import SparseDesign

MANY_LEVELS = 32  # a term with more columns is kept sparse

Factors = Mapping[str, tuple[np.ndarray, Any]]  # each row's code, and the levels


def factor_column(factor: Any) -> str | None:
    """The column of a factor that is just `name` or `C(name, ...)`."""
    if factor.eval_method.value == "lookup":
        return factor.expr
    found = re.match(r"C\((?:`([^`]*)`|([\w.]+))(?:,.*)?\)$", factor.expr)
    return found and (found[1] or found[2])


def find_factors(terms: Any, series: Mapping[str, Any]) -> Factors:
    """The columns that enter as labels."""
    factors = {}
    for factor in (each for term in terms for each in term.factors):
        name = factor_column(factor)
        if name is not None and name in series and name not in factors:
            column = series[name]
            if isinstance(column, pd.Categorical):
                factors[name] = column.codes, pd.Categorical(column.categories, dtype=column.dtype)
            elif factor.expr != name:
                factors[name] = pd.factorize(column, sort=True)
    return factors


def combinations(term: Any, factors: Factors) -> int:
    return math.prod(len(factors[name][1]) for name in _among(term, factors))


def _among(term: Any, names: Any) -> tuple[str, ...]:
    return tuple(name for name in map(factor_column, term.factors) if name is not None and name in names)


def can_look_up(terms: Any, series: Mapping[str, Any], factors: Factors) -> bool:
    """Whether every column of the design is a function of levels, times some plain numeric columns."""

    def is_plain(factor: Any) -> bool:
        name = factor_column(factor)
        if name is None or name not in series:
            return factor.eval_method.value == "literal"
        is_number = factor.expr == name and not isinstance(series[name], pd.Categorical)
        return is_number != (name in factors)

    return all(is_plain(factor) for term in terms for factor in term.factors)


def look_up(
    terms: Any, series: Mapping[str, Any], factors: Factors, count: int, build: Callable[[Any, int, str], Any]
) -> tuple[Any, Design]:
    """The model spec and the design. `build(series, count, output)` is formulaic's matrix of those columns."""
    sizes = {_among(term, factors): combinations(term, factors) for term in terms}
    firsts = dict(zip(sizes, np.cumsum([0, *sizes.values()]), strict=False))
    total = sum(sizes.values())
    grid: dict[str, Any] = {name: np.zeros(total, int) if name in factors else np.ones(total) for name in series}
    places = {}
    for names, size in sizes.items():
        shape = [len(factors[name][1]) for name in names]
        for name, codes in zip(names, np.indices(shape).reshape(len(names), size), strict=True):
            grid[name][firsts[names] : firsts[names] + size] = codes
        codes = [factors[name][0] for name in names]
        places[names] = codes[0] if len(names) == 1 else np.ravel_multi_index(codes, shape) if names else None
    coded = build(
        {name: factors[name][1][each] if name in factors else each for name, each in grid.items()},
        total,
        "numpy" if total <= 1500 else "sparse",
    )
    table, full, sparse = scipy.sparse.csr_array(coded.__wrapped__, dtype=float), [], []
    for term, columns in coded.model_spec.term_slices.items():
        names = _among(term, factors)
        own = table[firsts[names] : firsts[names] + sizes[names]][:, columns]
        numbers = [series[name] for name in _among(term, series) if name not in factors]
        if own.shape[1] > MANY_LEVELS and own.nnz < own.shape[0] * own.shape[1] / 4:
            rows = own[places[names]]
            rows.data *= np.repeat(math.prod(numbers), np.diff(rows.indptr)) if numbers else 1.0
            sparse.append((columns, rows))
        else:
            full += [(at, each, places[names], numbers) for at, each in enumerate(own.T.toarray(), columns.start)]
    matrix = np.empty((count, len(full)))

    def fill(rows: slice) -> None:
        for j, (_, values, place, numbers) in enumerate(full):
            values = values[0] if place is None else values.take(place[rows])
            matrix[rows, j] = math.prod((each[rows] for each in numbers), start=values)

    in_spans(fill, count, 2 * len(full))
    if not sparse:
        return coded.model_spec, Design(matrix)
    order = np.array(
        [at for at, *_ in full] + [at for columns, _ in sparse for at in range(columns.start, columns.stop)]
    )
    rest = sparse[0][1] if len(sparse) == 1 else scipy.sparse.hstack([rows for _, rows in sparse], format="csr")
    return coded.model_spec, SparseDesign(matrix, False, rest, order)
