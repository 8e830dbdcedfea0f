"""Estimates, errors and log-likelihoods against closed forms and statsmodels; parameters and `fixed`."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from oracles import NORMAL, assert_matches, hessian, logit, normal_logpdf, poisson, with_ones
from scipy import stats

import jaxmle


@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize(("centre", "spread"), [(3, 2), (1e6, 1e3), (-1e-6, 1e-7)])
def test_normal_matches_the_closed_form_in_any_units(rng, own, centre, spread):
    x = rng.normal(centre, spread, 50)
    fit = jaxmle.fit(normal_logpdf, x, params=NORMAL) if own else jaxmle.fit("normal", x)
    assert fit.names == ["mu", "sigma"]
    assert_allclose(list(fit.params.values()), [x.mean(), x.std()], rtol=1e-7)
    assert_allclose(list(fit.se.values()), x.std() / np.sqrt([50, 100]), rtol=1e-6)
    assert_allclose(fit.information * x.var(), np.diag([50, 100]), atol=1e-4)
    assert_allclose(fit.score * x.std(), 0, atol=1e-5)
    loglik = stats.norm.logpdf(x, x.mean(), x.std()).sum()
    assert_allclose([fit.loglik, fit.aic, fit.bic], [loglik, 4 - 2 * loglik, 2 * math.log(50) - 2 * loglik])
    assert fit.nobs == 50


@pytest.mark.parametrize(
    ("model", "y", "name", "estimate", "variance"),
    [
        ("logistic", [1, 1, 1, 0, 0, 0, 0, 0, 0, 0], "p", 0.3, 0.021),
        ("poisson", [0, 2, 3, 7], "rate", 3.0, 0.75),
        ("exponential", [0.0, 0.5, 1.5, 6.0], "rate", 0.5, 0.0625),
    ],
)
def test_one_parameter_models_match_the_closed_form(model, y, name, estimate, variance):
    fit = jaxmle.fit(model, y, params={name: 0.9})
    assert_allclose([fit.params[name], fit.se[name] ** 2], [estimate, variance], rtol=1e-7)


def test_regressions_match_statsmodels(frame):
    X, design = frame[["x", "z"]].to_numpy(), with_ones(frame.x, frame.z)
    assert_matches(jaxmle.fit("logistic", frame.hit, X), logit(frame.hit, design))
    assert_matches(jaxmle.fit("poisson", frame["count"], X), poisson(frame["count"], design))
    ols, fit = sm.OLS(frame.height, design).fit(), jaxmle.fit("normal", frame.height, X)
    assert fit.names == ["mu:Intercept", "mu:x0", "mu:x1", "sigma"]
    assert_allclose(fit.params["mu"], ols.params, rtol=1e-7)
    assert_allclose(fit.se["mu"], ols.bse * math.sqrt(237 / 240), rtol=1e-7)
    gamma = sm.GLM(frame.wait, design, sm.families.Gamma(sm.families.links.Log())).fit(tol=1e-14)
    assert_allclose(jaxmle.fit("exponential", frame.wait, X).params["rate"], -gamma.params, rtol=1e-5)


def test_any_parameter_takes_predictors(frame):
    def loglik(b):
        return stats.norm.logpdf(frame.height, b[0] + b[1] * frame.x, np.exp(b[2] + b[3] * frame.x)).sum()

    for model, params in [("normal", None), (normal_logpdf, NORMAL)]:
        fit = jaxmle.fit(model, frame, {"mu": "height ~ x", "sigma": "~ x"}, params=params)
        assert fit.names == ["mu:Intercept", "mu:x", "sigma:Intercept", "sigma:x"]
        point = fit.table()["estimate"].to_numpy()
        assert_allclose(fit.loglik, loglik(point), rtol=1e-12)
        assert_allclose(fit.information, -hessian(loglik, point), rtol=1e-5, atol=1e-3)


def test_predictors_on_the_second_parameter_keep_the_signature_order(frame):
    fit = jaxmle.fit("normal", frame, {"sigma": "height ~ 0 + group"}, params={"mu": 1.0})
    assert fit.names == ["mu", "sigma:group[a]", "sigma:group[b]", "sigma:group[c]"]
    variances = ((frame.height - fit.params["mu"]) ** 2).groupby(frame.group).mean()
    assert_allclose(np.exp(2 * fit.params["sigma"]), variances, rtol=1e-7)
    assert_allclose(fit.params["mu"], np.average(frame.height, weights=1 / variances[frame.group]), rtol=1e-7)


@pytest.mark.parametrize("product", [lambda x, b: x @ b, lambda x, b: jnp.sum(x * b)])
def test_a_vector_parameter(frame, product):
    def logpdf(y, x, beta):
        return jax.nn.log_sigmoid((2 * y - 1) * product(x, beta))

    design = with_ones(frame.x, frame.z)
    fit = jaxmle.fit(logpdf, {"y": frame.hit, "x": design}, params={"beta": np.zeros(3)})
    assert fit.names == ["beta[0]", "beta[1]", "beta[2]"]
    assert_matches(fit, logit(frame.hit, design))
    held = jaxmle.fit(
        logpdf, {"y": frame.hit, "x": design}, params={"beta": [0, 0, 0], "beta[0]": 1.0}, fixed={"beta[1]": 0.5}
    )
    assert held.params["beta"][1] == 0.5
    assert_matches(held, logit(frame.hit, design[:, [0, 2]], offset=0.5 * design[:, 1]))


class Line(NamedTuple):
    level: float
    slope: float


def test_pytree_parameters_come_back_in_their_own_shape(frame):
    def logpdf(height, x, theta):
        return normal_logpdf(height, theta["line"].level + theta["line"].slope * x, theta["noise"])

    params = {"theta": {"line": Line(0.0, 0.0), "noise": jaxmle.positive()}}
    fit, ols = jaxmle.fit(logpdf, frame, params=params), sm.OLS(frame.height, with_ones(frame.x)).fit()
    assert fit.names == ["theta.line.level", "theta.line.slope", "theta.noise"]
    assert isinstance(fit.se["theta"]["line"], Line)
    assert_allclose(fit.params["theta"]["line"], ols.params, rtol=1e-7)
    assert_allclose(fit.params["theta"]["noise"], math.sqrt(ols.ssr / 240), rtol=1e-7)
    flat = jaxmle.fit(logpdf, frame, params=params, fixed={"theta.line.slope": 0.0})
    assert_allclose(flat.params["theta"]["line"], [frame.height.mean(), 0], rtol=1e-7)


def test_a_fixed_parameter_is_reported_but_not_estimated(rng):
    x = rng.normal(1, 2, 40)
    for fit in (
        jaxmle.fit("normal", x, fixed={"mu": 0.5}),
        jaxmle.fit(normal_logpdf, x, params={"sigma": jaxmle.positive()}, fixed={"mu": 0.5}),
    ):
        assert fit.names == ["sigma"] and fit.params["mu"] == 0.5 and np.isnan(fit.se["mu"])
        assert_allclose(fit.params["sigma"], np.sqrt(np.mean((x - 0.5) ** 2)), rtol=1e-7)
        assert_allclose(fit.aic, 2 - 2 * fit.loglik)
    assert_allclose(jaxmle.fit("normal", x, fixed={"sigma": 3.0}).se["mu"], 3 / math.sqrt(40), rtol=1e-7)


def test_a_fixed_coefficient_is_an_offset(frame):
    fit = jaxmle.fit("logistic", frame, "hit ~ x + z", fixed={"p:x": 0.25})
    assert fit.names == ["p:Intercept", "p:z"] and fit.params["p"][1] == 0.25
    assert_matches(fit, logit(frame.hit, with_ones(frame.z), offset=0.25 * frame.x.to_numpy()))


def test_starts_are_where_the_history_begins(frame):
    y, design = frame.hit, with_ones(frame.x)
    for params, start in [({"p": [0.5, -1.0]}, [0.5, -1.0]), ({"p": 0.2}, [math.log(0.25), 0.0])]:
        fit = jaxmle.fit("logistic", frame, "hit ~ x", params=params)
        assert_allclose(fit.history[0], sm.Logit(y, design).loglike(np.array(start)))
        assert_allclose(fit.history[-1], fit.loglik)
        assert (np.diff(fit.history) > -1e-9).all()


def test_a_whole_data_loglik(rng):
    x = rng.normal(3, 2, 60)

    def loglik(params):
        return normal_logpdf(x, params["mu"], params["sigma"]).sum()

    fit = jaxmle.fit(loglik, params=NORMAL)
    assert_allclose(list(fit.params.values()), [x.mean(), x.std()], rtol=1e-7)
    assert_allclose(list(fit.se.values()), x.std() / np.sqrt([60, 120]), rtol=1e-6)
    assert np.isnan(fit.bic)
    assert_allclose(jaxmle.fit(loglik, params=NORMAL, nobs=60).bic, 2 * math.log(60) - 2 * fit.loglik)
    assert_allclose(jaxmle.fit(loglik, params={"mu": 0.0}, fixed={"sigma": 2.0}).se["mu"], 2 / math.sqrt(60))
    with pytest.raises(ValueError, match="rows"):
        fit.table(cov="sandwich")


def test_a_whole_data_parameter_may_have_any_name():
    fit = jaxmle.fit(lambda params: -((params["lambda"] - 3) ** 2), params={"lambda": 0.0})
    assert_allclose(fit.params["lambda"], 3)


def test_a_data_argument_with_a_default_may_be_absent(rng):
    def logpdf(x, mu, noise=2.0):
        return normal_logpdf(x, mu, noise)

    x, noise = rng.normal(size=25), rng.uniform(1, 3, 25)
    assert_allclose(jaxmle.fit(logpdf, x, params={"mu": 0.0}).se["mu"], 0.4)
    fit = jaxmle.fit(logpdf, {"x": x, "noise": noise}, params={"mu": 0.0})
    assert_allclose(fit.params["mu"], np.average(x, weights=noise**-2))


def test_a_registered_model_of_ones_own():
    @jaxmle.register
    @jaxmle.model(p=jaxmle.unit_interval())
    def geometric_in_tests(y, p):
        return y * jnp.log1p(-p) + jnp.log(p)

    assert {"geometric_in_tests", "logistic", "normal", "poisson", "exponential"} <= set(jaxmle.list_models())
    assert_allclose(jaxmle.fit("geometric_in_tests", [0, 1, 2, 9]).params["p"], 0.25, rtol=1e-7)
    with pytest.raises(ValueError, match="registered already"):
        jaxmle.register(geometric_in_tests.replace(name="normal"))


def test_a_fit_is_immutable_numpy(frame):
    fit = jaxmle.fit("normal", frame, "height ~ x")
    numbers = [fit.params, fit.se, fit.score, fit.information, fit.history, fit.loglik, fit.cov()]
    assert all(isinstance(each, np.ndarray | float) for each in jax.tree.leaves(numbers))
    with pytest.raises(AttributeError):
        fit.loglik = 0.0
    with pytest.raises(ValueError, match="read-only"):
        fit.params["mu"][0] = 0.0
