"""Starts that are given for each of many fits, told apart from the starts of vector parameters."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._model import Model
from .._spaces import Space, real
from .._wording import listing, shown
from .parameters import Part
from .problem import Problem


def bind_with_starts(
    bind: Callable[[Mapping[str, Any]], Problem], model: Any, params: Mapping[str, Any], fits: int
) -> tuple[Problem, dict[str, np.ndarray]]:
    """The problem, and the starts that have an axis of `fits`. `bind` makes a problem of `params`."""
    starts, sure = {}, set()
    for name, given in params.items():
        start = given.start if isinstance(given, Space) else given
        if (hasattr(start, "__array__") or isinstance(start, list)) and np.shape(start)[:1] == (fits,):
            space = model.spaces.get(name) if isinstance(model, Model) else given
            declared = isinstance(model, Model) or (isinstance(space, Space) and space.shape is not None)
            if not declared or np.ndim(start) > len(getattr(space, "value_shape", ())):
                starts[name] = np.asarray(start, float)
                sure |= {name} if isinstance(space, Space) and space.shape is not None else set()

    def attempt(per_fit: Any) -> tuple[Problem, dict[str, np.ndarray]] | ValueError:
        first = {name: _with_start(params[name], starts[name][0]) for name in per_fit}
        try:
            problem = bind({**params, **first})
        except ValueError as error:
            return error
        parts = {part.name: part for part in problem.layout.moving}
        return problem, {name: _checked(parts[name], starts[name]) for name in per_fit if name in parts}

    # An axis as long as the fits is theirs if the model only makes sense that way.
    readings = [attempt(starts), *([attempt(sure)] if len(sure) < len(starts) else [])]
    working = [each for each in readings if not isinstance(each, ValueError)]
    if len(working) == 2 and fits > 1:
        name = next(name for name in starts if name not in sure)
        raise ValueError(
            f"The start of {listing([name])} has length {fits}, which could be one start per fit or one vector. "
            f"Say which: jaxmle.real(start, shape=()) for one per fit, or shape={fits} for a vector. "
            "Coefficients can be given by flat name."
        )
    if not working:
        raise readings[0]  # pyright: ignore[reportGeneralTypeIssues]
    return working[0]


def _with_start(given: Any, start: np.ndarray) -> Any:
    return given.replace(start=start) if isinstance(given, Space) else start


def _checked(part: Part, starts: np.ndarray) -> np.ndarray:
    space = real() if part.columns is not None and starts.shape[1:] == part.shape else part.space
    if not space.contains(starts):
        fit = next(fit for fit, start in enumerate(starts) if not space.contains(start))
        raise ValueError(f"The start for `{part.name}` in fit {fit} is {shown(starts[fit])}, but it must {space.rule}.")
    return starts
