"""Maxima at kinks, against linear programming; and several starts."""

import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from jax.scipy.stats import cauchy
from scipy.optimize import linprog

import jaxmle


def by_linear_programming(y, design, tau):
    rows, columns = design.shape
    costs = np.concatenate([np.zeros(columns), np.full(rows, tau), np.full(rows, 1 - tau)])
    bounds = [(None, None)] * columns + [(0, None)] * 2 * rows
    return linprog(costs, A_eq=np.hstack([design, np.eye(rows), -np.eye(rows)]), b_eq=y, bounds=bounds).x[:columns]


def regression(rows=200):
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(rows), rng.normal(size=(rows, 2)) * [1, 50]])
    return design @ [1, 2, 0.01] + rng.laplace(size=rows), design


@pytest.mark.parametrize("unit", [1e-7, 1.0, 1e7])
def test_laplace_regression_is_least_absolute_deviations_with_expected_information(unit):
    y, design = regression()
    fit, best = jaxmle.fit("laplace", unit * y, design), by_linear_programming(y, design, 0.5)
    scale = np.abs(y - design @ best).mean()
    np.testing.assert_allclose(fit.params["mu"], unit * best, rtol=1e-6)
    errors = scale * np.sqrt(np.diag(np.linalg.inv(design.T @ design)))
    np.testing.assert_allclose(fit.table().se, unit * np.array([*errors, scale / np.sqrt(200)]), rtol=1e-5)
    assert "kink" in fit.message


@pytest.mark.parametrize(
    "check",
    [
        lambda e: jnp.where(e > 0, 0.8 * e, -0.2 * e),
        lambda e: e * (0.8 - (e < 0)),
        lambda e: jnp.maximum(0.8 * e, -0.2 * e),
    ],
    ids=["where", "comparison", "maximum"],
)
def test_quantile_regression_however_it_is_written(check):
    y, design = regression()
    fit = jaxmle.fit(lambda y, x, b: -check(y - x @ b), {"y": y, "x": design}, params={"b": np.zeros(3)})
    np.testing.assert_allclose(fit.params["b"], by_linear_programming(y, design, 0.8), rtol=1e-6)


def test_sandwich_errors_at_a_kink_follow_the_density_there():
    y = np.random.default_rng(1).normal(size=40_001)
    fit = jaxmle.fit("laplace", y)
    assert fit.params["mu"] == pytest.approx(np.median(y), abs=1e-6)
    assert fit.table(cov="sandwich").se["mu"] == pytest.approx(np.sqrt(np.pi / 2 / len(y)), rel=0.05)


def test_a_kink_in_a_whole_data_likelihood():
    y = np.random.default_rng(2).laplace(size=301)
    assert jaxmle.fit(lambda p: -jnp.abs(y - p["m"]).sum(), params={"m": 5.0}).params["m"] == pytest.approx(
        np.median(y)
    )


def test_a_kink_in_the_slope_alone_needs_no_smoothing():
    y, design = regression()

    def huber(y, x, b):
        e = jnp.abs(y - x @ b)
        return -jnp.where(e < 1.345, e**2 / 2, 1.345 * (e - 1.345 / 2))

    fit = jaxmle.fit(huber, {"y": y, "x": design}, params={"b": np.array([1.0, 2.0, 0.0])})
    expected = sm.RLM(y, design).fit(start_scale=1.0, update_scale=False, tol=1e-13, conv="coefs").params
    np.testing.assert_allclose(fit.params["b"], expected, rtol=1e-6)
    assert "kink" not in fit.message


TWO_CLUSTERS = np.array([-20.1, -20.0, -19.9, 9.8, 9.9, 10.0, 10.1, 10.2])


def narrow(y, centre):
    return cauchy.logpdf(y, centre, 0.5)


@pytest.mark.parametrize("starts", [[{"centre": -20.0}, {"centre": 10.0}], 25], ids=["listed", "random"])
def test_the_best_of_several_starts_wins_and_the_others_are_mentioned(starts):
    params = {"centre": -20.0}
    assert jaxmle.fit(narrow, TWO_CLUSTERS, params=params).params["centre"] < -19
    fit = jaxmle.fit(narrow, TWO_CLUSTERS, params=params, starts=starts)
    assert fit.params["centre"] == pytest.approx(10, abs=0.05)
    assert "2 different maxima" in fit.message
    fits = jaxmle.fit_many(narrow, np.stack([TWO_CLUSTERS, -TWO_CLUSTERS - 10]), params=params, starts=starts)
    np.testing.assert_allclose(fits.params["centre"], [fit.params["centre"], -10 - fit.params["centre"]], rtol=1e-7)
    assert "2 different maxima" in fits.message(1)


def test_starts_that_agree_say_nothing_and_one_that_is_not_finite_is_passed_over():
    y = np.array([0.5, 1.0, 3.0])
    fit = jaxmle.fit(
        lambda y, r: jnp.log(r) - r * y, y, params={"r": 1.0}, starts=[{"r": -1.0}, {"r": 0.1}, {"r": 2.0}]
    )
    assert fit.params["r"] == pytest.approx(1 / y.mean())
    assert "different" not in fit.message


@pytest.mark.parametrize(
    "starts, message", [(0, "`starts` must be"), ([1.0], "`starts` must be"), ([{"mean": 1}], "`mean`")]
)
def test_bad_starts_are_refused(starts, message):
    with pytest.raises(ValueError, match=message):
        jaxmle.fit("normal", [1.0, 2.0], starts=starts)
