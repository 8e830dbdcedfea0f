"""The result of one fit."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from .._data.new_rows import read_new_rows
from .._execution.host import score_products
from .._execution.settings import Solved
from .._inference import prediction
from .._inference.estimates import estimates, sandwich_filling
from .._inference.intervals import COLUMNS, wald_table
from .._inference.reported_scale import score_and_information
from .._model import Model
from .._solver.outcome import STATUS_OF
from .._threads import numerics, serial_blas
from .._wording import choices, counted
from .messages import describe
from .summary import Summary, role_facts

_COVARIANCES = ("observed", "opg", "sandwich")


class Frozen:
    """Results cannot be changed, so their numbers always belong together."""

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            raise AttributeError(f"A {type(self).__name__} cannot be changed.")
        super().__setattr__(name, value)


def read_only(array: Any) -> np.ndarray:
    array = np.asarray(array).view()
    array.flags.writeable = False
    return array


class Fit(Frozen):
    """Estimates, their errors, and a verdict on whether to trust them. Made by `jaxmle.fit`."""

    def __init__(self, solved: Solved, data: Any, nobs: float | None = None) -> None:
        self._solved, self._problem, self._verdict = solved, solved.problem.unfolded or solved.problem, solved.verdict
        self._layout, self._data, self._nobs = self._problem.layout, data, nobs
        self._estimates = estimates(self._layout, solved.verdict, solved.problem.transform)
        self._surveyed = solved.problem.rows.sampling is not None
        self._errors = self._standard_errors(None)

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
        return str(STATUS_OF[self._verdict.cause[0]])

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
        """The log-likelihood at the estimate; infinite if it is unbounded."""
        return math.inf if self.status == "unbounded" else self._solved.loglik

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
        if self._surveyed:
            raise ValueError(f"{purpose} is not defined with sampling weights: their sum is no log-likelihood.")
        doubts = self._verdict.doubts
        return len(self._layout.free) - (0 if doubts is None else int(doubts.flat.any(axis=1).sum()))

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

    def _score_products(self, for_sandwich: bool) -> np.ndarray:
        if self._problem.rows.count < 2:
            raise ValueError("These errors compare the scores of rows, so they need a fit with rows of `data`.")
        with serial_blas():
            value, products = score_products(self._solved, for_sandwich=for_sandwich)
        if not math.isclose(value, self._solved.loglik, rel_tol=1e-11, abs_tol=1e-7):
            raise ValueError("The data have changed since the fit, which reads them again for this. Refit.")
        return products

    def _spread(self, kind: str | None) -> np.ndarray:
        """S with SSᵀ the covariance of the entries."""
        if kind not in (None, *_COVARIANCES):
            raise ValueError(f"There is no covariance {kind!r}. " + choices(kind, _COVARIANCES, "kinds"))
        if self._surveyed and kind not in (None, "sandwich"):
            raise ValueError(f"With sampling weights only the sandwich covariance is valid, not {kind!r}.")
        spread, root, weight = self._estimates.spread[0], self._verdict.root[0], self._problem.total_weight
        if (kind in (None, "observed") and not self._surveyed) or np.isnan(spread).all():
            return spread / math.sqrt(weight)
        values, vectors = np.linalg.eigh(sandwich_filling(root, self._score_products(kind != "opg"), weight))
        if kind == "opg":
            values = 1 / (weight**2 * np.where(spread.any(axis=0) @ np.abs(vectors) > 1e-8, values, np.inf))
        return spread @ vectors * np.sqrt(np.maximum(values, 0))

    def _standard_errors(self, kind: str | None) -> np.ndarray:
        errors = np.full(len(self._estimates.values[0]), np.nan)
        free = self._layout.free_entries
        errors[free] = np.linalg.norm(self._spread(kind)[free], axis=1)
        return errors

    @numerics()
    def cov(self, kind: str | None = None) -> np.ndarray:
        """The covariance of the estimates, in the order of `names`.

        Args:
            kind: "observed" (the inverse information), "opg" (the inverse of the summed outer products of
                the rows' scores) or "sandwich". By default observed, or sandwich with sampling weights.
        """
        spread = self._spread(kind)[self._layout.free_entries]
        return spread @ spread.T

    @numerics()
    def table(self, level: float = 0.95, cov: str | None = None) -> pd.DataFrame:
        """Estimates, errors, tests of 0 and Wald intervals, by flat name. `cov` is a kind of `Fit.cov`."""
        free = self._layout.free_entries
        values = self._estimates.values[0, free] * (math.nan if self.status == "not_converged" else 1)
        cells = wald_table(values, self._standard_errors(cov)[free], self._layout.bounds(), level)
        return pd.DataFrame(cells, pd.Index(self.names, name="name"), pd.Index(COLUMNS))

    def summary(self, level: float = 0.95, cov: str | None = None) -> Summary:
        """The verdict, each argument's role and the table: text, or HTML in a notebook."""
        facts, measures = role_facts(self._problem), f"{self.loglik:.10g}"
        if not math.isnan(self.nobs):
            dropped = f" ({counted(self.dropped, 'row')} dropped for missing values)" if self.dropped else ""
            facts.append(("Observations", f"{self.nobs:,.10g}{dropped}"))
        if not self._surveyed:
            measures += f" (AIC {self.aic:.8g}" + ("" if math.isnan(self.bic) else f", BIC {self.bic:.8g}") + ")"
        kind = cov or ("sandwich" if self._surveyed else "observed")
        facts += [("Log-likelihood", measures), ("Errors", f"{kind}, with {100 * level:g}% intervals")]
        table = self.table(level, cov).astype(object)
        for column, digits in (("z", ".2f"), ("p_value", ".3g")):
            table[column] = ["" if np.isnan(each) else format(each, digits) for each in table[column]]
        return Summary(f"Maximum-likelihood fit of {self.model.name}", self.message, facts, table)

    @numerics()
    def predict(self, new: Any = None, kind: str = "mean", *, q: Any = None, offset: Any = None) -> np.ndarray:
        """A prediction for each row; NaN where the fit does not determine it.

        Args:
            new: A table or a matrix like the fit's, or {parameter: matrix}. By default, the fit's own rows.
            kind: "mean" (for a binary model, the probability of success), "label" (the likeliest),
                "quantile", or the name of a parameter.
            q: The probability below the quantile. A list of them adds a last axis to the result.
            offset: As in `fit`. Needed if the fit had one, unless `new` has a column of the same name.
        """
        problem, found = self._problem, self._estimates
        wanted = prediction.target(problem.model, kind, q)
        rows, count = problem.rows, problem.recipe.total
        if new is not None:
            rows, count = read_new_rows(problem.model, problem.recipe, new, offset, wanted.parameters, wanted.data)
        elif offset is not None:
            raise ValueError("An `offset` goes with new rows: pass them too.")
        values = prediction.predict(problem, wanted, rows, (found.point, found.drift, found.flat))
        return prediction.finished(values, wanted, problem.recipe.labels, rows.positions, count)

    def __repr__(self) -> str:
        size = counted(len(self.names), "estimate")
        return f"<Fit of {self.model.name}: {self.status}, {size}, loglik {self.loglik:.8g}>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
