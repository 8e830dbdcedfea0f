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
from .._inference.prediction import predict, target
from .._likelihood.elsewhere import NO_ROWS, Elsewhere, without_data
from .._likelihood.grouped import GroupedProblem
from .._likelihood.joint import JointProblem
from .._likelihood.problem import FIRTH, Problem
from .._models.random_effects import EFFECT
from .._solver.outcome import HAS_MAXIMUM, STATUS_OF, Cause
from .._threads import for_each
from .expected import expected_information
from .host import sums_of
from .landscape import Landscape
from .penalties import penalty_sums
from .row_scores import RowScores, mean_score, score_products
from .run import mean_loss
from .settings import Settings, Solved

_WORTH_LARGE_BLOCKS = 4096  # rows
_FEWEST_GROUPS = 10


class Fitted:
    """`problem` is as it was read, in the user's units. `solved.problem` may be in other coordinates."""

    def __init__(self, problem: Problem, solved: Solved, settings: Settings) -> None:
        self.problem, self.solved, self.settings, self.layout = problem, solved, settings, problem.layout
        self.estimates = estimates(self.layout, solved.verdict, solved.problem.transform)
        self.status = str(STATUS_OF[solved.verdict.cause[0]])
        self.surveyed = problem.rows.sampling is not None
        self.root = solved.verdict.root[0] / math.sqrt(problem.total_weight)
        self.kept: dict[str, np.ndarray] = {}  # what rows gave that are no longer at hand
        self._cluster_counts: list[int] = []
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
        self.problem.rows.require_likelihood(purpose)

    def require_rows(self, purpose: str) -> None:
        self.without_effects(purpose)
        self.require_held(purpose)
        if not self.problem.rows.data:
            raise ValueError(f"{purpose} needs a fit with rows of `data`.")
        self.require_unchanged()

    def require_held(self, purpose: str) -> None:
        if isinstance(self.problem, Elsewhere):
            raise self.problem.lacks(purpose)

    def require_information(self, purpose: str) -> None:
        """Only a fit with very many parameters lacks it."""

    def require_units(self, purpose: str) -> None:
        """That there are enough independent rows or groups for their scores to show how they vary."""
        problem, least = self.problem, max(_FEWEST_GROUPS, len(self.layout.free) + 1)
        if not problem.has_rows or (problem.rows.count < 2 and not problem.pieces):
            raise ValueError(f"{purpose} compares rows, so it needs a fit with rows of `data`, in every part.")
        for own in problem.members.values() if isinstance(problem, JointProblem) else [problem]:
            if isinstance(own, GroupedProblem) and own.units.count < least:
                raise ValueError(
                    f"{purpose} compares whole groups. It needs at least {least:,} here, and there "
                    f"{'is' if own.units.count == 1 else 'are'} only {own.units.count:,}: too few. "
                    "Use the observed errors, or profile intervals."
                )

    def without_effects(self, purpose: str) -> Problem:
        """The problem, under the model of one row if there is a random intercept."""
        problem, grouping = self.problem, self.problem.model.grouping
        if not problem.model.spaces:
            raise ValueError(f"{purpose} needs one model and its rows, and a joint likelihood has several.")
        return problem if grouping is None or grouping.rows is None else problem.replace(model=grouping.rows)

    def by_rows(self, purpose: str) -> Problem:
        """The same, with each row's random effect as data."""
        problem = self.without_effects(purpose)
        self.require_held(purpose)
        if problem.model.grouping is not None:
            raise ValueError(f"{purpose} needs a model of single rows, and `{problem.model.name}` takes whole groups.")
        if not isinstance(problem, GroupedProblem):
            return problem
        effects = self.effects[problem.members.of_rows, 0]
        return problem.replace(rows=problem.rows.replace(data={**problem.rows.data, EFFECT: effects}))

    @functools.cached_property
    def effects(self) -> np.ndarray:
        """Each group's likeliest standardized effect, the spread around that, and `sd` in its rows."""
        if "effects" in self.kept:
            return self.kept["effects"]
        own, problem = self.solved.problem, self.without_effects("This")
        assert isinstance(own, GroupedProblem) and own.model.grouping and own.model.grouping.effect
        found = own.evaluate(own.model.grouping.effect, self.layout.expand(self.solved.free), False)
        sd = predict(problem, target(problem.model, "sd"), problem.rows.take(own.members.firsts), self.points)
        return np.column_stack([found, sd])

    @property
    def shown(self) -> list[int] | None:
        """The entries that a summary shows, if not all."""

    def to_keep(self) -> dict[str, np.ndarray]:
        """What the usual table and predictions need of the rows."""
        mixing, grouping = self.mixing(Errors()), self.problem.model.grouping
        return ({} if mixing is None else {"sandwich": mixing}) | (
            {"effects": self.effects} if grouping and grouping.rows else {}
        )

    def detached(self, facts: Sequence[tuple[str, str]], lack: str = NO_ROWS) -> "Fitted":
        """Without the rows. `facts` are the summary's."""
        problem = without_data(self.problem, facts, lack)
        solved = self.solved._replace(
            problem=problem.replace(transform=self.solved.problem.transform), curvature=None, path=()
        )
        fitted = type(self)(problem, solved, Settings())
        fitted.kept = self.kept or self.to_keep()
        return fitted

    def influence(self) -> np.ndarray:
        """(units, free entries)."""
        self.require_information("Influence")
        self.require_held("Influence")
        self.require_maximum("Influence")
        if not self.problem.has_rows or self.problem.penalty == FIRTH:
            raise ValueError("Influence needs a fit with rows of `data`, and without Firth's penalty, which they move.")
        self.require_unchanged()
        scores, units = RowScores(self.solved.problem, self.solved.free), self.problem.units
        pull = self.root @ self.spread[self.layout.free_entries].T
        if self.solved.bread is not None:
            pull = self.solved.bread @ self.solved.verdict.summit.hessian[0] @ pull
        spans = np.array_split(np.arange(units.count), -(-units.count // scores.step))
        effects = np.concatenate([scores.unweighted(some) @ pull for some in spans])
        return effects if units.sampling is None else effects * units.sampling[:, None]

    def require_unchanged(self) -> None:
        """The rows are the user's own arrays, so the log-likelihood shows whether they were written to."""
        if isinstance(self.problem, Elsewhere) and not self.problem.may_change:
            return
        value = sums_of(self.solved.problem, hoists=False)(self.solved.free, "value")[0]
        same = self.status == "unbounded" or math.isclose(value, self.loglik, rel_tol=1e-11, abs_tol=1e-7)
        if not (same and all(map(np.array_equal, self._sums_of_copied(), self._checksums))):
            for own in self.problem.members.values() if isinstance(self.problem, JointProblem) else [self.problem]:
                if own.as_traced is not None:  # unpickling traces it again
                    own.as_traced.require_unchanged()
            raise ValueError(CHANGED)

    def _sums_of_copied(self) -> list[np.ndarray]:
        """Of the arrays that were whitened or grouped into copies, which the log-likelihood no longer reads."""
        problem, grouped = self.problem, isinstance(self.problem, GroupedProblem)
        if (self.solved.problem.transform is None and not grouped) or not problem.holds_rows:
            return []
        weights = np.linspace(1, 2, problem.rows.count)
        found = [np.nan_to_num(each.T, posinf=0, neginf=0) @ weights for each in problem.rows.data.values() if grouped]
        return found + [each.weigh(weights[None]) for each in problem.designs]

    def table(self) -> Table:
        """The user's table, at the rows that were used."""
        assert self.problem.table is not None
        table, positions = self.problem.table.afresh(), self.problem.rows.positions
        return table if positions is None else table.take(positions)

    def cluster_counts(self, cluster: Any) -> list[int]:
        """Of each way, just after its errors were found."""
        return (
            [int(each.max()) + 1 for each in self.clusters(cluster)]
            if self.problem.holds_rows
            else self._cluster_counts
        )

    def clusters(self, cluster: Any) -> list[np.ndarray]:
        """Of each unit."""
        problem = self.problem
        self.without_effects("Clustering")
        assert problem.table is not None
        ways = cluster_codes(problem.table.afresh(), cluster, problem.recipe.total, problem.rows.positions)
        if not isinstance(problem, GroupedProblem):
            return ways
        for split in (problem.members.where_neighbours(codes, False) for codes in ways):
            if len(split):
                raise ValueError(
                    f"A cluster must hold whole groups, but row {problem.rows.position(split[0])} splits one."
                )
        if (count := min(int(codes.max()) + 1 for codes in ways)) < _FEWEST_GROUPS:
            raise ValueError(f"{count} clusters of groups are too few. It takes at least {_FEWEST_GROUPS}.")
        return [codes[problem.members.firsts] for codes in ways]

    def mixing(self, errors: Errors) -> np.ndarray | None:
        """F, such that `root` times F is the root of that covariance; None for the observed one."""
        kind, cluster, lags = errors.checked(self.surveyed)
        if kind == "observed" or np.isnan(self.spread).all():
            return None
        if kind in self.kept and cluster is None:
            return self.kept[kind]
        if kind in ("expected", "hac") or type(self.problem) is Elsewhere:
            self.require_held(f"The {kind} covariance")
        problem, free, rows = self.solved.problem, self.solved.free, self.problem.rows
        if kind == "penalized":
            self.require_unchanged()
            return covariances.inverse_root(
                self.root, mean_loss(sums_of(problem))(free, "hessian")[2] * problem.total_weight
            )
        if problem.pieces and kind in ("expected", "hac"):
            raise ValueError(f'cov="{kind}" needs single rows under one model. Use "observed" or "sandwich".')
        if not (kind == "expected" and rows.data):
            self.require_units(f"The {kind} covariance")
        self.require_unchanged()
        if kind in ("opg", "expected"):
            information = (
                score_products(self.solved) if kind == "opg" else expected_information(self.problem, self.solved)
            )
            penalty = 0.0 if problem.penalty == FIRTH else penalty_sums(problem, free, "hessian")[2]
            return covariances.inverse_root(self.root, information + penalty)
        if kind == "hac":
            if rows.frequencies is not None:
                raise ValueError('cov="hac" needs each row at its own place in time, so it takes no `freq_weights`.')
            if lags is not None and lags >= rows.count:
                raise ValueError(f"`lags` is {lags:,}, but there are only {rows.count:,} rows.")
            scores, lags = RowScores(problem, free), covariances.default_lags(rows.count) if lags is None else lags
            products = covariances.autocorrelated_products(scores, rows.count, lags, scores.step)
        elif cluster is not None and isinstance(problem, Elsewhere):
            products, counts = problem.clustered_products(cluster, free, mean_score(problem, free))
            self._cluster_counts = counts
        elif cluster is not None:
            ways, scores = self.clusters(cluster), RowScores(problem, free)
            products = covariances.clustered_products(scores, ways, scores.step)
        else:
            products = score_products(self.solved)
        return covariances.sandwich_root(self.root, self.solved.as_filling(products))

    def entry_root(self, errors: Errors, entries: Sequence[int] | None = None) -> np.ndarray:
        """S with SSᵀ the covariance of some entries, or of all."""
        mixing, spread = self.mixing(errors), self.spread if entries is None else self.spread[entries]
        return covariances.mixed(spread, mixing, self._shown(errors, mixing))

    def uncertainty(self, errors: Errors, *, observed: bool = False) -> Uncertainty:
        mixing = None if observed else self.mixing(errors)
        found = Uncertainty.of(self.layout, self.solved.verdict, self.solved.problem.transform, self.root)
        return found._replace(mixing=mixing, shown=self._shown(errors, mixing))

    def _shown(self, errors: Errors, mixing: np.ndarray | None) -> np.ndarray | None:
        if mixing is None or errors.cluster is None or len(counts := self.cluster_counts(errors.cluster)) > 1:
            return None
        return covariances.shown_by_clusters(mixing, counts[0], lambda: self.mixing(Errors("sandwich")))

    @property
    def points(self) -> Sequence[np.ndarray]:
        """As `prediction.predict` takes them."""
        return self.estimates.point, self.estimates.drift, self.estimates.flat

    def landscape(self) -> Landscape:
        self.require_information("A profile")
        if type(self.problem) is Elsewhere:
            self.require_held("A profile")
        self.require_likelihood("A profile")
        self.require_maximum("A profile")
        self.require_unchanged()
        problem, verdict = self.solved.problem, self.solved.verdict
        sums = sums_of(problem, large=problem.rows.count > _WORTH_LARGE_BLOCKS)
        loss = functools.partial(_at_each, sums)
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


def _at_each(sums: Any, _: np.ndarray, points: np.ndarray) -> list[np.ndarray]:
    (count, size), loss, weight = points.shape, mean_loss(sums), sums.problem.total_weight
    if not sums.problem.holds_rows:
        sums.prepare(points)
    found = [np.empty((count, *(size,) * rank)) for rank in range(3)]

    def task(at: int, _: int) -> None:
        for whole, own in zip(found, loss(points[at], "hessian"), strict=True):
            whole[at] = weight * own

    task(0, 0)  # alone, since it may compile
    for_each(task, range(1, count), *([] if sums.leaves_cores_idle else [1]))
    return found
