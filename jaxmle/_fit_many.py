"""`fit_many`, which wires the stages together for a batch."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ._data.roles import DataOptions
from ._data.table import is_dask
from ._execution.reading import Job
from ._execution.settings import Settings
from ._model import get_model
from ._results.fits import Fits
from ._results.messages import FitWarning
from ._threads import numerics, serial_blas
from ._wording import listing, tallied


def fit_many(
    model: Any,
    data: Any,
    predictors: Any = None,
    *,
    by: Any = None,
    shared: Any = None,
    params: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
    intercept: bool = True,
    response: Any = None,
    columns: Mapping[str, Any] | None = None,
    freq_weights: Any = None,
    sampling_weights: Any = None,
    offset: Any = None,
    missing: str = "raise",
    penalty: Any = None,
    optimizer: Any = None,
    max_steps: int | None = None,
    batch_size: int | None = None,
    starts: int | Sequence[Mapping[str, Any]] | None = None,
    seed: int = 0,
    device: Any = None,
    progress: bool | None = None,
) -> Fits:
    """Fit one model many times, with what a loop of `fit` would give on the same design.

    Levels, the response's coding, transforms and the intercept are settled once, on all the data.
    Arguments that are not listed here are those of `fit`.

    Args:
        data: With `by`, a table. Without, an array or a mapping of arrays, in which axis 0 counts fits
            and axis 1 rows.
        predictors: As in `fit`. Without `by`, a matrix with two axes is common to all fits, and one with
            three holds a matrix for each. Weights and offsets likewise have one axis or two.
        by: A column, a list of columns, or a label for each row. Each group gets a fit.
        shared: Without `by`, a mapping or a table of data that are common to all fits.
        params: As in `fit`. A start may have a leading axis, with one value for each fit.

    Returns:
        `Fits`. Bad data in one fit give it the status "invalid_data". One `FitWarning` counts the fits
        that did not converge.
    """
    options = DataOptions(predictors, intercept, response, columns, freq_weights, sampling_weights, offset, missing)
    settings = Settings(optimizer, max_steps, starts, seed, device, progress, batch_size)
    with numerics(), serial_blas():
        job = Job(get_model(model) if isinstance(model, str) else model, options, params, fixed, penalty, settings)
        if is_dask(data, vars(options)):
            from ._dask.many import fit_many_remote

            fits = Fits(*fit_many_remote(job, data, by, shared))
        else:
            source, keys, per_fit = job.read(data, by, shared)
            fits = Fits(job.solve(source, per_fit), keys)
    failed = {status: count for status, count in fits.counts().items() if status != "converged"}
    if failed:
        first = fits._keys[int(np.argmin(fits.converged))]
        warnings.warn(
            f"{sum(failed.values()):,} of {len(fits):,} fits did not converge: "
            f"{tallied(failed)}. See `status` and "
            f"`message(key)`. The first is {listing([first])}. {fits.message(first)}",
            FitWarning,
            stacklevel=2,
        )
    return fits
