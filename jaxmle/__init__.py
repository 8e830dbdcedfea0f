"""Maximum likelihood for any model: write one row's log-density, get estimates, errors and a verdict."""

from . import _models as _models
from . import special
from ._evaluate import Likelihood
from ._fit import fit
from ._fit_many import fit_many
from ._model import Model, Support, get_model, list_models, model, register
from ._results.fit import Fit
from ._results.fits import Fits
from ._results.messages import FitWarning
from ._solver.newton import newton
from ._solver.outcome import STATUSES
from ._spaces import Link, Space, covariance, interval, ordered, positive, real, simplex, unit_interval

__version__ = "0.1.0"

__all__ = [
    "STATUSES",
    "Fit",
    "FitWarning",
    "Fits",
    "Likelihood",
    "Link",
    "Model",
    "Space",
    "Support",
    "covariance",
    "fit",
    "fit_many",
    "get_model",
    "interval",
    "list_models",
    "model",
    "newton",
    "ordered",
    "positive",
    "real",
    "register",
    "simplex",
    "special",
    "unit_interval",
]
