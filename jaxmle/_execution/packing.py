"""Many fits, cut into packs of a few fixed shapes for the compiled solver."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from .._data.faults import Fault
from .._data.groups import Groups
from .._data.roles import DataOptions
from .._data.rows import read_rows
from .._data.stacks import Arrays, Stack
from .._inference.prediction import in_places
from .._likelihood.problem import Problem, joint_transform


class Pack(NamedTuple):
    """Tiles of rows: axis 0 counts tiles and axis 1 rows, except in common arrays. Designs and offsets go by term."""

    arrays: Arrays
    lengths: Any  # how many of each tile's rows are real; None if all are
    owner: Any  # each tile's slot among the pack's fits; None if tile and slot are one


def _by_term(problem: Problem, data: Any, designs: Any, offsets: Any, nothing: Any) -> tuple[dict, dict]:
    """`nothing` is the design of a term that has only an offset."""
    layout = problem.layout
    return (
        {
            str(at): data[layout.products[part.name]]
            if part.name in layout.products
            else designs.get(part.name, nothing)
            for at, part in enumerate(layout.term_parts)
        },
        {str(at): offsets[part.name] for at, part in enumerate(layout.term_parts) if part.name in offsets},
    )


def _needed(problem: Problem, arrays: Arrays, nothing: Any) -> Arrays:
    designs, offsets = _by_term(problem, arrays.data, arrays.designs, arrays.offsets, nothing)
    return arrays._replace(designs=designs, offsets=offsets)


class Stacked:
    """Fits of one length. A tile is a whole fit. A common design is whitened once, by `transform`."""

    def __init__(self, problem: Problem, stack: Stack, options: DataOptions, arrays: Arrays, is_common: Arrays) -> None:
        self.problem, self.stack, self.options, self.arrays, self.is_common = problem, stack, options, arrays, is_common
        arrays = _needed(problem, self.arrays, np.empty((problem.rows.count, 0)))
        common = _needed(problem, self.is_common, True)
        transforms: list[Any] = [None] * len(problem.designs)
        for term, design in enumerate(problem.designs):
            if common.designs[str(term)]:
                design, transforms[term] = design.whitened(problem.loose_columns(term))
                arrays.designs[str(term)] = design.as_array()  # pyright: ignore[reportIndexIssue]
        self._arrays, self.common, self.transform = arrays, common, joint_transform(problem.layout, transforms)

    @property
    def count(self) -> int:
        return self.stack.fits

    @property
    def rows(self) -> int:
        return self.count * self.problem.rows.count

    def outcomes(self) -> list[Any]:
        """The arrays that two batches share if their likelihoods can be compared."""
        return [next(iter(self.arrays.data.values())), self.arrays.frequencies]

    def homes(self) -> list[Any]:
        """The accelerators that hold some of the arrays."""
        held = [each for each in jax.tree.leaves(self.arrays) if isinstance(each, jax.Array)]
        return sorted({device for each in held for device in each.devices() if device.platform != "cpu"}, key=str)

    def plan(self, fits: np.ndarray, pack_rows: int, whole: bool) -> list[tuple[np.ndarray, Any]]:
        """The places in `fits` of each pack's fits, and its shape."""
        slots = _slots(pack_rows // self.problem.rows.count, len(fits))
        return [(np.arange(at, min(at + slots, len(fits))), slots) for at in range(0, len(fits), slots)]

    def pack(self, fits: np.ndarray, slots: int) -> Pack:
        index = as_slice(fits) if len(fits) == slots else np.pad(fits, (0, slots - len(fits)), "edge")
        return Pack(
            jax.tree.map(lambda each, common: each if common else each[index], self._arrays, self.common), None, None
        )

    def single(self, fit: int) -> Problem:
        """One fit's own problem. Raises what `fit` would if its data are bad."""
        problem, stack = self.problem, self.stack
        table = stack.table_of(fit)
        rows, recipe = read_rows(problem.model, table, stack.roles, self.options, settled=problem.recipe)
        return problem.with_rows(rows).replace(recipe=recipe, table=table)


class Grouped:
    """Fits of any lengths. Each is cut into tiles, so that a few shapes serve all with little padding."""

    transform = None

    def __init__(self, problem: Problem, groups: Groups, stride: int = 0) -> None:
        """`stride` is the number of rows per fit, if these were stacked arrays."""
        self.problem, self.groups, self.stride, rows = problem, groups, stride, problem.rows
        designs = {name: design.as_array() for name, design in rows.designs.items()}
        arrays = Arrays(rows.data, designs, rows.offsets, rows.frequencies, rows.sampling)
        arrays = _needed(problem, arrays, np.empty((rows.count, 0)))
        self._arrays, self.common = arrays, jax.tree.map(lambda _: False, arrays)

    @property
    def count(self) -> int:
        return len(self.groups.sizes)

    @property
    def rows(self) -> int:
        return self.problem.rows.count

    def outcomes(self) -> list[Any]:
        rows, total = self.problem.rows, self.problem.recipe.total
        found = [
            None if each is None else in_places(each, rows.positions, total)
            for each in (next(iter(rows.data.values())), rows.frequencies)
        ]
        return (
            [each if each is None else each.reshape(self.count, self.stride, *each.shape[1:]) for each in found]
            if self.stride
            else [*found, self.groups.places]
        )

    def homes(self) -> list[Any]:
        return []

    def tile_lengths(self, sizes: np.ndarray, whole: bool) -> np.ndarray:
        steps = np.ceil(np.log2(sizes)).astype(int)
        # Tiles of 32 rows serve groups up to 512, tiles of 256 those up to 32,768, and then 8 times more each.
        lengths = np.where(steps <= 9, 32, 256 << 3 * np.maximum((steps - 13) // 3, 0))
        return 1 << np.maximum(steps + steps % 2, 4) if whole else lengths

    def plan(self, fits: np.ndarray, pack_rows: int, whole: bool) -> list[tuple[np.ndarray, Any]]:
        """With `whole`, a fit is one tile, as an optimizer that traces its loss needs."""
        sizes = np.maximum(self.groups.sizes[fits], 1)
        lengths = self.tile_lengths(sizes, whole)
        packs = []
        for length in np.unique(lengths).tolist():
            places = np.flatnonzero(lengths == length)
            places = places[np.argsort(-sizes[places], kind="stable")]
            least = 1 if whole else {1: 64, 32: 16}.get(length, 128)
            tiles = max(_slots(pack_rows // length, int(sizes[places].sum()) // length + len(places)), least)
            # A fit has at least three of the longer tiles, and a slot costs its Newton step even if it is empty.
            shape = tiles if whole or length <= 32 else tiles // 3, tiles, length, whole
            edges, large, small = np.cumsum([0, *-(-sizes[places] // length)]), 0, len(places)
            while large < small:  # the largest groups that are left, topped up with the smallest
                end = min(int(np.searchsorted(edges, edges[large] + tiles, side="right")) - 1, small)
                room = tiles - (edges[end] - edges[large])
                start = max(int(np.searchsorted(edges, edges[small] - room)), end)
                packs.append((np.concatenate([places[large:end], places[start:small]]), shape))
                large, small = end, start
        return packs[::-1]

    def pack(self, fits: np.ndarray, shape: tuple[int, int, int, bool]) -> Pack:
        slots, room, length, whole = shape
        sizes = self.groups.sizes[fits]
        tiles = np.maximum(-(-sizes // length), 1)
        owner = np.repeat(np.arange(len(fits)), tiles)
        first = (np.arange(len(owner)) - (np.cumsum(tiles) - tiles)[owner]) * length
        # Rows past a fit's end repeat its own, so they are as finite as it is.
        within = first[:, None] + np.arange(length)
        within[np.cumsum(tiles) - 1] %= np.maximum(sizes, 1)[:, None]
        index = self.groups.order.take(self.groups.starts[fits][owner, None] + within, mode="clip")
        spare = (0, room - len(owner))
        index = np.pad(index, (spare, (0, 0)), "edge")
        lengths = np.pad(np.minimum(sizes[owner] - first, length), spare)
        arrays = jax.tree.map(lambda each: _gather(each, index), self._arrays)
        return Pack(arrays, lengths, None if whole else np.pad(owner, spare, constant_values=slots - 1))

    def single(self, fit: int) -> Problem:
        if (fault := self.groups.complaint(fit)) is not None:
            raise ValueError(Fault(fault.column, fault.rows - fit * self.stride, fault.values, fault.advice).message())
        if not self.groups.sizes[fit]:
            raise ValueError("No row of this group can be used: each has a missing value or a weight of 0.")
        rows = self.problem.rows.take(self.groups.rows_of(fit))
        recipe = dataclasses.replace(self.problem.recipe, total=rows.count, dropped=0)
        return self.problem.with_rows(rows).replace(recipe=recipe)


Source = Stacked | Grouped


def have_same_rows(one: Source, other: Source) -> bool:
    """Values that either lacks do not count: they spoil only their own fit, or show in its size."""

    def agree(first: Any, second: Any) -> bool:
        if first is second or first is None or second is None:
            return first is second
        try:
            return not (np.abs(np.subtract(first, second, dtype=float)) > 0).any()
        except ValueError:  # of different shapes
            return False

    first, second = one.outcomes(), other.outcomes()
    return len(first) == len(second) and all(map(agree, first, second))


def as_slice(fits: np.ndarray) -> np.ndarray | slice:
    """If the fits are in a row, since a slice copies nothing."""
    return slice(fits[0], fits[-1] + 1) if (np.diff(fits) == 1).all() else fits


def _slots(most: int, needed: int) -> int:
    """One of a few sizes, so that a new number of fits seldom compiles, yet a few stragglers get a small pack."""
    most = 1 << max(most.bit_length() - 1, 0)
    slots = min([most, *(size for size in (1 << 11, 1 << 15) if size >= needed)])
    # Arrays whose rows lie a large power of two apart evict each other from the cache: up to 3 times slower.
    return slots + 8 * (slots >= 64)


def _gather(array: np.ndarray, index: np.ndarray) -> np.ndarray:
    # `take` is faster, but would first copy the whole of an array that is not contiguous.
    return array.take(index, axis=0) if array.flags.c_contiguous else array[index]
