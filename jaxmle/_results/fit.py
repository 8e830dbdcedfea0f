"""The result of one fit."""

import functools
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from .._execution.fitted import Fitted
from .._execution.pickling import restored, state_of
from .._execution.resampling import Resampler
from .._inference.covariances import Errors, default_lags
from .._inference.prediction import in_places
from .._inference.reported_scale import score_and_information
from .._likelihood.grouped import GroupedProblem
from .._likelihood.joint import JointProblem
from .._likelihood.problem import FIRTH
from .._model import Model
from .._saving.files import save_fit
from .._threads import numerics
from .._wording import counted, tallied
from . import plots
from .base import Frozen, chosen_entries, computing, generator, read_only, wald_frame
from .bootstrap import Bootstrap
from .derived import Derived
from .messages import QUADRATURE, FitWarning, describe
from .pickled import by_cloudpickle
from .predicting import Predicting
from .profiling import Profiling
from .summary import Summary, role_facts


class Fit(Predicting, Profiling, Derived, Frozen):
    """Estimates, their errors, and a verdict on whether to trust them. Made by `jaxmle.fit`."""

    def __init__(self, fitted: Fitted, nobs: float | None = None) -> None:
        self._fitted, self._problem, self._layout, self._nobs = fitted, fitted.problem, fitted.layout, nobs
        self._solved, self._verdict, self._estimates = fitted.solved, fitted.solved.verdict, fitted.estimates
        root, free = fitted.entry_root(Errors()), self._layout.free_entries
        self._errors = np.full(len(root), np.nan)
        self._errors[free] = np.sqrt(np.vecdot(root, root))[free]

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
        said = describe(self._verdict.cause[0], steps, names, self._estimates.values[0, concerned], self._solved.maxima)
        integrates = self.model.refined is not None or (self.model.grouping and self.model.grouping.rows)
        return said + (QUADRATURE if integrates and self.status == "not_converged" else "")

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
        nobs = self._nobs if self._nobs is not None else rows.nobs if self._problem.has_rows else math.nan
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

    def _freedom(self, purpose: str) -> float:
        self._fitted.require_likelihood(purpose)
        if self._problem.penalty not in (None, FIRTH):
            raise ValueError(f"{purpose} is not defined with a penalty, under which parameters are not wholly free.")
        uncounted = self._solved.is_lean and self.status == "not_identified"
        return math.nan if uncounted else self._fitted.freedom

    @property
    def score(self) -> np.ndarray:
        """The gradient of the log-likelihood in the reported values, in the order of `names`."""
        return self._derivatives[0]

    @property
    def information(self) -> np.ndarray:
        """Minus the Hessian of the log-likelihood in the reported values, in the order of `names`."""
        self._fitted.require_information("`information`")
        return self._derivatives[1]

    @functools.cached_property
    @numerics()
    def _derivatives(self) -> Sequence[np.ndarray]:
        summit, transform, free = self._verdict.summit, self._solved.problem.transform, self._layout.free
        gradient, hessian = (-self._problem.total_weight * each[0] for each in (summit.gradient, summit.hessian))
        if transform is not None:
            inverse = np.linalg.inv(transform[np.ix_(free, free)])
            gradient, hessian = gradient @ inverse, inverse.T @ hessian @ inverse
        found = score_and_information(
            self._layout, self._estimates.point[0], gradient, hessian if hessian.size else None
        )
        return [read_only(each) for each in found]

    def _entries(self, names: Any) -> Any:
        return self._layout.free_entries if names is None else chosen_entries(self._layout, names)

    @computing()
    def cov(
        self, kind: str | None = None, cluster: Any = None, *, lags: int | None = None, names: Any = None
    ) -> np.ndarray:
        """The covariance of the estimates, in the order of `names`, without refitting.

        Args:
            kind: "observed", "expected" or "opg" invert an information. "sandwich" holds when the model is wrong,
                and "hac" also when neighbouring rows are correlated. "penalized" counts Firth's penalty.
                By default observed, or sandwich with sampling weights or `cluster`.
            cluster: A column or a label for each row, or a list of two for two-way clustering.
            lags: For "hac". By default 4 (n/100)^(2/9), rounded down.
            names: Flat names, parameters or terms, in the place of all the estimates.
        """
        spread = self._fitted.entry_root(Errors(kind, cluster, lags), self._entries(names))
        return spread @ spread.T

    def table(
        self,
        level: float = 0.95,
        cov: str | None = None,
        cluster: Any = None,
        *,
        lags: int | None = None,
        names: Any = None,
    ) -> pd.DataFrame:
        """Estimates, errors, tests of 0 and Wald intervals, by flat name. See `Fit.cov` for the arguments.

        A fit with too many parameters to form the information gives errors only for the `names` that are chosen.
        """
        asked, entries, layout = Errors(cov, cluster, lags), self._entries(names), self._layout
        values = self._estimates.values[0, entries] * (math.nan if self.status == "not_converged" else 1)
        with computing():
            if names is None and all(each is None for each in asked):
                errors = self._errors[entries]
            else:
                errors = np.linalg.norm(self._fitted.entry_root(asked, entries), axis=1)
            index = pd.Index([layout.entry_names[at] for at in entries], name="name")
            return wald_frame(values, errors, index, level, layout.entry_bounds()[:, entries])

    def summary(
        self, level: float = 0.95, cov: str | None = None, cluster: Any = None, *, lags: int | None = None
    ) -> Summary:
        """The verdict, each argument's role and the table: text, or HTML in a notebook."""
        facts, measures, fitted = role_facts(self._problem), f"{self.loglik:.10g}", self._fitted
        shown = fitted.shown and [self._layout.entry_names[at] for at in fitted.shown]
        table = self.table(level, cov, cluster, lags=lags, names=shown).astype(object)
        if shown:
            facts.append(("Shown", f"the first {len(shown)} of {len(self.names):,} estimates"))
        if not math.isnan(self.nobs):
            dropped = f" ({counted(self.dropped, 'row')} dropped for missing values)" if self.dropped else ""
            facts.append(("Observations", f"{self.nobs:,.10g}{dropped}"))
        if self._problem.penalty is not None:
            measures += f" ({self.penalized_loglik:.10g} with the penalty)"
        elif not fitted.surveyed and not math.isnan(self.aic):
            measures += f" (AIC {self.aic:.8g}" + ("" if math.isnan(self.bic) else f", BIC {self.bic:.8g}") + ")"
        kind = Errors(cov, cluster, lags).checked(fitted.surveyed).kind
        if cluster is not None:
            kind = f"sandwich on {' and '.join(f'{each:,}' for each in fitted.cluster_counts(cluster))} clusters"
        elif kind == "hac":
            kind = f"hac over {counted(default_lags(self._problem.rows.count) if lags is None else lags, 'lag')}"
        facts += [("Log-likelihood", measures), ("Errors", f"{kind}, with {100 * level:g}% intervals")]
        for column, digits in (("z", ".2f"), ("p_value", ".3g")):
            table[column] = ["" if np.isnan(each) else format(each, digits) for each in table[column]]
        return Summary(f"Maximum-likelihood fit of {self.model.name}", self.message, facts, table)

    @computing()
    def influence(self) -> pd.DataFrame:
        """How far each row moves each estimate: to first order, the estimate less what it would be without the row.

        It is the estimates' derivative in the row's frequency. Under a grouped model, the frame goes by group.
        """
        fitted, problem = self._fitted, self._problem
        effects = fitted.influence()
        if isinstance(problem, GroupedProblem):
            return pd.DataFrame(effects, problem.keys, pd.Index(self.names))
        if isinstance(problem, JointProblem):
            places = [
                own.keys if isinstance(own, GroupedProblem) else own.rows.position(np.arange(own.rows.count))
                for own in problem.members.values()
            ]
            index = [(label, each) for label, own in zip(problem.members, places, strict=True) for each in own]
            return pd.DataFrame(effects, pd.MultiIndex.from_tuples(index, names=["part", "row"]), pd.Index(self.names))
        effects = in_places(effects, problem.rows.positions, problem.recipe.total)
        index = problem.table and problem.table.index
        return pd.DataFrame(
            effects, index if index is not None and len(index) == len(effects) else None, pd.Index(self.names)
        )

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
            tally = tallied({status: count for status, count in result.counts().items() if status != "converged"})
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

    def _detached(self) -> "Fit":
        return Fit(self._fitted.detached(role_facts(self._problem)), self._nobs)

    @computing()
    def save(self, path: Any) -> None:
        """Write the table and all that predictions need, and no rows, to a file that `jaxmle.load` opens."""
        save_fit(path, self._detached()._fitted, self._nobs)

    @computing()
    def __reduce__(self) -> Any:
        if self._problem.holds_rows:
            return by_cloudpickle(_restored, state_of(self._fitted), self._nobs)
        return by_cloudpickle(Fit, self._detached()._fitted, self._nobs)

    def __repr__(self) -> str:
        size = counted(len(self.names), "estimate")
        return f"<Fit of {self.model.name}: {self.status}, {size}, loglik {self.loglik:.8g}>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def _restored(state: Any, nobs: float | None) -> Fit:
    return Fit(restored(*state), nobs)
