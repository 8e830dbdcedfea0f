"""Sums over the rows on the CPU: JAX differentiates blocks, BLAS does the designs, and threads share them."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from .._likelihood.compiling import cpu, padded
from .._likelihood.elsewhere import Elsewhere
from .._likelihood.kernel import DEPTH, Derivatives, Kernel, Order
from .._likelihood.problem import Problem, pulled_back
from .._likelihood.sums import Block, block_sums, linear_predictors
from .._threads import CORES, add_up, for_each

LARGE = 32_768  # rows; below this, one small kernel does everything, so that little is compiled
_SMALL_BLOCK, _WIDE_BLOCK, LARGE_BLOCK = 1024, 4096, 16_384
_SPAN_NUMBERS = 1 << 20  # of the designs, so that the second read of a span comes from cache


class _Span(NamedTuple):
    """Rows that BLAS takes at once, and their weights and data in the kernel's blocks."""

    block: Block
    length: int
    pieces: list[tuple[np.ndarray, list[np.ndarray]]]


class HostSums:
    """Call it with the free coordinates and an order, for the log-likelihood and its derivatives."""

    def __init__(self, problem: Problem, *, large: bool | None = None, hoists: bool = True) -> None:
        self.problem, self._kernel = problem, problem.kernel
        count, data = problem.rows.count, problem.rows.data
        self.large, self._lean = count >= LARGE if large is None else large, problem.layout.is_large
        whole = problem.block()
        width = sum(design.cost for design in whole.designs)
        large_block = LARGE_BLOCK if width * LARGE_BLOCK <= _SPAN_NUMBERS else _WIDE_BLOCK
        most = problem.block_limit or (large_block if self.large else _SMALL_BLOCK)
        self._size = self._kernel.block_rows(most, not self._lean) if data else 1
        self.set_constants(problem.constants)
        spans = -(-count * (width + 1) // max(_SPAN_NUMBERS, 4 * problem.layout.size**2))
        threaded = self.large or (problem.block_limit is not None and count > self._size)
        spans = -(-spans // CORES) * CORES if threaded else spans
        # Whole blocks, shared out evenly, so that no thread waits for another.
        starts = (round(at * count / (spans * self._size)) * self._size for at in range(spans))
        edges = [*sorted({start for start in starts if start < count}), count]
        self._spans = [self._span(whole, start, end) for start, end in itertools.pairwise(edges)]
        self._workers = CORES if threaded or count * (width + self._kernel.shared) ** 2 > 1e7 else 1
        if hoists and self.large and self._kernel.hoisted:
            self._hoist(self._kernel.hoisted[1])

    @property
    def leaves_cores_idle(self) -> bool:
        """Whether calls are long enough to run side by side, and each takes only one core."""
        return self.large and len(self._spans) == 1

    def _hoist(self, rest: Kernel) -> None:
        """Compute the costly terms in the data alone once, and keep them as data."""
        pieces = [data for span in self._spans for _, data in span.pieces]

        def extend(data: list[Any], _: int) -> None:
            given = dict(zip(self._kernel.data, data, strict=True))
            given |= self._kernel.run(self._kernel.compiled_prelude, given, self._constants)
            data[:] = jax.block_until_ready([given[name] for name in rest.data])

        extend(pieces[0], 0)  # alone, since it may compile
        for_each(extend, pieces[1:])
        self._kernel = rest

    def set_constants(self, constants: Sequence[Any]) -> None:
        self._constants = jax.device_put(constants, cpu()) if constants else []

    def _span(self, whole: Block, start: int, end: int) -> _Span:
        pieces = []
        for at in range(start, end, self._size):
            rows = slice(at, min(at + self._size, end))
            weights = _ones(self._size)[: rows.stop - at] if whole.weights is None else whole.weights[rows]
            if len(weights) < self._size:
                weights = np.concatenate([weights, np.zeros(self._size - len(weights))])
            pieces.append((weights, [padded(array[rows], self._size) for array in whole.data]))
        rows = slice(start, end)
        offsets = [None if offset is None else offset[rows] for offset in whole.offsets]
        return _Span(Block([], [design.take(rows) for design in whole.designs], offsets, None), end - start, pieces)

    def __call__(self, free: np.ndarray, order: Order) -> Sequence[Any]:
        point = self.problem.layout.expand(free)
        kept = DEPTH[order]
        if kept < 3:
            order = "score" if self.large or self._lean else "hessian"
        return self._added(point, order, kept)

    def value(self, free: np.ndarray) -> float:
        """By a kernel of its own, where no derivatives will be needed."""
        return self._added(self.problem.layout.expand(free), "value", 1)[0]

    def along(self, free: np.ndarray, direction: np.ndarray) -> Sequence[Any]:
        """The log-likelihood, and its Hessian times `direction`."""
        layout = self.problem.layout
        return self._added(layout.expand(free), "along", 2, layout.expand(direction, fill=0.0))

    def _added(self, point: np.ndarray, order: Order, kept: int, direction: Any = None) -> Sequence[Any]:
        layout, compiled = self.problem.layout, self._kernel.compiled(order)

        def of_span(span: _Span) -> list[Any]:
            def differentiate(eta: Any, shared: Any) -> Derivatives:
                if direction is not None:
                    way = linear_predictors(
                        layout.terms, block._replace(offsets=[None] * len(layout.terms)), direction, np
                    )
                    eta, shared = (
                        a if a is None else np.concatenate([a, b]) for a, b in zip((eta, shared), way, strict=True)
                    )
                found = [
                    self._kernel.run(compiled, eta_block, shared, weights, data, self._constants)
                    for eta_block, (weights, data) in zip(self._blocks(eta, span), span.pieces, strict=True)
                ]
                return _joined(found, span.length, kept)

            block = span.block._replace(designs=[design.in_float64() for design in span.block.designs])
            return block_sums(layout.terms, block, point, differentiate, np)

        return layout.restrict(add_up(of_span, self._spans, self._workers))

    def _blocks(self, eta: Any, span: _Span) -> list[Any]:
        starts = range(0, span.length, self._size)
        return [None if eta is None else padded(eta[:, at : at + self._size].T, self._size).T for at in starts]

    def by_block(self, compiled: Any, free: np.ndarray) -> Iterator[Any]:
        """What one of the kernel's row functions gives for each block in turn, padding included."""
        layout = self.problem.layout
        for span in self._spans:
            eta, shared = linear_predictors(layout.terms, span.block, layout.expand(free), np)
            shared = np.zeros(0) if shared is None else shared
            for eta_block, (_, data) in zip(self._blocks(eta, span), span.pieces, strict=True):
                eta_block = np.zeros((0, self._size)) if eta_block is None else eta_block
                yield jax.device_get(self._kernel.run(compiled, eta_block, shared, data, self._constants))

    def first_row(self, compiled: Any, free: np.ndarray, test: Callable[..., Any]) -> tuple[int, Any] | None:
        """The first row at which `test` holds of the results of `by_block`, and those."""
        for at, found in enumerate(self.by_block(compiled, free)):
            if (bad := np.flatnonzero(test(found))).size:
                return at * self._size + int(bad[0]), jax.tree.map(lambda each, row=bad[0]: each[row], found)
        return None


class PieceSums:
    """`HostSums` for a problem that has pieces. `make` gives those of each."""

    leaves_cores_idle = False

    def __init__(self, problem: Problem, make: Callable[[Problem], Any]) -> None:
        self.problem, self.large = problem, problem.rows.count >= LARGE
        self._pieces = [(piece, make(piece.problem)) for piece in problem.pieces]

    def __call__(self, free: np.ndarray, order: Order) -> Sequence[Any]:
        return self._added([sums(piece.own(free), order) for piece, sums in self._pieces])

    def along(self, free: np.ndarray, direction: np.ndarray) -> Sequence[Any]:
        return self._added([sums.along(piece.own(free), piece.own(direction)) for piece, sums in self._pieces])

    def value(self, free: np.ndarray) -> float:
        return sum(sums.value(piece.own(free)) for piece, sums in self._pieces)

    def _added(self, found: list[Sequence[Any]]) -> list[Any]:
        pulled = (pulled_back(piece.embedding, own) for (piece, _), own in zip(self._pieces, found, strict=True))
        return [sum(each) for each in zip(*pulled, strict=True)]


def sums_of(problem: Problem, *, large: bool | None = None, hoists: bool = True) -> HostSums | PieceSums:
    """Of any problem."""
    if isinstance(problem, Elsewhere):
        return problem.sums()
    if problem.pieces:
        return PieceSums(problem, functools.partial(HostSums, hoists=hoists))
    return HostSums(problem, large=large, hoists=hoists)


@functools.cache
def _ones(size: int) -> np.ndarray:
    return np.ones(size)


def _joined(blocks: list[Derivatives], count: int, kept: int) -> Derivatives:
    """Blocks as one, in NumPy, up to `kept` orders."""
    fields = []
    for name in Derivatives._fields[: (1, 3, 6)[kept - 1]]:
        if getattr(blocks[0], name) is None:
            fields.append(None)
            continue
        arrays = [np.asarray(getattr(block, name)) for block in blocks]
        if name.endswith("eta"):
            fields.append((arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=-1))[..., :count])
        else:
            fields.append(sum(arrays[1:], arrays[0])[()])
    return Derivatives(*fields)
