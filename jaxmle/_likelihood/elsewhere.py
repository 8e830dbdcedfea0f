"""A problem whose rows are not at hand, and the tally that stands for them."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from .._data.design import Design
from .._data.formula import FormulaCoding
from .._data.rows import Recipe, Rows, Tally
from .._model import Model, call
from .._models.composing import Observed
from .density import density, row_shapes
from .grouped import GroupedProblem, bind_groups
from .layout import Layout
from .problem import FIRTH, Problem

NO_ROWS = "needs the rows of the data, which a saved fit does not hold. Fit again for that."


@dataclass(frozen=True)
class Elsewhere(Problem):
    """Its `rows` are a `Tally`. As it stands it answers no question about them, as after `load`."""

    holds_rows: ClassVar[bool] = False
    facts: Sequence[tuple[str, str]] | None = None  # for the summary, where they can no longer be worked out

    @staticmethod
    def of(model: Model, recipe: Recipe, rows: Tally, layout: Layout, penalty: Any, facts: Any) -> "Elsewhere":
        kernel: Any = None  # there is nothing to run one on
        return Elsewhere(model, recipe, rows, layout, kernel, [], [], penalty=penalty, facts=facts)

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
    grouping = problem.model.grouping
    keys = getattr(problem, "keys", recipe.keys) if grouping and grouping.rows else None  # of the random effects
    recipe = replace(recipe, codings=codings, computed=None, keys=keys)
    penalty = problem.penalty if problem.penalty in (None, FIRTH) else "function"
    bare = Elsewhere.of(problem.model, recipe, tally_of(problem, lack), problem.layout, penalty, facts)
    return replace(bare, as_traced=problem.as_traced)


def traced_now(problem: Problem) -> Problem:
    """For a model that was bound in another process: from here on, the variables that it reads must not change."""
    model, layout, traced = problem.model, problem.layout, None
    if model.spaces and not model.self_contained:
        with contextlib.suppress(ValueError):  # then it is not the fit's model, which its own check will say
            traced = (
                made_up_groups(problem.replace(as_traced=None)).as_traced
                if model.grouping
                else density(model, layout.parts, layout.trees, row_shapes(problem.rows.data))[2]
            )
    return problem.replace(as_traced=traced)


def with_new_groups(problem: Problem, rows: Rows, keys: Any) -> GroupedProblem:
    """A grouped problem's model on other rows."""
    recipe, shapes = replace(problem.recipe, keys=keys), row_shapes(problem.rows.data)
    bound: Any = bind_groups(problem.model, recipe, rows, shapes, problem.layout).with_rows(rows)
    return bound.replace(as_traced=problem.as_traced or bound.as_traced)


def made_up_groups(problem: Problem) -> GroupedProblem:
    rows = made_up_rows(problem)
    return with_new_groups(problem, rows.replace(groups=np.arange(rows.count) // 8), np.arange(rows.count))


def made_up_rows(problem: Problem) -> Rows:
    """Rows of the right shapes that owe nothing to the data. Saved fits hold results on them, so they must not change.

    Each argument in turn takes values of every size, so that a threshold shows whatever its units.
    """
    small, sizes = np.array([0.0, 1.0, 2.0, 0.3, 1.0, 5.0, -0.7, 0.0]), 10 ** (np.arange(-12, 52) / 4)
    count = 8 + 128 * len(problem.rows.data)

    def column(turn: int, shape: tuple[int, ...], largest: float = 0.0) -> np.ndarray:
        values = small[(np.arange(count)[:, None] + turn + 3 * np.arange(math.prod(shape))) % 8]
        if largest:
            values[8 + 128 * turn :][:128] = np.clip([*sizes, *-sizes], -largest, largest)[:, None]
        return values.reshape(count, *shape)

    # A function may loop up to a count.
    data = {
        name: column(turn, each.shape[1:], 1e13 if turn and each.dtype == float else 1e5).astype(each.dtype)
        for turn, (name, each) in enumerate(problem.rows.data.items())
    }
    widths = {name: len(each.names) for name, each in problem.recipe.codings.items()}
    designs = {
        name: Design(np.broadcast_to(column(1, (1,)) / max(width, 1), (count, width))) for name, width in widths.items()
    }
    return Rows(count, data, designs, dict.fromkeys(problem.rows.offsets, column(2, ()) / 10))
