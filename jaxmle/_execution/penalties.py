"""What is subtracted from the log-likelihood: a user's penalty, Firth's, or a spring that holds a profile."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._inference.covariances import inverse_root
from .._likelihood.functions import PointFunction
from .._likelihood.kernel import DEPTH, Order
from .._likelihood.problem import FIRTH, Problem
from .firth import firth_on_host, require_firth
from .host import sums_of
from .settings import Settings, Solved


def penalized(problem: Problem, penalty: Any, settings: Settings) -> Problem:
    """With the `penalty` argument of `fit`."""
    if penalty is None:
        return problem
    if isinstance(penalty, str):
        if penalty != FIRTH:
            raise ValueError(f'`penalty` must be "firth" or a function of the params dict, not {penalty!r}.')
        if settings.optimizer is not None or settings.batch_size or problem.rows.sampling is not None:
            raise ValueError('penalty="firth" goes with no `optimizer` of your own, minibatches or sampling weights.')
        require_firth(problem)
        return problem.replace(penalty=FIRTH)
    function = PointFunction.of(penalty, problem.layout, "penalty")
    if len(function.names) != 1:
        raise ValueError(f"The penalty must return one number, but it returns {len(function.names)}. Sum it.")
    return problem.replace(penalty=function)


def in_free_coordinates(problem: Problem, sums: Sequence[Any], transform: Any) -> Sequence[Any]:
    """A value and its derivatives in the user's units, over any leading axes, as the solver needs them."""
    if transform is not None:
        pulls = [
            lambda value: value,
            lambda slope: (slope[..., None, :] @ transform)[..., 0, :],
            lambda bend: transform.mT @ bend @ transform,
        ]
        sums = [pull(each) for pull, each in zip(pulls, sums, strict=False)]
    return problem.layout.restrict(sums)


def traced_penalty(problem: Problem, order: Order, point: Any, transform: Any, constants: Any) -> Sequence[Any]:
    """A user's penalty in JAX, at a whole point in the solver's units."""
    assert isinstance(problem.penalty, PointFunction)
    point = point if transform is None else transform @ point
    return in_free_coordinates(
        problem, problem.penalty.derivatives(point, np.ones(1), constants, DEPTH[order]), transform
    )


def penalty_sums(problem: Problem, free: np.ndarray, order: Order) -> list[Any]:
    """The penalty and the springs together, up to `order`."""
    point, most = problem.in_user_units(free)[None], DEPTH[order]
    found = [spring(point) for spring in problem.springs]
    if isinstance(problem.penalty, PointFunction):
        found.append(problem.penalty.weighted(point, np.ones((1, 1)), max(most, 2) if problem.layout.is_large else 3))
    found = [in_free_coordinates(problem, [each[0] for each in sums[:most]], problem.transform) for sums in found]
    if problem.penalty == FIRTH:
        found.append(firth_on_host(problem, free, most))
    return [sum(each) for each in zip(*found, strict=True)] if found else [0.0] * most


def with_penalty_apart(solved: Solved) -> Solved:
    """The penalty is no part of the reported log-likelihood, and Firth's none of the errors."""
    problem, verdict = solved.problem, solved.verdict
    if problem.penalty is None:
        return solved
    free = verdict.summit.point[0]
    solved = solved._replace(penalty=float(penalty_sums(problem, free, "value")[0]))
    if problem.penalty != FIRTH:
        return solved
    _, gradient, hessian = (
        -each[None] / problem.total_weight for each in map(np.asarray, sums_of(problem)(free, "hessian"))
    )
    summit = verdict.summit._replace(gradient=gradient, hessian=hessian)
    return solved._replace(
        verdict=verdict._replace(summit=summit, root=verdict.root @ inverse_root(verdict.root, hessian))
    )
