"""A thread per core, each computing in float64, with BLAS kept from starting threads of its own."""

import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

_pool = ThreadPoolExecutor(max(CORES, 8), thread_name_prefix="jaxmle")
_blas = functools.cache(lambda: ThreadpoolController().select(user_api="blas"))
_local = threading.local()
_blas_lock = threading.Lock()
_blas_limits: list[Any] = []


@contextmanager
def numerics() -> Iterator[None]:
    """float64 in this thread only, and on the CPU unless arrays are put elsewhere.

    NumPy stays quiet, since trial points overflow as a matter of course.
    """
    with (
        jax.enable_x64(True),
        jax.default_device("cpu"),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        np.errstate(all="ignore"),
    ):
        yield


def require_float64(is_on: bool) -> None:
    if not is_on:
        raise ValueError(
            "JAX is tracing these values in float32, which has already rounded them. "
            "Apply jit, vmap or grad inside `with jax.enable_x64(True):`."
        )


@contextmanager
def serial_blas() -> Iterator[None]:
    """The limit is process-wide, so the first call in sets it and the last one out restores it."""
    with _blas_lock:
        _blas_limits.append(_blas_limits[0] if _blas_limits else _blas().limit(limits=1))
    try:
        yield
    finally:
        with _blas_lock:
            limit = _blas_limits.pop()
            if not _blas_limits:
                limit.restore_original_limits()


@contextmanager
def one_thread() -> Iterator[None]:
    """For a task of a scheduler that deals out the cores itself."""
    before, _local.alone = getattr(_local, "alone", False), True
    try:
        yield
    finally:
        _local.alone = before


def _together[Result](work: Callable[[int, threading.Event], Result], workers: int) -> list[Result]:
    """Run `work` once per worker. The caller is one of them, so Ctrl-C lands at once and stops the rest."""
    stop = threading.Event()
    if getattr(_local, "alone", False):
        return [work(worker, stop) for worker in range(workers)]

    def run(worker: int) -> Result:
        try:
            with numerics():
                return work(worker, stop)
        except BaseException:
            stop.set()
            raise

    others = [_pool.submit(run, worker) for worker in range(1, workers)]
    try:
        return [run(0), *(future.result() for future in others)]
    finally:
        stop.set()
        wait(others)


def for_each[Item](task: Callable[[Item, int], None], items: Sequence[Item], workers: int = CORES) -> None:
    """Call `task(item, worker)` on every item; each worker takes the next one when it is free."""
    queue = iter(items)

    def work(worker: int, stop: threading.Event) -> None:
        for item in queue:
            if not stop.is_set():
                task(item, worker)

    _together(work, max(min(workers, len(items)), 1))


def in_spans(task: Callable[[slice], Any], count: int, row_numbers: int) -> None:
    """Call `task` on slices that cover `count` rows: on several threads if there is enough to share."""
    step = max((1 << 18) // max(row_numbers, 1), 1)
    if count <= step:
        task(slice(0, count))
    else:
        for_each(lambda start, _: task(slice(start, start + step)), range(0, count, step))


def filled(shape: tuple[int, ...], value: Any, dtype: Any = float) -> np.ndarray:
    """`np.full` on several threads: for a large array, touching new memory is most of the cost."""
    array = np.empty(shape, dtype)
    in_spans(lambda span: array[span].fill(value), len(array), array[:1].size)
    return array


def long_product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`left @ right` over many rows, while other threads run.

    NumPy holds Python's lock for a product of up to 500 entries, however long it takes, so this
    stacks enough partial products. `np.dot` lets go of the lock, but copies a column-major span.
    """
    entries, count = len(left) * right.shape[1], len(right)
    if entries > 500 or count <= 2048 or entries * count < 50_000:
        return left @ right
    pieces = 500 // entries + 1
    even = count - count % pieces
    stacked = left[:, :even].reshape(len(left), pieces, -1).swapaxes(0, 1)
    total = (stacked @ right[:even].reshape(pieces, -1, right.shape[1])).sum(axis=0)
    return total + left[:, even:] @ right[even:] if even < count else total


def add_up[Item](task: Callable[[Item], Sequence[Any]], items: Sequence[Item], workers: int = CORES) -> list[Any]:
    """Sum the tuples that `task` returns, always in the same order, so that results repeat exactly."""
    if len(items) == 1:
        return list(task(items[0]))
    workers = min(workers, len(items))

    def work(worker: int, stop: threading.Event) -> list[Any]:
        share = (task(item) for item in items[worker::workers] if not stop.is_set())
        return functools.reduce(_add, share, [])

    return functools.reduce(_add, _together(work, workers))


def _add(total: Sequence[Any], more: Sequence[Any]) -> list[Any]:
    return [a + b for a, b in zip(total, more, strict=True)] if total else list(more)
