"""A log-density with its kinks rounded off: those of abs, maximum, minimum and where, in the rows."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp

from .program import Program, apply

DATA, PARAMETERS = 1, 2  # what a value depends on, as bits

_SIGNS = {"gt": 1, "ge": 1, "lt": -1, "le": -1}


class _Soft(NamedTuple):
    """A comparison, with how true it is."""

    hard: Any
    share: Callable[[], Any]


def smoothed(program: Program, values: Sequence[Any], marks: Sequence[int], widths: Any) -> tuple[Any, list[Any]]:
    """The output, and for each kink how far the row is from it. Kink k is rounded over `widths[k]`, if given."""
    distances = []

    def rounded(gap: Any) -> Any:
        distances.append(jnp.abs(gap).ravel())
        return jnp.abs(gap) if widths is None else jnp.sqrt(gap**2 + widths[len(distances) - 1] ** 2)

    def visit(equation: Any, given: list[Any], marks: list[int]) -> list[Any]:
        name, inputs = equation.primitive.name, [each.hard if isinstance(each, _Soft) else each for each in given]
        results = apply(equation, inputs)
        is_float = jnp.issubdtype(equation.outvars[0].aval.dtype, jnp.floating)
        if given and isinstance(given[0], _Soft):
            if name == "convert_element_type" and is_float:
                return [given[0].share()]
            if name == "select_n" and is_float:
                finite = jnp.isfinite(inputs[2] - inputs[1])
                no, yes = (jnp.where(finite, each, 0.0) for each in inputs[1:])
                return [jnp.where(finite, no + given[0].share() * (yes - no), results[0])]
        if name not in ("abs", "max", "min", *_SIGNS) or marks[0] | marks[-1] != DATA | PARAMETERS:
            return results
        if not jnp.issubdtype(equation.invars[0].aval.dtype, jnp.floating):
            return results
        gap = inputs[0] if name == "abs" else inputs[0] - inputs[1]
        finite = jnp.isfinite(gap)
        gap = jnp.where(finite, gap, 1.0)
        if name in _SIGNS:
            return [
                _Soft(results[0], lambda: jnp.where(finite, 0.5 + 0.5 * _SIGNS[name] * gap / rounded(gap), results[0]))
            ]
        soft = rounded(gap) if name == "abs" else inputs[1] + (gap + rounded(gap) * (1 if name == "max" else -1)) / 2
        return [jnp.where(finite, soft, results[0])]

    return program.walk(values, marks, visit)[0], distances
