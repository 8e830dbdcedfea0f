"""A narrow peak on a falling background: an extended likelihood, and a profile interval for the signal's yield."""

import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm

import jaxmle

rng = np.random.default_rng(0)
background = 100 + rng.exponential(25, 6000)
mass = np.concatenate([rng.normal(125, 0.4, 120), background[background < 160]])


@jaxmle.model(signal=jaxmle.positive(50), others=jaxmle.positive(5000), peak=124.8, slope=jaxmle.positive(20))
def shape(mass, signal, others, peak, slope):
    falling = jnp.exp((100 - mass) / slope) / (slope * -jnp.expm1(-60 / slope))
    return jnp.log(signal * norm.pdf(mass, peak, 0.4) + others * falling)


def count(signal, others):  # Poisson, but for a constant
    return len(mass) * jnp.log(signal + others) - (signal + others)


events = jaxmle.Likelihood(jaxmle.normalized(shape, 100, 160), mass)
calibration = lambda peak: norm.logpdf(125.02, peak, 0.1)  # noqa: E731
fit = jaxmle.fit(jaxmle.joint({"events": events, "count": count, "calibration": calibration}))
interval = fit.profile_interval("signal")
print(fit.summary(), interval, "The true yield is 120.", sep="\n\n")
assert interval.lower.item() < 120 < interval.upper.item()
