"""Means, quantiles, labels and parameters for new rows."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._data.rows import Rows
from .._likelihood.problem import Problem
from .._model import ByName, Model, Rule, arguments, call
from .._models.composing import cached
from .._models.random_effects import EFFECT, averaged, given_effect
from .._models.tails import lacks_tails, quantile_rule
from .._wording import choices
from .row_rule import RowRule, Target, target_of


def target(model: Model, kind: str, q: Any = None, effects: Any = True) -> Target:
    """`effects` is that of `Fit.predict`."""
    if not (isinstance(effects, bool) or effects == "average") or (
        effects is not True and EFFECT not in model.arguments
    ):
        raise ValueError('`effects` goes with a random intercept, and is True, False or "average".')
    if effects == "average" and kind == "quantile":
        raise ValueError("The average of quantiles is no quantile. Pass effects=False, or use `simulate`.")
    if model.grouping is not None and (model.grouping.rows or kind not in (*model.spaces, *model.link_args)):
        raise ValueError(
            f"`{model.name}` takes whole groups, so this gives only its parameters, such as "
            f'kind="{next(iter(model.spaces))}". A single `Fit` also predicts the `mean` that the model was given.'
        )
    if q is not None and kind != "quantile":
        raise ValueError('`q` goes with quantiles: predict(new, "quantile", q=...).')
    if q is not None or (kind == "quantile" and kind not in model.spaces):
        rule = _quantiles(model, q)
    elif kind in model.spaces or kind in model.link_args:
        rule = _parameter(kind, model if EFFECT in model.arguments else None)
    elif kind not in ("mean", "label"):
        known = choices(kind, ["mean", "label", "quantile", *model.spaces, *model.link_args], "choices")
        raise ValueError(f"`{model.name}` cannot predict {kind!r}. {known}")
    elif kind == "label" and not model.labels:
        raise ValueError(f"The response of `{model.name}` is a number, so there are no labels to predict.")
    elif model.mean is None:
        raise ValueError(
            f'`{model.name}` has no mean. Predict a parameter, as in predict(new, "{next(iter(model.spaces))}"), '
            "or give the model one: @jaxmle.model(..., mean=lambda mu: mu)."
        )
    else:
        rule = model.mean
    wanted = target_of(model, averaged(rule) if effects == "average" else rule, kind == "label")
    return wanted._replace(is_parameter=q is None and (kind in model.spaces or kind in model.link_args))


@cached
def _parameter(name: str, with_effect: Model | None) -> Rule:
    rule = ByName(lambda values: values[name], {name: True})
    if with_effect is None or with_effect.link_args.get(name, (name,))[0] != next(iter(with_effect.spaces)):
        return rule
    return given_effect(with_effect, rule)


def _quantiles(model: Model, q: Any) -> Rule:
    levels = np.asarray(np.nan if q is None else q)
    if levels.dtype.kind != "f" or levels.ndim > 1 or not (levels.size and ((levels > 0) & (levels < 1)).all()):
        raise ValueError(f"Quantiles need `q`: a number strictly between 0 and 1, or a list of them, not {q!r}.")
    if "q" in model.arguments or "q" in model.spaces:
        raise ValueError(f"`{model.name}` has an argument `q`, which quantiles need for the probability. Rename it.")
    return _quantiles_at(model, tuple(levels.ravel().tolist()), bool(levels.ndim))


@cached
def _quantiles_at(model: Model, levels: tuple[float, ...], several: bool) -> Rule:
    rule = quantile_rule(model)
    if rule is None:
        raise ValueError(lacks_tails(model, "A quantile"))

    def quantiles(values: dict[str, Any]) -> Any:
        found = jax.vmap(lambda q: call(rule, {**values, "q": q}))(jnp.array(levels))
        return found if several else found[0]

    return ByName(quantiles, {name: required for name, required in arguments(rule).items() if name != "q"})


def in_jumps(model: Model, kind: str) -> bool:
    """Whether the prediction has no slope to go by."""
    return kind == "label" or (kind == "quantile" and kind not in model.spaces and bool(model.discrete))


def at_limits(at: Callable[[np.ndarray], np.ndarray], points: Sequence[np.ndarray]) -> np.ndarray:
    """A function at the estimate; NaN where that is not determined. `points` are its point, drift and flat."""
    point, drift, flat = points
    values = at(point + drift)
    if drift.any():
        values[~np.isclose(at(point), values, rtol=1e-6, atol=1e-6)] = np.nan
    if flat.any():
        rounding = 1e-9 * np.nanmedian(np.abs(values))
        values[~np.isclose(at(point + flat), at(point - flat), rtol=1e-9, atol=rounding)] = np.nan
    return values


def predict(
    problem: Problem, wanted: Target, rows: Rows, points: Sequence[np.ndarray], owner: Any = None
) -> np.ndarray:
    """`owner` gives each row's fit."""
    return at_limits(RowRule(problem, wanted, rows, owner).at, points)


def outcome_names(problem: Problem, kind: str, q: Any, count: int) -> list[Any]:
    """For each of the `count` values that a row's prediction has."""
    labels = problem.recipe.labels if kind == "mean" else None if q is None else np.ravel(q).tolist()
    labels = labels or next((part.space.labels for part in problem.layout.parts if part.parameter == kind), None)
    return list(labels) if labels is not None and len(labels) == count else list(range(count))


def in_places(values: np.ndarray, positions: np.ndarray | None, count: int) -> np.ndarray:
    """With NaN for the rows that were left out."""
    if positions is None:
        return values
    whole = np.full((count, *values.shape[1:]), np.nan)
    whole[positions] = values
    return whole


def labelled(codes: np.ndarray, labels: Sequence[Any]) -> np.ndarray:
    chosen, unknown = np.array(labels)[np.nan_to_num(codes).astype(int)], np.isnan(codes)
    return np.where(unknown, np.nan, chosen.astype(object)) if unknown.any() else chosen


def finished(values: np.ndarray, wanted: Target, labels: Any, positions: np.ndarray | None, count: int) -> np.ndarray:
    """Predictions at their rows' places, with NaN for rows left out; as labels if those were asked for."""
    values = in_places(values, positions, count)
    if not wanted.as_labels:
        return values
    codes = values > 0.5 if values.ndim == 1 else values.argmax(axis=1)
    return labelled(np.where(np.isnan(values).reshape(len(values), -1).any(axis=1), np.nan, codes), labels)
