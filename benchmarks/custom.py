"""A user's own censored Weibull regression."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxmle

from . import peers
from .simulate import censored_lifetimes, design
from .workload import Peer, Target, Workload


def log_density(eta, shape, y, event, xp=jnp):
    z = shape * (xp.log(y) - eta)
    return event * (xp.log(shape) + z - xp.log(y)) - xp.exp(z)


def censored_weibull(y, event, x, beta, shape):
    return log_density(x @ beta, shape, y, event)


def fit(y, event, X):
    params = {"beta": np.zeros(X.shape[1]), "shape": jaxmle.positive(1.0)}
    return jaxmle.fit(censored_weibull, {"y": y, "event": event, "x": X}, params=params)


def natural(theta):
    """The peers work on the log of the shape."""
    return np.r_[theta[:-1], np.exp(theta[-1])]


def iminuit_numba(strategy):
    import numba

    @numba.njit(parallel=True, fastmath=True)
    def loss(theta, log_y, event, X):
        shape, total = np.exp(theta[-1]), 0.0
        for row in numba.prange(len(X)):
            eta = 0.0
            for column in range(X.shape[1]):
                eta += X[row, column] * theta[column]
            z = shape * (log_y[row] - eta)
            total += np.exp(z) - event[row] * (theta[-1] + z)
        return total

    def fit(tol, y, event, X):
        log_y, start = np.log(y), np.zeros(X.shape[1] + 1)
        return natural(peers.migrad(tol, lambda theta: loss(theta, log_y, event, X), start, strategy))

    return peers.standardized(Peer(f"iminuit numba, strategy {strategy}", fit, compiles=True))


def iminuit_jax(strategy):
    @jax.jit
    def loss(theta, y, event, X):
        return -log_density(X @ theta[:-1], jnp.exp(theta[-1]), y, event).sum()

    gradient = jax.jit(jax.grad(loss))

    @jax.enable_x64(True)
    def fit(tol, y, event, X):
        data, start = jax.device_put((y, event, X), jax.devices("cpu")[0]), np.zeros(X.shape[1] + 1)

        def on_data(function):
            return lambda theta: np.asarray(function(theta, *data))

        return natural(peers.migrad(tol, on_data(loss), start, strategy, on_data(gradient)))

    return peers.standardized(Peer(f"iminuit JAX gradient, strategy {strategy}", fit, compiles=True))


def statsmodels_generic():
    from statsmodels.base.model import GenericLikelihoodModel

    class Weibull(GenericLikelihoodModel):
        def loglikeobs(self, theta):
            return log_density(self.exog @ theta[:-1], np.exp(theta[-1]), self.endog, self.event, np)

    def fit(tol, y, event, X):
        made, start = Weibull(y, X, event=event, extra_params_names=["shape"]), np.zeros(X.shape[1] + 1)
        return natural(made.fit(start, "bfgs", peers.STEPS, disp=0, gtol=tol, skip_hessian=True).params)

    return peers.standardized(Peer("statsmodels GenericLikelihoodModel", fit))


def package_peers():
    minuits = [peer(strategy) for peer in (iminuit_jax, iminuit_numba) for strategy in (0, 1)]
    return [*minuits, statsmodels_generic(), peers.lifelines_weibull()]


def custom(options):
    rng = options.rng()
    X, eta = design(rng, options.scaled(100_000), 12)
    times = censored_lifetimes(rng, eta)
    targets = [Target(5, package_peers), Target(2, lambda: [peers.optax_lbfgs(log_density, positives=1)])]
    return Workload(options.arranged(times["y"], X=X, **times), fit, targets)
