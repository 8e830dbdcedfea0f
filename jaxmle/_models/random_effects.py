"""A normal random intercept for each group, integrated out by adaptive Gauss-Hermite quadrature."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special

from .._model import ByName, Grouping, Model, Rule, call
from .._spaces import Space, positive, real
from .composing import (
    Values,
    beneath_censoring,
    cached,
    combined,
    guesses,
    needs,
    require_unused,
    response_of,
    start_rule,
)

EFFECT = "random effect"  # a row's, in units of `sd`: a data argument that no user's function can have
MAX_QUADRATURE_POINTS = 675
_USUAL_POINTS = 25
_MOST_STEPS = 100


def random_intercept(model: Any, group: Any, points: int | None = None) -> Model:
    """`model`, with a normal effect of standard deviation `sd` for each group, on its first parameter's link scale.

    Args:
        model: A `Model`, a registered name, or a plain function whose parameters `params` will name.
        group: A column, a list of columns, or a label for each row.
        points: Of the quadrature; 1 is the Laplace approximation. By default 25, and more where `fit` finds
            that more would change the log-likelihood.
    """
    if not (points is None or (isinstance(points, int | np.integer) and 0 < points <= MAX_QUADRATURE_POINTS)):
        raise ValueError(f"`points` must be a whole number from 1 to {MAX_QUADRATURE_POINTS}, not {points!r}.")
    if group is None:
        raise ValueError('`random_intercept` needs the groups, as in random_intercept("logistic", "school").')
    return _with_points(model, group, int(points or _USUAL_POINTS), points is None)


def _with_points(model: Any, group: Any, points: int, refines: bool) -> Model:
    named = isinstance(group, list | tuple) and len(group) < 8 and all(isinstance(each, str) for each in group)
    group = tuple(group) if named else group
    make = _integrated if named or isinstance(group, str) else _integrated.__wrapped__  # arrays cannot be remembered
    origin = "random_intercept", group if make is _integrated else "by", points
    return combined(lambda each: make(each, group, points, refines), model, *origin)


def given_effect(model: Model, rule: Rule) -> Rule:
    """`rule`, with the row's effect added to the first parameter of `model`, which has a `link_arg` for it."""
    name, space = next(iter(model.spaces.items()))

    def shifted(values: Values) -> Any:
        if jnp.ndim(values[space.link_arg]):
            raise ValueError(f"A random intercept goes on one number, but `{name}` is an array.")
        eta = values[space.link_arg] + values["sd"] * values.get(EFFECT, 0.0)
        return call(rule, {**values, space.link_arg: eta, name: space.link.inverse(eta)})

    return ByName(shifted, needs(rule, space.link_arg, "sd") | {EFFECT: False})


@cached
def averaged(rule: Rule) -> Rule:
    """Over all the effects that a new group might have. The trapezoid rule copes with steeper curves than Gauss's."""
    effects = np.linspace(-12, 12, 481)
    weights = scipy.special.softmax(-(effects**2) / 2)

    def average(values: Values) -> Any:
        return jnp.tensordot(weights, jax.vmap(lambda each: call(rule, {**values, EFFECT: each}))(effects), 1)

    return ByName(average, needs(rule, without=[EFFECT]))


@cached
def _with_effect(model: Model) -> Model:
    require_unused(model, "sd")
    name, space = next(iter(model.spaces.items()))
    space = real(space) if isinstance(space, int | float) else space
    if not (isinstance(space, Space) and space.elementwise):
        raise ValueError(f"A random intercept goes on the first parameter, and `{name}` is not a single number.")
    space = space.replace(link_arg=space.link_arg or f"{name} on its link scale")
    linked = model.replace(spaces={**model.spaces, name: space})
    has_units = space.is_real and not model.labels

    def starts(data: Values) -> list[Values]:
        sd = 0.5 * data[response_of(model)].std() if has_units else 0.7
        return [{**each, "sd": sd} for each in guesses(model, data)]

    rules = {rule: getattr(model, rule) for rule in ("logpdf", "mean", "logcdf", "logsf", "quantile", "sampler")}
    return model.replace(
        **{rule: own and given_effect(linked, own) for rule, own in rules.items()},
        spaces={**linked.spaces, "sd": positive()},
        start=start_rule(starts, model.data_arguments),
        sort_by=None,
    )


@cached
def _integrated(model: Model, group: Any, points: int, refines: bool) -> Model:
    rows = beneath_censoring(_with_effect, model.replace(refined=None) if model.refined else model)
    nodes, weights = scipy.special.roots_hermitenorm(points)
    nodes, weights = nodes[weights > 0], weights[weights > 0]
    log_weights = np.log(weights / weights.sum()) + nodes**2 / 2

    def height(values: Values, effect: Any) -> Any:
        """The log-density of the group's rows together with its effect, but for a constant."""
        own = {name: each for name, each in values.items() if name in values["by_row"]}
        by_row = jax.vmap(lambda row: jnp.reshape(call(rows.logpdf, {**values, **row, EFFECT: effect}), ()))(own)
        return (values["freq_weights"] * by_row).sum() - effect**2 / 2

    def peak(values: Values) -> tuple[Any, Any, Any]:
        curve = functools.partial(_up_to_curvature, functools.partial(height, values))
        mode = jax.lax.custom_root(lambda at: curve(at)[1], 0.0, lambda *_: _mode(curve), lambda g, y: y / g(1.0))
        top, _, bend = curve(mode)
        return mode, jax.lax.rsqrt(-bend), top

    def logpdf(values: Values) -> Any:
        mode, spread, top = peak(values)
        if points == 1:
            return top + jnp.log(spread)
        heights = jax.vmap(functools.partial(height, values))(mode + spread * nodes) + log_weights
        level = jax.lax.stop_gradient(heights.max())
        return level + jnp.log(spread * jnp.exp(heights - level).sum())

    def refined() -> Model:
        return _with_points(model, group, 3 * points, 3 * points < MAX_QUADRATURE_POINTS)

    taken = needs(rows.logpdf, "freq_weights", "by_row", without=[EFFECT])
    return rows.replace(
        logpdf=ByName(logpdf, taken),
        name=f"random_intercept({model.name})",
        refined=refined if refines else None,
        grouping=Grouping(group, None, rows, ByName(lambda values: jnp.stack(peak(values)[:2]), taken)),
    )


def _up_to_curvature(function: Callable[[Any], Any], at: Any) -> tuple[Any, Any, Any]:
    (value, slope), (_, bend) = jax.jvp(lambda at: jax.jvp(function, (at,), (1.0,)), (at,), (1.0,))
    return value, slope, bend


class _Search(NamedTuple):
    at: Any
    move: Any  # that led there
    low: Any
    high: Any
    steps: Any
    found: Any


def _mode(curve: Callable[[Any], Any]) -> Any:
    """Newton's method, which doubles its step or halves a bracket when it slows down. NaN if it finds none."""

    def step(search: _Search) -> _Search:
        at, last = search.at, search.move
        value, slope, bend = curve(at)
        sound = jnp.isfinite(value + slope + bend)
        rising = jnp.where(sound, slope > 0, last < 0)
        low, high = jnp.where(rising, at, search.low), jnp.where(rising, search.high, at)
        move = slope / jnp.where(bend < 0, -bend, 1.0)
        found = sound & ((move * slope < 1e-14) | (abs(move) < 1e-14 * abs(at)))
        brisk = sound & (abs(move) < 0.7 * abs(last)) & (low < at + move) & (at + move < high)
        other = jnp.where(jnp.isfinite(high - low), (low + high) / 2 - at, jnp.sign(move) * abs(2 * last))
        move = jnp.where(brisk | found, move, other)
        return _Search(at + move, move, low, high, search.steps + 1, found)

    start = _Search(0.0, np.inf, -np.inf, np.inf, 0, False)
    end = jax.lax.while_loop(lambda search: ~search.found & (search.steps < _MOST_STEPS), step, start)
    return jnp.where(end.found, end.at, jnp.nan)
