"""Responses that are only sampled between two limits."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._model import ByName, Model, Support, call
from .composing import (
    Limit,
    Values,
    beneath_censoring,
    cached,
    columns,
    ends,
    in_support,
    needs,
    read_limits,
    require_unused,
    response_of,
    support_of,
)
from .tails import inverse_cdf, just_below, log_between, quantile_nodes, require_tails


def truncated(model: str | Model, lower: Any = None, upper: Any = None) -> Model:
    """`model`, given that lower ≤ Y ≤ upper. Means, quantiles and samples are those of the truncated response.

    Args:
        model: A `Model` with a log-CDF, or a registered name.
        lower: A number, a column name or None. It is included, so 1 gives a zero-truncated count.
        upper: Likewise.
    """
    if lower is None and upper is None:
        raise ValueError('`truncated` needs `lower` or `upper`, as in truncated("poisson", lower=1).')
    limits = read_limits(lower, upper)
    return beneath_censoring(lambda each: _truncated(each, *limits), model, "truncated", *limits)


@cached
def _truncated(model: Model, lower: Limit, upper: Limit) -> Model:
    require_tails(model, "Truncation")
    require_unused(model, lower, upper)
    response = response_of(model)

    def span(values: Values) -> tuple[Any, Any]:
        low, high = ends(values, lower, upper)
        return just_below(model, low), high

    def logpdf(values: Values) -> Any:
        mass = log_between(model, values, *span(values))
        return jnp.where(
            _inside(values[response], *ends(values, lower, upper)), call(model.logpdf, values) - mass, -jnp.inf
        )

    def logcdf(values: Values) -> Any:
        y, (low, high) = values[response], span(values)
        share = log_between(model, values, low, jnp.minimum(y, high)) - log_between(model, values, low, high)
        return jnp.where(y <= low, -jnp.inf, jnp.where(y >= high, 0.0, jnp.minimum(share, 0.0)))

    def logsf(values: Values) -> Any:
        y, (low, high) = values[response], span(values)
        share = log_between(model, values, jnp.maximum(y, low), high) - log_between(model, values, low, high)
        return jnp.where(y <= low, 0.0, jnp.where(y >= high, -jnp.inf, jnp.minimum(share, 0.0)))

    def mean(values: Values) -> Any:
        if model.discrete:
            return _summed_mean(result, values)
        found = _integrated_mean(result, values)
        if model.mean is None:
            return found
        whole = call(model.mean, values)  # no quadrature can tell that a mean is infinite
        return jnp.where(jnp.isfinite(whole) | (span(values)[1] < np.inf), found, whole)

    def sampler(values: Values) -> Any:
        return inverse_cdf(result, values, jax.random.uniform(values["key"], minval=2.0**-53))

    tails = needs(model.logcdf, model.logsf, lower, upper)
    taken = needs(model.logpdf, model.logcdf, model.logsf, lower, upper)
    unconditional = needs(ByName(logpdf, taken), model.mean, without=[response])
    result = model.replace(
        logpdf=ByName(logpdf, taken),
        name=f"truncated({model.name})",
        support=between_limits(model, lower, upper),
        mean=ByName(mean, unconditional),
        logcdf=ByName(logcdf, tails),
        logsf=ByName(logsf, tails),
        quantile=ByName(lambda values: inverse_cdf(result, values, values["q"]), needs("q") | unconditional)
        if model.quantile
        else None,
        sampler=ByName(sampler, needs("key") | unconditional),
        infinite=(*model.infinite, *columns(lower, upper)),
    )
    return result


def _inside(y: Any, low: Any, high: Any) -> Any:
    return (low <= y) & (y <= high)


def between_limits(model: Model, lower: Limit, upper: Limit) -> Support:
    def allowed(data: Values) -> Any:
        return _inside(data[response_of(model)], *ends(data, lower, upper)) & in_support(model, data)

    limits = (("at least", lower), ("at most", upper))
    phrase = "".join(
        f", and {word} " + (f"`{limit}`" if isinstance(limit, str) else f"{limit:.15g}")
        for word, limit in limits
        if limit is not None
    )
    return support_of(model, phrase, allowed, model.data_arguments | needs(lower, upper))


def _integrated_mean(model: Model, values: Values) -> Any:
    levels, weights = quantile_nodes()
    return jax.vmap(lambda q: inverse_cdf(model, values, q))(levels) @ weights


def _summed_mean(model: Model, values: Values) -> Any:
    """The sum over all counts but those in the outermost 1e-14 of each tail."""
    first, last = jax.vmap(lambda q: inverse_cdf(model, values, q))(np.array([1e-14, 1 - 1e-14]))
    last = jnp.where(last - first < 1e7, last, jnp.nan)  # too many to sum

    def add(state: Any) -> Any:
        counts = state[0] + np.arange(32.0)
        shares = jnp.exp(jax.vmap(lambda y: call(model.logpdf, {**values, response_of(model): y}))(counts))
        return state[0] + len(counts), state[1] + jnp.where(counts <= last, shares, 0.0) @ (counts - first)

    total = jax.lax.while_loop(lambda state: state[0] <= last, add, (first, first))[1]
    return jnp.where(jnp.isnan(last), jnp.nan, total)
