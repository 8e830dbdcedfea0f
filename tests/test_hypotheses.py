"""Wald, score and likelihood-ratio tests, and comparison by AIC."""

import warnings

import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.stats.multitest import multipletests

import jaxmle

pytestmark = pytest.mark.filterwarnings("ignore::jaxmle.FitWarning")


@pytest.mark.parametrize("cov, peers", [(None, "nonrobust"), ("sandwich", "HC0")])
def test_wald_tests(frame, cov, peers):
    fit, peer = (
        jaxmle.fit("poisson", frame, "count ~ x + group"),
        smf.poisson("count ~ x + group", frame).fit(disp=0, cov_type=peers),
    )
    for own, theirs in [
        ("group", "group[T.b] = 0, group[T.c] = 0"),
        ({"rate:x": 0.6, "group[T.c]": 0}, "x = 0.6, group[T.c] = 0"),
        (lambda p: [p["rate:x"] - p["rate:group[T.b]"]] * 2, "x = group[T.b]"),
    ]:
        found, expected = fit.wald_test(own, cov=cov), peer.wald_test(theirs, scalar=True)
        assert found[:3] == pytest.approx((expected.statistic, expected.df_denom, expected.pvalue), rel=1e-6)


def test_wald_tests_that_do_not_apply(frame):
    fit = jaxmle.fit("normal", frame, "height ~ x + z + group")
    with pytest.raises(ValueError, match="not inside the space of `sigma`"):
        fit.wald_test("sigma")
    with pytest.raises(ValueError, match="too few clusters"):
        fit.wald_test(["x", "z", "group"], cluster=frame.index % 3)
    with pytest.raises(ValueError, match="contradict"):
        fit.wald_test(lambda p: [p["mu:x"], p["mu:x"] - 1])
    with pytest.raises(ValueError, match="no error for `p:group"):
        jaxmle.fit("logistic", frame.assign(hit=frame.hit | (frame.group == "b")), "hit ~ group").wald_test("group")


@pytest.mark.parametrize("cov", ["observed", "expected"])
def test_score_tests(frame, cov):
    family = sm.families.Binomial(sm.families.links.Probit())
    peer = smf.glm("hit ~ x", frame, family=family).fit(tol=1e-13)
    extra = np.column_stack([frame.group == "b", frame.group == "c"])
    statistic, p_value, df = peer.model.score_test(peer.params, exog_extra=extra, observed=cov == "observed")
    added = jaxmle.fit("probit", frame, "hit ~ x").score_test("hit ~ x + group", cov=cov)
    freed = jaxmle.fit("probit", frame, "hit ~ x + group", fixed={"p:group[T.b]": 0, "p:group[T.c]": 0}).score_test(
        cov=cov
    )
    for found in (added, freed):
        assert found[:3] == pytest.approx((statistic.item(), df, p_value.item()), rel=1e-6)


def test_a_score_test_of_a_scale_is_breusch_and_pagans(frame):
    peer = smf.ols("height ~ x", frame).fit()
    expected = sm.stats.het_breuschpagan(peer.resid, peer.model.exog, robust=False)[:2]
    fit = jaxmle.fit("normal", frame, "height ~ x")
    assert fit.score_test({"sigma": "~ x"}, cov="expected")[:3:2] == pytest.approx(expected, rel=1e-6)
    with pytest.raises(ValueError, match="must all be among the new ones"):
        fit.score_test("~ z + group")


def test_a_likelihood_ratio_test_however_the_models_are_written(frame):
    big, peers = (
        jaxmle.fit("normal", frame, "height ~ bs(x, df=4) + group"),
        [smf.ols(each, frame).fit() for each in ("height ~ x", "height ~ bs(x, df=4) + group")],
    )
    statistic, p_value, df = peers[1].compare_lr_test(peers[0])
    assert jaxmle.lr_test(jaxmle.fit("normal", frame, "height ~ x"), big)[:3] == pytest.approx(
        (statistic, df, p_value), rel=1e-6
    )
    small, big = (jaxmle.fit(model, frame, "wait ~ x") for model in ("exponential", "weibull"))
    assert jaxmle.lr_test(small, big) == pytest.approx(
        (gain := 2 * (big.loglik - small.loglik), 1, stats.chi2.sf(gain, 1), "")
    )


@pytest.mark.parametrize(
    "small, big, response",
    [
        ("poisson", "negative_binomial", "count"),
        ("poisson", "zero_inflated_poisson", "count"),
        ("normal", "student_t", "height"),
    ],
)
def test_a_null_on_the_boundary_halves_the_p_value(frame, small, big, response):
    found = jaxmle.lr_test(*(jaxmle.fit(model, frame, f"{response} ~ x") for model in (small, big)))
    assert "boundary" in found.note
    assert found.p_value == pytest.approx(stats.chi2.sf(found.statistic, 1) / 2 if found.statistic > 1e-6 else 1)


def test_a_value_fixed_at_a_limit_and_nulls_with_no_chi_squared(frame):
    fixed, free = (
        jaxmle.fit("zero_inflated_poisson", frame, "count ~ x", fixed=each) for each in ({"zero": 0.0}, None)
    )
    assert "boundary of one" in jaxmle.lr_test(fixed, free).note
    for small, big, y in [
        ("normal", jaxmle.mixture("normal", 2), frame.height),
        ("poisson", "zero_inflated_negative_binomial", frame["count"]),
    ]:
        found = jaxmle.lr_test(jaxmle.fit(small, y), jaxmle.fit(big, y))
        assert np.isnan(found.p_value) and "simulate" in found.note


def test_fits_that_cannot_be_compared_are_refused(frame):
    small = jaxmle.fit("poisson", frame, "count ~ x")
    for big, message in [
        (jaxmle.fit("poisson", frame[1:], "count ~ x + z"), "different rows"),
        (jaxmle.fit("poisson", frame, "hit ~ x + z"), "different rows"),
        (jaxmle.fit("poisson", frame, "count ~ x + z", freq_weights="w"), "different rows"),
        (jaxmle.fit("poisson", frame, "count ~ z + group"), "not a special case"),
        (jaxmle.fit("poisson", frame, "count ~ 1"), "smaller fit first"),
        (jaxmle.fit("poisson", frame, "count ~ x + z", penalty="firth"), "without a penalty"),
    ]:
        with pytest.raises(ValueError, match=message):
            jaxmle.lr_test(small, big)
    with pytest.raises(ValueError, match="different rows"):
        jaxmle.compare([jaxmle.fit("normal", frame.wait), jaxmle.fit("normal", np.log(frame.wait))])


def test_a_whole_data_likelihood_is_tested_too():
    def loglik(p):
        return -((p["a"] - 1) ** 2 + (p["b"] - 2) ** 2) / 2 - jnp.log(2 * jnp.pi)

    small, big = (jaxmle.fit(loglik, params={"a": 0.0, "b": 0.0}, fixed=each) for each in ({"b": 0.0}, None))
    for found in (jaxmle.lr_test(small, big), small.score_test(), big.wald_test("b")):
        assert found[:2] == pytest.approx((4, 1))


def test_compare(frame):
    fits = {name: jaxmle.fit(name, frame, "wait ~ x") for name in ("lognormal", "exponential", "weibull")}
    table = jaxmle.compare(fits)
    assert list(table.index) == sorted(fits, key=lambda name: fits[name].aic)
    assert table.bic["weibull"] == fits["weibull"].bic and table.weight.sum() == pytest.approx(1)
    assert table.weight.iloc[1] / table.weight.iloc[0] == pytest.approx(np.exp(-table.delta_aic.iloc[1] / 2))


def test_tests_of_batches_have_their_size_and_equal_single_ones():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(300, 2)), rng.poisson(4, (2000, 300))
    small, more, dispersed = (
        jaxmle.fit_many(model, y, each)
        for model, each in [("poisson", x[:, :1]), ("poisson", x), ("negative_binomial", x[:, :1])]
    )
    for big in (more, dispersed):
        found = jaxmle.lr_test(small, big)
        assert 0.035 < (found.p_value < 0.05).mean() < 0.065
        assert list(found.loc[5].iloc[:3]) == pytest.approx(jaxmle.lr_test(small[5], big[5])[:3], abs=1e-5)
        np.testing.assert_allclose(found.p_adjusted, multipletests(found.p_value, method="fdr_bh")[1])
    table = more.table(cov="sandwich", adjust=True).xs("rate:x1", level="name")
    assert 0.035 < (table.p_value < 0.05).mean() < 0.07
    np.testing.assert_allclose(table.p_adjusted, multipletests(table.p_value, method="fdr_bh")[1])
    with pytest.raises(ValueError, match="different rows"):
        jaxmle.lr_test(small, jaxmle.fit_many("poisson", y[::-1], x))


@pytest.mark.parametrize("origin", [0.0, 1e7])
def test_groups_get_the_errors_and_profiles_of_single_fits(frame, origin):
    data = frame.assign(
        x=frame.x + origin * (frame.group == "b"),
        firm=frame.index % 9,
        level=np.where((frame.group == "c") | (frame.z < 2), "low", "high"),
    )
    data.loc[0, "count"], bad = -1, data.group[0]
    fits = jaxmle.fit_many("poisson", data, "count ~ x + level", by="group")
    with warnings.catch_warnings(action="ignore"):
        singles = {key: fits[key] for key in fits if key != bad}
    for options in ({"cov": "sandwich"}, {"cov": "opg"}, {"cluster": "firm"}):
        table = fits.table(**options)
        assert table.loc[bad].se.isna().all()
        for key, fit in singles.items():
            np.testing.assert_allclose(table.loc[key].se, fit.table(**options).se, rtol=1e-5)
    found = fits.profile_interval()
    for key, fit in singles.items():
        np.testing.assert_allclose(found.loc[key].iloc[:, :2], fit.profile_interval().iloc[:, :2], rtol=1e-4)


def test_fits_are_compared_only_under_the_same_censoring(frame):
    plain, capped = (
        jaxmle.fit(model, frame.wait) for model in ("exponential", jaxmle.censored("exponential", upper=2))
    )
    with pytest.raises(ValueError, match="censoring"):
        jaxmle.compare([plain, capped])
    ends = {"first": np.where(frame.wait < 2, frame.wait, np.inf).clip(max=2), "seen": frame.wait < 2}
    ends["last"] = np.where(ends["seen"], frame.wait, np.inf)
    same = [
        jaxmle.fit(jaxmle.interval_censored("exponential", "first", "last"), ends),
        jaxmle.fit(jaxmle.censored("exponential", "seen"), ends, response="first"),
    ]
    assert jaxmle.compare(same).delta_aic.max() < 1e-8
