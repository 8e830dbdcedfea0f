"""The bootstrap against SciPy's, exact distributions and robust errors."""

import numpy as np
import pytest
from scipy import stats

import jaxmle
from jaxmle._execution import resampling


@pytest.mark.parametrize("method", ["percentile", "bca"])
def test_rows_against_scipy(method):
    y = np.random.default_rng(0).lognormal(size=40)
    expected = stats.bootstrap([y], np.mean, n_resamples=100_000, method=method, rng=1)
    found = jaxmle.fit("exponential", y).bootstrap(20_000).table(0.9, method, lambda p: 1 / p["rate"]).iloc[0]
    expected = stats.bootstrap(
        [y], np.mean, n_resamples=0, bootstrap_result=expected, confidence_level=0.9, method=method
    )
    assert [found.lower, found.upper, found.se] == pytest.approx(
        [*expected.confidence_interval, expected.standard_error], abs=0.05 * found.se
    )


def test_parametric_bca_is_nearly_the_exact_interval():
    y = np.random.default_rng(1).exponential(size=10)
    found = jaxmle.fit("exponential", y).bootstrap(20_000, parametric=True).table(0.9, "bca").iloc[0]
    np.testing.assert_allclose([found.lower, found.upper], stats.gamma.ppf([0.05, 0.95], 10) / y.sum(), rtol=0.03)
    assert found.bias == pytest.approx(found.estimate / 9, rel=0.1)


def test_clusters_and_frequencies_give_the_matching_errors(frame):
    data = frame.loc[frame.index.repeat(frame.w)]
    fit, weighted = (
        jaxmle.fit("poisson", data, "count ~ x"),
        jaxmle.fit("poisson", frame, "count ~ x", freq_weights="w"),
    )
    for found, expected in [
        (fit.bootstrap(cluster=data.index), fit.table(cluster=data.index)),
        (weighted.bootstrap(cluster=frame.index), fit.table(cluster=data.index)),
        (weighted.bootstrap(), fit.table(cov="sandwich")),
        (weighted.bootstrap(parametric=True), fit.table()),
    ]:
        np.testing.assert_allclose(found.table(method="bca").se, expected.se, rtol=0.1)


@pytest.mark.parametrize("parametric", [False, True])
def test_it_is_seeded_and_the_same_one_fit_at_a_time(frame, monkeypatch, parametric):
    fit = jaxmle.fit("poisson", frame, "count ~ x")
    first, again, other = (fit.bootstrap(6, seed=seed, parametric=parametric).estimates for seed in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)
    monkeypatch.setattr(resampling, "_WORTH_PACKING", 0)
    np.testing.assert_allclose(fit.bootstrap(6, seed=1, parametric=parametric).estimates, first, rtol=1e-5)


def test_failed_resamples_are_counted_and_limits_kept():
    fit = jaxmle.fit("logistic", [0, 1] * 15 + [1] * 7 + [0], [0] * 30 + [1] * 8)
    with pytest.warns(jaxmle.FitWarning, match=r"of 400 resamples did not converge: \d+ separation"):
        found = fit.bootstrap(400)
    assert found.failed == (found.status != "converged").sum() == pytest.approx(400 * (37 / 38) ** 38, abs=30)
    row = found.table().loc["p:x0"]
    assert np.isfinite(row.lower) and row.upper == row.se == np.inf


def test_what_cannot_be_resampled_is_refused(frame):
    with pytest.raises(ValueError, match="how rows come to be censored"):
        jaxmle.fit(jaxmle.censored("exponential", event="hit"), frame, response="wait").bootstrap(parametric=True)
    with pytest.raises(ValueError, match="whole numbers"):
        jaxmle.fit("poisson", frame, "count ~ x", freq_weights="z").bootstrap()
    with pytest.raises(ValueError, match="rows of `data`"):
        jaxmle.fit(lambda p: -(p["a"] ** 2), params={"a": 1.0}).bootstrap()
