"""Responses with more zeros than a model allows for."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .. import special
from .._model import ByName, Model, Rule, call
from .._spaces import unit_interval
from .common import xp
from .composing import (
    Values,
    beneath_censoring,
    cached,
    guesses,
    in_support,
    needs,
    only_where,
    require_unused,
    response_of,
    start_rule,
    support_of,
)
from .tails import has_tails, log_cdf, log_sf


def zero_inflated(model: str | Model) -> Model:
    """An extra zero with probability `zero`, and otherwise a draw from `model`.

    If `model` cannot give a zero itself, as a continuous or zero-truncated one, this is a hurdle model.
    """
    return beneath_censoring(_zero_inflated, model, "zero_inflated")


def _gives_zeros(model: Model) -> bool:
    if model.discrete is False:
        return False
    if model.support is None or list(needs(model.support.test)) != [response_of(model)]:
        return True
    return bool(in_support(model, {response_of(model): np.zeros(1)}))


def _log_add(logit: Any, own: Any) -> Any:
    """log(exp(logit) + exp(own)). The logit is -inf where `zero` is fixed at 0."""
    never = logit == -jnp.inf
    logit = jnp.where(never, 0.0, logit)
    return jnp.where(never, own, logit + special.softplus(own - logit))


@cached
def _zero_inflated(model: Model) -> Model:
    require_unused(model, "zero", "logit_zero")
    response, gives_zeros = response_of(model), _gives_zeros(model)
    # A density at 0 must not be added to a probability, so a model that does not say is held to counts.
    assumes_counts = model.discrete is None and gives_zeros

    def logpdf(values: Values) -> Any:
        is_zero, logit = values[response] == 0, values["logit_zero"]
        own = call(model.logpdf, values if gives_zeros else only_where(~is_zero, model, values))
        either = _log_add(logit, own) if gives_zeros else logit
        return special.log_sigmoid(-logit) + jnp.where(is_zero, either, own)

    def tail(own: Any, holds_zero: Any) -> Rule:
        def rule(values: Values) -> Any:
            y, logit = values[response], values["logit_zero"]
            value = own(model, values, y)
            value = jnp.where(holds_zero(y), _log_add(logit, value), value)
            return jnp.minimum(special.log_sigmoid(-logit) + value, 0.0)

        return ByName(rule, needs(model.logcdf, model.logsf, "logit_zero"))

    def sampler(values: Values) -> Any:
        first, second = jax.random.split(values["key"])
        own = call(model.sampler, {**values, "key": second})  # pyright: ignore[reportArgumentType]
        return jnp.where(jax.random.bernoulli(first, values["zero"]), jnp.zeros_like(own), own)

    def allowed(data: Values) -> Any:
        y = data[response]
        return (y == 0) | (in_support(model, data) & (y % 1 == 0 if assumes_counts else True))

    def starts(data: Values) -> list[Values]:
        y = data[response]
        zero = xp(y).clip((y == 0).mean(dtype=float) * (0.5 if gives_zeros else 1), 0.02, 0.98)
        return [{**each, "zero": zero} for each in guesses(model, data, gives_zeros or y != 0)]

    def mean(values: Values) -> Any:
        return (1 - values["zero"]) * call(model.mean, values)  # pyright: ignore[reportArgumentType]

    phrase = "" if gives_zeros else ", or 0"
    phrase += f", and whole unless `{model.name}` is declared with discrete=False" if assumes_counts else ""
    return model.replace(
        logpdf=ByName(logpdf, needs(model.logpdf, "logit_zero")),
        spaces={**model.spaces, "zero": unit_interval(link_arg="logit_zero")},
        name=f"zero_inflated({model.name})",
        start=start_rule(starts, model.data_arguments),
        support=support_of(model, phrase, allowed, model.data_arguments),
        discrete=assumes_counts or model.discrete,
        mean=ByName(mean, needs(model.mean, "zero")) if model.mean and not model.labels else None,
        logcdf=tail(log_cdf, lambda y: y >= 0) if has_tails(model) else None,
        logsf=tail(log_sf, lambda y: y < 0) if has_tails(model) else None,
        quantile=None,
        sampler=model.sampler and ByName(sampler, needs("key", model.sampler, "zero")),
    )
