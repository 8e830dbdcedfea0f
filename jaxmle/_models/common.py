"""Supports and summaries of a sample that several models share."""

from typing import Any

from .._model import Support

COUNTS = Support("a whole number, 0 or more", lambda y: (y >= 0) & (y == y.round()))
NOT_NEGATIVE = Support("0 or more", lambda y: y >= 0)
POSITIVE = Support("above 0", lambda y: y > 0)


def xp(array: Any) -> Any:
    """NumPy or jax.numpy. Start rules get NumPy arrays in `fit`, where jax.numpy would have to compile."""
    return array.__array_namespace__()


def median_and_spread(y: Any) -> tuple[Any, Any]:
    """The median and the median distance from it, or the mean distance if most values are tied."""
    median = xp(y).median(y)
    distance = abs(y - median)
    spread = xp(y).median(distance)
    return median, spread + (spread == 0) * distance.mean()
