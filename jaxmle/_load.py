"""`load`, which opens a saved fit."""

from collections.abc import Mapping
from typing import Any

from ._execution.fitted import Fitted
from ._results.fit import Fit
from ._results.fits import Fits
from ._saving.files import load_file
from ._threads import numerics


def load(path: Any, model: Any = None, *, params: Mapping[str, Any] | None = None) -> Any:
    """Open what `Fit.save` or `Fits.save` wrote. No code from the file is run.

    Args:
        path: The file.
        model: A model of your own, as `fit` was given it. It is checked against the file.
        params: As `fit` was given them, where they hold a module or a link of your own.

    Returns:
        A `Fit` or `Fits`, with no rows: it gives its table, summary and predictions for new rows.
    """
    with numerics():
        found, extra = load_file(path, model, params)
        return Fit(found, extra) if isinstance(found, Fitted) else Fits(found, extra)
