"""A model's functions, traced for one row in the coordinates that the solver moves."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._model import ByName, Model, Rule, call
from .._wording import listing
from .compiling import remembered
from .fingerprints import fingerprint, numbers_in, outline_of
from .kernel import Kernel
from .parameters import Part, Tree
from .program import Program, trace

Shapes = Mapping[str, jax.ShapeDtypeStruct]


class Density(NamedTuple):
    kernel: Kernel
    products: Mapping[str, str]  # for each part that only enters as `x @ part`, the data argument x


class AsTraced(NamedTuple):
    """What a log-density did when it was bound. Its rules are traced later, and must describe the same model."""

    name: str
    trace_again: Callable[[], tuple[Program, list[Any]]]
    outline: str
    numbers: Sequence[np.ndarray]

    @staticmethod
    def of(model: Model, tracing: Any, program: Program, closed_over: list[Any]) -> "AsTraced | None":
        """The last two are what `tracing` gave."""
        if model.self_contained:
            return None
        return AsTraced(model.name, tracing, outline_of(program), numbers_in(program, closed_over))

    def require_unchanged(self, *, numbers: bool = True) -> None:
        """A rule that reads no `numbers` can only have changed its form."""
        program, closed_over = self.trace_again()
        now, then = ([each.tobytes() for each in own] for own in (numbers_in(program, closed_over), self.numbers))
        if outline_of(program) != self.outline or (numbers and now != then):
            raise ValueError(
                f"`{self.name}` reads a variable that has changed since this fit. Set it back, or make it an "
                "argument and give its value with `fixed=`, so that each fit keeps its own."
            )


def row_shapes(data: Mapping[str, Any], leading: int = 1) -> Shapes:
    return {name: jax.ShapeDtypeStruct(array.shape[leading:], array.dtype) for name, array in data.items()}


def trace_rule(
    model: Model, rule: Rule, parts: Sequence[Part], trees: Mapping[str, Tree], data: Shapes
) -> tuple[Program, list[np.ndarray]]:
    """Its inputs: the data, then each part's coordinates (a constant's value), then what it closes over."""

    def of_row(*arrays: Any) -> Any:
        given = dict(zip(parts, arrays[len(data) :], strict=True))
        return result_of(model, rule, dict(zip(data, arrays, strict=False)) | arguments_of(model, parts, trees, given))

    shapes = [part.space.value_shape if part.is_constant else part.space.inner_shape for part in parts]
    return traced_with_floats(of_row, data, shapes, model.name, "one row of the data")


def arguments_of(
    model: Model, parts: Sequence[Part], trees: Mapping[str, Tree], given: Mapping[Part, Any]
) -> dict[str, Any]:
    """The parameters as a model's functions take them, from each part's coordinates or constant value."""
    natural = {part: each if part.is_constant else part.space.constrain(each) for part, each in given.items()}
    values = {
        name: tree.build(natural[part] for part in parts if part.parameter == name) for name, tree in trees.items()
    }
    for argument, (name, link) in model.link_args.items():
        part = next(part for part in parts if part.parameter == name)
        direct = part.space.link == link and not part.is_constant
        values[argument] = given[part] if direct else link.forward(natural[part])
    return values


def result_of(model: Model, rule: Rule, values: Mapping[str, Any]) -> Any:
    result = call(rule, values)
    if result is None or isinstance(result, tuple | Mapping):
        raise ValueError(f"`{model.name}` must return one number per {_unit(model)}, but it returns {result!r}.")
    return jnp.asarray(result)


def _unit(model: Model) -> str:
    return "group" if model.grouping else "row"


def traced_with_floats(
    function: Callable[..., Any], data: Shapes, shapes: Sequence[tuple[int, ...]], name: str, given: str
) -> tuple[Program, list[np.ndarray]]:
    """`function` of the data, and then of floats of these `shapes`."""

    def with_floats(names: Sequence[str]) -> tuple[Program, list[np.ndarray]]:
        own = [jax.ShapeDtypeStruct(each.shape, float) if name in names else each for name, each in data.items()]
        own += [jax.ShapeDtypeStruct(each, float) for each in shapes]
        return trace(function, own, name, given, exact="key" not in data)

    # Integers overflow silently, as in k**3, so only those that serve as indices or bounds stay integers.
    integers = [name for name, each in data.items() if each.dtype == np.int64]
    if integers:
        with contextlib.suppress(ValueError):
            return with_floats(integers)
    floats, found = [], with_floats([])
    for name in integers if len(integers) > 1 else ():
        with contextlib.suppress(ValueError):
            floats, found = [*floats, name], with_floats([*floats, name])
    return found


def density(
    model: Model, parts: Sequence[Part], trees: Mapping[str, Tree], data: Shapes
) -> tuple[Density, list[np.ndarray], AsTraced | None]:
    """The log-density's kernel, and the constants to call it with.

    A function is traced at every fit, since a global variable that it reads may have changed.
    Only compiling is saved, whenever the equations turn out the same.
    """
    roles = tuple((part.name, part.is_constant, part.varies) for part in parts)

    def make() -> tuple[Density, list[np.ndarray], AsTraced | None]:
        tracing = functools.partial(trace_rule, model, one_number(model, data), parts, trees, data)
        program, closed_over = tracing()
        key = fingerprint(program), tuple(data), roles
        traced = AsTraced.of(model, tracing, program, closed_over)
        return remembered(key, lambda: _density(model, program, parts, list(data))), closed_over, traced

    if model.self_contained:
        found, closed_over, traced = remembered((model, roles, *(part.space for part in parts), *data.items()), make)
    else:
        found, closed_over, traced = make()
    return (
        found,
        [*(part.pinned for part in parts if part.pinned is not None and part.is_constant), *closed_over],
        traced,
    )


def one_number(model: Model, data: Shapes) -> Rule:
    def logpdf(values: dict[str, Any]) -> Any:
        result = call(model.logpdf, values)
        if result is None or isinstance(result, tuple | Mapping):
            return result
        result = jnp.asarray(result)
        if result.size != 1 and not data:
            raise ValueError(f"`{model.name}` must return one number, but its result has shape {result.shape}. Sum it.")
        if result.size != 1:
            unit, shapes = _unit(model), ", ".join(f"`{name}` has shape {each.shape}" for name, each in data.items())
            raise ValueError(
                f"`{model.name}` must return one number per {unit}, but its result has shape {result.shape}. "
                f"It is called with one {unit} at a time, in which {shapes}. Sum over the {unit}'s entries if they are "
                "independent, and pass every array that has a value per row in `data`."
            )
        if not jnp.issubdtype(result.dtype, jnp.floating):
            raise ValueError(f"`{model.name}` must return a real log-density, but its result is {result.dtype}.")
        return result.reshape(())

    return ByName(logpdf, model.arguments, model.name)


def _density(model: Model, program: Program, parts: Sequence[Part], names: list[str]) -> Density:
    data = dict(zip(names, program.inputs, strict=False))
    inputs = dict(zip(parts, program.inputs[len(names) :], strict=False))
    if data and not any(each in program.readers for each in data.values()):
        raise ValueError(
            f"`{model.name}` uses none of the data it was given: its result does not depend on {listing(data)}. "
            "Perhaps it reads a global variable in place of its argument."
        )
    by_row, shared, products = [], [], {}
    for part, variable in inputs.items():
        if part.varies:
            by_row.append(variable)
        elif part.is_constant:
            continue
        # `x @ beta` is a linear predictor: BLAS then does the work, and the design can be whitened.
        elif part.space.is_real and (found := program.product_with(variable, list(data.values()))):
            products[part.name] = next(name for name, each in data.items() if each is found[0])
            by_row.append(found[1])
        else:
            shared.append(variable)
    constants = [*(inputs[part] for part in parts if part.is_constant), *program.inputs[len(names) + len(parts) :]]
    return Density(Kernel(program, data, by_row, shared, constants), products)
