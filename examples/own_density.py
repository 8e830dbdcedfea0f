"""Your own log-density, fitted in five lines: a Gumbel distribution for a century of yearly floods."""

import jax.numpy as jnp
import numpy as np

import jaxmle

floods = np.random.default_rng(0).gumbel(loc=12.0, scale=3.0, size=100)


def gumbel(height, location, scale):
    z = (height - location) / scale
    return -z - jnp.exp(-z) - jnp.log(scale)


fit = jaxmle.fit(gumbel, floods, params={"location": 10.0, "scale": jaxmle.positive()})
print(fit.summary())
