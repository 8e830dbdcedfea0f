"""The registered models. They use only what users have; importing them registers them."""

from . import binary, continuous, counts

__all__ = ["binary", "continuous", "counts"]
