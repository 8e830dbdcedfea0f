"""Models whose rows depend on each other, against statsmodels, arch and plain NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
from jax.scipy.stats import norm
from numpy.testing import assert_allclose
from scipy.special import expit

import jaxmle


def choice_shares(utility, mask):
    return jax.nn.softmax(jnp.where(mask, utility, -jnp.inf))


@jaxmle.model(utility=jaxmle.real(intercept=False), mean=choice_shares)
def choice(chosen, utility, mask):
    return (mask * chosen * utility).sum() - jax.nn.logsumexp(utility, where=mask)


CLOGIT, FORMULA = jaxmle.grouped(choice, by="set"), "chosen ~ price + brand"


@pytest.fixture(scope="module")
def choices():
    rng = np.random.default_rng(1)
    sets = np.repeat(np.arange(150), rng.integers(2, 8, 150))
    table = pd.DataFrame(
        {"set": sets, "price": rng.normal(size=len(sets)), "brand": rng.choice(list("abc"), len(sets))}
    )
    utility = -table.price + 0.5 * (table.brand == "b") + rng.gumbel(size=len(sets))
    table = table.assign(chosen=1 * (utility == utility.groupby(sets).transform("max")), w=1 + sets % 3, town=sets // 5)
    return table.sample(frac=1, random_state=0)


@pytest.fixture(scope="module")
def clogit(choices):
    return jaxmle.fit(CLOGIT, choices, FORMULA)


def test_a_conditional_logit_matches_statsmodels(choices, clogit):
    from statsmodels.discrete.conditional_models import ConditionalLogit

    X = np.column_stack([choices.price, choices.brand == "b", choices.brand == "c"])
    peer = ConditionalLogit(choices.chosen.to_numpy(), X, groups=choices.set.to_numpy()).fit(method="newton", disp=0)
    assert_allclose(clogit.params["utility"], peer.params, atol=1e-6)
    assert_allclose(clogit.se["utility"], peer.bse, rtol=1e-4)
    assert (clogit.loglik, clogit.nobs) == (pytest.approx(peer.llf), len(choices))
    assert "150 by `set`" in clogit.summary()

    odds = pd.Series(np.exp(X @ peer.params), choices.index)
    shares = odds / odds.groupby(choices.set).transform("sum")
    assert_allclose(clogit.predict(), shares, rtol=1e-5)
    few = choices.set < 3
    assert_allclose(clogit.predict(choices[few].drop(columns="chosen")), shares[few], rtol=1e-5)

    scores = pd.DataFrame(X * (choices.chosen - shares).to_numpy()[:, None]).groupby(choices.set.to_numpy()).sum()
    pulls = scores.to_numpy() @ clogit.cov()
    assert_allclose(clogit.influence(), pulls, atol=1e-6)
    assert_allclose(clogit.cov("sandwich"), pulls.T @ pulls, rtol=1e-4)
    by_town = pulls.reshape(30, 5, 3).sum(axis=1)
    assert_allclose(clogit.cov(cluster="town"), 30 / 29 * by_town.T @ by_town, rtol=1e-4)


def test_the_bootstrap_draws_whole_groups(clogit):
    assert_allclose(clogit.bootstrap(150).table(method="bca").se, clogit.table(cov="sandwich").se, rtol=0.2)


def test_a_weight_repeats_its_group(choices):
    copies = pd.concat([choices[choices.w > k].assign(set=lambda t, k=k: t.set + 1000 * k) for k in range(3)])
    weighted, repeated = jaxmle.fit(CLOGIT, choices, FORMULA, freq_weights="w"), jaxmle.fit(CLOGIT, copies, FORMULA)
    assert_allclose(weighted.table(cov="sandwich"), repeated.table(cov="sandwich"), rtol=1e-6)


def test_a_batch_equals_a_loop_and_keeps_bad_fits_apart(choices):
    table = choices.assign(region=choices.set % 3, w=np.where((choices.set == 2) & (choices.chosen == 1), 2, 1))
    ridge = {"freq_weights": "w", "penalty": lambda p: 0.5 * (p["utility"] ** 2).sum()}
    with pytest.warns(jaxmle.FitWarning, match="a weight applies to a whole group"):
        fits = jaxmle.fit_many(CLOGIT, table, FORMULA, by="region", **ridge)
    assert list(fits.status) == ["converged", "converged", "invalid_data"]
    for region in (0, 1):
        alone = jaxmle.fit(CLOGIT, table[table.region == region], FORMULA, **ridge)
        assert_allclose(fits.table().loc[region, ["estimate", "se"]], alone.table()[["estimate", "se"]], rtol=1e-5)
        assert (fits.loglik[region], fits.nobs[region]) == (pytest.approx(alone.loglik), alone.nobs)


def test_what_needs_many_groups_or_single_rows_is_refused(choices, clogit):
    few = jaxmle.fit(CLOGIT, choices[choices.set < 8], "chosen ~ price")
    for call, cause in [
        (lambda: few.table(cov="sandwich"), "only 8: too few"),
        (few.bootstrap, "only 8: too few"),
        (lambda: clogit.table(cluster="brand"), "must hold whole groups"),
        (lambda: clogit.table(cov="hac"), "needs single rows"),
        (
            lambda: jaxmle.fit(
                jaxmle.grouped(lambda price, mask, a: -((price - a) ** 2).sum(), "set"), choices, params={"a": 0}
            ),
            "only pad",
        ),
        (clogit.residuals, "takes whole groups"),
        (clogit.margins, "takes whole groups"),
        (lambda: jaxmle.mixture(CLOGIT, 2), "group the result last"),
        (lambda: jaxmle.fit(CLOGIT, choices.rename(columns={"set": "sets"}), FORMULA), "Did you mean `sets`"),
        (lambda: jaxmle.fit(CLOGIT, choices.assign(set=np.nan), FORMULA), "`set` is missing"),
        (lambda: jaxmle.fit(jaxmle.grouped(choice, "set", "w"), choices, FORMULA), "`w` ties with another row"),
        (lambda: jaxmle.fit(jaxmle.grouped(choice, "set", "brand"), choices, FORMULA), "order of the text in `brand`"),
        (lambda: jaxmle.fit(jaxmle.grouped(lambda price, a: a * price, "set"), choices, params={"a": 1}), "per group"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()


def test_an_occupancy_model_takes_predictors_by_site_and_by_visit(rng):
    def occupancy(seen, psi, p):  # no mask, so nothing is padded
        there = psi[0] * jnp.where(seen == 1, p, 1 - p).prod()
        return jnp.log(there + (1 - psi[0]) * (seen.sum() == 0))

    site = np.repeat(np.arange(200), rng.integers(3, 5, 200))
    forest, wind = rng.normal(size=200), rng.normal(size=len(site))
    seen = (rng.random(200) < expit(0.5 + forest))[site] & (rng.random(len(site)) < expit(-wind))
    table = pd.DataFrame({"site": site, "forest": forest[site], "wind": wind, "seen": 1 * seen})

    def loss(b):
        psi, p = expit(b[0] + b[1] * forest), expit(b[2] + b[3] * wind)
        history = np.exp(np.bincount(site, np.log(np.where(seen, p, 1 - p))))
        return -np.log(psi * history + (1 - psi) * (np.bincount(site, seen) == 0)).sum()

    spaces = dict.fromkeys(["psi", "p"], jaxmle.unit_interval())
    fit = jaxmle.fit(jaxmle.grouped(occupancy, "site"), table, {"psi": "seen ~ forest", "p": "~ wind"}, params=spaces)
    peer = scipy.optimize.minimize(loss, np.zeros(4))
    assert_allclose(fit.table().estimate, peer.x, atol=1e-4)
    assert fit.loglik == pytest.approx(-peer.fun)


def test_a_hidden_markov_model_matches_statsmodels(rng):
    from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

    def hidden_markov(y, mu, variance, stay):
        moves = jnp.array([[stay[0], 1 - stay[0]], [1 - stay[1], stay[1]]])

        def step(belief, y):
            both = belief * norm.pdf(y, mu, jnp.sqrt(variance))
            return both / both.sum() @ moves, jnp.log(both.sum())

        return jax.lax.scan(step, (1 - stay[::-1]) / (2 - stay.sum()), y)[1].sum()

    y = rng.normal(2.5 * (np.cumsum(rng.random(400) < 0.08) % 2), 0.8)
    days = pd.date_range("2020-01-01", periods=400).strftime("%Y-%m-%d")
    shuffled = pd.DataFrame({"y": y, "day": days}).sample(frac=1, random_state=1)
    params = {"mu": np.array([0.0, 2.0]), "variance": jaxmle.positive(1.0), "stay": jaxmle.unit_interval([0.9, 0.9])}
    fit = jaxmle.fit(jaxmle.grouped(hidden_markov, by=None, order="day"), shuffled, params=params)
    peer = MarkovRegression(y, 2).fit([0.9, 0.1, 0, 2, 1], disp=0, gtol=1e-9, maxiter=500)
    assert fit.loglik == pytest.approx(peer.llf, abs=1e-6)
    assert_allclose(fit.table().estimate, [*peer.params[2:], peer.params[0], 1 - peer.params[1]], atol=1e-4)
    assert_allclose(fit.table().se, [*peer.bse[2:], *peer.bse[:2]], rtol=1e-3)


def test_a_garch_matches_arch(rng):
    arch = pytest.importorskip("arch")

    def garch(y, mu, omega, alpha, beta):
        def step(variance, error):
            return omega + alpha * error**2 + beta * variance, norm.logpdf(error, 0, jnp.sqrt(variance))

        return jax.lax.scan(step, omega + alpha + beta, y - mu)[1].sum()

    y, variance = np.empty(2000), 1.0
    for t, shock in enumerate(rng.normal(size=2000)):
        y[t] = np.sqrt(variance) * shock
        variance = 0.1 + 0.15 * y[t] ** 2 + 0.75 * variance
    params = {"mu": 0.0, "omega": jaxmle.positive(0.2), "alpha": jaxmle.positive(0.1), "beta": jaxmle.positive(0.6)}
    fit = jaxmle.fit(jaxmle.grouped(garch, None), y, params=params)
    peer = arch.arch_model(y).fit(disp="off", backcast=1.0, cov_type="classic", tol=1e-12)
    assert fit.loglik == pytest.approx(peer.loglikelihood, abs=1e-6)
    assert_allclose(fit.table().estimate, peer.params, atol=1e-4)
    assert_allclose(fit.table().se, peer.std_err, rtol=2e-3)


def test_a_bad_index_inside_a_scan_is_found_with_its_group():
    def learner(pick, bias):
        return jax.lax.scan(lambda q, pick: (q / 2, jax.nn.log_softmax(q)[pick]), jnp.array([bias, 0.0]), pick)[1].sum()

    data = {"who": ["a"] * 3 + ["b"] * 3, "pick": [0, 1, 0, 1, 2, 1]}
    with pytest.raises(ValueError, match="past its end in the group `b`"):
        jaxmle.fit(jaxmle.grouped(learner, "who"), data, params={"bias": 0.5})


def test_lengths_are_few_and_padding_is_bounded(rng):
    from jaxmle._data.members import padded_lengths

    sizes = np.exp(rng.uniform(0, 10, 3000)).astype(int)
    lengths = padded_lengths(sizes)
    assert (lengths >= sizes).all() and len(set(lengths)) <= 6 and lengths.sum() < 2.5 * sizes.sum()
