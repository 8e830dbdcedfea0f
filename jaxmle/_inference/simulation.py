"""What a fitted model says of the responses: draws, quantiles, densities and quantile residuals."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special

from .._data.rows import Rows
from .._likelihood.grouped import GroupedProblem
from .._likelihood.problem import Problem
from .._model import ByName, Model, Rule, call
from .._models.composing import Observed, cached, needs, response_of
from .._models.random_effects import EFFECT
from .._models.tails import just_below, lacks_tails, log_cdf, log_sf, quantile_rule, require_tails
from .prediction import at_limits
from .row_rule import RowRule, Target, target_of


@cached
def sampler_target(model: Model) -> Target:
    if (sampler := model.sampler) is None:
        raise ValueError(
            f"`{model.name}` has no sampler. Add one with @jaxmle.model(..., sampler=lambda key, "
            f"{', '.join(model.spaces)}: ...), or model.replace(sampler=...)."
        )

    def draw(values: dict[str, Any]) -> Any:
        return call(sampler, {**values, "key": jax.random.wrap_key_data(values["key"], impl="threefry2x32")})

    return target_of(model, ByName(draw, needs("key", sampler)))


def require_repeatable(model: Model, purpose: str) -> None:
    model = (model.grouping and model.grouping.rows) or model
    while isinstance(observed := model.logpdf, Observed):
        if not observed.repeatable:
            raise ValueError(
                f"{purpose} needs new data like these, but `{model.name}` does not say how rows come to be "
                "censored. Use the observed information, or a bootstrap by rows."
            )
        model = observed.latent


def _with_column(rows: Rows, name: str, like: np.ndarray) -> Rows:
    return rows.replace(data={**rows.data, name: np.broadcast_to(like, (rows.count, *like.shape))})


class Simulator:
    """Draws responses for some rows, at a point in the user's units."""

    def __init__(self, problem: Problem, rows: Rows, point: np.ndarray) -> None:
        self._problem, self._point, self._count, grouping = problem, point[None], rows.count, problem.model.grouping
        model, rows = problem.model, _with_column(rows, "key", np.zeros(2, np.uint32))
        if grouping is not None and grouping.rows is not None:
            model, rows = grouping.rows, _with_column(rows, EFFECT, np.zeros(()))
        wanted = sampler_target(model)
        self._rule = None if model.grouping else RowRule(problem.replace(model=model), wanted, rows)

    def draw(self, random: np.random.Generator, draws: int) -> np.ndarray:
        """(draws, rows, ...), with labels as their codes."""
        problem, rule = self._problem, self._rule
        keys = random.integers(1 << 32, size=(draws, self._count if rule else problem.units.count, 2), dtype=np.uint32)
        if not isinstance(problem, GroupedProblem):
            return rule.repeated(self._point, "key", keys)  # pyright: ignore[reportOptionalMemberAccess]
        if rule is None:
            return np.stack([problem.evaluate(problem.model.sampler, self._point[0], True, each) for each in keys])  # pyright: ignore[reportArgumentType]
        effects = random.normal(size=(draws, problem.units.count))[:, problem.members.of_rows]
        return np.stack(
            [rule.at(self._point, key=key, **{EFFECT: own}) for key, own in zip(keys, effects, strict=True)]
        )


def undetermined(problem: Problem, wanted: Target, rows: Rows, points: Sequence[np.ndarray]) -> Any:
    """The rows whose draw, from one and the same key, would differ between equally good estimates."""
    rule = RowRule(problem, wanted, _with_column(rows, "key", np.zeros(2, np.uint32)))
    point, _, flat = points
    return np.isnan(at_limits(rule.at, (point, 0 * point, flat))).reshape(rows.count, -1).any(axis=1)


@cached
def quantile_target(model: Model, purpose: str) -> Target:
    """With the level `q` as data."""
    if (rule := quantile_rule(model)) is None:
        raise ValueError(lacks_tails(model, purpose))
    return target_of(model, rule)


def quantiles_of(problem: Problem, rows: Rows, point: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A function of (repeats, rows) levels."""
    rule = RowRule(problem, quantile_target(problem.model, "A quantile"), _with_column(rows, "q", np.array(0.5)))
    return lambda levels: rule.repeated(point[None], "q", levels)


def densities(problem: Problem, rows: Rows, point: np.ndarray, responses: np.ndarray) -> np.ndarray:
    """(responses, rows): the density of each of the `responses` in each row."""
    model, name = problem.model, response_of(problem.model)
    rule = RowRule(problem, target_of(model, model.logpdf), rows)
    column = np.broadcast_to(responses.astype(rows.data[name].dtype)[:, None], (len(responses), rows.count))
    return np.exp(rule.repeated(point[None], name, column)).reshape(column.shape)


def latent_model(model: Model) -> Model:
    return latent_model(model.logpdf.latent) if isinstance(model.logpdf, Observed) else model


@cached
def _tails_rule(model: Model) -> Rule:
    """The log-CDF and the log-survival at both ends of the range in which a row's response is known to lie."""
    latent, observed = latent_model(model), model.logpdf if isinstance(model.logpdf, Observed) else None
    require_tails(latent, "A quantile residual")
    response = response_of(latent)

    def tails(values: dict[str, Any]) -> Any:
        low, high = call(observed.bracket, values) if observed else (values[response],) * 2
        low, high = jnp.asarray(low, float), jnp.asarray(high, float)
        ends = jnp.where(low == high, just_below(latent, low), low), high
        return jnp.stack([tail(latent, values, end, False) for tail in (log_cdf, log_sf) for end in ends])

    own = needs(observed.bracket) if observed else needs(response)
    return ByName(tails, own | needs(latent.logcdf, latent.logsf, without=[response]))


def quantile_residuals(problem: Problem, point: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Standard normal if the model is right. Counts, labels and censored rows get a random place in their range."""
    model, rows = problem.model, problem.rows
    if model.labels == "unordered":
        raise ValueError("Quantile residuals need responses that have an order. Use the calibration plot instead.")
    if model.labels and model.mean:
        chances = RowRule(problem, target_of(model, model.mean), rows).at(point[None])
        chances = np.column_stack([1 - chances, chances]) if chances.ndim == 1 else chances
        order = np.arange(chances.shape[1]) - rows.data[response_of(model)][:, None]
        logs = np.log([(chances * each).sum(axis=1) for each in (order < 0, order <= 0, order >= 0, order > 0)])
    else:
        logs = RowRule(problem, target_of(model, _tails_rule(model)), rows).at(point[None]).T
    share = random.uniform(size=rows.count)
    below, above = (np.logaddexp(np.log1p(-share) + low, np.log(share) + high) for low, high in (logs[:2], logs[2:]))
    return np.where(below < above, scipy.special.ndtri_exp(below), -scipy.special.ndtri_exp(above))
