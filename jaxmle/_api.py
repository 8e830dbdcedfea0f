"""The public names."""

from . import _models as _models
from . import special
from ._evaluate import Likelihood, joint
from ._fit import fit
from ._fit_many import fit_many
from ._inference.hypotheses import ChiSquared
from ._load import load
from ._model import Model, Support, get_model, list_models, model, register
from ._models.censoring import censored, interval_censored
from ._models.distributions import from_distribution
from ._models.grouping import grouped
from ._models.inflation import zero_inflated
from ._models.mixtures import mixture
from ._models.normalizing import normalized
from ._models.random_effects import random_intercept
from ._models.truncation import truncated
from ._results.bootstrap import Bootstrap
from ._results.comparing import compare, lr_test
from ._results.fit import Fit
from ._results.fits import Fits
from ._results.messages import FitWarning
from ._solve import Solution, solve
from ._solver.newton import newton
from ._solver.outcome import STATUSES
from ._spaces import Link, Space, covariance, interval, ordered, positive, real, simplex, unit_interval

__all__ = [
    "STATUSES",
    "Bootstrap",
    "ChiSquared",
    "Fit",
    "FitWarning",
    "Fits",
    "Likelihood",
    "Link",
    "Model",
    "Solution",
    "Space",
    "Support",
    "censored",
    "compare",
    "covariance",
    "fit",
    "fit_many",
    "from_distribution",
    "get_model",
    "grouped",
    "interval",
    "interval_censored",
    "joint",
    "list_models",
    "load",
    "lr_test",
    "mixture",
    "model",
    "newton",
    "normalized",
    "ordered",
    "positive",
    "random_intercept",
    "real",
    "register",
    "simplex",
    "solve",
    "special",
    "truncated",
    "unit_interval",
    "zero_inflated",
]
