"""Special functions whose first and second derivatives are sound, tails included."""

from ._densities import gamma_logpdf, negative_binomial_logpmf, poisson_logpmf, student_t_logpdf
from ._elementary import expm1_ratio, log1mexp, log1mexpexp, log1p_ratio, logdiffexp
from ._gamma import betaln, digamma, gammaln, trigamma
from ._logistic import log_sigmoid, sigmoid, softplus
from ._normal import log_ndtr
from ._tails import (
    log_betainc,
    log_betaincc,
    log_gammainc,
    log_gammaincc,
    negative_binomial_logcdf,
    negative_binomial_logsf,
    student_t_logcdf,
)

__all__ = [
    "betaln",
    "digamma",
    "expm1_ratio",
    "gamma_logpdf",
    "gammaln",
    "log1mexp",
    "log1mexpexp",
    "log1p_ratio",
    "log_betainc",
    "log_betaincc",
    "log_gammainc",
    "log_gammaincc",
    "log_ndtr",
    "log_sigmoid",
    "logdiffexp",
    "negative_binomial_logcdf",
    "negative_binomial_logpmf",
    "negative_binomial_logsf",
    "poisson_logpmf",
    "sigmoid",
    "softplus",
    "student_t_logcdf",
    "student_t_logpdf",
    "trigamma",
]
