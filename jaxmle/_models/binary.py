"""Models of a yes/no outcome."""

from typing import Any

import jax

from .. import special
from .._model import model, register
from .._spaces import unit_interval


@register
@model(
    p=unit_interval(link_arg="logit"),
    labels="binary",
    start=lambda y: {"p": y.mean()},
    mean=lambda p: p,
    sampler=lambda key, p: jax.random.bernoulli(key, p),
    self_contained=True,
)
def logistic(y: Any, logit: Any) -> Any:
    return special.log_sigmoid((2 * y - 1) * logit)
