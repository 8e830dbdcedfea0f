"""Adaptive quadrature of any one-dimensional shape, in a fixed number of panels so that JAX can trace it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

LogShape = Callable[[Any], Any]  # of an array of places

_AIM, _GOOD_ENOUGH = 1e-10, 1e-7  # estimated relative errors; for smooth shapes the true one is far smaller
_SPLITS_AT_ONCE, _ROUNDS = 6, 24
_FARTHEST = 1e30
_NEGLIGIBLE = 200  # on a log scale


def _clenshaw_curtis(count: int) -> tuple[np.ndarray, np.ndarray]:
    """On (0, 1). It has nodes at both ends, so a peak that one panel sees at its edge, its neighbour sees too."""
    angles = np.linspace(np.pi, 0, count)
    moments = [0.0 if k % 2 else 1 / (1 - k**2) for k in range(count)]
    return (1 + np.cos(angles)) / 2, np.linalg.solve(np.cos(np.outer(np.arange(count), angles)), moments)


_NODES, _WEIGHTS = _clenshaw_curtis(17)
_MISSES = _WEIGHTS - np.insert(_clenshaw_curtis(9)[1], range(1, 9), 0.0)


def nodes(left: Any, right: Any) -> Any:
    return jnp.minimum(left[..., None] + (right - left)[..., None] * _NODES, right[..., None])


class Panels(NamedTuple):
    """They carry no derivatives. Masses are in units of exp(`level`)."""

    left: Any
    right: Any
    peak: Any  # the highest log-shape at a node
    error: Any  # in units of exp(peak)
    mass: Any  # likewise

    @property
    def level(self) -> Any:
        return self.peak.max()

    def scaled(self, each: Any) -> Any:
        return each * jnp.exp(self.peak - self.level)

    def holding(self, y: Any) -> Any:
        return jnp.clip(jnp.searchsorted(self.left, y, side="right") - 1, 0, len(self.left) - 1)

    def missed(self, y: Any, log_shape: Any) -> Any:
        """Whether the shape at `y` shows a peak that fell between the nodes."""
        at = self.holding(y)
        share = (self.right - self.left)[at] * jnp.exp(log_shape - self.level) / self.scaled(self.mass).sum()
        return (log_shape > self.peak[at] + 0.1) & (share > _GOOD_ENOUGH) & (self.left[at] < y) & (y < self.right[at])

    def masses(self, shape: LogShape, left: Any, right: Any, times: Callable[[Any], Any] = jnp.ones_like) -> Any:
        """Between each `left` and `right`, with derivatives."""
        places, best = nodes(left, right), self.peak.argmax()
        inside = nodes(self.left[best], self.right[best])
        # Where a shape underflows its slope may be NaN, so those nodes are moved to its top, and given no weight.
        counts = jax.lax.stop_gradient(shape(places)) > self.level - _NEGLIGIBLE
        places = jnp.where(counts, places, inside[jnp.nanargmax(shape(inside))])
        heights = jnp.where(counts, jnp.exp(shape(places) - self.level) * times(places), 0.0)
        return (right - left) * (heights * _WEIGHTS).sum(axis=-1)


def _first_edges(low: Any, high: Any, count: int) -> Any:
    """Even, and ever closer toward a limit, where a shape may have a pole; geometric toward infinity."""

    def away(end: Any, first: Any, last: Any, count: int) -> Any:
        return jnp.geomspace(jnp.maximum(4e-16 * abs(end), first), last, count)

    width, even = high - low, count - 32
    near_low, near_high = (away(end, width / _FARTHEST, width / even / 2, 16) for end in (low, high))
    finite = jnp.concatenate([low + near_low, low + width * (np.arange(even) + 1) / (even + 1), high - near_high])
    above, below = (away(end, 1 / _FARTHEST, _FARTHEST, count) for end in (low, high))
    both = np.outer([-1, 1], np.geomspace(1e-8, _FARTHEST, count // 2)).ravel()
    bounded = [jnp.isfinite(width), jnp.isfinite(low), jnp.isfinite(high)]
    return jnp.select(bounded, [finite, low + above, high - below], both)


def find_panels(shape: LogShape, low: Any, high: Any, hints: Any, count: int) -> tuple[Panels, Any]:
    """The panels in order, and whether they are accurate. `hints` are places where a peak may be."""
    edges = _first_edges(low, high, count)
    edges = jnp.sort(jnp.concatenate([edges, jnp.clip(hints, edges.min(), edges.max())]))

    def measured(left: Any, right: Any) -> Panels:
        places = nodes(left, right)
        logs = jax.lax.stop_gradient(shape(places))
        overflows = jnp.isnan(logs) & jnp.isinf(high - low) & (abs(places) > 100 * abs(hints).max(initial=1.0))
        logs = jnp.where(overflows, -jnp.inf, logs)
        peak = logs.max(axis=-1)
        heights = jnp.exp(logs - jnp.where(peak == -jnp.inf, 0.0, peak)[:, None]) * (right - left)[:, None]
        return Panels(left, right, peak, abs((heights * _MISSES).sum(axis=-1)), (heights * _WEIGHTS).sum(axis=-1))

    def error(panels: Panels) -> Any:
        return panels.scaled(panels.error).sum() / panels.scaled(panels.mass).sum()

    def split(state: Any) -> Any:
        panels, used = state
        worst = jax.lax.top_k(jnp.log(panels.error) + panels.peak, _SPLITS_AT_ONCE)[1]
        left, right = panels.left[worst], panels.right[worst]
        middle = (left + right) / 2
        halves = measured(jnp.concatenate([left, middle]), jnp.concatenate([middle, right]))
        places = jnp.concatenate([worst, used + np.arange(_SPLITS_AT_ONCE)])
        return jax.tree.map(lambda whole, new: whole.at[places].set(new), panels, halves), used + _SPLITS_AT_ONCE

    first, spare = measured(edges[:-1], edges[1:]), _SPLITS_AT_ONCE * _ROUNDS
    empty = edges[0], edges[0], -jnp.inf, 0.0, 0.0
    panels = Panels(
        *(jnp.concatenate([jnp.asarray(own), jnp.full(spare, each)]) for own, each in zip(first, empty, strict=True))
    )
    panels, _ = jax.lax.while_loop(
        lambda state: (error(state[0]) > _AIM) & (state[1] < len(panels.left)), split, (panels, len(edges) - 1)
    )
    order = jnp.lexsort((panels.right, panels.left))
    panels = Panels(*(each[order] for each in panels))
    ends, limits = edges[np.array([0, -1])], jnp.stack([low, high])
    beyond = jnp.where(jnp.isinf(limits), abs(ends), abs(ends - limits))
    lost = jnp.nansum(beyond * jnp.exp(jax.lax.stop_gradient(shape(ends)) - panels.level))
    return panels, error(panels) + lost / panels.scaled(panels.mass).sum() < _GOOD_ENOUGH
