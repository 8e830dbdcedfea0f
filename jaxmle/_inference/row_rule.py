"""Any rule of a model, such as its mean or its sampler, at many rows; and its derivatives in the point."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from .._data.rows import Rows
from .._likelihood.compiling import in_blocks, remembered
from .._likelihood.density import row_shapes, trace_rule
from .._likelihood.fingerprints import fingerprint, numbers_in
from .._likelihood.parameters import Part
from .._likelihood.problem import Problem
from .._model import Model, Rule, arguments

_BLOCK = 2048
_NUMBERS_AT_ONCE = 1 << 20


class Target(NamedTuple):
    """What is predicted, and what that needs."""

    rule: Rule
    parameters: list[str]
    data: list[str]
    as_labels: bool
    is_parameter: bool = False


def target_of(model: Model, rule: Rule, as_labels: bool = False) -> Target:
    names = [model.link_args.get(name, (name,))[0] for name in arguments(rule)]
    parameters = [name for name in names if name in model.spaces]
    return Target(rule, parameters, [name for name in names if name not in model.spaces], as_labels)


class RowRule:
    """A rule of the model, compiled for some rows."""

    def __init__(self, problem: Problem, wanted: Target, rows: Rows, owner: Any = None) -> None:
        self._problem, self._wanted, self._rows, self._owner = problem, wanted, rows, owner
        self._layout = layout = problem.layout
        self._data = {name: rows.data[name] for name in wanted.data if name in rows.data}
        model, shapes = problem.model, row_shapes(self._data)

        def traced() -> tuple[Any, ...]:
            program, closed_over = trace_rule(model, wanted.rule, layout.parts, layout.trees, shapes)
            if problem.as_traced is not None and not wanted.is_parameter:
                problem.as_traced.require_unchanged(numbers=bool(numbers_in(program, closed_over)))
            return program, closed_over, fingerprint(program)

        key = model, wanted.rule, *((part.space, part.is_constant) for part in layout.parts), *shapes.items()
        self._program, self._closed_over, self._key = remembered(key, traced) if model.self_contained else traced()
        self._by_row = [True] * len(self._data) + [
            not part.is_constant and (part.varies or owner is not None) for part in layout.parts
        ]

    def inputs(self, points: np.ndarray, **data: np.ndarray) -> list[Any]:
        """The data, some perhaps replaced, and then the parts on their link scales."""
        parts = (
            _coordinates(self._problem, part, self._wanted, self._rows, points, self._owner)
            for part in self._layout.parts
        )
        return [*(data.get(name, own) for name, own in self._data.items()), *parts]

    def place(self, part: Part) -> int:
        return len(self._data) + list(self._layout.parts).index(part)

    def run(
        self, inputs: Sequence[Any], count: int, slopes_in: tuple[int, ...] = (), by_row: Sequence[bool] = ()
    ) -> Any:
        """The values of `count` rows, or their derivatives in the inputs at some places."""
        program, flags = self._program, by_row or self._by_row

        def of_block(_: Any, rowwise: Any, common: Any, closed_over: Any) -> Any:
            def of_row(_: Any, rowwise: Any) -> Any:
                values = [one if one is not None else other for one, other in zip(rowwise, common, strict=True)]
                rule = lambda *values: program(*values, *closed_over)[0].astype(float)  # noqa: E731
                return (jax.jacfwd(rule, slopes_in) if slopes_in else rule)(*values)

            return jax.vmap(of_row)(_, rowwise)

        compiled = remembered(("rule", self._key, slopes_in), lambda: jax.jit(of_block))
        rowwise = [each if flag else None for each, flag in zip(inputs, flags, strict=True)]
        common = [None if flag else each for each, flag in zip(inputs, flags, strict=True)]
        arrays = np.broadcast_to(0.0, count), rowwise
        return in_blocks(lambda block: compiled(*block, common, self._closed_over), arrays, count, _BLOCK)

    def at(self, points: np.ndarray, **data: np.ndarray) -> np.ndarray:
        return self.run(self.inputs(points, **data), self._rows.count)

    def repeated(self, points: np.ndarray, name: str, column: np.ndarray) -> np.ndarray:
        """With the data argument `name` taken from each of (repeats, rows, ...) in turn."""
        repeats, count = column.shape[:2]
        inputs = zip(self.inputs(points), self._by_row, strict=True)
        inputs = [np.tile(each, (repeats,) + (1,) * (each.ndim - 1)) if flag else each for each, flag in inputs]
        if name in self._data:
            inputs[list(self._data).index(name)] = column.reshape(-1, *column.shape[2:])
        values = self.run(inputs, repeats * count)
        return values.reshape(repeats, count, *values.shape[1:])

    def shifted(self, points: np.ndarray, part: Part, shift: np.ndarray) -> np.ndarray:
        """With a part of one coordinate moved by `shift` in each row."""
        inputs, flags, at = self.inputs(points), list(self._by_row), self.place(part)
        inputs[at], flags[at] = inputs[at] + shift.reshape(-1, *part.space.inner_shape), True
        return self.run(inputs, self._rows.count, by_row=flags)

    def slopes(self, points: np.ndarray, **data: np.ndarray) -> dict[Part, np.ndarray]:
        """(rows, values, coordinates) derivatives in each part that the rule reads."""
        parts = [part for part in self._layout.moving if part.parameter in self._wanted.parameters]
        if not parts:
            return {}
        found = self.run(self.inputs(points, **data), self._rows.count, tuple(map(self.place, parts)))
        return {
            part: each.reshape(len(each), -1, math.prod(part.space.inner_shape))
            for part, each in zip(parts, found, strict=True)
        }

    def jacobians(self, slopes: Mapping[Part, np.ndarray], width: int) -> Iterator[tuple[slice, np.ndarray]]:
        """Some rows at a time: (rows, `width` values, coordinates) derivatives in the point."""
        count, size = self._rows.count, self._layout.size
        for start in range(0, count, step := max(_NUMBERS_AT_ONCE // (width * size), 16)):
            rows = slice(start, min(start + step, count))
            jacobian = np.zeros((rows.stop - start, width, size))
            for part, own in slopes.items():
                design = (
                    1.0 if part.columns is None else self._rows.designs[part.name].take(rows).dense()[:, None, None]
                )
                jacobian[..., self._layout.coordinates[part]] = (own[rows, ..., None] * design).reshape(
                    len(jacobian), width, -1
                )
            yield rows, jacobian

    def total_gradient(self, slopes: Mapping[Part, np.ndarray], width: int, weights: np.ndarray) -> np.ndarray:
        """The weighted sum of the `jacobians`, without forming them."""
        total = np.zeros((width, self._layout.size))
        for part, own in slopes.items():
            own = (own * weights[:, None, None]).reshape(len(own), -1).T
            own = own.sum(axis=1) if part.columns is None else self._rows.designs[part.name].weigh(own)
            total[:, self._layout.coordinates[part]] = own.reshape(width, -1)
        return total


def _coordinates(problem: Problem, part: Part, wanted: Target, rows: Rows, points: np.ndarray, owner: Any) -> Any:
    """A part's link-scale values, by row where they differ between rows."""
    shape = part.space.inner_shape
    if part.is_constant:
        return part.pinned
    inner = points[:, problem.layout.coordinates[part]]
    if not part.varies and owner is None:
        return inner.reshape(shape)
    if part.parameter not in wanted.parameters:
        return np.broadcast_to(0.0, (rows.count, *shape))
    if part.columns is None:
        eta = inner[np.zeros(rows.count, int) if owner is None else owner]
    elif owner is None:
        eta = rows.designs[part.name].times(inner.reshape(-1, len(part.columns))).T
    else:
        eta = rows.designs[part.name].times_each(inner.reshape(len(points), -1, len(part.columns)), owner)
    return (eta + rows.offsets.get(part.name, np.zeros(1))[:, None]).reshape(rows.count, *shape)
