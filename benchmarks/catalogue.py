"""Each model and combinator against the packages that fit it by iteration."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module

import numpy as np
from scipy import optimize, stats
from scipy.special import expit, ndtr

import jaxmle

from . import logistic, peers
from .simulate import censored_lifetimes, coins, design, lifetimes, negative_binomial
from .workload import Peer, Target, Workload, exported, flat_answer, registered

COLUMNS = 11  # an intercept and 10 predictors


@dataclass(frozen=True)
class Entry:
    draw: Callable  # from a generator and a linear predictor to the response, or a dict of data
    peers: Callable
    model: Callable | None = None  # by default, the registered one of the entry's name
    predictors: bool = True
    constant: bool = True  # False where other parameters take the place of the intercept
    answer: Callable = flat_answer


def statsmodels(path, estimates=lambda values: values, methods=("newton", "bfgs"), **settings):
    module, _, name = path.rpartition(".")
    model = getattr(import_module(f"statsmodels.{module}"), name)
    return [peers.statsmodels(model, method, estimates, **settings) for method in methods]


def discrete(name, *arguments, **settings):
    return statsmodels(f"discrete.discrete_model.{name}", *arguments, check_rank=False, **settings)


def normal_peers():
    return [peers.glum("normal"), peers.statsmodels_glm("Gaussian", "Identity")]


def gamma_peers():
    scikit_learn = peers.scikit_learn("GammaRegressor", alpha=0)
    return [*scikit_learn, peers.glum("gamma", "log"), peers.statsmodels_glm("Gamma", "Log")]


def poisson_peers():
    return [*peers.scikit_learn("PoissonRegressor", alpha=0), *discrete("Poisson"), peers.glum("poisson")]


def negative_binomial_peers():
    return discrete("NegativeBinomial", lambda values: np.r_[values[:-1], 1 / values[-1]])


def multinomial_peers():
    scikit_learn = peers.scikit_learn("LogisticRegression", predictors=3, alpha=0)
    return [*scikit_learn, *discrete("MNLogit", lambda values: values.T.ravel(), predictors=3)]


def ordinal_peers():
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    def fit(tol, y, X):
        centre, spread = X[:, 1:].mean(axis=0), X[:, 1:].std(axis=0)
        made = OrderedModel(y, (X[:, 1:] - centre) / spread, distr="logit")
        values = made.fit(method="bfgs", maxiter=peers.STEPS, disp=0, gtol=tol, skip_hessian=True).params
        beta = values[: len(centre)] / spread
        return np.r_[beta, made.transform_threshold_params(values)[1:-1] + centre @ beta]

    return [Peer("statsmodels OrderedModel bfgs, standardized", fit)]


def zero_inflated_peers(name):
    def estimates(values):
        return np.r_[values[1 : COLUMNS + 1], 1 / values[COLUMNS + 1 :], expit(values[0])]

    return statsmodels(f"discrete.count_model.{name}", estimates, ("bfgs", "newton"))


def beta_peers():
    return statsmodels("othermod.betareg.BetaModel", lambda values: np.r_[values[:-1], np.exp(values[-1])])


def student_t_peers():
    def estimates(values):
        return np.r_[values[:-2], abs(values[-1]), values[-2]]

    return statsmodels("miscmodels.tmodel.TLinearModel", estimates, ("bfgs",))


def laplace_peers():
    from statsmodels.regression.quantile_regression import QuantReg

    return [Peer("statsmodels QuantReg", lambda tol, y, X: QuantReg(y, X).fit(0.5, p_tol=tol).params)]


def scipy_peers(distribution, estimates, **fixed):
    def fit(tol, y):
        return estimates(*distribution.fit(y, optimizer=partial(optimize.fmin, xtol=tol, ftol=np.inf), **fixed))

    return [Peer(f"scipy {distribution.name}", fit)]


def mixture_peers():
    from sklearn.mixture import GaussianMixture

    def fit(tol, y):
        made = GaussianMixture(2, covariance_type="diag", tol=tol, reg_covar=0, max_iter=peers.STEPS)
        order = np.argsort(made.set_params(random_state=0).fit(y[:, None]).means_[:, 0])
        return np.r_[made.means_[order, 0], np.sqrt(made.covariances_[order, 0]), made.weights_[order]]

    return [Peer("scikit-learn GaussianMixture", fit)]


def mixture_answer(result):
    order = (np.argsort(result.params["mu"]) + np.array([[0], [2], [4]])).ravel()
    return tuple(part[order] for part in flat_answer(result, ("mu", "sigma", "weights")))


def draw_binomial(rng, eta):
    trials = rng.integers(1, 21, len(eta))
    return {"y": rng.binomial(trials, expit(eta)).astype(float), "trials": trials.astype(float)}


def draw_multinomial(rng, eta):
    return np.argmax(np.outer(eta, [0, 0.5, 1, -0.7]) + rng.gumbel(size=(len(eta), 4)), axis=1)


def draw_poisson(rng, eta):
    return rng.poisson(np.exp(1 + eta / 2)).astype(float)


def draw_negative_binomial(rng, eta):
    return negative_binomial(rng, np.exp(1.5 + eta / 2), 2.0)


def with_zeros(draw):
    return lambda rng, eta: draw(rng, eta) * (rng.random(len(eta)) > 0.25)


def draw_intervals(rng, eta):
    life = lifetimes(rng, eta)
    visits = np.floor(2 * np.log(life))
    return {"lower": np.exp(visits / 2), "upper": np.exp((visits + 1) / 2)}


def draw_positive_poisson(rng, eta):
    rate = np.exp(1 + eta / 2)
    first_event = -np.log1p(rng.random(len(eta)) * np.expm1(-rate))
    return 1.0 + rng.poisson(rate - first_event)


def draw_mixture(rng, eta):
    return np.where(rng.random(len(eta)) < 0.35, rng.normal(0, 1, len(eta)), rng.normal(4, 1.5, len(eta)))


def weibull_peers():
    return [peers.lifelines_weibull()]


ENTRIES = {
    "logistic": Entry(lambda rng, eta: coins(rng, expit(eta)), logistic.package_peers),
    "probit": Entry(lambda rng, eta: coins(rng, ndtr(eta)), partial(discrete, "Probit")),
    "cloglog": Entry(
        lambda rng, eta: coins(rng, -np.expm1(-np.exp(eta / 2))),
        lambda: [peers.glum("binomial", "cloglog"), peers.statsmodels_glm("Binomial", "CLogLog")],
    ),
    "binomial": Entry(draw_binomial, lambda: [peers.glum("binomial"), peers.statsmodels_glm("Binomial", "Logit")]),
    "multinomial": Entry(draw_multinomial, multinomial_peers),
    "ordinal": Entry(lambda rng, eta: np.digitize(rng.logistic(eta), [-1.5, -0.3, 1]), ordinal_peers, constant=False),
    "normal": Entry(lambda rng, eta: rng.normal(eta, 2), normal_peers),
    "poisson": Entry(draw_poisson, poisson_peers),
    "exponential": Entry(
        lambda rng, eta: rng.exponential(np.exp(-eta)),
        lambda: [peers.adapted(peer, estimates=np.negative) for peer in gamma_peers()],
    ),
    "negative_binomial": Entry(draw_negative_binomial, negative_binomial_peers),
    "zero_inflated_poisson": Entry(with_zeros(draw_poisson), partial(zero_inflated_peers, "ZeroInflatedPoisson")),
    "zero_inflated_negative_binomial": Entry(
        with_zeros(draw_negative_binomial), partial(zero_inflated_peers, "ZeroInflatedNegativeBinomialP")
    ),
    "gamma": Entry(lambda rng, eta: rng.gamma(3, np.exp(eta) / 3), gamma_peers),
    "beta": Entry(lambda rng, eta: rng.beta(12 * expit(eta / 2), 12 * expit(-eta / 2)), beta_peers),
    "lognormal": Entry(
        lambda rng, eta: rng.lognormal(eta, 0.7),
        lambda: [peers.adapted(peer, response=np.log) for peer in normal_peers()],
    ),
    "weibull": Entry(lifetimes, weibull_peers),
    "student_t": Entry(lambda rng, eta: eta + 2 * rng.standard_t(4, len(eta)), student_t_peers),
    "laplace": Entry(lambda rng, eta: rng.laplace(eta, 2), laplace_peers),
    "gev": Entry(
        lambda rng, eta: stats.genextreme.rvs(-0.15, 10, 2, len(eta), random_state=rng),
        partial(scipy_peers, stats.genextreme, lambda c, loc, scale: np.array([loc, scale, -c])),
        predictors=False,
    ),
    "gpd": Entry(
        lambda rng, eta: stats.genpareto.rvs(0.2, 0, 2, len(eta), random_state=rng),
        partial(scipy_peers, stats.genpareto, lambda c, loc, scale: np.array([scale, c]), floc=0),
        predictors=False,
    ),
    "censored": Entry(
        censored_lifetimes, weibull_peers, lambda: exported("censored")(registered("weibull"), event="event")
    ),
    "interval_censored": Entry(
        draw_intervals,
        weibull_peers,
        lambda: exported("interval_censored")(registered("weibull"), lower="lower", upper="upper"),
    ),
    "truncated": Entry(
        draw_positive_poisson,
        partial(statsmodels, "discrete.truncated_model.TruncatedLFPoisson", methods=("bfgs", "newton")),
        lambda: exported("truncated")("poisson", lower=1),
    ),
    "mixture": Entry(
        draw_mixture, mixture_peers, lambda: exported("mixture")("normal", 2), predictors=False, answer=mixture_answer
    ),
}


def entry_data(entry, rows, options):
    rng = options.rng()
    X, eta = design(rng, options.scaled(rows), COLUMNS)
    drawn = entry.draw(rng, eta)
    data = drawn if isinstance(drawn, dict) else {"y": drawn}
    return options.arranged(next(iter(data.values())), **data, **({"X": X} if entry.predictors else {}))


def row(name, rows, ratio, options):
    entry = ENTRIES[name]
    model = entry.model() if entry.model else registered(name)

    def fit(X=None, **data):
        return jaxmle.fit(model, data, X if entry.constant or X is None else X[:, 1:])

    return Workload(entry_data(entry, rows, options), fit, [Target(ratio, entry.peers)], entry.answer)
