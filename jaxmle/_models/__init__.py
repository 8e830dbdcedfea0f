"""The registered models and the combinators. They use only what users have; importing the models registers them."""

from . import binary, categorical, continuous, counts, extremes, skewed

__all__ = ["binary", "categorical", "continuous", "counts", "extremes", "skewed"]
