"""What a workload is made of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

import jaxmle


class Skipped(Exception):
    """The workload cannot run here; the message says why."""


@dataclass(frozen=True)
class Options:
    scale: float = 1.0
    seed: int = 0
    order: str = "shuffled"
    peers: bool = True
    budget: float = 4.0
    gpu_on_cpu: bool = False

    def rng(self):
        return np.random.default_rng(self.seed)

    def scaled(self, count):
        return max(1, round(count * self.scale))

    def arranged(self, key, **arrays):
        """The arrays, with their rows sorted by `key` if asked. Rows lie along the last axis of `key`."""
        if self.order != "sorted":
            return arrays
        *fits, _ = np.indices(key.shape, sparse=True)
        rows = (*fits, np.argsort(key, kind="stable"))
        return {name: array[rows] for name, array in arrays.items()}

    def gpu(self):
        try:
            return jax.devices("cpu" if self.gpu_on_cpu else "gpu")[0]
        except RuntimeError:
            raise Skipped("JAX finds no GPU") from None


@dataclass(frozen=True)
class Peer:
    """`fit(tol, **data)` returns estimates in jaxmle's order, and may leave out the last parameters."""

    name: str
    fit: Callable[..., Any]
    compiles: bool = False
    # For a loop: takes the data, and returns those of some fits and the positions of these fits.
    sample: Callable[..., tuple[dict, np.ndarray]] | None = None


@dataclass(frozen=True)
class Target:
    """`peers` is a function so that their packages are imported only after jaxmle has been timed."""

    ratio: float
    peers: Callable[[], Sequence[Peer]]


def flat_answer(result, names=None):
    """Estimates and errors with parameters along the last axis. Unconverged fits get no errors."""
    converged = np.asarray(result.status) == "converged"
    estimates, errors = (
        np.concatenate([np.reshape(part[name], (*converged.shape, -1)) for name in names or part], axis=-1)
        for part in (result.params, result.se)
    )
    return estimates, np.where(converged[..., None], errors, np.nan)


@dataclass(frozen=True)
class Workload:
    """`fit(**data)` is the timed jaxmle call, and `answer` reads estimates and errors from its result."""

    data: dict
    fit: Callable[..., Any]
    targets: Sequence[Target] = ()
    answer: Callable[[Any], tuple[np.ndarray, np.ndarray]] = flat_answer
    # Other data for the first call. `data` is then timed just once, while it is still new.
    first_data: dict | None = None
    memory_limit: float | None = None
    fits_per_second: float | None = None
    in_process: bool = True


def exported(name):
    if not hasattr(jaxmle, name):
        raise Skipped(f"jaxmle has no `{name}`")
    return getattr(jaxmle, name)


def registered(name):
    if name not in jaxmle.list_models():
        raise Skipped(f"jaxmle has no model `{name}`")
    return name
