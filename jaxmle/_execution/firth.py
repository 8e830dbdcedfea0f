"""Firth's penalty, ½ log det XᵀWX, where each row's expected information W is a function of one predictor."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._likelihood.compiling import in_blocks, remembered
from .._likelihood.kernel import Kernel
from .._likelihood.problem import Problem
from .._likelihood.sums import Block, TracedDesign, linear_predictors
from .._solver.algebra import algebra_for
from .._threads import add_up

MAX_FIRTH_COORDINATES = 300  # the penalty's Hessian needs their cube in memory
_BLOCK = 1024


def require_firth(problem: Problem) -> None:
    model, kernel, size = problem.model, problem.kernel, len(problem.layout.free)
    response = next(iter(model.data_arguments), None)
    served: Any = model.grouping is None and response in kernel.data and kernel.predictors + kernel.shared == 1
    if served and model.labels != "binary":
        data = {name: _first_rows(problem.rows.data[name]) for name in kernel.data}
        eta, moved = (
            np.linspace(-1, 1, len(data[response])),
            data | {response: (data[response] + 1).astype(data[response].dtype)},
        )
        own, other = (_information_on_host(problem, eta, list(each.values()))[0] for each in (data, moved))
        known = np.isfinite(own + other)
        served = known.any() and np.allclose(own[known], other[known], rtol=1e-9, atol=0) and (own[known] >= 0).all()
    if not served:
        raise ValueError(
            f'penalty="firth" does not serve `{model.name}`. It needs a model with one free parameter, and either a '
            "binary response or an information that does not depend on the response, as in `binomial` and "
            "`poisson`. Pass a function as `penalty` instead, such as a ridge."
        )
    if size > MAX_FIRTH_COORDINATES:
        raise ValueError(
            f'penalty="firth" takes at most {MAX_FIRTH_COORDINATES} coefficients, not {size:,}. '
            "Pass a function as `penalty` instead, such as a ridge."
        )


def _first_rows(array: Any) -> np.ndarray:
    """Stand-ins, if JAX is tracing them."""
    return array[:64] if isinstance(array, np.ndarray) else np.ones((64, *array.shape[1:]), array.dtype)


def _information(kernel: Kernel, binary: int | None, eta: Any, data: Sequence[Any], constants: Sequence[Any]) -> Any:
    """Each row's expected information in `eta`, and its two derivatives. `binary` is the response's place."""

    def slope_of(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return lambda eta: jax.jvp(function, (eta,), (jnp.ones_like(eta),))[1]

    def log_density(data: Sequence[Any], eta: Any) -> Any:
        return jax.vmap(lambda eta, *row: kernel.program(*row, eta.reshape(kernel.scalar_shape), *constants)[0])(
            eta, *data
        )

    def information(eta: Any) -> Any:
        if binary is None:
            return -slope_of(slope_of(functools.partial(log_density, data)))(eta)
        outcomes = [[*data[:binary], jnp.full_like(data[binary], y), *data[binary + 1 :]] for y in (0, 1)]
        return sum(
            jnp.exp(log_density(each, eta)) * slope_of(functools.partial(log_density, each))(eta) ** 2
            for each in outcomes
        )

    return jnp.stack([information(eta), slope_of(information)(eta), slope_of(slope_of(information))(eta)])


def _binary_place(problem: Problem) -> int | None:
    response = next(iter(problem.model.data_arguments))
    return list(problem.kernel.data).index(response) if problem.model.labels == "binary" else None


def _information_on_host(problem: Problem, eta: np.ndarray, data: Sequence[Any]) -> np.ndarray:
    kernel, binary = problem.kernel, _binary_place(problem)
    compiled = remembered(
        ("firth", kernel, binary), lambda: jax.jit(lambda *given: _information(kernel, binary, *given).T)
    )
    return in_blocks(lambda block: compiled(*block, problem.constants), (eta, list(data)), len(eta), _BLOCK).T


def _factored(information: Any) -> tuple[Any, Any]:
    """The penalty to subtract, and the inverse root. Fits run along the trailing axes."""
    ops = algebra_for(information)
    root = ops.xp.asarray(ops.inverse_root(information, 1.0 * (ops.diagonal(information) == 0)))
    return ops.total(ops.xp.log(ops.diagonal(root))), root


def _second_pass(columns: Any, weights: Any, root: Any, xp: Any, curved: bool = True) -> list[Any]:
    """Sums over rows: the gradient, and the two pieces of the Hessian."""
    whitened = root.T @ columns
    leverage = (whitened**2).sum(axis=0)
    gradient = -0.5 * columns @ (weights[1] * leverage)
    if not curved:
        return [gradient]
    slopes = [(whitened * each) @ whitened.T for each in columns * weights[1]] if xp is np else None
    slopes = (
        xp.einsum("jn,an,bn->jab", columns * weights[1], whitened, whitened) if slopes is None else np.stack(slopes)
    )
    return [gradient, (columns * (weights[2] * leverage)) @ columns.T, slopes.reshape(len(columns), -1)]


def _hessian(bends: Any, slopes: Any) -> Any:
    return 0.5 * (slopes @ slopes.mT - bends)


def firth_on_host(problem: Problem, free: np.ndarray, most: int) -> list[Any]:
    """What is subtracted from the log-likelihood, its gradient and its Hessian; or the first `most`."""
    layout, count = problem.layout, problem.rows.count
    point, step = layout.expand(free), max((1 << 17) // layout.size, _BLOCK)
    spans, weights = [slice(at, min(at + step, count)) for at in range(0, count, step)], np.empty((3, count))

    def columns(rows: slice) -> np.ndarray:
        return (
            problem.designs[0].take(rows).dense().T[layout.free]
            if layout.terms
            else np.ones((1, rows.stop - rows.start))
        )

    def first_pass(rows: slice) -> list[Any]:
        block, own = problem.block(rows), columns(rows)
        eta = linear_predictors(layout.terms, block, point, np)[0][0] if layout.terms else point * own[0]
        weights[:, rows] = _information_on_host(problem, eta, block.data) * (
            1 if block.weights is None else block.weights
        )
        return [(own * weights[0, rows]) @ own.T]

    value, root = _factored(add_up(first_pass, spans)[0])
    if problem.transform is not None:  # the determinant is that in the user's units
        value += np.linalg.slogdet(problem.transform)[1]
    if most == 1:
        return [value]
    gradient, *pieces = add_up(lambda rows: _second_pass(columns(rows), weights[:, rows], root, np, most > 2), spans)
    return [value, gradient, *([_hessian(*pieces)] if pieces else [])]


def firth_in_tiles(
    problem: Problem, points: Any, block: Block, axes: Any, constants: Any, by_fit: Any, by_tile: Any
) -> list[Any]:
    """The same for a pack, up to a constant. `points` are the tiles'; axis 0 of the results counts fits."""
    layout, binary = problem.layout, _binary_place(problem)

    def first_pass(point: Any, block: Block) -> Any:
        columns = block.designs[0] if layout.terms else jnp.ones((1, len(block.weights)))
        block = block._replace(designs=[TracedDesign(each) for each in block.designs])
        eta = linear_predictors(layout.terms, block, point, jnp)[0][0] if layout.terms else point * columns[0]
        columns, weights = (
            columns[layout.free],
            _information(problem.kernel, binary, eta, block.data, constants) * block.weights,
        )
        return columns, weights, (columns * weights[0]) @ columns.T

    columns, weights, information = jax.vmap(first_pass, (0, axes))(points, block)
    value, root = _factored(jnp.moveaxis(by_fit(information), 0, -1))
    sums = jax.vmap(functools.partial(_second_pass, xp=jnp))(columns, weights, by_tile(jnp.moveaxis(root, -1, 0)))
    gradient, *pieces = map(by_fit, sums)
    return [value, gradient, _hessian(*pieces)]
