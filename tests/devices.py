"""The CPU as a device runs the GPU's code, so that it is tested on every machine."""

import jax
import pytest

needs_gpu = pytest.mark.skipif(jax.default_backend() != "gpu", reason="no GPU")
DEVICES = [pytest.param(jax.devices("cpu")[0], id="cpu device"), pytest.param("gpu", marks=needs_gpu)]
