"""The rows of a pack inside the compiled solver: their checks, starts and sums."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._data.stacks import Arrays, prepared
from .._likelihood.problem import FIRTH, Problem
from .._likelihood.starts import first_finite, guessed_starts
from .._likelihood.sums import Block, misindexed_in, traced_sums
from .._model import call
from .device import by_columns
from .firth import firth_in_tiles
from .packing import Pack
from .penalties import traced_penalty


class Shared(NamedTuple):
    """What is the same in every pack."""

    constants: Any
    pinned: Any
    default: Any
    guess: Any  # which of the start rule's points
    levels: Any
    transform: Any
    inverse: Any
    penalty: Any  # its constants


class Tiles:
    """A pack's rows, checked and laid out for the kernel."""

    def __init__(self, problem: Problem, pack: Pack, common: Arrays, shared: Shared, slots: int) -> None:
        self._problem, self._owner, self._shared, self._slots = problem, pack.owner, shared, slots
        axes = jax.tree.map(lambda is_common: None if is_common else 0, common)
        arrays = pack.arrays._replace(data=prepared(problem.model, pack.arrays.data))
        lengths, self._count = pack.lengths, slots if pack.owner is None else len(pack.owner)
        # Groups were checked as a table. Stacks are checked here, where their rows are in cache anyway.
        checks = functools.partial(self._screened, drops=problem.recipe.missing == "drop", checked=lengths is not None)
        weighted = arrays.frequencies is not None or arrays.sampling is not None or problem.recipe.missing == "drop"
        patched, used, sound = jax.vmap(checks, (axes, 0), axis_size=self._count)(arrays, lengths)
        self._stand_in = weighted and lengths is None
        if self._stand_in:
            # Common designs stay common, unless rows that they lack must be replaced.
            kept = {} if problem.recipe.missing == "drop" else {at: None for at, each in common.designs.items() if each}
            axes = jax.tree.map(lambda _: 0, common)
            axes = axes._replace(designs={**axes.designs, **kept})
            arrays = patched._replace(designs={**patched.designs, **{at: arrays.designs[at] for at in kept}})
        frequencies = used * (1.0 if arrays.frequencies is None else arrays.frequencies)
        self._sampling = 1.0 if arrays.sampling is None else arrays.sampling
        self.rows, self.nobs = self.by_fit(used.sum(axis=1)), self.by_fit(frequencies.sum(axis=1))
        self.sound = (sound if lengths is None else True) & (self.rows > 0)
        self.weight = self.by_fit((frequencies * self._sampling).sum(axis=1))
        self._data, self._data_axes = arrays.data, axes.data

        data, data_axes, self._kernel = dict(arrays.data), dict(axes.data), problem.kernel
        if self._kernel.hoisted and problem.penalty != FIRTH:
            compute, self._kernel = self._kernel.hoisted
            terms = jax.vmap(compute, (data_axes, None), axis_size=self._count)(data, shared.constants)
            data, data_axes = data | terms, data_axes | dict.fromkeys(terms, 0)

        def block(data: Any, arrays: Arrays, weights: Any) -> Block:
            terms = [str(at) for at in range(len(problem.layout.terms))]
            return Block(
                [data[name] for name in self._kernel.data],
                [arrays.designs[at] for at in terms],
                [arrays.offsets.get(at) for at in terms],
                weights,
            )

        self.block = by_columns(problem.layout.terms, block(data, arrays, frequencies * self._sampling))
        self.axes = block(data_axes, axes, 0)

    def _screened(self, arrays: Arrays, length: Any, *, drops: bool, checked: bool) -> tuple[Arrays, Any, Any]:
        """For one tile: its arrays with unused rows replaced by a used one, which are used, and if all is well."""
        count = len(jax.tree.leaves(arrays)[0])
        if checked:
            return arrays, 1.0 * (jnp.arange(count) < length), jnp.array(True)

        def anywhere(test: Callable[[Any], Any], arrays: Arrays) -> Any:
            found = [test(each).reshape(count, -1).any(axis=1) for each in jax.tree.leaves(arrays) if each.size]
            return functools.reduce(jnp.logical_or, found)

        present = ~anywhere(jnp.isnan, arrays) if drops else jnp.ones(count, bool)
        used, bad = present, jnp.zeros(count, bool)
        for weights in (each for each in arrays[3:] if each is not None):
            used, bad = used & (weights > 0), bad | ~(weights >= 0)
        infinite = self._problem.model.infinite
        data = {name: jnp.clip(each, -1, 1) if name in infinite else each for name, each in arrays.data.items()}
        finite = arrays._replace(data=data)
        if drops:
            bad = present & (bad | anywhere(lambda each: ~jnp.isfinite(each), finite))
        else:  # a sum is the fastest scan
            bad |= ~jnp.isfinite(sum(each.astype(float).sum() for each in jax.tree.leaves(finite)))
        if (support := self._problem.model.support) is not None:
            bad |= used & ~call(support.test, arrays.data).reshape(count, -1).all(axis=1)
        first = jnp.argmax(used)
        patched = jax.tree.map(lambda each: jnp.where(used, each.T, each[first].T[..., None]).T, arrays)
        return patched, 1.0 * used, ~bad.any()

    def by_fit(self, by_tile: Any) -> Any:
        if self._owner is None:
            return by_tile
        return jax.ops.segment_sum(by_tile, self._owner, self._slots, indices_are_sorted=True, mode="promise_in_bounds")

    def tile_sums(self, order: Any, free: Any, block: Block) -> Any:
        layout = self._problem.layout
        point = layout.expand(free, self._shared.pinned)
        common, constants = [axis is None for axis in self.axes.designs], self._shared.constants
        return layout.restrict(
            traced_sums(self._kernel, layout.terms, order, point, block, constants, common, self._stand_in)
        )

    def sums(self, order: Any, free: Any) -> list[Any]:
        """For (free, fits) points, with the fits last."""
        block = self.block._replace(weights=self.block.weights * self._sampling) if order == "products" else self.block
        found = jax.vmap(functools.partial(self.tile_sums, order), (0, self.axes))(self._by_tile(free.T), block)
        return [jnp.moveaxis(self.by_fit(each), 0, -1) for each in found]

    def penalty(self, order: Any, free: Any) -> Any:
        """A user's, for one fit."""
        shared = self._shared
        point = self._problem.layout.expand(free, shared.pinned)
        return traced_penalty(self._problem, order, point, shared.transform, shared.penalty)

    def penalized_sums(self, free: Any) -> list[Any]:
        problem, sums = self._problem, self.sums("hessian", free)
        if problem.penalty is None:
            return sums
        if problem.penalty == FIRTH:
            points = problem.layout.expand(self._by_tile(free.T), self._shared.pinned)
            less = firth_in_tiles(
                problem, points, self.block, self.axes, self._shared.constants, self.by_fit, self._by_tile
            )
        else:
            less = jax.vmap(functools.partial(self.penalty, "hessian"))(free.T)
        return [own - jnp.moveaxis(each, 0, -1) for own, each in zip(sums, less, strict=True)]

    def misindexed(self, free: Any) -> Any:
        """Which fits read an array at a bad index from their data."""
        layout, shared = self._problem.layout, self._shared
        if self._kernel.compiled_misindexed is None:
            return jnp.zeros(self._slots, bool)

        def of_tile(free: Any, block: Block) -> Any:
            point = layout.expand(free, shared.pinned)
            return misindexed_in(self._kernel, layout.terms, point, block, shared.constants).sum()

        return self.by_fit(jax.vmap(of_tile, (0, self.axes))(self._by_tile(free.T), self.block)) > 0

    def _by_tile(self, by_fit: Any) -> Any:
        return by_fit if self._owner is None else by_fit[self._owner]

    def start(self, given: Any) -> Any:
        """Each tile guesses, and a fit takes the mean of its tiles' guesses."""
        model, layout, shared = self._problem.model, self._problem.layout, self._shared

        def guess(data: Any, offsets: Any) -> Any:
            return guessed_starts(model, layout, data, offsets, shared.levels, jnp)[shared.guess]

        guesses = jax.vmap(guess, (self._data_axes, self.axes.offsets), axis_size=self._count)(
            self._data, self.block.offsets
        )
        known = jnp.isfinite(guesses)
        guessed = self.by_fit(jnp.where(known, guesses, 0.0)) / self.by_fit(1.0 * known)
        point = first_finite(given, guessed, shared.default, jnp)
        return (point if shared.inverse is None else point @ shared.inverse.T)[:, layout.free].T
