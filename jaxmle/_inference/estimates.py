"""A verdict in the user's terms: which entries are determined, and what stands for the others."""

import functools
from typing import Any, NamedTuple

import numpy as np

from .._likelihood.layout import Layout
from .._solver.outcome import HAS_MAXIMUM, STATUS_OF, Cause, Verdict
from .covariances import mixed


class Estimates(NamedTuple):
    """Axis 0 counts fits. Entries and points include the fixed ones, and are in the user's units."""

    values: np.ndarray  # an entry that is not determined holds its limit, or NaN
    spread: np.ndarray  # how the entries move along the verdict's `root`; NaN for one that has no error
    concerned: np.ndarray  # the entries that the message names
    point: np.ndarray
    drift: np.ndarray  # from the point toward the limit
    flat: np.ndarray  # a generic direction in which the log-likelihood does not change
    freedom: np.ndarray  # the free coordinates, less the flat directions


def directions_in_user_units(layout: Layout, transform: Any, directions: Any) -> Any:
    """Of columns in the solver's coordinates, over any leading axes."""
    whole = layout.expand(directions.mT, fill=0.0).mT
    return whole if transform is None else transform @ whole


class Uncertainty(NamedTuple):
    """What the delta method needs of one fit. The columns are directions of a point in the user's units."""

    root: np.ndarray  # of the observed covariance
    basis: np.ndarray | None
    doubted: np.ndarray | None  # the part of the basis that has no error
    mixing: np.ndarray | None = None  # this and the next as `mixed` takes them
    shown: np.ndarray | None = None

    @staticmethod
    def of(layout: Layout, verdict: Verdict, transform: Any, root: np.ndarray) -> "Uncertainty":
        convert, doubts = functools.partial(directions_in_user_units, layout, transform), verdict.doubts
        root = convert(root) * (1 if HAS_MAXIMUM[verdict.cause[0]] else np.nan)
        if doubts is None:
            return Uncertainty(root, None, None)
        doubted = np.hstack([doubts.weak[0], doubts.basis[0] * doubts.named[0][:, None]])
        return Uncertainty(root, convert(doubts.basis[0]), convert(doubted[:, doubted.any(axis=0)]))

    def spread(self, jacobian: np.ndarray) -> np.ndarray:
        """How functions with these gradients move along the root; NaN for one that the fit does not determine."""
        spread = mixed(jacobian @ self.root, self.mixing, self.shown)
        if self.basis is not None and self.doubted is not None:
            whole, doubted = (np.abs(jacobian @ each).max(axis=-1, initial=0.0) for each in (self.basis, self.doubted))
            spread[doubted > 1e-6 * whole] = np.nan
        return spread

    def errors(self, jacobian: np.ndarray) -> np.ndarray:
        return np.linalg.norm(self.spread(jacobian), axis=-1)


def estimates(layout: Layout, verdict: Verdict, transform: np.ndarray | None) -> Estimates:
    in_user_units = functools.partial(directions_in_user_units, layout, transform)
    point = layout.expand(verdict.summit.point)
    point = point if transform is None else (transform @ point[..., None])[..., 0]
    values, push = layout.report(point)
    spread, doubts, cause = push(in_user_units(verdict.root)), verdict.doubts, verdict.cause[:, None]
    if doubts is None:
        spread[~HAS_MAXIMUM[verdict.cause]] = np.nan
        return Estimates(
            values,
            spread,
            np.zeros(values.shape, bool),
            point,
            0 * point,
            0 * point,
            np.full(len(point), len(layout.free)),
        )

    def size(directions: np.ndarray) -> np.ndarray:
        return np.abs(push(in_user_units(directions))).max(axis=-1)

    free = np.isin(np.arange(values.shape[1]), layout.free_entries)
    whole = size(doubts.basis)
    named = size(doubts.basis * doubts.named[..., None]) > 1e-6 * whole
    weak = free & ~(size(doubts.weak) < 1e-6 * whole) & np.reshape(doubts.weak.any(axis=(1, 2)), (-1, 1))
    drift = in_user_units(doubts.drift[..., None])
    heading = np.where(size(doubts.flat) > 1e-6 * whole, 0.0, push(drift)[..., 0])
    low, high = layout.entry_bounds()
    limits = np.where(heading > 0, high, np.where(heading < 0, low, np.nan))
    for part in (part for part in layout.moving if not part.space.elementwise):
        # Such a space has edges, like a singular matrix, that are at no entry's own limit.
        entries = layout.entries[part]
        at_edge = drift[:, layout.coordinates[part], 0].any(axis=1) & ~(weak | named)[:, entries].any(axis=1)
        moves = drift[at_edge, layout.coordinates[part], 0] != 0
        weak[at_edge, entries] = moves if moves.shape[1] == entries.stop - entries.start else True
        limits[:, entries][~(np.abs(limits - values)[:, entries] < 1e-6)] = np.nan

    unbounded, stopped = cause == Cause.UNBOUNDED, STATUS_OF[cause] == "not_converged"
    # A threshold that meets the data stays where it is; a scale or a huge value is on its way to a limit.
    scales = np.isfinite(low) | np.isfinite(high)
    for part in layout.term_parts:
        scales[layout.entries[part]] |= not part.space.is_real
    runs_off = named & unbounded & ((np.abs(values) > 1e15) | (scales & (heading != 0)))
    concerned = np.where(stopped & (cause != Cause.BLOCKED), _unsettled(layout, verdict, spread) & free, weak | named)
    spread[weak | named | unbounded | stopped] = np.nan
    flat = in_user_units(doubts.flat) @ np.cos(np.arange(doubts.flat.shape[-1]))
    flat *= 1.0 if transform is None else 1e-3  # whitening stretches such a direction, and its rounding too
    return Estimates(
        np.where((weak & ~stopped) | runs_off, limits, values),
        spread,
        concerned,
        point,
        drift[..., 0],
        flat,
        len(layout.free) - doubts.flat.any(axis=1).sum(axis=1),
    )


def _unsettled(layout: Layout, verdict: Verdict, spread: np.ndarray) -> np.ndarray:
    """The entries that a Newton step would move most, in standard errors; all if it moves none."""
    whitened = (verdict.summit.gradient[:, None] @ verdict.root).mT
    moves = np.abs(spread @ whitened)[..., 0] / np.linalg.norm(spread, axis=-1)
    return ~(moves < 0.3 * np.nan_to_num(moves).max(axis=1, keepdims=True))


def sandwich_filling(root: Any, products: Any, total_weight: Any) -> Any:
    """M such that spread · M · spreadᵀ is V(Σ w s sᵀ)V. For V itself, M is the identity over the weight."""
    return root.mT @ products @ root / total_weight**2


def standard_errors(spread: Any, root: Any, products: Any, total_weight: Any) -> Any:
    """Of many fits, in NumPy or JAX: sandwich errors if there are `products`, or else observed ones."""
    weight = total_weight[:, None, None]
    filled = spread / weight if products is None else spread @ sandwich_filling(root, products, weight)
    return (spread * filled).sum(axis=-1) ** 0.5
