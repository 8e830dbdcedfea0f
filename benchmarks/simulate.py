"""Data that several workloads share."""

import numpy as np
from scipy.special import expit

CORRELATION = 0.6


def design(rng, *shape):
    """A matrix, or a stack of them, and a linear predictor with a spread of about 1.

    The first column is constant. The others are off centre, correlated with their neighbours, and on scales
    from 0.1 to 100.
    """
    columns = shape[-1]
    X = rng.standard_normal(shape)
    lags = np.abs(np.subtract.outer(np.arange(columns), np.arange(columns)))
    mixing = np.linalg.cholesky(CORRELATION**lags).T
    effects = rng.standard_normal(columns) * (np.arange(columns) > 0)
    effects = mixing @ effects / np.linalg.norm(mixing @ effects)
    eta = X @ effects - 0.3
    centres, scales = rng.uniform(-1, 1, columns), rng.permutation(np.geomspace(0.1, 100, columns))
    for block in np.array_split(X.reshape(-1, columns), 1 + X.size // 10**6):
        block[:] = (block @ mixing + centres) * scales
    X[..., 0] = 1
    return X, eta


def coins(rng, probability):
    return (rng.random(probability.shape) < probability).astype(float)


def negative_binomial(rng, mean, theta):
    return rng.negative_binomial(theta, theta / (theta + mean)).astype(float)


def lifetimes(rng, eta):
    return np.exp(eta) * rng.weibull(1.5, eta.shape)


def censored_lifetimes(rng, eta):
    life, end = lifetimes(rng, eta), rng.exponential(2.0, eta.shape)
    return {"y": np.minimum(life, end), "event": (life <= end).astype(float)}


def logistic_data(options, *shape):
    rng = options.rng()
    X, eta = design(rng, options.scaled(shape[0]), *shape[1:])
    y = coins(rng, expit(eta))
    return options.arranged(y, y=y, X=X)
