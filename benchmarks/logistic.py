"""One logistic regression from arrays."""

from functools import partial

import jax

import jaxmle

from . import peers
from .simulate import logistic_data
from .workload import Target, Workload


def fit(y, X, **settings):
    return jaxmle.fit("logistic", y, X, **settings)


def statsmodels_peer():
    from statsmodels.discrete.discrete_model import Logit

    return peers.statsmodels(Logit, "newton", check_rank=False)


def package_peers():
    return [*peers.scikit_learn("LogisticRegression", alpha=0), statsmodels_peer(), peers.glum("binomial")]


def optax_peers(device=None):
    return [peers.optax_lbfgs(lambda eta, y: y * eta - jax.nn.softplus(eta), device=device)]


def single(rows, columns, options, *, ratio, memory_share=None):
    data = logistic_data(options, rows, columns)
    limit = memory_share and memory_share * data["X"].nbytes
    return Workload(data, fit, [Target(ratio, package_peers)], memory_limit=limit)


def tall_gpu(options):
    device = options.gpu()
    data = logistic_data(options, 10_000_000, 100)
    return Workload(data, partial(fit, device=device), [Target(3, partial(optax_peers, device))])
