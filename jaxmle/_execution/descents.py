"""Driving any optax optimizer from Python, some compiled steps at a time, on all the rows or on minibatches."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from .._likelihood.compiling import cpu
from .._likelihood.functions import PointFunction
from .._likelihood.problem import Problem
from .._solver.descent import arrived, begin, descend
from .._solver.newton import NewtonState, initial_state
from .climb import Loss, Watch
from .device import choose_devices
from .host import sums_of
from .penalties import traced_penalty
from .settings import Settings
from .traced import inputs_of, laid_out, skeleton_of, total_sums


class Stride(NamedTuple):
    point: np.ndarray
    steps: int  # in all
    failed: bool
    values: np.ndarray  # the loss after each of its steps


def _batches(count: int, size: int, steps: int, random: np.random.Generator) -> Iterator[np.ndarray]:
    """(steps + 1, size) rows, of which the last are the next call's first. Each epoch is a new shuffle."""
    waiting = np.zeros(0, np.intp)
    while True:
        epochs = -(-((steps + 1) * size - len(waiting)) // count)
        waiting = np.concatenate([waiting, *(random.permutation(count) for _ in range(epochs))])
        yield waiting[: (steps + 1) * size].reshape(-1, size)
        waiting = waiting[steps * size :]


def strides(problem: Problem, settings: Settings, start: np.ndarray, device: Any) -> Iterator[Stride]:
    layout, total, skeleton, inputs = problem.layout, problem.total_weight, skeleton_of(problem), inputs_of(problem)
    share = min((settings.batch_size or math.inf) / problem.units.count, 1)
    # Few enough steps per call that Ctrl-C is prompt, and enough that the checks between them cost little.
    cost = problem.rows.count * share * (10 + min(layout.size, 100)) + 10 * layout.size
    length, random = int(np.clip(2e8 / cost, 2, 25 if share == 1 else 250)), np.random.default_rng(settings.seed)
    counts = [len(each.block.weights) for each in inputs] if share < 1 else []
    batches = [_batches(count, max(round(share * count), 1), length, random) for count in counts]

    @jax.jit
    def some_steps(descent: Any, inputs: Any, rows: Any) -> Any:
        def sampled(own: Any, rows: Any) -> Any:
            block = jax.tree.map(lambda each: each[rows], own.block)
            return own._replace(block=block._replace(weights=block.weights * len(own.block.weights) / len(rows)))

        whole = None if rows else laid_out(skeleton, inputs)

        def loss(free: Any, order: Any, step: Any) -> list[Any]:
            if order == "hessian" and layout.is_large:
                return [None] * 3
            used = whole or laid_out(
                skeleton, [sampled(own, each[step]) for own, each in zip(inputs, rows, strict=True)]
            )
            sums = total_sums(skeleton, used, order, free)
            if isinstance(problem.penalty, PointFunction):
                less = traced_penalty(problem, order, layout.expand(free), problem.transform, problem.penalty.constants)
                sums = [own - each for own, each in zip(sums, less, strict=True)]
            return [-each / total for each in sums]

        return descend(settings.optimizer, loss, descent, length, settings.limit)

    descent, inputs = jax.device_put((begin(settings.optimizer, jax.numpy.asarray(start)), inputs), device)
    steps = 0
    while steps < settings.limit and not descent.failed:
        descent, values = some_steps(descent, inputs, [next(each) for each in batches])
        before, steps = steps, int(descent.steps)
        shown = np.asarray(values)[: 0 if batches else steps - before]
        yield Stride(np.asarray(descent.point), steps, bool(descent.failed), shown)


def climb_with(
    problem: Problem, settings: Settings, loss: Loss, start: np.ndarray, count: float, watch: Watch, device: Any
) -> NewtonState:
    """The state describes the point where the optimizer ends."""
    end, check = Stride(start, 0, False, np.zeros(0)), 0.0
    value, gradient, hessian = loss(start, "hessian")
    peak, done = np.abs(hessian.diagonal()), arrived(gradient, hessian, count, np.inf)
    watch(value, start)
    for end in () if done or not np.isfinite(value) else strides(problem, settings, start, device):
        if end.steps < min(check, settings.limit) and not end.failed:
            continue
        before, (value, gradient, hessian) = value, loss(end.point, "hessian")
        for each in end.values[:-1]:
            watch(each, None)
        watch(value, end.point)
        peak, check = np.maximum(peak, np.abs(hessian.diagonal())), end.steps + steps_per_check(problem, settings)
        if done := end.failed or arrived(gradient, hessian, count, before - value):
            break
    return initial_state(end.point, count)._replace(
        value=value, gradient=gradient, hessian=hessian, peak=peak, steps=end.steps + 1.0, done=np.bool_(done)
    )


def steered_by_minibatches(problem: Problem, settings: Settings, start: np.ndarray) -> np.ndarray:
    """With no optimizer named: where Adam leads, if that is better. The default method goes on from there."""
    import optax

    steps = 1000
    adam = optax.adam(optax.cosine_decay_schedule(0.02, steps))
    device = next(iter(choose_devices(settings.device, False)), cpu())
    *_, end = strides(problem, replace(settings, optimizer=adam, max_steps=steps), start, device)
    sums = sums_of(problem, hoists=False)
    return end.point if sums(end.point, "value")[0] > sums(start, "value")[0] else start


def steps_per_check(problem: Problem, settings: Settings) -> float:
    """A check reads all the rows, so minibatches go on for some epochs between two."""
    batches = problem.units.count / (settings.batch_size or math.inf)
    return 4 * batches if batches > 1 else 0
