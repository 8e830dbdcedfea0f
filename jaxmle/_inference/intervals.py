"""Wald tests, and intervals that stay inside each space."""

import numbers
from typing import Any

import numpy as np
import scipy.special

from .._spaces import default_link

COLUMNS = ("estimate", "se", "z", "p_value", "lower", "upper")


def half_width(level: float) -> float:
    """Of a normal interval, in standard errors."""
    if not (isinstance(level, numbers.Real) and 0 < level < 1):
        raise ValueError(f"`level` must lie between 0 and 1, such as 0.95, not {level!r}.")
    return float(-scipy.special.ndtri((1 - level) / 2))


def wald_table(values: np.ndarray, errors: np.ndarray, bounds: Any, level: float) -> np.ndarray:
    """The `COLUMNS` along a new last axis. The entries run along the last axis of `values`."""
    low, high = bounds
    z = np.where((low < 0) & (high > 0), values / errors, np.nan)
    # Symmetric on the log or logit scale, where the error is this many times larger.
    stretch = np.where(np.isinf(low) & np.isinf(high), 1.0, 1 / (values - low) + 1 / (high - values))
    half = half_width(level) * errors * stretch
    lower, upper = np.empty_like(values), np.empty_like(values)
    for ends in set(zip(low.tolist(), high.tolist(), strict=True)):
        link, at = default_link(*ends), (..., (low == ends[0]) & (high == ends[1]))
        centre = link.forward(values[at])
        lower[at], upper[at] = link.inverse(centre - half[at]), link.inverse(centre + half[at])
    return np.stack([values, errors, z, 2 * scipy.special.ndtr(-np.abs(z)), lower, upper], axis=-1)
