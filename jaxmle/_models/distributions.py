"""Models made from the distribution objects of numpyro, distrax and their like. None of them is imported."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._model import ByName, Model, Rule, Support, arguments, call
from .._spaces import Space, interval
from .composing import Values


def from_distribution(make: Callable[..., Any], /, **spaces: Any) -> Model:
    """A `Model` of the response `y` under the distribution `make(**params)`, which must have `log_prob`.

    Its support, mean, sampler, CDF and quantiles are used where it has them.

    Args:
        make: A distribution class, or a function that returns a distribution. Arguments that are not
            parameters are data.
        spaces: A space or a start for each parameter. For a class with `arg_constraints`, arguments that
            are left out become parameters too if they are real numbers with constant bounds.
    """
    taken = {name: required for name, required in arguments(make).items() if name != "validate_args"}
    constraints = getattr(make, "arg_constraints", None)
    for name, constraint in constraints.items() if isinstance(constraints, dict) else ():
        bounds = _bounds(constraint)
        if name in taken and bounds and not constraint.is_discrete and not isinstance(spaces.get(name), Space):
            spaces[name] = interval(*bounds, spaces.get(name))
    if not spaces:
        raise ValueError("Give a space for each parameter, as in from_distribution(make, scale=jaxmle.positive()).")

    def rule(use: Callable[[Any, Values], Any], *first: str) -> Rule:
        return ByName(lambda values: use(call(make, values), values), dict.fromkeys(first, True) | taken)

    trial = {name: _trial_value(spaces.get(name, 1.0)) for name in taken if name in spaces or taken[name]}
    kinds = []

    def works(rule: Rule) -> Rule | None:
        """Distributions have every method, and raise from those that they lack."""
        try:
            jax.eval_shape(lambda: call(rule, {"y": jnp.ones(()), "q": 0.5, "key": jax.random.key(0), **trial}))
        except Exception:
            return None if kinds else rule  # no trial values suit `make`, so only a fit can tell
        return rule

    with jax.enable_x64(True):
        works(rule(lambda made, _: kinds.append(type(made))))
        support = getattr(kinds[0], "support", None) if kinds else None
        return Model(
            rule(_logpdf, "y"),
            spaces,
            getattr(make, "__name__", "distribution").strip("<>"),
            support=_support(support),
            discrete=_is_discrete(support),
            mean=works(rule(lambda made, _: made.mean() if callable(made.mean) else made.mean)),
            logcdf=works(rule(_logcdf, "y")),
            logsf=works(rule(lambda made, values: made.log_survival_function(values["y"]), "y")) if kinds else None,
            quantile=works(rule(lambda made, values: made.icdf(values["q"]), "q")) if kinds else None,
            sampler=works(rule(_sample, "key")),
        )


def _trial_value(declared: Any) -> Any:
    if not isinstance(declared, Space):
        return declared
    with jax.enable_x64(True):
        return np.asarray(
            declared.constrain(np.zeros(declared.inner_shape)) if declared.start is None else declared.start
        )


def _logpdf(made: Any, values: Values) -> Any:
    value, support = made.log_prob(values["y"]), getattr(made, "support", None)
    inside: Any = support(values["y"]) if callable(support) else True
    return jnp.where(inside, value, -jnp.inf).sum()


def _logcdf(made: Any, values: Values) -> Any:
    y, support = values["y"], getattr(made, "support", None)
    try:
        value = made.log_cdf(y)
    except (AttributeError, NotImplementedError):
        value = jnp.log(made.cdf(y))
    low, high = getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)
    return jnp.where(y < low, -jnp.inf, jnp.where(y >= high, 0.0, value))


def _sample(made: Any, values: Values) -> Any:
    return made.sample(seed=values["key"]) if "seed" in arguments(made.sample) else made.sample(values["key"])


def _is_discrete(constraint: Any) -> bool | None:
    try:
        return bool(constraint.is_discrete)
    except (AttributeError, NotImplementedError):
        return None


def _bounds(constraint: Any) -> tuple[float, float] | None:
    """Those of a constraint on one number, unless they depend on other arguments."""
    if "dependent" in type(constraint).__name__.lower() or getattr(constraint, "event_dim", None) != 0:
        return None
    return float(getattr(constraint, "lower_bound", -math.inf)), float(getattr(constraint, "upper_bound", math.inf))


def _support(constraint: Any) -> Support | None:
    if (bounds := _bounds(constraint)) is None:
        return None
    (low, high), whole = bounds, _is_discrete(constraint)
    description = f"a {'whole ' if whole else ''}number from {low:g} to {high:g}"
    return Support(description, lambda y: (y >= low) & (y <= high) & (y % 1 == 0 if whole else True))
