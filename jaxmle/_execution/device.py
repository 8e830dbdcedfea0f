"""Choosing devices, and sums over rows that stay on one."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from .._likelihood.compiling import padded, remembered
from .._likelihood.kernel import DEPTH, Order
from .._likelihood.problem import Problem
from .._likelihood.sums import Block, SparseRows, traced_sums
from .._threads import CORES, for_each
from .host import PieceSums

_SPAN_NUMBERS = 1 << 25
# Threads to a device. It takes several to fill the link to it, and some copy while others compute.
FEEDERS = min(max(CORES, 2), 8)


def choose_devices(device: Any, worthwhile: bool) -> list[Any]:
    """The devices to compute on; none means the CPU's threads. By default a GPU, if it is `worthwhile`."""
    if device is None:
        return jax.local_devices() if worthwhile and jax.default_backend() == "gpu" else []
    if isinstance(device, str):
        try:
            return [] if device == "cpu" else jax.local_devices(backend=device)
        except RuntimeError:
            raise ValueError(
                f'JAX has no {device!r} device here. Pass device="cpu", or install the `cuda` extra for a GPU.'
            ) from None
    devices = list(device) if isinstance(device, list | tuple) else [device]
    if not devices or not all(isinstance(each, jax.Device) for each in devices):  # pyright: ignore
        raise ValueError(f'`device` must be "cpu", "gpu", a JAX device or a list of them, not {device!r}.')
    return devices


def as_arrays(problem: Problem, rows: slice = slice(None), size: int | None = None) -> Block:
    """Some rows as plain arrays, padded to `size` with rows of no weight."""
    block = problem.block(rows)
    count = len(range(problem.rows.count)[rows])
    weights = np.zeros(size or count)
    weights[:count] = 1.0 if block.weights is None else block.weights
    block = block._replace(designs=[design.as_array() for design in block.designs], weights=None)
    return jax.tree.map(lambda array: padded(array, len(weights)), block)._replace(weights=weights)


def by_columns(problem_terms: Sequence[Any], block: Block) -> Block:
    """In JAX: float64 designs of columns by rows, each with its intercept if that was implied."""

    def columns(matrix: Any, width: int) -> Any:
        if isinstance(matrix, SparseRows):
            return matrix
        implied = [(0, 0)] * (matrix.ndim - 2) + [(width - matrix.shape[-1], 0), (0, 0)]
        return jax.numpy.pad(matrix.astype(float).mT, implied, constant_values=1.0)

    return block._replace(
        designs=[columns(each, term.width) for each, term in zip(block.designs, problem_terms, strict=True)]
    )


def on_devices(problem: Problem, devices: Sequence[Any]) -> Any:
    make = functools.partial(DeviceSums, devices=devices)
    return PieceSums(problem, make) if problem.pieces else make(problem)


class DeviceSums:
    """`HostSums` for a GPU: the rows cross over once, and only sums come back. Devices share the spans."""

    large = True

    def __init__(self, problem: Problem, devices: Sequence[Any]) -> None:
        self.problem = problem
        count, width = problem.rows.count, 1 + sum(term.width for term in problem.layout.terms)
        most = min(max(count, problem.block_limit or 1024), _SPAN_NUMBERS // width)
        size = min(1 << (most - 1).bit_length(), 8 * problem.kernel.block_rows(1 << 30)) if problem.rows.data else 1
        self._devices, self._spans = devices, [None] * -(-count // size)
        self.set_constants(problem.constants)

        def send(at: int, _: int) -> None:
            block = as_arrays(problem, slice(at * size, (at + 1) * size), size)
            self._spans[at] = jax.block_until_ready(jax.device_put(block, devices[at % len(devices)]))

        for_each(send, range(len(self._spans)), FEEDERS * len(devices))

    def set_constants(self, constants: Sequence[Any]) -> None:
        self._constants = [jax.device_put(constants, device) for device in self._devices]

    def __call__(self, free: np.ndarray, order: Order) -> Sequence[Any]:
        kernel, layout = self.problem.kernel, self.problem.layout
        terms = layout.terms

        def add(totals: list[Any], point: Any, block: Block, constants: Any) -> list[Any]:
            sums = traced_sums(kernel, terms, order, point, by_columns(terms, block), constants)
            return [total + each for total, each in zip(totals, sums, strict=True)]

        compiled = remembered(("device sums", kernel, terms, order), functools.partial(jax.jit, add))
        zeros = [np.zeros((layout.size,) * rank) for rank in range(DEPTH[order])]
        totals, points = (
            [jax.device_put(each, device) for device in self._devices] for each in (zeros, layout.expand(free))
        )
        for at, span in zip(itertools.cycle(range(len(totals))), self._spans):
            totals[at] = kernel.run(compiled, totals[at], points[at], span, self._constants[at])
        return layout.restrict([np.sum(each, axis=0) for each in zip(*jax.device_get(totals), strict=True)])
