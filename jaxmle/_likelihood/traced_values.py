"""Starts and fixed values that JAX is tracing. A problem is bound with stand-ins, and they are put in afterwards."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._data.traced import is_traced
from .._spaces import Space
from .._wording import listing
from .grouped import GroupedProblem
from .parameters import Unknown
from .problem import Problem
from .starts import default_start, first_finite, given_start, guessed_starts, level_of


def split_traced(given: Mapping[str, Any] | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """`params` or `fixed` with stand-ins, and the entries that they stand for."""

    def value(leaf: Any) -> Any:
        return leaf.start if isinstance(leaf, Space) else leaf

    def stand_in(leaf: Any) -> Any:
        unknown = np.zeros(jnp.shape(value(leaf))).view(Unknown) if is_traced(value(leaf)) else None
        return leaf if unknown is None else leaf.replace(start=unknown) if isinstance(leaf, Space) else unknown

    values = {name: jax.tree.map(value, each) for name, each in (given or {}).items()}
    traced = {name: each for name, each in values.items() if is_traced(each)}
    return {
        name: jax.tree.map(stand_in, each) if name in traced else each for name, each in (given or {}).items()
    }, traced


def with_traced(problem: Problem, point: Any, values: Mapping[str, Any]) -> tuple[Any, list[Any]]:
    """`point` and the problem's constants, with the `values` in their places."""
    layout, constants = problem.layout, list(problem.constants)
    if values and problem.pieces and not isinstance(problem, GroupedProblem):
        raise ValueError(f"A joint likelihood cannot take a traced value of {listing(values)}.")
    held = [part for part in layout.parts if part.is_constant]
    for part in layout.parts if values else ():
        own = [each for each in layout.parts if each.parameter == part.parameter]
        value = (
            layout.trees[part.parameter].arrays(values[part.parameter])[own.index(part)]
            if part.parameter in values
            else None
        )
        entries = {
            at: values[name] for at, name in enumerate(part.names()) if name in values and name != part.parameter
        }
        if part.is_constant:
            whole = jnp.broadcast_to(jnp.asarray(part.pinned if value is None else value, float), part.shape)
            for at, each in entries.items():
                whole = whole.ravel().at[at].set(each).reshape(part.shape)
            constants[held.index(part)] = whole
            continue
        place, point = layout.coordinates[part], jnp.asarray(point)
        if value is not None and part.columns is not None and jnp.shape(value) == part.shape:
            point = point.at[place].set(jnp.ravel(value))
        elif value is not None:
            value = jnp.broadcast_to(jnp.asarray(value, float), part.space.value_shape)
            point = point.at[place].set(level_of(layout, part, value, problem.levels(), jnp))
        for at, each in entries.items():
            point = point.at[place.start + at].set(part.space.unconstrain(each) if part.is_linked else each)
    return point, constants


def traced_starts(problem: Problem) -> Any:
    """`Problem.starts` for rows that are traced."""
    layout, levels = problem.layout, problem.levels()
    data, offsets = jax.tree.map(jnp.asarray, jax.lax.stop_gradient((dict(problem.rows.data), problem.offsets)))
    guessed = guessed_starts(problem.model, layout, data, offsets, levels, jnp)
    with jax.core.eval_context():  # pyright: ignore[reportAttributeAccessIssue]
        given, default = given_start(layout, levels), default_start(layout, levels)
    return first_finite(given, guessed, default, jnp)
