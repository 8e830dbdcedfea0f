"""Models of lifetimes, amounts and shares, which cannot fall below zero."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri

from .. import special
from .._model import Support, model, register
from .._spaces import positive, real, unit_interval
from .common import NOT_NEGATIVE, POSITIVE, xp
from .continuous import normal


def _log(y: Any) -> Any:
    """-inf at and below zero, so that the tails hold there too."""
    return jnp.log(jnp.maximum(y, 0.0))


@register
@model(
    rate=positive(link_arg="log_rate"),
    support=NOT_NEGATIVE,
    discrete=False,
    start=lambda y: {"rate": 1 / y.mean()},
    mean=lambda rate: 1 / rate,
    logcdf=lambda y, log_rate: special.log1mexpexp(_log(y) + log_rate),
    logsf=lambda y, rate: -jnp.maximum(y, 0.0) * rate,
    quantile=lambda q, rate: -jnp.log1p(-q) / rate,
    sampler=lambda key, rate: jax.random.exponential(key) / rate,
    self_contained=True,
)
def exponential(y: Any, log_rate: Any) -> Any:
    return log_rate - y * jnp.exp(log_rate)


def _weibull_start(y: Any) -> dict[str, Any]:
    log_y = xp(y).log(y)  # a Gumbel variable, whose moments are simple
    shape = math.pi / math.sqrt(6) / log_y.std()
    return {"scale": xp(y).exp(log_y.mean() + np.euler_gamma / shape), "shape": shape}


@register
@model(
    scale=positive(link_arg="log_scale"),
    shape=positive(link_arg="log_shape"),
    support=POSITIVE,
    discrete=False,
    start=_weibull_start,
    mean=lambda scale, shape: scale * jnp.exp(special.gammaln(1 + 1 / shape)),
    logcdf=lambda y, log_scale, shape: special.log1mexpexp(shape * (_log(y) - log_scale)),
    logsf=lambda y, log_scale, shape: -jnp.exp(shape * (_log(y) - log_scale)),
    quantile=lambda q, scale, shape: scale * (-jnp.log1p(-q)) ** (1 / shape),
    sampler=lambda key, scale, shape: scale * jax.random.exponential(key) ** (1 / shape),
    self_contained=True,
)
def weibull(y: Any, log_scale: Any, log_shape: Any) -> Any:
    log_y = jnp.log(y)
    log_hazard = jnp.exp(log_shape) * (log_y - log_scale)
    return log_shape + log_hazard - jnp.exp(log_hazard) - log_y


@register
@model(
    mu=real(),
    sigma=positive(link_arg="log_sigma"),
    support=POSITIVE,
    discrete=False,
    start=lambda y: {"mu": xp(y).log(y).mean(), "sigma": xp(y).log(y).std()},
    mean=lambda mu, sigma: jnp.exp(mu + sigma**2 / 2),
    logcdf=lambda y, mu, log_sigma: special.log_ndtr((_log(y) - mu) * jnp.exp(-log_sigma)),
    logsf=lambda y, mu, log_sigma: special.log_ndtr((mu - _log(y)) * jnp.exp(-log_sigma)),
    quantile=lambda q, mu, sigma: jnp.exp(mu + sigma * ndtri(q)),
    sampler=lambda key, mu, sigma: jnp.exp(mu + sigma * jax.random.normal(key)),
    self_contained=True,
)
def lognormal(y: Any, mu: Any, log_sigma: Any) -> Any:
    log_y = jnp.log(y)
    return normal(log_y, mu, log_sigma) - log_y


@register
@model(
    mu=positive(link_arg="log_mu"),
    shape=positive(),
    support=POSITIVE,
    discrete=False,
    start=lambda y: {"mu": y.mean(), "shape": 1 / (y / y.mean()).var()},
    mean=lambda mu: mu,
    logcdf=lambda y, mu, shape: special.log_gammainc(shape, jnp.maximum(y, 0.0) * (shape / mu)),
    logsf=lambda y, mu, shape: special.log_gammaincc(shape, jnp.maximum(y, 0.0) * (shape / mu)),
    sampler=lambda key, mu, shape: mu * jax.random.gamma(key, shape) / shape,
    self_contained=True,
)
def gamma(y: Any, log_mu: Any, shape: Any) -> Any:
    return special.gamma_logpdf(y, log_mu, shape)


def _shapes(logit: Any, phi: Any) -> tuple[Any, Any]:
    return special.sigmoid(logit) * phi, special.sigmoid(-logit) * phi


@register
@model(
    mu=unit_interval(link_arg="logit"),
    phi=positive(),
    support=Support("strictly between 0 and 1", lambda y: (y > 0) & (y < 1)),
    discrete=False,
    start=lambda y: {"mu": y.mean(), "phi": (y * (1 - y)).mean() / y.var()},
    mean=lambda mu: mu,
    logcdf=lambda y, logit, phi: special.log_betainc(*_shapes(logit, phi), jnp.clip(y, 0.0, 1.0)),
    logsf=lambda y, logit, phi: special.log_betaincc(*_shapes(logit, phi), jnp.clip(y, 0.0, 1.0)),
    sampler=lambda key, logit, phi: jax.random.beta(key, *_shapes(logit, phi)),
    self_contained=True,
)
def beta(y: Any, logit: Any, phi: Any) -> Any:
    # Two gamma variables, given that they sum to 1. Three log-gamma terms would cancel for a large phi.
    a, b = _shapes(logit, phi)
    share = special.gamma_logpdf(y, special.log_sigmoid(logit), a)
    rest = special.gamma_logpdf(1 - y, special.log_sigmoid(-logit), b)
    return share + rest - special.gamma_logpdf(1.0, 0.0, phi)
