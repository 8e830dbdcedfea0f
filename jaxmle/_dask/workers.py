"""What runs on a worker: reading a partition, and making an ordinary problem of it."""

import dataclasses
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.sparse

from .._data.design import Design, spread
from .._data.faults import refuse
from .._data.formula import FormulaCoding
from .._data.roles import DataOptions
from .._data.rows import Recipe, Rows, read_rows
from .._data.screening import NoRows
from .._data.sparse import SparseDesign, as_csr
from .._data.table import Table
from .._likelihood.binding import bind
from .._likelihood.compiling import remembered
from .._likelihood.density import row_shapes
from .._likelihood.problem import Problem
from .._model import Model
from .partitions import table_of


@dataclass(frozen=True)
class Plan:
    """All that a worker needs besides rows."""

    model: Model
    recipe: Recipe
    declared: tuple[Any, Any]
    token: str = field(default_factory=lambda: uuid.uuid4().hex)


class View(NamedTuple):
    """How the client's problem has come to differ from the plan's."""

    kernel: Mapping[str, bool] = {}
    constants: Sequence[Any] = ()  # further ones
    mixings: Sequence[Any] = ()  # for each design, None or what to multiply it by
    most: int | None = None  # rows to use


@dataclass(frozen=True)
class Partition:
    rows: Rows | None
    dropped: int = 0
    total: int = 0  # with the rows that are not used

    def __sizeof__(self) -> int:
        """For Dask's accounts of memory."""
        if (rows := self.rows) is None:
            return 0
        stored = [each for design in rows.designs.values() for each, _ in design.pieces()]
        arrays = [*rows.data.values(), *rows.offsets.values(), rows.frequencies, rows.sampling, rows.positions, *stored]
        return sum(
            2 * each.data.nbytes if scipy.sparse.issparse(each) else each.nbytes for each in arrays if each is not None
        )


def require_coded_alone(coding: FormulaCoding, columns: Mapping[Any, Any], design: Design) -> None:
    if not coding.witnessed(columns, design).codes_rows_alone:
        raise ValueError(
            f"A term of {coding.formula.text!r} depends on the other rows, so it would differ from one "
            "partition to the next. Use center(x) or scale(x), or compute that column beforehand."
        )


def require_rows_alone(recipe: Recipe, table: Table, rows: Rows) -> None:
    codings = [(coding, rows.designs[name]) for name, coding in recipe.codings.items()]
    if recipe.computed is not None:
        codings.append((recipe.computed, Design(next(iter(rows.data.values())).reshape(rows.count, -1))))
    for coding, design in codings:
        if isinstance(coding, FormulaCoding) and coding.formula.calls_python:
            columns = {
                name: table[name] if rows.positions is None else table[name][rows.positions]
                for name in coding.variables
            }
            require_coded_alone(coding, columns, design)


def read(part: Mapping[Any, Any], plan: Plan) -> Partition:
    recipe, table = plan.recipe, table_of(part, plan.recipe.roles.variables)
    try:
        rows, own = read_rows(
            plan.model, table, recipe.roles, DataOptions(missing=recipe.missing), refuse, recipe, False
        )
    except NoRows as error:
        return Partition(None, error.dropped)
    require_rows_alone(recipe, table, rows)
    return Partition(rows, own.dropped, len(next(iter(part.values()))))


def problem_of(rows: Rows, plan: Plan, view: View) -> Problem:
    """The log-density is traced once for each worker and fit."""
    shapes, rows = row_shapes(rows.data), rows if view.most is None else rows.take(spread(rows.count, view.most))
    bare = remembered(
        (plan.token, *shapes.items()),
        lambda: bind(plan.model, plan.recipe, rows, shapes, *plan.declared).replace(rows=Rows(0), designs=[]),
    )
    problem = bare.with_rows(rows)
    mixings = view.mixings or [None] * len(problem.designs)
    return problem.replace(
        kernel=bare.kernel.variant(**view.kernel) if view.kernel else bare.kernel,
        constants=[*bare.constants, *view.constants],
        designs=[
            design if own is None else _mixed(design, *own)
            for design, own in zip(problem.designs, mixings, strict=True)
        ],
    )


def _mixed(design: Design, columns: np.ndarray, mixing: np.ndarray) -> Design:
    """`mixing` gives the new `columns` from all the old ones. The others stay as they are."""
    full = design.times(mixing.T).T
    if columns.all():
        return Design(np.ascontiguousarray(full))
    return SparseDesign(full, False, as_csr(design)[:, ~columns], np.argsort(~columns, kind="stable"))


def applied(
    partition: Partition, plan: Plan, view: View, function: Callable[..., Any], arguments: Sequence[Any]
) -> Any:
    return None if partition.rows is None else function(problem_of(partition.rows, plan, view), *arguments)


def share_of(partition: Partition, share: float) -> Rows | None:
    rows = partition.rows
    return rows and rows.take(spread(rows.count, int(np.ceil(share * rows.count))))


def joined(*pieces: Rows | None) -> Partition:
    found = [each for each in pieces if each is not None]

    def design(name: str) -> Design:
        own = [each.designs[name] for each in found]
        if any(isinstance(each, SparseDesign) for each in own):
            return SparseDesign.of(scipy.sparse.vstack([as_csr(each) for each in own]))
        return dataclasses.replace(own[0], matrix=np.concatenate([each.matrix for each in own]))

    arrays = [(list(each.data.values()), dict(each.offsets), each.frequencies, each.sampling) for each in found]
    data, *rest = jax.tree.map(lambda *each: np.concatenate(each), *arrays)
    designs = {name: design(name) for name in found[0].designs}
    return Partition(
        Rows(sum(each.count for each in found), dict(zip(found[0].data, data, strict=True)), designs, *rest)
    )
