"""Responses that come from one of several copies of a model."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._model import ByName, Model, Rule, call, get_model
from .._spaces import Space, real, simplex
from .common import xp
from .composing import Values, beneath_censoring, cached, guesses, needs, require_unused, response_of, start_rule
from .tails import has_tails, log_cdf, log_sf


def mixture(model: str | Model, k: int) -> Model:
    """`k` copies of `model`, drawn from with probabilities `weights`. Each parameter gains a first axis of `k`.

    Several starts are tried, and the components are reported in rising order of their means.
    """
    if not isinstance(k, int | np.integer) or k < 2:
        raise ValueError(f"A mixture needs a whole number of components, at least 2, but got {k!r}.")
    return beneath_censoring(lambda each: _mixture(each, int(k)), get_model(model), "mixture", int(k))


@cached
def _mixture(model: Model, k: int) -> Model:
    require_unused(model, "weights")
    response, parameters = response_of(model), {*model.spaces, *model.link_args}
    spaces = _copies(model.spaces, k)

    def components(values: Values) -> list[Values]:
        return [{name: each[j] if name in parameters else each for name, each in values.items()} for j in range(k)]

    def each_of(rule: Any, values: Values) -> Any:
        return jnp.stack([call(rule, each) for each in components(values)])

    def logpdf(values: Values) -> Any:
        return _log_average(values["weights"], [call(model.logpdf, each) for each in components(values)])

    def tail(own: Any) -> Rule:
        def rule(values: Values) -> Any:
            terms = [own(model, each, values[response]) for each in components(values)]
            return jnp.minimum(_log_average(values["weights"], terms), 0.0)

        return ByName(rule, needs(model.logcdf, model.logsf, "weights"))

    def mean(values: Values) -> Any:
        return values["weights"] @ each_of(model.mean, values)

    def sampler(values: Values) -> Any:
        first, second = jax.random.split(values["key"])
        chosen = jax.random.categorical(first, jnp.log(values["weights"]))
        return each_of(model.sampler, {**values, "key": second})[chosen]

    leading = next(iter(model.spaces))
    has_own_mean = model.mean is not None and set(needs(model.mean)) <= parameters

    def sort_by(values: Values) -> Any:
        means = each_of(model.mean, values) if has_own_mean else values[leading]
        return jnp.where(jnp.isnan(means).any(), values[leading], means)

    is_sortable = not model.resize and all(getattr(each, "shape", None) == (k,) for each in spaces.values())
    return model.replace(
        logpdf=ByName(logpdf, needs(model.logpdf, "weights")),
        spaces={**spaces, "weights": simplex(k)},
        name=f"mixture({model.name}, {k})",
        start=start_rule(functools.partial(_starts, model, k), model.data_arguments),
        resize=model.resize and ByName(lambda facts: _copies(call(model.resize, facts), k), needs(model.resize)),  # pyright: ignore[reportArgumentType]
        mean=model.mean and ByName(mean, needs(model.mean, "weights")),
        logcdf=tail(log_cdf) if has_tails(model) else None,
        logsf=tail(log_sf) if has_tails(model) else None,
        quantile=None,
        sampler=model.sampler and ByName(sampler, needs("key", model.sampler, "weights")),
        sort_by=ByName(sort_by, needs(leading, model.mean if has_own_mean else None)) if is_sortable else None,
    )


def _log_average(weights: Any, terms: list[Any]) -> Any:
    """Unrolled, since XLA is slow to reduce over a short axis."""
    top = jax.lax.stop_gradient(functools.reduce(jnp.maximum, terms))
    top = jnp.where(top == -jnp.inf, 0.0, top)
    return top + jnp.log(sum(weights[j] * jnp.exp(term - top) for j, term in enumerate(terms)))


def _as_array_space(declared: Any) -> Space | None:
    """None for what cannot gain an axis: a simplex, a covariance, a pytree."""
    if isinstance(declared, Space):
        return declared if declared.elementwise else None
    return real(declared) if isinstance(declared, int | float) or hasattr(declared, "__array__") else None


def _copies(spaces: Mapping[str, Any], k: int) -> dict[str, Any]:
    def copied(declared: Any) -> Any:
        space = _as_array_space(declared)
        return [declared] * k if space is None else space.replace(shape=(k, *space.value_shape), labels=None)

    return {name: copied(declared) for name, declared in spaces.items()}


def _splits(y: Any, k: int) -> list[tuple[Any, Any]]:
    """Ways to group the rows, each an order and k + 1 positions in it."""
    rising, outwards = y.argsort(), abs(y - xp(y).median(y)).argsort()
    growing = 8.0 ** np.linspace(0, 1, k)
    even, small_first, small_last = (
        np.round(len(y) * np.cumsum([0, *sizes]) / sizes.sum()).astype(int)
        for sizes in (np.ones(k), growing, growing[::-1])
    )
    clusters = _k_means(y[rising], k)
    return [(rising, clusters), (rising, even), (rising, small_first), (rising, small_last), (outwards, small_last)]


def _k_means(y: Any, k: int) -> Any:
    """Where sorted values part into clusters. Begun from equal widths, it finds a small one that lies apart."""
    join, y = xp(y).concatenate, y - y[0]
    totals = join([np.zeros(1), y.cumsum()])

    def positions(borders: Any) -> Any:
        return join([np.array([0]), (y <= borders[:, None]).sum(axis=1), np.array([len(y)])])

    cuts = positions(y[-1] * np.arange(1, k) / k)
    for _ in range(4):
        sizes = xp(y).diff(cuts)
        means = xp(y).where(sizes > 0, xp(y).diff(totals[cuts]) / sizes.clip(1), y[cuts[1:] - 1])
        cuts = positions((means[1:] + means[:-1]) / 2)
    return cuts


def _starts(model: Model, k: int, data: Values) -> list[Values]:
    """The model's own start for each group of rows, for each way to group them."""
    y = data[response_of(model)]
    y, stack = y.reshape(len(y), -1)[:, 0].astype(float), xp(y).stack
    # Groups have one size whatever they span, as tracing requires. Two rows from the bulk join each, so that
    # none starts collapsed on tied values.
    spaced, bulk = (np.arange(126) + 0.5) / 126, y.argsort()[np.array([len(y) // 4, 3 * len(y) // 4])]
    starts = []
    for order, cuts in _splits(y, k):
        sizes = xp(y).diff(cuts)
        places = (cuts[:-1, None] + spaced * sizes[:, None]).astype(int).clip(0, len(y) - 1)
        groups = [xp(y).concatenate([order[each], bulk]) for each in places]
        found = [guesses(model, {name: each[rows] for name, each in data.items()})[0] for rows in groups]
        start: Values = {"weights": (sizes + 1) / (sizes + 1).sum()}
        for name, declared in model.spaces.items():
            space = _as_array_space(declared)
            if name in found[0]:
                own = [each[name] for each in found]
                start[name] = own if space is None else stack([xp(y).asarray(each, float) for each in own])
            elif space is not None and not space.value_shape and not model.resize:
                # Equal components would stay equal. Without a rule, an unbounded first parameter may be a location.
                is_location = space.is_real and name == next(iter(model.spaces)) and len(starts) % 2 == 0
                centre = 0.0 if space.start is None else space.unconstrain(np.asarray(space.start, float))
                apart = space.constrain(centre + np.linspace(-0.5, 0.5, k) * (1 + len(starts)))
                start[name] = stack([y[rows].mean() for rows in groups]) if is_location else apart
        starts.append(start)
    return starts
