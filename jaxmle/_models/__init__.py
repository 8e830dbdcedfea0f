"""The registered models and the combinators. They use only what users have; importing the models registers them."""

from .._model import built_in, get_model, list_models
from . import binary, categorical, continuous, counts, extremes, skewed

built_in.update({name: get_model(name) for name in list_models()})

__all__ = ["binary", "categorical", "continuous", "counts", "extremes", "skewed"]
