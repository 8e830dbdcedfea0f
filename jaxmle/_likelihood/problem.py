"""A model bound to its rows: all that is needed to compute the sums at any point."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np

from .._data.design import Design, spread
from .._data.rows import Recipe, Rows
from .._data.table import Table
from .._model import Model, call
from .._wording import listing, shown
from .compiling import remembered
from .density import AsTraced
from .fingerprints import fingerprint
from .functions import PointFunction
from .kernel import Kernel
from .layout import Layout
from .program import trace
from .starts import default_start, first_finite, given_start, guessed_starts
from .sums import Block, TracedDesign, linear_predictors

FIRTH = "firth"
_START_ROWS = 512  # always this many, so that a rule written with jax.numpy compiles once


class Piece(NamedTuple):
    """A plain problem whose sums are some of another's."""

    problem: "Problem"
    embedding: np.ndarray | None  # from the whole's free coordinates to its own; None if they are the same
    units: np.ndarray  # the places of its rows among the whole's units

    def own(self, free: Any) -> Any:
        return free if self.embedding is None else self.embedding @ free


def pulled_back(embedding: Any, sums: Sequence[Any]) -> Sequence[Any]:
    """A piece's sums in the coordinates of the whole."""
    if embedding is None:
        return sums
    return [sums[0], *(each @ embedding for each in sums[1:2]), *(embedding.T @ each @ embedding for each in sums[2:])]


@dataclass(frozen=True)
class Problem:
    """`designs` go by term. Where some are whitened, `transform` takes a point back to the user's units."""

    holds_rows: ClassVar[bool] = True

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
    made: tuple[Any, ...] = ()  # the methods, with their arguments, that led here from the problem as it was read
    label: Any = None  # within a joint likelihood
    as_traced: AsTraced | None = None

    @functools.cached_property
    def pieces(self) -> Sequence[Piece]:
        """Empty for a plain problem, in which one kernel serves all the rows."""
        return ()

    @property
    def plain_pieces(self) -> Sequence[Piece]:
        return self.pieces or [Piece(self, None, np.zeros(0, int))]

    @functools.cached_property
    def units(self) -> Rows:
        """The count and the weights of what is independent: rows, or whole groups."""
        return self.rows

    @property
    def strata(self) -> list[Rows]:
        """The sets of units that a bootstrap draws from, each apart."""
        return [self.units]

    @property
    def has_rows(self) -> bool:
        return bool(self.rows.data)

    @property
    def block_limit(self) -> int | None:
        """On the kernel's rows at once, where each stands for much."""
        return None

    @property
    def work(self) -> int:
        return self.rows.count

    @property
    def kinks(self) -> int:
        """Those that can be rounded off."""
        return 0 if self.pieces else self.kernel.kinks

    def place(self, row: int) -> str:
        """Completes a message about one of the kernel's rows."""
        sources = self.recipe.roles.data
        data = ", ".join(
            f"{listing([sources[name] if isinstance(sources[name], str) else name])} is {shown(array[row])}"
            for name, array in self.rows.data.items()
        )
        return f" in row {self.rows.position(row)}, where {data}" if data else ""

    def sample(self, size: int) -> "Problem":
        """Of up to `size` rows, spread over all."""
        return self.take(spread(self.rows.count, size))

    def summed(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function` of the problem, where its rows are. It returns a list of sums over them."""
        return function(self, *arguments)

    def gathered(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Likewise, with a small result for each partition of the rows; None for one that is empty."""
        return [function(self, *arguments)]

    def fields(self) -> dict[str, Any]:
        """To make another kind of problem of."""
        return {each.name: getattr(self, each.name) for each in dataclasses.fields(Problem)}

    def resampled(self, times: np.ndarray) -> "Problem":
        """With these frequencies for its units."""
        return self.with_rows(self.rows.replace(frequencies=times.astype(float)).take(np.flatnonzero(times)))

    @functools.cached_property
    def total_weight(self) -> float:
        return self.rows.total_weight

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
        program, closed_over = trace(both, shapes, f"a rule of {model.name}", lifts=False)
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
        designs = [each for each, _ in found]
        return self if transform is None else self.replace(designs=designs, transform=transform, made=(("whitened",),))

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
            program, _ = trace(of_row, shapes, self.model.name, lifts=False)
            inputs = program.inputs
            return Kernel(
                program, dict(zip(names, inputs, strict=False)), [], [inputs[last]], inputs[last + 1 :], kernel.forward
            )

        like = [*(each[0] for each in arrays), self.layout.pinned, *self.constants]
        shapes = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in like]
        rows = self.rows.replace(data=dict(zip(names, arrays, strict=True)), designs={}, offsets={})
        folded = remembered(("folded", kernel, terms, *shapes), make)
        return self.replace(
            rows=rows, layout=self.layout.without_terms(), kernel=folded, designs=[], made=(*self.made, ("folded",))
        )

    def rebased(self, basis: np.ndarray) -> "Problem":
        """With the shared coordinates taken along the columns of `basis`."""
        transform = np.eye(self.layout.size) if self.transform is None else self.transform.copy()
        transform[:, -len(basis) :] = transform[:, -len(basis) :] @ basis
        return self.replace(
            kernel=self.kernel.variant(rebased=True),
            constants=[*self.constants, basis],
            transform=transform,
            made=(*self.made, ("rebased", basis)),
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
