"""Running functions on partitions, and keeping results where they were made."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import dask
from dask.delayed import delayed

from .._threads import numerics, one_thread, serial_blas

_KEPT_LOCALLY = 1 << 29  # bytes. The local scheduler cannot spill.
_AT_ONCE = 8


def run(place: str | None, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        with numerics(), serial_blas(), one_thread():
            return function(*arguments)
    except ValueError as error:
        if place is None:
            raise
        raise ValueError(f"In {place}: {error}") from None


def opaque(value: Any) -> Any:
    """As one key of the graph, into which Dask does not look."""
    return delayed(_Box(value).open, pure=False)()


class _Box:
    def __init__(self, value: Any) -> None:
        self._value = value

    def open(self) -> Any:
        return self._value


def task(function: Callable[..., Any], *arguments: Any, place: str | None = None) -> Any:
    """A `ValueError` names the `place`."""
    return delayed(run, pure=False)(place, function, *arguments)


def on_each(function: Callable[..., Any], parts: Sequence[Any], *arguments: Any) -> list[Any]:
    return [task(function, part, *arguments, place=f"partition {at}") for at, part in enumerate(parts)]


def compute(tasks: Sequence[Any]) -> list[Any]:
    return list(dask.compute(*tasks))  # pyright: ignore[reportPrivateImportUsage]


def _add(*found: Any) -> Any:
    """Lists of arrays; None from a partition that has no rows."""
    return [sum(each) for each in zip(*filter(None, found), strict=True)] or None


def added(tasks: Sequence[Any]) -> Any:
    """In a fixed order, and on the workers."""
    while len(tasks) > 1:
        tasks = [delayed(_add, pure=False)(*tasks[at : at + _AT_ONCE]) for at in range(0, len(tasks), _AT_ONCE)]
    return compute(tasks)[0]


def current_client() -> Any:
    scheduler = "distributed" in sys.modules and dask.base.get_scheduler()  # pyright: ignore[reportAttributeAccessIssue]
    return getattr(scheduler, "__self__", None)


def has_room_for(size: float) -> bool:
    """Whether so many bytes can stay in memory between passes."""
    if (client := current_client()) is None:
        return size <= _KEPT_LOCALLY
    limits = [each["memory_limit"] for each in client.scheduler_info(n_workers=-1)["workers"].values()]
    return size <= 0.4 * sum(each or 4 * _KEPT_LOCALLY for each in limits)  # workers begin to spill at 0.6


def kept(tasks: Sequence[Any]) -> list[Any]:
    """The same, computed once. A cluster computes again what a worker takes with it."""
    return list(dask.persist(*tasks))  # pyright: ignore[reportPrivateImportUsage]
