"""Models of a yes/no outcome."""

from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import scipy.special

from .. import special
from .._model import model, register
from .._spaces import Link, unit_interval
from .common import xp

_RULES: dict[str, Any] = {
    "labels": "binary",
    "discrete": True,
    "start": lambda y: {"p": y.mean()},
    "mean": lambda p: p,
    "sampler": lambda key, p: jax.random.bernoulli(key, p),
    "self_contained": True,
}


def _probit(p: Any) -> Any:
    return (jax.scipy.special if isinstance(p, jax.Array) else scipy.special).ndtri(p)


PROBIT = Link("probit", _probit, lambda eta: jnp.exp(special.log_ndtr(eta)))
CLOGLOG = Link("cloglog", lambda p: xp(p).log(-xp(p).log1p(-p)), lambda eta: jnp.exp(special.log1mexpexp(eta)))


@register
@model(p=unit_interval(link_arg="logit"), **_RULES)
def logistic(y: Any, logit: Any) -> Any:
    return special.log_sigmoid((2 * y - 1) * logit)


@register
@model(p=unit_interval(link=PROBIT, link_arg="eta"), **_RULES)
def probit(y: Any, eta: Any) -> Any:
    return special.log_ndtr((2 * y - 1) * eta)


@register
@model(p=unit_interval(link=CLOGLOG, link_arg="eta"), **_RULES)
def cloglog(y: Any, eta: Any) -> Any:
    # A success may have any eta, so its exp must not overflow in the unused branch.
    return jnp.where(y == 1, special.log1mexpexp(eta), -jnp.exp((1 - y) * eta))
