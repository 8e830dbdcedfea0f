"""Compiling seldom: keeping what was compiled, and calling it on blocks of one size."""

import functools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np

_KEPT = 128
_kept: OrderedDict[Hashable, Any] = OrderedDict()
_lock = threading.RLock()


def remembered[Kept](key: Hashable, make: Callable[[], Kept]) -> Kept:
    """`make()`, once per key. Only the latest are kept, so a long session does not grow."""
    with _lock:
        if key not in _kept:
            _kept[key] = make()
            if len(_kept) > _KEPT:
                _kept.popitem(last=False)
        _kept.move_to_end(key)
        return _kept[key]


def tuned_jit(function: Callable[..., Any]) -> Any:
    """`jax.jit` for the sums over rows. It cannot be called inside another jit."""
    return jax.jit(function, compiler_options=_tuned_options())


@functools.cache
def _tuned_options() -> dict[str, Any]:
    # XLA hands sums, with the arithmetic before them, to a library that is slower on blocks as small as ours.
    # Do not add `xla_cpu_prefer_vector_width=512`: it makes arctan wrong on jax 0.10.2.
    options: dict[str, Any] = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}
    try:
        jax.jit(lambda: None).lower().compile(options)
    except jax.errors.JaxRuntimeError:  # the option is experimental, so a later jax may not know it
        return {}
    return options


@functools.cache
def cpu() -> Any:
    return jax.devices("cpu")[0]


def padded(array: Any, size: int) -> Any:
    """Lengthened with copies of its last row: any other filler could make a derivative NaN."""
    if len(array) == size:
        return array
    full = np.empty((size, *array.shape[1:]), array.dtype)
    full[: len(array)], full[len(array) :] = array, array[-1]
    return full


def in_blocks(function: Callable[..., Any], arrays: Any, count: int, size: int) -> Any:
    """`function` of a pytree of rows, called on blocks of one `size`, so that no row count compiles anew."""
    results = [
        function(jax.tree.map(lambda array, at=start: padded(array[at : at + size], size), arrays))
        for start in range(0, count, size)
    ]
    return jax.tree.map(lambda *blocks: np.concatenate(blocks)[:count], *results)
