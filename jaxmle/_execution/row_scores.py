"""Each row's log-density and score, for the errors and tests that cannot do with sums."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._likelihood.problem import Problem
from .host import HostSums, sums_of
from .settings import Solved

_NUMBERS_AT_ONCE = 1 << 20


class RowScores:
    """It keeps only the slopes in each row's few predictors. Call it with some units for their weighted scores."""

    def __init__(self, problem: Problem, free: np.ndarray, mean: Any = None) -> None:
        self._problem, self.step = problem, max(_NUMBERS_AT_ONCE // problem.layout.size, 64)
        self._free, self._given_mean = free, mean
        if problem.pieces:
            self.logpdf, self.slopes = np.empty(problem.units.count), np.empty((problem.units.count, len(free)))
            for piece in problem.pieces:
                own = RowScores(piece.problem, piece.own(free))
                self.logpdf[piece.units], scores = own.logpdf, own.unweighted(np.arange(len(piece.units)))
                self.slopes[piece.units] = scores if piece.embedding is None else scores @ piece.embedding
            return
        blocks = HostSums(problem, hoists=False).by_block(problem.kernel.compiled_rows, free)
        self.logpdf, self.slopes = (np.concatenate(each)[: problem.rows.count] for each in zip(*blocks, strict=True))

    @functools.cached_property
    def _mean(self) -> Any:
        return mean_score(self._problem, self._free) if self._given_mean is None else self._given_mean

    def unweighted(self, rows: np.ndarray) -> np.ndarray:
        layout, slopes, pieces, at = self._problem.layout, self.slopes[rows], [], 0
        if self._problem.pieces:
            return slopes
        for term, design in zip(layout.terms, self._problem.designs, strict=True):
            dense = design.take(rows).dense()
            pieces += [slopes[:, at + component, None] * dense for component in range(term.components)]
            at += term.components
        scores = np.concatenate([*pieces, slopes[:, at:]], axis=1)
        return scores if layout.all_free else scores[:, layout.free]

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        scores, own = self.unweighted(rows) - self._mean, self._problem.units
        for weights in (each for each in (own.frequencies, own.sampling) if each is not None):
            scores *= weights[rows, None]
        return scores

    def of_observations(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some rows at a time: the score of one observation in each, and how many it stands for."""
        rows = self._problem.units
        for some in np.array_split(np.arange(rows.count), -(-rows.count // self.step)):
            times = np.ones(len(some)) if rows.frequencies is None else rows.frequencies[some]
            yield self(some) / times[:, None], times


def mean_score(problem: Problem, free: np.ndarray) -> Any:
    """Under a penalty the scores sum to its slope, which is no part of their variation."""
    return 0.0 if problem.penalty is None else sums_of(problem)(free, "score")[1] / problem.units.total_weight


def score_products(solved: Solved) -> np.ndarray:
    """Σ w s sᵀ over the rows' scores s, in which a sampling weight counts squared."""
    return solved.problem.summed(_products, solved.free, mean_score(solved.problem, solved.free))[0]


def _products(problem: Problem, free: np.ndarray, mean: Any) -> list[Any]:
    if np.ndim(mean) or problem.pieces:
        return [sum(scores.T * times @ scores for scores, times in RowScores(problem, free, mean).of_observations())]
    if (sampling := problem.rows.sampling) is not None:
        problem = problem.replace(rows=problem.rows.replace(sampling=sampling**2))
    return [sums_of(problem)(free, "products")[2]]
