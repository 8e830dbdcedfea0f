"""The expected information: the rows' score products, averaged over the responses that the model would give."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._inference.simulation import Simulator, quantiles_of, require_repeatable
from .._likelihood.problem import Problem
from .._models.composing import Observed, in_support, response_of
from .._models.tails import quantile_nodes
from .host import HostSums
from .row_scores import RowScores
from .settings import Solved

_ROWS_AT_ONCE = 1 << 16
_MOST_COUNTS = 4096
_SIMULATED_ROWS = 1 << 22


def expected_information(problem: Problem, solved: Solved) -> np.ndarray:
    """In the coordinates of `solved`. `problem` is as it was read."""
    model, own, free, point = problem.model, solved.problem, solved.free, solved.point
    if problem.pieces:
        raise ValueError('The expected information needs single rows under one model. Use "observed" or "opg".')
    require_repeatable(model, "The expected information")
    count, observed = problem.rows.count, problem.rows.data[response_of(model)]
    at_once = max(_ROWS_AT_ONCE // count, 1)

    def products(responses: np.ndarray, weights: Any) -> np.ndarray:
        drawn = own.with_responses(responses, weights)
        if not drawn.rows.frequencies.all():  # pyright: ignore[reportOptionalMemberAccess]
            drawn = drawn.take(np.flatnonzero(drawn.rows.frequencies))  # pyright: ignore[reportArgumentType]
        return HostSums(drawn)(free, "products")[2] if drawn.rows.count else np.zeros((len(free),) * 2)

    def counting(most: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for start in range(0, most, step := min(at_once, 64)):
            counts = np.arange(start, min(start + step, most))[:, None] + np.zeros(count)
            allowed = np.array(
                [
                    np.broadcast_to(in_support(model, {**problem.rows.data, response_of(model): each}), count)
                    for each in counts
                ]
            )
            counts = np.where(allowed, counts, observed)
            yield counts, allowed * np.exp(RowScores(own.with_responses(counts), free).logpdf).reshape(counts.shape)

    if problem.recipe.labels is not None:
        return sum(products(*each) for each in counting(len(problem.recipe.labels)))  # pyright: ignore[reportReturnType]
    simulator = Simulator(problem, problem.rows, point) if model.sampler else None
    random, plain = np.random.default_rng(0), observed.ndim == 1 and not isinstance(model.logpdf, Observed)
    if simulator and not own.kernel.kinks:  # under a canonical link, no response changes the Hessian
        first, second = (
            HostSums(each)(free, "hessian")[2] for each in (own, own.with_responses(simulator.draw(random, 1)))
        )
        if (np.abs(first - second) <= 1e-10 * np.sqrt(np.outer(first.diagonal(), first.diagonal()))).all():
            return -first
    if plain and model.discrete and observed.min() >= 0 and observed.max() < _MOST_COUNTS / 4:
        total, mass = 0.0, np.zeros(count)
        for counts, chances in counting(_MOST_COUNTS):
            total, mass = total + products(counts, chances), mass + chances.sum(axis=0)
            if (np.abs(mass - 1) < 1e-9).all():
                return total
    if plain and model.quantile and not model.discrete:
        (levels, weights), at = quantile_nodes(), quantiles_of(problem, problem.rows, point)
        spans = (slice(start, start + at_once) for start in range(0, len(levels), at_once))
        return sum(products(at(levels[each, None] + np.zeros(count)), weights[each, None]) for each in spans)  # pyright: ignore[reportReturnType]
    if simulator is None:
        raise ValueError(
            f"The expected information needs to know what responses `{model.name}` would give. Give the model a "
            'sampler, as in @jaxmle.model(..., sampler=lambda key, mu: ...), or use cov="observed" or "opg".'
        )
    rounds = max(_SIMULATED_ROWS // (at_once * count), 4)
    return sum(products(simulator.draw(random, at_once), 1 / (rounds * at_once)) for _ in range(rounds))  # pyright: ignore[reportReturnType]
