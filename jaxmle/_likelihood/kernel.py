"""Derivatives of a block of rows, in each row's few linear predictors and in the parameters they share."""

import functools
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp

from .compiling import tuned_jit
from .indices import disturbed, reads_by_index
from .program import Program
from .smoothing import DATA, PARAMETERS, smoothed

# "products" are weighted outer products of the rows' scores, in the place of second derivatives.
# "along" takes a direction after the coordinates, and gives the Hessian times that in the place of the gradient.
Order = Literal["value", "score", "hessian", "products", "along"]
DEPTH = {"value": 1, "score": 2, "hessian": 3, "products": 3}  # how many sums an order gives

_MOST_NUMBERS = 1 << 24  # in any array that differentiating makes
_LAPACK = ("cholesky", "triangular_solve", "lu", "qr", "geqrf", "eig", "eigh", "svd", "schur", "tridiagonal_solve")
_lapack_turn = threading.Lock()


class Derivatives(NamedTuple):
    """Of the weighted log-likelihood: m predictors, q shared coordinates, n rows. None where not needed."""

    value: Any
    by_eta: Any = None  # (m, n)
    by_shared: Any = None  # (q,)
    eta_eta: Any = None  # (m, m, n)
    shared_eta: Any = None  # (q, m, n)
    shared_shared: Any = None  # (q, q)


class Kernel:
    """It knows nothing of designs, so one compiled kernel serves every formula and every row count."""

    def __init__(
        self,
        program: Program,
        data: Mapping[Any, Any],
        by_row: Sequence[Any],
        shared: Sequence[Any],
        constants: Sequence[Any],
        forward: bool = False,
        rebased: bool = False,
        smoothed: bool = False,
    ) -> None:
        """Args:
        forward: Slower with many parameters, but a NaN in the unused branch of a `where` does not reach it.
        rebased: Takes a matrix as a last constant, and differentiates along its columns. For nearly collinear
            parameters that keeps digits which transforming the finished Hessian would have lost.
        smoothed: Takes the widths over which to round off each kink as a last constant.
        """
        rest = [*by_row, *shared, *constants]
        used = program.between([*data.values(), *rest], program.outputs).readers
        self.data = {name: variable for name, variable in data.items() if variable in used}
        self.program = program.between([*self.data.values(), *rest], program.outputs)
        self._by_row, self._shared, self._constants = by_row, shared, constants
        self.predictors, self.shared = (sum(each.aval.size for each in group) for group in (by_row, shared))
        self.forward = forward or (self.program.uses("while") and not self._reverses())
        self._rebased, self._smoothed, self._uses_lapack = rebased, smoothed, self.program.uses(*_LAPACK)
        self.options = {
            name: True for name, on in (("forward", forward), ("rebased", rebased), ("smoothed", smoothed)) if on
        }
        self.variant = functools.cache(self._variant)
        self._width = self.program.widest([*self.data.values(), *by_row] if data else shared)
        self.row_numbers = self._width * max(self.predictors, self.shared, 1)
        self.compiled = functools.cache(lambda order: tuned_jit(functools.partial(self.derivatives, order)))

    def _reverses(self) -> bool:
        """Reverse mode cannot go through a `while` loop, unless no derivative has to."""
        moving = tuple(range(len(self.data), len(self.data) + len(self._by_row) + len(self._shared)))
        shapes = [jax.ShapeDtypeStruct(each.aval.shape, each.aval.dtype) for each in self.program.inputs]
        try:
            jax.eval_shape(jax.grad(lambda *values: self.program(*values)[0], moving), *shapes)
        except (ValueError, NotImplementedError):
            return False
        return True

    def run(self, compiled: Any, *arguments: Any) -> Any:
        """Call a compiled function of this kernel. Batched LAPACK calls side by side deadlock XLA's thread pool."""
        if not self._uses_lapack:
            return compiled(*arguments)
        with _lapack_turn:
            return jax.block_until_ready(compiled(*arguments))

    @property
    def scalar_shape(self) -> tuple[int, ...]:
        """Of the only predictor or shared coordinate, where there is just one."""
        return [*self._by_row, *self._shared][0].aval.shape

    def block_rows(self, most: int, hessian: bool = True) -> int:
        """A power of two, smaller where rows are heavy."""
        numbers = self.row_numbers if hessian or self.forward else 8 * self._width
        return min(most, 1 << max(int(math.log2(_MOST_NUMBERS / numbers)), 0))

    def _variant(self, **options: bool) -> "Kernel":
        """The same function with other options; see the constructor."""
        groups = self.data, self._by_row, self._shared, self._constants
        return Kernel(self.program, *groups, **{"forward": self.forward, **options})

    @functools.cached_property
    def kinks(self) -> int:
        """How many places of the function can have a kink in each row."""
        if not self.program.uses("abs", "max", "min", "gt", "ge", "lt", "le"):
            return 0
        shapes = [jax.ShapeDtypeStruct(each.aval.shape, each.aval.dtype) for each in self.program.inputs]
        return len(jax.eval_shape(lambda *values: smoothed(self.program, values, self._marks, None)[1], *shapes))

    @property
    def _marks(self) -> list[int]:
        """Without rows, the arrays that the function closes over are its data."""
        closed = [DATA * (not self.data and each.aval.size > 1) for each in self._constants]
        return [DATA] * len(self.data) + [PARAMETERS] * (len(self._by_row) + len(self._shared)) + closed

    @functools.cached_property
    def compiled_distances(self) -> Any:
        def distances(*values: Any) -> list[Any]:
            return [smoothed(self.program, values, self._marks, None)[1]]

        return jax.jit(functools.partial(self.rows, program=distances))

    @functools.cached_property
    def hoisted(self) -> tuple[Callable[..., dict[Any, Any]], "Kernel"] | None:
        """A function for the costly terms in the data alone, and a kernel that takes them as data."""
        terms = self.program.costly_terms(list(self.data.values()), [*self._by_row, *self._shared])
        if not terms or self._rebased or self._smoothed:
            return None
        prelude = self.program.between([*self.data.values(), *self._constants], terms)

        def compute(data: Mapping[Any, Any], constants: Sequence[Any]) -> dict[Any, Any]:
            values = jax.vmap(lambda *row: prelude(*row, *constants))(*(data[name] for name in self.data))
            return {f"term {at}": value for at, value in enumerate(values)}

        data = {**self.data, **{f"term {at}": term for at, term in enumerate(terms)}}
        return compute, Kernel(self.program, data, self._by_row, self._shared, self._constants, self.forward)

    @functools.cached_property
    def compiled_prelude(self) -> Any:
        return self.hoisted and jax.jit(self.hoisted[0])

    @functools.cached_property
    def compiled_rows(self) -> Any:
        """Each row's log-density and its derivatives, for finding the row at fault."""

        def inspect(eta: Any, shared: Any, data: Sequence[Any], constants: Sequence[Any]) -> Any:
            of = functools.partial(self.rows, data=data, constants=constants)
            return of(eta, shared), jnp.concatenate(self._along_each(of, eta, shared)).T

        return jax.jit(inspect)

    @functools.cached_property
    def compiled_values(self) -> Any:
        """As `compiled_rows`, with the sum of the derivatives, where there are too many to take one by one."""

        def inspect(eta: Any, shared: Any, data: Sequence[Any], constants: Sequence[Any]) -> Any:
            of = functools.partial(self.rows, data=data, constants=constants)
            value, slope = jax.jvp(of, (eta, shared), (jnp.ones_like(eta), jnp.ones_like(shared)))
            return value, slope[:, None]

        return jax.jit(inspect)

    @functools.cached_property
    def compiled_misindexed(self) -> Any:
        """None if the function reads no array at an index from the data."""
        return jax.jit(self.misindexed) if reads_by_index(self.program, list(self.data.values())) else None

    def misindexed(self, eta: Any, shared: Any, data: Sequence[Any], constants: Sequence[Any]) -> Any:
        """Which rows' log-density depends on a read outside an array."""
        from_data = [at < len(data) for at in range(len(self.program.inputs))]
        # Off the start, where a parameter of 0 may hide what is read.
        eta, shared = eta + 0.01, shared + 0.01
        own = self.rows(eta, shared, data, constants)
        other = self.rows(eta, shared, data, constants, lambda *values: disturbed(self.program, values, from_data))
        return jnp.isfinite(own) & ~jnp.isclose(own, other, rtol=1e-12, atol=0)

    def rows(self, eta: Any, shared: Any, data: Sequence[Any], constants: Sequence[Any], program: Any = None) -> Any:
        """The log-density of each row."""
        program = program or self.program
        if self._smoothed:
            *constants, widths = constants
            program = lambda *values: smoothed(self.program, values, self._marks, widths)[:1]  # noqa: E731
        if self._rebased:
            shared, constants = constants[-1] @ shared, constants[:-1]
        common = [*_split(shared, self._shared), *constants]
        axes = [0] * len(data) + [-1] * len(self._by_row)
        if not axes:
            return jax.tree.map(lambda each: each[None], program(*common)[0])
        return jax.vmap(lambda *row: program(*row, *common)[0], axes)(*data, *_split(eta, self._by_row))

    def derivatives(self, *arguments: Any, **keywords: Any) -> Derivatives:
        try:
            return self._derivatives(*arguments, **keywords)
        except (NotImplementedError, ValueError) as error:
            raise ValueError(
                f"JAX cannot differentiate the log-density twice: {error}. Tails of the gamma, beta, t and "
                "negative binomial distributions are the usual cause; jaxmle.special has sound ones."
            ) from error

    def _derivatives(
        self, order: Order, eta: Any, shared: Any, weights: Any, data: Sequence[Any], constants: Sequence[Any]
    ) -> Derivatives:
        eta = jnp.zeros((0, len(weights))) if eta is None else eta
        shared = jnp.zeros(0) if shared is None else shared
        of = functools.partial(self.rows, data=data, constants=constants)

        def total(eta: Any, shared: Any) -> Any:
            return jnp.sum(weights * of(eta, shared))

        def first(eta: Any, shared: Any) -> Any:
            if not self.forward:
                return jax.value_and_grad(total, (0, 1))(eta, shared)
            by_eta, by_shared = self._along_each(of, eta, shared)
            return total(eta, shared), (by_eta * weights, by_shared @ weights)

        if order == "value":
            return Derivatives(total(eta, shared))
        if order == "along":
            at, way = zip(jnp.split(eta, 2), jnp.split(shared, 2), strict=True)
            (value, _), (_, slopes) = jax.jvp(first, at, way)
            second = ()
        elif order == "products":
            a, b = self._along_each(of, eta, shared)
            value, slopes = total(eta, shared), (a * weights, b @ weights)
            second = a[:, None] * slopes[0], b[:, None] * slopes[0], (b * weights) @ b.T
        elif order == "hessian":
            # One evaluation serves every order. XLA does not see that two would be the same.
            (value, slopes), change = jax.linearize(first, eta, shared)
            (eta_eta, _), (shared_eta, shared_shared) = self._along_each(lambda *way: change(*way)[1], eta, shared)
            second = eta_eta, shared_eta, shared_shared
        else:
            (value, slopes), second = first(eta, shared), ()
        return Derivatives(*(each if each.size else None for each in (value, *slopes, *second)))

    def _along_each(self, function: Callable[..., Any], eta: Any, shared: Any) -> tuple[Any, Any]:
        """Derivatives along each predictor, in all rows at once, and along each shared coordinate."""

        def along_eta(unit: Any) -> Any:
            return jax.jvp(lambda at: function(at, shared), (eta,), (jnp.broadcast_to(unit[:, None], eta.shape),))

        def along_shared(unit: Any) -> Any:
            return jax.jvp(lambda at: function(eta, at), (shared,), (unit,))

        def each(along: Callable[[Any], Any], count: int, other: Any) -> Any:
            if count == 0:
                return jax.tree.map(lambda like: jnp.zeros((0, *like.shape[1:])), other)
            if count == 1:
                return jax.tree.map(lambda tangent: tangent[None], along(jnp.ones(1))[1])
            at_once = max(4 * _MOST_NUMBERS * count // (self.row_numbers * eta.shape[1]), 1)
            if at_once >= count:
                return jax.vmap(lambda unit: along(unit)[1])(jnp.eye(count))
            return jax.lax.map(lambda unit: along(unit)[1], jnp.eye(count), batch_size=at_once)

        if not self.predictors:
            by_shared = each(along_shared, self.shared, None)
            return each(along_eta, 0, by_shared), by_shared
        by_eta = each(along_eta, self.predictors, None)
        return by_eta, each(along_shared, self.shared, by_eta)


def _split(flat: Any, variables: Sequence[Any]) -> list[Any]:
    pieces, start = [], 0
    for variable in variables:
        size = variable.aval.size
        pieces.append(flat[start : start + size].reshape(variable.aval.shape + flat.shape[1:]))
        start += size
    return pieces
