"""The Markdown table."""

import contextlib
import math
import os
import platform
import re
from importlib import metadata
from pathlib import Path

import jax
import numpy as np

from .measure import CORES

COLUMNS = ["id", "jaxmle", "first call", "extra memory (first call)", "peers", "ratio", "target", "verdict"]
LIBRARIES = "jaxmle jax numpy scipy pandas optax statsmodels scikit-learn glum iminuit numba lifelines"


def line(*cells):
    return "| " + " | ".join([*cells, *[""] * (len(COLUMNS) - len(cells))]) + " |"


def header():
    return line(*COLUMNS) + "\n" + line(*["---"] * len(COLUMNS))


def absent(name, reason):
    return line(name, *[""] * (len(COLUMNS) - 2), reason)


def duration(seconds):
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:,.2f} s"


def megabytes(size):
    return f"{size / 1e6:,.0f} MB"


def verdict(met):
    return "met" if met else "**missed**"


def peer_text(peer):
    seconds = "" if peer.seconds == math.inf else f" {'' if peer.agrees else '> '}{duration(peer.seconds)}"
    return f"{peer.name}{seconds} ({peer.remark})"


def against_peers(ours, target, peers):
    """The cells for peers, ratio, target and verdict."""
    text, goal = "<br>".join(map(peer_text, peers)), f"{target.ratio:g}×"
    fastest = min(peers, key=lambda peer: peer.seconds, default=None)
    if fastest is None or fastest.seconds == math.inf:
        return text, "", goal, "no peer agrees" if peers else "peers not run"
    ratio = fastest.seconds / ours.seconds
    unchecked = "" if any(peer.agrees for peer in peers) else ", but the answer is unchecked"
    return (text, f"{'' if fastest.agrees else '> '}{ratio:.2f}×", goal, verdict(ratio >= target.ratio) + unchecked)


def rows(name, workload, ours, peers_by_target):
    """One line per target; jaxmle's own figures are on the first."""
    judged = [against_peers(ours, *pair) for pair in zip(workload.targets, peers_by_target, strict=True)]
    converged = np.isfinite(ours.errors).all(axis=-1)
    if goal := workload.fits_per_second:
        rate = converged.size / ours.seconds
        judged.append(("", f"{rate:,.0f} fits/s", f"{goal:,.0f} fits/s", verdict(rate >= goal)))
    seconds, memory = duration(ours.seconds), ""
    if not converged.all():
        seconds += f" ({np.sum(~converged):,} of {converged.size:,} fits without errors)"
    if not math.isnan(ours.memory):
        memory = f"{megabytes(ours.memory)} ({megabytes(ours.first_memory)})"
        if limit := workload.memory_limit:
            judged.append(("", "", f"under {megabytes(limit)} extra", verdict(ours.memory < limit)))
    first, *others = judged
    lines = [line(name, seconds, duration(ours.first), memory, *first)]
    return "\n".join(lines + [line(name, "", "", "", *cells) for cells in others])


def machine():
    processor = platform.processor() or platform.machine()
    with contextlib.suppress(OSError, TypeError):
        processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    gigabytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9
    accelerators = "".join(f", {device.device_kind}" for device in jax.devices() if device.platform != "cpu")
    versions = [f"Python {platform.python_version()}"]
    for library in LIBRARIES.split():
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions.append(f"{library} {metadata.version(library)}")
    return f"{processor}, {CORES} cores, {gigabytes:.0f} GB{accelerators}; {', '.join(versions)}."
