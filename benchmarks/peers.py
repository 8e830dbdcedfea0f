"""Other packages' fits. A peer skips its errors and input checks wherever it has a switch for that."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd

from .workload import Peer

STEPS = 5_000
FITS_PER_CALL = 100_000  # keeps the intermediates of a vmapped Hessian within a GPU's memory


def standardized(peer, predictors=1):
    """The peer on centred and scaled columns, as a careful user runs a method without a Hessian.

    The estimates must start with the coefficients of that many linear `predictors`.
    """

    def fit(tol, X, **data):
        centre, spread = X.mean(axis=0), X[:: 1 + len(X) // 5_000].std(axis=0)
        centre[0], spread[0] = 0, 1
        X = X - centre
        X /= spread
        estimates = np.array(peer.fit(tol, X=X, **data))
        for beta in estimates[: predictors * len(centre)].reshape(predictors, -1):
            beta /= spread
            beta[0] -= centre @ beta
        return estimates

    return replace(peer, name=f"{peer.name}, standardized", fit=fit)


def adapted(peer, response=lambda y: y, estimates=lambda values: values):
    return replace(peer, fit=lambda tol, y, **data: estimates(peer.fit(tol, y=response(y), **data)))


def each(fit, jobs):
    """The estimates of every job, with NaN for one that fails or gives too few (a group lacking a level)."""
    results = []
    for job in jobs:
        try:
            results.append(fit(job))
        except np.linalg.LinAlgError:
            results.append([])
    width = max(map(len, results))
    return np.array([values if len(values) == width else np.full(width, np.nan) for values in results])


def looped(peer, stacked, count):
    """The peer on each fit in turn, timed on the first `count`. The `stacked` data differ by fit."""

    def fit(tol, **data):
        fits = range(len(data[stacked[0]]))
        jobs = (data | {name: data[name][at] for name in stacked} for at in fits)
        return each(lambda job: peer.fit(tol, **job), jobs)

    def sample(**data):
        fits = np.arange(min(count, len(data[stacked[0]])))
        return data | {name: data[name][fits] for name in stacked}, fits

    return replace(peer, name=f"loop of {peer.name}", fit=fit, sample=sample)


def statsmodels(model, method, estimates=lambda values: values, predictors=1, **settings):
    """`model` is a statsmodels class, and `estimates` puts its parameters in jaxmle's terms."""

    def fit(tol, y, X):
        # Newton keeps its default limit on steps, or one fit that fails would dominate a loop.
        stop = {"tol": tol} if method == "newton" else {"gtol": tol, "maxiter": STEPS}
        made = model(y, X, **settings)
        return estimates(made.fit(method=method, disp=0, skip_hessian=True, **stop).params)

    peer = Peer(f"statsmodels {model.__name__} {method}", fit)
    return peer if method == "newton" else standardized(peer, predictors)


def statsmodels_glm(family, link):
    import statsmodels.api as sm

    def fit(tol, y, X, trials=None):
        y = y if trials is None else np.column_stack([y, trials - y])
        made = sm.GLM(y, X, getattr(sm.families, family)(getattr(sm.families.links, link)()))
        return made.fit(tol=tol, tol_criterion="params").params

    return Peer("statsmodels GLM", fit)


def scikit_learn(estimator, predictors=1, **settings):
    """One peer per solver."""
    from sklearn import linear_model

    def peer(solver):
        def fit(tol, y, X):
            made = getattr(linear_model, estimator)(
                solver=solver, tol=tol, max_iter=STEPS, fit_intercept=False, **settings
            )
            beta = made.fit(X, y).coef_
            return np.ravel(beta[1:] - beta[0] if predictors > 1 else beta)

        return Peer(f"scikit-learn {solver}", fit)

    return [peer("newton-cholesky"), standardized(peer("lbfgs"), predictors)]


def glum(family, link="auto", **settings):
    from glum import GeneralizedLinearRegressor

    settings = {"alpha": 0, "solver": "irls-ls", "fit_intercept": False} | settings

    def fit(tol, y, X, trials=None):
        made = GeneralizedLinearRegressor(family=family, link=link, gradient_tol=tol, **settings)
        made.fit(X, y if trials is None else y / trials, sample_weight=trials)
        return np.r_[made.intercept_, made.coef_] if made.fit_intercept else made.coef_

    return Peer("glum", fit)


def lifelines_weibull():
    from lifelines import WeibullAFTFitter

    def fit(tol, X, **times):
        frame, stop = pd.DataFrame(X[:, 1:]).add_prefix("x").assign(**times), {"ftol": tol}
        if "upper" in times:
            made = WeibullAFTFitter().fit_interval_censoring(frame, "lower", "upper", fit_options=stop)
        else:
            made = WeibullAFTFitter().fit(frame, "y", "event" if "event" in times else None, fit_options=stop)
        beta = made.params_["lambda_"][["Intercept", *frame.columns[: X.shape[1] - 1]]]
        return np.r_[beta, np.exp(made.params_["rho_"])]

    return Peer("lifelines", fit)


def migrad(tol, loss, start, strategy, gradient=None):
    from iminuit import Minuit

    minuit = Minuit(loss, start, grad=gradient)
    minuit.errordef, minuit.strategy, minuit.tol = Minuit.LIKELIHOOD, strategy, tol
    return np.array(minuit.migrad().values)


def optax_lbfgs(loglik, positives=0, device=None):
    """Jitted L-BFGS on standardized columns, then errors from `jax.hessian`; vmapped if `X` is a stack.

    `loglik(eta, *positive parameters, **data)` gives a value per row.
    """

    def solve(tol, X, data):
        columns = X.shape[1]
        centre, spread = X.mean(axis=0).at[0].set(0), X.std(axis=0).at[0].set(1)

        def natural(theta):
            beta = theta[:columns] / spread
            return jnp.concatenate([beta.at[0].add(-centre @ beta), jnp.exp(theta[columns:])])

        def mean_loss(params):
            return -loglik(X @ params[:columns], *params[columns:], **data).mean()

        def loss(theta):
            return mean_loss(natural(theta))

        def step(carry):
            theta, state = carry
            value, grad = optax.value_and_grad_from_state(loss)(theta, state=state)
            update, state = optimizer.update(grad, state, theta, value=value, grad=grad, value_fn=loss)
            return theta + update, state

        def unfinished(carry):
            count, grad = (optax.tree.get(carry[1], name) for name in ("count", "grad"))
            return (count == 0) | ((count < 200) & (jnp.abs(grad).max() > tol))

        optimizer, start = optax.lbfgs(), jnp.zeros(columns + positives)
        params = natural(jax.lax.while_loop(unfinished, step, (start, optimizer.init(start)))[0])
        return params, jnp.sqrt(jnp.diag(jnp.linalg.inv(len(X) * jax.hessian(mean_loss)(params))))

    one, many = jax.jit(solve), jax.jit(jax.vmap(solve, (None, 0, 0)))

    def fit(tol, X, **data):
        with jax.enable_x64(True), jax.default_device(device or jax.devices("cpu")[0]):
            if X.ndim == 2:
                return jax.device_get(one(tol, X, data))[0]
            parts = [slice(at, at + FITS_PER_CALL) for at in range(0, len(X), FITS_PER_CALL)]
            results = [many(tol, X[part], {name: data[name][part] for name in data}) for part in parts]
            return np.concatenate([params for params, _ in jax.device_get(results)])

    return Peer("optax.lbfgs with jax.hessian", fit, compiles=True)
