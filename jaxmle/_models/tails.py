"""Tail probabilities and quantiles of any model that has a log-CDF or a log-survival function."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .. import special
from .._model import ByName, Model, Rule, call
from .composing import Values, needs, only_where, response_of

_BELOW_ZERO = -1e-300
_FARTHEST = 1e100  # of any quantile that is found by search; squares must not overflow on the way


def has_tails(model: Model) -> bool:
    return model.logcdf is not None or model.logsf is not None


def lacks_tails(model: Model, purpose: str) -> str:
    taken = ", ".join([*model.data_arguments, *model.spaces])
    return (
        f"{purpose} needs the log-CDF of `{model.name}`, which has none. Add log P(Y ≤ y) with "
        f"@jaxmle.model(..., logcdf=lambda {taken}: ...), or model.replace(logcdf=...). "
        "Give `logsf`, log P(Y > y), as well if rows may lie far out in the upper tail."
    )


def require_tails(model: Model, purpose: str) -> None:
    if not has_tails(model):
        raise ValueError(lacks_tails(model, purpose))


def _tail(model: Model, values: Values, y: Any, used: Any, lower: bool) -> Any:
    own, other = (model.logcdf, model.logsf) if lower else (model.logsf, model.logcdf)
    bottom, top = (-np.inf, 0.0) if lower else (0.0, -np.inf)
    xp = np if isinstance(y, float) else jnp  # a model may have a shortcut for a constant limit
    if xp is np and math.isinf(y):
        return jnp.asarray(bottom if y < 0 else top)
    finite = xp.isfinite(y)
    at = y if xp is np else jnp.where(finite, y, 0.0)
    at = {response_of(model): xp.floor(at) if model.discrete else at}

    def evaluate(used: Any) -> Any:
        given = only_where(used, model, values) | at
        return call(own, given) if own else special.log1mexp(call(other, given))  # pyright: ignore[reportArgumentType]

    # Where a tail holds all or nothing it is flat, whatever differentiating its formula gives.
    value = jax.lax.stop_gradient(evaluate(False))
    value = jnp.where((y == -np.inf) | ((y == _BELOW_ZERO) & jnp.isnan(value)), bottom, jnp.where(finite, value, top))
    moves = used & (value < 0) & (value > -np.inf)
    return jnp.where(moves, evaluate(moves), value)


def log_cdf(model: Model, values: Values, y: Any, used: Any = True) -> Any:
    """log P(Y ≤ y) for any y, infinite too. Its derivatives are finite, and zero unless `used`."""
    return _tail(model, values, y, used, lower=True)


def log_sf(model: Model, values: Values, y: Any, used: Any = True) -> Any:
    """log P(Y > y), as `log_cdf`."""
    return _tail(model, values, y, used, lower=False)


def log_between(model: Model, values: Values, low: Any, high: Any, used: Any = True) -> Any:
    """log P(low < Y ≤ high), as `log_cdf`."""
    if isinstance(high, float) and high == np.inf:
        return log_sf(model, values, low, used)
    if isinstance(low, float) and low == -np.inf:
        return log_cdf(model, values, high, used)
    # Subtract in whichever tail is the smaller, where the digits are.
    left = log_cdf(model, values, low, False) < -math.log(2)
    outer, inner = (
        jnp.where(left, log_cdf(model, values, below, used & left), log_sf(model, values, above, used & ~left))
        for below, above in ((high, low), (low, high))
    )
    empty = (outer <= inner) | (high <= low)
    return jnp.where(empty, -jnp.inf, special.logdiffexp(jnp.where(empty, 0.0, outer), jnp.where(empty, -1.0, inner)))


def just_below(model: Model, limit: Any) -> Any:
    """The y for which Y > y means Y ≥ limit, even if the limit has a probability of its own."""
    xp = np if isinstance(limit, float) else jnp
    if model.discrete:
        return xp.ceil(limit) - 1
    return xp.where(limit == 0, _BELOW_ZERO, limit * (1 - xp.sign(limit) * 2.0**-52))[()]


def quantile_rule(model: Model) -> Rule | None:
    """The model's own, or else the inverse of its log-CDF."""
    if model.quantile is not None or not has_tails(model):
        return model.quantile
    taken = needs("q", model.logcdf or model.logsf, without=[response_of(model)])
    return ByName(lambda values: inverse_cdf(model, values, values["q"]), taken)


def quantile_nodes() -> tuple[np.ndarray, np.ndarray]:
    """Levels and weights for integrating over quantiles: the tanh-sinh rule, which copes with poles at 0 and 1."""
    t = np.linspace(-3.0, 3.0, 38)  # even, since the median may be a kink
    levels = 1 / (1 + np.exp(-np.pi * np.sinh(t)))
    weights = np.cosh(t) * levels * levels[::-1]
    return levels, weights / weights.sum()


def inverse_cdf(model: Model, values: Values, q: Any) -> Any:
    """The smallest y with P(Y ≤ y) ≥ q. Halving the range of bit patterns finds it at any scale."""
    log_q = jnp.log(q) * (1 + 1e-12 if model.discrete else 1)  # rounding must not push a tie to the next count

    def number(bits: Any) -> Any:
        return jnp.sign(bits) * jax.lax.bitcast_convert_type(jnp.abs(bits), jnp.float64)

    def halve(_: Any, bracket: Any) -> Any:
        low, high = bracket
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        y = number(middle)
        value = log_cdf(model, values, y, False)
        reached = jnp.where(jnp.isnan(value), y > 1, value >= log_q)  # formulas fail far outside the bulk
        return jnp.where(reached, low, middle), jnp.where(reached, middle, high)

    widest = np.float64(_FARTHEST).view(np.int64)
    bits = jax.lax.fori_loop(0, 64, halve, (-widest, widest))[1]
    y = jnp.where(bits == widest, jnp.inf, number(bits))
    if model.discrete:
        return jnp.floor(y) + 0.0
    # The search has no derivative, so a step of length zero carries that of the implicit function.
    value, slope = jax.jvp(lambda y: log_cdf(model, values, y), (y,), (jnp.ones_like(y),))
    slope = jax.lax.stop_gradient(jnp.where(slope > 0, slope, jnp.inf))
    return y - (value - jax.lax.stop_gradient(value)) / slope
