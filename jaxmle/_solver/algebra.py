"""The few operations that the Newton step needs, for one fit in NumPy and for many fits in JAX.

Fits run along trailing axes: a vector is (p, *fits) and a matrix (p, p, *fits). A number per fit then
broadcasts by itself, and each operation vectorizes across the fits.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .roots import inverse_root

_UNROLLED = 8  # up to this size, loops are written out, so that they fuse and vectorize across the fits


class OnHost:
    """One fit. Nothing compiles, so a new number of parameters costs nothing."""

    xp: Any = np

    def pick(self, condition: Any, a: Any, b: Any) -> Any:
        return a if condition else b

    def total(self, vector: Any) -> Any:
        return vector.sum(axis=0)

    def dot(self, a: Any, b: Any) -> Any:
        """The sum of products over axis 0; of a matrix and a vector, that is aᵀb."""
        return b @ a

    def times(self, matrix: Any, vector: Any) -> Any:
        return matrix @ vector

    def diagonal(self, matrix: Any) -> Any:
        return matrix.diagonal()

    def inverse_root(self, matrix: Any, shift: Any) -> Any:
        """R with RRᵀ the inverse of matrix + diag(shift); NaN unless that is positive definite."""
        return inverse_root(matrix, shift)

    def only_if(self, needed: Any, compute: Callable[[], Any], otherwise: Any) -> Any:
        """`pick`, with no computing unless some fit needs it."""
        return compute() if needed else otherwise

    def mirrored(self, matrix: Any, scale: Any, shift: Any) -> tuple[Any, Any]:
        """`matrix` with its negative curvature turned positive, and the inverse root of that."""
        xp = self.xp
        both = xp.sqrt(scale) * xp.sqrt(scale)[:, None]
        matrix = matrix - 2 * both * self._negative_part(xp.nan_to_num(matrix / both))
        return matrix, self.inverse_root(matrix, shift)

    def _negative_part(self, matrix: Any) -> Any:
        values, vectors = np.linalg.eigh(matrix)
        return vectors * np.minimum(values, 0) @ vectors.T

    def repeat(self, body: Callable[[Any], Any], state: Any) -> Any:
        """Apply `body` until `state.settled`."""
        while not state.settled:
            state = body(state)
        return state


class Traced(OnHost):
    """No LAPACK here: jaxlib's batched calls wait on XLA's thread pool, and deadlock when run side by side."""

    xp: Any = jnp

    def pick(self, condition: Any, a: Any, b: Any) -> Any:
        return jax.tree.map(functools.partial(jnp.where, condition), a, b)

    def total(self, vector: Any) -> Any:
        return functools.reduce(operator.add, list(vector)) if len(vector) <= _UNROLLED else vector.sum(axis=0)

    def dot(self, a: Any, b: Any) -> Any:
        return self.total(a * (b[:, None] if a.ndim > b.ndim else b))

    def times(self, matrix: Any, vector: Any) -> Any:
        return self.dot(matrix.swapaxes(0, 1), vector)

    def diagonal(self, matrix: Any) -> Any:
        return matrix.reshape(-1, *matrix.shape[2:])[:: len(matrix) + 1]

    def inverse_root(self, matrix: Any, shift: Any) -> Any:
        size = len(matrix)
        if size <= _UNROLLED:
            return _unrolled_inverse_root(matrix, jnp.broadcast_to(shift, matrix.shape[1:]))
        eye = np.eye(size).reshape(size, size, *(1,) * (matrix.ndim - 2))
        matrix = matrix + eye * shift

        # Eliminating on [A, I] leaves the inverse of A's Cholesky factor on the right.
        def eliminate(k: Any, both: Any) -> Any:
            row = both[k] * jax.lax.rsqrt(both[k, k])
            place = jnp.arange(size).reshape(eye.shape[1:])[:, None]
            return jnp.where(place > k, both - row[:size, None] * row, jnp.where(place == k, row, both))

        both = jnp.concatenate([matrix, jnp.broadcast_to(eye, matrix.shape)], axis=1)
        return jax.lax.fori_loop(0, size, eliminate, both)[:, size:].swapaxes(0, 1)

    def only_if(self, needed: Any, compute: Callable[[], Any], otherwise: Any) -> Any:
        return jax.lax.cond(jnp.any(needed), lambda: self.pick(needed, compute(), otherwise), lambda: otherwise)

    def _negative_part(self, matrix: Any) -> Any:
        """From the matrix's sign, by Newton and Schulz's iteration. Eigenvalues near zero are left to damping."""

        def product(a: Any, b: Any) -> Any:
            if len(a) > _UNROLLED:
                return jnp.einsum("ik...,kj...->ij...", a, b)
            return sum(a[:, k, None] * b[k] for k in range(len(a)))

        def sharpen(sign: Any, gain: Any) -> Any:
            return gain * (1.5 * sign - 0.5 * gain**2 * product(product(sign, sign), sign)), None

        sign = jax.lax.scan(sharpen, matrix / jnp.sqrt(self.total(self.total(matrix**2))), _sign_gains(1e-3))[0]
        onto = (np.eye(len(sign)).reshape(sign.shape[:2] + (1,) * (sign.ndim - 2)) - sign) / 2
        onto = product(onto, onto)
        return product(product(onto, matrix), onto)

    def repeat(self, body: Callable[[Any], Any], state: Any) -> Any:
        return jax.lax.while_loop(
            lambda state: ~jnp.all(state.settled), lambda state: self.pick(state.settled, state, body(state)), state
        )


def _unrolled_inverse_root(matrix: Any, shift: Any) -> Any:
    size, factor, inverse = len(matrix), {}, {}
    for i in range(size):
        for j in range(i):
            factor[i, j] = (matrix[i, j] - sum(factor[i, k] * factor[j, k] for k in range(j))) * inverse[j, j]
        inverse[i, i] = 1 / jnp.sqrt(matrix[i, i] + shift[i] - sum(factor[i, k] ** 2 for k in range(i)))
        for j in range(i):
            inverse[i, j] = -sum(factor[i, k] * inverse[k, j] for k in range(j, i)) * inverse[i, i]
    zero = jnp.zeros_like(shift[0])
    return jnp.stack([inverse.get((j, i), zero) for i in range(size) for j in range(size)]).reshape(matrix.shape)


def _sign_gains(least: float) -> np.ndarray:
    """The scalings that take every eigenvalue between `least` and 1 to 1 in the fewest iterations."""
    gains = []
    while least < 1 - 1e-6:
        gains.append(gain := (3 / (1 + least + least**2)) ** 0.5)
        least = gain * least * (1.5 - 0.5 * (gain * least) ** 2)
    return np.array(gains)


ON_HOST, TRACED = OnHost(), Traced()


def algebra_for(array: Any) -> OnHost:
    return TRACED if isinstance(array, jax.Array) else ON_HOST


def per_coordinate(values: Any, like: Any) -> Any:
    """A vector that is the same for all fits, shaped to broadcast against `like`."""
    return np.reshape(values, (-1,) + (1,) * (like.ndim - 1))


@functools.cache
def generic_direction(size: int) -> np.ndarray:
    """A unit vector with no zero entry and no symmetry."""
    direction = np.cos(2.399963 * np.arange(size) + 0.3)
    direction += 0.5 * np.sign(direction)
    return direction / np.linalg.norm(direction)
