"""A grouped model bound to its rows. Groups of one length form a plain problem, in which each counts as a row."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from .._data.members import Members, padded_lengths
from .._data.rows import Recipe, Rows
from .._model import Model, Rule
from .._wording import listing
from .compiling import in_blocks, remembered
from .density import AsTraced, Shapes, arguments_of, one_number, result_of, row_shapes, traced_with_floats
from .fingerprints import fingerprint
from .kernel import Kernel
from .layout import Layout
from .problem import Piece, Problem
from .program import Program

_WEIGHTS = "row weights"  # 0 in the padding
_ROWS_AT_ONCE = 8192


@dataclass(frozen=True)
class Bucket(Problem):
    """Groups of one length, with their designs as data. Every coordinate is shared."""

    length: int = field(kw_only=True)
    whole: "GroupedProblem | None" = field(kw_only=True)

    @property
    def block_limit(self) -> int:
        """One of a few sizes, so that a new number of groups seldom compiles."""
        most = 1 << max(_ROWS_AT_ONCE // self.length, 1).bit_length() - 1
        return min(most, 8 ** math.ceil(math.log(self.rows.count, 8)))

    @property
    def work(self) -> int:
        return self.rows.count * self.length

    @property
    def coefficients(self) -> np.ndarray:
        assert self.whole is not None
        return self.whole.coefficients

    def place(self, row: int) -> str:
        assert self.whole is not None
        return f" in the group {listing([self.whole.keys[self.rows.position(row)]])}"

    def counts_padding(self, point: np.ndarray) -> bool:
        """Whether a few groups get other values when they are padded by one more row."""
        model, data = self.model, self.rows.data
        padded = np.flatnonzero(data[_WEIGHTS][:, -1] == 0)
        if self.whole is None or model.grouping is None or model.grouping.rows or not np.size(padded):
            return False
        own = {name: each[np.resize(padded, 8)] for name, each in data.items()}
        longer = {name: np.concatenate([each, each[:, -1:]], axis=1) for name, each in own.items()}
        found, layout = [], self.whole.layout
        for given in (own, longer):
            compiled, closed_over = _rule_of_groups(model, model.logpdf, layout, row_shapes(given))
            found.append(
                compiled([*given.values()], [*_shared_values(layout, point), *self.whole.constants, *closed_over])
            )
        return not np.allclose(*found, rtol=1e-9, atol=1e-9, equal_nan=True)

    def without_rows(self) -> Problem:
        return super().without_rows().replace(whole=None)


@dataclass(frozen=True)
class GroupedProblem(Problem):
    """`kernel` is that of one length, and says whether to differentiate forward."""

    kernel_for: Callable[[int], tuple[Kernel, list[Any]]] = field(kw_only=True)
    repeats: Any = None  # how often a resample holds each group

    @functools.cached_property
    def members(self) -> Members:
        return Members.of(self.rows)

    @property
    def keys(self) -> Any:
        assert self.rows.groups is not None
        return self.recipe.keys[self.rows.groups[self.members.firsts]]

    @property
    def _weighs_rows(self) -> bool:
        return "freq_weights" in self.model.arguments

    @functools.cached_property
    def units(self) -> Rows:
        rows, firsts = self.rows, self.members.firsts
        own = None if rows.frequencies is None or self._weighs_rows else rows.frequencies[firsts]
        own = own if self.repeats is None else self.repeats
        return Rows(len(firsts), frequencies=own, sampling=None if rows.sampling is None else rows.sampling[firsts])

    def resampled(self, times: np.ndarray) -> Problem:
        return self.replace(repeats=times)

    def flaws(self) -> Iterator[tuple[np.ndarray, str]]:
        """Rows that do not suit their group, and why."""
        rows, roles = self.rows, self.recipe.roles
        whole = "differs from the row before it in its group, but a weight applies to a whole group"
        for values, name, equal, flaw in (
            (rows.order, roles.order, True, "ties with another row of its group, so their order is unknown"),
            (None if self._weighs_rows else rows.frequencies, roles.frequencies, False, whole),
            (rows.sampling, roles.sampling, False, whole),
        ):
            if isinstance(values, np.ndarray) and len(found := self.members.where_neighbours(values, equal)):
                yield found, f"In row {rows.position(found[0])}, {listing([name])} {flaw}."

    @functools.cached_property
    def _matrices(self) -> list[Any]:
        return [design.dense() if design.intercept else design.as_array() for design in self.designs]

    def bucket(self, groups: np.ndarray, length: int) -> Bucket:
        index, real = self.members.padded(groups, length)
        rows, products = self.rows, zip(self._matrices, self.offsets, strict=True)
        data = {name: each[index] for name, each in rows.data.items()}
        data[_WEIGHTS] = real * (rows.frequencies[index] if self._weighs_rows and rows.frequencies is not None else 1.0)
        for term, (matrix, offset) in enumerate(products):
            data[f"design {term}"] = matrix[index].astype(float)
            data |= {} if offset is None else {f"offset {term}": offset[index]}
        kernel, constants = self.kernel_for(length)
        kernel = kernel.variant(forward=True) if self.kernel.forward and not kernel.forward else kernel
        model = remembered(("bucket", self.model), lambda: self.model.replace(start=None, support=None, sort_by=None))
        rows, layout = self.units.take(groups).replace(data=data), self.layout.without_terms()
        constants = [*self.constants, *constants]
        return Bucket(model, Recipe(), rows, layout, kernel, constants, [], length=length, whole=self)

    @functools.cached_property
    def pieces(self) -> Sequence[Piece]:
        for _, message in self.flaws():
            raise ValueError(message)
        lengths = lengths_of(self.model, self.members.sizes)
        found = [(np.flatnonzero(lengths == length), length) for length in np.unique(lengths).tolist()]
        return [Piece(self.bucket(groups, length), None, groups) for groups, length in found]

    def evaluate(self, rule: Rule, point: np.ndarray, by_row: bool, keys: np.ndarray | None = None) -> np.ndarray:
        """A rule's values for each group, or `by_row`, at a point in the solver's units. `keys` go by group."""
        if self.as_traced is not None:
            self.as_traced.require_unchanged()
        found: Any = None
        for bucket, _, groups in self.pieces:
            assert isinstance(bucket, Bucket)
            data = {**bucket.rows.data, **({} if keys is None else {"key": keys[groups]})}
            compiled, closed_over = _rule_of_groups(self.model, rule, self.layout, row_shapes(data))
            rest = [*_shared_values(self.layout, point), *self.constants, *closed_over]
            values = in_blocks(
                lambda block, run=compiled, rest=rest: run(block, rest),
                [*data.values()],
                len(groups),
                bucket.block_limit,
            )
            if by_row:
                index, real = self.members.padded(groups, bucket.length)
                if values.shape[:2] != index.shape:
                    raise ValueError(f"A rule of `{self.model.name}` must return a value for each row of the group.")
                groups, values = index[real], values[real]
            found = (
                np.empty(((self.rows if by_row else self.units).count, *values.shape[1:])) if found is None else found
            )
            found[groups] = values
        return found


def lengths_of(model: Model, sizes: np.ndarray, counts: np.ndarray | None = None) -> np.ndarray:
    return padded_lengths(sizes, counts) if pads(model) else sizes


def pads(model: Model) -> bool:
    return "mask" in model.arguments or "freq_weights" in model.arguments


def _shared_values(layout: Layout, point: np.ndarray) -> list[np.ndarray]:
    return [point[place].reshape(_shape(part)) for part, place in layout.coordinates.items()]


def _shape(part: Any) -> tuple[int, ...]:
    return part.space.inner_shape if part.columns is None else part.shape


def _traced(model: Model, rule: Rule, layout: Layout, data: Shapes) -> tuple[Program, list[Any]]:
    """Its inputs: a group's data, each moving part's coordinates, each constant part, and what it closes over."""
    parts = [*layout.coordinates, *(part for part in layout.parts if part.is_constant)]
    varying = {part.name for part in layout.term_parts}
    varying |= {argument for argument, (name, _) in model.link_args.items() if name in varying}

    def of_group(*arrays: Any) -> Any:
        own, given = dict(zip(data, arrays, strict=False)), dict(zip(parts, arrays[len(data) :], strict=True))
        for term, part in enumerate(layout.term_parts):
            matrix = own[f"design {term}"]
            eta = (
                matrix @ given[part].reshape(layout.terms[term]).T
                if part.space.value_shape
                else matrix @ given[part].ravel()
            )
            given[part] = (eta.T + own[f"offset {term}"]).T if f"offset {term}" in own else eta
        values = {name: own[name] for name in model.data_arguments if name in own}
        extras = {"mask": own[_WEIGHTS] > 0, "freq_weights": own[_WEIGHTS], "by_row": frozenset({*values, *varying})}
        extras |= {"key": jax.random.wrap_key_data(own["key"], impl="threefry2x32")} if "key" in own else {}
        return result_of(model, rule, values | extras | arguments_of(model, layout.parts, layout.trees, given))

    shapes = [part.space.value_shape if part.is_constant else _shape(part) for part in parts]
    return traced_with_floats(of_group, data, shapes, model.name, "one group of the data")


def _rule_of_groups(model: Model, rule: Rule, layout: Layout, data: Shapes) -> tuple[Any, list[Any]]:
    def make() -> tuple[Any, list[Any]]:
        program, closed_over = _traced(model, rule, layout, data)
        of_groups = jax.vmap(lambda own, rest: program(*own, *rest)[0], (0, None))
        return remembered(("group rule", fingerprint(program)), lambda: jax.jit(of_groups)), closed_over

    return remembered((rule, *_key(model, layout, data)), make) if model.self_contained else make()


def _key(model: Model, layout: Layout, data: Shapes) -> tuple[Any, ...]:
    return model, *((part.space, part.shape, part.is_constant, part.varies) for part in layout.parts), *data.items()


def bind_groups(model: Model, recipe: Recipe, rows: Rows, shapes: Shapes, layout: Layout) -> GroupedProblem:
    """`shapes` are those of one row's data."""
    one_row = {**shapes, _WEIGHTS: jax.ShapeDtypeStruct((), float)}
    for term, part in enumerate(layout.term_parts):
        one_row[f"design {term}"] = jax.ShapeDtypeStruct((layout.terms[term].width,), float)
        one_row |= {f"offset {term}": one_row[_WEIGHTS]} if part.name in rows.offsets else {}

    first: list[AsTraced | None] = []

    def make(data: Shapes) -> tuple[Kernel, list[Any]]:
        own = {name: data[name] for name in shapes}
        tracing = functools.partial(_traced, model, one_number(model, own), layout, data)
        program, closed_over = tracing()
        if not first:
            first.append(AsTraced.of(model, tracing, program, closed_over))
        inputs, end = program.inputs, len(data) + len(layout.coordinates)
        groups = dict(zip(data, inputs, strict=False)), [], inputs[len(data) : end], inputs[end:]
        return remembered((fingerprint(program), tuple(data), end), lambda: Kernel(program, *groups)), closed_over

    @functools.cache
    def kernel_for(length: int) -> tuple[Kernel, list[Any]]:
        data = {name: jax.ShapeDtypeStruct((length, *each.shape), each.dtype) for name, each in one_row.items()}
        return remembered(_key(model, layout, data), lambda: make(data)) if model.self_contained else make(data)

    assert rows.groups is not None
    sizes = np.bincount(rows.groups)
    kernel = kernel_for(int(lengths_of(model, sizes[sizes > 0]).max()))[0]
    constants = [part.pinned for part in layout.parts if part.is_constant]
    return GroupedProblem(
        model, recipe, rows, layout, kernel, constants, [], as_traced=next(iter(first), None), kernel_for=kernel_for
    )
