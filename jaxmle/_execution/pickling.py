"""A solved problem as what pickle can hold. Traced functions cannot be held, so they are traced again."""

import dataclasses
import functools
from typing import Any

from .._likelihood.binding import bind
from .._likelihood.density import row_shapes
from .._likelihood.joint import Joint, JointProblem, bind_joint
from .._likelihood.problem import Problem
from .fitted import Fitted
from .host import sums_of
from .lean import hessian_times
from .lean_fitted import fitted_of
from .penalties import penalized
from .settings import Settings


def _unbound(problem: Problem) -> Any:
    if isinstance(problem, JointProblem):
        members = problem.joint.members.items()
        return {label: each if callable(each) else _unbound(each) for label, each in members}, problem.declared
    traced = problem.as_traced and problem.as_traced._replace(trace_again=None)
    return problem.model, problem.recipe, problem.rows, problem.declared, problem.table, traced


def _bound(state: Any) -> Problem:
    if isinstance(state[0], dict):
        members = {label: each if callable(each) else _bound(each) for label, each in state[0].items()}
        return bind_joint(Joint(members), *state[1])
    model, recipe, rows, declared, table, traced = state
    problem = bind(model, recipe, rows, row_shapes(rows.data), *declared)
    # A variable that the function reads may differ by now, or in this process.
    traced = problem.as_traced and traced._replace(trace_again=problem.as_traced.trace_again)
    return problem.replace(table=table, as_traced=traced)


def state_of(fitted: Fitted) -> Any:
    problem, solved = fitted.problem, fitted.solved
    curvature = solved.curvature and solved.curvature.using(None)
    how = solved.problem.made, solved.problem.kernel.forward, getattr(problem.penalty, "source", problem.penalty)
    settings = dataclasses.replace(fitted.settings, device=None)
    return _unbound(problem), how, solved._replace(problem=None, curvature=curvature), settings


def restored(unbound: Any, how: Any, solved: Any, settings: Settings) -> Fitted:
    made, forward, penalty = how
    own = problem = penalized(_bound(unbound), penalty, settings)
    for step, *arguments in made:
        own = own.replace(kernel=own.kernel.variant(forward=True)) if forward and step == "rebased" else own
        own = getattr(own, step)(*arguments)
    own = own.replace(kernel=own.kernel.variant(forward=True)) if forward and not own.kernel.forward else own
    curvature = solved.curvature and solved.curvature.using(functools.partial(hessian_times, sums_of(own)))
    return fitted_of(problem, solved._replace(problem=own, curvature=curvature), settings)
