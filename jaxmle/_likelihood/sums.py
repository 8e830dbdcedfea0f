"""From a block's derivatives to its sums in the coefficients: Xᵀg and XᵀWX, for NumPy and for JAX."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .kernel import Derivatives, Kernel, Order

_MOST_PAIRS = 1 << 21
_FEW = 7  # columns
_CHUNK = 1024  # rows


class Term(NamedTuple):
    """`components` linear predictors on one design of `width` columns."""

    components: int
    width: int


class Block(NamedTuple):
    """Some rows. There is a design and an offset (or None) for each term."""

    data: Sequence[Any]
    designs: Sequence[Any]
    offsets: Sequence[Any]
    weights: Any


@dataclass(frozen=True)
class TracedDesign:
    """The products of `Design`, in JAX. Rows run along the last axis, where they vectorize."""

    columns: Any
    common: bool = False  # to all the fits under a vmap

    def times(self, coefficients: Any) -> Any:
        if len(self.columns) > 16:
            return coefficients @ self.columns
        eta = sum(coefficients[:, j, None] * column for j, column in enumerate(self.columns))
        return jax.lax.optimization_barrier(eta)  # or XLA computes it again for each use

    def weigh(self, weights: Any) -> Any:
        return weights @ self.columns.T

    def gram(self, weights: Any, other: "TracedDesign") -> Any:
        shape = len(self.columns), len(other.columns)
        if self.columns.size * shape[1] > _MOST_PAIRS or not (max(shape) <= _FEW or (self.common and other.common)):
            arrays = self.columns, weights, other.columns
            if len(weights) < 8 * _CHUNK:
                return _product(*arrays)
            return jax.lax.platform_dependent(*arrays, cpu=_product_in_chunks, default=_product)
        # The columns' products are the same at every step, and perhaps for all fits. Tiny matrix products are slow.
        if other is not self:
            return ((self.columns[:, None] * other.columns).reshape(-1, len(weights)) @ weights).reshape(shape)
        products = jnp.concatenate([self.columns[: at + 1] * column for at, column in enumerate(self.columns)])
        low, high = np.sort(np.indices(shape), axis=0)
        return (products @ weights)[high * (high + 1) // 2 + low]


def _product(left: Any, weights: Any, right: Any) -> Any:
    return (left * weights) @ right.T


def _product_in_chunks(*arrays: Any) -> Any:
    """They stay in cache, which makes it up to four times faster."""
    chunks = arrays[0].shape[-1] // _CHUNK

    def add(at: Any, total: Any) -> Any:
        return total + _product(*(jax.lax.dynamic_slice_in_dim(each, at * _CHUNK, _CHUNK, -1) for each in arrays))

    return jax.lax.fori_loop(0, chunks, add, _product(*(each[..., chunks * _CHUNK :] for each in arrays)))


class SparseRows(NamedTuple):
    """A design as each row's non-zero values and their columns, padded with zeros to one length."""

    values: Any
    places: Any


@dataclass(frozen=True)
class _TracedSparse:
    rows: SparseRows
    width: int

    def times(self, coefficients: Any) -> Any:
        return (coefficients[:, self.rows.places] * self.rows.values).sum(axis=-1)

    def weigh(self, weights: Any) -> Any:
        return jnp.zeros((len(weights), self.width)).at[:, self.rows.places].add(weights[..., None] * self.rows.values)


def _traced(terms: Sequence[Term], block: Block, common: Sequence[bool] = ()) -> Block:
    return block._replace(
        designs=[
            _TracedSparse(own, term.width)
            if isinstance(own, SparseRows)
            else TracedDesign(own, bool(common) and common[at])
            for at, (term, own) in enumerate(zip(terms, block.designs, strict=True))
        ]
    )


def misindexed_in(kernel: Kernel, terms: Sequence[Term], point: Any, block: Block, constants: Sequence[Any]) -> Any:
    """`Kernel.misindexed` of a block as `traced_sums` takes it."""
    eta, shared = linear_predictors(terms, _traced(terms, block), point, jnp)
    eta = jnp.zeros((0, len(block.weights))) if eta is None else eta
    return kernel.misindexed(eta, jnp.zeros(0) if shared is None else shared, block.data, constants)


def linear_predictors(terms: Sequence[Term], block: Block, point: Any, xp: Any) -> tuple[Any, Any]:
    """The rows' predictors and the shared coordinates at `point`; None where there are none."""
    etas, start = [], 0
    for term, design, offset in zip(terms, block.designs, block.offsets, strict=True):
        end = start + term.components * term.width
        eta = design.times(point[start:end].reshape(term))
        etas.append(eta if offset is None else eta + offset)
        start = end
    return _join(etas, 0, xp) if etas else None, point[start:] if start < len(point) else None


def block_sums(
    terms: Sequence[Term], block: Block, point: Any, differentiate: Callable[[Any, Any], Derivatives], xp: Any
) -> list[Any]:
    """The log-likelihood, then its gradient and its Hessian as far as `differentiate` goes."""
    found = differentiate(*linear_predictors(terms, block, point, xp))
    if found.by_eta is None:
        return [each for each in (found.value, found.by_shared, found.shared_shared) if each is not None]
    designs = [design for term, design in zip(terms, block.designs, strict=True) for _ in range(term.components)]
    gradient = [design.weigh(found.by_eta[a : a + 1])[0] for a, design in enumerate(designs)]
    gradient = _join(gradient if found.by_shared is None else [*gradient, found.by_shared], 0, xp)
    if found.eta_eta is None:
        return [found.value, gradient]
    lower = [[left.gram(found.eta_eta[a, b], designs[b]) for b in range(a + 1)] for a, left in enumerate(designs)]
    if found.shared_eta is not None:
        lower.append([*(each.weigh(found.shared_eta[:, a]) for a, each in enumerate(designs)), found.shared_shared])
    rows = [_join([*row, *(below[a].T for below in lower[a + 1 :])], 1, xp) for a, row in enumerate(lower)]
    return [found.value, gradient, _join(rows, 0, xp)]


def traced_sums(
    kernel: Kernel,
    terms: Sequence[Term],
    order: Order,
    point: Any,
    block: Block,
    constants: Sequence[Any],
    common: Sequence[bool] = (),
    stand_in: bool = False,
) -> list[Any]:
    """`block_sums` in JAX. The designs are arrays of columns by rows, and `common` is that of `TracedDesign`.

    With `stand_in`, rows of no weight take the predictors of the first row that has some, as their data did.
    """

    def differentiate(eta: Any, shared: Any) -> Derivatives:
        if stand_in and eta is not None:
            eta = jnp.where(block.weights > 0, eta, eta[:, jnp.argmax(block.weights > 0), None])
        return kernel.derivatives(order, eta, shared, block.weights, block.data, constants)

    return block_sums(terms, _traced(terms, block, common), point, differentiate, jnp)


def _join(arrays: list[Any], axis: int, xp: Any) -> Any:
    return arrays[0] if len(arrays) == 1 else xp.concatenate(arrays, axis=axis)
