"""Intervals around predictions: for the prediction itself, and for a new response."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import scipy.special

from .._data.rows import Rows
from .._likelihood.problem import Problem
from .._model import ByName, Model, call
from .._models.composing import cached, in_support, needs, response_of
from .._models.tails import log_cdf, require_tails
from .estimates import Uncertainty
from .intervals import half_width, wald_table
from .prediction import at_limits, in_jumps
from .row_rule import RowRule, Target, target_of
from .simulation import latent_model, quantile_target, quantiles_of


def _errors(rule: RowRule, slopes: Any, width: int, uncertainty: Uncertainty) -> np.ndarray:
    return np.concatenate([uncertainty.errors(jacobian) for _, jacobian in rule.jacobians(slopes, width)])


def confidence_band(
    problem: Problem,
    wanted: Target,
    kind: str,
    rows: Rows,
    points: Sequence[np.ndarray],
    uncertainty: Uncertainty,
    level: float,
) -> np.ndarray:
    """(rows, ..., 4): the prediction, its error, and ends that stay inside its range."""
    rule, point = RowRule(problem, wanted, rows), points[0]
    values, slopes = at_limits(rule.at, points), rule.slopes(point)
    flat = values.reshape(rows.count, -1)
    jumps = in_jumps(problem.model, kind)
    errors = (np.nan if jumps else 0) * flat + _errors(rule, slopes, flat.shape[1], uncertainty)
    bounds = np.tile(np.reshape(_range(problem, kind, rows), (2, 1)), flat.shape[1])
    lower, upper = np.moveaxis(
        np.where(errors[..., None] == 0, flat[..., None], wald_table(flat, errors, bounds, level)[..., 4:]), -1, 0
    )
    moving = [part for part, own in slopes.items() if jumps or own.any()]
    if len(moving) == 1 and slopes[moving[0]].shape[1:] == (flat.shape[1] if jumps else 1, 1):
        # It follows one linear predictor, whose own interval carries over.
        reach = half_width(level) * _errors(rule, {moving[0]: np.ones((rows.count, 1, 1))}, 1, uncertainty)[:, 0]
        ends = np.sort([rule.shifted(point, moving[0], side * reach).reshape(flat.shape) for side in (-1, 1)], axis=0)
        lower, upper = np.where((ends[0] <= flat) & (flat <= ends[1]), ends, [lower, upper])
    return np.stack([flat, errors, lower, upper], axis=-1).reshape(*values.shape, 4)


def _range(problem: Problem, kind: str, rows: Rows) -> tuple[float, float]:
    model = latent_model(problem.model)
    if kind in model.spaces:
        space = next(part.space for part in problem.layout.parts if part.parameter == kind)
        return (space.low, space.high) if space.elementwise else (-np.inf, np.inf)
    if kind not in model.link_args and model.labels:
        return 0.0, 1.0
    response = response_of(model)
    if kind in model.link_args or model.support is None or list(needs(model.support.test)) != [response]:
        return -np.inf, np.inf
    below, above = (
        np.any(in_support(model, {response: side * np.array([1.0, 2.0, 1e3, 1e9, 1e100])})) for side in (-1, 1)
    )
    return (
        (-np.inf, np.inf)
        if below or not (above or np.all(in_support(model, {response: np.array([0.5])})))
        else (0.0, np.inf if above else 1.0)
    )


@cached
def level_target(model: Model) -> Target:
    """The log-CDF at the quantile `q`, which moves with the parameters while that quantile is held."""
    if model.labels:
        raise ValueError(
            f'The response of `{model.name}` is a label, so it has no prediction interval. Use interval="confidence".'
        )
    latent, quantile = latent_model(model), quantile_target(model, "A prediction interval").rule
    require_tails(latent, "A prediction interval")

    def held(values: dict[str, Any]) -> Any:
        return log_cdf(latent, values, call(quantile, jax.lax.stop_gradient(values)))

    return target_of(model, ByName(held, needs(quantile, latent.logcdf, latent.logsf, without=[response_of(latent)])))


def prediction_band(
    problem: Problem, rows: Rows, point: np.ndarray, uncertainty: Uncertainty, level: float
) -> np.ndarray:
    """(rows, 2) ends for a new response.

    Its normal score under the estimates has variance 1 + τ², where τ is the error of that score. So the
    quantiles are taken that much further out.
    """
    z, levels = half_width(level), []
    rule = RowRule(problem, level_target(problem.model), rows.replace(data={**rows.data, "q": np.zeros(rows.count)}))
    for side in (-1, 1):
        q = np.full(rows.count, scipy.special.ndtr(side * z))
        log_level, error = rule.at(point, q=q), _errors(rule, rule.slopes(point, q=q), 1, uncertainty)[:, 0]
        tau = error * np.exp(log_level + scipy.special.ndtri_exp(log_level) ** 2 / 2) * np.sqrt(2 * np.pi)
        levels.append(scipy.special.ndtr(side * z * np.sqrt(1 + np.where(error == 0, 0.0, tau) ** 2)))
    ends = quantiles_of(problem, rows, point[0])(np.clip(np.nan_to_num(levels, nan=0.5), 1e-300, 1 - 2**-53))
    return np.where(np.isnan(levels), np.nan, ends + 0.0).T
