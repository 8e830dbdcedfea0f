"""Models of measurements that may lie anywhere."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import ndtri

from .. import special
from .._model import model, register
from .._spaces import covariance, positive, real
from .common import median_and_spread

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


@register
@model(
    mu=real(),
    sigma=positive(link_arg="log_sigma"),
    discrete=False,
    start=lambda y: {"mu": y.mean(), "sigma": y.std()},
    mean=lambda mu: mu,
    logcdf=lambda y, mu, log_sigma: special.log_ndtr((y - mu) * jnp.exp(-log_sigma)),
    logsf=lambda y, mu, log_sigma: special.log_ndtr((mu - y) * jnp.exp(-log_sigma)),
    quantile=lambda q, mu, sigma: mu + sigma * ndtri(q),
    sampler=lambda key, mu, sigma: mu + sigma * jax.random.normal(key),
    self_contained=True,
)
def normal(y: Any, mu: Any, log_sigma: Any) -> Any:
    return -0.5 * ((y - mu) * jnp.exp(-log_sigma)) ** 2 - log_sigma - _LOG_SQRT_2PI


def _student_t_start(y: Any) -> dict[str, Any]:
    median, spread = median_and_spread(y)
    return {"mu": median, "sigma": spread / 0.727, "df": 5.0}  # the upper quartile at that df


@register
@model(
    mu=real(),
    sigma=positive(link_arg="log_sigma"),
    df=positive(),
    discrete=False,
    start=_student_t_start,
    mean=lambda mu, df: jnp.where(df > 1, mu, jnp.nan),
    logcdf=lambda y, mu, sigma, df: special.student_t_logcdf((y - mu) / sigma, df),
    logsf=lambda y, mu, sigma, df: special.student_t_logcdf((mu - y) / sigma, df),
    sampler=lambda key, mu, sigma, df: mu + sigma * jax.random.t(key, df),
    self_contained=True,
)
def student_t(y: Any, mu: Any, log_sigma: Any, df: Any) -> Any:
    return special.student_t_logpdf((y - mu) * jnp.exp(-log_sigma), df) - log_sigma


def _laplace_start(y: Any) -> dict[str, Any]:
    median, _ = median_and_spread(y)
    return {"mu": median, "scale": abs(y - median).mean()}


def _laplace_logcdf(z: Any) -> Any:
    log_outer = jnp.where(z < 0, z, -z) - math.log(2)
    return jnp.where(z < 0, log_outer, jnp.log1p(-jnp.exp(log_outer)))


@register
@model(
    mu=real(),
    scale=positive(link_arg="log_scale"),
    discrete=False,
    start=_laplace_start,
    mean=lambda mu: mu,
    logcdf=lambda y, mu, scale: _laplace_logcdf((y - mu) / scale),
    logsf=lambda y, mu, scale: _laplace_logcdf((mu - y) / scale),
    quantile=lambda q, mu, scale: mu + scale * jnp.where(q < 0.5, jnp.log(2 * q), -jnp.log(2 - 2 * q)),
    sampler=lambda key, mu, scale: mu + scale * jax.random.laplace(key),
    self_contained=True,
)
def laplace(y: Any, mu: Any, log_scale: Any) -> Any:
    return -jnp.abs(y - mu) * jnp.exp(-log_scale) - log_scale - math.log(2)


def _multivariate_spaces(shape: tuple[int, ...]) -> dict[str, Any]:
    if len(shape) > 1:
        raise ValueError(f"`multivariate_normal` needs a vector in each row, but its rows have shape {shape}.")
    return {"mu": real(shape=math.prod(shape)), "cov": covariance(math.prod(shape))}


def _multivariate_start(y: Any) -> dict[str, Any]:
    y = y.reshape(len(y), -1)
    centred = y - y.mean(axis=0)
    return {"mu": y.mean(axis=0), "cov": centred.T @ centred / len(y)}


@register
@model(
    mu=real(),
    cov=covariance(1),
    discrete=False,
    resize=_multivariate_spaces,
    start=_multivariate_start,
    mean=lambda mu: mu,
    sampler=lambda key, mu, cov: jax.random.multivariate_normal(key, mu, cov),
    self_contained=True,
)
def multivariate_normal(y: Any, mu: Any, cov: Any) -> Any:
    factor = jnp.linalg.cholesky(cov)
    # Inverting once leaves only a product for each row.
    z = solve_triangular(factor, jnp.eye(len(cov)), lower=True) @ (y - mu)
    return -0.5 * (z * z).sum() - jnp.log(jnp.diagonal(factor)).sum() - len(cov) * _LOG_SQRT_2PI
