"""The methods of `Fit` that test it, and derive other quantities from it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from .._execution.fitted import Fitted
from .._execution.score_test import score_test
from .._inference import hypotheses, prediction
from .._inference.covariances import Errors
from .._inference.hypotheses import ChiSquared
from .._inference.margins import Margins
from .._likelihood.functions import PointFunction
from .._wording import listing, shown
from .base import chosen_entries, computing, wald_frame

_RATIO_LINKS = ("log", "logit", "cloglog")


class Derived:
    """`cov`, `cluster` and `lags` choose the errors throughout, as in `Fit.cov`."""

    _fitted: Fitted

    def _linearized(self, function: Callable[..., Any]) -> tuple[Sequence[str], np.ndarray, np.ndarray]:
        fitted = self._fitted
        found = PointFunction.of(function, fitted.layout)
        values = prediction.at_limits(lambda point: found.values(point)[0], fitted.points)
        return found.names, values, found.jacobian(fitted.solved.point)

    @computing()
    def delta(
        self,
        function: Callable[..., Any],
        level: float = 0.95,
        cov: str | None = None,
        cluster: Any = None,
        *,
        lags: int | None = None,
    ) -> pd.DataFrame:
        """A table like `table()` for any function of the parameters, by the delta method.

        Args:
            function: Takes a dict like `params`, in which flat names work too. It is written with `jax.numpy`,
                and returns a number, an array, or a dict of those by name.
        """
        self._fitted.require_maximum("The delta method")
        names, values, jacobian = self._linearized(function)
        errors = self._fitted.uncertainty(Errors(cov, cluster, lags)).errors(jacobian)
        return wald_frame(values, 0 * values + errors, pd.Index(names, name="name"), level)

    @computing()
    def ratios(
        self,
        level: float = 0.95,
        cov: str | None = None,
        cluster: Any = None,
        *,
        lags: int | None = None,
        names: Any = None,
    ) -> pd.DataFrame:
        """exp of the coefficients: odds ratios under a logit link, and rate or time ratios under a log link.

        The test is of a ratio of 1. `names` picks estimates, on whatever link.
        """
        fitted, layout = self._fitted, self._fitted.layout
        fitted.require_maximum("A ratio")
        if names is None:
            free = set(layout.names)
            of_labels = fitted.problem.model.labels in ("ordered", "unordered")
            parts = [
                part for part in layout.moving if part.columns and (of_labels or part.space.link.name in _RATIO_LINKS)
            ]
            names = [name for part in parts for name in part.names() if name in free]
            if not names:
                raise ValueError(
                    "No coefficient is on a log or logit scale. To take exp of others, pass their `names`."
                )
        entries = chosen_entries(layout, names)
        errors = np.linalg.norm(fitted.entry_root(Errors(cov, cluster, lags), entries), axis=1)
        table = wald_frame(
            fitted.estimates.values[0, entries],
            errors,
            pd.Index([layout.entry_names[at] for at in entries], name="name"),
            level,
        )
        table[["estimate", "lower", "upper"]] = np.exp(table[["estimate", "lower", "upper"]])
        return table.assign(se=table["se"] * table["estimate"])

    @computing()
    def margins(
        self,
        variables: str | Sequence[str] | None = None,
        kind: str = "mean",
        *,
        at: Mapping[str, Any] | None = None,
        contrasts: Mapping[str, Any] | None = None,
        q: Any = None,
        level: float = 0.95,
        cov: str | None = None,
        cluster: Any = None,
        lags: int | None = None,
    ) -> pd.DataFrame:
        """Each variable's effect on the prediction, averaged over the fit's rows with their weights.

        A number gets its slope, and a factor the change from its first level to each other one. Random
        intercepts are averaged over.

        Args:
            variables: Columns of the data, or of a matrix. By default, all that the prediction depends on.
            kind: What is predicted, with `q`, as in `predict`.
            at: {variable: value} to set in every row first.
            contrasts: {variable: (from, to)} for the change between two values instead.

        Returns:
            A table like `table()`, indexed by variable and contrast, and by outcome if there are several.
        """
        fitted, problem = self._fitted, self._fitted.without_effects("A marginal effect")
        fitted.require_rows("A marginal effect")
        fitted.require_maximum("A marginal effect")
        wanted = prediction.target(problem.model, kind, q, problem.model is fitted.problem.model or "average")
        if prediction.in_jumps(problem.model, kind):
            raise ValueError(
                'Labels, and quantiles of counts, move in jumps, so they have no margins. Use kind="mean".'
            )
        uncertainty = fitted.uncertainty(Errors(cov, cluster, lags))
        effects = list(Margins(problem, wanted, fitted.table(), fitted.points).effects(variables, at, contrasts))
        values, jacobian = (
            np.concatenate([getattr(each, name) for each in effects]) for name in ("values", "jacobian")
        )
        outcomes = prediction.outcome_names(problem, kind, q, len(effects[0].values))
        keys = [(each.variable, each.contrast, outcome) for each in effects for outcome in outcomes]
        index = pd.MultiIndex.from_tuples(keys, names=["variable", "contrast", "outcome"])
        return wald_frame(
            values, 0 * values + uncertainty.errors(jacobian), index if len(outcomes) > 1 else index.droplevel(2), level
        )

    @computing()
    def wald_test(
        self, hypothesis: Any, value: Any = 0.0, *, cov: str | None = None, cluster: Any = None, lags: int | None = None
    ) -> ChiSquared:
        """Whether some estimates, or functions of them, all equal `value`.

        Args:
            hypothesis: Flat names, parameters or terms; {name: value}; or a function as `delta` takes.
            value: A number, or one for each.
        """
        fitted, layout = self._fitted, self._fitted.layout
        fitted.require_maximum("A Wald test")
        if callable(hypothesis):
            names, found, jacobian = self._linearized(hypothesis)
            spread, low, high = fitted.uncertainty(Errors(), observed=True).spread(jacobian), -np.inf, np.inf
        else:
            if isinstance(hypothesis, Mapping):
                by_entry = {
                    at: each
                    for name, own in hypothesis.items()
                    for chosen in [chosen_entries(layout, name)]
                    for at, each in zip(chosen, _one_each(own, len(chosen)), strict=True)
                }
                entries, value = list(by_entry), list(by_entry.values())
            else:
                entries = chosen_entries(layout, [] if hypothesis is None else hypothesis)
            names, found = [layout.entry_names[at] for at in entries], fitted.estimates.values[0, entries]
            spread = fitted.entry_root(Errors(), entries) if fitted.solved.is_lean else fitted.spread[entries]
            low, high = layout.entry_bounds()[:, entries]
        value = _one_each(value, len(names))
        for at in np.flatnonzero(~((low < value) & (value < high))).tolist():
            raise ValueError(
                f"{shown(value[at])} is not inside the space of {listing([names[at]])}, so a Wald test does not "
                "apply. Pass another `value`; for a null on the boundary, use `jaxmle.lr_test`."
            )
        if (lacking := ~np.isfinite(spread.sum(axis=1) + found)).any():
            raise ValueError(f"This fit gives no error for {listing(np.array(names)[lacking])}. Use `jaxmle.lr_test`.")
        return hypotheses.wald(found - value, spread, fitted.mixing(Errors(cov, cluster, lags)))

    @computing()
    def score_test(
        self, predictors: Any = None, *, release: str | Sequence[str] | None = None, cov: str = "observed"
    ) -> ChiSquared:
        """Whether a larger model would fit better, without fitting it.

        Args:
            predictors: The larger model's, as in `fit`. Parameters that are not named keep theirs.
            release: Names in this fit's `fixed` that the larger model frees. Without `predictors`, all of them.
            cov: The information to use: "observed", "expected" or "opg".
        """
        return score_test(self._fitted, predictors, release, cov)


def _one_each(value: Any, count: int) -> np.ndarray:
    if np.asarray(value).dtype.kind not in "iuf" or np.size(value) not in (1, count):
        raise ValueError(f"The value to test must be one number or {count}, not {value!r}.")
    return np.broadcast_to(np.ravel(value), count).astype(float)
