"""A solved problem that has too many parameters for a covariance matrix. Errors are found one at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._inference.covariances import Errors
from .._inference.estimates import Uncertainty
from .._likelihood.problem import Problem
from .._solver.matrix_free import Unsolved
from .fitted import Fitted
from .settings import Settings, Solved

MAX_CHOSEN = 1000  # quantities whose errors are found together
_SHOWN = 10


class LeanFitted(Fitted):
    def __init__(self, problem: Problem, solved: Solved, settings: Settings) -> None:
        super().__init__(problem, solved, settings)
        self.spread = self.spread * np.nan

    def require_information(self, purpose: str) -> None:
        raise ValueError(
            f"{purpose} needs the information matrix, which a fit of {self.layout.size:,} parameters does not form. "
            "It gives observed errors for chosen estimates by `table(names=...)`, and for functions by `delta`."
        )

    def mixing(self, errors: Errors) -> None:
        if (kind := errors.checked(self.surveyed).kind) != "observed":
            self.require_information(f"The {kind} covariance")

    def entry_root(self, errors: Errors, entries: Sequence[int] | None = None) -> np.ndarray:
        if entries is None:
            return self.spread if all(each is None for each in errors) else self.mixing(errors) or self.spread
        if "shown" in self.kept and list(entries) == self.shown and errors.checked(self.surveyed).kind == "observed":
            return self.kept["shown"]
        self._require_few(len(entries))
        layout, jacobian = self.layout, np.zeros((len(entries), self.layout.size))
        push = layout.report(self.estimates.point)[1]
        for part, own in layout.entries.items():
            place, rows = (
                layout.coordinates[part],
                [row for row, at in enumerate(entries) if own.start <= at < own.stop],
            )
            if rows and part.space.elementwise:
                slopes, at = push(np.ones((1, layout.size, 1)))[0, :, 0], np.array(entries)[rows]
                jacobian[rows, at - own.start + place.start] = slopes[at]
            elif rows:
                jacobian[rows, place] = push(np.eye(layout.size, part.size, -place.start)[None])[
                    0, np.array(entries)[rows]
                ]
        return self.uncertainty(errors).spread(jacobian)

    @property
    def shown(self) -> list[int] | None:
        return self.layout.free_entries[:_SHOWN].tolist()

    def to_keep(self) -> dict[str, np.ndarray]:
        return {} if self.surveyed else {"shown": self.entry_root(Errors(), self.shown)}

    def _require_few(self, count: int) -> None:
        if count > MAX_CHOSEN:
            raise ValueError(
                f"Each error of so large a fit takes a solve of its own. Ask for at most {MAX_CHOSEN:,}, not {count:,}."
            )

    def uncertainty(self, errors: Errors, *, observed: bool = False) -> Any:
        self.mixing(errors)
        if self.solved.curvature is None:
            self.require_held("With so many parameters, an error")
        self.require_unchanged()
        return _ByProducts(self, super().uncertainty(errors, observed=True))


class _ByProducts:
    """As `Uncertainty`."""

    def __init__(self, fitted: LeanFitted, doubts: Uncertainty) -> None:
        self._fitted, self._doubts = fitted, doubts

    def _solved(self, gradient: np.ndarray) -> np.ndarray:
        curvature = self._fitted.solved.curvature
        assert curvature is not None
        try:
            known = np.isfinite(self._doubts.spread(gradient[None])).all()
            return curvature.solve(gradient[self._fitted.layout.free], 1e-7) if known else curvature.point * np.nan
        except Unsolved:
            return curvature.point * np.nan

    def spread(self, jacobian: np.ndarray) -> np.ndarray:
        self._fitted._require_few(len(jacobian))
        cov = np.array([jacobian[:, self._fitted.layout.free] @ self._solved(each) for each in jacobian])
        scale = np.sqrt(np.diagonal(cov))
        scaled = np.nan_to_num(cov / scale / scale[:, None]) * np.isfinite(scale)
        values, vectors = np.linalg.eigh((scaled + scaled.T) / 2)
        return scale[:, None] * vectors * np.sqrt(np.where(values > 1e-9, values, 0.0))

    def errors(self, jacobian: np.ndarray) -> np.ndarray:
        return np.apply_along_axis(
            lambda each: np.sqrt(each[self._fitted.layout.free] @ self._solved(each)), -1, jacobian
        )


def fitted_of(problem: Problem, solved: Solved, settings: Settings) -> Fitted:
    return (LeanFitted if solved.is_lean else Fitted)(problem, solved, settings)
