"""Likelihood-ratio tests, and comparison by information criteria."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any, overload

import numpy as np
import pandas as pd

from .._data.design import spread
from .._execution.batch import Batch
from .._execution.fitted import Fitted
from .._execution.kept import KeptBatch
from .._execution.nesting import boundary_parameters, require_same_rows
from .._execution.packing import have_same_rows
from .._inference.hypotheses import IRREGULAR, ChiSquared, adjusted, chi_squared, p_values
from .._solver.outcome import HAS_MAXIMUM
from .base import computing
from .fit import Fit
from .fits import Fits

_SLACK = 1e-5  # by which the larger of two nested fits may fall short


def _require_comparable(fitted: Fitted | KeptBatch, purpose: str) -> None:
    fitted.problem.rows.require_likelihood(purpose)
    if fitted.problem.penalty is not None:
        raise ValueError(f"{purpose} needs fits without a penalty. With one, use `profile_interval` or `wald_test`.")


def _boundary(given: int | None, small: Fitted, big: Fitted) -> int:
    if given is None:
        return boundary_parameters(small, big)
    if not (isinstance(given, int | np.integer) and given >= 0):
        raise ValueError(f"`boundary` must be a whole number, 0 or more, not {given!r}.")
    return IRREGULAR if given > 1 else int(given)


def _require_order(small: int, big: int) -> None:
    if big <= small:
        raise ValueError(
            f"The first fit has {small} free parameters and the second {big}. Pass the smaller fit first; "
            "for fits that are not nested, use `jaxmle.compare`."
        )


@overload
def lr_test(small: Fit, big: Fit, *, boundary: int | None = None) -> ChiSquared: ...
@overload
def lr_test(small: Fits, big: Fits, *, boundary: int | None = None) -> pd.DataFrame: ...
def lr_test(small: Any, big: Any, *, boundary: int | None = None) -> Any:
    """Whether `big` fits better than `small`, which must be a special case of it, on the same rows.

    Args:
        boundary: How many tested parameters are at a limit of their space under the null. By default this is
            worked out, and fits that are not nested are refused.

    Returns:
        The test. For two `Fits`, a frame by key with `statistic`, `df`, `p_value`, and Benjamini and Hochberg's
        `p_adjusted`; NaN where either fit reached no maximum.
    """
    with computing():
        if isinstance(small, Fits) and isinstance(big, Fits):
            return _of_batches(small, big, boundary)
        if not (isinstance(small, Fit) and isinstance(big, Fit)):
            raise ValueError("`lr_test` takes two results of `fit`, or two of `fit_many`.")
        first, second = small._fitted, big._fitted
        for each in (first, second):
            _require_comparable(each, "A likelihood-ratio test")
            each.require_maximum("A likelihood-ratio test")
            each.require_unchanged()
        require_same_rows(first.problem, second.problem)
        _require_order(first.freedom, second.freedom)
        on_boundary = _boundary(boundary, first, second)
    if (gain := big.loglik - small.loglik) < -_SLACK:
        raise ValueError(
            f"The larger fit's log-likelihood is lower by {-gain:.3g}, so it is only a local maximum. "
            "Refit it from the smaller fit's estimates, or with `starts=`."
        )
    return chi_squared(2 * max(gain, 0.0), second.freedom - first.freedom, on_boundary)


def _of_batches(small: Fits, big: Fits, boundary: int | None) -> pd.DataFrame:
    first, second = small._batch, big._batch
    for each in (first, second):
        _require_comparable(each, "A likelihood-ratio test")
    if not (isinstance(first, Batch) and isinstance(second, Batch)):
        raise ValueError("This test compares the batches' rows, so it takes neither saved fits nor fits on Dask.")
    if not small._keys.equals(big._keys):
        raise ValueError("The two batches have different keys.")
    _require_order(len(first.layout.free), len(second.layout.free))
    usable = HAS_MAXIMUM[first.outcomes.cause] & HAS_MAXIMUM[second.outcomes.cause]
    if (small.nobs != big.nobs)[usable].any() or not have_same_rows(first.source, second.source):
        raise ValueError("The batches were fitted on different rows, responses or weights, so they cannot be compared.")
    # The relation is that of the models, so a few pairs of fits show it.
    plain = np.flatnonzero(usable & big.converged if (usable & big.converged).any() else usable)
    relations, failures = [], []
    for at in plain[spread(len(plain), 5)].tolist() if len(plain) else ():
        pair = first.single(at), second.single(at)
        require_same_rows(pair[0].problem, pair[1].problem)
        try:
            relations.append(_boundary(boundary, *pair))
        except ValueError as error:
            failures.append(error)
    if 3 * len(failures) > len(relations):
        raise failures[0]
    on_boundary = statistics.mode(relations or [0])
    if on_boundary == IRREGULAR:
        raise ValueError(chi_squared(0, 1, IRREGULAR).note)
    gain, df = big.loglik - small.loglik, second.freedoms() - first.freedoms()
    statistic = np.where(usable & (gain > -_SLACK) & (df > 0), 2 * np.maximum(gain, 0), np.nan)
    found = p_values(statistic, df, on_boundary)
    return pd.DataFrame(
        {"statistic": statistic, "df": df, "p_value": found, "p_adjusted": adjusted(found)}, small._keys
    )


def compare(fits: Sequence[Fit] | Mapping[Any, Fit]) -> pd.DataFrame:
    """Fits of the same rows, best first by AIC. They need not be nested.

    Returns:
        A frame by the dict's keys or the list's places, with each `model`, its free `parameters`, `loglik`, `aic`
        and `bic`, their distances from the best, and Akaike's `weight`. A fit that reached no maximum gets NaN.
    """
    named = dict(fits) if isinstance(fits, Mapping) else dict(enumerate(fits)) if isinstance(fits, list | tuple) else {}
    if not named or not all(isinstance(each, Fit) for each in named.values()):
        raise ValueError("`compare` takes a list or a dict of results of `fit`.")
    rows = []
    with computing():
        for fit in named.values():
            _require_comparable(fit._fitted, "A comparison by AIC")
            fit._fitted.require_unchanged()
            require_same_rows(next(iter(named.values()))._fitted.problem, fit._fitted.problem)
            known = np.nan if fit.status in ("not_converged", "unbounded") else 1.0
            rows.append(
                (fit.model.name, fit.status, fit._fitted.freedom, known * fit.loglik, known * fit.aic, known * fit.bic)
            )
    table = pd.DataFrame(
        rows, pd.Index(list(named)), pd.Index(["model", "status", "parameters", "loglik", "aic", "bic"])
    )
    table = table.assign(delta_aic=table.aic - table.aic.min(), delta_bic=table.bic - table.bic.min())
    weights = np.exp(-table.delta_aic / 2)
    return table.assign(weight=weights / weights.sum()).sort_values("aic", kind="stable")
