"""A proper density from any one-dimensional shape."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._model import ByName, Model, call
from .composing import (
    Limit,
    Values,
    beneath_censoring,
    cached,
    columns,
    ends,
    needs,
    read_limits,
    require_unused,
    response_of,
)
from .panels import LogShape, Panels, find_panels
from .tails import inverse_cdf
from .truncation import between_limits

_FIRST_PANELS, _MOST_PANELS = 128, 1 << 16
_MOST_HINTS = 32


def normalized(model: Any, lower: Any = None, upper: Any = None) -> Model:
    """The density between two limits whose log is `model`'s function, less a constant that quadrature finds.

    It has a log-CDF, a mean, quantiles and a sampler. Where the quadrature cannot vouch for seven digits, or a
    row shows a peak that it missed, the log-density is NaN.

    Args:
        model: A `Model` of the log of the shape, or a plain function whose parameters `params` will name.
        lower: A number, a column name or None. It may be infinite.
        upper: Likewise.
    """
    limits = read_limits(lower, upper)
    return beneath_censoring(lambda each: _normalized(each, *limits, _FIRST_PANELS), model)


@cached
def _normalized(model: Model, lower: Limit, upper: Limit, count: int) -> Model:
    require_unused(model, lower, upper)
    if model.discrete or model.labels:
        raise ValueError(f"`normalized` integrates a density, and `{model.name}` is discrete. Use `truncated`.")
    response = response_of(model)

    def shape_of(values: Values) -> LogShape:
        return jnp.vectorize(lambda y: jnp.reshape(call(model.logpdf, {**values, response: y}), ()))

    def integrate(values: Values) -> tuple[Panels, Any, Any]:
        """The panels, their masses, and the total: NaN unless it is accurate."""
        if jnp.ndim(values.get(response, 0.0)):
            raise ValueError(f"`normalized` needs one number per row, but `{response}` holds several.")
        held = jax.tree.map(lambda each: jax.lax.stop_gradient(each) if isinstance(each, jax.Array) else each, values)
        # A narrow peak usually sits at the value of a parameter.
        leaves = jax.tree.leaves([held.get(name) for name in model.spaces])
        hints = jnp.concatenate([np.zeros(0), *(each.ravel() for each in leaves if isinstance(each, jax.Array))])
        panels, accurate = find_panels(shape_of(held), *ends(held, lower, upper), hints[:_MOST_HINTS], count)
        masses = panels.masses(shape_of(values), panels.left, panels.right)
        return panels, masses, masses.sum() * jnp.where(accurate, 1.0, jnp.nan)

    def logpdf(values: Values) -> Any:
        (panels, _, total), y, (low, high) = integrate(values), values[response], ends(values, lower, upper)
        own = shape_of(values)(y)
        value = own - (panels.level + jnp.log(total)) + jnp.where(panels.missed(y, own), jnp.nan, 0.0)
        return jnp.where((low <= y) & (y <= high), value, -jnp.inf)

    def tail(below: bool, values: Values) -> Any:
        panels, masses, total = integrate(values)
        y = jnp.clip(values[response], panels.left[0], panels.right[-1])
        at = panels.holding(y)
        whole = jnp.pad(masses.cumsum(), (1, 0))[at] if below else jnp.pad(masses[::-1].cumsum(), (1, 0))[::-1][at + 1]
        part = panels.masses(shape_of(values), *((panels.left[at], y) if below else (y, panels.right[at])))
        return jnp.minimum(jnp.log((whole + part) / total), 0.0)

    def mean(values: Values) -> Any:
        panels, _, total = integrate(values)
        moments = panels.masses(shape_of(values), panels.left, panels.right, lambda y: y)
        diverges = (abs(moments) * (abs(panels.left) > 1e28)).sum() > 1e-6 * abs(moments).sum()
        return jnp.where(diverges, jnp.nan, moments.sum() / total)

    def sampler(values: Values) -> Any:
        return inverse_cdf(result, values, jax.random.uniform(values["key"], minval=2.0**-53))

    taken = needs(model.logpdf, *model.spaces, lower, upper)
    unconditional = {name: taken[name] for name in taken if name != response}
    result = model.replace(
        logpdf=ByName(logpdf, taken),
        name=f"normalized({model.name})",
        support=between_limits(model, lower, upper),
        discrete=False,
        mean=ByName(mean, unconditional),
        logcdf=ByName(functools.partial(tail, True), taken),
        logsf=ByName(functools.partial(tail, False), taken),
        quantile=None,
        sampler=ByName(sampler, needs("key") | unconditional),
        infinite=(*model.infinite, *columns(lower, upper)),
        refined=functools.partial(_normalized, model, lower, upper, 8 * count) if count < _MOST_PANELS else None,
    )
    return result
