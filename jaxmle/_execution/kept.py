"""The results of many fits without their rows, as they are saved and sent."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._inference.covariances import Errors
from .._likelihood.elsewhere import Elsewhere, without_data
from .._likelihood.problem import Problem
from .outcomes import Outcomes


class KeptBatch:
    """`is_stacked` says that the fits were slices of arrays, and not the groups of a table."""

    source: Any = None

    def __init__(self, problem: Problem, outcomes: Outcomes, is_stacked: bool) -> None:
        self.problem, self.layout, self.outcomes, self.is_stacked = problem, problem.layout, outcomes, is_stacked
        self.surveyed = problem.rows.sampling is not None

    def maxima(self, at: int) -> int:
        return 1 if self.outcomes.maxima is None else int(self.outcomes.maxima[at])

    def freedoms(self) -> np.ndarray:
        freedoms = np.full(len(self.outcomes.cause), len(self.layout.free))
        for fits, found in self.outcomes.judged:
            freedoms[fits] = found.freedom
        return freedoms

    def errors(self, asked: Errors) -> np.ndarray:
        """(fits, entries)."""
        is_usual = asked.checked(self.surveyed).kind == Errors().checked(self.surveyed).kind and asked.cluster is None
        return self.outcomes.errors if is_usual else self.other_errors(asked)

    def lacks(self, purpose: str) -> ValueError:
        assert isinstance(self.problem, Elsewhere)
        return self.problem.lacks(purpose)

    def other_errors(self, asked: Errors) -> np.ndarray:
        raise self.lacks("Another kind of errors")

    def profile_intervals(self, entries: list[int], level: float) -> tuple[np.ndarray, np.ndarray]:
        raise self.lacks("A profile")

    def single(self, at: int, facts: Any = None) -> Any:
        raise self.lacks("One whole fit of a batch")


def kept_batch(batch: KeptBatch, facts: Sequence[tuple[str, str]]) -> KeptBatch:
    return KeptBatch(without_data(batch.problem, facts), batch.outcomes, batch.is_stacked)
