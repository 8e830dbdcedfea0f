"""Means, quantiles, labels and parameters for new rows."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from .._data.rows import Rows
from .._likelihood.compiling import in_blocks, remembered
from .._likelihood.density import row_shapes, trace_rule
from .._likelihood.parameters import Part
from .._likelihood.problem import Problem
from .._likelihood.program import fingerprint
from .._model import ByName, Model, Rule, arguments, call
from .._models.tails import lacks_tails, quantile_rule
from .._wording import choices

_BLOCK = 2048


class Target(NamedTuple):
    """What is predicted, and what that needs."""

    rule: Rule
    parameters: list[str]
    data: list[str]
    as_labels: bool


def target(model: Model, kind: str, q: Any = None) -> Target:
    if q is not None and kind != "quantile":
        raise ValueError('`q` goes with quantiles: predict(new, "quantile", q=...).')
    if q is not None or (kind == "quantile" and kind not in model.spaces):
        rule = _quantiles(model, q)
    elif kind in model.spaces or kind in model.link_args:
        rule = ByName(lambda values: values[kind], {kind: True})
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
    return target_of(model, rule, kind == "label")


def target_of(model: Model, rule: Rule, as_labels: bool = False) -> Target:
    names = [model.link_args.get(name, (name,))[0] for name in arguments(rule)]
    parameters = [name for name in names if name in model.spaces]
    return Target(rule, parameters, [name for name in names if name not in model.spaces], as_labels)


def _quantiles(model: Model, q: Any) -> Rule:
    levels = np.asarray(np.nan if q is None else q)
    if levels.dtype.kind != "f" or levels.ndim > 1 or not (levels.size and ((levels > 0) & (levels < 1)).all()):
        raise ValueError(f"Quantiles need `q`: a number strictly between 0 and 1, or a list of them, not {q!r}.")
    if "q" in model.arguments or "q" in model.spaces:
        raise ValueError(f"`{model.name}` has an argument `q`, which quantiles need for the probability. Rename it.")
    rule = quantile_rule(model)
    if rule is None:
        raise ValueError(lacks_tails(model, "A quantile"))

    def quantiles(values: dict[str, Any]) -> Any:
        found = jax.vmap(lambda q: call(rule, {**values, "q": q}))(levels.astype(float).ravel())
        return found if levels.ndim else found[0]

    return ByName(quantiles, {name: required for name, required in arguments(rule).items() if name != "q"})


def predict(
    problem: Problem, wanted: Target, rows: Rows, points: Sequence[np.ndarray], owner: Any = None
) -> np.ndarray:
    """`points` are the `Estimates`' point, drift and flat direction; `owner` gives each row's fit."""
    at, (point, drift, flat) = _predictor(problem, wanted, rows, owner), points
    values = at(point + drift)
    if drift.any():
        values[~np.isclose(at(point), values, rtol=1e-6, atol=1e-6)] = np.nan
    if flat.any():
        rounding = 1e-9 * np.nanmedian(np.abs(values))
        values[~np.isclose(at(point + flat), at(point - flat), rtol=1e-9, atol=rounding)] = np.nan
    return values


def _predictor(problem: Problem, wanted: Target, rows: Rows, owner: Any) -> Callable[[np.ndarray], np.ndarray]:
    layout = problem.layout
    data = {name: rows.data[name] for name in wanted.data if name in rows.data}
    program, closed_over = trace_rule(problem.model, wanted.rule, layout.parts, layout.trees, row_shapes(data))
    by_row = [not part.is_constant and (part.varies or owner is not None) for part in layout.parts]

    def of_block(_: Any, rowwise: Any, common: Any, closed_over: Any) -> Any:
        def of_row(_: Any, rowwise: Any) -> Any:
            values = [one if one is not None else other for one, other in zip(rowwise, common, strict=True)]
            return program(*values, *closed_over)[0].astype(float)

        return jax.vmap(of_row)(_, rowwise)

    compiled = remembered(("predict", fingerprint(program)), lambda: jax.jit(of_block))

    def at(points: np.ndarray) -> np.ndarray:
        inputs = [*data.values(), *(_coordinates(problem, part, wanted, rows, points, owner) for part in layout.parts)]
        flags = [True] * len(data) + by_row
        rowwise = [each if flag else None for each, flag in zip(inputs, flags, strict=True)]
        common = [None if flag else each for each, flag in zip(inputs, flags, strict=True)]
        arrays = np.broadcast_to(0.0, rows.count), rowwise
        return in_blocks(lambda block: compiled(*block, common, closed_over), arrays, rows.count, _BLOCK)

    return at


def _coordinates(problem: Problem, part: Part, wanted: Target, rows: Rows, points: np.ndarray, owner: Any) -> Any:
    """A part's link-scale values, by row where they differ between rows."""
    shape = part.space.inner_shape
    if part.is_constant:
        return part.pinned
    inner = points[:, problem.layout.coordinates[part]]
    if not part.varies and owner is None:
        return inner.reshape(shape)
    if part.parameter not in wanted.parameters:
        return np.broadcast_to(0.0, (rows.count, *shape))
    if part.columns is None:
        eta = inner[np.zeros(rows.count, int) if owner is None else owner]
    elif owner is None:
        eta = rows.designs[part.name].times(inner.reshape(-1, len(part.columns))).T
    else:
        eta = rows.designs[part.name].times_each(inner.reshape(len(points), -1, len(part.columns)), owner)
    return (eta + rows.offsets.get(part.name, np.zeros(1))[:, None]).reshape(rows.count, *shape)


def finished(values: np.ndarray, wanted: Target, labels: Any, positions: np.ndarray | None, count: int) -> np.ndarray:
    """Predictions at their rows' places, with NaN for rows left out; as labels if those were asked for."""
    if positions is not None:
        values, given = np.full((count, *values.shape[1:]), np.nan), values
        values[positions] = given
    if not wanted.as_labels:
        return values
    chosen = np.array(labels)[(values > 0.5).astype(int) if values.ndim == 1 else values.argmax(axis=1)]
    unknown = np.isnan(values).reshape(len(values), -1).any(axis=1)
    return np.where(unknown, np.nan, chosen.astype(object)) if unknown.any() else chosen
