"""A model bound to its rows: all that is needed to compute the sums at any point."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from .._data.design import Design, spread
from .._data.rows import Recipe, Rows
from .._data.table import Table
from .._model import ByName, Model, arguments, call, from_function
from .compiling import remembered
from .density import Shapes, density
from .functions import PointFunction
from .kernel import Kernel
from .layout import Layout
from .parameters import declared_spaces, read_parameters
from .program import fingerprint, trace
from .starts import default_start, first_finite, given_start, guessed_starts
from .sums import Block, TracedDesign, linear_predictors

FIRTH = "firth"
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
    penalty: PointFunction | str | None = None
    springs: Sequence[Callable[[np.ndarray], Sequence[np.ndarray]]] = ()  # further penalties, of points in NumPy
    table: Table | None = None  # that the rows were read from
    declared: tuple[Any, Any] = (None, None)  # the user's `params` and `fixed`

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

    def with_responses(self, responses: np.ndarray, weights: Any = 1.0) -> "Problem":
        """The rows once for each draw of (draws, rows) `responses`, with their frequencies times `weights`."""
        count, name = self.rows.count, next(iter(self.model.data_arguments))
        problem = self if len(responses) == 1 else self.take(np.tile(np.arange(count), len(responses)))
        own = 1.0 if self.rows.frequencies is None else self.rows.frequencies
        data = {
            **problem.rows.data,
            name: responses.reshape(-1, *responses.shape[2:]).astype(self.rows.data[name].dtype),
        }
        frequencies = np.broadcast_to(own * weights, (len(responses), count)).ravel()
        return problem.replace(rows=problem.rows.replace(data=data, frequencies=frequencies))

    def replace(self, **changes: Any) -> "Problem":
        return dataclasses.replace(self, **changes)

    def with_rows(self, rows: Rows) -> "Problem":
        products = self.layout.products
        designs = [
            Design(rows.data[products[part.name]])
            if part.name in products
            else rows.designs.get(part.name) or Design(np.empty((rows.count, 0)), intercept=True)
            for part in self.layout.term_parts
        ]
        return self.replace(rows=rows, designs=designs, transform=None)

    def without_rows(self) -> "Problem":
        """For a compiled function to hold on to, without keeping the user's data alive."""
        recipe = Recipe(missing=self.recipe.missing)
        return self.replace(rows=Rows(0), designs=[], constants=[], recipe=recipe, table=None, declared=(None, None))

    def rule_keys(self) -> Any:
        """Equal for problems whose start rule and support compute the same."""
        model, data = self.model, {name: each[:1] for name, each in self.rows.data.items()}
        rules = [each for each in (model.start, model.support and model.support.test) if each]
        if model.self_contained or not rules:
            return (*rules, model.labels, model.self_contained)

        def both(*arrays: Any) -> Any:
            return [call(rule, dict(zip(data, arrays, strict=True))) for rule in rules]

        shapes = [jax.ShapeDtypeStruct((_START_ROWS, *each.shape[1:]), each.dtype) for each in data.values()]
        program, closed_over = trace(both, shapes, f"a rule of {model.name}")
        return (
            fingerprint(program),
            str(jax.tree.structure(jax.eval_shape(both, *shapes))),
            model.labels,
            *(each.tobytes() for each in closed_over),
        )

    def take(self, index: np.ndarray) -> "Problem":
        data = {
            name: each
            for name, each in self.rows.data.items()
            if name not in self.layout.products.values() or name in self.kernel.data
        }
        rows = self.rows.replace(designs={}, data=data).take(index)
        return self.replace(rows=rows, designs=[design.take(index) for design in self.designs])

    def loose_columns(self, term: int) -> np.ndarray:
        """The columns of a design on which no coefficient is fixed."""
        pinned = self.layout.pinned[self.layout.coordinates[self.layout.term_parts[term]]]
        return np.isnan(pinned.reshape(self.layout.terms[term])).all(axis=0)

    def whitened(self) -> "Problem":
        found = [design.whitened(self.loose_columns(term)) for term, design in enumerate(self.designs)]
        transform = joint_transform(self.layout, [transform for _, transform in found])
        return self if transform is None else self.replace(designs=[each for each, _ in found], transform=transform)

    def in_user_units(self, free: np.ndarray) -> np.ndarray:
        point = self.layout.expand(free)
        return point if self.transform is None else self.transform @ point

    def in_solver_units(self, point: np.ndarray) -> np.ndarray:
        return (point if self.transform is None else np.linalg.solve(self.transform, point))[self.layout.free]

    def folded(self) -> "Problem":
        """With the designs as data and every coordinate shared, so that a new basis can mix them all."""
        kernel, terms, block = self.kernel, self.layout.terms, self.block()
        offsets = [np.zeros(self.rows.count) if each is None else each for each in block.offsets]
        arrays = [*block.data, *(design.dense() for design in block.designs), *offsets]
        own, last = len(block.data), len(arrays)
        names = [*kernel.data, *range(own, last)]

        def of_row(*values: Any) -> Any:
            designs = [TracedDesign(row[:, None]) for row in values[own : own + len(terms)]]
            row = Block([], designs, values[own + len(terms) : last], None)
            eta, shared = linear_predictors(terms, row, values[last], jax.numpy)
            shared = np.zeros(0) if shared is None else shared
            return kernel.rows(eta, shared, [each[None] for each in values[:own]], values[last + 1 :])[0]

        def make() -> Kernel:
            program, _ = trace(of_row, shapes, self.model.name)
            inputs = program.inputs
            return Kernel(
                program, dict(zip(names, inputs, strict=False)), [], [inputs[last]], inputs[last + 1 :], kernel.forward
            )

        like = [*(each[0] for each in arrays), self.layout.pinned, *self.constants]
        shapes = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in like]
        layout = copy.copy(self.layout)
        layout.terms, layout.term_parts = (), []
        rows = self.rows.replace(data=dict(zip(names, arrays, strict=True)), designs={}, offsets={})
        folded = remembered(("folded", kernel, terms, *shapes), make)
        return self.replace(rows=rows, layout=layout, kernel=folded, designs=[])

    def rebased(self, basis: np.ndarray) -> "Problem":
        """With the shared coordinates taken along the columns of `basis`."""
        transform = np.eye(self.layout.size) if self.transform is None else self.transform.copy()
        transform[:, -len(basis) :] = transform[:, -len(basis) :] @ basis
        return self.replace(
            kernel=self.kernel.variant(rebased=True), constants=[*self.constants, basis], transform=transform
        )

    def starts(self, given: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The starting points in the user's units, and which coordinates they chose."""
        levels = self.levels()
        given = given_start(self.layout, levels) if given is None else given
        guessed = np.full((1, self.layout.size), np.nan)
        if self.model.start and np.isnan(given).any():
            index = self._typical_rows()
            data = {name: array[index] for name, array in self.rows.data.items()}
            offsets = [None if offset is None else offset[index] for offset in self.offsets]
            guessed = guessed_starts(self.model, self.layout, data, offsets, levels, np)
        return first_finite(given, guessed, default_start(self.layout, levels), np), ~np.isnan(given)

    def levels(self) -> list[np.ndarray]:
        """For each design, coefficients that make every row's predictor 1, or as near as can be."""
        parts = self.layout.term_parts
        return [
            self.rows.designs[part.name].level() if part.columns else np.ones(design.width)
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
    return Problem(model, recipe, rows, layout, kernel, constants, [], declared=(params, fixed)).with_rows(rows)


def whole_data_model(loglik: Callable[..., Any], params: Mapping[str, Any]) -> Model:
    """A function of the params dict, as a model of a single row with no data."""
    if set(params) <= set(arguments(loglik)) and len(arguments(loglik)) > 1:
        return from_function(loglik, params)

    name = getattr(loglik, "__name__", "loglik")

    def of_dict(values: dict[str, Any]) -> Any:
        try:
            return loglik(values[next(iter(params))] if list(params) == list(arguments(loglik)) else values)
        except KeyError as error:
            raise ValueError(f"`{name}` reads the parameter {error}, which `params` lacks.") from error

    return from_function(ByName(of_dict, dict.fromkeys(params, True), name), params)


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
