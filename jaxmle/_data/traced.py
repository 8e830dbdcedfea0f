"""Rows of which some arrays are being traced by JAX, so that only their shapes can be checked at once."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np

from .._model import Model, call
from .._wording import listing
from .design import Design
from .formula import Formula
from .labels import encode, find_labels
from .matrix import MatrixCoding, as_matrix
from .roles import DataOptions, assign_roles
from .rows import Recipe, Rows, learn_design, with_groups
from .screening import Screen, per_row
from .stacks import prepared
from .table import Table, as_column, is_table, numbers


def is_traced(*values: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


class _TracedMatrix(Design):
    def take(self, rows: Any) -> Design:
        return _TracedMatrix(self.matrix[rows], self.intercept)

    def dense(self) -> Any:
        return jnp.pad(self.matrix.astype(float), ((0, 0), (int(self.intercept), 0)), constant_values=1.0)

    def level(self) -> np.ndarray:
        return 1.0 * (np.arange(self.width) < self.intercept)


def _column(values: Any, name: Any) -> Any:
    if is_traced(values) and not jnp.ndim(values := jnp.asarray(values)):
        raise ValueError(f"{listing([name])} must hold one value per row, but it is a single number.")
    return values if is_traced(values) else as_column(values, name)


def read_traced(model: Model, data: Any, options: DataOptions, labels: int | None) -> tuple[Rows, Recipe, Any]:
    """Also whether the values are sound. `labels` is how many a traced response of labels can have."""
    table = Table(data if is_table(data) else None, convert=_column)
    roles = assign_roles(model, data, options, table)
    screen = Screen(table, roles.variables, "raise", lambda _: None)
    columns, count, response, coded = screen.columns, screen.count, next(iter(model.data_arguments)), None
    if any(isinstance(source, Formula) for source in roles.data.values()):
        raise ValueError("`solve` takes the response as an array, not as a formula.")
    given = {name: columns[source] for name, source in roles.data.items()}
    given[response] = given[response][:, 0] if given[response].shape[1:] == (1,) else given[response]
    if model.labels and not is_traced(given[response]):
        given[response] = encode(given[response], coded := find_labels(given[response], model.labels, response))
    elif model.labels:
        if model.labels != "binary" and labels is None:
            raise ValueError("A traced response cannot show its labels. Code them as 0, 1, ..., and pass `labels=`.")
        coded = tuple(range(labels or 2))
    given = prepared(model, {name: numbers(each, name) for name, each in given.items()})
    codings, designs = {}, {}
    for name, source in roles.predictors.items():
        if not is_traced([columns[each] for each in source.variables]):
            codings[name], designs[name] = learn_design(model, name, source, columns, count, options.intercept)
        elif isinstance(source, Formula):
            raise ValueError(f"A formula cannot read traced arrays. Pass the predictors of `{name}` as a matrix.")
        else:
            matrix = as_matrix(columns[source.source], source.source)
            intercept = options.intercept and getattr(model.spaces[name], "intercept", True)
            codings[name] = MatrixCoding(source.source, source.labels, matrix.shape[1], intercept)
            designs[name] = _TracedMatrix(matrix, intercept)
    offsets = {name: _per_row(columns, source) for name, source in roles.offsets.items()}
    rows, keys = Rows(count, given, designs, offsets, _per_row(columns, roles.frequencies)), None
    if model.grouping is not None:
        if is_traced([columns[name] for name in (*roles.groups, roles.order) if name is not None]):
            raise ValueError("The groups and their order set the shapes of arrays, so they cannot be traced.")
        rows, keys = with_groups(rows, roles, table)
    return rows, Recipe(roles, codings, coded, total=count, keys=keys), _sound(model, rows, coded)


def _per_row(columns: Mapping[Any, Any], name: Any) -> Any:
    return None if name is None else per_row(columns[name], name)


def _sound(model: Model, rows: Rows, labels: Any) -> Any:
    arrays = [each for name, each in rows.data.items() if name not in model.infinite]
    arrays += [*(design.matrix for design in rows.designs.values()), *rows.offsets.values()]
    checks = [jnp.isfinite(each).all() for each in arrays]
    if rows.frequencies is not None:
        checks += [(rows.frequencies >= 0).all(), jnp.isfinite(1 / rows.frequencies.sum())]
    if labels is not None:
        checks.append(jnp.isin(next(iter(rows.data.values())), np.arange(len(labels))).all())
    if model.support is not None:
        checks.append(jnp.all(call(model.support.test, rows.data)))
    return jnp.stack(checks).all()
