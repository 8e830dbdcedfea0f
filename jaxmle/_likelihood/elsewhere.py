"""A problem whose rows are not at hand, and the tally that stands for them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from .._data.design import Design
from .._data.formula import FormulaCoding
from .._data.rows import Rows, Tally
from .._model import call
from .._models.composing import Observed
from .density import row_shapes
from .grouped import GroupedProblem, bind_groups
from .problem import FIRTH, Problem

NO_ROWS = "needs the rows of the data, which a saved fit does not hold. Fit again for that."


@dataclass(frozen=True)
class Elsewhere(Problem):
    """Its `rows` are a `Tally`. As it stands it answers no question about them, as after `load`."""

    holds_rows: ClassVar[bool] = False
    facts: Sequence[tuple[str, str]] | None = None  # for the summary, where they can no longer be worked out

    @property
    def may_change(self) -> bool:
        return False

    @property
    def has_rows(self) -> bool:
        return not np.isnan(self.rows.nobs)

    def lacks(self, purpose: str) -> ValueError:
        assert isinstance(self.rows, Tally)
        return ValueError(f"{purpose} {self.rows.lack}")

    def sums(self) -> Any:
        raise self.lacks("This")

    def summed(self, function: Callable[..., Any], *arguments: Any) -> Any:
        raise self.lacks("This")

    def clustered_products(self, cluster: Any, free: np.ndarray, mean: Any) -> tuple[np.ndarray, list[int]]:
        raise self.lacks("Clustering")


def known_ranges(problem: Problem) -> Sequence[Any]:
    """The two values that each row's response lies between, which differ where it is censored."""
    grouping, data = problem.model.grouping, problem.rows.data
    logpdf = ((grouping and grouping.rows) or problem.model).logpdf
    if isinstance(logpdf, Observed):
        return np.broadcast_arrays(*call(logpdf.bracket, data))
    return list(data.values())[:1] * 2


def tally_of(problem: Problem, lack: str = NO_ROWS) -> Tally:
    rows, checksum = problem.rows, np.zeros(6)
    if isinstance(rows, Tally):
        return replace(rows, lack=lack)
    for at, ends in enumerate(known_ranges(problem) if rows.count > 2 else ()):  # or they would show the rows
        known = np.where(np.isfinite(ends), ends, 0).astype(float).ravel()
        checksum[3 * at : 3 * at + 3] = known.sum(), known @ known, np.isinf(ends).sum()
    frequencies, sampling = (None if each is None else np.zeros(0) for each in (rows.frequencies, rows.sampling))
    return Tally(
        rows.count,
        {name: np.zeros((0, *each.shape[1:]), each.dtype) for name, each in rows.data.items()},
        offsets=dict.fromkeys(rows.offsets, np.zeros(0)),
        frequencies=frequencies,
        sampling=sampling,
        observations=rows.nobs if problem.has_rows else np.nan,
        weight=problem.total_weight,
        checksum=checksum,
        lack=lack,
    )


def without_data(problem: Problem, facts: Sequence[tuple[str, str]], lack: str = NO_ROWS) -> Elsewhere:
    """It holds no value of any row."""
    recipe = problem.recipe
    codings = {
        name: each.without_rows() if isinstance(each, FormulaCoding) else each for name, each in recipe.codings.items()
    }
    recipe = replace(recipe, codings=codings, computed=None, keys=getattr(problem, "keys", recipe.keys))
    penalty = problem.penalty if problem.penalty in (None, FIRTH) else "function"
    return Elsewhere(
        problem.model, recipe, tally_of(problem, lack), problem.layout, None, [], [], penalty=penalty, facts=facts
    )  # pyright: ignore[reportArgumentType]


def with_new_groups(problem: Problem, rows: Rows, keys: Any) -> GroupedProblem:
    """A grouped problem's model on other rows."""
    recipe, shapes = replace(problem.recipe, keys=keys), row_shapes(problem.rows.data)
    return bind_groups(problem.model, recipe, rows, shapes, problem.layout).with_rows(rows)  # pyright: ignore[reportReturnType]


def made_up_rows(problem: Problem) -> Rows:
    """A few rows of the right shapes, which owe nothing to the data."""
    values = np.array([0.0, 1.0, 2.0, 0.3, 1.0, 5.0, -0.7, 0.0])

    def column(shift: int, shape: tuple[int, ...]) -> np.ndarray:
        return (
            np.resize(np.roll(values, shift), (*shape, len(values))).T.reshape(-1, *shape)
            if shape
            else np.roll(values, shift)
        )

    data = {
        name: column(at, each.shape[1:]).astype(each.dtype) for at, (name, each) in enumerate(problem.rows.data.items())
    }
    designs = {
        name: Design(column(1, (len(each.names),)) / len(each.names)) for name, each in problem.recipe.codings.items()
    }
    return Rows(len(values), data, designs, dict.fromkeys(problem.rows.offsets, values / 10))
