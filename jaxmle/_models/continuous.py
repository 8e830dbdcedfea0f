"""Models of measurements."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from .._model import Support, model, register
from .._spaces import positive, real

NOT_NEGATIVE = Support("0 or more", lambda y: y >= 0)


@register
@model(
    mu=real(),
    sigma=positive(link_arg="log_sigma"),
    start=lambda y: {"mu": y.mean(), "sigma": y.std()},
    mean=lambda mu: mu,
    sampler=lambda key, mu, sigma: mu + sigma * jax.random.normal(key),
    self_contained=True,
)
def normal(y: Any, mu: Any, log_sigma: Any) -> Any:
    return -0.5 * ((y - mu) * jnp.exp(-log_sigma)) ** 2 - log_sigma - 0.5 * math.log(2 * math.pi)


@register
@model(
    rate=positive(link_arg="log_rate"),
    support=NOT_NEGATIVE,
    start=lambda y: {"rate": 1 / y.mean()},
    mean=lambda rate: 1 / rate,
    sampler=lambda key, rate: jax.random.exponential(key) / rate,
    self_contained=True,
)
def exponential(y: Any, log_rate: Any) -> Any:
    return log_rate - y * jnp.exp(log_rate)
