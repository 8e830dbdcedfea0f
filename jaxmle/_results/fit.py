"""The result of one fit."""

import functools
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from .._data.new_rows import read_new_rows
from .._data.rows import Rows
from .._execution.fitted import Fitted
from .._execution.resampling import Resampler
from .._inference import bands, prediction, simulation
from .._inference.covariances import Errors, default_lags
from .._inference.reported_scale import score_and_information
from .._likelihood.problem import FIRTH
from .._model import Model
from .._models.composing import response_of
from .._threads import numerics
from .._wording import counted
from . import plots
from .base import Frozen, computing, generator, read_only, wald_frame
from .bootstrap import Bootstrap
from .derived import Derived
from .messages import FitWarning, describe
from .profiling import Profiling
from .summary import Summary, role_facts

MAX_SIMULATED = 1_000_000_000


class Fit(Profiling, Derived, Frozen):
    """Estimates, their errors, and a verdict on whether to trust them. Made by `jaxmle.fit`."""

    def __init__(self, fitted: Fitted, nobs: float | None = None) -> None:
        self._fitted, self._problem, self._layout, self._nobs = fitted, fitted.problem, fitted.layout, nobs
        self._solved, self._verdict, self._estimates = fitted.solved, fitted.solved.verdict, fitted.estimates
        self._errors = np.full(len(fitted.spread), np.nan)
        self._errors[self._layout.free_entries] = np.linalg.norm(
            fitted.entry_root(Errors())[self._layout.free_entries], axis=1
        )

    @property
    def model(self) -> Model:
        return self._problem.model

    @property
    def names(self) -> list[str]:
        """The flat names of the estimates, without the fixed ones."""
        return self._layout.names

    @property
    def params(self) -> dict[str, Any]:
        """The estimates by parameter, fixed ones included. A parameter with predictors holds their coefficients."""
        return self._layout.by_parameter(read_only(self._estimates.values[0]), lambda value: value)

    @property
    def se(self) -> dict[str, Any]:
        """Standard errors in the shape of `params`; NaN where there is none, as for a fixed value."""
        return self._layout.by_parameter(read_only(self._errors), lambda value: np.nan)

    @property
    def status(self) -> str:
        """One of "converged", "unbounded", "separation", "boundary", "not_identified", "not_converged"."""
        return self._fitted.status

    @property
    def converged(self) -> bool:
        return self.status == "converged"

    @property
    def message(self) -> str:
        """The status in words, with the parameters concerned and what to do next."""
        concerned = np.flatnonzero(self._estimates.concerned[0])
        names = [self._layout.entry_names[at] for at in concerned]
        steps = self._verdict.summit.steps[0]
        return describe(self._verdict.cause[0], steps, names, self._estimates.values[0, concerned], self._solved.maxima)

    @property
    def loglik(self) -> float:
        """The log-likelihood at the estimate, without any penalty; infinite if it is unbounded."""
        return math.inf if self.status == "unbounded" else self._fitted.loglik

    @property
    def penalized_loglik(self) -> float:
        """What was maximized: `loglik` with the penalty, if there is one."""
        return self.loglik - self._solved.penalty

    @property
    def history(self) -> np.ndarray:
        """The log-likelihood of all the rows, at the first point tried on them and after each step."""
        return read_only(self._solved.history)

    @property
    def nobs(self) -> float:
        """The rows used, or the sum of their frequencies. NaN without data, unless `nobs=` was given."""
        rows = self._problem.rows
        nobs = self._nobs if self._nobs is not None else rows.nobs if rows.data else math.nan
        return int(nobs) if float(nobs).is_integer() else nobs

    @property
    def dropped(self) -> int:
        """How many rows `missing="drop"` left out."""
        return self._problem.recipe.dropped

    @property
    def aic(self) -> float:
        return 2 * self._freedom("AIC") - 2 * self.loglik

    @property
    def bic(self) -> float:
        """NaN where the number of observations is unknown or 1."""
        return (math.log(self.nobs) if self.nobs > 1 else math.nan) * self._freedom("BIC") - 2 * self.loglik

    def _freedom(self, purpose: str) -> int:
        self._fitted.require_likelihood(purpose)
        if self._problem.penalty not in (None, FIRTH):
            raise ValueError(f"{purpose} is not defined with a penalty, under which parameters are not wholly free.")
        return self._fitted.freedom

    @property
    def score(self) -> np.ndarray:
        """The gradient of the log-likelihood in the reported values, in the order of `names`."""
        return self._derivatives[0]

    @property
    def information(self) -> np.ndarray:
        """Minus the Hessian of the log-likelihood in the reported values, in the order of `names`."""
        return self._derivatives[1]

    @functools.cached_property
    @numerics()
    def _derivatives(self) -> Sequence[np.ndarray]:
        summit, transform, free = self._verdict.summit, self._solved.problem.transform, self._layout.free
        gradient, hessian = (-self._problem.total_weight * each[0] for each in (summit.gradient, summit.hessian))
        if transform is not None:
            inverse = np.linalg.inv(transform[np.ix_(free, free)])
            gradient, hessian = gradient @ inverse, inverse.T @ hessian @ inverse
        found = score_and_information(self._layout, self._estimates.point[0], gradient, hessian)
        return [read_only(each) for each in found]

    def _entry_errors(self, errors: Errors) -> np.ndarray:
        free = self._layout.free_entries
        return (
            self._errors[free]
            if all(each is None for each in errors)
            else np.linalg.norm(self._fitted.entry_root(errors)[free], axis=1)
        )

    @computing()
    def cov(self, kind: str | None = None, cluster: Any = None, *, lags: int | None = None) -> np.ndarray:
        """The covariance of the estimates, in the order of `names`, without refitting.

        Args:
            kind: "observed", "expected" or "opg" invert an information. "sandwich" holds when the model is wrong,
                and "hac" also when neighbouring rows are correlated. "penalized" counts Firth's penalty.
                By default observed, or sandwich with sampling weights or `cluster`.
            cluster: A column or a label for each row, or a list of two for two-way clustering.
            lags: For "hac". By default 4 (n/100)^(2/9), rounded down.
        """
        spread = self._fitted.entry_root(Errors(kind, cluster, lags))[self._layout.free_entries]
        return spread @ spread.T

    def table(
        self, level: float = 0.95, cov: str | None = None, cluster: Any = None, *, lags: int | None = None
    ) -> pd.DataFrame:
        """Estimates, errors, tests of 0 and Wald intervals, by flat name. See `Fit.cov` for the kinds of errors."""
        values = self._estimates.values[0, self._layout.free_entries] * (
            math.nan if self.status == "not_converged" else 1
        )
        with computing():
            errors = self._entry_errors(Errors(cov, cluster, lags))
            return wald_frame(values, errors, pd.Index(self.names, name="name"), level, self._layout.bounds())

    def summary(
        self, level: float = 0.95, cov: str | None = None, cluster: Any = None, *, lags: int | None = None
    ) -> Summary:
        """The verdict, each argument's role and the table: text, or HTML in a notebook."""
        table = self.table(level, cov, cluster, lags=lags).astype(object)
        facts, measures, fitted = role_facts(self._problem), f"{self.loglik:.10g}", self._fitted
        if not math.isnan(self.nobs):
            dropped = f" ({counted(self.dropped, 'row')} dropped for missing values)" if self.dropped else ""
            facts.append(("Observations", f"{self.nobs:,.10g}{dropped}"))
        if self._problem.penalty is not None:
            measures += f" ({self.penalized_loglik:.10g} with the penalty)"
        elif not fitted.surveyed:
            measures += f" (AIC {self.aic:.8g}" + ("" if math.isnan(self.bic) else f", BIC {self.bic:.8g}") + ")"
        kind = Errors(cov, cluster, lags).checked(fitted.surveyed).kind
        if cluster is not None:
            kind = (
                f"sandwich on {' and '.join(f'{int(each.max()) + 1:,}' for each in fitted.clusters(cluster))} clusters"
            )
        elif kind == "hac":
            kind = f"hac over {counted(default_lags(self._problem.rows.count) if lags is None else lags, 'lag')}"
        facts += [("Log-likelihood", measures), ("Errors", f"{kind}, with {100 * level:g}% intervals")]
        for column, digits in (("z", ".2f"), ("p_value", ".3g")):
            table[column] = ["" if np.isnan(each) else format(each, digits) for each in table[column]]
        return Summary(f"Maximum-likelihood fit of {self.model.name}", self.message, facts, table)

    def _rows_for(self, wanted: Sequence[prediction.Target], new: Any, offset: Any) -> tuple[Rows, int]:
        """The rows that can be predicted, and how many there are in all."""
        problem = self._problem
        if new is not None:
            parameters, data = (
                [name for each in wanted for name in getattr(each, field)] for field in ("parameters", "data")
            )
            return read_new_rows(problem.model, problem.recipe, new, offset, parameters, data)
        if offset is not None:
            raise ValueError("An `offset` goes with new rows: pass them too.")
        self._fitted.require_unchanged()
        return problem.rows, problem.recipe.total

    @computing()
    def predict(
        self,
        new: Any = None,
        kind: str = "mean",
        *,
        q: Any = None,
        offset: Any = None,
        interval: str | None = None,
        level: float = 0.95,
        cov: str | None = None,
        cluster: Any = None,
        lags: int | None = None,
    ) -> Any:
        """A prediction for each row; NaN where the fit does not determine it.

        Args:
            new: A table or a matrix like the fit's, or {parameter: matrix}. By default, the fit's own rows.
            kind: "mean" (for a binary model, the probability of success), "label" (the likeliest),
                "quantile", or the name of a parameter.
            q: The probability below the quantile. A list of them adds a last axis to the result.
            offset: As in `fit`. Needed if the fit had one, unless `new` has a column of the same name.
            interval: "confidence" for the prediction itself, or "prediction" for a new response. It has this
                `level`, and errors as in `Fit.cov`.

        Returns:
            An array. With `interval`, a frame by row with `estimate`, its `se`, `lower` and `upper`.
        """
        problem, fitted, errors = self._problem, self._fitted, Errors(cov, cluster, lags)
        wanted = prediction.target(problem.model, kind, q)
        if interval is None and any(each is not None for each in errors):
            raise ValueError('`cov`, `cluster` and `lags` go with an interval, such as interval="confidence".')
        if interval not in (None, "confidence", "prediction") or (interval and wanted.as_labels):
            raise ValueError('`interval` must be "confidence" or "prediction", and labels have neither.')
        of_response = [bands.level_target(problem.model)] if interval == "prediction" else []
        rows, count = self._rows_for([wanted, *of_response], new, offset)
        if interval is None:
            values = prediction.predict(problem, wanted, rows, fitted.points)
            return prediction.finished(values, wanted, problem.recipe.labels, rows.positions, count)
        fitted.require_maximum("An interval")
        uncertainty = fitted.uncertainty(errors)
        band = bands.confidence_band(problem, wanted, kind, rows, fitted.points, uncertainty, level).reshape(
            rows.count, -1, 4
        )
        if of_response:
            band[..., 2:] = bands.prediction_band(problem, rows, fitted.points[0], uncertainty, level)[:, None]
        band = prediction.in_places(band, rows.positions, count)
        outcomes = prediction.outcome_names(problem, kind, q, band.shape[1])
        index = new.index if isinstance(new, pd.DataFrame) else pd.RangeIndex(count)
        if len(outcomes) > 1:
            index = pd.MultiIndex.from_product(
                [index.to_flat_index(), outcomes], names=[index.name or "row", "outcome"]
            )
        return pd.DataFrame(band.reshape(-1, 4), index, pd.Index(["estimate", "se", "lower", "upper"]))

    @computing()
    def simulate(self, draws: int | None = None, new: Any = None, *, seed: int = 0, offset: Any = None) -> np.ndarray:
        """Responses drawn from the fitted model, one for each row; uncensored if the model censors.

        Args:
            draws: How many data sets, along a new first axis, as `fit_many` takes them.
            new: Other rows, with their `offset`, as in `predict`.
        """
        problem, fitted, random = self._problem, self._fitted, generator(seed)
        fitted.require_maximum("Simulating")
        wanted = simulation.sampler_target(problem.model)
        rows, count = self._rows_for([wanted], new, offset)
        if draws is not None and not (isinstance(draws, int | np.integer) and 0 < draws * count <= MAX_SIMULATED):
            raise ValueError(
                f"`draws` must be a positive whole number, for at most {MAX_SIMULATED:,} responses in all. "
                "Other rows go in `new=`."
            )
        values = simulation.Simulator(problem, rows, fitted.solved.point).draw(random, draws or 1)
        if fitted.estimates.flat.any():
            values[:, simulation.undetermined(problem, wanted, rows, fitted.points)] = np.nan
        values = np.moveaxis(prediction.in_places(np.moveaxis(values, 0, 1), rows.positions, count), 1, 0)
        values = values if problem.recipe.labels is None else prediction.labelled(values, problem.recipe.labels)
        return values[0] if draws is None else values

    @computing()
    def residuals(self, kind: str = "quantile", *, seed: int = 0) -> np.ndarray:
        """One for each row of the data; NaN for a row that was left out.

        Args:
            kind: "quantile" residuals are standard normal if the model is right. Where the response is a count,
                a label or censored, they are randomized with `seed`. "response" gives the response less its mean.
        """
        problem, fitted = self._problem, self._fitted
        fitted.require_rows("A residual")
        fitted.require_maximum("A residual")
        if kind == "quantile":
            values = simulation.quantile_residuals(problem, fitted.solved.point, generator(seed))
        elif kind != "response":
            raise ValueError(f'`kind` must be "quantile" or "response", not {kind!r}.')
        elif simulation.latent_model(problem.model) is not problem.model or problem.model.labels in (
            "ordered",
            "unordered",
        ):
            raise ValueError(f'The response of `{problem.model.name}` is not a known number. Use kind="quantile".')
        else:
            mean = prediction.predict(problem, prediction.target(problem.model, "mean"), problem.rows, fitted.points)
            values = problem.rows.data[response_of(problem.model)] - mean
        return prediction.in_places(values, problem.rows.positions, problem.recipe.total)

    def bootstrap(
        self, resamples: int = 1000, *, cluster: Any = None, parametric: bool = False, seed: int = 0
    ) -> Bootstrap:
        """Refit to resampled data, as one batch. One `FitWarning` counts the resamples that did not converge.

        Args:
            cluster: A column or a label for each row, to draw whole clusters instead of rows.
            parametric: Keep the rows, and draw their responses from the fitted model.
        """
        generator(seed)
        with computing():
            resampler = Resampler(self._fitted, cluster, parametric, seed)
            result = Bootstrap(self._fitted, resampler, resampler.run(resamples))
        if result.failed:
            tally = ", ".join(
                f"{count:,} {status}" for status, count in result.counts().items() if status != "converged"
            )
            warnings.warn(
                f"{result.failed:,} of {resamples:,} resamples did not converge: {tally}. An estimate at a limit "
                "counts as that limit. One that a resample lacks is left out, and `used` in the table counts the rest.",
                FitWarning,
                stacklevel=2,
            )
        return result

    @computing()
    def plot(self, kind: str | None = None, *names: Any, ax: Any = None, **options: Any) -> Any:
        """Draw one picture with matplotlib, and return its axes.

        Args:
            kind: "density", "qq", "calibration", "coefficients", "profile" (of one name), "contour" (of two), or
                "path" (by step, or in the plane of two names). By default, a check of the model that suits it.
            ax: The axes to draw on. By default, a new figure's.
            options: Such as `level`, `levels`, `bins`, `cov` and `cluster`.
        """
        return plots.plot(self, kind, names, ax, options)

    def __repr__(self) -> str:
        size = counted(len(self.names), "estimate")
        return f"<Fit of {self.model.name}: {self.status}, {size}, loglik {self.loglik:.8g}>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
