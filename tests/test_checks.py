"""Simulation, residuals and plots."""

import matplotlib
import numpy as np
import pandas as pd
import pytest
from jax.scipy.stats import norm
from matplotlib import pyplot
from scipy import stats

import jaxmle

matplotlib.use("agg")


def test_draws_follow_the_fit_and_keep_labels(frame):
    fit = jaxmle.fit("multinomial", frame, "group ~ x")
    draws = fit.simulate(2000, frame[:3], seed=1)
    np.testing.assert_allclose(
        (draws[..., None] == np.array(list("abc"))).mean(axis=0), fit.predict(frame[:3]), atol=0.04
    )
    assert fit.simulate().shape == (240,) and (fit.simulate(seed=3) == fit.simulate(seed=3)).all()


@pytest.mark.parametrize("rate", [3, 2500, 10**9])
def test_counts_are_drawn_rightly_at_any_size(rate):
    draws = jaxmle.fit("poisson", [rate]).simulate(200_000)[:, 0]
    cuts = stats.poisson.ppf([0.01, 0.3, 0.5, 0.9], rate)
    np.testing.assert_allclose((draws[:, None] <= cuts).mean(axis=0), stats.poisson.cdf(cuts, rate), atol=0.004)


def test_residuals_of_a_normal_are_standardized_even_far_out(frame):
    y = np.r_[frame.height, np.nan, -60.0, 60.0]
    fit = jaxmle.fit("normal", y, fixed={"sigma": 1.0}, missing="drop")
    np.testing.assert_allclose(fit.residuals(), y - fit.params["mu"], rtol=1e-8)
    np.testing.assert_allclose(fit.residuals("response"), y - fit.params["mu"])


@pytest.mark.parametrize("case", ["counts", "labels", "censored", "tobit", "hurdle"])
def test_residuals_are_standard_normal_if_the_model_is_right(case):
    rng = np.random.default_rng(0)
    x, life, stop = rng.normal(size=3000), rng.weibull(1.5, 3000), rng.exponential(size=3000)
    model, y = {
        "counts": ("poisson", rng.poisson(np.exp(x))),
        "labels": ("ordinal", np.digitize(x + rng.logistic(size=3000), [0, 1])),
        "censored": (jaxmle.censored("weibull", event="seen"), np.minimum(life, stop)),
        "tobit": (jaxmle.censored("normal", lower=0, upper=1), np.clip(rng.normal(x), 0, 1)),
        "hurdle": (jaxmle.zero_inflated("weibull"), life * (stop < 1)),
    }[case]
    residuals = jaxmle.fit(model, {"y": y, "x": x, "seen": life < stop}, "y ~ x").residuals()
    assert stats.kstest(residuals, "norm").pvalue > 0.01 and abs(np.corrcoef(residuals, x)[0, 1]) < 0.05


def test_residuals_show_a_wrong_model(frame):
    assert stats.kstest(jaxmle.fit("normal", frame.wait).residuals(), "norm").pvalue < 1e-4


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def test_the_density_of_a_plain_function_is_drawn_over_the_data(frame):
    fit = jaxmle.fit(lambda y, mu: norm.logpdf(y, mu), frame.height.rename("cost in $ and $"), params={"mu": 0.0})
    ax = fit.plot()
    x, height = ax.lines[0].get_data()
    np.testing.assert_allclose(height, stats.norm.pdf(x, fit.params["mu"]))
    assert sum(bar.get_width() * bar.get_height() for bar in ax.patches) == pytest.approx(1)
    assert ax.get_xlabel() == r"cost in \$ and \$"


def test_plots_show_what_the_tables_hold(frame):
    fit = jaxmle.fit("logistic", frame, "hit ~ x + z")
    groups = pd.DataFrame({"p": fit.predict(), "y": frame.hit}).groupby(pd.qcut(fit.predict(), 4), observed=True).mean()
    np.testing.assert_allclose(fit.plot(bins=4).lines[-1].get_xydata(), groups)
    np.testing.assert_allclose(fit.plot("qq").lines[-1].get_ydata()[[0, -1]], np.sort(fit.residuals())[[0, -1]])
    bars = np.array(fit.plot("coefficients", cov="sandwich").collections[0].get_segments())[..., 0]
    np.testing.assert_allclose(bars, fit.table(cov="sandwich").iloc[1:, 4:])
    ends = np.array(fit.plot("profile", "p:x").collections[0].get_segments())[:, 0, 0]
    np.testing.assert_allclose(ends, fit.profile_interval("x").iloc[0, :2].astype(float))
    np.testing.assert_allclose(
        fit.plot("contour", "x", "z", levels=0.9).lines[0].get_xydata()[:-1], fit.contour("x", "z", 0.9, points=120)
    )
    np.testing.assert_allclose(
        fit.plot("path", "x", "z").lines[-2].get_xydata()[[0, -1]], [[0, 0], fit.params["p"][1:]], atol=1e-6
    )
    assert fit.plot("path").lines[0].get_ydata()[0] == pytest.approx(fit.loglik - fit.history[0])


def test_a_plot_that_is_refused_leaves_no_figure(frame):
    fit = jaxmle.fit("poisson", frame, "count ~ x")
    for arguments, message in [(["qqq"], "Did you mean `qq`"), (["calibration"], "labels"), (["profile"], "Say which")]:
        with pytest.raises(ValueError, match=message):
            fit.plot(*arguments)
    assert not pyplot.get_fignums()


def test_a_table_of_frequencies_lies_on_the_qq_line():
    fit = jaxmle.fit("poisson", np.arange(8), freq_weights=np.round(1000 * stats.poisson.pmf(np.arange(8), 1.5)))
    expected, found = fit.plot("qq").lines[-1].get_data()
    assert np.abs(found - expected)[np.abs(expected) < 2].max() < 0.2
