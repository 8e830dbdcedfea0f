"""Faults that show at the start: look for a better one where that may help, or say what is wrong."""

import operator
from typing import Any

import numpy as np

from .._likelihood.grouped import Bucket
from .._likelihood.problem import Problem
from .._wording import listing, shown
from .climb import Loss
from .host import HostSums
from .penalties import penalty_sums

_TRIES = 200


class BadStart(ValueError):
    """The log-likelihood or its derivatives are not finite at the start."""


def _landmarks(problem: Problem) -> list[float]:
    landmarks = [0.0, 1.0, -1.0]
    for response in list(problem.rows.data.values())[:1]:
        low, middle, high = np.quantile(response.astype(float), [0, 0.5, 1])
        margin = 0.1 * (high - low) or 1.0
        landmarks += [low - margin, low / 2, middle, high + margin, high - low]
    return landmarks


def finite_start(problem: Problem, loss: Loss, start: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The best of some seeded guesses at the coordinates that the user left open, or else `start`."""
    layout, random = problem.layout, np.random.default_rng(0)
    landmarks = _landmarks(problem) if problem.holds_rows else problem.sample(1 << 16).gathered(_landmarks)[0]

    def guess() -> np.ndarray:
        point = start.copy()
        for part in layout.moving:
            values = random.choice(landmarks, part.size) * random.choice([1, 1, 1, 0.1, 10], part.size)
            if part.columns is not None:
                values = values * (np.arange(part.size) % len(part.columns) == 0)
            elif part.is_linked:
                values = np.asarray(part.space.unconstrain(values)) if part.space.elementwise else values * np.nan
            values = np.where(np.isfinite(values), values, random.normal(0, 3, part.size))
            point[layout.coordinates[part]] = values
        return np.where(chosen | (random.random(len(start)) < 0.3), start, point)

    best, lowest, found = problem.in_solver_units(start), np.inf, 0
    for _ in range(0 if chosen.all() else _TRIES if problem.rows.count < 1e6 else _TRIES // 10):
        free = problem.in_solver_units(guess())
        value, gradient = loss(free, "score")
        if np.isfinite(value + gradient.sum()):
            best, lowest, found = (free, value, found + 1) if value < lowest else (best, lowest, found + 1)
        if found == 20:
            break
    return best


def explain_bad_start(problem: Problem, free: np.ndarray) -> str:
    layout, name = problem.layout, problem.model.name
    entries = layout.report(problem.in_user_units(free)[None])[0][0]
    values = {part.name: entries[layout.entries[part]].reshape(part.shape) for part in layout.moving}
    at = "at the start (" + ", ".join(f"{name} = {shown(value)}" for name, value in values.items()) + ")"
    if not all(
        np.isfinite(each).all() for each in penalty_sums(problem, free, "score" if layout.is_large else "hessian")
    ):
        return f"The penalty or one of its derivatives is not finite {at}. Start elsewhere, or make it smooth there."
    fault = _first_fault(
        problem,
        free,
        operator.attrgetter("compiled_values" if layout.is_large else "compiled_rows"),
        lambda found: ~np.isfinite(found[0] + found[1].sum(axis=1)),
    )
    kinks = (
        "The usual cause is sqrt, log, a power or a norm at 0, also inside jnp.where: make the input safe "
        "first, as in jnp.log(jnp.where(x > 0, x, 1.0)), or start elsewhere."
    )
    if fault is None:
        return f"The second derivatives of `{name}` are not finite {at}, though its gradient is. {kinks}"
    place, (value, _) = fault
    if np.isfinite(value):
        return f"The gradient of `{name}` is not finite {at}{place}. {kinks}"
    return (
        f"The log-density `{name}` is not finite {at}: it is {value}{place}. If the model allows such data, "
        "pass starts in `params` at which they are possible, and declare each parameter's range, "
        "as in jaxmle.positive(1.0). Otherwise correct the data."
        + " This model integrates numerically, and gives NaN if the integral is infinite or a peak too narrow to find."
        * (problem.model.refined is not None)
    )


def refuse_bad_indices(problem: Problem, free: np.ndarray) -> None:
    for piece in problem.pieces:
        refuse_counted_padding(piece.problem, piece.problem.layout.expand(piece.own(free)))
    if (fault := _first_fault(problem, free, lambda kernel: kernel.compiled_misindexed, np.asarray)) is not None:
        raise ValueError(
            f"`{problem.model.name}` reads an array at an index that is negative or past its end"
            f"{fault[0]}. Indices count from 0: subtract 1 from choices coded from 1, "
            "and leave out rows where -1 means no answer."
        )


def refuse_counted_padding(problem: Problem, point: np.ndarray) -> None:
    """A function that forgets its mask in one term gives another value when a group is padded further."""
    if isinstance(problem, Bucket) and problem.counts_padding(point + 0.1 * np.cos(np.arange(len(point)))):
        raise ValueError(
            f"`{problem.model.name}` counts the rows that only pad a group. Leave them out of every sum, "
            "as in jnp.where(mask, terms, 0).sum() and logsumexp(terms, where=mask)."
        )


def _first_fault(problem: Problem, free: np.ndarray, function: Any, test: Any) -> tuple[str, Any] | None:
    """Where `test` first holds of the results of a row `function` of the kernel, and those."""
    if not problem.holds_rows:
        found = problem.gathered(_first_fault, free, function, test) if function(problem.kernel) else []
        return next(((f" in partition {at},{each[0]}", each[1]) for at, each in enumerate(found) if each), None)
    for piece in problem.plain_pieces:
        own = piece.problem
        if (compiled := function(own.kernel)) and (
            fault := HostSums(own, large=False).first_row(compiled, piece.own(free), test)
        ):
            return ("" if own.label is None else f" in {listing([own.label])}") + own.place(fault[0]), fault[1]
    return None
