"""Models of counts."""

from typing import Any

import jax

from .. import special
from .._model import Support, model, register
from .._spaces import positive

COUNTS = Support("a whole number, 0 or more", lambda y: (y >= 0) & (y == y.round()))


@register
@model(
    rate=positive(link_arg="log_rate"),
    support=COUNTS,
    start=lambda y: {"rate": y.mean()},
    mean=lambda rate: rate,
    sampler=lambda key, rate: jax.random.poisson(key, rate),
    self_contained=True,
)
def poisson(y: Any, log_rate: Any) -> Any:
    return special.poisson_logpmf(y, log_rate)
