"""The methods of `Fit` that profile the likelihood."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from .._execution import profiles
from .._execution.fitted import Fitted
from .._execution.landscape import Landscape, Scales
from .._inference.covariances import Errors
from .._inference.prediction import at_limits
from .._likelihood.functions import PointFunction
from .._solver.tracking import HIGHER_BY, End, Ends
from .._wording import counted, listing
from .base import chosen_entries, computing
from .messages import FitWarning

MAX_POINTS = 10_000
_END_NAMES = np.array(
    [
        {End.LIMIT: "limit", End.WALL: "limit", End.HIGHER: "higher_maximum"}.get(each, each.name.lower())
        for each in End
    ],
    object,
)


def interval_frame(values: np.ndarray, kinds: np.ndarray, index: pd.Index) -> pd.DataFrame:
    values, names = values.reshape(-1, 2), _END_NAMES[kinds.reshape(-1, 2)]
    return pd.DataFrame(
        {"lower": values[:, 0], "upper": values[:, 1], "lower_end": names[:, 0], "upper_end": names[:, 1]}, index
    )


class Profiling:
    _fitted: Fitted

    def _quantities(self, names: Any) -> tuple[Scales, list[str], np.ndarray, np.ndarray]:
        """How they are profiled, and their names, estimates and observed errors."""
        fitted, layout = self._fitted, self._fitted.layout
        fitted.require_information("A profile")
        fitted.require_likelihood("A profile")
        if callable(names):
            function = PointFunction.of(names, layout)
            errors = fitted.uncertainty(Errors()).errors(function.jacobian(fitted.solved.point))
            values = at_limits(lambda point: function.values(point)[0], fitted.points)
            return Scales.of_function(function), list(function.names), values, errors
        entries = chosen_entries(layout, names)
        shown = fitted.estimates.values[0, entries], np.linalg.norm(fitted.spread[entries], axis=1)
        return Scales.of_entries(layout, entries), [layout.entry_names[at] for at in entries], *shown

    def _landscape(self, scales: Scales) -> Landscape:
        land = self._fitted.landscape()
        return land if scales.source is None else land.drawn_in(self._fitted.estimates.drift[0])

    def _warn_of(self, ends: Ends) -> None:
        if (ends.drop < -HIGHER_BY).any():
            layout, best = self._fitted.layout, int(np.nanargmin(ends.drop))
            values = layout.report(ends.point[best][None])[0][0, layout.free_entries]
            start = ", ".join(f"{name!r}: {value:.8g}" for name, value in zip(layout.names[:40], values, strict=False))
            message = (
                f"A profile found a log-likelihood higher by {-ends.drop[best]:.3g}, so this fit is only a local "
                f"maximum, and its other profiles are measured from there. Refit with `starts=`, or from {{{start}}}."
            )
        elif failed := int((ends.kind == End.FAILED).sum()):
            message = f"The profile could not be followed to {counted(failed, 'point')}, which get NaN."
        else:
            return
        warnings.warn(message, FitWarning, stacklevel=4)

    @computing()
    def profile_interval(
        self, names: str | Sequence[str] | Callable[..., Any] | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """Intervals of the values that a likelihood-ratio test does not reject.

        Args:
            names: Flat names, parameters or terms; or a function of the params dict, as `delta` takes. By
                default, every estimate.
            level: The confidence.

        Returns:
            A frame by name with `lower` and `upper`. `lower_end` and `upper_end` say "found"; "limit" where the
            interval reaches infinity or a boundary; and "higher_maximum" or "failed" beside a NaN.
        """
        scales, labels, values, errors = self._quantities(names)
        land = self._landscape(scales)
        found = profiles.intervals(land, scales, values[None], errors[None], level)
        self._warn_of(found.ends)
        return interval_frame(found.values, found.kinds, pd.Index(labels, name="name"))

    @computing()
    def profile(
        self, name: str | Callable[..., Any], values: Any = None, *, points: int = 41, level: float = 0.99
    ) -> pd.DataFrame:
        """The log-likelihood with one quantity held at each of some values, and maximized over the rest.

        Args:
            name: A flat name, or a function of the params dict that returns one number.
            values: By default `points` values that span the interval of this `level`.

        Returns:
            A frame with the `value`, the `loglik` (less any penalty), and the `deviance`, twice its drop.
        """
        scales, labels, estimate, error = self._quantities(name)
        fitted, land = self._fitted, self._landscape(scales)
        if len(labels) != 1:
            raise ValueError(f"A profile is of one quantity, but this means {listing(labels)}.")
        link, (low, high) = scales.links[0], scales.bounds[:, 0]
        if values is None:
            top = scales.at(land.in_user_units(np.zeros(1, int), land.free), scales.weights)[0][0]
            ends = np.asarray(
                link.forward(profiles.intervals(land, scales, estimate[None], error[None], level).values[0, 0])
            )
            linked = np.linspace(
                *_finite_range(
                    top,
                    np.sort(ends) if np.isfinite(ends).all() else ends,
                    1.0 if land.lift else 0.3 if np.isnan(error[0]) else 4.0,
                ),
                _checked(points),
            )
            values = np.asarray(link.inverse(linked))
        else:
            values = np.array(values, float).ravel()
            if not (0 < len(values) <= MAX_POINTS and ((values > low) & (values < high)).all()):
                raise ValueError(f"`values` must be 1 to {MAX_POINTS:,} numbers strictly between {low:g} and {high:g}.")
            linked = np.asarray(link.forward(values))
        found = profiles.curve(land, scales, linked, bool(np.isnan(error[0])))
        self._warn_of(found)
        drop = np.where(found.kind == End.FOUND, found.drop, np.where(found.kind == End.WALL, np.inf, np.nan))
        return pd.DataFrame({"value": values, "loglik": fitted.solved.height - drop, "deviance": 2 * drop})

    @computing()
    def contour(self, first: str, second: str, level: float = 0.95, *, points: int = 64) -> pd.DataFrame:
        """The edge of two estimates' joint confidence region, maximized over the rest.

        Returns:
            A frame with a column for each, whose rows go once around. They are NaN where the region is open.
        """
        fitted, land = self._fitted, self._fitted.landscape()
        scales, labels, _, errors = self._quantities([first, second])
        if len(labels) != 2:
            raise ValueError(f"A contour is of two estimates, but this means {listing(labels)}.")
        if np.isnan(errors).any():
            raise ValueError(
                f"{listing(np.array(labels)[np.isnan(errors)])} has no error, so the region is open. Use `profile`."
            )
        top = fitted.solved.point[None]
        spread = fitted.uncertainty(Errors()).spread(
            np.concatenate([scales.at(top, each[None])[1] for each in scales.weights])
        )
        left, singular, _ = np.linalg.svd(
            spread / (lengths := np.linalg.norm(spread, axis=1, keepdims=True)), full_matrices=False
        )
        if len(singular) < 2 or singular[1] < 1e-12:
            raise ValueError(f"{listing(labels)} determine each other, so their region is a line.")
        ends = profiles.contour(land, scales, lengths * left * singular, level, _checked(points))
        self._warn_of(ends)
        values = fitted.layout.report(ends.point)[0][:, chosen_entries(fitted.layout, labels)]
        return pd.DataFrame(
            np.where(np.isin(ends.kind, [End.FOUND, End.WALL])[:, None], values, np.nan), columns=pd.Index(labels)
        )


def _checked(points: int) -> int:
    if not (isinstance(points, int | np.integer) and 3 <= points <= MAX_POINTS):
        raise ValueError(f"`points` must be a whole number from 3 to {MAX_POINTS:,}, not {points!r}.")
    return points


def _finite_range(top: float, ends: np.ndarray, reach: float) -> tuple[float, float]:
    """The ends. An open side goes `reach` times as far as the way from the other end to the `top`."""
    known = np.isfinite(ends)
    if known.all() or not known.any():
        return (ends[0], ends[1]) if known.all() else (top - 3 - abs(top), top + 3 + abs(top))
    end = ends[known][0]
    other = end + (top - end) * reach
    return min(end, other), max(end, other)
