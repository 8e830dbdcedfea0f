"""Profile intervals, curves and contours against closed forms and refits."""

import warnings

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import cauchy, norm
from scipy import stats

import jaxmle

CUT = stats.chi2.ppf(0.95, 1)


def quietly(*args, **kwargs):
    with warnings.catch_warnings(action="ignore", category=jaxmle.FitWarning):
        return jaxmle.fit(*args, **kwargs)


def assert_ends_by_refits(*args, names=None, tolerance=1e-4, **kwargs):
    """Each end that was found is where a fit with that value fixed has dropped by the cut."""
    fit = quietly(*args, **kwargs)
    found = fit.profile_interval(names)
    for name, row in found.iterrows():
        for end, kind in ((row.lower, row.lower_end), (row.upper, row.upper_end)):
            if kind == "found":
                assert 2 * (fit.loglik - quietly(*args, **kwargs, fixed={name: end}).loglik) == pytest.approx(
                    CUT, abs=tolerance
                )
    return fit, found


@pytest.mark.parametrize("rows, unit", [(4, 1e-8), (50, 1.0), (40_000, 1e9)])
def test_a_normals_ends_in_closed_form(rows, unit):
    y = np.random.default_rng(rows).normal(3, 2, rows) * unit
    found = jaxmle.fit("normal", y).profile_interval()
    reach = y.std() * np.sqrt(np.expm1(CUT / rows))
    np.testing.assert_allclose(found.loc["mu"].iloc[:2].astype(float) - y.mean(), [-reach, reach], rtol=1e-5)
    ratios = found.loc["sigma"].iloc[:2].astype(float) / y.std()
    np.testing.assert_allclose(rows * (2 * np.log(ratios) + ratios**-2 - 1), CUT, rtol=2e-5)


@pytest.mark.parametrize("origin", [0.0, 1e6])
def test_a_regressions_ends_are_where_refits_have_dropped(frame, origin):
    data = frame.assign(t=frame.x + origin, died=frame.hit)
    _, found = assert_ends_by_refits(jaxmle.censored("weibull", event="died"), data, "wait ~ t + group")
    assert (found[["lower_end", "upper_end"]] == "found").all(axis=None)


@pytest.mark.parametrize("baseline", [False, True])
def test_a_separated_coefficient_has_one_end(frame, baseline):
    data = frame.assign(hit=np.where(frame.group == ("a" if baseline else "c"), 1, frame.hit))
    _, found = assert_ends_by_refits("logistic", data, "hit ~ x + group")
    row = found.loc["p:group[T.c]"]
    assert (row.lower_end, row.upper_end) == (("limit", "found") if baseline else ("found", "limit"))
    assert (row.lower if baseline else -row.upper) == -np.inf


def test_complete_separation_and_no_events():
    x = np.random.default_rng(0).normal(size=30)
    _, found = assert_ends_by_refits("logistic", x > 0.1, x)
    assert list(found.loc["p:x0"].iloc[1:]) == [np.inf, "found", "limit"]
    assert list(quietly("poisson", np.zeros(10)).profile_interval().iloc[0, :2]) == pytest.approx(
        [0, CUT / 20], rel=1e-5
    )


@pytest.mark.parametrize("seed", range(4))
def test_a_dispersion_may_be_infinite_and_comes_back_when_the_mean_moves(seed):
    y = np.random.default_rng(seed).poisson(30, 6)
    _, found = assert_ends_by_refits("negative_binomial", y)
    assert list(found.loc["theta"].iloc[1:]) == [np.inf, "found", "limit"]


def test_what_is_not_identified_has_no_ends(frame):
    _, found = assert_ends_by_refits("poisson", frame.assign(twice=2 * frame.x), "count ~ x + twice + z")
    assert list(found.loc["rate:x"]) == [-np.inf, np.inf, "limit", "limit"]
    assert found.loc["rate:z"].upper_end == "found"


@pytest.mark.parametrize("origin", [0.0, 1e6])
def test_a_threshold_at_the_edge_of_the_support(origin):
    y = np.random.default_rng(1).exponential(size=40) + origin

    def shifted(y, threshold, rate):
        return jnp.where(y >= threshold, jnp.log(rate) - rate * (y - threshold), -jnp.inf)

    _, found = assert_ends_by_refits(shifted, y, params={"threshold": origin - 1, "rate": jaxmle.positive()})
    assert list(found.lower_end) == ["found", "found"] and list(found.upper_end) == ["limit", "found"]
    assert found.upper["threshold"] == pytest.approx(y.min(), abs=1e-6)


def test_profiles_at_a_kink(frame):
    _, found = assert_ends_by_refits("laplace", frame[:60], "height ~ x", names="x", tolerance=1e-3)
    assert list(found.iloc[0, 2:]) == ["found", "found"]


def test_entries_of_a_simplex():
    fit = quietly(lambda y, p: jnp.log(p[y]), [1] * 7 + [2] * 3, params={"p": jaxmle.simplex(3)})
    found = fit.profile_interval()
    assert list(found.loc["p[0]"].iloc[:2]) == pytest.approx([0, -np.expm1(-CUT / 20)], rel=1e-4)
    ends = found.loc["p[1]"].iloc[:2].astype(float)
    np.testing.assert_allclose(2 * (stats.binom.logpmf(7, 10, 0.7) - stats.binom.logpmf(7, 10, ends)), CUT, rtol=1e-4)


@pytest.mark.parametrize("below", [5.0, 1.2])
def test_a_ratio_has_fiellers_interval(below):
    fit = jaxmle.fit(lambda p: norm.logpdf(3.0, p["a"]) + norm.logpdf(below, p["b"]), params={"a": 1.0, "b": 1.0})
    found = fit.profile_interval(lambda p: {"ratio": p["a"] / p["b"]}).loc["ratio"]
    roots = np.sort(np.roots([below**2 - CUT, -6 * below, 9 - CUT]))
    assert [found.lower, found.upper] == pytest.approx(roots if below > 2 else [roots[1], np.inf], rel=1e-4)


def test_a_function_that_meets_its_own_limit():
    fit = jaxmle.fit(lambda p: norm.logpdf(1.0, p["a"]), params={"a": 0.5})
    assert list(fit.profile_interval(lambda p: p["a"] ** 2).iloc[0]) == [
        0,
        pytest.approx((1 + CUT**0.5) ** 2, rel=1e-5),
        "limit",
        "found",
    ]


def test_a_higher_maximum_is_reported():
    fit = jaxmle.fit(lambda y, mu: cauchy.logpdf(y, mu), [-3.0, -3.1, 3.0, 3.1, 3.2], params={"mu": -3.0})
    with pytest.warns(jaxmle.FitWarning, match="only a local maximum"):
        found = fit.profile_interval(level=0.99).iloc[0]
    assert found.upper_end == "higher_maximum" and np.isnan(found.upper)


def test_a_curve_is_the_fits_with_the_value_fixed(frame):
    fit = jaxmle.fit("gamma", frame, "wait ~ x")
    curve = fit.profile("shape", points=5)
    assert list(curve.deviance.iloc[[0, -1]]) == pytest.approx([stats.chi2.ppf(0.99, 1)] * 2, abs=1e-4)
    for name, found in (("shape", curve), ("mu:x", fit.profile("x", [-3, fit.params["mu"][1], 0.4]))):
        refits = [jaxmle.fit("gamma", frame, "wait ~ x", fixed={name: value}).loglik for value in found.value]
        np.testing.assert_allclose(found.loglik, refits, atol=1e-5)


def test_a_contour_is_where_fits_with_both_fixed_have_dropped(frame):
    fit = jaxmle.fit("weibull", frame[:25], "wait ~ x + z")
    edge = fit.contour("scale:z", "shape", 0.9, points=8)
    refits = [jaxmle.fit("weibull", frame[:25], "wait ~ x + z", fixed=dict(row)).loglik for _, row in edge.iterrows()]
    np.testing.assert_allclose(2 * (fit.loglik - np.array(refits)), stats.chi2.ppf(0.9, 2), atol=1e-4)
    centred = (edge - edge.mean()).to_numpy()
    assert len({tuple(each) for each in np.sign(centred)}) == 4


def test_batches_equal_single_fits_and_cover():
    rng = np.random.default_rng(3)
    x = rng.normal(size=60)
    y = rng.negative_binomial(8, 8 / (8 + np.exp(1.5 + 0.5 * x)), (1000, 60))
    with pytest.warns(jaxmle.FitWarning):
        fits = jaxmle.fit_many("negative_binomial", y, x[:, None])
    found = fits.profile_interval()
    for key in [0, 1, *np.flatnonzero(~fits.converged)[:3]]:
        single = fits[key].profile_interval()
        np.testing.assert_allclose(found.loc[key].iloc[:, :2], single.iloc[:, :2], rtol=1e-4)
        assert found.loc[key].iloc[:, 2:].equals(single.iloc[:, 2:])
    truth = np.tile([1.5, 0.5, 8], 1000)
    coverage = ((found.lower < truth) & (truth < found.upper)).groupby("name").mean()
    assert coverage.between(0.925, 0.975).all(), coverage


def test_what_has_no_profile_is_refused(frame):
    with pytest.raises(ValueError, match="sampling weights"):
        jaxmle.fit("logistic", frame, "hit ~ x", sampling_weights="w").profile_interval()
    with pytest.raises(ValueError, match="not_converged"):
        quietly("logistic", frame, "hit ~ x", max_steps=1).profile_interval()
    with pytest.raises(ValueError, match="is fixed"):
        jaxmle.fit("normal", frame.x, fixed={"sigma": 1}).profile_interval("sigma")


def test_a_function_of_a_fit_at_its_limit_has_the_ends_of_the_name(frame):
    cells = {"g": ["a"] * 10 + ["b"] * 10, "y": [0, 1] * 5 + [1] * 10}
    for fit, name, function in [
        (quietly("poisson", np.zeros(10)), "rate", lambda value: value),
        (quietly("poisson", np.zeros(10)), "rate", lambda value: jnp.exp(-value)),
        (quietly("logistic", cells, "y ~ g"), "p:g[T.b]", jnp.exp),
        (quietly("negative_binomial", [2, 3, 2, 3, 4, 1, 2, 3]), "theta", lambda value: 1 / value),
        (
            quietly("poisson", frame.assign(y=frame["count"] * (frame.group != "a")), "y ~ group + x"),
            "rate:Intercept",
            jnp.exp,
        ),
    ]:
        own = fit.profile_interval(name).iloc[0, :2].to_numpy(float)
        found = fit.profile_interval(lambda p, name=name, function=function: function(p[name])).iloc[0, :2]
        np.testing.assert_allclose(found.astype(float), np.sort(function(own)), rtol=1e-4)
    curve = quietly("poisson", np.zeros(10)).profile(lambda p: p["rate"], [0.001, 0.1, 1])
    np.testing.assert_allclose(curve.deviance, [0.02, 2, 20], rtol=1e-4)


def test_the_midpoint_of_completely_separated_data():
    fit = quietly("logistic", np.arange(8) > 3, np.arange(1.0, 9))
    found = fit.profile_interval(lambda p: -p["p"][0] / p["p"][1]).iloc[0]
    assert found.lower + found.upper == pytest.approx(9, abs=1e-3)
    through_it = quietly("logistic", np.arange(8) > 3, np.arange(1.0, 9) - found.upper, intercept=False)
    assert -2 * through_it.loglik == pytest.approx(CUT, abs=1e-3)


@pytest.mark.parametrize("model", ["poisson", "logistic"])
def test_with_no_events_a_slope_may_be_anything(model):
    x = np.random.default_rng(4).normal(1, 1, (60, 8, 1)) * 10.0 ** np.arange(-3, 3).repeat(10)[:, None, None]
    x[0, :, 0] = np.arange(1, 9)
    y = np.zeros((60, 8)) + (np.arange(60) == 59)[:, None] * (np.arange(8) % 2)
    with pytest.warns(jaxmle.FitWarning):
        found = jaxmle.fit_many(model, y, x).profile_interval("x0")[:-1]
    assert (found.lower == -np.inf).all() and (found.upper == np.inf).all()
