"""Climbing and judging with no Hessian: L-BFGS, and conjugate gradients on Hessian-vector products.

The loss is minus the whole log-likelihood. Memory is a few dozen vectors.
"""

import contextlib
import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from .outcome import Cause, Doubts, Summit, Verdict
from .verdict import Kinds, kind_of_limit

Score = Callable[[np.ndarray], Sequence[Any]]  # the loss and its gradient
Along = Callable[[np.ndarray, np.ndarray], np.ndarray]  # the Hessian at a point, times a direction

_LEVEL = 1e-8  # the squared distance to the maximum, in standard errors
_NO_CURVATURE = 1e-11
_MOST_PRODUCTS = 5000  # for one system of equations


class Unsolved(Exception):
    """Conjugate gradients ran out of steps, or met a `direction` whose `curvature` is not positive."""

    def __init__(self, direction: np.ndarray | None = None, curvature: Any = 0.0) -> None:
        self.direction, self.curvature = direction, curvature


class Curvature:
    """The Hessian at a point. In `unit`s of each coordinate its rows have lengths near 1, whatever the data's units."""

    def __init__(self, along: Along, point: np.ndarray, gradient: np.ndarray, unit: np.ndarray | None) -> None:
        self._along, self.point, random = along, point, np.random.default_rng(0)
        self.unit = np.ones(len(point)) if unit is None else unit
        for _ in range(6 if unit is None else 2):
            probes = (random.choice([-1, 1], len(point)) * random.uniform(0.7, 1.3, len(point)) for _ in range(3))
            length = np.sqrt(sum(self.scaled(each) ** 2 for each in probes) / 3)
            length = np.maximum(length, (gradient * self.unit) ** 2 / 1e4)  # where it is straight, the slope decides
            self.dead = length < 1e-200
            self.unit = self.unit / np.sqrt(np.where(~self.dead & (length < np.inf), length, 1.0))

    def using(self, along: Any) -> "Curvature":
        other = copy.copy(self)
        other._along = along
        return other

    def scaled(self, direction: np.ndarray) -> np.ndarray:
        return self.unit * self._along(self.point, self.unit * direction)

    def solve(self, right: np.ndarray, precision: float) -> np.ndarray:
        """The inverse Hessian times `right`."""
        import scipy.sparse.linalg

        def times(direction: np.ndarray) -> np.ndarray:
            product, square = self.scaled(direction), direction @ direction
            if square and not (curvature := product @ direction / square) > _NO_CURVATURE:
                raise Unsolved(self.unit * direction / np.sqrt(square), curvature)
            return product

        operator = scipy.sparse.linalg.LinearOperator((len(right),) * 2, times, dtype=float)  # pyright: ignore[reportCallIssue]
        found, failed = scipy.sparse.linalg.cg(operator, self.unit * right, rtol=precision, maxiter=_MOST_PRODUCTS)
        if failed:
            raise Unsolved
        return self.unit * found


@functools.cache
def _lbfgs() -> tuple[Any, Any]:
    import optax

    init, update = optax.lbfgs(memory_size=20, linesearch=None)
    return init, jax.jit(update, donate_argnums=1)


class Search:
    """A point on its way to a maximum. `watch` is told the loss after each step."""

    def __init__(self, score: Score, along: Along, start: np.ndarray, watch: Callable[[float], None]) -> None:
        self._score, self._along, self._watch, self.start, self.steps = score, along, watch, start, 0
        self.point, (self.value, self.gradient) = start, score(start)
        self.finite = bool(np.isfinite(self.value + self.gradient.sum()))
        if self.finite:
            self.curvature = Curvature(along, start, self.gradient, None)
            self._finest = self.curvature.unit

    def move_to(self, point: np.ndarray, steps: int) -> None:
        self.point, (self.value, self.gradient), self.steps = point, self._score(point), steps
        self._rescale()
        self._rescale()

    def _rescale(self) -> None:
        self.curvature = Curvature(self._along, self.point, self.gradient, self.curvature.unit)
        self._finest = np.minimum(self._finest, self.curvature.unit)

    def _step(self, move: np.ndarray) -> bool:
        """Along `move`, as far as the loss has fallen and its slope has eased."""
        slope, low, high, share, best = self.gradient @ move, 0.0, np.inf, 1.0, None
        for _ in range(40 if slope < 0 else 0):
            value, gradient = self._score(point := self.point + share * move)
            after = gradient @ move
            # Close to the maximum a gain is lost in the value's rounding, but the slopes still show it.
            unresolved = abs(value - self.value) < 1e-12 * abs(value) and after < -slope
            if np.isfinite(value + after) and (value < self.value + 1e-4 * share * slope or unresolved):
                best, low = (point, value, gradient), share
                if after > 0.9 * slope or np.isfinite(high):
                    break
            else:
                high = share
            share = 4 * share if np.isinf(high) else low + 0.3 * (high - low)
        if best is not None:
            (self.point, self.value, self.gradient), self.steps = best, self.steps + 1
            self._watch(self.value)
        return best is not None

    def climb(self, limit: int) -> None:
        """L-BFGS, begun afresh in new units ever more seldom; and Newton's steps once it has slowed down."""
        (init, update), length = _lbfgs(), 20
        while self.steps < limit:
            unit, before = self.curvature.unit, self.value
            state = jax.tree.map(jax.numpy.copy, init(jax.numpy.asarray(self.point)))  # each is donated
            for _ in range(min(length, limit - self.steps)):
                move, state = update(self.gradient * unit, state, self.point / unit)
                if not self._step(np.asarray(move) * unit) or np.sum((self.gradient * unit) ** 2) < _LEVEL:
                    break
            self._rescale()
            length = min(2 * length, 1000)
            slow = np.sum((self.gradient * self.curvature.unit) ** 2) < 1e-3 or before - self.value < 1e-6
            if slow and (self._finish(limit) or before - self.value < 1e-9):
                return

    def _finish(self, limit: int) -> bool:
        for _ in range(30):
            try:
                move = -self.curvature.solve(self.gradient, 1e-4)
            except Unsolved as error:
                bent = error.direction is not None and error.curvature < -1e-6 and self.steps < limit
                if bent and error.direction is not None:
                    self._step(-np.sign(self.gradient @ error.direction) * error.direction)
                return not bent
            if -(self.gradient @ move) < _LEVEL / 100 or self.steps >= limit or not self._step(move):
                return True
            self._rescale()
        return False

    def _holds(self, move: np.ndarray) -> bool:
        """Whether the Hessian predicts the change of the gradient over `move`, in every coordinate."""
        turn = (self._score(self.point + move)[1] - self._score(self.point - move)[1]) / 2
        expected, unit = self._along(self.point, move), self.curvature.unit
        return bool(np.abs((turn - expected) * unit).max() < 0.03 * np.abs(expected * unit).max())

    def _is_limit(self, drift: np.ndarray) -> bool:
        behind, ahead = (self._score(self.point + share * drift)[0] - self.value for share in (-1, 0.1))
        return bool(not behind < 1e-4 and ahead < min(1e-3 * behind, 1e-3))

    def _is_level(self) -> bool:
        try:
            return self.gradient @ self.curvature.solve(self.gradient, 1e-2) < _LEVEL
        except Unsolved:
            return np.sum((self.gradient * self.curvature.unit) ** 2) < _LEVEL

    def _faded(self) -> np.ndarray:
        """The way to a limit, in the coordinates that have lost their curvature one by one."""
        curvature, way = self.curvature, self.point - self.start
        found = (way * (curvature.dead | (curvature.unit > times * self._finest)) for times in (100, 1000, np.inf))
        return next((each for each in found if each.any() and self._is_limit(each)), 0 * way)

    def _among(self, kept: np.ndarray) -> tuple[Cause, np.ndarray]:
        """What the point is in the `kept` coordinates, and the direction that is flat or leads to a limit."""
        unit, way, random = self.curvature.unit, self.point - self.start, np.random.default_rng(1)
        nowhere, signs = 0 * way, kept * random.choice([-1.0, 1.0], len(way)) * random.uniform(0.7, 1.3, len(way))
        if not kept.any():
            return Cause.MAXIMUM, nowhere
        if not self._holds(1e-3 * signs * unit):
            return Cause.ROUGH, nowhere
        # A random right side has a share in every direction, so it can only be solved for if all of them curve.
        try:
            weak = self.curvature.solve(signs / unit, 1e-3 / np.sqrt(len(way))) * kept
            if self._holds(0.01 * weak / np.sqrt(weak @ (signs / unit))):
                return Cause.MAXIMUM, nowhere
            otherwise = Cause.ROUGH
        except Unsolved as error:
            if error.direction is None or not error.curvature > -1e-6:
                return Cause.UNCHECKED if error.direction is None else Cause.SADDLE, nowhere
            weak, otherwise = error.direction * kept, Cause.FLAT
            with contextlib.suppress(Unsolved):  # the way to a limit is long, so it must be known more exactly
                weak = weak - self.curvature.solve(self._along(self.point, weak), 1e-4) * kept
        weak = weak * (np.abs(weak / unit) > 1e-6 * np.abs(weak / unit).max())
        drift = weak * np.median((way / weak)[weak != 0])
        return (Cause.AT_LIMIT, drift) if self._is_limit(drift) else (otherwise, weak * (otherwise == Cause.FLAT))

    def verdict(self, done: bool, kinds: Kinds, weight: float) -> Verdict:
        """Its matrices have a column or two. `weight` is what a mean loss is the mean of."""
        cause, unit = Cause.STALLED if done else Cause.OUT_OF_STEPS, self.curvature.unit
        drift = flat = 0 * unit
        if self._is_level():
            cause, direction = self._among((drift := self._faded()) == 0)
            drift, flat = (drift, direction) if cause == Cause.FLAT else (drift + direction, flat)
            cause = kind_of_limit(drift[None], kinds)[0] if drift.any() else cause
        mean = self.value / weight, self.gradient / weight
        summit = Summit(
            *(np.array([each]) for each in (self.point, *mean, np.zeros((0, 0)), 0, weight, self.steps + 1, done))
        )
        weak = np.column_stack([np.sign(drift) * unit, flat])[None]
        doubts = Doubts(unit[None, :, None], weak, weak[..., 1:], drift[None], np.zeros((1, len(unit)), bool))
        return Verdict(
            summit, np.array([cause]), np.zeros((1, len(unit), 1)), None if cause == Cause.MAXIMUM else doubts
        )
