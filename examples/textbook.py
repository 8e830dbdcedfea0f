"""The textbook estimates, found three ways: by jaxmle, by their closed forms, and by a grid search."""

import numpy as np
from scipy import stats

import jaxmle

rng = np.random.default_rng(0)
heights = rng.normal(5.0, 2.0, 200)
counts = rng.poisson(3.0, 200)
flips = rng.binomial(1, 0.3, 200)
waits = rng.exponential(0.5, 200)

STEP = 0.001


def grid_search(logpdf, low, high):
    grid = np.arange(low, high, STEP)
    return grid[logpdf(grid[:, None]).sum(axis=1).argmax()]


normal = jaxmle.fit("normal", heights).params
best_mean = grid_search(lambda mean: stats.norm.logpdf(heights, mean), 0, 10)
estimates = {
    "normal mean": (normal["mu"], heights.mean(), best_mean),
    "normal variance": (
        normal["sigma"] ** 2,
        np.sum((heights - heights.mean()) ** 2) / len(heights),  # the divisor is n, not n - 1
        grid_search(lambda variance: stats.norm.logpdf(heights, best_mean, np.sqrt(variance)), STEP, 10),
    ),
    "Poisson rate": (
        jaxmle.fit("poisson", counts).params["rate"],
        counts.mean(),
        grid_search(lambda rate: stats.poisson.logpmf(counts, rate), STEP, 10),
    ),
    "coin": (
        jaxmle.fit("logistic", flips).params["p"],
        flips.sum() / len(flips),
        grid_search(lambda p: stats.bernoulli.logpmf(flips, p), STEP, 1),
    ),
    "exponential rate": (
        jaxmle.fit("exponential", waits).params["rate"],
        1 / waits.mean(),
        grid_search(lambda rate: stats.expon.logpdf(waits, scale=1 / rate), STEP, 10),
    ),
}

print(f"{'':18}{'jaxmle':>12}{'closed form':>14}{'grid':>8}")
for name, (fitted, exact, searched) in estimates.items():
    print(f"{name:18}{fitted:12.8f}{exact:14.8f}{searched:8.3f}")
    assert abs(fitted - exact) < 1e-7 and abs(fitted - searched) < STEP
