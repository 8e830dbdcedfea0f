"""The bootstrap's resamples, as a batch that shares the fit's arrays and differs in weights or responses."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from .._data.rows import Rows
from .._data.stacks import Arrays
from .._inference.covariances import cluster_sums
from .._inference.simulation import Simulator, require_repeatable
from .._likelihood.problem import Problem
from .._likelihood.starts import given_start
from .._models.composing import response_of
from .._solver.outcome import Cause
from .fitted import Fitted
from .outcomes import Outcomes
from .packing import Stacked
from .progress import Progress
from .row_scores import RowScores
from .several_starts import best_of_starts
from .single import solve

MAX_RESAMPLES = 10_000_000
MAX_EXPANDED_ROWS = 100_000_000
_NUMBERS_AT_ONCE = 1 << 22
_WORTH_PACKING = 1 << 21  # numbers in the design; a larger fit fills the cores by itself


class Replicates(Stacked):
    """Fits of one problem's rows, each with its own frequencies or responses: (fits, rows) arrays."""

    def __init__(self, problem: Problem, frequencies: Any = None, responses: Any = None) -> None:
        rows, self._own, name = problem.rows, (frequencies, responses), response_of(problem.model)
        designs = {name: design.as_array() for name, design in rows.designs.items()}
        arrays = Arrays(dict(rows.data), designs, dict(rows.offsets), rows.frequencies, rows.sampling)
        common = jax.tree.map(lambda _: True, arrays)
        if responses is None:
            arrays, common = arrays._replace(frequencies=frequencies), common._replace(frequencies=False)
        else:
            arrays.data[name], common.data[name] = responses, False  # pyright: ignore[reportIndexIssue]
        super().__init__(problem, None, None, arrays, common)  # pyright: ignore[reportArgumentType]

    @property
    def count(self) -> int:
        return len(next(each for each in self._own if each is not None))

    def single(self, fit: int) -> Problem:
        return _replicate(self.problem, *(None if each is None else each[fit] for each in self._own))


def _replicate(problem: Problem, frequencies: Any, responses: Any) -> Problem:
    rows = problem.rows
    if responses is not None:
        return problem.with_rows(rows.replace(data={**rows.data, response_of(problem.model): responses}))
    return problem.resampled(frequencies)


class Resampled(NamedTuple):
    values: np.ndarray  # (resamples, entries)
    cause: np.ndarray


class Resampler:
    """By rows, by `cluster`, or from the model if `parametric`."""

    def __init__(self, fitted: Fitted, cluster: Any, parametric: bool, seed: int) -> None:
        fitted.require_held("The bootstrap")
        fitted.require_information("The bootstrap")
        if parametric or not fitted.problem.pieces:
            fitted.require_rows("The bootstrap")
        else:
            fitted.require_units("The bootstrap")
            fitted.require_unchanged()
        fitted.require_maximum("The bootstrap")
        self._fitted, self._seed, problem = fitted, seed, fitted.problem
        self._codes, self._simulator, rows = None, None, problem.rows
        if cluster is not None and parametric:
            raise ValueError("A parametric bootstrap draws rows independently, so it takes no `cluster`.")
        drawn = (rows if parametric else problem.units).frequencies
        if cluster is None and drawn is not None and (drawn % 1).any():
            raise ValueError("The bootstrap draws whole rows, so `freq_weights` must be whole numbers.")
        if cluster is not None:
            self._codes, *others = fitted.clusters(cluster)
            if others:
                raise ValueError("The bootstrap takes one way of clustering.")
        if parametric:
            fitted.require_likelihood("A parametric bootstrap")
            require_repeatable(problem.model, "A parametric bootstrap")
            if rows.frequencies is not None:
                if problem.pieces and problem.units.frequencies is not None:
                    raise ValueError("A parametric bootstrap draws each group once, so it takes no `freq_weights`.")
                if rows.nobs > MAX_EXPANDED_ROWS:
                    raise ValueError(
                        f"A parametric bootstrap draws each observation, and the limit is {MAX_EXPANDED_ROWS:,}."
                    )
                repeated = np.repeat(np.arange(rows.count), rows.frequencies.astype(int))
                problem = problem.with_rows(rows.take(repeated).replace(frequencies=None))
            self._simulator = Simulator(problem, problem.rows, fitted.solved.point)
        self._problem = problem.replace(recipe=replace(problem.recipe, missing="raise"))

    def _draw(self, random: np.random.Generator, count: int) -> tuple[Any, Any]:
        rows = self._problem.rows
        if self._simulator is not None:
            return None, self._simulator.draw(random, count).astype(rows.data[response_of(self._problem.model)].dtype)
        return np.hstack([self._times(random, count, each) for each in self._problem.strata]), None

    def _times(self, random: np.random.Generator, count: int, rows: Rows) -> np.ndarray:
        if self._codes is None and rows.frequencies is not None:
            return random.multinomial(int(rows.nobs), rows.frequencies / rows.nobs, count).astype(float)
        units = rows.count if self._codes is None else int(self._codes.max()) + 1
        picks = random.integers(units, size=(count, units)) + units * np.arange(count)[:, None]
        times = np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape).astype(float)
        times = times if self._codes is None else times[:, self._codes]
        return times if rows.frequencies is None else times * rows.frequencies

    def run(self, count: int) -> Resampled:
        if not (isinstance(count, int | np.integer) and 2 <= count <= MAX_RESAMPLES):
            raise ValueError(f"`resamples` must be a whole number from 2 to {MAX_RESAMPLES:,}, not {count!r}.")
        fitted, problem, random = self._fitted, self._problem, np.random.default_rng(self._seed)
        settings = replace(fitted.settings, progress=False, starts=None)
        start = fitted.solved.point if fitted.status == "converged" else given_start(problem.layout, problem.levels())
        packed = (
            problem.rows.count * problem.layout.size <= _WORTH_PACKING
            and problem.layout.size <= 32
            and not problem.pieces
        )
        step, found = max(_NUMBERS_AT_ONCE // problem.rows.count, 1) if packed else 1, []
        with Progress("resamples", count, fitted.settings.progress) as progress:
            for first in range(0, count, step):
                drawn = self._draw(random, min(step, count - first))
                if packed:
                    outcomes = best_of_starts(Replicates(problem, *drawn), settings, start)
                else:
                    outcomes = _alone(
                        _replicate(problem, *(None if each is None else each[0] for each in drawn)), settings, start
                    )
                found.append((outcomes.values, outcomes.cause))
                progress.advance(len(outcomes.cause))
        return Resampled(*map(np.concatenate, zip(*found, strict=True)))

    def accelerations(self, spread: np.ndarray) -> np.ndarray:
        """For BCa: a sixth of the skewness of the influence on quantities that have this `spread`."""
        fitted = self._fitted
        fitted.require_unchanged()
        pull, moments = fitted.root @ spread.T, np.zeros((2, len(spread)))
        for scores, weights in self._unit_scores():
            influence = scores @ pull
            moments += [weights @ influence**2, weights @ influence**3]
        return np.nan_to_num(moments[1] / (6 * moments[0] ** 1.5))

    def _unit_scores(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The scores of the units that are drawn, and how many each stands for."""
        fitted, problem = self._fitted, self._fitted.solved.problem
        if self._simulator is not None and not problem.pieces:
            draws = max((1 << 17) // problem.rows.count, 1)
            simulator = Simulator(fitted.problem, fitted.problem.rows, fitted.solved.point)
            problem = problem.with_responses(simulator.draw(np.random.default_rng([self._seed, 1]), draws), 1 / draws)
        scores = RowScores(problem, fitted.solved.free)
        if self._codes is None:
            return scores.of_observations()
        return ((each, np.ones(len(each))) for each in cluster_sums(scores, self._codes, scores.step))


def _alone(problem: Problem, settings: Any, start: np.ndarray) -> Outcomes:
    outcomes = Outcomes.empty(1, len(problem.layout.entry_names))
    try:
        fitted = Fitted(problem, solve(problem, settings, start), settings)
    except ValueError:
        outcomes.cause[:] = Cause.INVALID
    else:
        outcomes.values[:], outcomes.cause[:] = fitted.estimates.values, fitted.solved.verdict.cause
    return outcomes
