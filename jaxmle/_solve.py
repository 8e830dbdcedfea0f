"""`solve`: a fit as a pure function, for use inside JAX programs."""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.core
import jax.numpy as jnp
import numpy as np

from ._data.roles import DataOptions
from ._data.table import is_dask
from ._data.traced import is_traced, read_traced
from ._execution.implicit import implicit_solve
from ._execution.penalties import penalized
from ._execution.settings import Settings
from ._likelihood.binding import bind
from ._likelihood.density import row_shapes
from ._likelihood.parameters import as_model, require_dicts
from ._likelihood.traced_values import split_traced, traced_starts, with_traced
from ._setup import set_up
from ._threads import numerics, require_float64


class Solution(NamedTuple):
    """What `solve` returns: a pytree."""

    params: dict[str, Any]
    """As `Fit.params`. Unless the status is 0 they are only where the search stopped, and have NaN derivatives."""
    loglik: Any
    """Without any penalty."""
    status: Any
    """A place in `jaxmle.STATUSES`, where 0 is "converged"."""


def solve(
    model: Any,
    data: Any = None,
    predictors: Any = None,
    *,
    params: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
    freq_weights: Any = None,
    offset: Any = None,
    penalty: Any = None,
    optimizer: Any = None,
    max_steps: int | None = None,
    intercept: bool = True,
    labels: int | None = None,
) -> Solution:
    """Maximize a log-likelihood under `jit`, `vmap`, `scan` and `grad`, which must be applied with float64 on.

    Derivatives in the data, the weights, fixed values and whatever the log-density or the penalty closes over
    come from the implicit function theorem. Arguments that are not listed here are those of `fit`.

    Args:
        data: An array or a mapping of arrays.
        predictors: A matrix, or {parameter: matrix}.
        intercept: A traced matrix cannot show that it has a constant column, so pass False if it has one.
        labels: How many labels a traced response has, coded as 0, 1, ..., unless the model is binary.

    Returns:
        A `Solution`, which holds NumPy arrays if nothing was traced.
    """
    require_dicts(params, fixed)
    if is_dask(data, predictors):
        raise ValueError("`solve` takes arrays in memory. For Dask, use `fit`.")
    options = DataOptions(predictors, intercept, freq_weights=freq_weights, offset=offset)
    settings, in_float64 = Settings(optimizer, max_steps), jax.enable_x64.value
    (params, starts), (known, values) = split_traced(params), split_traced(fixed)
    rows_traced = is_traced(data, predictors, freq_weights, offset)
    require_float64(in_float64 or not (rows_traced or starts or values))
    if callable(own := penalty) and values:
        penalty = lambda given: own(given.replaced(values))  # noqa: E731
    with numerics():
        read = None
        if rows_traced and data is not None:
            model = as_model(model, params, known)
            read = read_traced(model, data, options, labels)
        with jax.core.eval_context():  # or an outer jit would take over arithmetic on known numbers
            problem = (
                set_up(model, data, options, params, known)
                if read is None
                else bind(model, read[1], read[0], row_shapes(read[0].data), params, known)
            )
            problem = penalized(problem, penalty, settings)
            closed_over = [*(each.problem.constants for each in ([] if rows_traced else problem.plain_pieces))]
            points = None if rows_traced else problem.starts()[0]
        traced = (
            rows_traced or bool(starts or values) or is_traced(closed_over, getattr(problem.penalty, "constants", ()))
        )
        require_float64(in_float64 or not traced)
        with contextlib.nullcontext() if traced else jax.core.eval_context():
            points = traced_starts(problem) if points is None else points
            points = jax.vmap(lambda point: with_traced(problem, point, starts)[0])(points) if starts else points
            pinned, constants = with_traced(problem, problem.layout.pinned, values)
            problem = problem.replace(constants=constants) if values else problem
            sound = np.True_ if read is None else read[2]
            point, loglik, status = implicit_solve(problem, settings, points, pinned, sound)
            if not traced:
                point, loglik, status = (np.asarray(each)[()] for each in (point, loglik, status))
            found = problem.layout.by_parameter(problem.layout.report(point[None])[0][0], lambda value: value)
        whole = {name: jax.tree.map(jnp.asarray, each) for name, each in values.items() if name in found}
    return Solution(found | whole, loglik, status)
