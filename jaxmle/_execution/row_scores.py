"""Each row's log-density and score, for the errors and tests that cannot do with sums."""

import numpy as np

from .._likelihood.problem import Problem
from .host import HostSums

_NUMBERS_AT_ONCE = 1 << 20


class RowScores:
    """It keeps only the slopes in each row's few predictors. Call it with some rows for their weighted scores."""

    def __init__(self, problem: Problem, free: np.ndarray) -> None:
        self._problem, self.step = problem, max(_NUMBERS_AT_ONCE // problem.layout.size, 64)
        blocks = HostSums(problem, hoists=False).by_block(problem.kernel.compiled_rows, free)
        self.logpdf, self.slopes = (np.concatenate(each)[: problem.rows.count] for each in zip(*blocks, strict=True))

    def unweighted(self, rows: np.ndarray) -> np.ndarray:
        layout, slopes, pieces, at = self._problem.layout, self.slopes[rows], [], 0
        for term, design in zip(layout.terms, self._problem.designs, strict=True):
            dense = design.take(rows).dense()
            pieces += [slopes[:, at + component, None] * dense for component in range(term.components)]
            at += term.components
        scores = np.concatenate([*pieces, slopes[:, at:]], axis=1)
        return scores if layout.all_free else scores[:, layout.free]

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        scores, own = self.unweighted(rows), self._problem.rows
        for weights in (each for each in (own.frequencies, own.sampling) if each is not None):
            scores *= weights[rows, None]
        return scores
