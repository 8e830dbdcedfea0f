"""Models of maxima and of excesses over a threshold. Both are smooth through xi = 0."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .. import special
from .._model import model, register
from .._spaces import positive, real
from .common import NOT_NEGATIVE, median_and_spread


def _reduced(z: Any, xi: Any) -> tuple[Any, Any]:
    """log(1 + xi z) / xi, which is Gumbel or exponential, and whether z is inside the support."""
    inside = xi * z > -1
    z = jnp.where(inside, z, 0.0)
    return z * special.log1p_ratio(xi * z), inside


def _reduced_or_end(z: Any, xi: Any) -> Any:
    reduced, inside = _reduced(z, xi)
    return jnp.where(inside, reduced, jnp.where(z < 0, -jnp.inf, jnp.inf))


def _restored(reduced: Any, xi: Any) -> Any:
    return reduced * special.expm1_ratio(xi * reduced)


def _gev_start(y: Any) -> dict[str, Any]:
    # A Gumbel distribution, since only xi = 0 has every row in its support.
    median, spread = median_and_spread(y)
    sigma = spread / 0.767
    return {"mu": median + sigma * math.log(math.log(2)), "sigma": sigma, "xi": 0.0}


def _gev_mean(mu: Any, sigma: Any, xi: Any) -> Any:
    near = jnp.abs(xi) < 1e-4
    far = jnp.where(near | (xi >= 1), 0.5, xi)
    series = np.euler_gamma + xi * (math.pi**2 / 12 + xi * 0.4006856343865314)  # zeta(k) / k
    reduced = jnp.where(near, series, special.gammaln(1 - far) / far)
    return jnp.where(xi >= 1, jnp.inf, mu + sigma * _restored(reduced, xi))


@register
@model(
    mu=real(),
    sigma=positive(link_arg="log_sigma"),
    xi=real(),
    discrete=False,
    start=_gev_start,
    mean=_gev_mean,
    logcdf=lambda y, mu, sigma, xi: -jnp.exp(-_reduced_or_end((y - mu) / sigma, xi)),
    logsf=lambda y, mu, sigma, xi: special.log1mexpexp(-_reduced_or_end((y - mu) / sigma, xi)),
    quantile=lambda q, mu, sigma, xi: mu + sigma * _restored(-jnp.log(-jnp.log(q)), xi),
    sampler=lambda key, mu, sigma, xi: mu + sigma * _restored(jax.random.gumbel(key), xi),
    self_contained=True,
)
def gev(y: Any, mu: Any, log_sigma: Any, xi: Any) -> Any:
    reduced, inside = _reduced((y - mu) * jnp.exp(-log_sigma), xi)
    return jnp.where(inside, -log_sigma - (1 + xi) * reduced - jnp.exp(-reduced), -jnp.inf)


def _gpd_start(y: Any) -> dict[str, Any]:
    median, spread = median_and_spread(y)
    return {"sigma": (median + (median == 0) * spread) / math.log(2), "xi": 0.0}


def _gpd_logsf(y: Any, sigma: Any, xi: Any) -> Any:
    return -_reduced_or_end(jnp.maximum(y, 0.0) / sigma, xi)


@register
@model(
    sigma=positive(link_arg="log_sigma"),
    xi=real(),
    support=NOT_NEGATIVE,
    discrete=False,
    start=_gpd_start,
    mean=lambda sigma, xi: jnp.where(xi >= 1, jnp.inf, sigma / (1 - xi)),
    logcdf=lambda y, sigma, xi: special.log1mexp(_gpd_logsf(y, sigma, xi)),
    logsf=_gpd_logsf,
    quantile=lambda q, sigma, xi: sigma * _restored(-jnp.log1p(-q), xi),
    sampler=lambda key, sigma, xi: sigma * _restored(jax.random.exponential(key), xi),
    self_contained=True,
)
def gpd(y: Any, log_sigma: Any, xi: Any) -> Any:
    reduced, inside = _reduced(y * jnp.exp(-log_sigma), xi)
    return jnp.where(inside, -log_sigma - (1 + xi) * reduced, -jnp.inf)
