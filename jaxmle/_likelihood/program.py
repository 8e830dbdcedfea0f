"""A user's function as a list of JAX equations."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.core
import numpy as np
from jax.extend import core

_COSTLY = {"lgamma", "digamma", "log", "log1p", "pow", "erf", "erfc", "erf_inv", "sin", "cos", "while", "scan"}

_TRACING_ADVICE = {
    jax.errors.TracerBoolConversionError: (
        "uses Python's `if`, `and`, `or`, `min` or `max` on a parameter or on the data. "
        "Use jnp.where(condition, a, b), `&`, `|`, jnp.minimum or jnp.maximum."
    ),
    jax.errors.TracerArrayConversionError: (
        "passes a parameter or the data to NumPy or SciPy, which JAX cannot differentiate. "
        "Use jax.numpy and jax.scipy: jnp.log for np.log, jnp.asarray(table)[i] for table[i]."
    ),
    jax.errors.TracerIntegerConversionError: (
        "uses a parameter or the data as a Python integer, as in range(y) or a_list[y]. "
        "Index a JAX array instead, or sum over a fixed range with a mask."
    ),
    jax.errors.ConcretizationTypeError: (
        "turns a parameter or the data into a Python number, as float() and the `math` module do. "
        "Use the functions of jax.numpy."
    ),
    jax.errors.NonConcreteBooleanIndexError: "selects by a boolean mask. Use jnp.where(mask, values, 0).",
}


@dataclass(frozen=True, eq=False)
class Program:
    """Equations from inputs to outputs. It holds no arrays: those that a function closes over are inputs."""

    inputs: tuple[Any, ...]
    equations: tuple[Any, ...]
    outputs: tuple[Any, ...]

    @staticmethod
    def of(closed: Any) -> tuple["Program", list[Any]]:
        """A closed jaxpr's program, and the arrays it closes over, which become the last inputs."""
        jaxpr = closed.jaxpr
        return Program((*jaxpr.invars, *jaxpr.constvars), tuple(jaxpr.eqns), tuple(jaxpr.outvars)), list(closed.consts)

    def _as_traced(self, values: Sequence[Any]) -> list[Any]:
        """Integer data are floats to a function that can take them so."""
        return [
            value.astype(float) if each.aval.dtype == float and getattr(value, "dtype", None) == np.int64 else value
            for each, value in zip(self.inputs, values, strict=True)
        ]

    def __call__(self, *values: Any) -> list[Any]:
        known = dict(zip(self.inputs, self._as_traced(values), strict=True))

        def read(atom: Any) -> Any:
            return atom.val if is_literal(atom) else known[atom]

        for equation in self.equations:
            known.update(zip(equation.outvars, apply(equation, [*map(read, equation.invars)]), strict=True))
        return [read(atom) for atom in self.outputs]

    def walk(self, values: Sequence[Any], marks: Sequence[int], visit: Callable[..., list[Any]]) -> list[Any]:
        """Run, with `visit(equation, inputs, marks)` in place of each equation, inside nested jits too.

        A value's mark is the union of the bits of the inputs that it depends on.
        """
        known = dict(zip(self.inputs, zip(self._as_traced(values), marks, strict=True), strict=True))

        def read(atoms: Sequence[Any]) -> tuple[list[Any], list[int]]:
            pairs = [(atom.val, 0) if is_literal(atom) else known[atom] for atom in atoms]
            return [value for value, _ in pairs], [mark for _, mark in pairs]

        for equation in self.equations:
            inputs, own = read(equation.invars)
            if equation.primitive.name == "jit":
                inner, constants = Program.of(equation.params["jaxpr"])
                results = inner.walk([*inputs, *constants], own + [0] * len(constants), visit)
            else:
                results = visit(equation, inputs, own)
            mark = functools.reduce(operator.or_, own, 0)
            known.update((each, (result, mark)) for each, result in zip(equation.outvars, results, strict=True))
        return read(self.outputs)[0]

    def between(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> "Program":
        """Only the equations that lead from these variables to those."""
        given, needed, kept = set(inputs), set(_variables(outputs)), []
        for equation in reversed(self.equations):
            if any(each in needed and each not in given for each in equation.outvars):
                kept.append(equation)
                needed.update(_variables(equation.invars))
        return Program(tuple(inputs), tuple(reversed(kept)), tuple(outputs))

    @functools.cached_property
    def readers(self) -> dict[Any, list[Any]]:
        """The equations that read each variable; None stands for the output."""
        readers: dict[Any, list[Any]] = {each: [None] for each in _variables(self.outputs)}
        for equation in self.equations:
            for each in _variables(equation.invars):
                readers.setdefault(each, []).append(equation)
        return readers

    def product_with(self, parameter: Any, vectors: Sequence[Any]) -> tuple[Any, Any] | None:
        """If `parameter` is only ever used as `parameter @ vector`, that vector and the product."""
        readers = self.readers.get(parameter, [])
        if len(readers) != 1 or readers[0] is None or readers[0].primitive.name != "dot_general":
            return None
        (equation,) = readers
        side = int(equation.invars[1] is parameter)
        vector = equation.invars[1 - side]
        contracted, batched = equation.params["dimension_numbers"]
        fits = tuple(contracted[side]) == (parameter.aval.ndim - 1,) and not batched[side]
        is_row = any(vector is each for each in vectors) and vector.aval.ndim == 1
        return (vector, equation.outvars[0]) if fits and is_row and parameter.aval.ndim <= 2 else None

    def costly_terms(self, data: Sequence[Any], parameters: Sequence[Any]) -> list[Any]:
        """Numbers that are slow to compute and depend on the data alone, such as log y!."""
        moving, from_data, costly = set(parameters), set(data), set()
        for equation in self.equations:
            read = _variables(equation.invars)
            if any(each in moving for each in read):
                moving.update(equation.outvars)
            elif any(each in from_data for each in read):
                from_data.update(equation.outvars)
                names = {each.primitive.name for each in nested([equation])}
                if names & _COSTLY or any(each in costly for each in read):
                    costly.update(equation.outvars)
        found = [
            equation
            for equation in self.equations
            if any(
                each in costly and any(user is None or user.outvars[0] in moving for user in self.readers[each])
                for each in equation.outvars
                if each in self.readers
            )
        ]
        # An equation is skipped only when all its results are given.
        return [each for one in found if all(not out.aval.shape for out in one.outvars) for each in one.outvars]

    def widest(self, sources: Sequence[Any]) -> int:
        """The size of the largest array that depends on the `sources`."""
        reached = set(sources)
        for equation in self.equations:
            if any(each in reached for each in _variables(equation.invars)):
                reached.update(each for inner in nested([equation]) for each in inner.outvars)
        return max([1, *(getattr(each.aval, "size", 1) for each in reached)])

    def uses(self, *primitives: str) -> bool:
        return any(equation.primitive.name in primitives for equation in nested(self.equations))


def is_literal(atom: Any) -> bool:
    return isinstance(atom, core.Literal)


def apply(equation: Any, inputs: Sequence[Any]) -> list[Any]:
    primitive = equation.primitive
    results = primitive.bind(*inputs, **primitive.get_bind_params(equation.params))
    return results if primitive.multiple_results else [results]


def trace(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    name: str,
    given: str = "one row of the data",
    *,
    exact: bool = True,
    lifts: bool = True,
) -> tuple[Program, list[Any]]:
    """`function` of a flat list of arrays, and the arrays it closes over, which become its last inputs.

    With `lifts`, so do the plain numbers in it that have been seen to change.
    """
    try:
        closed = jax.make_jaxpr(function)(*arguments)
    except tuple(_TRACING_ADVICE) as error:
        advice = next(text for kind, text in _TRACING_ADVICE.items() if isinstance(error, kind))
        raise ValueError(f"`{name}` {advice}") from error
    except (TypeError, IndexError) as error:
        raise ValueError(f"`{name}` failed on {given}: {error}") from error
    program, constants = Program.of(closed)
    program = program.between(program.inputs, program.outputs)
    if exact:
        _refuse_narrow_floats(program, name)
    if lifts and (changing := _changing_numbers(program, name)):
        program, constants = _lifted(program, list(changing)), [*constants, *changing.values()]
    # Copies: JAX remembers by identity which precision it last saw an array in.
    return program, [each if isinstance(each, jax.core.Tracer) else np.array(each) for each in constants]


def _is_number(atom: Any) -> bool:
    return is_literal(atom) and atom.aval.dtype == np.float64 and not atom.aval.shape


@functools.lru_cache(maxsize=256)
def _numbers_seen(name: str, outline: Any) -> dict[tuple[int, int], Any]:
    """By equation and argument, in programs of one outline; None once it has changed."""
    return {}


def _changing_numbers(program: Program, name: str) -> dict[tuple[int, int], Any]:
    """A Python number that a function reads is compiled in, so a loop over its values would compile each time."""
    seen, changing = _numbers_seen(name, tuple(each.primitive for each in program.equations)), {}
    for at, equation in enumerate(program.equations):
        for slot, atom in enumerate(equation.invars):
            if _is_number(atom) and seen.setdefault((at, slot), bits := np.float64(atom.val).tobytes()) != bits:
                seen[at, slot], changing[at, slot] = None, np.float64(atom.val)
    return changing


def _lifted(program: Program, places: Sequence[tuple[int, int]]) -> Program:
    """With the numbers at these places as last inputs."""
    equations, inputs = list(program.equations), jax.make_jaxpr(lambda *_: None)(*np.zeros(len(places))).jaxpr.invars
    for (at, slot), variable in zip(places, inputs, strict=True):
        atoms = equations[at].invars
        equations[at] = equations[at].replace(invars=[*atoms[:slot], variable, *atoms[slot + 1 :]])
    return Program((*program.inputs, *inputs), tuple(equations), program.outputs)


def _refuse_narrow_floats(program: Program, name: str) -> None:
    for equation in nested(program.equations):
        for atom in (*equation.invars, *equation.outvars):
            dtype = getattr(atom.aval, "dtype", None)
            if dtype is not None and jax.numpy.issubdtype(dtype, np.floating) and dtype.itemsize < 8:
                raise ValueError(
                    f"`{name}` computes with {dtype} (in `{equation.primitive.name}`), which would cost digits "
                    "unnoticed. Constants and arrays made with jax.numpy outside the function are float32: "
                    "make them with `numpy` or `math`, in float64. Cast booleans with `.astype(float)`. If a "
                    "NumPy array was used by a float32 jit before, call jax.clear_caches()."
                )


def _variables(atoms: Sequence[Any]) -> list[Any]:
    return [atom for atom in atoms if not is_literal(atom)]


def nested(equations: Sequence[Any]) -> Iterator[Any]:
    for equation in equations:
        yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from nested(inner.eqns)
