"""How to maximize, and what comes of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._likelihood.problem import Problem
from .._solver.matrix_free import Curvature
from .._solver.outcome import Verdict

_MOST_OBSERVATIONS = 1e9  # beyond this, tolerances in standard errors would be below rounding


@dataclass(frozen=True)
class Settings:
    """The arguments of `fit` that say how to maximize."""

    optimizer: Any = None
    max_steps: int | None = None
    starts: Any = None
    seed: int = 0
    device: Any = None
    progress: bool | None = None
    batch_size: int | None = None

    def __post_init__(self) -> None:
        for name, value in (("max_steps", self.max_steps or 0), ("seed", self.seed)):
            if not (isinstance(value, int | np.integer) and value >= 0):
                raise ValueError(f"`{name}` must be a whole number, 0 or more, not {value!r}.")
        if not (self.batch_size is None or (isinstance(self.batch_size, int | np.integer) and self.batch_size > 0)):
            raise ValueError(f"`batch_size` must be a positive whole number, not {self.batch_size!r}.")
        if self.optimizer is not None:
            import optax  # which takes long, and the default method does not need

            if not isinstance(given := self.optimizer, optax.GradientTransformation):
                raise ValueError(f"`optimizer` must be an optax optimizer, such as optax.lbfgs(), not {given!r}.")
        starts = self.starts
        is_list = isinstance(starts, list | tuple) and starts and all(isinstance(each, Mapping) for each in starts)
        if not (starts is None or is_list or (isinstance(starts, int | np.integer) and starts > 0)):
            raise ValueError(f'`starts` must be a number, or a list of dicts such as {{"mu": 1.0}}, not {starts!r}.')

    def require_remote(self, penalty: Any = None) -> None:
        """That one fit can be made this way on Dask."""
        if self.optimizer is not None or self.batch_size or isinstance(penalty, str):
            raise ValueError('`optimizer`, `batch_size` and penalty="firth" are not available for a fit on Dask.')
        if self.device not in (None, "cpu", "gpu"):
            raise ValueError('On Dask, `device` is "cpu", "gpu" or None: each worker finds its own.')

    @property
    def limit(self) -> int:
        return self.max_steps if self.max_steps is not None else 1000 if self.optimizer is None else 20_000

    @property
    def listed_starts(self) -> list[Mapping[str, Any]]:
        return list(self.starts) if isinstance(self.starts, list | tuple) else []

    @property
    def random_starts(self) -> int:
        return 0 if self.starts is None or self.listed_starts else self.starts - 1


class Solved(NamedTuple):
    problem: Problem  # as it was solved, so perhaps whitened
    verdict: Verdict
    history: np.ndarray
    maxima: int = 1  # how many different ones the starts reached
    bread: np.ndarray | None = None  # the inverse Hessian for sandwich errors, where it is not the verdict's
    penalty: float = 0.0  # at the estimate
    path: Sequence[np.ndarray] = ()  # the points on the way, in the user's units
    curvature: Curvature | None = None  # where there are too many parameters for the verdict to hold a Hessian

    @property
    def is_lean(self) -> bool:
        return not self.verdict.summit.hessian.size

    @property
    def free(self) -> np.ndarray:
        return self.verdict.summit.point[0]

    def as_filling(self, products: np.ndarray) -> np.ndarray:
        """Products of scores, changed so that the verdict's inverse Hessian acts as a sandwich's bread."""
        if self.bread is None:
            return products
        swap = self.verdict.summit.hessian[0] @ self.bread
        return swap @ products @ swap.T

    @property
    def point(self) -> np.ndarray:
        """All the coordinates, in the user's units."""
        return self.problem.in_user_units(self.free)

    @property
    def height(self) -> float:
        """What was maximized: the log-likelihood less any penalty."""
        return float(-self.problem.total_weight * self.verdict.summit.value[0])


def observations(count: Any, nobs: Any, xp: Any = np) -> Any:
    """The number that turns the mean loss into a log-likelihood whose units the tolerances are in."""
    return xp.minimum(xp.maximum(count, nobs), _MOST_OBSERVATIONS)
