"""Models of a choice among labels, which arrive coded as 0, 1, ..."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .. import special
from .._model import model, register
from .._spaces import ordered, real


def _entry(values: Any, at: Any) -> Any:
    """`values[at]`, or 0 beyond the ends. Indexing would differentiate to a slow scatter."""
    return jnp.where(np.arange(len(values), dtype=float) == at, values, 0.0).sum()


@register
@model(
    logits=real(),
    labels="unordered",
    discrete=True,
    resize=lambda labels: {"logits": real(labels=labels[1:])},
    mean=lambda logits: jax.nn.softmax(jnp.pad(logits, (1, 0))),
    sampler=lambda key, logits: jax.random.categorical(key, jnp.pad(logits, (1, 0))),
    self_contained=True,
)
def multinomial(y: Any, logits: Any) -> Any:
    top = jax.lax.stop_gradient(logits.max(initial=0.0))
    return _entry(logits, y - 1) - top - jnp.log(jnp.exp(-top) + jnp.exp(logits - top).sum())


def _even_cutpoints(labels: Any) -> dict[str, Any]:
    below = np.arange(1, len(labels))
    return {"cutpoints": ordered(len(below), np.log(below / below[::-1]))}


def _ordinal_shares(eta: Any, cutpoints: Any) -> Any:
    return jnp.exp(jax.vmap(lambda y: ordinal(y, eta, cutpoints))(jnp.arange(len(cutpoints) + 1.0)))


@register
@model(
    eta=real(intercept=False),
    cutpoints=ordered(1),
    labels="ordered",
    discrete=True,
    resize=_even_cutpoints,
    mean=_ordinal_shares,
    sampler=lambda key, eta, cutpoints: (eta + jax.random.logistic(key) > cutpoints).sum(),
    self_contained=True,
)
def ordinal(y: Any, eta: Any, cutpoints: Any) -> Any:
    # sigmoid(b) - sigmoid(a) = sigmoid(b) sigmoid(-a) (1 - exp(a - b)), in which nothing cancels.
    below_next = jnp.where(y < len(cutpoints), special.log_sigmoid(_entry(cutpoints, y) - eta), 0.0)
    above_last = jnp.where(y > 0, special.log_sigmoid(eta - _entry(cutpoints, y - 1)), 0.0)
    return below_next + above_last + _entry(special.log1mexp(-jnp.diff(cutpoints)), y - 1)
