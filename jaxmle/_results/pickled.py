"""Pickling that takes along users' lambdas and local functions, as plain pickle does not."""

import pickle
from collections.abc import Callable
from typing import Any

import cloudpickle

from .base import computing


def by_cloudpickle(make: Callable[..., Any], *arguments: Any) -> tuple[Any, tuple[bytes]]:
    """For `__reduce__`."""
    return _made, (cloudpickle.dumps((make, arguments)),)


@computing()
def _made(pickled: bytes) -> Any:
    make, arguments = pickle.loads(pickled)
    return make(*arguments)
