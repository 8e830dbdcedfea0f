"""Many fits: packs go to threads or devices, slow fits are packed again, and doubtful ones are judged."""

import functools
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from .._data.design import Design, ill_conditioned, whitening
from .._inference.estimates import estimates, sandwich_filling
from .._likelihood.compiling import cpu, padded, remembered
from .._likelihood.problem import joint_transform
from .._likelihood.starts import default_start
from .._solver.outcome import Cause, Summit, Verdict
from .._solver.verdict import Kinds, settle
from .._threads import CORES, for_each
from . import pack_solver
from .device import choose_devices
from .host import score_products
from .outcomes import Outcomes
from .pack_solver import Saved, Shared, solve_pack
from .packing import Pack, Source
from .progress import Progress
from .rebasing import mixable, nearly_collinear
from .settings import Settings
from .single import PERHAPS_KINKED, solve

_CPU_PACK_NUMBERS = 1 << 18  # a pack's arrays stay in cache
_DEVICE_PACK_NUMBERS = 1 << 25
_CHUNK_NUMBERS = 1 << 22  # of solver state held at once
_WORTH_A_GPU = 2e7  # rows


def solve_many(source: Source, settings: Settings, given: np.ndarray, guess: int) -> Outcomes:
    """`given` holds the user's starts: one point, or one for each fit. `guess` picks among the start rule's."""
    layout, count = source.problem.layout, source.count
    layout.require_freedom()
    outcomes = Outcomes.empty(count, len(layout.entry_names))
    with Progress("fits", count, settings.progress) as progress:
        batch = _Batch(source, settings, given, guess, outcomes, progress)
        chunk = max(_CHUNK_NUMBERS // (2 * layout.size**2 + 8 * layout.size), 8 * batch.fits_at_once)
        for start in range(0, count, chunk):
            batch.solve(np.arange(start, min(start + chunk, count)))
    return outcomes


class _Batch:
    def __init__(
        self, source: Source, settings: Settings, given: np.ndarray, guess: int, outcomes: Outcomes, progress: Progress
    ) -> None:
        self.source, self.problem, self.layout = source, source.problem, source.problem.layout
        self.settings, self.given, self.outcomes, self.progress = settings, given, outcomes, progress
        homes = source.homes() if settings.device is None else []
        self.devices = homes or choose_devices(settings.device, source.rows > _WORTH_A_GPU)
        # Two threads to a device: one pack crosses over while the other is solved.
        self.workers = 2 * len(self.devices) or CORES + 1
        per_row = 4 + sum(term.components * term.width for term in self.layout.terms) + self.problem.kernel.row_numbers
        self.pack_rows = max((_device_numbers(self.devices) if self.devices else _CPU_PACK_NUMBERS) // per_row, 1)
        self.fits_at_once = self.workers * max(self.pack_rows * source.count // max(source.rows, 1), 1)
        levels, transform = self.problem.levels(), source.transform
        inverse = None if transform is None else np.linalg.inv(transform)
        shared = Shared(
            self.problem.constants,
            self.layout.pinned,
            default_start(self.layout, levels),
            guess,
            levels,
            transform,
            inverse,
        )
        self._shared = [jax.device_put(shared, device) for device in self.devices or [cpu()]]
        self._fresh = functools.cache(self._fresh_start)
        self._compiling = threading.Lock()
        self._shapes: set[Any] = set()

    def solve(self, fits: np.ndarray, forward: bool = False) -> None:
        left = self.run(fits, None, forward=forward, records=True)
        if (doubtful := left.get(pack_solver.DOUBTFUL)) is not None:
            self.judge(*doubtful, forward)
        unstarted = [left[kind][0] for kind in (pack_solver.BAD_GRADIENT, pack_solver.BAD_START) if kind in left]
        if pack_solver.BAD_GRADIENT in left and not forward:
            self.solve(unstarted.pop(0), forward=True)
        for fit in (fit for each in unstarted for fit in each):
            self.alone(int(fit))

    def run(
        self,
        fits: np.ndarray,
        saved: np.ndarray | None,
        *,
        forward: bool,
        records: bool = False,
        reshape: Any = None,
    ) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """Solve from the flat `saved` states, or from the start. Returns fits and their states by how they
        ended; with `records`, those that are certain or have bad data go to the outcomes instead.
        """
        optimizer = self.settings.optimizer if records else None
        solver, found = self._solver(forward, optimizer), {}
        while len(fits):
            packs = self.source.plan(fits, self.pack_rows, self.settings.optimizer is not None)
            patient = len(packs) <= self.workers

            def task(planned: Any, worker: int, fits: Any = fits, saved: Any = saved, patient: bool = patient) -> None:
                places, shape = planned
                own = fits[places]
                pack = self.source.pack(own, shape)
                pack = reshape(own, pack) if reshape else pack
                results, states = self._call(
                    solver, pack, shape, own, None if saved is None else saved[places], patient, worker
                )
                kinds = results[:, 0]
                if records:
                    self._record(own, results)
                settled = (kinds == pack_solver.CERTAIN) | (kinds == pack_solver.BAD_DATA) if records else kinds < 0
                for kind in np.unique(kinds[~settled]):
                    slots = np.flatnonzero(kinds == kind)
                    rows = (
                        states[padded(slots, 1 << (len(slots) - 1).bit_length())]
                        if self.devices
                        else np.asarray(states)[slots]
                    )
                    found.setdefault(int(kind), []).append((own[slots], np.asarray(rows)[: len(slots)]))

            for_each(task, packs, self.workers)
            fits, saved = _in_order(found.pop(pack_solver.UNFINISHED, [(fits[:0], fits[:0])]))
        return {kind: _in_order(pieces) for kind, pieces in found.items()}

    def _solver(self, forward: bool, optimizer: Any) -> Any:
        problem, layout, common = self.problem, self.layout, self.source.common
        kernel = problem.kernel.variant(forward=True) if forward else problem.kernel
        rules = problem.rule_keys()
        parts = tuple(
            (part.space, part.shape, part.is_constant, part.varies, part.columns is None) for part in layout.parts
        )
        key = (
            "pack",
            kernel,
            rules,
            parts,
            layout.terms,
            layout.free.tobytes(),
            str(common),
            problem.recipe.missing,
            optimizer,
        )
        bare = problem.without_rows().replace(kernel=kernel)
        return remembered(key, lambda: jax.jit(functools.partial(solve_pack, bare, common, optimizer)))

    def _call(
        self, solver: Any, pack: Pack, shape: Any, fits: np.ndarray, saved: Any, patient: bool, worker: int
    ) -> Any:
        slots, at = shape if isinstance(shape, int) else shape[0], worker % len(self._shared)
        fresh, given = self._fresh(slots, at)
        inputs = (
            pack,
            fresh if saved is None else padded(saved, slots),
            given if self.given.ndim == 1 else padded(self.given[fits], slots),
            np.array([len(fits), not patient]),
        )
        if self.devices:
            inputs = jax.device_put(inputs, self.devices[at])
        # The first thread compiles a new shape, and the others wait for it rather than do the same.
        if (solver, shape, at) not in self._shapes:
            with self._compiling:
                results, states = self.problem.kernel.run(solver, *inputs, self._shared[at])
                self._shapes.add((solver, shape, at))
        else:
            results, states = self.problem.kernel.run(solver, *inputs, self._shared[at])
        return np.asarray(results)[: len(fits)], states

    def _fresh_start(self, slots: int, at: int) -> Any:
        points = np.zeros((len(self.layout.free), 1))
        fresh = Saved.at(points, points > 0, self.settings.limit, resumed=False).flat()
        arrays = padded(fresh, slots), padded(self.given.reshape(-1, self.layout.size)[:1], slots)
        return jax.device_put(arrays, self.devices[at]) if self.devices else arrays

    def _record(self, fits: np.ndarray, results: np.ndarray) -> None:
        outcomes, kinds, entries = self.outcomes, results[:, 0], self.outcomes.values.shape[1]
        outcomes.nobs[fits] = np.where(kinds == pack_solver.BAD_DATA, np.nan, results[:, 2])
        self.progress.advance(int(np.count_nonzero((kinds == pack_solver.CERTAIN) | (kinds == pack_solver.BAD_DATA))))
        fits, results = fits[kinds == pack_solver.CERTAIN], results[kinds == pack_solver.CERTAIN]
        outcomes.cause[fits], outcomes.loglik[fits], outcomes.steps[fits] = (
            Cause.MAXIMUM,
            results[:, 1],
            results[:, 3],
        )
        outcomes.values[fits], outcomes.errors[fits] = results[:, 4 : 4 + entries], results[:, 4 + entries :]

    def judge(self, fits: np.ndarray, flat: np.ndarray, forward: bool) -> None:
        """Fits with an ill-conditioned design of their own start again on a whitened one."""
        size = len(self.layout.free)
        ill, by_term = self._whitenings(fits)
        if not ill.all():
            self._settle(fits[~ill], flat[~ill], self.source.transform, functools.partial(self.run, forward=forward))
        if not ill.any():
            return
        fits, start = fits[ill], Saved.of(flat[ill], size).start.T
        own = joint_transform(self.layout, [None if each is None else each[0] for each in by_term])
        assert own is not None
        start = np.linalg.solve(own, self.layout.expand(start)[..., None])[:, self.layout.free, 0].T

        def reshape(some: np.ndarray, pack: Pack) -> Pack:
            places = _tile_fits(np.searchsorted(fits, some), pack)
            designs = dict(pack.arrays.designs)
            for term, found in enumerate(by_term):
                if found is not None:
                    designs[str(term)] = self._dense(pack, term) @ (found[0] * ~found[1][:, None])[places]
            return pack._replace(arrays=pack.arrays._replace(designs=designs))

        run = functools.partial(self.run, forward=forward, reshape=reshape)
        if self.settings.optimizer is None:
            flat = _states(run(fits, Saved.at(start, start > np.inf, self.settings.limit).flat()))
        else:  # the user's optimizer has had its turn, so only the coordinates change
            ended = Saved.of(flat[ill], size)
            point = np.linalg.solve(own, self.layout.expand(ended.state.point.T)[..., None])[:, self.layout.free, 0].T
            there = Saved.of(_states(run(fits, Saved.at(point, point > np.inf, 0).flat())), size)
            flat = there._replace(
                start=start, state=there.state._replace(steps=ended.state.steps, done=ended.state.done)
            ).flat()
        self._settle(fits, flat, own if self.source.transform is None else self.source.transform @ own, run)

    def _dense(self, pack: Pack, term: int) -> np.ndarray:
        matrix = np.asarray(pack.arrays.designs[str(term)])
        return Design(matrix, matrix.shape[-1] < self.layout.terms[term].width).dense()

    def _whitenings(self, fits: np.ndarray) -> tuple[np.ndarray, list[Any]]:
        """Which fits need it, and for those each term's transform and null columns, or None."""

        def gram_of(some: np.ndarray, term: int, transform: np.ndarray) -> np.ndarray:
            gram = np.zeros((len(some), transform.shape[-1], transform.shape[-1]))

            def task(planned: Any, _: int) -> None:
                pack = self.source.pack(some[planned[0]], planned[1])
                places, dense = _tile_fits(planned[0], pack), self._dense(pack, term)
                lengths = (
                    np.where(np.arange(len(dense)) < len(planned[0]), dense.shape[1], 0)
                    if pack.lengths is None
                    else pack.lengths
                )
                used = (np.arange(dense.shape[1]) < lengths[:, None]) & np.isfinite(dense).all(axis=2)
                dense = np.where(used[..., None], dense, 0.0) @ (
                    transform if transform.ndim == 2 else transform[places]
                )
                np.add.at(gram, places, dense.mT @ dense)

            for_each(task, self.source.plan(some, self.pack_rows, False))
            return gram

        terms = [
            at
            for at, term in enumerate(self.layout.terms)
            if term.width > 1 and not self.source.common.designs[str(at)]
        ]
        ill = np.zeros(len(fits), bool)
        by_term: list[Any] = [None] * len(self.layout.terms)
        for term in terms:
            ill |= ill_conditioned(
                gram_of(fits, term, np.eye(self.layout.terms[term].width)), self.problem.loose_columns(term)
            )
        for term in terms if ill.any() else ():
            by_term[term] = whitening(functools.partial(gram_of, fits[ill], term), self.problem.loose_columns(term))
        return ill, by_term

    def _settle(self, fits: np.ndarray, flat: np.ndarray, transform: Any, run: Callable[..., Any]) -> None:
        size = len(self.layout.free)

        def go(which: np.ndarray, points: np.ndarray, held: np.ndarray, limit: Any) -> Saved:
            self.progress.advance(0)
            return Saved.of(_states(run(fits[which], Saved.at(points.T, held.T, limit).flat())), size)

        def evaluate(which: np.ndarray, points: np.ndarray, _: Any) -> list[np.ndarray]:
            found = Summit.of(go(which, points, points > np.inf, 0).state)
            failed = np.where(np.isinf(found.value), np.nan, 0.0)
            return [(each.T + failed).T for each in found[1:4]]

        def climb(which: np.ndarray, starts: np.ndarray, held: np.ndarray, steps: np.ndarray) -> Summit:
            found = Summit.of(go(which, starts, held, np.maximum(self.settings.limit - steps, 0)).state)
            return found._replace(steps=found.steps + steps)

        ended, kinds = Saved.of(flat, size), Kinds(self.layout.unitless, self.problem.coefficients)
        verdict = settle(
            evaluate,
            climb if self.settings.optimizer is None else None,
            Summit.of(ended.state),
            ended.start.T,
            kinds,
        )
        products = None
        if self.problem.rows.sampling is not None:
            point = verdict.summit.point
            products = go(np.arange(len(fits)), point, point > np.inf, 0).products.T
        self._keep(fits, verdict, transform, ended.weight, products)
        # What `fit` does about kinks and nearly collinear parameters, it does for these fits one at a time.
        rescued = np.isin(verdict.cause, PERHAPS_KINKED)
        if mixable(self.problem).sum() > 1:
            rescued |= nearly_collinear(self.problem, evaluate(np.arange(len(fits)), ended.start.T, "hessian")[2])
        rescued &= self.settings.optimizer is None and self.settings.limit > 10
        self.progress.advance(int((~rescued).sum()))
        for fit in fits[rescued]:
            self.alone(int(fit))

    def _keep(self, fits: np.ndarray, verdict: Verdict, transform: Any, weight: np.ndarray, products: Any) -> None:
        outcomes, found, weights = (
            self.outcomes,
            estimates(self.layout, verdict, transform),
            weight[:, None, None],
        )
        filled = (
            found.spread / weights
            if products is None
            else found.spread @ sandwich_filling(verdict.root, products, weights)
        )
        outcomes.values[fits], outcomes.errors[fits] = (
            found.values,
            np.sqrt((found.spread * filled).sum(axis=-1)),
        )
        outcomes.loglik[fits] = np.where(verdict.cause == Cause.UNBOUNDED, np.inf, -weight * verdict.summit.value)
        outcomes.cause[fits], outcomes.steps[fits] = verdict.cause, verdict.summit.steps
        outcomes.judged.append((fits, found._replace(spread=found.spread[..., :0].copy())))

    def alone(self, fit: int) -> None:
        """As `fit` would, which can search for a finite start, round off kinks and change the basis."""
        given = self.given if self.given.ndim == 1 else self.given[fit]
        self.progress.advance()
        try:
            solved = solve(
                self.source.single(fit), replace(self.settings, progress=False, device="cpu", starts=None), given
            )
        except ValueError:
            self.outcomes.nobs[fit] = np.nan
            return
        problem = solved.problem
        products = None if problem.rows.sampling is None else score_products(solved)[1][None]
        self._keep(np.array([fit]), solved.verdict, problem.transform, np.array([problem.total_weight]), products)


def _device_numbers(devices: list[Any]) -> int:
    """Room for two packs and their intermediates in the smallest device's free memory."""
    stats = [device.memory_stats() for device in devices]
    free = [(each["bytes_limit"] - each["bytes_in_use"]) // 256 for each in stats if each and "bytes_limit" in each]
    return min([_DEVICE_PACK_NUMBERS, *free]) if free else 4 * _CPU_PACK_NUMBERS


def _tile_fits(places: np.ndarray, pack: Pack) -> np.ndarray:
    """For each tile, the entry of `places` that belongs to its fit."""
    tiles = max(len(each) for each in pack.arrays.designs.values() if each.ndim == 3)
    return places.take(np.arange(tiles) if pack.owner is None else pack.owner, mode="clip")


def _in_order(pieces: Any) -> tuple[np.ndarray, np.ndarray]:
    fits, states = map(np.concatenate, zip(*pieces, strict=True))
    order = np.argsort(fits)
    return fits[order], states[order]


def _states(by_kind: dict[int, tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    return _in_order(by_kind.values())[1]
