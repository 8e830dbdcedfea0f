"""Special functions whose first and second derivatives are sound, tails included."""

from ._logistic import log_sigmoid, sigmoid, softplus

__all__ = ["log_sigmoid", "sigmoid", "softplus"]
