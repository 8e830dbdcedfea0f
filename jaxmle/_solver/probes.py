"""Questions put to the log-likelihood around a point, for many fits at once."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .algebra import generic_direction
from .newton import AGREEMENT, EPS, PROBE, reference_curvature
from .outcome import Summit

# (which fits, their points, order) -> the mean loss and its derivatives up to that order
Evaluate = Callable[[np.ndarray, np.ndarray, Any], Sequence[np.ndarray]]

_NO_CURVATURE = 1e-14
DOUBTFUL_CURVATURE = 1e-4


def times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices @ vectors[..., None])[..., 0]


class Site:
    """The neighbourhood of each summit, in units of the whole log-likelihood.

    Coordinates that are `held` at an edge take no part. Methods take a mask of the fits to ask,
    and answer NaN or False for the others.
    """

    def __init__(
        self, evaluate: Evaluate, summit: Summit, start: np.ndarray, held: np.ndarray, unitless: np.ndarray
    ) -> None:
        self._evaluate, self.held, self.point, self.count = evaluate, held, summit.point, summit.count
        count = summit.count[:, None]
        self.value = summit.count * summit.value
        self.noise = 1e-8 + 1e-13 * np.abs(self.value)
        self.gradient = np.where(held, 0.0, count * summit.gradient)
        self.hessian = self._without_held(count[..., None] * summit.hessian, held)
        curvature = np.abs(np.diagonal(summit.hessian, axis1=1, axis2=2))
        size = np.maximum(np.abs(self.point), np.abs(start))
        metric = count * reference_curvature(curvature, summit.peak, size, count, unitless, np)
        self.unit = np.where(held | ~(metric > 1e-300), 1.0, metric) ** -0.5
        self.spectrum, self.vectors = np.linalg.eigh(np.nan_to_num(self._scaled(self.hessian)))
        self.basis = self.vectors * self.unit[..., None]
        self.slopes = times(self.basis.mT, self.gradient)

    def _scaled(self, hessian: np.ndarray) -> np.ndarray:
        return hessian * self.unit[:, None] * self.unit[..., None]

    @staticmethod
    def _without_held(hessian: np.ndarray, held: np.ndarray) -> np.ndarray:
        return np.where(held[:, None] | held[..., None], np.eye(held.shape[1]), hessian)

    def at(self, asked: np.ndarray, move: np.ndarray, order: str = "value") -> np.ndarray:
        """The loss, gradient or Hessian after `move`."""
        rank = ("value", "score", "hessian").index(order)
        found = np.full(self.point.shape[:1] + self.point.shape[1:] * rank, np.nan)
        if (which := np.flatnonzero(asked)).size:
            found[which] = self._evaluate(which, (self.point + move)[which], order)[rank]
        return found * self.count.reshape((-1,) + (1,) * rank)

    def rise(self, asked: np.ndarray, move: np.ndarray) -> np.ndarray:
        """How much higher the loss is after `move`: infinite outside the support."""
        rise = self.at(asked, move) - self.value
        return np.where(asked & ~np.isfinite(rise), np.inf, rise)

    def turn(self, asked: np.ndarray, move: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`move` as rounding leaves it, and the change of the gradient over it, by a central difference."""
        turn = self.at(asked, move, "score") - self.at(asked, -move, "score")
        return ((self.point + move) - (self.point - move)) / 2, np.where(self.held, 0.0, turn / 2)

    def best_move(self, asked: np.ndarray, moves: Sequence[np.ndarray]) -> np.ndarray:
        """The move that lowers the loss most; zero if none does so clearly."""
        best, lowest = np.zeros_like(self.point), -100 * self.noise
        for move in moves if asked.any() else ():
            rise = self.rise(asked, move)
            better = rise < lowest
            best[better], lowest[better] = move[better], rise[better]
        return best

    def jumps(self, asked: np.ndarray, dead: np.ndarray) -> np.ndarray:
        """Whether the loss depends on `dead` coordinates, which never had curvature, as at a change point."""
        dead = dead & ~self.held
        way, found = dead * (np.abs(self.point) + 1), np.zeros_like(asked)
        for reach in (0.5, -0.5, 1e3, -1e3):
            rise = self.rise(asked & dead.any(axis=1) & ~found, reach * way)
            found |= np.isfinite(rise) & (np.abs(rise) > 100 * self.noise)
        return found

    def uphill(self, asked: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """A short move along `directions` that raises the loss by about 1; zero if none does."""
        way, move = directions @ generic_direction(directions.shape[-1]), np.zeros_like(self.point)
        for reach in 3.0 ** np.arange(8, -8, -1):
            rise = self.rise(asked, reach * way)
            asked = asked & (rise > 1)
            move[asked & np.isfinite(rise)] = reach * way[asked & np.isfinite(rise)]
        return move

    def weak_directions(self, asked: np.ndarray) -> np.ndarray:
        """Which columns of `basis` have no real curvature. A small one is real if it holds a little way off."""
        weak = self.spectrum < _NO_CURVATURE
        for k in reversed(np.flatnonzero((~weak & (self.spectrum < DOUBTFUL_CURVATURE))[asked].any(axis=0))):
            tested = asked & ~weak[:, k] & (self.spectrum[:, k] < DOUBTFUL_CURVATURE)
            reach = np.maximum(
                PROBE / np.sqrt(self.spectrum[:, k]), 10 * np.abs(self.slopes[:, k]) / self.spectrum[:, k]
            )
            move, turn = self.turn(tested, self.basis[..., k] * reach[:, None])
            found = np.vecdot(move, turn) / (self.spectrum[:, k] * reach**2)
            weak[tested & ~(np.abs(found - 1) < 0.3), : k + 1] = True
        return weak

    def root(self, weak: np.ndarray) -> np.ndarray:
        strength = np.where(weak, np.inf, self.spectrum)
        return self.basis * ~self.held[..., None] / np.sqrt(strength)[:, None]

    def is_level(self, root: np.ndarray, weak: np.ndarray) -> np.ndarray:
        """Whether the score is zero: to 1e-4 standard errors, or as nearly as rounding allows."""
        rounding = np.linalg.norm(4 * EPS * self.point * ~self.held / self.unit, axis=1)
        distance = np.linalg.norm(times(root.mT, self.gradient), axis=1)
        return (distance < 1e-4 + np.minimum(rounding, 0.05)) & (np.abs(self.slopes * weak).max(axis=1) < 1e-4)

    def agrees(self, asked: np.ndarray, hessian: np.ndarray, root: np.ndarray, reaches: Sequence[float]) -> np.ndarray:
        """Whether `hessian` predicts the change of the gradient over any of `reaches` standard errors."""
        agreed = np.zeros_like(asked)
        for reach in reaches:
            move, turn = self.turn(asked & ~agreed, reach * root @ generic_direction(root.shape[-1]))
            expected = times(hessian, move)
            surprise = times(root.mT, turn - expected)
            agreed |= np.vecdot(surprise, surprise) < AGREEMENT**2 * np.vecdot(expected, move)
        return agreed

    def differenced(self, asked: np.ndarray, root: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The Hessian and its inverse root, by differences of the gradient along the columns of `root`."""
        reach = 10 * PROBE
        turns = [self.turn(asked, reach * column)[1] for column in np.moveaxis(root, -1, 0)]
        whitened = np.nan_to_num(root.mT @ np.stack(turns, axis=-1) / reach)
        values, vectors = np.linalg.eigh((whitened + whitened.mT) / 2)
        dual = self.hessian @ root @ vectors
        return dual * values[:, None] @ dual.mT, root @ vectors / np.sqrt(values)[:, None]

    def project(self, move: np.ndarray, weak: np.ndarray) -> np.ndarray:
        """The part of `move` that lies in the weak directions."""
        return times(self.basis, weak * times(self.vectors.mT, move / self.unit))

    def always_flat(self, asked: np.ndarray, weak: np.ndarray, move: np.ndarray) -> np.ndarray:
        """The weak directions that have no curvature after `move` either."""
        hessian = self._without_held(np.nan_to_num(self.at(asked, move, "hessian")), self.held)
        directions = self.basis * weak[:, None]
        values, vectors = np.linalg.eigh(
            np.nan_to_num(directions.mT @ hessian @ directions) + np.eye(weak.shape[1]) * ~weak[:, None]
        )
        flat = np.abs(values) < 1e-11 * np.abs(values).max(axis=1, keepdims=True, initial=1.0)
        return directions @ vectors * (flat & asked[:, None])[:, None]

    def walls(self, asked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """On which side (±1, or 0) the support ends right beside each coordinate; and how near that is."""
        size = np.abs(self.point)
        near = np.clip(1e-7 / np.abs(self.gradient), 1e3 * EPS * size, 1e-5 * (size + self.unit)) * ~self.held
        sides = np.zeros_like(self.point)
        asked = np.isinf(self.rise(asked, -np.sign(self.gradient) * near))
        for j, unit in enumerate(np.eye(size.shape[1]) if asked.any() else ()):
            for side in (1, -1):
                sides[np.isinf(self.rise(asked, side * unit * near)), j] = side
        return sides, near
