"""A model bound to its rows: all that is needed to compute the sums at any point."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._data.design import Design, spread, whitened
from .._data.matrix import constant_column
from .._data.rows import Recipe, Rows
from .._model import Model, arguments, from_function
from .density import Shapes, density
from .kernel import Kernel
from .layout import Layout
from .parameters import declared_spaces, read_parameters
from .starts import default_start, first_finite, given_start, guessed_start
from .sums import Block

_START_ROWS = 512  # always this many, so that a rule written with jax.numpy compiles once


@dataclass(frozen=True)
class Problem:
    """`designs` go by term. Where some are whitened, `transform` takes a point back to the user's units."""

    model: Model
    recipe: Recipe
    rows: Rows
    layout: Layout
    kernel: Kernel
    constants: Sequence[Any]
    designs: Sequence[Design]
    transform: np.ndarray | None = None

    @functools.cached_property
    def total_weight(self) -> float:
        weights = self.rows.weights
        return self.rows.count if weights is None else float(weights.sum())

    @property
    def offsets(self) -> list[Any]:
        return [self.rows.offsets.get(part.name) for part in self.layout.term_parts]

    @property
    def coefficients(self) -> np.ndarray:
        """The free coordinates that multiply predictors, as far as one can tell from outside."""
        has_covariates = len(self.rows.data) > 1
        return self.layout.mask(lambda part: part.columns is not None or (has_covariates and part.space.is_real))

    def block(self, rows: Any = slice(None)) -> Block:
        """The weights are None if there are none."""
        weights = self.rows.weights
        return Block(
            [self.rows.data[name][rows] for name in self.kernel.data],
            [design.take(rows) for design in self.designs],
            [None if offset is None else offset[rows] for offset in self.offsets],
            None if weights is None else weights[rows],
        )

    def replace(self, **changes: Any) -> "Problem":
        return dataclasses.replace(self, **changes)

    def take(self, index: np.ndarray) -> "Problem":
        rows = self.rows.replace(designs={}, data={name: self.rows.data[name] for name in self.kernel.data})
        return self.replace(rows=rows.take(index), designs=[design.take(index) for design in self.designs])

    def loose_columns(self, term: int) -> np.ndarray:
        """The columns of a design on which no coefficient is fixed."""
        pinned = self.layout.pinned[self.layout.coordinates[self.layout.term_parts[term]]]
        return np.isnan(pinned.reshape(self.layout.terms[term])).all(axis=0)

    def whitened(self) -> "Problem":
        found = [whitened(design, self.loose_columns(term)) for term, design in enumerate(self.designs)]
        transform = joint_transform(self.layout, [transform for _, transform in found])
        return self if transform is None else self.replace(designs=[each for each, _ in found], transform=transform)

    def start(self, levels: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The starting point in the user's units, and which of its coordinates they chose."""
        given = given_start(self.layout, levels)
        guessed = np.full(self.layout.size, np.nan)
        if self.model.start and np.isnan(given).any():
            index = self._typical_rows()
            data = {name: array[index] for name, array in self.rows.data.items()}
            offsets = [None if offset is None else offset[index] for offset in self.offsets]
            guessed = guessed_start(self.model, self.layout, data, offsets, levels, np)
        return first_finite(given, guessed, default_start(self.layout, levels), np), ~np.isnan(given)

    def levels(self) -> list[np.ndarray]:
        """For each design, coefficients that make every row's predictor 1, or as near as can be."""
        parts = self.layout.term_parts
        return [
            _level(self.rows.designs[part.name]) if part.columns else np.ones(design.width)
            for part, design in zip(parts, self.designs, strict=True)
        ]

    def _typical_rows(self) -> np.ndarray:
        count, weights = self.rows.count, self.rows.weights
        if weights is not None:
            return np.searchsorted(np.cumsum(weights), (np.arange(_START_ROWS) + 0.5) / _START_ROWS * self.total_weight)
        return spread(count, _START_ROWS) if count > _START_ROWS else np.arange(_START_ROWS) * count // _START_ROWS


def bind(
    model: Model,
    recipe: Recipe,
    rows: Rows,
    shapes: Shapes,
    params: Mapping[str, Any] | None,
    fixed: Mapping[str, Any] | None,
) -> Problem:
    """`shapes` are those of one row's data."""
    response = shapes.get(next(iter(model.data_arguments), ""))
    spaces = declared_spaces(model, recipe, () if response is None else response.shape)
    parts, trees = read_parameters(spaces, recipe, params or {}, fixed or {})
    (kernel, products), constants = density(model, parts, trees, shapes)
    layout = Layout(parts, trees, products)
    designs = [
        Design(rows.data[products[part.name]])
        if part.name in products
        else rows.designs.get(part.name) or Design(np.empty((rows.count, 0)), intercept=True)
        for part in layout.term_parts
    ]
    return Problem(model, recipe, rows, layout, kernel, constants, designs)


def whole_data_model(loglik: Callable[..., Any], params: Mapping[str, Any]) -> Model:
    """A function of the params dict, as a model of a single row with no data."""
    if set(params) <= set(arguments(loglik)) and len(arguments(loglik)) > 1:
        return from_function(loglik, params)

    def by_name(**values: Any) -> Any:
        try:
            return loglik(values[next(iter(params))] if list(params) == list(arguments(loglik)) else values)
        except KeyError as error:
            raise ValueError(f"`{by_name.__name__}` reads the parameter {error}, which `params` lacks.") from error

    by_name.__name__ = getattr(loglik, "__name__", "loglik")
    by_name.__signature__ = inspect.Signature(  # pyright: ignore[reportFunctionMemberAccess]
        [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in params]
    )
    return from_function(by_name, params)


def joint_transform(layout: Layout, by_term: Sequence[np.ndarray | None]) -> np.ndarray | None:
    """The transform of a whole point from those of the designs, over any leading axes."""
    given = [each for each in by_term if each is not None]
    if not given:
        return None
    leading = np.broadcast_shapes(*(each.shape[:-2] for each in given))
    joint = np.tile(np.eye(layout.size), (*leading, 1, 1))
    for part, term, transform in zip(layout.term_parts, layout.terms, by_term, strict=True):
        coordinates = layout.coordinates[part]
        for start in range(coordinates.start, coordinates.stop, term.width) if transform is not None else ():
            joint[..., start : start + term.width, start : start + term.width] = transform
    return joint


def _level(design: Design) -> np.ndarray:
    level = np.zeros(design.width)
    if design.intercept:
        level[0] = 1.0
        return level
    sample = design.take(spread(design.matrix.shape[0], 256 + 2 * design.width)).dense()
    if (column := constant_column(sample)) is None:
        return np.linalg.lstsq(sample, np.ones(len(sample)))[0]
    level[column] = 1 / sample[0, column]
    return level
