import os

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

# Several test processes share a GPU, and JAX would give the first one most of its memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture
def rng():
    return np.random.default_rng(20)


@pytest.fixture
def frame():
    """Predictors `x`, `z` and `group`, a response for each registered model, weights and an offset."""
    rng, n = np.random.default_rng(7), 240
    x, z, group = rng.normal(size=n), rng.uniform(1, 3, n), rng.choice(["a", "b", "c"], n)
    eta = 0.3 + 0.7 * x - 0.2 * z + 0.5 * (group == "b")
    exposure = rng.uniform(0.5, 2, n)
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "group": group,
            "hit": rng.binomial(1, expit(eta)),
            "count": rng.poisson(exposure * np.exp(eta)),
            "height": rng.normal(eta, np.exp(0.3 * x)),
            "wait": rng.exponential(np.exp(-eta)),
            "w": rng.integers(1, 5, n),
            "log_exposure": np.log(exposure),
        }
    )
