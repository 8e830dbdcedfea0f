"""Sending packs of fits to threads or devices, and packing the slow ones again until all have ended."""

import functools
import math
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from .._likelihood.compiling import cpu, padded, remembered, tuned_jit
from .._likelihood.starts import default_start
from .._threads import CORES, for_each
from .device import FEEDERS, choose_devices
from .pack_solver import UNFINISHED, Saved, solve_pack, sum_pack
from .packing import Pack, Source, as_slice
from .settings import Settings
from .tiles import Shared

_CPU_PACK_NUMBERS = 1 << 17  # a pack's arrays stay in cache
_DEVICE_PACK_NUMBERS = 1 << 25
# The share of a pack that may be left unfinished. From a device, those fits must cross over twice more.
_LEFT_ON_THE_CPU, _LEFT_ON_A_DEVICE = 1 / 3, 1 / 200
_WORTH_A_GPU = 2e7  # rows

Ended = dict[int, tuple[np.ndarray, np.ndarray]]  # by how they ended: the fits, in order, and their flat states


class Dispatcher:
    """`given` holds the user's starts: one point, or one for each fit. `guess` picks among the start rule's."""

    def __init__(self, source: Source, settings: Settings, given: np.ndarray, guess: int) -> None:
        self._source, self._settings, self._given = source, settings, given
        problem, layout, transform = source.problem, source.problem.layout, source.transform
        homes = source.homes() if settings.device is None else []
        self._devices = homes or choose_devices(settings.device, source.rows > _WORTH_A_GPU)
        self._workers = FEEDERS * len(self._devices) or CORES + 1
        self._left = _LEFT_ON_A_DEVICE if self._devices else _LEFT_ON_THE_CPU
        per_row = 4 + problem.kernel.row_numbers
        for at, term in enumerate(layout.terms):
            per_row += term.components * (1 if source.common.designs[str(at)] else term.width)
        self.pack_rows = max((_device_numbers(self._devices) if self._devices else _CPU_PACK_NUMBERS) // per_row, 1)
        self.fits_at_once = self._workers * max(self.pack_rows * source.count // max(source.rows, 1), 1)
        levels, inverse = problem.levels(), None if transform is None else np.linalg.inv(transform)
        default = default_start(layout, levels)
        shared = Shared(
            problem.constants,
            layout.pinned,
            default,
            guess,
            levels,
            transform,
            inverse,
            getattr(problem.penalty, "constants", ()),
        )
        self._shared = [jax.device_put(shared, device) for device in self._devices or [cpu()]]
        self._rules = problem.rule_keys()
        self._fresh: dict[Any, Any] = {}
        self._compiled: set[Any] = set()
        self._compiling = threading.Lock()

    def run(
        self,
        fits: np.ndarray,
        saved: np.ndarray | None = None,
        *,
        forward: bool,
        record: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
        reshape: Callable[[np.ndarray, Pack], Pack] | None = None,
    ) -> Ended:
        """Solve from the start, or by Newton's method from the flat `saved` states.

        `record` gets fits and their results, and says which it is done with: those are not returned.
        """
        solver, found = self._jitted(solve_pack, forward, self._settings.optimizer if saved is None else None), {}

        def task(fits: np.ndarray, saved: Any, patient: bool, planned: Any, worker: int) -> None:
            places, shape = planned
            own, pack = fits[places], self._source.pack(fits[places], shape)
            pack, states = reshape(own, pack) if reshape else pack, None if saved is None else saved[places]
            results, states = self._call(solver, pack, shape, own, states, patient, worker % len(self._shared))
            kinds = results[:, 0]
            for kind in np.unique(kinds[~record(own, results)] if record else kinds):
                slots = np.flatnonzero(kinds == kind)
                found.setdefault(int(kind), []).append((own[slots], self._fetched(states, slots)))

        while len(fits):
            packs = self._source.plan(fits, self.pack_rows, self._settings.optimizer is not None)
            for_each(functools.partial(task, fits, saved, len(packs) <= self._workers), packs, self._workers)
            fits, saved = in_order(found.pop(UNFINISHED, [(fits[:0], fits[:0])]))
        return {kind: in_order(pieces) for kind, pieces in found.items()}

    def sums(
        self, what: str, fits: np.ndarray, points: np.ndarray, reshape: Any = None, forward: bool = False
    ) -> list[np.ndarray]:
        """As `sum_pack`, for fits that may repeat."""
        compiled, size = self._jitted(sum_pack, forward, what), points.shape[1]
        found = [np.empty((len(fits), *(size,) * rank)) for rank in range(3)]

        def task(planned: Any, worker: int) -> None:
            places, shape = planned
            pack = self._source.pack(fits[places], shape)
            inputs = reshape(fits[places], pack) if reshape else pack, padded(points[places], _slots_of(shape))
            for whole, own in zip(
                found, self._on_worker(compiled, shape, worker % len(self._shared), *inputs), strict=True
            ):
                whole[places] = np.asarray(own)[: len(places)]

        for_each(task, self._source.plan(fits, self.pack_rows, False), self._workers)
        return found

    def _fetched(self, states: Any, slots: np.ndarray) -> np.ndarray:
        if not self._devices:
            return np.asarray(states)[slots]
        size = min(max(8 ** math.ceil(math.log(len(slots), 8)), 512), len(states))  # few sizes, so that few compile
        return np.asarray(_take(states, padded(slots, size)))[: len(slots)]

    def _jitted(self, function: Any, forward: bool, option: Any) -> Any:
        problem, layout, common = self._source.problem, self._source.problem.layout, self._source.common
        kernel = problem.kernel.variant(forward=True) if forward else problem.kernel
        parts = tuple((each.space, each.shape, each.is_constant, each.varies, each.is_linked) for each in layout.parts)
        shape = parts, layout.terms, layout.free.tobytes(), str(common), problem.recipe.missing, problem.model.infinite
        bare = problem.without_rows().replace(kernel=kernel)
        key = function, kernel, self._rules, option, shape, getattr(problem.penalty, "key", problem.penalty)
        return remembered(key, lambda: tuned_jit(functools.partial(function, bare, common, option)))

    def _call(self, solver: Any, pack: Pack, shape: Any, fits: np.ndarray, saved: Any, patient: bool, at: int) -> Any:
        slots = _slots_of(shape)
        fresh, given = self._fresh.get((slots, at)) or self._fresh.setdefault((slots, at), self._at_start(slots, at))
        saved = fresh if saved is None else padded(saved, slots)
        given = given if self._given.ndim == 1 else padded(self._given[as_slice(fits)], slots)
        counts = np.array([len(fits), 0.0 if patient else self._left])
        results, states = self._on_worker(solver, shape, at, pack, saved, given, counts)
        return np.asarray(results)[: len(fits)], states

    def _on_worker(self, solver: Any, shape: Any, at: int, *inputs: Any) -> Any:
        kernel = self._source.problem.kernel
        inputs = jax.device_put(inputs, self._devices[at]) if self._devices else jax.tree.map(np.asarray, inputs)
        if (solver, shape, at) in self._compiled:
            return kernel.run(solver, *inputs, self._shared[at])
        with self._compiling:  # the first thread compiles, and the others wait rather than do the same
            found = kernel.run(solver, *inputs, self._shared[at])
            self._compiled.add((solver, shape, at))
            return found

    def _at_start(self, slots: int, at: int) -> Any:
        """The state and the given start that every first pack shares, kept on its device."""
        layout = self._source.problem.layout
        fresh = Saved.at(np.zeros((len(layout.free), 1)), self._settings.limit, resumed=False).flat()
        arrays = padded(fresh, slots), padded(self._given.reshape(-1, layout.size)[:1], slots)
        return jax.device_put(arrays, self._devices[at]) if self._devices else arrays


@jax.jit
def _take(states: Any, slots: Any) -> Any:
    return states[slots]


def _slots_of(shape: Any) -> int:
    return shape if isinstance(shape, int) else shape[0]


def in_order(pieces: Any) -> tuple[np.ndarray, np.ndarray]:
    fits, states = map(np.concatenate, zip(*pieces, strict=True))
    order = np.argsort(fits)
    return fits[order], states[order]


def _device_numbers(devices: list[Any]) -> int:
    """Room for every feeder's pack and their intermediates in the smallest device's free memory."""
    stats = [device.memory_stats() for device in devices]
    free = [each["bytes_limit"] - each["bytes_in_use"] for each in stats if each and "bytes_limit" in each]
    return min(_DEVICE_PACK_NUMBERS, min(free) // (128 * FEEDERS)) if free else 8 * _CPU_PACK_NUMBERS
