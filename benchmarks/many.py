"""Many regressions of one size."""

from functools import partial

import numpy as np

from . import catalogue, logistic, peers
from .simulate import design, logistic_data, negative_binomial
from .workload import Target, Workload, exported, registered


def fit_logistic(y, X, **settings):
    return exported("fit_many")("logistic", y, X, **settings)


def fit_genes(y, X):
    return exported("fit_many")(registered("negative_binomial"), y, X)


def batch(options):
    loop = Target(25, lambda: [peers.looped(logistic.statsmodels_peer(), ("y", "X"), 1_000)])
    return Workload(logistic_data(options, 10_000, 200, 5), fit_logistic, [loop, Target(8, logistic.optax_peers)])


def batch_gpu(options):
    device = options.gpu()
    target = Target(3, partial(logistic.optax_peers, device))
    return Workload(logistic_data(options, 1_000_000, 200, 5), partial(fit_logistic, device=device), [target])


def genes(options):
    rng, count = options.rng(), options.scaled(20_000)
    X, _ = design(rng, 100, 4)
    standard = (X[:, 1:] - X[:, 1:].mean(axis=0)) / X[:, 1:].std(axis=0)
    log_mean = rng.normal(4, 1, (count, 1)) + rng.normal(0, 0.3, (count, 3)) @ standard.T
    y = negative_binomial(rng, np.exp(log_mean), rng.lognormal(1.2, 0.6, (count, 1)))

    def loops():
        return [peers.looped(peer, ("y",), 200) for peer in catalogue.negative_binomial_peers()]

    return Workload({"y": y, "X": X}, fit_genes, [Target(50, loops)])
