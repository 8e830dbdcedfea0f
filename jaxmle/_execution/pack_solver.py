"""The whole solve of a pack of fits as one compiled function: checks, starts, Newton's method and errors."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._data.stacks import Arrays, prepared
from .._inference.estimates import sandwich_filling
from .._likelihood.problem import Problem
from .._likelihood.starts import first_finite, guessed_starts
from .._likelihood.sums import Block, TracedDesign, linear_predictors, traced_sums
from .._model import call
from .._solver.descent import arrived, begin, descend
from .._solver.newton import NewtonState, brisk, certify, initial_state, newton
from .device import by_columns
from .packing import Pack
from .settings import observations

# How a fit left the pack.
UNFINISHED, CERTAIN, DOUBTFUL, BAD_DATA, BAD_START, BAD_GRADIENT = range(6)

_STEPS_PER_CALL = 60  # so that Ctrl-C is prompt


class Saved(NamedTuple):
    """What a fit carries from one call to the next. Fits run along the last axis."""

    state: NewtonState
    start: Any
    held: Any
    limit: Any  # on steps
    resumed: Any  # False: find a start first
    weight: Any
    products: Any  # of the rows' scores, with sampling weights

    @staticmethod
    def at(points: Any, held: Any, limit: Any, resumed: bool = True) -> "Saved":
        zero = np.zeros(points.shape[1:])
        return Saved(
            initial_state(points, 1.0),
            points,
            held,
            zero + limit,
            zero + resumed > 0,
            zero,
            0 * initial_state(points, 1.0).hessian,
        )

    def flat(self, xp: Any = np) -> Any:
        """One (fits, numbers) array, since every array that crosses to a device costs time."""
        return xp.concatenate([each.reshape(-1, each.shape[-1]) for each in jax.tree.leaves(self)], dtype=float).T

    @staticmethod
    def of(flat: Any, size: int) -> "Saved":
        likes, structure = _structure(size)
        ends = np.cumsum([math.prod(like.shape) for like in likes])
        pieces = [
            flat.T[end - like.size : end].reshape((*like.shape[:-1], -1)) for like, end in zip(likes, ends, strict=True)
        ]
        return structure.unflatten(
            each > 0 if like.dtype == bool else each for each, like in zip(pieces, likes, strict=True)
        )


@functools.cache
def _structure(size: int) -> tuple[list[np.ndarray], Any]:
    return jax.tree.flatten(Saved.at(np.zeros((size, 1)), np.zeros((size, 1), bool), 0))


class Shared(NamedTuple):
    """What is the same in every pack."""

    constants: Any
    pinned: Any
    default: Any
    guess: Any  # which of the start rule's points
    levels: Any
    transform: Any
    inverse: Any


class _Tiles:
    """A pack's rows, checked and laid out for the kernel."""

    def __init__(self, problem: Problem, pack: Pack, common: Arrays, shared: Shared, slots: int) -> None:
        self._problem, self._owner, self._shared, self._slots = problem, pack.owner, shared, slots
        axes = jax.tree.map(lambda is_common: None if is_common else 0, common)
        arrays = pack.arrays._replace(data=prepared(problem.model, pack.arrays.data))
        lengths = pack.lengths
        # Groups were checked as a table. Stacks are checked here, where their rows are in cache anyway.
        checks = functools.partial(self._screened, drops=problem.recipe.missing == "drop", checked=lengths is not None)
        weighted = arrays.frequencies is not None or arrays.sampling is not None or problem.recipe.missing == "drop"
        patched, used, self.sound = jax.vmap(checks, (axes, 0), axis_size=slots)(arrays, lengths)
        if weighted and lengths is None:
            arrays, axes = patched, jax.tree.map(lambda _: 0, common)
        frequencies = used * (1.0 if arrays.frequencies is None else arrays.frequencies)
        self._sampling = 1.0 if arrays.sampling is None else arrays.sampling
        self.rows, self.nobs = self.by_fit(used.sum(axis=1)), self.by_fit(frequencies.sum(axis=1))
        self.weight = self.by_fit((frequencies * self._sampling).sum(axis=1))
        self._data, self._data_axes = arrays.data, axes.data

        data, data_axes, self._kernel = dict(arrays.data), dict(axes.data), problem.kernel
        if self._kernel.hoisted:
            compute, self._kernel = self._kernel.hoisted
            terms = jax.vmap(compute, (data_axes, None), axis_size=slots)(data, shared.constants)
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
        source = jnp.where(used, jnp.arange(count), jnp.argmax(used))
        return jax.tree.map(lambda each: each[source], arrays), 1.0 * used, ~bad.any()

    def by_fit(self, by_tile: Any) -> Any:
        if self._owner is None:
            return by_tile
        return jax.ops.segment_sum(by_tile, self._owner, self._slots, indices_are_sorted=True, mode="promise_in_bounds")

    def tile_sums(self, order: Any, free: Any, block: Block) -> Any:
        layout = self._problem.layout
        point = layout.expand(free, self._shared.pinned)
        return layout.restrict(traced_sums(self._kernel, layout.terms, order, point, block, self._shared.constants))

    def sums(self, order: Any, free: Any) -> list[Any]:
        """For (free, fits) points, with the fits last."""
        block = self.block._replace(weights=self.block.weights * self._sampling) if order == "products" else self.block
        found = jax.vmap(functools.partial(self.tile_sums, order), (0, self.axes))(self._by_tile(free), block)
        return [jnp.moveaxis(self.by_fit(each), 0, -1) for each in found]

    def misindexed(self, free: Any) -> Any:
        """Which fits read an array at a bad index from their data."""
        layout, shared = self._problem.layout, self._shared
        if self._kernel.compiled_misindexed is None:
            return jnp.zeros(self._slots, bool)

        def of_tile(free: Any, block: Block) -> Any:
            block = block._replace(designs=[TracedDesign(each) for each in block.designs])
            eta, rest = linear_predictors(layout.terms, block, layout.expand(free, shared.pinned), jnp)
            eta = jnp.zeros((0, len(block.weights))) if eta is None else eta
            return self._kernel.misindexed(
                eta, jnp.zeros(0) if rest is None else rest, block.data, shared.constants
            ).sum()

        return self.by_fit(jax.vmap(of_tile, (0, self.axes))(self._by_tile(free), self.block)) > 0

    def _by_tile(self, free: Any) -> Any:
        return free.T if self._owner is None else free.T[self._owner]

    def start(self, given: Any) -> Any:
        """Each tile guesses, and a fit takes the mean of its tiles' guesses."""
        model, layout, shared = self._problem.model, self._problem.layout, self._shared

        def guess(data: Any, offsets: Any) -> Any:
            return guessed_starts(model, layout, data, offsets, shared.levels, jnp)[shared.guess]

        guesses = jax.vmap(guess, (self._data_axes, self.axes.offsets), axis_size=self._slots)(
            self._data, self.block.offsets
        )
        known = jnp.isfinite(guesses)
        guessed = self.by_fit(jnp.where(known, guesses, 0.0)) / self.by_fit(1.0 * known)
        point = first_finite(given, guessed, shared.default, jnp)
        return (point if shared.inverse is None else point @ shared.inverse.T)[:, layout.free].T


def solve_pack(
    problem: Problem,
    common: Arrays,
    optimizer: Any,
    pack: Pack,
    saved: Any,
    given: Any,
    counts: Any,
    shared: Shared,
) -> tuple[Any, Any]:
    """Returns a row of results for each slot, and the flat `Saved`.

    `counts` are the slots in use, and whether the last third of the work may be left for a later pack,
    so that the others need not wait for them.
    """
    layout, slots = problem.layout, len(given)
    tiles, before = _Tiles(problem, pack, common, shared, slots), Saved.of(saved, len(layout.free))
    sound = (tiles.sound | (pack.owner is not None)) & (tiles.rows > 0) & (jnp.arange(slots) < counts[0])
    start = jnp.where(before.resumed, before.start, tiles.start(given))
    sound &= before.resumed | ~tiles.misindexed(start)
    state = before.state._replace(
        trial=jnp.where(before.resumed, before.state.trial, start),
        count=observations(tiles.rows, tiles.nobs, jnp),
        done=before.state.done | ~sound,
    )

    def loss(free: Any) -> list[Any]:
        masks = [False, before.held, before.held | before.held[:, None]]
        return [
            jnp.where(mask, 0.0, -each / tiles.weight)
            for each, mask in zip(tiles.sums("hessian", free), masks, strict=True)
        ]

    if optimizer is None:
        state, value = _newton(loss, state, before.limit, tiles.rows * counts[1], layout.unitless)
    else:
        state, value = _other(optimizer, tiles, loss, state, before.limit)
    certain, root = certify(state, start, layout.unitless)
    surveyed = pack.arrays.sampling is not None
    products = tiles.sums("products", state.point)[2] if surveyed else before.products

    point, root = layout.expand(state.point.T, shared.pinned), jnp.moveaxis(root, -1, 0)
    directions = layout.expand(root.mT, fill=0.0).mT
    if shared.transform is not None:
        point, directions = point @ shared.transform.T, shared.transform @ directions
    values, push = layout.report(point)
    spread, weight = push(directions), tiles.weight[:, None, None]
    filled = spread @ sandwich_filling(root, products.T, weight) if surveyed else spread / weight
    outcome = jnp.select(
        [
            ~sound,
            jnp.isinf(state.value) & jnp.isfinite(value),
            jnp.isinf(state.value),
            certain,
            _ended(state, before.limit),
        ],
        [BAD_DATA, BAD_GRADIENT, BAD_START, CERTAIN, DOUBTFUL],
        UNFINISHED,
    )
    figures = jnp.stack([outcome, -tiles.weight * state.value, tiles.nobs, state.steps], axis=1)
    results = jnp.concatenate([figures, values, jnp.sqrt((spread * filled).sum(axis=-1))], axis=1)
    return results, Saved(state, start, before.held, before.limit, sound, tiles.weight, products).flat(jnp)


def _ended(state: NewtonState, limit: Any) -> Any:
    return state.done | ((state.steps > limit) & ~(state.probing & (limit > 0)))


def _newton(loss: Any, state: NewtonState, limit: Any, sizes: Any, unitless: Any) -> tuple[NewtonState, Any]:
    """The final state, and the last loss seen."""
    optimizer = newton(unitless=unitless, precision=brisk(len(unitless)))

    def step(carry: Any) -> Any:
        state, _, calls = carry
        value, gradient, hessian = loss(state.trial)
        resting = state._replace(done=_ended(state, limit))
        moved: Any = optimizer.update(gradient, resting, state.trial, value=value, hessian=hessian)[1]
        return moved._replace(done=jnp.where(resting.done, state.done, moved.done)), value, calls + 1

    def busy(carry: Any) -> Any:
        going = ~_ended(carry[0], limit)
        return going.any() & (3 * (sizes * going).sum() >= (sizes * ~state.done).sum()) & (carry[2] < _STEPS_PER_CALL)

    return jax.lax.while_loop(busy, step, (state, state.value, 0))[:2]


def _other(optimizer: Any, tiles: _Tiles, loss: Any, state: NewtonState, limit: Any) -> tuple[NewtonState, Any]:
    def climb(start: Any, block: Block, weight: Any, count: Any, limit: Any, skipped: Any) -> Any:
        def own_loss(free: Any, order: Any) -> list[Any]:
            return [-each / weight for each in tiles.tile_sums(order, free, block)]

        def some_steps(carry: Any) -> Any:
            descent, values = descend(optimizer, own_loss, carry[0], 10, limit)
            _, gradient, hessian = own_loss(descent.point, "hessian")
            return (
                descent,
                values[-1],
                descent.failed | arrived(gradient, hessian, count, carry[1] - values[-1]),
            )

        going = lambda carry: ~carry[2] & (carry[0].steps < limit)  # noqa: E731
        descent, _, done = jax.lax.while_loop(going, some_steps, (begin(optimizer, start), jnp.inf, skipped))
        return descent.point, descent.steps, done

    arguments = state.trial.T, tiles.block, tiles.weight, state.count, limit, state.done
    points, steps, done = jax.vmap(climb, (0, tiles.axes, 0, 0, 0, 0))(*arguments)
    (value, gradient, hessian), first = loss(points.T), loss(state.trial)[2]
    peak = jnp.maximum(jnp.abs(jnp.diagonal(hessian)), jnp.abs(jnp.diagonal(first))).T
    finite = jnp.isfinite(value + gradient.sum(axis=0) + hessian.sum(axis=(0, 1)))
    return state._replace(
        point=points.T,
        value=jnp.where(finite, value, jnp.inf),
        gradient=gradient,
        hessian=hessian,
        peak=peak,
        steps=steps + 1,
        done=done,
    ), value
