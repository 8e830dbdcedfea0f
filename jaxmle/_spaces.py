"""Where a parameter may lie, and its map from the unconstrained coordinates that the solver moves."""

import dataclasses
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special

from . import special

Array = Any  # a NumPy or JAX array: this code serves both


def namespace(*arrays: Any) -> Any:
    """NumPy unless JAX is involved: on the host, every `jnp` call on a new shape would compile."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


@dataclass(frozen=True)
class Link:
    """A one-to-one map of a parameter's range onto the real line, where predictors act.

    Args:
        name: Shown in summaries.
        forward: From the parameter to the link scale, written with `jax.numpy`.
        inverse: From the link scale to the parameter.
    """

    name: str
    forward: Callable[[Array], Array]
    inverse: Callable[[Array], Array]


def _same(x: Array) -> Array:
    return x


def _log_above(low: float, x: Array) -> Array:
    return namespace(x).log(x - low)


def _exp_above(low: float, eta: Array) -> Array:
    return low + namespace(eta).exp(eta)


def _log_below(high: float, x: Array) -> Array:
    return -_log_above(-high, -x)


def _exp_below(high: float, eta: Array) -> Array:
    return -_exp_above(-high, -eta)


def _logit(low: float, high: float, x: Array) -> Array:
    return _log_above(low, x) + _log_below(high, x)


def _expit(low: float, high: float, eta: Array) -> Array:
    sigmoid = special.sigmoid if isinstance(eta, jax.Array) else scipy.special.expit
    return low + (high - low) * sigmoid(eta)


IDENTITY = Link("identity", _same, _same)


@dataclass(frozen=True)
class _DefaultLink(Link):
    ends: tuple[float, float]

    def __reduce__(self) -> Any:
        return default_link, self.ends  # a copy would not be equal to it


@functools.lru_cache(maxsize=256)
def default_link(low: float, high: float) -> Link:
    bind, link = functools.partial, functools.partial(_DefaultLink, ends=(low, high))
    if math.isinf(low):
        return IDENTITY if math.isinf(high) else link("log", bind(_log_below, high), bind(_exp_below, high))
    if math.isinf(high):
        return link("log", bind(_log_above, low), bind(_exp_above, low))
    return link("logit", bind(_logit, low, high), bind(_expit, low, high))


@dataclass(frozen=True, repr=False)
class Space:
    """The values that a parameter may take. Made by `real`, `positive`, `simplex` and so on."""

    start: Any = field(default=None, compare=False)
    shape: tuple[int, ...] | None = None  # None: that of the start
    low: float = -math.inf
    high: float = math.inf
    link: Link = IDENTITY
    link_arg: str | None = None
    intercept: bool = True
    labels: tuple[Any, ...] | None = None

    elementwise = True

    @property
    def value_shape(self) -> tuple[int, ...]:
        return self.shape if self.shape is not None else () if self.start is None else np.shape(self.start)

    @property
    def inner_shape(self) -> tuple[int, ...]:
        """The shape of the unconstrained coordinates."""
        return self.value_shape

    @property
    def is_real(self) -> bool:
        return self.elementwise and self.link == IDENTITY

    @property
    def unitless(self) -> np.ndarray:
        """Which coordinates are logs or logits, where a step of 1 means the same in any units."""
        return np.full(math.prod(self.inner_shape), not self.is_real)

    @property
    def rule(self) -> str:
        """Completes "the parameter must ..."."""
        if math.isinf(self.low):
            return "be finite" if math.isinf(self.high) else f"be below {self.high:g}"
        if math.isinf(self.high):
            return f"be above {self.low:g}"
        return f"lie strictly between {self.low:g} and {self.high:g}"

    def constrain(self, inner: Array) -> Array:
        return self.link.inverse(inner)

    def unconstrain(self, value: Array) -> Array:
        """The inverse of `constrain`, over any leading axes."""
        return self.link.forward(value)

    def contains(self, value: np.ndarray, *, edges: bool = False) -> bool:
        if edges:
            return bool(np.all((self.low <= value) & (value <= self.high)))
        return bool(np.all((self.low < value) & (value < self.high)))

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and highest value of each entry."""
        return np.full(self.value_shape, self.low), np.full(self.value_shape, self.high)

    def replace(self, **changes: Any) -> "Space":
        return dataclasses.replace(self, **changes)

    def __repr__(self) -> str:
        return f"<space of shape {self.value_shape} whose values must {self.rule}>"


class Simplex(Space):
    """Coordinates: the log of each later weight over the first."""

    elementwise = False

    @property
    def inner_shape(self) -> tuple[int, ...]:
        return (self.value_shape[0] - 1,)

    @property
    def rule(self) -> str:
        return "hold positive numbers that sum to 1"

    def constrain(self, inner: Array) -> Array:
        return jax.nn.softmax(jnp.concatenate([jnp.zeros(1), inner]))

    def unconstrain(self, value: Array) -> Array:
        return namespace(value).log(value[..., 1:] / value[..., :1])

    def contains(self, value: np.ndarray, *, edges: bool = False) -> bool:
        return bool(np.all(value >= 0 if edges else value > 0) and np.allclose(value.sum(-1), 1, 0, 1e-6))


class Ordered(Space):
    """Coordinates: the first entry, then the log of each gap."""

    elementwise = False

    @property
    def unitless(self) -> np.ndarray:
        return np.arange(self.inner_shape[0]) > 0

    @property
    def rule(self) -> str:
        return "be strictly increasing"

    def constrain(self, inner: Array) -> Array:
        return jnp.cumsum(jnp.concatenate([inner[:1], jnp.exp(inner[1:])]))

    def unconstrain(self, value: Array) -> Array:
        xp = namespace(value)
        return xp.concatenate([value[..., :1], xp.log(xp.diff(value))], axis=-1)

    def contains(self, value: np.ndarray, *, edges: bool = False) -> bool:
        return bool(np.isfinite(value).all() and np.all(np.diff(value) >= 0 if edges else np.diff(value) > 0))


class Covariance(Space):
    """Coordinates of (US)(US)ᵀ: the log of the diagonal S, then the rest of the unit triangle U."""

    elementwise = False

    @property
    def inner_shape(self) -> tuple[int, ...]:
        return (math.comb(self.value_shape[0] + 1, 2),)

    @property
    def unitless(self) -> np.ndarray:
        return np.arange(self.inner_shape[0]) < self.value_shape[0]

    @property
    def rule(self) -> str:
        return "be symmetric and positive definite"

    def constrain(self, inner: Array) -> Array:
        k = self.value_shape[0]
        factor = jnp.exp(inner[:k]) * jnp.eye(k).at[np.tril_indices(k, -1)].set(inner[k:])
        return factor @ factor.T

    def unconstrain(self, value: Array) -> Array:
        xp = namespace(value)
        try:
            factor = xp.linalg.cholesky(value)
        except np.linalg.LinAlgError:  # where JAX gives NaN
            factor = value * np.nan
        scale = xp.diagonal(factor, axis1=-2, axis2=-1)
        rows, columns = np.tril_indices(self.value_shape[0], -1)
        return xp.concatenate([xp.log(scale), factor[..., rows, columns] / scale[..., columns]], axis=-1)

    def contains(self, value: np.ndarray, *, edges: bool = False) -> bool:
        symmetric = np.allclose(value, value.swapaxes(-1, -2), rtol=1e-6, atol=0)
        return bool(symmetric and np.isfinite(self.unconstrain(value)).all())

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = super().bounds()
        np.fill_diagonal(low, 0.0)
        return low, high


def interval(
    low: float,
    high: float,
    start: Any = None,
    *,
    shape: int | tuple[int, ...] | None = None,
    link: Link | None = None,
    link_arg: str | None = None,
    intercept: bool = True,
    labels: Any = None,
) -> Space:
    """Numbers strictly between `low` and `high`, either of which may be infinite.

    Args:
        low: The lower end.
        high: The upper end.
        start: Where the search begins. An array makes the parameter an array.
        shape: The parameter's shape, where `start` does not give it.
        link: The scale on which predictors act. By default identity, log or logit, as the ends require.
        link_arg: An argument name under which the model's functions get the link-scale value.
        intercept: False drops the intercept from this parameter's predictors. Without predictors or a
            start, the parameter is then fixed at 0 on its link scale.
        labels: Names for the entries of a vector, in place of 0, 1, ...
    """
    low, high = float(low), float(high)
    if not low < high:
        raise ValueError(f"An interval needs low < high, but got low={low:g} and high={high:g}.")
    if labels is not None:
        labels = tuple(labels)
        shape = len(labels)
    shape = (shape,) if isinstance(shape, int | np.integer) else shape
    return Space(start, shape, low, high, link or default_link(low, high), link_arg, intercept, labels)


def real(start: Any = None, **options: Any) -> Space:
    """Any real numbers. The options are those of `interval`."""
    return interval(-math.inf, math.inf, start, **options)


def positive(start: Any = None, **options: Any) -> Space:
    """Numbers above 0, with a log link. The options are those of `interval`."""
    return interval(0.0, math.inf, start, **options)


def unit_interval(start: Any = None, **options: Any) -> Space:
    """Numbers strictly between 0 and 1, with a logit link. The options are those of `interval`."""
    return interval(0.0, 1.0, start, **options)


def simplex(k: int, start: Any = None) -> Space:
    """`k` positive weights that sum to 1."""
    return Simplex(start, (_size("simplex", k, 2),), 0.0, 1.0)


def ordered(k: int, start: Any = None) -> Space:
    """`k` strictly increasing numbers."""
    return Ordered(start, (_size("ordered", k, 1),))


def covariance(k: int, start: Any = None) -> Space:
    """A symmetric, positive definite `k` by `k` matrix."""
    return Covariance(start, (_size("covariance", k, 1),) * 2)


def _size(name: str, k: Any, least: int) -> int:
    if not isinstance(k, int | np.integer) or k < least:
        raise ValueError(f"{name}(k, start) needs a whole number k of at least {least}, but got {k!r}.")
    return int(k)
