"""Models of counts."""

from typing import Any

import jax
import jax.numpy as jnp

from .. import special
from .._model import Support, model, register
from .._spaces import positive, unit_interval
from .common import COUNTS, xp
from .inflation import zero_inflated


def _is_zero(y: Any) -> bool:
    """A constant limit of 0, as in zero-truncation, where a tail has a closed form and needs no quadrature."""
    return isinstance(y, int | float) and y == 0


def _poisson_logcdf(y: Any, rate: Any) -> Any:
    if _is_zero(y):
        return -rate
    return jnp.where(y < 0, -jnp.inf, special.log_gammaincc(jnp.floor(jnp.maximum(y, 0)) + 1, rate))


def _poisson_logsf(y: Any, rate: Any, log_rate: Any) -> Any:
    if _is_zero(y):
        return special.log1mexpexp(log_rate)
    return jnp.where(y < 0, 0.0, special.log_gammainc(jnp.floor(jnp.maximum(y, 0)) + 1, rate))


def _poisson_sampler(key: Any, rate: Any) -> Any:
    """JAX's computes in float32, which distorts large counts. There a skew-corrected normal is within 1e-5."""
    z = jax.random.normal(key, jnp.shape(rate))
    large = jnp.floor(rate + jnp.sqrt(rate) * z + (z**2 - 1) / 6 + 0.5)
    return jnp.where(rate < 2000, jax.random.poisson(key, jnp.minimum(rate, 2000)), large)


@register
@model(
    rate=positive(link_arg="log_rate"),
    support=COUNTS,
    discrete=True,
    start=lambda y: {"rate": y.mean()},
    mean=lambda rate: rate,
    logcdf=_poisson_logcdf,
    logsf=_poisson_logsf,
    sampler=_poisson_sampler,
    self_contained=True,
)
def poisson(y: Any, log_rate: Any) -> Any:
    return special.poisson_logpmf(y, log_rate)


def _negative_binomial_start(y: Any) -> dict[str, Any]:
    mu = y.mean()
    # Near the Poisson limit the likelihood is flat in theta, so start with some overdispersion.
    return {"mu": mu, "theta": mu / xp(y).maximum(y.var() / mu - 1, 0.1)}


def _negative_binomial_logcdf(y: Any, log_mu: Any, log_theta: Any) -> Any:
    if _is_zero(y):
        return -jnp.exp(log_theta) * special.softplus(log_mu - log_theta)
    return special.negative_binomial_logcdf(jnp.floor(y), log_mu, log_theta)


def _negative_binomial_logsf(y: Any, log_mu: Any, log_theta: Any) -> Any:
    if _is_zero(y):
        return special.log1mexp(special.negative_binomial_logpmf(y, log_mu, log_theta))
    return special.negative_binomial_logsf(jnp.floor(y), log_mu, log_theta)


def _negative_binomial_sampler(key: Any, mu: Any, theta: Any) -> Any:
    first, second = jax.random.split(key)
    return _poisson_sampler(second, mu * jax.random.gamma(first, theta) / theta)


@register
@model(
    mu=positive(link_arg="log_mu"),
    theta=positive(link_arg="log_theta"),
    support=COUNTS,
    discrete=True,
    start=_negative_binomial_start,
    mean=lambda mu: mu,
    logcdf=_negative_binomial_logcdf,
    logsf=_negative_binomial_logsf,
    sampler=_negative_binomial_sampler,
    self_contained=True,
)
def negative_binomial(y: Any, log_mu: Any, log_theta: Any) -> Any:
    return special.negative_binomial_logpmf(y, log_mu, log_theta)


def _binomial_logsf(y: Any, trials: Any, logit: Any) -> Any:
    inside = (y >= 0) & (y < trials)
    a, b = jnp.where(inside, jnp.floor(y) + 1, 1.0), jnp.where(inside, trials - jnp.floor(y), 1.0)
    tail = special.log_betainc(a, b, special.sigmoid(logit), special.sigmoid(-logit))
    return jnp.where(inside, tail, jnp.where(y < 0, 0.0, -jnp.inf))


@register
@model(
    p=unit_interval(link_arg="logit"),
    support=Support(
        "a whole number from 0 to `trials`, itself a whole number",
        lambda y, trials: COUNTS.test(y) & (y <= trials) & (trials % 1 == 0),
    ),
    discrete=True,
    start=lambda y, trials: {"p": y.sum() / trials.sum()},
    mean=lambda trials, p: trials * p,
    logcdf=lambda y, trials, logit: _binomial_logsf(trials - jnp.floor(y) - 1, trials, -logit),
    logsf=_binomial_logsf,
    sampler=lambda key, trials, p: jax.random.binomial(key, trials, p),
    self_contained=True,
)
def binomial(y: Any, trials: Any, logit: Any) -> Any:
    log_ways = -jnp.log(trials + 1.0) - special.betaln(y + 1, trials - y + 1)
    return log_ways + y * special.log_sigmoid(logit) + (trials - y) * special.log_sigmoid(-logit)


register(zero_inflated(poisson).replace(name="zero_inflated_poisson"))
register(zero_inflated(negative_binomial).replace(name="zero_inflated_negative_binomial"))
