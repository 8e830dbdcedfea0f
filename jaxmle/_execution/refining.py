"""A model that integrates numerically is checked against its refinement, which takes over if they differ."""

import math
from dataclasses import replace

import numpy as np

from .._likelihood.binding import bind
from .._likelihood.density import row_shapes
from .._likelihood.problem import Problem
from .._solver.outcome import HAS_MAXIMUM, STATUS_OF, Cause
from .bad_start import BadStart
from .host import sums_of
from .settings import Settings, Solved
from .single import solve

_CLOSE = 0.005  # in the log-likelihood


def _refined(problem: Problem) -> Problem | None:
    if problem.model.refined is None:
        return None
    if not problem.holds_rows:
        return problem.with_model(problem.model.refined())  # pyright: ignore[reportAttributeAccessIssue]
    finer = bind(
        problem.model.refined(), problem.recipe, problem.rows, row_shapes(problem.rows.data), *problem.declared
    )
    return finer.replace(penalty=problem.penalty, table=problem.table)


def solve_refined(problem: Problem, settings: Settings) -> tuple[Problem, Solved]:
    """The problem that was solved in the end, and its solution. The last refinement is only a judge."""
    given = None
    while True:
        finer = _refined(problem)
        may_go_on = finer is not None and finer.model.refined is not None
        try:
            solved = solve(problem, settings if given is None else replace(settings, starts=None), given)
        except BadStart:
            if finer is None or not may_go_on or given is not None:
                raise
            problem = finer
            continue
        if finer is None or solved.verdict.cause[0] == Cause.UNBOUNDED:
            return problem, solved
        value = sums_of(finer, large=False, hoists=False).value(solved.point[finer.layout.free])
        # Where a quadrature gives out, its NaN looks like the edge of a support.
        blocked = may_go_on and solved.verdict.cause[0] in (Cause.AT_EDGE, Cause.BLOCKED)
        if not blocked and math.isclose(value, solved.height + solved.penalty, rel_tol=1e-10, abs_tol=_CLOSE):
            return problem, solved
        if not may_go_on:
            return problem, _inexact(solved)
        problem, given = finer, solved.point if STATUS_OF[solved.verdict.cause[0]] == "converged" else None


def _inexact(solved: Solved) -> Solved:
    verdict = solved.verdict
    return solved._replace(
        verdict=verdict._replace(cause=np.where(HAS_MAXIMUM[verdict.cause], Cause.INEXACT, verdict.cause))
    )
