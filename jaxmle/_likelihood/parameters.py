"""The user's `params` and `fixed`, read into a flat list of array-valued parts."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from .._data.rows import Recipe
from .._model import Model, Pending, arguments, call, from_function, get_model
from .._spaces import Space, default_link, real
from .._wording import listing, shown, unknown


@dataclass(frozen=True, eq=False)
class Part:
    """One array of a parameter: the whole of it, or one leaf of a pytree."""

    parameter: str
    name: str
    space: Space
    columns: tuple[str, ...] | None = None  # of its predictors; it is then reported as their coefficients
    varies: bool = False  # by row, through predictors or an offset
    start: np.ndarray | None = None  # as the user gave it; NaN where not given
    pinned: np.ndarray | None = None  # as reported; NaN where free

    @property
    def shape(self) -> tuple[int, ...]:
        """As reported."""
        return self.space.value_shape + (() if self.columns is None else (len(self.columns),))

    @property
    def size(self) -> int:
        """How many coordinates it has."""
        return math.prod(self.space.inner_shape if self.columns is None else self.shape)

    @property
    def is_constant(self) -> bool:
        return self.pinned is not None and not self.varies and not np.isnan(self.pinned).any()

    @property
    def is_linked(self) -> bool:
        """Whether its reported values differ from its coordinates."""
        return self.columns is None and not self.space.is_real

    def names(self) -> list[str]:
        entries = self.space.labels or [",".join(map(str, at)) for at in np.ndindex(self.space.value_shape)]
        stems = [f"{self.name}[{entry}]" for entry in entries] if self.space.value_shape else [self.name]
        return stems if self.columns is None else [f"{stem}:{each}" for stem in stems for each in self.columns]


@dataclass(frozen=True)
class Tree:
    """How a parameter is put together from its parts. Leaves that are not numbers stay as they are."""

    structure: Any
    statics: tuple[Any, ...]  # None where a part goes

    def build(self, arrays: Any) -> Any:
        arrays = iter(arrays)
        return self.structure.unflatten([next(arrays) if leaf is None else leaf for leaf in self.statics])

    def arrays(self, value: Any) -> list[Any]:
        leaves = self.structure.flatten_up_to(value)
        return [leaf for leaf, static in zip(leaves, self.statics, strict=True) if static is None]


class Unknown(np.ndarray):
    """Stands for a value that JAX is tracing, of which only the shape can be checked."""


def require_dicts(params: Any, fixed: Any) -> None:
    for label, given in (("params", params), ("fixed", fixed)):
        if given is not None and not isinstance(given, Mapping):
            raise ValueError(f'`{label}` must be a dict by name, such as {{"mu": 0.0}}, not {given!r}.')


def whole_parameters(given: Mapping[str, Any]) -> dict[str, Any]:
    """Without the flat names, which stand for single entries."""
    return {name: value for name, value in given.items() if not set(str(name)) & set(":[.")}


def as_model(model: Any, params: Mapping[str, Any] | None, fixed: Mapping[str, Any] | None) -> Model:
    """A `Model` of whatever `fit` was given, with the spaces that `params` declares."""
    require_dicts(params, fixed)
    if isinstance(model, Pending):
        inner = model.function
        while isinstance(inner, Pending):
            inner = inner.function
        own = {name: each for name, each in (params or {}).items() if name in arguments(inner)}
        return model.combine(as_model(model.function, own, fixed))
    if not callable(model) or isinstance(model, Model):
        return get_model(model)
    if not params:
        raise ValueError(
            "A plain function needs `params` to say which of its arguments are parameters, "
            'such as params={"mu": 0.0, "sigma": jaxmle.positive()}.'
        )
    taken = from_function(model, {}).arguments
    only_fixed = {name: value for name, value in (fixed or {}).items() if name in taken}
    return from_function(model, {**only_fixed, **whole_parameters(params)})


def declared_spaces(model: Model, recipe: Recipe, response_shape: tuple[int, ...]) -> dict[str, Any]:
    facts = {"labels": recipe.labels, "shape": response_shape}
    return {**model.spaces, **(call(model.resize, facts) if model.resize else {})}


def read_parameters(
    spaces: Mapping[str, Any], recipe: Recipe, params: Mapping[str, Any], fixed: Mapping[str, Any]
) -> tuple[list[Part], dict[str, Tree]]:
    parts, trees = [], {}
    for name, declared in spaces.items():
        leaves, structure = jax.tree.flatten_with_path(declared, is_leaf=_is_array)
        is_module = not isinstance(declared, tuple)  # a named tuple has fields too
        moves = [_is_array(leaf) and not (is_module and _is_setting(path, leaf)) for path, leaf in leaves]
        numeric = list(itertools.compress(leaves, moves))
        if not numeric:
            raise ValueError(f"The parameter `{name}` must be a number, an array or a space, not {declared!r}.")
        statics = tuple(None if moving else leaf for (_, leaf), moving in zip(leaves, moves, strict=True))
        trees[name] = tree = Tree(structure, statics)
        starts = tree.arrays(params[name]) if name in params else [None] * len(numeric)
        values = tree.arrays(fixed[name]) if name in fixed else [None] * len(numeric)
        for (path, leaf), start, value in zip(numeric, starts, values, strict=True):
            suffix = "".join(f".{key.key}" if isinstance(key, jax.tree_util.DictKey) else str(key) for key in path)
            parts.append(_part(name, name + suffix, leaf, start, value, recipe))
    parts = _set_entries(parts, "start", {name: params[name] for name in params if name not in spaces})
    parts = _set_entries(parts, "pinned", {name: fixed[name] for name in fixed if name not in spaces})
    return parts, trees


def with_starts(parts: Sequence[Part], trees: Mapping[str, Tree], starts: Mapping[str, Any]) -> list[Part]:
    """The parts with only these starts, by parameter or flat name."""
    changed = []
    for name, tree in trees.items():
        own = [part for part in parts if part.parameter == name]
        for part, value in zip(own, tree.arrays(starts[name]) if name in starts else [None] * len(own), strict=True):
            start = None if value is None else checked_value(part, value, "The start for")
            changed.append(dataclasses.replace(part, start=start))
    return _set_entries(changed, "start", {name: starts[name] for name in starts if name not in trees})


def _is_array(leaf: Any) -> bool:
    if isinstance(leaf, list | tuple) and not hasattr(leaf, "_fields"):
        return bool(leaf) and all(isinstance(each, int | float | np.number | list) and _is_array(each) for each in leaf)
    return isinstance(leaf, Space | int | float) or hasattr(leaf, "__array__")


def _is_setting(path: Sequence[Any], leaf: Any) -> bool:
    """A flag or a whole number in a field of a module, such as a size or a table of indices."""
    in_module = any(isinstance(key, jax.tree_util.GetAttrKey) for key in path)
    return in_module and not isinstance(leaf, Space) and np.asarray(leaf).dtype.kind in "biu"


def _floats(value: Any, what: str) -> np.ndarray:
    try:
        return np.array(value, dtype=float)
    except (TypeError, ValueError):
        raise ValueError(f"{what} must be a number or an array of numbers, not {value!r}.") from None


def _part(parameter: str, name: str, declared: Any, start: Any, value: Any, recipe: Recipe) -> Part:
    space = declared if isinstance(declared, Space) else real(declared)
    if isinstance(start, Space):
        same_range = (type(start), start.low, start.high) == (type(space), space.low, space.high)
        keeps_link = same_range and start.link == default_link(start.low, start.high)
        space = (
            space.replace(start=start.start, shape=space.value_shape) if keeps_link and start is not declared else start
        )
        start = start.start
    coding = recipe.codings.get(parameter)
    varies = coding is not None or parameter in recipe.roles.offsets
    if varies and (not space.elementwise or name != parameter or len(space.value_shape) > 1):
        raise ValueError(
            f"`{parameter}` cannot take predictors or an offset: only numbers and vectors can, "
            "and not a simplex, ordered, covariance or pytree parameter."
        )
    columns = None if coding is None else coding.names
    if columns is not None and space.shape is None and space.value_shape == (len(columns),) and len(columns) > 1:
        space = space.replace(shape=())  # the start is that of the coefficients
    part = Part(parameter, name, space.replace(shape=space.value_shape), columns, varies)
    if start is not None:
        part = dataclasses.replace(part, start=checked_value(part, start, "The start for"))
    if value is None and start is None and not space.intercept and not columns:
        # With neither an intercept nor predictors, nothing is left of the linear predictor.
        part = dataclasses.replace(part, columns=None, varies=parameter in recipe.roles.offsets)
        value = space.constrain(np.zeros(space.value_shape))
    if value is not None:
        value = checked_value(part, value, "The fixed value of", edges=not varies)
        if value.shape != part.shape:
            raise ValueError(f"`{name}` has predictors, so fix its coefficients: {listing(part.names())}.")
        part = dataclasses.replace(part, pinned=value)
    return part


def checked_value(part: Part, value: Any, what: str, *, edges: bool = False) -> np.ndarray:
    """A value of the parameter, or of its coefficients if it has their shape."""
    what = f"{what} `{part.name}`"
    is_traced, value, space = isinstance(value, Unknown), _floats(value, what), part.space
    if part.columns is not None and value.shape == part.shape:
        space = real(shape=part.shape)
    elif value.ndim == 0 and space.elementwise:
        value = np.full(space.value_shape, value)
    if value.shape != space.value_shape:
        raise ValueError(f"{what} has shape {value.shape}, but the parameter has shape {part.shape}.")
    if is_traced:
        return np.array(space.constrain(np.zeros(space.inner_shape)))
    if not space.contains(value, edges=edges):
        raise ValueError(f"{what} is {shown(value)}, but `{part.name}` must {space.rule}. Pass such a value.")
    return value


def _set_entries(parts: list[Part], field: str, entries: Mapping[str, Any]) -> list[Part]:
    """Starts or fixed values given by flat name."""
    if not entries:
        return parts
    places = {name: (at, entry) for at, part in enumerate(parts) for entry, name in enumerate(part.names())}
    what = "The start for" if field == "start" else "The fixed value of"
    parts = list(parts)
    for name, value in entries.items():
        if name not in places:
            known = dict.fromkeys([*(part.parameter for part in parts), *places])
            raise unknown("parameter", name, known)
        at, entry = places[name]
        part = parts[at]
        if not part.space.elementwise:
            raise ValueError(f"The entries of `{part.name}` depend on each other, so give all of it, not `{name}`.")
        scalar = Part(name, name, real() if part.columns else part.space.replace(shape=()))
        values = getattr(part, field)
        values = values.copy() if values is not None and values.shape == part.shape else np.full(part.shape, np.nan)
        values.flat[entry] = checked_value(scalar, value, what)
        parts[at] = dataclasses.replace(part, **{field: values})
    return parts
