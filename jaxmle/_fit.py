"""`fit`, which wires the stages together."""

import numbers
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from ._data.roles import DataOptions
from ._data.table import is_dask
from ._execution.lean_fitted import fitted_of
from ._execution.penalties import penalized
from ._execution.refining import solve_refined
from ._execution.settings import Settings
from ._results.fit import Fit
from ._results.messages import FitWarning
from ._setup import set_up
from ._threads import numerics, serial_blas


def fit(
    model: Any,
    data: Any = None,
    predictors: Any = None,
    *,
    params: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
    intercept: bool = True,
    response: Any = None,
    columns: Mapping[str, Any] | None = None,
    freq_weights: Any = None,
    sampling_weights: Any = None,
    offset: Any = None,
    missing: str = "raise",
    nobs: float | None = None,
    penalty: Any = None,
    optimizer: Any = None,
    max_steps: int | None = None,
    batch_size: int | None = None,
    starts: int | Sequence[Mapping[str, Any]] | None = None,
    seed: int = 0,
    device: Any = None,
    progress: bool | None = None,
) -> Fit:
    """Maximize a log-likelihood, and check that the result is a maximum.

    Args:
        model: A registered name, a `Model`, or the log-density of one row as a plain function. Without
            `data`, a function from the dict of parameters to the whole log-likelihood, or a `joint`.
        data: The response as an array or series, a mapping of arrays, or a pandas, polars, pyarrow or Dask table.
            Axis 0 counts rows.
        predictors: A formula or a matrix for the first parameter, or {parameter: formula or matrix}.
        params: {name: start or space}. For a plain function, it says which arguments are parameters.
        fixed: {name: value} to hold still, by parameter or by flat name.
        intercept: Whether a matrix gets an intercept, if none of its columns is constant.
        response: The response's column, where no formula names it.
        columns: {argument: column} where their names differ. A list of columns makes a vector.
        freq_weights: A column or an array. A row of weight w counts as w rows.
        sampling_weights: A column or an array of survey weights. Errors are then sandwich errors.
        offset: A column or an array to add on the first parameter's link scale, or a dict by parameter.
        missing: "raise", or "drop" to leave out rows with missing values.
        nobs: The number of observations, for BIC, where the rows do not tell it.
        penalty: A function of the params dict to subtract from the log-likelihood, such as a ridge; or "firth".
        optimizer: Any optax optimizer, in place of Newton's method. It minimizes minus the mean log-likelihood.
        max_steps: The limit on steps: by default 1,000, or 20,000 with an `optimizer`.
        batch_size: How many rows (or groups) each step of the `optimizer` sees, shuffled by `seed`. Without an
            `optimizer`, Adam steers on such minibatches, and the default method finishes.
        starts: Several starts, of which the best maximum is kept: a list of dicts like `params`, or how many
            to try, of which all but the usual one are random.
        seed: For random starts and minibatches.
        device: "cpu", "gpu", a JAX device or a list of them. By default, a GPU for large fits if JAX has one.
        progress: Whether to show progress after two seconds. By default, on a terminal or in a notebook.

    Returns:
        A `Fit`. Unless its status is "converged", one `FitWarning` is emitted too.

    Raises:
        ValueError: The input cannot be fitted. The message names the cause.
    """
    if nobs is not None and not (isinstance(nobs, numbers.Real) and nobs > 0):
        raise ValueError(f"`nobs` must be a positive number, not {nobs!r}.")
    options = DataOptions(predictors, intercept, response, columns, freq_weights, sampling_weights, offset, missing)
    settings = Settings(optimizer, max_steps, starts, seed, device, progress, batch_size)
    if is_dask(data, vars(options)):
        settings.require_remote(penalty)
    with numerics(), serial_blas():
        problem = penalized(set_up(model, data, options, params, fixed), penalty, settings)
        problem = problem if problem.holds_rows else problem.replace(device=device)
        result = Fit(fitted_of(*solve_refined(problem, settings), settings), nobs)
    if not result.converged:
        warnings.warn(result.message, FitWarning, stacklevel=2)
    return result
