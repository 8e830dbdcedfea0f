"""Where each parameter sits among the solver's coordinates, and the way back to what is reported."""

import collections
import copy
import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._spaces import Space, namespace
from .._wording import listing
from .compiling import in_blocks, remembered
from .parameters import Part, Tree
from .sums import Term

MAX_COORDINATES = 10_000_000
MAX_DENSE_COORDINATES = 10_000  # wherever an information matrix is needed
# Past either, a fit forms no Hessian. Its cost is a cube in all coordinates, and a pass for each shared one.
MANY_COORDINATES, MANY_SHARED = 5_000, 1_000


class Layout:
    """Coordinates hold the terms' coefficients first, then the shared parts.

    A *point* has every coordinate. The solver sees the `free` ones. Reported *entries* follow the
    signature's order, and leave out parts that are wholly constant. Methods take any leading axes.
    """

    def __init__(self, parts: Sequence[Part], trees: Mapping[str, Tree], products: Mapping[str, str]) -> None:
        self.parts, self.trees, self.products = parts, trees, products
        self.moving = [part for part in parts if not part.is_constant]
        self.term_parts = [part for part in self.moving if part.varies or part.name in products]
        self._in_order = self.term_parts + [part for part in self.moving if part not in self.term_parts]
        self.coordinates = _slices(self._in_order, (part.size for part in self._in_order))
        self.entries = _slices(self.moving, (math.prod(part.shape) for part in self.moving))
        self.size = sum(part.size for part in self.moving)
        if self.size > MAX_COORDINATES:
            raise ValueError(f"The model has {self.size:,} parameters, and the limit is {MAX_COORDINATES:,}.")
        widths = [1 if part.varies and part.columns is None else part.shape[-1] for part in self.term_parts]
        self.terms = tuple(Term(part.size // width, width) for part, width in zip(self.term_parts, widths, strict=True))
        self.pinned = self.point(lambda part: part.pinned)
        self.free = np.flatnonzero(np.isnan(self.pinned))
        self.all_free = len(self.free) == self.size
        loose = [np.full(part.shape, True) if part.pinned is None else np.isnan(part.pinned) for part in self.moving]
        self.free_entries = np.flatnonzero(np.concatenate([[], *(each.ravel() for each in loose)]))
        self.unitless = self.mask(lambda part: part.space.unitless if part.is_linked else False)
        self.logged = self.mask(lambda part: part.columns is not None and not part.space.is_real)

    @property
    def is_large(self) -> bool:
        shared = self.size - sum(term.components * term.width for term in self.terms)
        return self.size > MANY_COORDINATES or shared > MANY_SHARED

    def require_dense(self, purpose: str) -> None:
        if self.size > MAX_DENSE_COORDINATES:
            raise ValueError(
                f"{purpose} takes at most {MAX_DENSE_COORDINATES:,} parameters, not {self.size:,}: "
                "their information matrix would be too large."
            )

    def without_terms(self) -> "Layout":
        """For a kernel that takes every coordinate as shared."""
        layout = copy.copy(self)
        layout.terms, layout.term_parts = (), []
        return layout

    def require_freedom(self) -> None:
        if not len(self.free):
            raise ValueError("Every parameter is fixed, so nothing is left to fit. `Likelihood` gives the value.")

    @functools.cached_property
    def entry_names(self) -> list[str]:
        names = [name for part in self.moving for name in part.names()]
        if len(set(names)) < len(names):
            twice = [name for name, count in collections.Counter(names).items() if count > 1]
            raise ValueError(f"More than one estimate would be named {listing(twice)}. Rename a column.")
        return names

    @property
    def names(self) -> list[str]:
        return [self.entry_names[at] for at in self.free_entries]

    def entry_bounds(self) -> np.ndarray:
        """The lowest and the highest value of each entry."""
        ends = np.tile([[-np.inf], [np.inf]], len(self.entry_names))
        for part in self.moving:
            if part.is_linked:
                ends[:, self.entries[part]] = np.reshape(part.space.bounds(), (2, -1))
        return ends

    def bounds(self) -> np.ndarray:
        return self.entry_bounds()[:, self.free_entries]

    def mask(self, of_part: Callable[[Part], Any]) -> np.ndarray:
        """A flag for each free coordinate."""
        flags = np.zeros(self.size, bool)
        for part in self.moving:
            flags[self.coordinates[part]] = of_part(part)
        return flags[self.free]

    def point(self, value_of: Callable[[Part], Any], leading: tuple[int, ...] = (), xp: Any = np) -> Any:
        """The coordinates of reported values; NaN for a part whose value is None."""

        def inner(part: Part) -> Any:
            value = value_of(part)
            if value is None:
                return np.full((*leading, part.size), np.nan)
            value = xp.broadcast_to(value, leading + part.shape)
            return xp.reshape(part.space.unconstrain(value) if part.is_linked else value, (*leading, part.size))

        return xp.concatenate([np.zeros((*leading, 0)), *map(inner, self._in_order)], axis=-1)

    def point_of(self, entries: np.ndarray) -> np.ndarray:
        leading = entries.shape[:-1]
        return self.point(lambda part: entries[..., self.entries[part]].reshape(leading + part.shape), leading)

    def expand(self, free: Any, fill: Any = None) -> Any:
        """A point from its free coordinates."""
        if self.all_free:
            return free
        source = np.maximum(np.cumsum(np.isnan(self.pinned)) - 1, 0)
        return namespace(free).where(np.isnan(self.pinned), free[..., source], self.pinned if fill is None else fill)

    def restrict(self, sums: Sequence[Any]) -> Sequence[Any]:
        """A value, gradient and Hessian in the free coordinates."""
        if self.all_free:
            return sums
        picks = [..., (..., self.free), (..., self.free[:, None], self.free)]
        return [each[pick] for each, pick in zip(sums, picks, strict=False)]

    def report(self, point: Any) -> tuple[Any, Callable[[Any], Any]]:
        """The entries at (fits, size) points, and the map of (fits, size, k) directions to their change."""
        xp, values, slopes = namespace(point), [], []
        for part in self.moving:
            inner = point[:, self.coordinates[part]]
            value, slope = _value_and_slope(part.space, inner) if part.is_linked else (inner, None)
            values.append(value)
            slopes.append(slope)

        def push(directions: Any) -> Any:
            pieces = [directions[:, self.coordinates[part]] for part in self.moving]
            for at, slope in enumerate(slopes):
                if slope is not None:
                    pieces[at] = slope[..., None] * pieces[at] if slope.ndim == 2 else slope @ pieces[at]
            return xp.concatenate(pieces, axis=1)

        return xp.concatenate(values, axis=1), push

    def by_parameter(self, entries: np.ndarray, constant: Callable[[Any], Any]) -> dict[str, Any]:
        """Entries in the shape of each parameter. `constant` fills in for a constant part's value."""
        leading = entries.shape[:-1]

        def shaped(part: Part) -> Any:
            if part.is_constant:
                return np.broadcast_to(constant(part.pinned), leading + part.shape)[()]
            return entries[..., self.entries[part]].reshape(leading + part.shape)[()]

        arrays = {part: shaped(part) for part in self.parts}
        return {
            name: tree.build(array for part, array in arrays.items() if part.parameter == name)
            for name, tree in self.trees.items()
        }


def _slices(parts: Sequence[Part], sizes: Iterable[int]) -> dict[Part, slice]:
    slices, start = {}, 0
    for part, size in zip(parts, sizes, strict=True):
        slices[part] = slice(start, start + size)
        start += size
    return slices


def _value_and_slope(space: Space, inner: Any) -> tuple[Any, Any]:
    """For (fits, size) coordinates. The slope is a Jacobian, or its diagonal if the space is elementwise."""

    def of_one(inner: Any) -> tuple[Any, Any]:
        if space.elementwise:
            return jax.jvp(space.constrain, (inner,), (jnp.ones_like(inner),))
        return space.constrain(inner).ravel(), jax.jacfwd(lambda at: space.constrain(at).ravel())(inner)

    if isinstance(inner, jax.Array):
        return jax.vmap(of_one)(inner)
    compiled = remembered(("slope", space), lambda: jax.jit(jax.vmap(of_one)))
    return in_blocks(compiled, inner, len(inner), 1 if len(inner) == 1 else 256)
