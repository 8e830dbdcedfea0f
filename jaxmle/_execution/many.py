"""Many fits from one start each: most are certified in their pack, and the doubtful ones are judged together."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from .._inference.estimates import estimates, standard_errors
from .._solver.outcome import Cause, Summit, Verdict
from .._solver.verdict import settle
from .bad_start import refuse_counted_padding
from .dispatch import Dispatcher, Ended, in_order
from .many_groups import buckets_of
from .outcomes import Outcomes
from .own_designs import OwnDesigns
from .pack_solver import BAD_DATA, BAD_GRADIENT, BAD_START, CERTAIN, DOUBTFUL, Saved
from .packing import Source, as_slice
from .progress import Progress
from .rebasing import foldable, mixable, nearly_collinear
from .row_scores import score_products
from .run import kinds_of
from .settings import Settings
from .single import PERHAPS_KINKED, solve

_CHUNK_NUMBERS = 1 << 22  # of solver state held at once


def solve_many(source: Source, settings: Settings, given: np.ndarray, guess: int) -> Outcomes:
    """`given` and `guess` are those of `Dispatcher`."""
    source.problem.layout.require_freedom()
    with Progress("fits", source.count, settings.progress) as progress:
        solver = _in_packs if source.problem.model.grouping is None or source.problem.block_limit else _in_buckets
        solver = _one_by_one if source.problem.layout.is_large or settings.batch_size else solver
        outcomes = solver(source, settings, given, guess, progress)
    outcomes.consolidate()
    return outcomes


def _one_by_one(source: Source, settings: Settings, given: np.ndarray, guess: int, progress: Progress) -> Outcomes:
    batch = _Batch(source, settings, given, guess, progress)
    for fit in range(source.count):
        batch.alone(fit)
    return batch.outcomes


def _in_packs(source: Source, settings: Settings, given: np.ndarray, guess: int, progress: Progress) -> Outcomes:
    size, batch = source.problem.layout.size, _Batch(source, settings, given, guess, progress)
    chunk = max(_CHUNK_NUMBERS // (2 * size**2 + 8 * size), 8 * batch.dispatcher.fits_at_once)
    for start in range(0, source.count, chunk):
        batch.solve(np.arange(start, min(start + chunk, source.count)))
    return batch.outcomes


def _in_buckets(source: Any, settings: Settings, given: np.ndarray, guess: int, progress: Progress) -> Outcomes:
    problem, count = source.problem, source.count
    starts = np.array(np.broadcast_to(given, (count, problem.layout.size)))
    if problem.model.start is None:
        starts = np.where(np.isnan(starts), problem.starts(np.full(problem.layout.size, np.nan))[0][0], starts)
    for fit in np.flatnonzero(np.isnan(starts).any(axis=1) & (source.groups.sizes > 0)).tolist():
        points = source.single(fit).starts(starts[fit])[0]
        starts[fit] = points[min(guess, len(points) - 1)]
    whole, left = _Batch(source, settings, starts, guess, progress), source.groups.sizes > 0
    for bucket in buckets_of(source):
        refuse_counted_padding(bucket.problem, starts[bucket.fits[0]])
        whole.outcomes.insert(bucket.fits, _in_packs(bucket, settings, starts[bucket.fits], 0, progress))
        left[bucket.fits] = False
    for fit in np.flatnonzero(left).tolist():
        whole.alone(fit)
    rows = problem.rows
    nobs = np.bincount(source.groups.places[rows.position(np.arange(rows.count))] + 1, rows.frequencies, count + 1)[1:]
    whole.outcomes.nobs[:] = np.where(whole.outcomes.cause == Cause.INVALID, np.nan, nobs)
    return whole.outcomes


class _Batch:
    def __init__(self, source: Source, settings: Settings, given: np.ndarray, guess: int, progress: Progress) -> None:
        self.source, self.problem, self.layout = source, source.problem, source.problem.layout
        self.settings, self.given, self.progress = settings, given, progress
        self.outcomes, self._guess = Outcomes.empty(source.count, len(self.layout.entry_names)), guess

    @functools.cached_property
    def dispatcher(self) -> Dispatcher:
        return Dispatcher(self.source, self.settings, self.given, self._guess)

    def solve(self, fits: np.ndarray, forward: bool = False) -> None:
        left = self.dispatcher.run(fits, forward=forward, record=self._record)
        if DOUBTFUL in left:
            self._judge(*left[DOUBTFUL], forward=forward)
        if BAD_GRADIENT in left and not forward:
            self.solve(left.pop(BAD_GRADIENT)[0], forward=True)
        for fit in (fit for kind in (BAD_GRADIENT, BAD_START) if kind in left for fit in left[kind][0]):
            self.alone(int(fit))

    def _record(self, fits: np.ndarray, results: np.ndarray) -> np.ndarray:
        outcomes, certain, bad = self.outcomes, results[:, 0] == CERTAIN, results[:, 0] == BAD_DATA
        self.progress.advance(int(np.count_nonzero(certain | bad)))
        at = as_slice(fits)
        outcomes.cause[at] = np.where(certain, Cause.MAXIMUM, Cause.INVALID)
        outcomes.loglik[at], outcomes.nobs[at], outcomes.steps[at] = results[:, 1:4].T
        outcomes.values[at], outcomes.errors[at] = np.split(results[:, 4:], 2, axis=1)
        return certain | bad

    def _saved(self, ended: Ended) -> Saved:
        return Saved.of(in_order(ended.values())[1], len(self.layout.free))

    def _judge(self, fits: np.ndarray, flat: np.ndarray, forward: bool) -> None:
        """Fits with an ill-conditioned design of their own start again on a whitened one."""
        own, common = OwnDesigns(self.source, fits, self.dispatcher.pack_rows), self.source.transform
        if not own.ill.all():
            self._settle(fits[~own.ill], Saved.of(flat[~own.ill], len(self.layout.free)), common, forward=forward)
        if self.problem.penalty is not None:  # it is compiled for the common coordinates
            for fit in fits[own.ill]:
                self.alone(int(fit))
        if self.problem.penalty is not None or not own.ill.any():
            return
        fits, before = fits[own.ill], Saved.of(flat[own.ill], len(self.layout.free))
        how = {"forward": forward, "reshape": own.whitened}
        run, start = functools.partial(self.dispatcher.run, **how), own.coordinates(before.start)
        if self.settings.optimizer is None:
            ended = self._saved(run(fits, Saved.at(start, self.settings.limit).flat()))
        else:  # the user's optimizer has had its turn, so only the coordinates change
            ended = self._saved(run(fits, Saved.at(own.coordinates(before.state.point), 0).flat()))
            state = ended.state._replace(steps=before.state.steps, done=before.state.done)
            ended = ended._replace(start=start, state=state)
        self._settle(fits, ended, own.transform if common is None else common @ own.transform, **how)

    def _settle(self, fits: np.ndarray, ended: Saved, transform: Any, **how: Any) -> None:
        """`how` holds the dispatcher's `forward` and `reshape`."""

        def go(which: Any, points: np.ndarray, limit: Any, held: Any = False) -> Saved:
            self.progress.advance(0)
            saved = Saved.at(points.T, limit, np.transpose(held)).flat()
            return self._saved(self.dispatcher.run(fits[which], saved, **how))

        def evaluate(which: Any, points: np.ndarray, _: Any) -> list[np.ndarray]:
            self.progress.advance(0)
            value, gradient, hessian = sums = self.dispatcher.sums("penalized", fits[which], points, **how)
            finite = np.isfinite(value + gradient.sum(axis=1) + hessian.sum(axis=(1, 2)))
            return [(each.T * np.where(finite, -1 / ended.weight[which], np.nan)).T for each in sums]

        def climb(which: np.ndarray, starts: np.ndarray, held: np.ndarray, steps: np.ndarray) -> Summit:
            found = Summit.of(go(which, starts, np.maximum(self.settings.limit - steps, 0), held).state)
            return found._replace(steps=found.steps + steps)

        by_newton = self.settings.optimizer is None
        verdict = settle(
            evaluate, climb if by_newton else None, Summit.of(ended.state), ended.start.T, kinds_of(self.problem)
        )
        products = None if self.problem.rows.sampling is None else go(..., verdict.summit.point, 0).products.T
        self._keep(fits, verdict, transform, ended.weight, products)

        # What `fit` does about kinks and nearly collinear parameters, it does for these fits one at a time.
        rescued = np.isin(verdict.cause, PERHAPS_KINKED)
        if (among := mixable(self.problem) | foldable(self.problem)).sum() > 1:
            rescued |= nearly_collinear(among, evaluate(..., ended.start.T, "hessian")[2])
        rescued &= by_newton and self.settings.limit > 10
        self.progress.advance(int((~rescued).sum()))
        for fit in fits[rescued]:
            self.alone(int(fit))

    def _keep(self, fits: np.ndarray, verdict: Verdict, transform: Any, weight: np.ndarray, products: Any) -> None:
        outcomes, found = self.outcomes, estimates(self.layout, verdict, transform)
        outcomes.values[fits] = found.values
        outcomes.errors[fits] = standard_errors(found.spread, verdict.root, products, weight)
        outcomes.loglik[fits] = np.where(verdict.cause == Cause.UNBOUNDED, np.inf, -weight * verdict.summit.value)
        outcomes.cause[fits], outcomes.steps[fits] = verdict.cause, verdict.summit.steps
        outcomes.judged.append((fits, found._replace(spread=found.spread[..., :0].copy())))

    def alone(self, fit: int) -> None:
        """As `fit` would, which can search for a finite start, round off kinks and change the basis."""
        given = self.given if self.given.ndim == 1 else self.given[fit]
        settings = replace(self.settings, progress=False, device="cpu", starts=None)
        self.progress.advance()
        try:
            solved = solve(self.source.single(fit), settings, given)
        except ValueError:
            self.outcomes.nobs[fit] = np.nan
            return
        problem, self.outcomes.nobs[fit] = solved.problem, solved.problem.rows.nobs
        if solved.is_lean:  # it has no errors to give
            solved = solved._replace(verdict=solved.verdict._replace(root=solved.verdict.root * np.nan))
        products = None if problem.rows.sampling is None else solved.as_filling(score_products(solved))[None]
        self._keep(np.array([fit]), solved.verdict, problem.transform, np.array([problem.total_weight]), products)
