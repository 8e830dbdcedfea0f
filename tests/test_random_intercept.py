"""Random intercepts against a closed form, and against integrals on a fine grid."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from jax.scipy.stats import norm
from numpy.testing import assert_allclose
from scipy.special import expit, log_expit, logsumexp

import jaxmle

LOGISTIC = jaxmle.random_intercept("logistic", "g")
GRID = np.linspace(-9, 9, 3001)
LOG_WEIGHTS = -(GRID**2) / 2 - logsumexp(-(GRID**2) / 2)


def binary(sd, groups=200):
    rng = np.random.default_rng(3)
    g = np.repeat(np.arange(groups), rng.integers(1, 5, groups))
    x = rng.normal(size=len(g))
    return pd.DataFrame({"g": g, "x": x, "y": 1 * (rng.random(len(g)) < expit(x + sd * rng.normal(size=groups)[g]))})


def exact_loglik(table, params):
    eta = (params["p"][0] + params["p"][1] * table.x.to_numpy())[:, None] + params["sd"] * GRID
    by_group = pd.DataFrame(log_expit((2 * table.y.to_numpy()[:, None] - 1) * eta)).groupby(table.g).sum()
    return logsumexp(by_group + LOG_WEIGHTS, axis=1).sum()


def test_a_users_normal_model_has_the_balanced_closed_form(rng):
    y = 5000 + 300 * rng.normal(size=(30, 1)) + 200 * rng.normal(size=(30, 6))
    means, data = y.mean(axis=1), {"y": y.ravel(), "g": np.repeat(np.arange(30), 6)}
    within = y.var(axis=1, ddof=1).mean()
    between = means.var() - within / 6

    model = jaxmle.random_intercept(lambda y, mu, sigma: norm.logpdf(y, mu, sigma), "g", points=1)
    fit = jaxmle.fit(model, data, params={"mu": 4000.0, "sigma": jaxmle.positive(100.0)})
    assert_allclose(fit.table().estimate, [y.mean(), within**0.5, between**0.5], rtol=1e-7)
    assert fit.se["mu"] == pytest.approx((means.var() / 30) ** 0.5, rel=1e-6)
    assert fit.loglik == pytest.approx(
        scipy.stats.multivariate_normal(np.full(6, y.mean()), between + within * np.eye(6)).logpdf(y).sum()
    )
    effects = between / means.var() * (means - y.mean())
    assert_allclose(fit.random_effects().effect, effects, rtol=1e-6)
    assert_allclose(fit.random_effects().sd, (1 / between + 6 / within) ** -0.5, rtol=1e-6)
    assert_allclose(fit.predict({"g": [4, 99]}, "mu"), y.mean() + np.array([effects[4], 0]), rtol=1e-7)
    with pytest.raises(ValueError, match="`g` holds numbers in one"):
        fit.predict({"g": ["4"]}, "mu")


@pytest.mark.parametrize(("sd", "within"), [(1.5, 1e-5), (8, 5e-3)])
def test_the_default_is_accurate_for_binary_data_in_small_groups(sd, within):
    fit = jaxmle.fit(LOGISTIC, table := binary(sd), "y ~ x")
    assert fit.loglik == pytest.approx(exact_loglik(table, fit.params), abs=within)
    for name, step in (("sd", 0.2 * fit.se["sd"]), ("p", [0, 0.2 * fit.se["p"][1]])):
        for side in (-1, 1):
            assert (
                exact_loglik(table, fit.params | {name: fit.params[name] + side * np.array(step)}) < fit.loglik - 0.01
            )


def test_predictions_draws_and_tests():
    fit = jaxmle.fit(LOGISTIC, table := binary(1.5), "y ~ x")
    eta, sd = (fit.params["p"][0] + fit.params["p"][1] * table.x).to_numpy(), fit.params["sd"]
    averaged = expit(eta[:, None] + sd * GRID) @ np.exp(LOG_WEIGHTS)
    assert_allclose(fit.predict(), expit(eta + fit.random_effects().effect.to_numpy()[table.g]))
    assert_allclose(fit.predict(table[["x"]], effects=False), expit(eta))
    assert_allclose(fit.predict(effects="average"), averaged)

    draws, (a, b) = fit.simulate(400), np.flatnonzero(table.g.duplicated(keep=False))[:2]
    assert np.abs(draws.mean(axis=0) - averaged).max() < 0.1
    pairs = np.flatnonzero(np.diff(table.g) == 0)
    assert table.g[a] == table.g[b] and ((draws - averaged)[:, pairs] * (draws - averaged)[:, pairs + 1]).mean() > 0.03

    plain = jaxmle.fit("logistic", table, "y ~ x")
    test = jaxmle.lr_test(plain, fit)
    assert test.p_value == pytest.approx(scipy.stats.chi2.sf(2 * (fit.loglik - plain.loglik), 1) / 2)
    with pytest.raises(ValueError, match="effects=False"):
        fit.predict(interval="confidence")


def test_a_frequency_counts_as_rows_of_its_group():
    table = binary(1.0).assign(w=lambda t: 1 + (t.index % 7 == 0))
    table = table[table.groupby("g").w.transform("sum") <= 4]
    weighted = jaxmle.fit(LOGISTIC, table, "y ~ x", freq_weights="w")
    repeated = jaxmle.fit(LOGISTIC, table.loc[table.index.repeat(table.w)], "y ~ x")
    assert_allclose(weighted.table(), repeated.table(), rtol=1e-6)
    assert weighted.nobs == repeated.nobs


def test_groups_that_do_not_differ_give_a_boundary():
    table = pd.DataFrame(
        {"g": np.repeat(np.arange(100), 4), "x": np.tile([0, 0, 1, 1.0], 100), "y": np.tile([0, 1], 200)}
    )
    with pytest.warns(jaxmle.FitWarning, match="`sd` goes to 0"):
        fit = jaxmle.fit(LOGISTIC, table, "y ~ x")
    assert (fit.status, fit.params["sd"]) == ("boundary", 0)
    assert_allclose(fit.se["p"], jaxmle.fit("logistic", table, "y ~ x").se["p"], rtol=1e-4)
    assert_allclose(fit.random_effects().effect, 0, atol=1e-6)


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="`points` must be a whole number"):
        jaxmle.random_intercept("logistic", "g", points=0)
    with pytest.raises(ValueError, match="`logits` is an array"):
        jaxmle.fit(jaxmle.random_intercept("multinomial", "g"), {"y": list("abcabc"), "g": [0, 0, 0, 1, 1, 1]})
