"""A user's penalty and Firth's, in single fits and batches."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import optimize, stats

import jaxmle


def ridge(p):
    return 2.5 * jnp.sum(p["mu"][1:] ** 2)


@pytest.mark.parametrize("rows, width, origin", [(30, 3, 0), (8, 20, 0), (50, 3, 1e4), (70_000, 6, 0)])
def test_a_ridge_in_closed_form(rows, width, origin):
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(rows), rng.normal(origin, 1, (rows, width))])
    y = rng.normal(x[:, 1] - origin)
    fit = jaxmle.fit("normal", y, x, fixed={"sigma": 1.0}, penalty=ridge)
    inverse = np.linalg.pinv(np.vstack([x, np.sqrt(5) * np.eye(width + 1)[1:]]))
    beta = inverse[:, :rows] @ y
    np.testing.assert_allclose(fit.params["mu"], beta, rtol=1e-6, atol=1e-8)
    np.testing.assert_allclose(fit.se["mu"], np.linalg.norm(inverse, axis=1), rtol=1e-6)
    assert fit.loglik == pytest.approx(stats.norm.logpdf(y, x @ beta).sum())
    assert fit.loglik - fit.penalized_loglik == pytest.approx(2.5 * (beta[1:] ** 2).sum(), rel=1e-5)
    np.testing.assert_allclose(fit.profile_interval().iloc[:, :2], fit.table().iloc[:, 4:], rtol=1e-5, atol=1e-8)


def test_a_prior_gives_the_posterior_mode_with_any_optimizer():
    def prior(p):
        return -jax.scipy.stats.gamma.logpdf(p["rate"], 3.0, scale=0.5)

    for optimizer in (None, optax.lbfgs()):
        assert jaxmle.fit("poisson", [0, 0, 1], penalty=prior, optimizer=optimizer).params["rate"] == pytest.approx(
            3 / 5, rel=1e-5
        )
        many = jaxmle.fit_many("poisson", [[0, 0, 1], [2, 2, 4]], penalty=prior, optimizer=optimizer)
        np.testing.assert_allclose(many.params["rate"], [3 / 5, 2], rtol=1e-5)


def test_firth_adds_a_half_to_each_cell():
    cells = {"y": [0, 7], "trials": [9, 10], "x": [0, 1]}
    expected = np.log([0.5 / 9.5, 7.5 / 3.5 * 9.5 / 0.5])
    np.testing.assert_allclose(jaxmle.fit("binomial", cells, "y ~ x", penalty="firth").params["p"], expected)
    rows = {"y": [0, 0, 1], "x": [0, 1, 1], "w": [9, 3, 7]}
    np.testing.assert_allclose(
        jaxmle.fit("logistic", rows, "y ~ x", freq_weights="w", penalty="firth").params["p"], expected
    )
    assert jaxmle.fit("poisson", [0, 0, 0, 0], penalty="firth").params["rate"] == pytest.approx(0.5 / 4)


@pytest.mark.parametrize("origin", [0.0, 1e5])
def test_firth_under_another_link_is_jeffreys_penalty(origin):
    x = np.column_stack([np.ones(25), np.random.default_rng(1).normal(size=25)])
    y = x[:, 1] > 0

    def objective(beta):
        eta = x @ beta
        weights = np.exp(2 * stats.norm.logpdf(eta) - stats.norm.logcdf(eta) - stats.norm.logsf(eta))
        return -stats.norm.logcdf(np.where(y, eta, -eta)).sum() - np.linalg.slogdet(x.T * weights @ x)[1] / 2

    best = optimize.minimize(objective, [0, 1], method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-12})
    fit = jaxmle.fit("probit", y, x[:, 1] + origin, penalty="firth")
    assert (fit.params["p"][1], fit.penalized_loglik) == pytest.approx((best.x[1], -best.fun), rel=1e-6)


@pytest.mark.parametrize("penalty", ["firth", lambda p: jnp.sum(p["p"][1:] ** 2)], ids=["firth", "ridge"])
def test_penalized_groups_equal_single_fits(frame, penalty):
    data = frame.assign(
        hit=np.where(frame.group == "a", frame.x > 0, frame.hit), z=frame.z + 1e5 * (frame.group == "b")
    )
    fits = jaxmle.fit_many("logistic", data, "hit ~ x + z", by="group", penalty=penalty)
    for at, (key, rows) in enumerate(data.groupby("group")):
        fit = jaxmle.fit("logistic", rows, "hit ~ x + z", penalty=penalty)
        assert fits.loglik[at] == pytest.approx(fit.loglik, abs=1e-5)
        for cov in (None, "sandwich"):
            np.testing.assert_allclose(
                fits.table(cov=cov).loc[key].iloc[:, :2], fit.table(cov=cov).iloc[:, :2], rtol=1e-4
            )
        np.testing.assert_allclose(
            fits.profile_interval().loc[key].iloc[:, :2], fit.profile_interval().iloc[:, :2], rtol=1e-4
        )


def test_separation_recommends_firth():
    with pytest.warns(jaxmle.FitWarning, match='penalty="firth"'):
        jaxmle.fit("logistic", [0, 0, 1, 1], [1.0, 2, 3, 4])


@pytest.mark.parametrize(
    "model, penalty, message",
    [
        ("exponential", "firth", "does not serve `exponential`"),
        ("negative_binomial", "firth", "does not serve"),
        ("poisson", "ridge", "or a function"),
        ("poisson", 0.1, "must be a function"),
        ("poisson", lambda p: p["rate"] ** 2, "one number"),
        ("poisson", lambda p: jnp.log(-1 - p["rate:x"] ** 2), "penalty or one of its derivatives"),
    ],
)
def test_penalties_that_are_refused(frame, model, penalty, message):
    with pytest.raises(ValueError, match=message):
        jaxmle.fit(model, frame, "count ~ x", penalty=penalty)


def test_robust_errors_under_a_strong_penalty_match_the_spread_of_estimates():
    rng, strong = np.random.default_rng(2), lambda p: 400 * p["mu"][1] ** 2
    x = rng.normal(size=(400, 400, 1))
    fits = jaxmle.fit_many("normal", rng.normal(1 + x[..., 0]), x, penalty=strong)
    errors = [
        [
            fits[at].cov(**each)[1, 1] ** 0.5
            for each in ({"kind": "sandwich"}, {"kind": "hac"}, {"cluster": np.arange(400) // 10})
        ]
        for at in range(10)
    ]
    np.testing.assert_allclose(np.mean(errors, axis=0), fits.params["mu"][:, 1].std(), rtol=0.15)
    assert fits.table(cov="sandwich").se[0, "mu:x0"] == pytest.approx(errors[0][0], rel=1e-5)
