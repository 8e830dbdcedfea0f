"""Profile intervals and the bootstrap of a logistic regression. Times include the fit itself."""

import numpy as np

from . import logistic, peers
from .simulate import logistic_data
from .workload import Peer, Target, Workload

RESAMPLES = 1_000


def minos(gradient, strategy):
    """On columns of unit size. Centring them would change what the intercept is."""
    import numba
    from iminuit import Minuit

    @numba.njit(fastmath=True)
    def loss(beta, y, X):
        eta = X @ beta
        return (np.maximum(eta, 0) + np.log1p(np.exp(-np.abs(eta))) - y * eta).sum()

    @numba.njit(fastmath=True)
    def slope(beta, y, X):
        return (1 / (1 + np.exp(-(X @ beta))) - y) @ X

    def fit(tol, y, X):
        scale = np.sqrt((X**2).mean(axis=0))
        X, y = X / scale, y.astype(float)
        minuit = Minuit(
            lambda beta: loss(beta, y, X),
            np.zeros(len(scale)),
            grad=(lambda beta: slope(beta, y, X)) if gradient else None,
        )
        minuit.errordef, minuit.strategy, minuit.tol = Minuit.LIKELIHOOD, strategy, tol
        errors = minuit.migrad().minos(cl=0.95).merrors.values()
        return ((np.array([(each.lower, each.upper) for each in errors]).T + minuit.values) / scale).T.ravel()

    return Peer(f"iminuit MINOS, numba{' with a gradient' * gradient}, strategy {strategy}", fit, compiles=True)


def profile(options):
    def fit(y, X):
        found = logistic.fit(y, X)
        return found, found.profile_interval()

    def answer(result):
        # MINOS stops about 0.002 standard errors from an end at any tolerance, so it gets five times the usual room.
        return result[1][["lower", "upper"]].to_numpy().ravel(), 5 * np.repeat(result[0].se["p"], 2)

    target = Target(10, lambda: [minos(True, 0), minos(True, 1), minos(False, 0)])
    return Workload(logistic_data(options, 10_000, 10), fit, [target], answer)


def statsmodels_loop():
    """From the estimates of all the rows, on the same resamples as jaxmle's."""
    from statsmodels.discrete.discrete_model import Logit

    def fit(tol, y, X):
        def newton(rows, start=None):
            made = Logit(y[rows], X[rows], check_rank=False)
            return made.fit(start, method="newton", disp=0, skip_hessian=True, tol=tol).params

        start, picks = newton(slice(None)), np.random.default_rng(0).integers(len(y), size=(RESAMPLES, len(y)))
        return peers.each(lambda rows: newton(rows, start), picks)

    return Peer("loop of statsmodels Logit newton", fit)


def bootstrap(options):
    def fit(y, X):
        found = logistic.fit(y, X).bootstrap(RESAMPLES, seed=0)
        return found, found.table()

    def answer(result):
        estimates = result[0].estimates.to_numpy()
        return estimates, np.where((result[0].status == "converged")[:, None], result[1].se.to_numpy(), np.nan)

    return Workload(logistic_data(options, 1_000, 10), fit, [Target(8, lambda: [statsmodels_loop()])], answer)
