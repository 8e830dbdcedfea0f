"""What all combinators need to build one model's rules from another's."""

import functools
import math
import numbers
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._model import ByName, Model, Pending, Rule, Support, arguments, call, get_model
from .common import xp

Values = dict[str, Any]
Limit = float | str | None

# The same arguments give the same Model, so that a second fit finds the first one's trace.
cached = functools.lru_cache(maxsize=128)
# How each model was combined, so that a saved fit can name it.
origins: "weakref.WeakKeyDictionary[Model, tuple[str, Model, tuple[Any, ...]]]" = weakref.WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Observed(ByName):
    """The log-density of `observe(latent)`. Other combinators act on `latent`, since censoring comes last."""

    latent: Model = field(kw_only=True)
    observe: Callable[[Model], Model] = field(kw_only=True)
    bracket: Rule = field(kw_only=True)  # the two values that a row's response lies between; equal if it is known
    repeatable: bool = field(kw_only=True)  # a draw from `latent` tells how it would have been observed


def combined(combine: Callable[[Model], Model], model: Any, *origin: Any) -> Any:
    """`combine` of a model of rows or its name, and of its refinements. A plain function waits for `params`.

    `origin` is the public combinator's name and its further arguments.
    """
    if isinstance(model, Pending) or (callable(model) and not isinstance(model, Model)):
        return Pending(lambda each: combined(combine, each, *origin), model)
    model = get_model(model)
    if model.grouping is not None:
        raise ValueError(f"`{model.name}` takes whole groups of rows. Combine first, and group the result last.")
    result, finer = combine(model), model.refined
    if finer is not None and (result.refined is None or result.refined is finer):
        result = result.replace(refined=lambda: combined(combine, finer()))
    if origin:
        origins[result] = origin[0], model, origin[1:]
    return result


def beneath_censoring(combine: Callable[[Model], Model], model: Any, *origin: Any) -> Any:
    def beneath(model: Model) -> Model:
        observed = model.logpdf
        return observed.observe(beneath(observed.latent)) if isinstance(observed, Observed) else combine(model)

    return combined(beneath, model, *origin)


def needs(*sources: Rule | Limit, without: Iterable[str] = ()) -> dict[str, bool]:
    """The arguments of some rules, and any names among them, in order. Other sources are skipped."""
    found: dict[str, bool] = {}
    for source in sources:
        own = {source: True} if isinstance(source, str) else arguments(source) if callable(source) else {}
        found |= {name: required or found.get(name, False) for name, required in own.items()}
    return {name: required for name, required in found.items() if name not in without}


def response_of(model: Model) -> str:
    if not model.data_arguments:
        raise ValueError(f"`{model.name}` has no response: all its arguments are parameters.")
    return next(iter(model.data_arguments))


def require_unused(model: Model, *names: Limit) -> None:
    for name in names:
        if name in model.spaces or name in model.link_args:
            raise ValueError(f"`{model.name}` has a parameter `{name}` already, so that name cannot be used again.")


def read_limits(lower: Any, upper: Any) -> tuple[Limit, Limit]:
    """Each as a column name, a finite number, or None for no limit."""
    for name, limit in (("lower", lower), ("upper", upper)):
        if not (limit is None or isinstance(limit, str) or (isinstance(limit, numbers.Real) and not math.isnan(limit))):
            raise ValueError(
                f"`{name}` must be a number, a column name or None, not {limit!r}. "
                "Put limits that differ by row in the data, and give their column's name."
            )
    low = float(lower) if isinstance(lower, numbers.Real) else -math.inf
    high = float(upper) if isinstance(upper, numbers.Real) else math.inf
    if not low < high:
        raise ValueError(f"`lower` must be below `upper`, but they are {lower!r} and {upper!r}.")
    lower, upper = (
        each if isinstance(each, str) else None if each is None or math.isinf(each) else float(each)
        for each in (lower, upper)
    )
    return lower, upper


def columns(*limits: Limit) -> tuple[str, ...]:
    return tuple(limit for limit in limits if isinstance(limit, str))


def ends(values: Values, lower: Limit, upper: Limit) -> tuple[Any, Any]:
    """The limits of one row, or of many. Constant ones stay constants."""
    low, high = (
        values[limit].astype(float) if isinstance(limit, str) else np.float64(default if limit is None else limit)
        for limit, default in ((lower, -np.inf), (upper, np.inf))
    )
    return low, high


def only_where(used: Any, model: Model, values: Values) -> Values:
    """The same values, with the parameters held constant unless `used`.

    A `where` on the result alone would let an unused branch's NaN slope into the gradient. Masking here
    stops it without knowing of any safe input, which a user's model does not offer.
    """

    def masked(leaf: Any) -> Any:
        return jnp.where(used, leaf, jax.lax.stop_gradient(leaf)) if isinstance(leaf, jax.Array) else leaf

    parameters = {*model.spaces, *model.link_args}
    return {name: jax.tree.map(masked, each) if name in parameters else each for name, each in values.items()}


def in_support(model: Model, values: Values) -> Any:
    return True if model.support is None else call(model.support.test, values)


def support_of(model: Model, phrase: str, test: Callable[[Values], Any], taken: Mapping[str, bool]) -> Support:
    """A support whose description is the inner model's, followed by `phrase`."""
    return Support((model.support.description if model.support else "a number") + phrase, ByName(test, taken))


def guesses(model: Model, data: Values, usable: Any = True) -> list[Values]:
    """The model's starts for these rows. Responses that it cannot use are replaced by the mean of the others."""
    if usable is not True:
        y = data[response_of(model)]
        where = xp(y).where
        data = {**data, response_of(model): where(usable, y, where(usable, y, 0.0).sum() / usable.sum())}
    found = call(model.start, data) if model.start else {}
    return found if isinstance(found, list) else [found]


def start_rule(starts: Callable[[Values], list[Values]], taken: Mapping[str, bool]) -> Rule:
    def start(data: Values) -> Any:
        found = starts(data)
        return found if len(found) > 1 else found[0]

    return ByName(start, taken)
