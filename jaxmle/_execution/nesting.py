"""Where a smaller fit lies within a larger model, found from their log-densities, for any two models."""

from typing import Any

import numpy as np
import pandas as pd

from .._data.design import spread
from .._inference.hypotheses import IRREGULAR
from .._likelihood.elsewhere import Elsewhere, known_ranges, tally_of
from .._likelihood.joint import JointProblem
from .._likelihood.parameters import Part
from .._likelihood.problem import Problem
from .fitted import Fitted
from .host import sums_of
from .row_scores import RowScores

_FAR = 40.0  # on a log or logit scale
_NOT_NESTED = (
    "The first fit is not a special case of the second: no parameters of the larger model give its "
    "log-densities. Use `jaxmle.compare`; or, if you know that they are nested, pass `boundary=`."
)


def require_same_rows(one: Problem, other: Problem) -> None:
    """As far as the responses, weights and places in the table show."""
    if isinstance(one, JointProblem) and isinstance(other, JointProblem) and len(one.members) == len(other.members):
        for pair in zip(one.members.values(), other.members.values(), strict=True):
            require_same_rows(*pair)
    first, second = one.rows, other.rows
    pairs = [(first.weights, second.weights), *zip(known_ranges(one), known_ranges(other), strict=False)]
    pairs += [(first.positions, second.positions)] * (one.recipe.total == other.recipe.total)
    if not (one.holds_rows and other.holds_rows):
        sums = [np.append(each.checksum, each.weight) for each in map(tally_of, (one, other))]
        pairs = [(True, np.allclose(*sums, rtol=1e-10, atol=1e-10 * first.count))]
    same = first.count == second.count and bool(first.data) == bool(second.data)
    if not (same and all(a is b or (a is not None and b is not None and np.array_equal(a, b)) for a, b in pairs)):
        sizes = f" ({first.count:,} and {second.count:,})" if first.count != second.count else ""
        raise ValueError(
            f"The fits were made on different rows{sizes}, responses, censoring or weights, so their likelihoods "
            'cannot be compared. With missing="drop", first leave out the rows that either fit lacks.'
        )


def embedded(small: Fitted, big: Problem, absent: float = np.nan) -> np.ndarray | None:
    """The point of `big` that has the same parameters and coefficients by name, if it gives the same likelihood.

    A log or logit that `small` lacks is put at `absent`.
    """
    layout, levels = small.layout, dict(zip(big.layout.term_parts, big.levels(), strict=True))
    own = {part.name: part for part in layout.parts}

    def coordinates(part: Part) -> Any:
        known = own.get(part.name)
        if known is None and part.is_linked:
            return absent
        if known is None or known.space.value_shape != part.space.value_shape:
            return np.nan
        inner = (
            np.asarray(part.space.unconstrain(known.pinned))
            if known.is_constant
            else small.solved.point[layout.coordinates[known]]
        )
        if part.columns is None:
            return inner.ravel() if known.columns is None else np.nan
        if known.columns is None:
            return np.outer(inner, levels[part]).ravel()
        places = pd.Index(known.columns).get_indexer(pd.Index(part.columns))
        return np.where(places < 0, 0.0, inner.reshape(-1, len(known.columns))[:, places]).ravel()

    point = np.empty(big.layout.size)
    for part, place in big.layout.coordinates.items():
        point[place] = coordinates(part)
    point = point if np.isnan(absent) else np.where(np.isinf(point), np.sign(point) * _FAR, point)
    if not np.isfinite(point).all():
        return None
    value = sums_of(big, hoists=False)(point[big.layout.free], "value")[0]
    return point if np.isclose(value, small.loglik, rtol=1e-10, atol=1e-6) else None


def boundary_parameters(small: Fitted, big: Fitted) -> int:
    """How many of the tested parameters are at a limit under the null: 0, 1 or IRREGULAR. Raises unless nested."""
    if type(big.problem) is Elsewhere:
        raise big.problem.lacks("Without `boundary=`, the test checks that the fits are nested. That")
    if embedded(small, big.problem) is not None or not big.problem.rows.data:
        return IRREGULAR if (count := _fixed_at_limits(small, big)) > 1 else count
    if (
        big.problem.pieces
        or small.problem.pieces
        or big.layout.is_large
        or not (small.problem.holds_rows and big.problem.holds_rows)
    ):
        return _at_limits_by_name(small, big)
    import scipy.optimize

    rows = spread(big.problem.rows.count, 500 + 20 * big.layout.size)
    goal, problem = (
        RowScores(small.solved.problem.take(rows), small.solved.free).logpdf,
        big.problem.whitened().take(rows),
    )
    everyone = np.arange(len(rows))

    def misses(free: np.ndarray) -> np.ndarray:
        return RowScores(problem, free).logpdf - goal

    def slopes(free: np.ndarray) -> np.ndarray:
        return np.nan_to_num(RowScores(problem, free).unweighted(everyone))

    for start in (big.solved.point, *big.problem.starts()[0]):
        start = problem.in_solver_units(start)
        if not np.isfinite(misses(start)).all():
            continue
        options: dict[str, Any] = {"jac": slopes, "x_scale": "jac", "ftol": 1e-10, "xtol": 1e-13, "gtol": None}
        found = scipy.optimize.least_squares(misses, start, max_nfev=150, **options)
        if np.sqrt(np.mean(found.fun**2)) < 1e-5:
            break
    else:
        raise ValueError(_NOT_NESTED)
    faded = _faded(problem, RowScores(problem, found.x).slopes)
    shared = {(part.name, part.size) for part in small.layout.moving}
    tested = int((faded & problem.layout.mask(lambda part: (part.name, part.size) not in shared)).sum())
    lost = _rank(slopes(problem.in_solver_units(big.solved.point))[:, ~faded]) > _rank(slopes(found.x)[:, ~faded])
    return IRREGULAR if tested > 1 or lost else tested


def _at_limits_by_name(small: Fitted, big: Fitted) -> int:
    """Where rows cannot be compared one by one: parameters that `small` lacks or holds at a limit go to theirs."""
    if all(embedded(small, big.problem, far) is None for far in (-_FAR, _FAR)):
        raise ValueError(_NOT_NESTED)
    own = {part.name for part in small.layout.parts}
    count = _fixed_at_limits(small, big) + sum(part.size for part in big.layout.moving if part.name not in own)
    return IRREGULAR if count > 1 else count


def _fixed_at_limits(small: Fitted, big: Fitted) -> int:
    free = {part.name for part in big.layout.moving}
    constants = [part for part in small.layout.parts if part.is_constant and part.name in free]
    return sum(int((~np.isfinite(np.asarray(part.space.unconstrain(part.pinned)))).sum()) for part in constants)


def _faded(problem: Problem, slopes: np.ndarray) -> np.ndarray:
    """The free coordinates of logs and logits on which no row's log-density depends any more."""
    layout, weak = problem.layout, np.sqrt(np.mean(slopes**2, axis=0)) < 1e-4
    widths = [term.width for term in layout.terms for _ in range(term.components)]
    return np.repeat(weak, widths + [1] * (len(weak) - len(widths)))[layout.free] & (layout.unitless | layout.logged)


def _rank(scores: np.ndarray) -> int:
    lengths = np.linalg.norm(scores, axis=0)
    return int((np.linalg.svd(scores / np.where(lengths > 0, lengths, 1), compute_uv=False) > 1e-4).sum())
