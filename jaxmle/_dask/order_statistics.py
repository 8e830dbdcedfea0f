"""Exact quantiles of partitioned numbers, from counts alone: four passes, each of which settles 16 bits."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .tasks import added, on_each

_BITS = 16
_TOP = np.uint64(1 << 63)


def _counts(values: np.ndarray, prefixes: list[int], known: int) -> list[np.ndarray]:
    """Of the next bits, among the values whose `known` first bits are each prefix."""
    bits = np.ascontiguousarray(values, float).view(np.uint64)
    keys = np.where(bits >= _TOP, ~bits, bits | _TOP) >> np.uint64(64 - known - _BITS)  # they sort as the values do
    heads, tails = keys >> np.uint64(_BITS), (keys & np.uint64((1 << _BITS) - 1)).astype(np.intp)
    return [np.bincount(tails[heads == each], minlength=1 << _BITS) for each in prefixes]


def quantiles(parts: Sequence[Any], levels: np.ndarray) -> np.ndarray:
    """As `np.quantile`."""
    prefixes, ranks, places = np.zeros(2 * len(levels), np.uint64), None, levels
    for known in range(0, 64, _BITS):
        distinct, which = np.unique(prefixes, return_inverse=True)
        totals = np.cumsum(added(on_each(_counts, parts, distinct.tolist(), known)), axis=1)[which]
        if ranks is None:
            places = levels * (totals[0, -1] - 1)
            ranks = np.concatenate([np.floor(places), np.ceil(places)]).astype(np.int64)
        bins = (totals <= ranks[:, None]).sum(axis=1)
        ranks = ranks - np.where(bins > 0, totals[np.arange(len(bins)), bins - 1], 0)
        prefixes = prefixes << np.uint64(_BITS) | bins.astype(np.uint64)
    low, high = np.where(prefixes >= _TOP, prefixes ^ _TOP, ~prefixes).view(float).reshape(2, -1)
    return low + (high - low) * (places % 1)
