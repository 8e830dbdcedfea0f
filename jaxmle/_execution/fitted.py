"""One solved problem, and what inference asks of it: its covariances, and its log-likelihood nearby."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._data.groups import cluster_codes
from .._data.table import CHANGED, Table
from .._inference import covariances
from .._inference.covariances import Errors
from .._inference.estimates import Uncertainty, estimates
from .._likelihood.problem import FIRTH, Problem
from .._solver.outcome import HAS_MAXIMUM, STATUS_OF, Cause
from .._threads import for_each
from .expected import expected_information
from .host import HostSums
from .landscape import Landscape
from .penalties import penalty_sums
from .row_scores import RowScores, score_products
from .run import mean_loss
from .settings import Settings, Solved

_WORTH_LARGE_BLOCKS = 4096  # rows


class Fitted:
    """`problem` is as it was read, in the user's units. `solved.problem` may be in other coordinates."""

    def __init__(self, problem: Problem, solved: Solved, settings: Settings) -> None:
        self.problem, self.solved, self.settings, self.layout = problem, solved, settings, problem.layout
        self.estimates = estimates(self.layout, solved.verdict, solved.problem.transform)
        self.status = str(STATUS_OF[solved.verdict.cause[0]])
        self.surveyed = problem.rows.sampling is not None
        self.root = solved.verdict.root[0] / math.sqrt(problem.total_weight)
        self._checksums = self._sums_of_copied()
        self.loglik = solved.height + solved.penalty
        self.spread = self.estimates.spread[0] / math.sqrt(problem.total_weight)

    @property
    def freedom(self) -> int:
        return int(self.estimates.freedom[0])

    def require_maximum(self, purpose: str) -> None:
        if not HAS_MAXIMUM[self.solved.verdict.cause[0]]:
            raise ValueError(f"{purpose} needs a fit that reached its maximum, but this one is `{self.status}`.")

    def require_likelihood(self, purpose: str) -> None:
        if self.surveyed:
            raise ValueError(f"{purpose} is not defined with sampling weights: their sum is no log-likelihood.")

    def require_rows(self, purpose: str) -> None:
        if not self.problem.rows.data:
            raise ValueError(f"{purpose} needs a fit with rows of `data`.")
        self.require_unchanged()

    def require_unchanged(self) -> None:
        """The rows are the user's own arrays, so the log-likelihood shows whether they were written to."""
        value = HostSums(self.solved.problem, hoists=False)(self.solved.free, "value")[0]
        same = self.status == "unbounded" or math.isclose(value, self.loglik, rel_tol=1e-11, abs_tol=1e-7)
        if not (same and all(map(np.array_equal, self._sums_of_copied(), self._checksums))):
            raise ValueError(CHANGED)

    def _sums_of_copied(self) -> list[np.ndarray]:
        """Of the designs that were whitened into copies, which the log-likelihood no longer reads."""
        designs = [] if self.solved.problem.transform is None else self.problem.designs
        return [each.weigh(np.linspace(1, 2, self.problem.rows.count)[None]) for each in designs]

    def table(self) -> Table:
        """The user's table, at the rows that were used."""
        assert self.problem.table is not None
        table, positions = self.problem.table.afresh(), self.problem.rows.positions
        return table if positions is None else table.take(positions)

    def clusters(self, cluster: Any) -> list[np.ndarray]:
        assert self.problem.table is not None
        return cluster_codes(
            self.problem.table.afresh(), cluster, self.problem.recipe.total, self.problem.rows.positions
        )

    def mixing(self, errors: Errors) -> np.ndarray | None:
        """F, such that `root` times F is the root of that covariance; None for the observed one."""
        kind, cluster, lags = errors.checked(self.surveyed)
        if kind == "observed" or np.isnan(self.spread).all():
            return None
        problem, free, rows = self.solved.problem, self.solved.free, self.problem.rows
        if kind == "penalized":
            self.require_unchanged()
            return covariances.inverse_root(
                self.root, mean_loss(HostSums(problem))(free, "hessian")[2] * problem.total_weight
            )
        if rows.count < 2 and not (kind == "expected" and rows.data):
            raise ValueError("These errors compare the scores of rows, so they need a fit with rows of `data`.")
        self.require_unchanged()
        if kind in ("opg", "expected"):
            information = (
                score_products(self.solved) if kind == "opg" else expected_information(self.problem, self.solved)
            )
            penalty = 0.0 if problem.penalty is FIRTH else penalty_sums(problem, free, "hessian")[2]
            return covariances.inverse_root(self.root, information + penalty)
        if kind == "hac":
            if rows.frequencies is not None:
                raise ValueError('cov="hac" needs each row at its own place in time, so it takes no `freq_weights`.')
            if lags is not None and lags >= rows.count:
                raise ValueError(f"`lags` is {lags:,}, but there are only {rows.count:,} rows.")
            scores, lags = RowScores(problem, free), covariances.default_lags(rows.count) if lags is None else lags
            products = covariances.autocorrelated_products(scores, rows.count, lags, scores.step)
        elif cluster is not None:
            ways, scores = self.clusters(cluster), RowScores(problem, free)
            products = covariances.clustered_products(scores, ways, scores.step)
        else:
            products = score_products(self.solved)
        return covariances.sandwich_root(self.root, self.solved.as_filling(products))

    def entry_root(self, errors: Errors) -> np.ndarray:
        """S with SSᵀ the covariance of all the entries."""
        mixing = self.mixing(errors)
        return self.spread if mixing is None else self.spread @ mixing

    def uncertainty(self, errors: Errors, *, observed: bool = False) -> Uncertainty:
        mixing = None if observed else self.mixing(errors)
        root = self.root if mixing is None else self.root @ mixing
        return Uncertainty.of(self.layout, self.solved.verdict, self.solved.problem.transform, root)

    @property
    def points(self) -> Sequence[np.ndarray]:
        """As `prediction.predict` takes them."""
        return self.estimates.point, self.estimates.drift, self.estimates.flat

    def landscape(self) -> Landscape:
        self.require_likelihood("A profile")
        self.require_maximum("A profile")
        self.require_unchanged()
        problem, verdict = self.solved.problem, self.solved.verdict
        sums = HostSums(problem, large=problem.rows.count > _WORTH_LARGE_BLOCKS)
        loss = functools.partial(_at_each, mean_loss(sums), problem.total_weight, sums.leaves_cores_idle)
        at_edge = verdict.doubts is not None and verdict.cause[0] == Cause.AT_EDGE
        edges = verdict.doubts.named if verdict.doubts and at_edge else np.zeros(verdict.summit.point.shape, bool)
        return Landscape(
            problem,
            loss if at_edge or self.solved.bread is None else None,
            verdict.summit.point,
            problem.transform,
            edges,
            lambda _: self.problem,
            self.settings,
        )


def _at_each(loss: Any, weight: float, together: bool, _: np.ndarray, points: np.ndarray) -> list[np.ndarray]:
    count, size = points.shape
    found = [np.empty((count, *(size,) * rank)) for rank in range(3)]

    def task(at: int, _: int) -> None:
        for whole, own in zip(found, loss(points[at], "hessian"), strict=True):
            whole[at] = weight * own

    task(0, 0)  # alone, since it may compile
    for_each(task, range(1, count), *([] if together else [1]))
    return found
