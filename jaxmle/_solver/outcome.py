"""Where a climb ended, and what that point turned out to be. Axis 0 of every array counts fits."""

import enum
from typing import Any, NamedTuple

import numpy as np

from .newton import NewtonState

STATUSES = ("converged", "unbounded", "separation", "boundary", "not_identified", "not_converged", "invalid_data")


class Cause(enum.IntEnum):
    MAXIMUM = 0
    DIFFERENCED = enum.auto()  # a maximum, with the information from differences of the score
    AT_KINK = enum.auto()  # a maximum
    UNBOUNDED = enum.auto()
    SEPARATED = enum.auto()
    AT_LIMIT = enum.auto()  # of a parameter's space
    AT_EDGE = enum.auto()  # of the support
    FLAT = enum.auto()
    OUT_OF_STEPS = enum.auto()
    STALLED = enum.auto()
    SADDLE = enum.auto()
    BLOCKED = enum.auto()  # by an edge of the support that several parameters move
    ROUGH = enum.auto()
    INVALID = enum.auto()
    INEXACT = enum.auto()  # the model's quadrature
    UNCHECKED = enum.auto()  # conjugate gradients could not tell whether it is a maximum


_STATUS_NAMES = {
    Cause.MAXIMUM: "converged",
    Cause.DIFFERENCED: "converged",
    Cause.AT_KINK: "converged",
    Cause.UNBOUNDED: "unbounded",
    Cause.SEPARATED: "separation",
    Cause.AT_LIMIT: "boundary",
    Cause.AT_EDGE: "boundary",
    Cause.FLAT: "not_identified",
    Cause.INVALID: "invalid_data",
}
STATUS_OF = np.array([_STATUS_NAMES.get(cause, "not_converged") for cause in Cause], dtype=object)


def count_statuses(causes: np.ndarray) -> dict[str, int]:
    """Of those that occur."""
    by_cause = np.bincount(causes, minlength=len(Cause))
    return {status: count for status in STATUSES if (count := int(by_cause[np.equal(STATUS_OF, status)].sum()))}


HAS_MAXIMUM = ~np.isin(STATUS_OF, ["not_converged", "unbounded", "invalid_data"])  # by cause; it may be a limit

_RANKS = {"invalid_data": 0, "not_converged": 1, "unbounded": 2}
_RANK_OF = np.array([_RANKS.get(status, 3) for status in STATUS_OF])
_SAME_HEIGHT = 1e-5


def is_better(cause: Any, loglik: Any, best_cause: Any, best_loglik: Any) -> Any:
    """Among the ends of several starts: a maximum or a limit beats a spike, and then the higher wins."""
    rank, best_rank = _RANK_OF[cause], _RANK_OF[best_cause]
    is_firmer = (STATUS_OF[cause] == "converged") & (STATUS_OF[best_cause] != "converged")
    higher = loglik > best_loglik + np.where(is_firmer, -_SAME_HEIGHT, _SAME_HEIGHT)
    return (rank > best_rank) | ((rank == best_rank) & higher)


def count_maxima(heights: np.ndarray) -> Any:
    """How many different log-likelihoods there are along axis 0, NaN aside."""
    return 1 + (np.diff(np.sort(heights, axis=0), axis=0) > 10 * _SAME_HEIGHT).sum(axis=0)


class Summit(NamedTuple):
    """The end of a climb. The loss is minus the mean log-likelihood of `count` observations."""

    point: np.ndarray
    value: np.ndarray
    gradient: np.ndarray
    hessian: np.ndarray
    peak: np.ndarray
    count: np.ndarray  # pyright: ignore[reportIncompatibleMethodOverride]
    steps: np.ndarray
    done: np.ndarray  # the solver stopped by itself

    @staticmethod
    def of(state: NewtonState) -> "Summit":
        """From a state with the fits along its last axis, or with a single fit."""
        single = state.point.ndim == 1
        fields = (np.asarray(getattr(state, name)) for name in Summit._fields)
        return Summit(*(each[None] if single else np.moveaxis(each, -1, 0) for each in fields))


class Doubts(NamedTuple):
    """What is not determined. The matrices hold directions as columns, and zeros in the other columns."""

    basis: np.ndarray  # all directions, on a common scale
    weak: np.ndarray  # those in which the log-likelihood no longer curves
    flat: np.ndarray  # those in which it never did
    drift: np.ndarray  # the way to the limit
    named: np.ndarray  # coordinates at an edge, or running away


class Verdict(NamedTuple):
    summit: Summit
    cause: np.ndarray
    root: np.ndarray  # RRᵀ inverts the Hessian in the directions that are determined
    doubts: Doubts | None = None


def select(arrays: Any, which: Any) -> Any:
    """Some of the fits in a tuple of arrays, or of such tuples."""
    if isinstance(arrays, tuple):
        return type(arrays)(*(select(each, which) for each in arrays))
    return None if arrays is None else arrays[which]


def assign(arrays: Any, which: Any, values: Any) -> None:
    for array, value in zip(arrays, values, strict=True):
        if isinstance(array, tuple):
            assign(array, which, value)
        else:
            array[which] = value
