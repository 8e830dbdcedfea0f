"""The result of a bootstrap."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import scipy.special

from .._execution.fitted import Fitted
from .._execution.resampling import Resampled, Resampler
from .._inference.covariances import Errors
from .._inference.intervals import half_width
from .._inference.prediction import at_limits
from .._likelihood.functions import PointFunction
from .._solver.outcome import HAS_MAXIMUM, STATUS_OF, count_statuses
from .._wording import counted, tallied
from .base import Frozen, computing, read_only


class Bootstrap(Frozen):
    """The estimates of each resample. Made by `Fit.bootstrap`."""

    def __init__(self, fitted: Fitted, resampler: Resampler, found: Resampled) -> None:
        self._fitted, self._resampler, self._cause = fitted, resampler, found.cause
        self._values = np.where(HAS_MAXIMUM[found.cause, None], found.values, np.nan)

    @property
    def estimates(self) -> pd.DataFrame:
        """A row for each resample, with a limit where it reached one, and NaN where it gave no estimate."""
        layout = self._fitted.layout
        return pd.DataFrame(self._values[:, layout.free_entries], columns=pd.Index(layout.names))

    @property
    def status(self) -> np.ndarray:
        return read_only(STATUS_OF[self._cause])

    def counts(self) -> dict[str, int]:
        """How many resamples have each status that occurs."""
        return count_statuses(self._cause)

    @property
    def failed(self) -> int:
        """How many resamples did not converge."""
        return len(self._cause) - self.counts().get("converged", 0)

    @computing()
    def table(
        self, level: float = 0.95, method: str = "percentile", function: Callable[..., Any] | None = None
    ) -> pd.DataFrame:
        """The `estimate`, the resamples' `bias` and `se`, the interval, and how many resamples were `used`.

        Args:
            method: "percentile", or "bca", which corrects for bias and skewness.
            function: As `Fit.delta` takes, in the place of the estimates.
        """
        if method not in ("percentile", "bca"):
            raise ValueError(f'`method` must be "percentile" or "bca", not {method!r}.')
        fitted, layout, z = self._fitted, self._fitted.layout, half_width(level) * np.array([[-1.0], [1.0]])
        if function is None:
            free = layout.free_entries
            names, estimate, values, spread = (
                layout.names,
                fitted.estimates.values[0, free],
                self._values[:, free],
                fitted.spread[free],
            )
        else:
            found = PointFunction.of(function, layout)
            names, values = found.names, found.values(layout.point_of(self._values))
            estimate = at_limits(lambda point: found.values(point)[0], fitted.points)
            spread = fitted.uncertainty(Errors(), observed=True).spread(found.jacobian(fitted.solved.point))
        used = (~np.isnan(values)).sum(axis=0)
        if method == "bca":
            tied = np.isclose(values, estimate, rtol=0, atol=1e-6 * np.nan_to_num(np.linalg.norm(spread, axis=1)))
            shift = scipy.special.ndtri((((values < estimate) & ~tied).sum(axis=0) + tied.sum(axis=0) / 2) / used)
            divisor = 1 - self._resampler.accelerations(spread) * (shift + z)
            z = np.where((divisor > 0) & ~np.isnan(spread).any(axis=1), shift + (shift + z) / divisor, np.nan)
        lower, upper = _quantiles(values, used, np.broadcast_to(scipy.special.ndtr(z), (2, len(names))))
        mean = np.where(np.isnan(values), 0.0, values).sum(axis=0) / used
        variance = (np.where(np.isnan(values), 0.0, values - mean) ** 2).sum(axis=0) / np.where(
            used > 1, used - 1, np.nan
        )
        se = np.where(np.isinf(values).any(axis=0), np.inf, np.sqrt(variance))
        columns = {
            "estimate": estimate,
            "bias": mean - estimate,
            "se": se,
            "lower": lower,
            "upper": upper,
            "used": used,
        }
        return pd.DataFrame(columns, pd.Index(names, name="name"))

    def __repr__(self) -> str:
        tally = tallied(self.counts())
        return f"<Bootstrap of {self._fitted.problem.model.name}, {counted(len(self._cause), 'resample')}: {tally}>"


def _quantiles(values: np.ndarray, used: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """NumPy's turn an infinite neighbour into NaN."""
    places = np.nan_to_num(levels) * np.maximum(used - 1, 0)
    low, high = (
        np.take_along_axis(np.sort(values, axis=0), each(places).astype(int), axis=0) for each in (np.floor, np.ceil)
    )
    between = np.where(np.isinf(low), low, np.where(np.isinf(high), high, low + places % 1 * (high - low)))
    return np.where(np.isnan(levels), np.nan, between)
