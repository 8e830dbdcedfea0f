"""Timing jaxmle, and each peer at the loosest tolerance at which it agrees."""

import contextlib
import copy
import ctypes
import gc
import io
import math
import os
import re
import signal
import sys
import time
import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import jaxmle

AGREEMENT = 1e-3  # standard errors
AGREEING_SHARE = 0.99  # of many fits, so that a few failures do not put a peer out
LADDER = [10.0**-digits for digits in range(15)]
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
PAUSE = 0.2  # seconds for idle BLAS and OpenMP threads to stop spinning


class OverBudget(BaseException):
    """Not an Exception, which a peer might catch."""


@dataclass
class Timing:
    seconds: float
    first: float
    memory: float
    first_memory: float
    estimates: np.ndarray
    errors: np.ndarray


@dataclass
class PeerTiming:
    name: str
    seconds: float
    agrees: bool  # if not, finite `seconds` are a lower bound
    remark: str


@contextlib.contextmanager
def time_limit(seconds):
    def stop(*_):
        raise OverBudget

    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def timed(call, data, limit=0):
    fresh = copy.deepcopy(data)
    with time_limit(limit):
        start = time.perf_counter()
        result = call(**fresh)
        return time.perf_counter() - start, result


def best_time(call, data, calls=3):
    """The best of at least that many calls, and of up to 50 if they fit in 0.2 s."""
    times = []
    while len(times) < calls or (sum(times) < 0.2 and len(times) < 50):
        times.append(timed(call, data)[0])
    return min(times)


def resident(field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def watched(call, data):
    """One call's seconds, its result, and the most resident bytes it added (NaN except on Linux)."""
    if sys.platform != "linux":
        return *timed(call, data), math.nan
    fresh = copy.deepcopy(data)
    gc.collect()
    # Memory that was freed but kept would be used again unseen.
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
    Path("/proc/self/clear_refs").write_text("5")
    before, start = resident("VmRSS"), time.perf_counter()
    result = call(**fresh)
    return time.perf_counter() - start, result, max(0, resident("VmHWM") - before)


def time_jaxmle(workload):
    time.sleep(PAUSE)
    jaxmle.list_models()  # importing is no part of a first call
    fit, data = workload.fit, workload.data
    first, _, first_memory = watched(fit, workload.first_data or data)
    seconds = timed(fit, data)[0] if workload.first_data else best_time(fit, data)
    _, result, memory = watched(fit, data)
    if not workload.in_process:
        memory = first_memory = math.nan
    return Timing(seconds, first, memory, first_memory, *workload.answer(result))


def disagreement(theirs, estimates, errors):
    """The largest gap in standard errors, over the fits for which jaxmle gives errors."""
    width = np.shape(theirs)[-1]
    gaps = np.abs(theirs - estimates[..., :width]) / errors[..., :width]
    worst = np.nan_to_num(gaps, nan=np.inf).max(axis=-1)[np.isfinite(errors).all(axis=-1)]
    return np.quantile(worst, AGREEING_SHARE, method="higher") if worst.size else math.inf


def loosest_tolerance(peer, data, estimates, errors, limit):
    """The tolerance and its seconds, or else None, a lower bound on the seconds (or infinity), and why.

    Bisects the ladder. A call that fails or runs out of time sends the search to looser tolerances.
    """
    found, late, reason, ladder = None, False, "", LADDER
    while ladder:
        middle = len(ladder) // 2
        tol, looser, tighter = ladder[middle], ladder[:middle], ladder[middle + 1 :]
        try:
            seconds, theirs = timed(partial(peer.fit, tol), data, limit)
        except OverBudget:
            late, ladder = True, looser
        except Exception as error:
            reason, ladder = f"raises {type(error).__name__}", looser
        else:
            gap = disagreement(theirs, estimates, errors)
            found, ladder = ((tol, seconds, ""), looser) if gap <= AGREEMENT else (found, tighter)
            reason = f"disagrees by {gap:.2g} standard errors"
    if found:
        return found
    return (None, limit, "dropped: over its time budget") if late else (None, math.inf, f"not counted: {reason}")


def time_peer(peer, workload, ours, limit):
    """A peer is timed with one BLAS thread too, since rival thread pools can slow it severalfold."""
    data, fits = peer.sample(**workload.data) if peer.sample else (workload.data, ...)
    estimates, errors = ours.estimates[fits], ours.errors[fits]
    factor = len(ours.estimates) / len(estimates)
    if peer.compiles:
        timed(partial(peer.fit, LADDER[0]), data)
    time.sleep(PAUSE)
    with threadpool_limits(1, "blas"):
        tol, seconds, remark = loosest_tolerance(peer, data, estimates, errors, limit)
        if tol is None:
            return PeerTiming(peer.name, seconds * factor, False, remark)
        serial = min(seconds, best_time(partial(peer.fit, tol), data, calls=1))
    threaded = best_time(partial(peer.fit, tol), data, calls=2)
    remark = f"tol {tol:.0e}" + (f", scaled from {len(estimates):,} fits" if factor > 1 else "")
    return PeerTiming(peer.name, min(serial, threaded) * factor, True, remark)


def time_peers(target, workload, ours, budget):
    """A call may take long enough to settle the target, but stops once more threads could not make it win."""
    limit, timings = max(budget, 2 * target.ratio * ours.seconds), []
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        peers = target.peers()
        warnings.simplefilter("ignore")  # after the imports, some of which turn warnings on
        for peer in peers:
            timings.append(time_peer(peer, workload, ours, limit))
            if timings[-1].agrees:
                limit = min(limit, CORES * timings[-1].seconds + 0.2)
    return timings
