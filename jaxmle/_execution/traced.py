"""A whole problem's sums as one JAX function of its arrays, for optax and for users' own JAX programs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._data.design import Design
from .._data.sparse import SparseDesign, as_csr
from .._likelihood.kernel import Kernel, Order
from .._likelihood.layout import Layout
from .._likelihood.problem import Problem, pulled_back
from .._likelihood.sums import Block, SparseRows, traced_sums
from .device import by_columns

Skeleton = Sequence[tuple[Kernel, Layout]]  # of each piece; it holds no rows


class Inputs(NamedTuple):
    """The arrays of one piece."""

    block: Block
    constants: Any
    pinned: Any
    embedding: Any


def skeleton_of(problem: Problem) -> Skeleton:
    return [(piece.problem.kernel, piece.problem.layout) for piece in problem.plain_pieces]


def inputs_of(problem: Problem) -> list[Inputs]:
    """With the rows along axis 0."""
    found = []
    for own, embedding, _ in problem.plain_pieces:
        block = own.block()
        designs = [_as_rows(design, own.layout.is_large) for design in block.designs]
        weights = np.ones(own.rows.count) if block.weights is None else block.weights
        found.append(
            Inputs(block._replace(designs=designs, weights=weights), own.constants, own.layout.pinned, embedding)
        )
    return found


def _as_rows(design: Design, stays_sparse: bool) -> Any:
    if not (stays_sparse and isinstance(design, SparseDesign)):
        return design.as_array()
    whole = as_csr(design)
    counts = np.diff(whole.indptr)
    used = np.arange(counts.max()) < counts[:, None]
    rows = SparseRows(np.zeros(used.shape), np.zeros(used.shape, np.int32))
    rows.values[used], rows.places[used] = whole.data, whole.indices
    return rows


def laid_out(skeleton: Skeleton, inputs: Sequence[Inputs]) -> list[Inputs]:
    """In JAX: as `total_sums` takes them."""
    pairs = zip(skeleton, inputs, strict=True)
    return [own._replace(block=by_columns(layout.terms, own.block)) for (_, layout), own in pairs]


def total_sums(skeleton: Skeleton, inputs: Sequence[Inputs], order: Order, free: Any) -> list[Any]:
    """The log-likelihood and its derivatives, without any penalty."""
    found = []
    for (kernel, layout), own in zip(skeleton, inputs, strict=True):
        point = layout.expand(free if own.embedding is None else own.embedding @ free, own.pinned)
        sums = layout.restrict(traced_sums(kernel, layout.terms, order, point, own.block, own.constants))
        found.append(pulled_back(own.embedding, sums))
    return [sum(each) for each in zip(*found, strict=True)]
