"""Indices from the data that are out of range. JAX clamps or wraps them, and says nothing."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .program import Program, apply, is_literal


def reads_by_index(program: Program, data: Sequence[Any]) -> bool:
    whole_numbers = any(not np.issubdtype(each.aval.dtype, np.floating) for each in data)
    return program.uses("gather", "dynamic_slice") and (whole_numbers or program.uses("convert_element_type"))


def disturbed(program: Program, values: Sequence[Any], from_data: Sequence[bool]) -> list[Any]:
    """The program's outputs, with every read at a bad index from the data changed a little.

    They differ from its own only where such a read matters, so one in a masked branch raises no alarm.
    """
    makers = {}

    def visit(equation: Any, inputs: list[Any], flags: list[int]) -> list[Any]:
        name = equation.primitive.name
        makers.update(dict.fromkeys(equation.outvars, equation))
        if name == "select_n" and any(flags) and _wraps_negative(equation, makers):
            return [inputs[1]]
        if name == "scan" and any(flags):
            return apply(equation.replace(params={**equation.params, "jaxpr": looped(equation, flags)}), inputs)
        results = apply(equation, inputs)
        if name not in ("gather", "dynamic_slice") or not any(flags[1:]):
            return results
        changed = ~results[0] if results[0].dtype == bool else results[0] + (results[0] != -1) * 2 - 1
        return [jnp.where(_outside(equation, inputs), changed.astype(results[0].dtype), results[0])]

    def looped(equation: Any, flags: list[int]) -> Any:
        body, constants = Program.of(equation.params["jaxpr"])
        shapes = [each.aval for each in body.inputs[: len(flags)]]
        return jax.make_jaxpr(lambda *own: body.walk([*own, *constants], flags + [0] * len(constants), visit))(*shapes)

    return program.walk(values, from_data, visit)


def _wraps_negative(equation: Any, makers: dict[Any, Any]) -> bool:
    """Whether this is jax.numpy's `i + size if i < 0 else i`."""
    if len(equation.invars) != 3 or any(map(is_literal, equation.invars)):
        return False
    test, index, wrapped = equation.invars
    made = [makers.get(atom) for atom in (test, wrapped)]
    names = [each.primitive.name if each is not None and each.invars[0] is index else None for each in made]
    return names == ["lt", "add"] and np.issubdtype(index.aval.dtype, np.integer)


def _outside(equation: Any, inputs: Sequence[Any]) -> Any:
    """Whether each result was read outside the array."""
    room = np.subtract(inputs[0].shape, equation.params["slice_sizes"])
    if equation.primitive.name == "dynamic_slice":
        starts = jnp.stack([jnp.asarray(each, int) for each in inputs[1:]])
        return ((starts < 0) | (starts > room)).any()
    numbers = equation.params["dimension_numbers"]
    outside = ((inputs[1] < 0) | (inputs[1] > room[list(numbers.start_index_map)])).any(axis=-1)
    return jnp.expand_dims(outside, numbers.offset_dims)
