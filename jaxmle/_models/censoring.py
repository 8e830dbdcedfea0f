"""Responses that are only known to lie beyond a limit, or between two."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from .._model import ByName, Model, call
from .common import xp
from .composing import (
    Limit,
    Observed,
    Values,
    cached,
    columns,
    combined,
    ends,
    guesses,
    in_support,
    needs,
    only_where,
    read_limits,
    require_unused,
    response_of,
    start_rule,
    support_of,
)
from .tails import just_below, log_between, log_cdf, log_sf, quantile_rule, require_tails


def censored(model: str | Model, event: str | None = None, lower: Any = None, upper: Any = None) -> Model:
    """`model`, with some responses known only to lie on one side of a value.

    Means, quantiles and samples remain those of the uncensored response.

    Args:
        model: A `Model` with a log-CDF, or a registered name.
        event: The column that is 1 where the response y was observed, and 0 where the row counts as P(Y > y).
        lower: A number or a column name. Responses at or below it count as P(Y ≤ lower).
        upper: Likewise: responses at or above it count as P(Y ≥ upper).
    """
    if event is not None and not isinstance(event, str):
        raise ValueError(f"`event` must be the name of a column of 0s and 1s, not {type(event).__name__}.")
    if event is None and lower is None and upper is None:
        raise ValueError('`censored` needs `event`, `lower` or `upper`, as in censored("weibull", event="died").')
    limits = read_limits(lower, upper)
    return combined(lambda each: _censored(each, event, *limits), model, "censored", event, *limits)


@cached
def _censored(model: Model, event: str | None, lower: Limit, upper: Limit) -> Model:
    require_tails(model, "Censoring")
    require_unused(model, event, lower, upper)
    response = response_of(model)

    def logpdf(values: Values) -> Any:
        y, (low, high) = values[response], ends(values, lower, upper)
        below, above = y <= low, y >= high
        right = ~below & (above if event is None else above | (values[event] == 0))
        value = call(model.logpdf, only_where(~(below | right), model, values))
        if lower is not None:
            value = jnp.where(below, log_cdf(model, values, low, below), value)
        if event is not None or upper is not None:
            high = just_below(model, high)
            cut = high if event is None else jnp.where(above, high, y)
            value = jnp.where(right, log_sf(model, values, cut, right), value)
        return value

    def bracket(values: Values) -> Any:
        y, (low, high) = values[response], ends(values, lower, upper)
        below, above, unseen = y <= low, y >= high, False if event is None else values[event] == 0
        first = jnp.where(below, -jnp.inf, jnp.where(above, just_below(model, high), y))
        return first, jnp.where(below, low, jnp.where(above | unseen, jnp.inf, y))

    def allowed(data: Values) -> Any:
        y, (low, high) = data[response], ends(data, lower, upper)
        fine = (in_support(model, data) | (y <= low) | (y >= high)) & (low < high)
        return fine if event is None else (fine & (data[event] == 1)) | ((fine | (y == 0)) & (data[event] == 0))

    def starts(data: Values) -> list[Values]:
        data = {**data, response: data[response].clip(*ends(data, lower, upper))}
        return guesses(model, data, in_support(model, data))

    taken = needs(model.logpdf, model.logcdf, model.logsf, event, lower, upper)
    data = {**model.data_arguments, **needs(event, lower, upper)}
    phrase = "" if lower is None and upper is None else ", or beyond a limit"
    phrase += ", with the lower limit below the upper" if columns(lower, upper) else ""
    phrase += "" if event is None else f", and `{event}` must be 1 (observed) or 0 (censored)"
    return model.replace(
        logpdf=Observed(
            logpdf,
            taken,
            latent=model,
            observe=lambda each: _censored(each, event, lower, upper),
            bracket=ByName(bracket, needs(response, event, lower, upper)),
            repeatable=event is None,
        ),
        name=f"censored({model.name})",
        start=start_rule(starts, data),
        support=support_of(model, phrase, allowed, data),
        infinite=(*model.infinite, *(name for name in columns(lower, upper) if name != response)),
    )


def interval_censored(model: str | Model, lower: Any = None, upper: Any = None) -> Model:
    """`model`, with each row counting as P(lower < Y ≤ upper), or as the density where the two are equal.

    It needs no response, so a formula may start with `~`. Means, quantiles and samples remain those of `model`.

    Args:
        model: A `Model` with a log-CDF, or a registered name.
        lower: A column name, a number or None. It may hold -inf.
        upper: Likewise, and it may hold inf. At least one of the two is a column.
    """
    lower, upper = read_limits(lower, upper)
    if not columns(lower, upper):
        raise ValueError('`interval_censored` needs the names of columns, such as lower="first", upper="last".')
    return combined(lambda each: _interval_censored(each, lower, upper), model, "interval_censored", lower, upper)


@cached
def _interval_censored(model: Model, lower: Limit, upper: Limit) -> Model:
    require_tails(model, "Interval censoring")
    require_unused(model, lower, upper)
    response, first = response_of(model), columns(lower, upper)[0]

    def logpdf(values: Values) -> Any:
        low, high = ends(values, lower, upper)
        exact = low == high
        density = call(model.logpdf, only_where(exact, model, values) | {response: jnp.where(exact, low, 0.0)})
        return jnp.where(exact, density, log_between(model, values, low, high, ~exact))

    def allowed(data: Values) -> Any:
        low, high = ends(data, lower, upper)
        own = in_support(model, {**data, response: data[first].astype(float)})
        return (low < high) | ((low == high) & (abs(low) < np.inf) & own)

    def starts(data: Values) -> list[Values]:
        (low, high), where = ends(data, lower, upper), xp(data[first]).where
        y = (where(low == -np.inf, high, low) + where(high == np.inf, low, high)) / 2
        data = {**data, response: xp(y).ceil(y) if model.discrete else y}
        return guesses(model, data, (abs(y) < np.inf) & in_support(model, data))

    taken = needs(lower, upper) | needs(model.logpdf, model.logcdf, model.logsf, without=[response])
    data = needs(lower, upper) | {name: each for name, each in model.data_arguments.items() if name != response}
    phrase = " where its two limits are equal, and the lower limit must never exceed the upper"
    return model.replace(
        logpdf=Observed(
            logpdf,
            taken,
            latent=model,
            observe=lambda each: _interval_censored(each, lower, upper),
            bracket=ByName(lambda values: ends(values, lower, upper), needs(lower, upper)),
            repeatable=False,
        ),
        name=f"interval_censored({model.name})",
        start=start_rule(starts, data),
        support=support_of(model, phrase, allowed, data),
        logcdf=None,  # they take a response, and there is none
        logsf=None,
        quantile=quantile_rule(model),
        infinite=(*model.infinite, *columns(lower, upper)),
    )
