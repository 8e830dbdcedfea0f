"""Censoring, truncation, zero-inflation and mixtures, against likelihoods written with scipy."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from rules import draw, evaluate
from scipy import stats

import jaxmle
from jaxmle import censored, interval_censored, mixture, truncated, zero_inflated

INF = np.inf


@jaxmle.model(
    scale=jaxmle.positive(), shape=jaxmle.positive(), logsf=lambda time, scale, shape: -((time / scale) ** shape)
)
def lifetime(time, scale, shape):
    """As a user would write it: its slopes are NaN at 0 and at infinity."""
    return jnp.log(shape / scale) + (shape - 1) * jnp.log(time / scale) - (time / scale) ** shape


@jaxmle.model(p=jaxmle.unit_interval())
def geometric(y, p):
    return jnp.log(p) + y * jnp.log1p(-p)


def check(model, data, params, loglik):
    """The value, score and information against `loglik` and its central differences."""
    likelihood, point = jaxmle.Likelihood(model, data), np.array(list(params.values()))
    steps = np.diag(1e-4 * point)

    def slopes(function, at):
        return np.array([(function(at + step) - function(at - step)) / (2 * step.sum()) for step in steps])

    def score(at):
        return slopes(lambda at: np.sum(loglik(*at)), at)

    np.testing.assert_allclose(likelihood.information(params), -slopes(score, point), rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(likelihood.score(params), score(point), rtol=1e-6, atol=1e-7)
    assert likelihood.loglik(params) == pytest.approx(np.sum(loglik(*point)), rel=1e-10)


def test_censored_counts_include_their_limits():
    def loglik(rate):
        d = stats.poisson(rate)
        return [d.logcdf(1), d.logcdf(1), d.logpmf(3), d.logsf(3), d.logsf(5), d.logsf(5)]

    data = {"y": [0, 1, 3, 3, 6, 9], "seen": [1, 1, 1, 0, 1, 1]}
    check(censored("poisson", "seen", lower=1, upper=6), data, {"rate": 2.5}, loglik)


def test_a_censored_gamma_has_the_right_information():
    def loglik(mu, shape):
        d = stats.gamma(shape, scale=mu / shape)
        return [d.logpdf(1.0), d.logpdf(2.0), d.logsf(4.0), d.logsf(30.0)]

    data = {"y": [1.0, 2.0, 4.0, 30.0, 0.0], "seen": [1, 1, 0, 0, 0]}
    check(censored("gamma", event="seen"), data, {"mu": 2.5, "shape": 1.7}, loglik)


@pytest.mark.parametrize("model", ["weibull", lifetime], ids=["registered", "own"])
def test_intervals_may_be_exact_open_or_start_at_zero(model):
    def loglik(scale, shape):
        d = stats.weibull_min(shape, scale=scale)
        between = np.log([d.cdf(0.5) - d.cdf(0.2), d.sf(20) - d.sf(21)])
        return [d.logcdf(1), d.logcdf(2), d.logpdf(2), d.logsf(3), *between]

    data = {"a": [0, -INF, 2, 3, 0.2, 20, 0], "b": [1, 2, 2, INF, 0.5, 21, INF]}
    check(interval_censored(model, "a", "b"), data, {"scale": 2.0, "shape": 1.4}, loglik)


def test_intervals_far_out_in_either_tail():
    data = {"a": [-61.0, 60.0], "b": [-60.0, 61.0]}
    loglik = jaxmle.Likelihood(interval_censored("normal", "a", "b"), data).loglik({"mu": 0.0, "sigma": 1.0})
    assert loglik == pytest.approx(2 * stats.norm.logsf(60), rel=1e-12)


@pytest.mark.parametrize(
    "model",
    [
        censored(truncated(lifetime, lower="entry"), event="died"),
        truncated(censored("weibull", event="died"), lower="entry"),
    ],
    ids=["own", "registered"],
)
def test_late_entry_with_censoring_nests_either_way(model):
    time, entry = np.array([1.0, 2, 3, 4]), np.array([0, 0.5, 0, 3])

    def loglik(scale, shape):
        d = stats.weibull_min(shape, scale=scale)
        return np.r_[d.logpdf(time[:2]), d.logsf(time[2:])] - d.logsf(entry)

    check(model, {"t": time, "entry": entry, "died": [1, 1, 0, 0]}, {"scale": 2.0, "shape": 1.4}, loglik)


def test_truncation_includes_both_ends():
    model, y = truncated("poisson", 2, 5), np.arange(2.0, 6)

    def loglik(rate):
        return np.log(stats.poisson.pmf(y, rate) / stats.poisson.pmf(y, rate).sum())

    check(model, y, {"rate": 3.0}, loglik)
    shares = np.exp(loglik(3.0))
    assert evaluate(model, model.mean, {"rate": 3.0}) == pytest.approx(y @ shares, rel=1e-12)
    np.testing.assert_allclose(np.bincount(draw(model, {"rate": 3.0}, 4000).astype(int))[2:] / 4000, shares, atol=0.025)


def test_a_truncated_normal_predicts_the_truncated_response(rng):
    fit = jaxmle.fit(truncated("normal", lower=0), np.abs(rng.normal(0.5, 1, 300)))
    mu, sigma = fit.params.values()
    d = stats.truncnorm(-mu / sigma, INF, mu, sigma)
    np.testing.assert_allclose(fit.predict(), d.mean(), rtol=1e-9)
    np.testing.assert_allclose(fit.predict(kind="quantile", q=0.9), d.ppf(0.9), rtol=1e-9)


def test_a_hurdle_model_from_a_truncated_count():
    y = np.array([0.0, 0, 1, 4])

    def loglik(mu, theta, zero):
        d = stats.nbinom(theta, theta / (theta + mu))
        return np.where(y == 0, np.log(zero), np.log1p(-zero) + d.logpmf(y) - d.logsf(0))

    check(zero_inflated(truncated("negative_binomial", lower=1)), y, {"mu": 2.0, "theta": 1.5, "zero": 0.3}, loglik)


def test_zeros_add_no_density_to_a_continuous_model(rng):
    y = rng.exponential(2, 200) * (np.arange(200) >= 50)
    fit = jaxmle.fit(zero_inflated("exponential"), y)
    assert fit.params == pytest.approx({"rate": 1 / y[50:].mean(), "zero": 0.25})
    np.testing.assert_allclose(
        fit.predict(kind="quantile", q=[0.2, 0.625])[0], [0, np.log(2) * y[50:].mean()], 1e-7, 1e-200
    )


def test_a_model_that_does_not_say_is_inflated_as_counts():
    def loglik(p, zero):
        return np.log([zero + (1 - zero) * p, (1 - zero) * p * (1 - p) ** 2])

    check(zero_inflated(geometric), np.array([0, 2]), {"p": 0.4, "zero": 0.2}, loglik)
    with pytest.raises(ValueError, match="discrete=False"):
        jaxmle.fit(zero_inflated(geometric), np.array([0, 2.5]))


def test_inflation_acts_before_censoring():
    def loglik(rate, zero):
        return np.log([zero + (1 - zero) * np.exp(-rate), (1 - zero) * -np.expm1(-rate)])

    model = zero_inflated(censored("poisson", event="seen"))
    check(model, {"y": [0, 0], "seen": [1, 0]}, {"rate": 1.5, "zero": 0.2}, loglik)


def test_a_mixture_is_reported_in_rising_order_of_mean():
    model, truth = mixture("exponential", 2), {"rate": [5.0, 0.2], "weights": [0.3, 0.7]}
    y = draw(model, truth, 8, 600)
    fits, fit = jaxmle.fit_many(model, y), jaxmle.fit(model, y[0])
    for name, value in truth.items():
        assert (np.abs(fits.params[name] - value) < 4 * fits.se[name]).all()
        np.testing.assert_allclose(fit.params[name], fits.params[name][0], rtol=1e-6)
    rate, weights = fit.params.values()
    assert fit.loglik == pytest.approx(np.log(stats.expon.pdf(y[0, :, None], scale=1 / rate) @ weights).sum())
    median = fit.predict(kind="quantile", q=0.5)[0]
    assert np.exp(-rate * median) @ weights == pytest.approx(0.5)


def test_a_mixture_of_a_model_without_a_start_rule(rng):
    y = np.r_[rng.geometric(0.6, 500), rng.geometric(0.03, 500)] - 1
    fit = jaxmle.fit(mixture(geometric, 2), y)
    assert (np.abs(fit.params["p"] - [0.03, 0.6]) < 4 * fit.se["p"]).all()


def test_a_mixture_finds_a_small_component_and_ignores_ties(rng):
    y = np.r_[rng.normal(0, 1, 460), rng.normal(7, 0.5, 30), np.full(4, -4.0)]
    fit = jaxmle.fit(mixture("normal", 2), y)
    np.testing.assert_allclose(fit.params["mu"], [0, 7], atol=0.3)


def test_a_mixture_of_multivariate_normals(rng):
    first, second = rng.normal(size=(150, 2)), rng.normal([12, -9], [1, 2], (100, 2))
    fit = jaxmle.fit(mixture("multivariate_normal", 2), np.r_[first, second])
    for at, rows in zip(np.argsort(fit.params["mu"][:, 0]), (first, second), strict=True):
        np.testing.assert_allclose(fit.params["cov"][at], np.cov(rows.T, ddof=0), atol=1e-6)


def test_many_fits_with_infinite_limits_equal_single_ones(rng):
    life = 3 * rng.weibull(1.5, (3, 80))
    data = {"a": np.minimum(np.floor(life), 4), "b": np.where(life > 4, INF, np.ceil(life))}
    model = interval_censored("weibull", "a", "b")
    single = [jaxmle.fit(model, {name: each[at] for name, each in data.items()}) for at in range(3)]
    long = pd.DataFrame({name: each.ravel() for name, each in data.items()}).assign(g=np.repeat([0, 1, 2], 80))
    for fits in (jaxmle.fit_many(model, data), jaxmle.fit_many(model, long, by="g")):
        np.testing.assert_allclose(fits.se["shape"], [each.se["shape"] for each in single], rtol=1e-6)
    scale, shape = single[0].params.values()
    np.testing.assert_allclose(single[0].predict(kind="quantile", q=0.5), scale * np.log(2) ** (1 / shape))


def test_a_censored_model_predicts_the_uncensored_response(frame):
    fit = jaxmle.fit(censored("normal", lower=0), frame.assign(y=frame.height.clip(0)), "y ~ x")
    np.testing.assert_allclose(fit.predict({"x": [-5.0]}), fit.params["mu"] @ [1, -5])


def test_the_same_arguments_give_the_same_model():
    assert censored(mixture("weibull", 2), event="died") is censored(mixture("weibull", 2), "died")


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: censored(geometric, event="seen"), r"log-CDF of `geometric`.*logcdf=lambda y, p:"),
        (lambda: truncated(geometric, lower=1), "log-CDF"),
        (lambda: censored("normal"), "needs `event`, `lower` or `upper`"),
        (lambda: censored("normal", lower=np.zeros(3)), "a number, a column name or None"),
        (lambda: truncated("normal", 2, 1), "must be below"),
        (lambda: truncated("weibull", lower="scale"), "parameter `scale` already"),
        (lambda: interval_censored("normal", 0, 1), "names of columns"),
        (lambda: mixture("normal", 1), "at least 2"),
        (lambda: jaxmle.fit(censored("weibull", "died"), {"y": [1, 2], "died": [1, 2]}), "row 1.*`died` must be 1"),
        (lambda: jaxmle.fit(truncated("poisson", lower=1), np.array([2, 0])), "row 1.*at least 1"),
        (lambda: jaxmle.fit(interval_censored("normal", "a", "b"), {"a": [2], "b": [1]}), "never exceed"),
        (lambda: jaxmle.fit(interval_censored("normal", "a", "b"), {"a": [2], "b": [np.nan]}), "`b` is missing"),
        (lambda: jaxmle.fit(interval_censored("normal", "a", "b"), {"a": [1], "b": [2]}, "b ~ 1"), "expects `a`"),
        (lambda: jaxmle.fit(censored("normal", upper="b"), {"y": [INF], "b": [INF]}), "`y` is inf"),
    ],
)
def test_mistakes_are_named(action, message):
    with pytest.raises(ValueError, match=message):
        action()


def test_no_extra_zeros_is_the_plain_model():
    y = [0, 1, 2, 0, 3]
    fit = jaxmle.fit("zero_inflated_poisson", y, fixed={"zero": 0.0})
    np.testing.assert_allclose(fit.table(), jaxmle.fit("poisson", y).table(), rtol=1e-7)
