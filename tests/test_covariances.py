"""Every kind of covariance against statsmodels and closed forms."""

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import statsmodels.api as sm
import statsmodels.formula.api as smf
from jax.scipy.stats import norm
from scipy import special, stats

import jaxmle
from jaxmle._execution import row_scores


@pytest.fixture
def panel(frame, monkeypatch):
    monkeypatch.setattr(row_scores, "_NUMBERS_AT_ONCE", 1)  # so that clusters and lags span chunks
    rng = np.random.default_rng(0)
    return frame.assign(firm=np.where(rng.random(240) < 0.6, 0, rng.integers(1, 30, 240)), year=np.arange(240) % 24)


@pytest.mark.parametrize("cluster", ["firm", ["firm", "year"]])
def test_clustered_errors(panel, cluster):
    options = {"groups": panel[cluster].to_numpy(), "use_correction": True}
    peer = smf.poisson("count ~ x + z", panel).fit(disp=0, cov_type="cluster", cov_kwds=options)
    fit = jaxmle.fit("poisson", panel, "count ~ x + z")
    expected = peer.cov_params() * (240 - 3) / (240 - 1)  # statsmodels has this further factor
    for given in (cluster, panel[cluster], panel[cluster].to_numpy()):
        np.testing.assert_allclose(fit.cov(cluster=given), expected, rtol=1e-6)
    assert "clusters" in fit.summary(cluster=cluster)


def test_clusters_follow_the_rows_that_were_used_and_may_be_added_later(panel):
    holes = panel.assign(x=panel.x.where(panel.index % 7 > 0), w=panel.w - 1)
    fit = jaxmle.fit("logistic", holes, "hit ~ x", missing="drop", freq_weights="w")
    holes["label"] = ("firm " + holes.firm.astype(str)).where(holes.x.notna())
    long = holes.dropna().loc[lambda kept: kept.index.repeat(kept.w)]
    expected = jaxmle.fit("logistic", long, "hit ~ x").cov(cluster="firm")
    np.testing.assert_allclose(fit.cov(cluster="label"), expected, rtol=1e-6)


@pytest.mark.parametrize("lags", [0, 3, 100, None])
def test_hac_errors(panel, lags):
    options = {"maxlags": 4 if lags is None else lags, "use_correction": False}
    peer = smf.logit("hit ~ x + z", panel).fit(disp=0, cov_type="HAC", cov_kwds=options)
    np.testing.assert_allclose(
        jaxmle.fit("logistic", panel, "hit ~ x + z").cov("hac", lags=lags), peer.cov_params(), rtol=1e-6
    )


def test_a_sparse_design_gives_the_dense_ones_errors(panel):
    x = np.column_stack([panel.x, pd.get_dummies(panel.year % 8).to_numpy(float)[:, 1:]])
    dense, sparse = (jaxmle.fit("poisson", panel["count"], each) for each in (x, scipy.sparse.csr_array(x)))
    np.testing.assert_allclose(sparse.cov(cluster=panel.firm), dense.cov(cluster=panel.firm), rtol=1e-6, atol=1e-12)


def test_expected_information_of_labels_is_that_of_a_glm(frame):
    family = sm.families.Binomial(sm.families.links.CLogLog())
    peer = smf.glm("hit ~ x + group", frame, family=family, freq_weights=frame.w).fit(tol=1e-13)
    fit = jaxmle.fit("cloglog", frame, "hit ~ x + group", freq_weights="w")
    np.testing.assert_allclose(np.sort(fit.table(cov="expected").se), np.sort(peer.bse), rtol=1e-6)


def test_expected_information_of_counts(frame):
    y = np.random.default_rng(1).negative_binomial(3, 3 / (3 + np.exp(2 + frame.x / 2)))
    fit, x = jaxmle.fit("negative_binomial", y, frame.x), sm.add_constant(frame.x.to_numpy())
    mu, theta, counts = fit.predict(), fit.params["theta"], np.arange(2000)[:, None]
    np.testing.assert_allclose(fit.cov("expected")[:2, :2], np.linalg.inv(x.T * mu / (1 + mu / theta) @ x), rtol=1e-6)
    tails = stats.nbinom.sf(counts, theta, theta / (theta + mu))
    information = (tails / (theta + counts) ** 2).sum() - (mu / (theta * (theta + mu))).sum()
    assert fit.cov("expected")[2, 2] == pytest.approx(1 / information, rel=1e-6)
    large = jaxmle.fit("poisson", y * 10**6, frame.x)
    np.testing.assert_allclose(large.cov("expected"), large.cov(), rtol=1e-8)


def test_expected_information_by_quadrature_and_by_sampling(frame):
    weibull = jaxmle.fit("weibull", frame.wait)
    scale, shape = weibull.params.values()
    cross = -(1 - np.euler_gamma) / scale
    information = [[(shape / scale) ** 2, cross], [cross, ((1 - np.euler_gamma) ** 2 + np.pi**2 / 6) / shape**2]]
    np.testing.assert_allclose(weibull.cov("expected"), np.linalg.inv(information) / 240, rtol=1e-7)
    gamma = jaxmle.fit("gamma", frame.wait)
    mu, shape = gamma.params.values()
    variances = np.array([mu**2 / shape, 1 / (special.polygamma(1, shape) - 1 / shape)]) / 240
    np.testing.assert_allclose(gamma.cov("expected").diagonal(), variances, rtol=0.01)


def test_expected_information_of_a_users_curve_needs_its_sampler(frame):
    curve = jaxmle.model(b=jaxmle.real(0.5))(lambda y, x, b: norm.logpdf(y, jax.numpy.exp(b * x)))
    data = {"y": frame.height, "x": frame.x}
    with pytest.raises(ValueError, match="sampler"):
        jaxmle.fit(curve, data).cov("expected")
    fit = jaxmle.fit(curve.replace(sampler=lambda key, x, b: jax.numpy.exp(b * x) + jax.random.normal(key)), data)
    assert fit.cov("expected")[0, 0] == pytest.approx(
        1 / ((frame.x * np.exp(fit.params["b"] * frame.x)) ** 2).sum(), rel=0.02
    )


def test_clustered_intervals_cover_where_plain_ones_do_not():
    rng, firm = np.random.default_rng(2), np.arange(800) // 8
    x, covered = rng.normal(size=100)[firm], []
    for _ in range(200):
        fit = jaxmle.fit("normal", x + rng.normal(size=100)[firm] + rng.normal(size=800), x)
        covered.append(
            [abs(fit.params["mu"][1] - 1) < 1.96 * each[1, 1] ** 0.5 for each in (fit.cov(), fit.cov(cluster=firm))]
        )
    plain, clustered = np.mean(covered, axis=0)
    assert plain < 0.8 and 0.9 < clustered < 0.99


@pytest.mark.parametrize(
    "options, message",
    [
        ({"cov": "observed", "cluster": "firm"}, "does not go with"),
        ({"cov": "cluster"}, "pass `cluster=`"),
        ({"lags": 2}, "goes with"),
        ({"cov": "hac", "lags": 240}, "only 240 rows"),
        ({"cluster": "frim"}, "Did you mean `firm`"),
        ({"cluster": np.zeros(240)}, "only one cluster"),
        ({"cluster": np.arange(7)}, "each of the 240 rows"),
        ({"cluster": [None] + ["a", "b"] * 119 + ["a"]}, "no cluster for row 0"),
    ],
)
def test_bad_choices_of_errors(panel, options, message):
    with pytest.raises(ValueError, match=message):
        jaxmle.fit("logistic", panel, "hit ~ x").table(**options)


@pytest.mark.parametrize("origin", [0.0, 1.7e9])
@pytest.mark.parametrize(
    "use",
    [
        lambda fit: fit.cov("hac"),
        jaxmle.Fit.predict,
        jaxmle.Fit.profile_interval,
        jaxmle.Fit.margins,
        jaxmle.Fit.bootstrap,
        jaxmle.Fit.residuals,
    ],
)
def test_arrays_that_were_written_to_are_noticed(frame, use, origin):
    x = frame.x.to_numpy() + origin
    fit = jaxmle.fit("logistic", frame.hit.to_numpy(), x)
    x[5] += 1
    with pytest.raises(ValueError, match="data have changed"):
        use(fit)


def test_a_table_that_was_sorted_in_place_is_noticed(panel):
    fit = jaxmle.fit("logistic", panel, "hit ~ x")
    panel[list(panel)] = panel.sort_values("x", ignore_index=True)
    with pytest.raises(ValueError, match="data have changed"):
        fit.table(cluster="firm")


def test_a_clusters_own_coefficient_has_no_clustered_error(panel):
    fit = jaxmle.fit("normal", panel, "height ~ C(year) + x")
    errors = fit.table(cluster="year").se
    assert errors.filter(like="year").isna().all() and errors["sigma"] > 0
    options = {"groups": panel.year, "use_correction": False}
    peer = smf.ols("height ~ C(year) + x", panel).fit(cov_type="cluster", cov_kwds=options)
    assert errors["mu:x"] == pytest.approx(peer.bse["x"] * np.sqrt(24 / 23), rel=1e-7)
    derived = fit.delta(lambda params: params["mu"][np.array([1, -1])], cluster="year").se
    np.testing.assert_allclose(derived, [np.nan, errors["mu:x"]])
    assert fit.table(cluster="firm").se.notna().all()


def test_small_scores_keep_their_clustered_errors(panel):
    small, large = (
        jaxmle.fit(lambda y, mu: -((y - mu) ** 2), unit * panel.height, params={"mu": 0.0}).cov(cluster=panel.year)
        for unit in (1e-7, 1.0)
    )
    np.testing.assert_allclose(small, 1e-14 * large, rtol=1e-4)
