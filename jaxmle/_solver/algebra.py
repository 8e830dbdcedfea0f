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
from scipy.linalg import lapack

_UNROLLED = 10  # up to this size, written-out loops beat LAPACK and cuSOLVER calls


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
        shifted = matrix.copy()
        shifted.flat[:: len(matrix) + 1] += shift
        factor, failed = lapack.dpotrf(shifted.T, overwrite_a=True)  # pyright: ignore
        return np.full_like(matrix, np.nan) if failed else lapack.dtrtri(factor, overwrite_c=True)[0]  # pyright: ignore

    def convex(self, needed: Any, matrix: Any, scale: Any, root: Any, shift: Any) -> tuple[Any, Any]:
        """Where `needed`, `matrix` with its negative curvature mirrored, and the inverse root of that."""
        return self._mirrored(matrix, scale, shift) if needed else (matrix, root)

    def _mirrored(self, matrix: Any, scale: Any, shift: Any) -> tuple[Any, Any]:
        xp = self.xp
        both = xp.sqrt(scale) * xp.sqrt(scale)[:, None]
        values, vectors = xp.linalg.eigh(xp.nan_to_num(matrix / both).T)
        matrix = matrix - 2 * both * ((vectors * xp.minimum(values, 0)[..., None, :]) @ vectors.mT).T
        return matrix, self.inverse_root(matrix, shift)

    def repeat(self, body: Callable[[Any], Any], state: Any) -> Any:
        """Apply `body` until `state.settled`."""
        while not state.settled:
            state = body(state)
        return state


class Traced(OnHost):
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
        eye = np.eye(size).reshape(size, size, *(1,) * (matrix.ndim - 2))
        matrix = matrix + eye * shift
        if size > _UNROLLED:
            factor = jnp.linalg.cholesky(jnp.moveaxis(matrix, (0, 1), (-2, -1)), symmetrize_input=False)
            inverse = jax.scipy.linalg.solve_triangular(
                factor, jnp.broadcast_to(np.eye(size), factor.shape), lower=True
            )
            return jnp.moveaxis(inverse, (-1, -2), (0, 1))

        # Eliminating on [A, I] leaves the inverse of A's Cholesky factor on the right.
        def eliminate(k: Any, both: Any) -> Any:
            row = both[k] * jax.lax.rsqrt(both[k, k])
            place = jnp.arange(size).reshape(eye.shape[1:])[:, None]
            return jnp.where(place > k, both - row[:size, None] * row, jnp.where(place == k, row, both))

        both = jnp.concatenate([matrix, jnp.broadcast_to(eye, matrix.shape)], axis=1)
        return jax.lax.fori_loop(0, size, eliminate, both)[:, size:].swapaxes(0, 1)

    def convex(self, needed: Any, matrix: Any, scale: Any, root: Any, shift: Any) -> tuple[Any, Any]:
        def mend() -> Any:
            return self.pick(needed, self._mirrored(matrix, scale, shift), (matrix, root))

        return jax.lax.cond(jnp.any(needed), mend, lambda: (matrix, root))

    def repeat(self, body: Callable[[Any], Any], state: Any) -> Any:
        return jax.lax.while_loop(
            lambda state: ~jnp.all(state.settled),
            lambda state: self.pick(state.settled, state, body(state)),
            state,
        )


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
