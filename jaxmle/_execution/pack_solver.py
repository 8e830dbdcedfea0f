"""The whole solve of a pack of fits as one compiled function: checks, starts, Newton's method and errors."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._data.stacks import Arrays
from .._inference.estimates import standard_errors
from .._likelihood.problem import Problem
from .._likelihood.sums import Block
from .._solver.descent import descend_fully
from .._solver.newton import NewtonState, brisk, certify, has_ended, initial_state, newton_loop
from .packing import Pack
from .settings import observations
from .tiles import Shared, Tiles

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
    def at(points: Any, limit: Any, held: Any = False, resumed: bool = True) -> "Saved":
        state, zero = initial_state(points, 1.0), np.zeros(points.shape[1:])
        held = np.broadcast_to(held, points.shape)
        return Saved(state, points, held, zero + limit, zero + resumed > 0, zero, state.hessian)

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
    return jax.tree.flatten(Saved.at(np.zeros((size, 1)), 0))


def solve_pack(
    problem: Problem, common: Arrays, optimizer: Any, pack: Pack, saved: Any, given: Any, counts: Any, shared: Shared
) -> tuple[Any, Any]:
    """Returns a row of results for each slot, and the flat `Saved`.

    `counts` are the slots in use, and the share of the work that may be left for a later pack,
    so that the others need not wait for it.
    """
    layout, slots = problem.layout, len(given)
    tiles, before = Tiles(problem, pack, common, shared, slots), Saved.of(saved, len(layout.free))
    sound = tiles.sound & (jnp.arange(slots) < counts[0])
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
            for each, mask in zip(tiles.penalized_sums(free), masks, strict=True)
        ]

    if optimizer is None:
        least = counts[1] * (tiles.rows * ~state.done).sum()

        def worthwhile(going: Any, steps: Any) -> Any:
            return ((tiles.rows * going).sum() >= least) & (steps < _STEPS_PER_CALL)

        state, value = newton_loop(loss, state, before.limit, layout.unitless, brisk(len(layout.free)), worthwhile)
    else:
        state, value = _other(optimizer, problem, tiles, loss, state, before.limit)
    certain, root = certify(state, start, layout.unitless)
    surveyed = pack.arrays.sampling is not None
    products = tiles.sums("products", state.point)[2] if surveyed else before.products

    point, root = layout.expand(state.point.T, shared.pinned), jnp.moveaxis(root, -1, 0)
    directions = layout.expand(root.mT, fill=0.0).mT
    if shared.transform is not None:
        point, directions = point @ shared.transform.T, shared.transform @ directions
    values, push = layout.report(point)
    errors = standard_errors(push(directions), root, products.T if surveyed else None, tiles.weight)
    outcome = jnp.select(
        [
            ~sound,
            jnp.isinf(state.value) & jnp.isfinite(value),
            jnp.isinf(state.value),
            certain,
            has_ended(state, before.limit),
        ],
        [BAD_DATA, BAD_GRADIENT, BAD_START, CERTAIN, DOUBTFUL],
        UNFINISHED,
    )
    known = jnp.where(outcome == CERTAIN, 1.0, jnp.nan)
    loglik, nobs = -tiles.weight * state.value * known, jnp.where(sound, tiles.nobs, jnp.nan)
    figures = jnp.stack([outcome, loglik, nobs, state.steps * (outcome == CERTAIN)], axis=1)
    results = jnp.concatenate([figures, values * known[:, None], errors * known[:, None]], axis=1)
    return results, Saved(state, start, before.held, before.limit, sound, tiles.weight, products).flat(jnp)


def sum_pack(problem: Problem, common: Arrays, what: str, pack: Pack, points: Any, shared: Shared) -> list[Any]:
    """The sums of an order, or the "penalized" ones up to the Hessian, at (slots, free) points."""
    tiles = Tiles(problem, pack, common, shared, len(points))
    sums = tiles.penalized_sums(points.T) if what == "penalized" else tiles.sums(what, points.T)
    return [jnp.moveaxis(each, -1, 0) for each in sums]


def _other(
    optimizer: Any, problem: Problem, tiles: Tiles, loss: Any, state: NewtonState, limit: Any
) -> tuple[NewtonState, Any]:
    def climb(start: Any, block: Block, weight: Any, count: Any, limit: Any, skipped: Any) -> Any:
        def own_loss(free: Any, order: Any, _: Any) -> list[Any]:
            sums = tiles.tile_sums(order, free, block)
            less = [0.0] * len(sums) if problem.penalty is None else tiles.penalty(order, free)
            return [(each - own) / weight for own, each in zip(sums, less, strict=True)]

        return descend_fully(optimizer, own_loss, start, count, limit, skipped)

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
