"""Every registered model against scipy, against itself, and against its own samples."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
import pytest
from devices import needs_gpu
from rules import draw, evaluate
from scipy import stats
from scipy.special import expit, softmax

import jaxmle
from jaxmle._models.tails import quantile_rule

REGISTERED = jaxmle.list_models()  # before other tests add theirs
FITS, ROWS = 400, 400


class Case(NamedTuple):
    truth: dict
    scipy: Any
    units: tuple = ()  # the parameters that scale with the response
    data: dict | None = None

    @property
    def values(self):
        return self.truth | (self.data or {})


def table(probabilities):
    return stats.rv_discrete(values=(np.arange(len(probabilities)), probabilities))()


def inflated(counts, zero):
    return table((1 - zero) * counts.pmf(np.arange(150)) + zero * (np.arange(150) == 0))


COV = np.array([[2.0, -0.6], [-0.6, 0.5]])
CASES = {
    "logistic": Case({"p": 0.3}, stats.bernoulli(0.3)),
    "probit": Case({"p": 0.3}, stats.bernoulli(0.3)),
    "cloglog": Case({"p": 0.3}, stats.bernoulli(0.3)),
    "binomial": Case({"p": 0.3}, stats.binom(12, 0.3), data={"trials": 12}),
    "multinomial": Case({"logits": [0.5, -0.4]}, table(softmax([0, 0.5, -0.4]))),
    "ordinal": Case({"eta": 0.0, "cutpoints": [-0.5, 1.0]}, table(np.diff([0, *expit([-0.5, 1.0]), 1]))),
    "poisson": Case({"rate": 3.5}, stats.poisson(3.5)),
    "negative_binomial": Case({"mu": 6.0, "theta": 2.0}, stats.nbinom(2, 0.25)),
    "zero_inflated_poisson": Case({"rate": 3.5, "zero": 0.3}, inflated(stats.poisson(3.5), 0.3)),
    "zero_inflated_negative_binomial": Case(
        {"mu": 9.0, "theta": 3.0, "zero": 0.3}, inflated(stats.nbinom(3, 0.25), 0.3)
    ),
    "normal": Case({"mu": 1.0, "sigma": 2.0}, stats.norm(1, 2), ("mu", "sigma")),
    "student_t": Case({"mu": 1.0, "sigma": 2.0, "df": 3.0}, stats.t(3, 1, 2), ("mu", "sigma")),
    "laplace": Case({"mu": 1.0, "scale": 2.0}, stats.laplace(1, 2), ("mu", "scale")),
    "exponential": Case({"rate": 0.5}, stats.expon(scale=2)),
    "weibull": Case({"scale": 2.0, "shape": 1.5}, stats.weibull_min(1.5, scale=2), ("scale",)),
    "gamma": Case({"mu": 6.0, "shape": 3.0}, stats.gamma(3, scale=2), ("mu",)),
    "lognormal": Case({"mu": 1.0, "sigma": 0.5}, stats.lognorm(0.5, scale=math.e)),
    "beta": Case({"mu": 0.25, "phi": 8.0}, stats.beta(2, 6)),
    "gev": Case({"mu": 1.0, "sigma": 2.0, "xi": 0.2}, stats.genextreme(-0.2, 1, 2), ("mu", "sigma")),
    "gpd": Case({"sigma": 2.0, "xi": 0.2}, stats.genpareto(0.2, scale=2), ("sigma",)),
    "multivariate_normal": Case({"mu": [1.0, -2.0], "cov": COV}, stats.multivariate_normal([1, -2], COV)),
}


def grid(model, case):
    """Points that cover the support, and the weights that integrate over them."""
    if model.discrete:
        points = np.arange(min(case.scipy.support()[1] + 1, 120.0))
        return points, np.ones(len(points))
    nodes, weights = np.polynomial.legendre.leggauss(40)
    if model.name == "multivariate_normal":
        points = np.stack(np.meshgrid(1 + 9 * nodes, -2 + 4.5 * nodes), axis=-1).reshape(-1, 2)
        return points, 9 * 4.5 * np.outer(weights, weights).ravel()
    edges = case.scipy.ppf(expit(np.linspace(-20, 20, 21)))
    half = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half * (1 + nodes)).ravel(), (half * weights).ravel()


def test_the_table_is_complete():
    assert sorted(CASES) == REGISTERED


@pytest.mark.parametrize("name", CASES)
def test_the_rules_agree_with_scipy_and_each_other(name):
    model, case = jaxmle.get_model(name), CASES[name]
    y, weights = grid(model, case)
    logpdf = evaluate(model, model.logpdf, case.values, y=y)
    np.testing.assert_allclose(logpdf, (case.scipy.logpmf if model.discrete else case.scipy.logpdf)(y), 1e-10, 1e-12)
    mass = weights * np.exp(logpdf)
    assert mass.sum() == pytest.approx(1, abs=1e-6)
    mean = evaluate(model, model.mean, case.values)
    if model.labels:
        np.testing.assert_allclose(mean, mass[1] if model.labels == "binary" else mass, rtol=1e-12)
        return
    np.testing.assert_allclose(mean, case.scipy.mean if y.ndim > 1 else case.scipy.mean(), rtol=1e-10)
    if y.ndim > 1:
        return

    # The mass up to each count, or to the end of each panel; then points outside the support or between counts.
    ends = y if model.discrete else case.scipy.ppf(expit(np.linspace(-18, 20, 20)))
    at = np.r_[ends, -50.0, 0.0, 2.5, 1e3]
    logcdf, logsf = (evaluate(model, rule, case.values, y=at) for rule in (model.logcdf, model.logsf))
    np.testing.assert_allclose(np.exp(logcdf[:-4]), mass.reshape(len(ends), -1).sum(axis=1).cumsum(), atol=1e-8)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(np.exp(logcdf), case.scipy.cdf(at), rtol=1e-8, atol=1e-300)
        np.testing.assert_allclose(np.exp(logsf), case.scipy.sf(np.floor(at) if model.discrete else at), 1e-8, 1e-14)
    q = np.array([1e-6, 0.1, 0.5, 0.9, 1 - 1e-6])
    np.testing.assert_allclose(evaluate(model, quantile_rule(model), case.values, q=q), case.scipy.ppf(q), rtol=1e-8)


@pytest.mark.parametrize("name", CASES)
def test_fitting_its_own_samples_recovers_the_truth_in_any_units(name):
    model, case = jaxmle.get_model(name), CASES[name]
    y = draw(model, case.values, FITS, ROWS)
    shared = {name: np.full(ROWS, value) for name, value in (case.data or {}).items()}
    fits = jaxmle.fit_many(name, y, shared=shared)
    truth = np.concatenate([np.ravel(value) for name, value in case.truth.items() if name != "eta"])
    cells = fits.table()
    estimate, se, lower, upper = (
        cells[column].to_numpy().reshape(FITS, -1) for column in ("estimate", "se", "lower", "upper")
    )
    assert (np.abs(np.median(estimate, axis=0) - truth) < 0.3 * np.median(se, axis=0)).all()
    covered = ((lower < truth) & (truth < upper)).mean(axis=0)
    assert (np.abs(covered - 0.95) < 0.04).all(), covered
    if not model.discrete and y.ndim == 2 and name != "beta":
        units = np.resize([1e-12, 1e12], FITS)
        scaled = jaxmle.fit_many(name, y * units[:, None])
        np.testing.assert_allclose(scaled.loglik + ROWS * np.log(units), fits.loglik, atol=1e-6)
        for each in case.units:
            np.testing.assert_allclose(scaled.params[each] / units, fits.params[each], rtol=1e-5)


@needs_gpu
@pytest.mark.parametrize("name", CASES)
def test_a_gpu_gives_the_answers_of_the_cpu(name):
    case = CASES[name]
    y = draw(jaxmle.get_model(name), case.values, 5, 1000)
    shared = {name: np.full(1000, value) for name, value in (case.data or {}).items()}
    first = {"y": y[0], **shared} if shared else y[0]
    expected = [jaxmle.fit(name, first, device="cpu"), jaxmle.fit_many(name, y, shared=shared, device="cpu")]
    found = [jaxmle.fit(name, first, device="gpu"), jaxmle.fit_many(name, y, shared=shared, device="gpu")]
    for on_gpu, on_cpu in zip(found, expected, strict=True):
        np.testing.assert_allclose(on_gpu.loglik, on_cpu.loglik, rtol=1e-10)
        on_gpu, on_cpu = on_gpu.table(), on_cpu.table()
        np.testing.assert_allclose((on_gpu.estimate - on_cpu.estimate) / on_cpu.se, 0, atol=1e-5)
        np.testing.assert_allclose(on_gpu.se, on_cpu.se, rtol=1e-5)


@pytest.mark.parametrize("xi", [-0.3, -1e-5, 0.0, 1e-3])
def test_the_gev_mean_is_smooth_through_the_gumbel_case(xi):
    model = jaxmle.get_model("gev")
    expected = stats.genextreme.mean(-xi, 1, 2)
    assert evaluate(model, model.mean, {"mu": 1, "sigma": 2, "xi": xi}) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("formula", [None, "grade ~ 1"])
def test_ordinal_without_predictors_gives_the_cumulative_logits(formula):
    grade = pd.Categorical(["low"] * 2 + ["mid"] * 5 + ["high"] * 3, ["low", "mid", "high"], ordered=True)
    fit = jaxmle.fit("ordinal", {"grade": grade}, formula)
    assert fit.names == ["cutpoints[0]", "cutpoints[1]"]
    np.testing.assert_allclose(expit(fit.params["cutpoints"]), [0.2, 0.7])
    assert set(fit.predict(kind="label")) == {"mid"}


def test_multinomial_keeps_its_labels(frame):
    fit = jaxmle.fit("multinomial", frame.assign(high=frame.height > 0), "group ~ high")
    shares = pd.crosstab(frame.height > 0, frame.group, normalize="index")
    np.testing.assert_allclose(fit.predict({"high": [False, True]}), shares, rtol=1e-7)
    assert list(fit.predict({"high": [False, True]}, "label")) == list(shares.idxmax(axis=1))


def test_multivariate_regression_is_least_squares(frame):
    fit = jaxmle.fit("multivariate_normal", frame, "~ x", response=["height", "wait"])
    X, Y = np.column_stack([np.ones(len(frame)), frame.x]), frame[["height", "wait"]].to_numpy()
    beta = np.linalg.lstsq(X, Y)[0]
    np.testing.assert_allclose(fit.params["mu"], beta.T, rtol=1e-7)
    np.testing.assert_allclose(fit.params["cov"], np.cov((Y - X @ beta).T, ddof=0), rtol=1e-7)


def test_quantiles_by_row_and_by_fit(frame):
    fit = jaxmle.fit("gamma", frame, "wait ~ x")
    shape, new = fit.params["shape"], frame[:5]
    expected = stats.gamma.ppf([0.1, 0.99], shape, scale=fit.predict(new)[:, None] / shape)
    np.testing.assert_allclose(fit.predict(new, "quantile", q=[0.1, 0.99]), expected, rtol=1e-9)
    fits = jaxmle.fit_many("exponential", frame, "wait ~ x", by="group")
    np.testing.assert_allclose(fits.predict(new, "quantile", q=0.5), fits.predict(new) * math.log(2))
    for kind, q in [("quantile", None), ("quantile", 95), ("quantile", 1.0), ("mean", 0.5)]:
        with pytest.raises(ValueError, match="`q`"):
            fit.predict(new, kind, q=q)


def test_a_quantile_found_by_search_has_derivatives():
    rule = quantile_rule(jaxmle.get_model("normal").replace(quantile=None))
    with jax.enable_x64(True):
        slopes = jax.jit(jax.grad(lambda mu, s: rule(q=0.9, mu=mu, log_sigma=s), (0, 1)))(1.0, math.log(2))
    np.testing.assert_allclose(slopes, [1, 2 * stats.norm.ppf(0.9)], rtol=1e-10)
