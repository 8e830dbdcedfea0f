"""Telling whether two programs compute the same thing."""

import hashlib
from collections.abc import Sequence
from typing import Any

import jax
import jax.core
import numpy as np

from .program import Program, is_literal, nested


def fingerprint(program: Program) -> Any:
    """Equal for programs that compute the same thing, whichever function object they came from."""
    key = _describe(program.inputs, program.equations, program.outputs)
    if not program.uses("custom_jvp_call", "custom_vjp_call"):
        return key

    # Custom derivative rules are opaque functions: only differentiating shows what they do.
    def pull_back(*values: Any) -> Any:
        outputs, pullback = jax.vjp(program, *values)
        return [each for each in pullback(outputs) if each.dtype != jax.dtypes.float0]

    shapes = [jax.ShapeDtypeStruct(each.aval.shape, each.aval.dtype) for each in program.inputs]
    try:
        return key, _describe_value(jax.make_jaxpr(pull_back)(*shapes))
    except (ValueError, TypeError, NotImplementedError):  # no reverse mode, so never taken for another
        return program


def _describe(inputs: Sequence[Any], equations: Sequence[Any], outputs: Sequence[Any]) -> Any:
    numbers: dict[Any, int] = {}

    def name(atom: Any) -> Any:
        if is_literal(atom):
            return _describe_value(np.asarray(atom.val))
        return numbers.setdefault(atom, len(numbers))

    def options(equation: Any) -> Any:
        rules = equation.primitive.name.startswith("custom_")
        items = sorted(equation.params.items())
        return tuple(_describe_value(value) for key, value in items if not rules or key == "call_jaxpr")

    return (
        tuple((name(each), each.aval) for each in inputs),
        tuple((each.primitive, *map(name, [*each.invars, *each.outvars]), options(each)) for each in equations),
        tuple(map(name, outputs)),
    )


def _describe_value(value: Any) -> Any:
    if hasattr(value, "eqns"):
        jaxpr = getattr(value, "jaxpr", value)
        consts = tuple(_describe_value(np.asarray(each)) for each in getattr(value, "consts", ()))
        return _describe([*jaxpr.constvars, *jaxpr.invars], jaxpr.eqns, jaxpr.outvars), consts
    if isinstance(value, np.ndarray):
        content = value.tobytes()
        return value.dtype, value.shape, content if len(content) < 64 else hashlib.sha256(content).digest()
    if isinstance(value, tuple | list):
        return tuple(map(_describe_value, value))
    try:
        hash(value)
    except TypeError:
        return repr(value)
    return value


def numbers_in(program: Program, closed_over: Sequence[Any]) -> list[np.ndarray]:
    """Those that the program reads besides its arguments, in the order of use, whether lifted or not."""
    known = dict(zip(reversed(program.inputs), reversed(closed_over), strict=False))
    atoms = [*(atom for each in nested(program.equations) for atom in each.invars), *program.outputs]
    found = (atom.val if is_literal(atom) else known.get(atom) for atom in atoms)
    return [np.asarray(each) for each in found if each is not None and not isinstance(each, jax.core.Tracer)]


def outline_of(program: Program) -> str:
    """Its operations, with the `y` of whole powers, but without the numbers that they read."""
    return " ".join(f"{each.primitive.name}{each.params.get('y', '')}" for each in nested(program.equations))
