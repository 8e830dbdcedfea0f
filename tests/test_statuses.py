"""Each kind of fit that has no maximum, in several models, units and sizes; and fits that only look like one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import gamma, norm

import jaxmle

UNITS = [1e-6, 1.0, 1e7]


def failing(status, *args, **kwargs):
    with pytest.warns(jaxmle.FitWarning) as caught:
        fit = jaxmle.fit(*args, **kwargs)
    assert (fit.status, len(caught)) == (status, 1), fit.message
    assert fit.message.split(":")[0] in fit.summary().splitlines()[1]
    return fit


def assert_no_inference(fit, name, limit):
    row = fit.table().loc[name]
    np.testing.assert_equal(row.estimate, limit)
    assert row.drop("estimate").isna().all()
    assert f"`{name}`" in fit.message


def own_logistic(y, x, a, b):
    return y * (a + b * x) - jnp.logaddexp(0, a + b * x)


@pytest.mark.parametrize("rows, unit", [(30, 1e-6), (500, 1e7), (70_000, 1.0)])
@pytest.mark.parametrize("model", ["logistic", "probit", "cloglog", "poisson"])
def test_a_separated_level_diverges_and_the_rest_is_the_fit_without_it(model, rows, unit):
    rng = np.random.default_rng(rows)
    x, flagged = rng.normal(size=rows), np.arange(rows) < 4
    y = np.where(flagged, 0, rng.poisson(np.exp(x / 2)) if model == "poisson" else x > rng.logistic(size=rows))
    fit = failing("separation", model, y, np.column_stack([x, flagged * unit]))
    rest = jaxmle.fit(model, y[4:], x[4:])
    assert_no_inference(fit, fit.names[2], -np.inf)
    np.testing.assert_allclose(fit.table().iloc[:2], rest.table(), rtol=1e-4)
    np.testing.assert_allclose(fit.predict(), [0, 0, 0, 0, *rest.predict()], rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("unit", UNITS)
def test_complete_separation_in_a_users_own_model(unit):
    x = np.random.default_rng(0).normal(3, 1, 60) * unit
    fit = failing("separation", own_logistic, {"y": 1.0 * (x > 3 * unit), "x": x}, params={"a": 0.0, "b": 0.0})
    assert_no_inference(fit, "b", np.inf)
    assert fit.loglik == pytest.approx(0, abs=1e-8)


def test_separation_is_found_from_a_start_that_is_already_far_out():
    x = np.linspace(-1, 1, 20)
    failing("separation", "logistic", x > 0, x, params={"p": np.array([0.0, 2000.0])})


def test_separation_beside_collinearity_gives_a_limit_only_where_there_is_one():
    rng = np.random.default_rng(1)
    x, flagged = rng.normal(size=80), np.arange(80) < 5
    fit = failing("separation", "logistic", flagged | (x > rng.logistic(size=80)), np.column_stack([x, 3 * x, flagged]))
    np.testing.assert_equal(fit.params["p"][1:], [np.nan, np.nan, np.inf])
    assert np.isfinite(fit.se["p"][0])


@pytest.mark.parametrize("origin", [0.0, 1.7e9])
def test_collinear_columns_are_named_and_the_others_keep_their_errors(origin):
    rng = np.random.default_rng(2)
    a, b, t = rng.normal(size=100), rng.normal(size=100), origin + rng.uniform(0, 3600, 100)
    y = rng.normal(a - b + (t - origin) / 1e3)
    fit = failing("not_identified", "normal", y, np.column_stack([t, a, b, 0.1 * a + 0.7 * b]))
    reduced = jaxmle.fit("normal", y, np.column_stack([t, a, b]))
    for name in ("mu:x1", "mu:x2", "mu:x3"):
        assert_no_inference(fit, name, np.nan)
    kept = ["mu:Intercept", "mu:x0", "sigma"]
    np.testing.assert_allclose(fit.table().loc[kept], reduced.table().loc[kept], rtol=1e-5)
    np.testing.assert_allclose(fit.predict(), reduced.predict(), atol=1e-6)
    assert fit.aic == pytest.approx(reduced.aic)


@pytest.mark.parametrize("seed", range(12))
def test_a_curved_ridge_is_not_identified(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=50)
    y = 10.0 ** (seed - 5) * (2 * x + rng.normal(size=50))
    params = {"a": rng.uniform(0.5, 2), "b": rng.uniform(0.5, 2), "s": jaxmle.positive()}
    fit = failing("not_identified", lambda y, x, a, b, s: norm.logpdf(y, a * b * x, s), {"y": y, "x": x}, params=params)
    assert_no_inference(fit, "a", np.nan)
    assert fit.se["s"] == pytest.approx(np.sqrt(np.mean((y - x * (x @ y) / (x @ x)) ** 2) / 100), rel=1e-5)


@pytest.mark.parametrize("rows", [40, 5000])
@pytest.mark.parametrize(
    "model, simpler, name, limit",
    [
        ("negative_binomial", "poisson", "theta", np.inf),
        ("student_t", "normal", "df", np.inf),
        ("zero_inflated_poisson", "poisson", "zero", 0),
    ],
)
def test_at_a_boundary_the_other_estimates_are_the_simpler_models(model, simpler, name, limit, rows):
    y = np.random.default_rng(3).integers(1, 6, rows)
    fit, expected = failing("boundary", model, y), jaxmle.fit(simpler, y)
    assert_no_inference(fit, name, limit)
    np.testing.assert_allclose(fit.table().drop(name), expected.table(), rtol=1e-5)
    assert fit.loglik == pytest.approx(expected.loglik, abs=1e-6)


def test_an_empty_category_of_a_simplex_leaves_the_others_determined():
    fit = failing("boundary", lambda y, p: jnp.log(p[y]), [1, 1, 1, 2], params={"p": jaxmle.simplex(3)})
    np.testing.assert_allclose(fit.params["p"], [0, 0.75, 0.25], atol=1e-7)
    np.testing.assert_allclose(fit.se["p"], [np.nan, *[np.sqrt(0.75 * 0.25 / 4)] * 2], rtol=1e-5)


@pytest.mark.parametrize("unit", UNITS)
def test_a_threshold_at_the_edge_of_the_support_with_no_start_given(unit):
    y = (np.random.default_rng(4).exponential(size=40) - 7) * unit

    def shifted(y, threshold, rate):
        return jnp.where(y >= threshold, jnp.log(rate) - rate * (y - threshold), -jnp.inf)

    fit = failing("boundary", shifted, y, params={"threshold": jaxmle.real(), "rate": jaxmle.positive()})
    rate = 1 / (y.mean() - y.min())
    assert fit.params["threshold"] == pytest.approx(y.min(), rel=1e-9)
    assert (fit.params["rate"], fit.se["rate"]) == pytest.approx((rate, rate / np.sqrt(40)), rel=1e-6)
    assert np.isnan(fit.se["threshold"])


@pytest.mark.parametrize("unit", UNITS)
def test_a_perfect_fit_is_unbounded(unit):
    x = np.random.default_rng(5).normal(size=(20, 2))
    fit = failing("unbounded", "normal", unit * (1 + x @ [2, 3]), x)
    assert_no_inference(fit, "sigma", 0)
    assert fit.table().se.isna().all()
    np.testing.assert_allclose(fit.params["mu"], unit * np.array([1, 2, 3]), rtol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_a_singular_covariance_is_unbounded(seed):
    rng = np.random.default_rng(seed)
    failing("unbounded", "multivariate_normal", rng.normal(size=(30, 2)) @ rng.normal(size=(2, 3)))


@pytest.mark.parametrize("loglik", [lambda p: p["a"], lambda p: p["a"] ** 2, lambda p: jnp.log1p(p["a"] ** 2)])
def test_growth_without_limit_at_any_pace(loglik):
    assert_no_inference(failing("unbounded", loglik, params={"a": 1.0}), "a", np.inf)


def test_a_change_point_has_no_slope_to_follow_and_is_not_called_flat():
    x = np.linspace(0, 10, 100)
    data = {"x": x, "y": np.random.default_rng(6).normal(3 * (x > 6))}
    step = lambda y, x, at, a, b: norm.logpdf(y, jnp.where(x < at, a, b))  # noqa: E731
    fit = failing("not_converged", step, data, params={"at": 3.0, "a": 0.0, "b": 0.0})
    assert "jump" in fit.message
    assert fit.table().isna().all(axis=None)


@pytest.mark.parametrize("origin", [1e3, 1e6, 1e8])
def test_nearly_collinear_parameters_in_a_users_function_raise_no_alarm(origin):
    rng = np.random.default_rng(7)
    x = rng.normal(size=200)
    y = 1.0 * (x > rng.logistic(size=200))
    fit, centred = (
        jaxmle.fit(own_logistic, {"y": y, "x": x + origin}, params={"a": 0.0, "b": 0.0}),
        jaxmle.fit("logistic", y, x),
    )
    many = jaxmle.fit_many(own_logistic, {"y": y[None], "x": x[None] + origin}, params={"a": 0.0, "b": 0.0})
    for found in (fit, many):
        np.testing.assert_allclose(np.ravel([found.params["b"], found.se["b"]]), centred.table().iloc[1, :2], rtol=1e-5)


@pytest.mark.parametrize("start", [1e-30, 1e30])
def test_a_scale_that_starts_far_out_is_not_taken_for_a_boundary(start):
    y = np.random.default_rng(8).normal(0, 2, 50)
    fit = jaxmle.fit(
        lambda y, extra: norm.logpdf(y, 0, jnp.sqrt(1 + extra)), y, params={"extra": jaxmle.positive(start)}
    )
    assert fit.params["extra"] == pytest.approx(np.mean(y**2) - 1, rel=1e-7)


@pytest.mark.parametrize("error", [0.5, 1.02, 3.0])
def test_a_wrong_second_derivative_is_put_right(error):
    @jax.custom_jvp
    def slope(x):
        return jnp.exp(x)

    slope.defjvp(lambda x, dx: (slope(*x), error * jnp.exp(*x) * dx[0]))

    @jax.custom_jvp
    def faulty_exp(x):
        return jnp.exp(x)

    faulty_exp.defjvp(lambda x, dx: (faulty_exp(*x), slope(*x) * dx[0]))
    y = np.random.default_rng(9).poisson(3, 100)
    fit = jaxmle.fit(lambda y, eta: y * eta - faulty_exp(eta), y, params={"eta": 0.0})
    assert (fit.params["eta"], fit.se["eta"]) == pytest.approx((np.log(y.mean()), y.sum() ** -0.5), rel=1e-5)
    assert "differences" in fit.message


def test_a_jax_function_without_a_second_derivative_is_explained():
    y = np.random.default_rng(10).gamma(2.0, size=80)
    censored = lambda y, a: jnp.where(y < 3, gamma.logpdf(y, a), gamma.logsf(3.0, a))  # noqa: E731
    with pytest.raises(ValueError, match=r"jaxmle\.special"):
        jaxmle.fit(censored, y, params={"a": jaxmle.positive()})


@pytest.mark.parametrize("choices, row", [([1, 2, 3, 3], 2), ([0, -1, 1, 2], 1)])
@pytest.mark.parametrize(
    "read", [lambda p, y: p[y], lambda p, y: jnp.take(p, y, mode="clip"), lambda p, y: p[y[None]][0]]
)
def test_an_index_out_of_range_is_an_error(read, choices, row):
    with pytest.raises(ValueError, match=f"index that is negative or past its end in row {row}"):
        jaxmle.fit(lambda y, p: jnp.log(read(p, y)), choices, params={"p": jaxmle.simplex(3)})


def test_an_index_out_of_range_in_a_masked_branch_is_harmless():
    def first_is_free(y, logits):
        return jnp.where(y > 0, logits[y - 1], 0.0) - jnp.log1p(jnp.exp(logits).sum())

    fit = jaxmle.fit(first_is_free, [0, 1, 1, 2, 2, 2], params={"logits": np.zeros(2)})
    np.testing.assert_allclose(fit.params["logits"], np.log([2, 3]))


@pytest.mark.parametrize(
    "column, formula, message",
    [
        ([f"id{at}" for at in range(30_000)], "y ~ x", "like an ID"),
        ([f"{at % 977}.5" for at in range(30_000)], "y ~ x", "numbers stored as text"),
        (np.arange(30_000) / 7, "y ~ C(x)", "the limit is 10,000"),
    ],
    ids=["ID", "text", "C"],
)
def test_thousands_of_levels_by_mistake_are_refused(column, formula, message):
    with pytest.raises(ValueError, match=message):
        jaxmle.fit("normal", {"y": np.arange(30_000.0), "x": column}, formula)


def test_too_many_parameters_are_refused_at_once():
    with pytest.raises(ValueError, match="the limit is 10,000,000"):
        jaxmle.fit(lambda p: -jnp.sum(p["w"] ** 2), params={"w": np.zeros(10_000_001)})


@pytest.mark.parametrize(("seed", "rows"), [(11, 200), (0, 200), (1, 200), (2, 20_000)])
@pytest.mark.parametrize("spread", [1.0, 3600.0])
def test_an_intercept_outside_the_design_raises_no_alarm_beside_timestamps(spread, seed, rows):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=rows)
    y, stamps = np.digitize(z + rng.logistic(size=rows), [-1, 0, 1]), 1.7e9 + spread * z
    centred, fit = (jaxmle.fit("ordinal", y, x) for x in (stamps - 1.7e9, stamps))
    many = jaxmle.fit_many("ordinal", y[None], stamps[None, :, None])
    for found in (fit, many):
        np.testing.assert_allclose(found.table().iloc[0, :2].astype(float), centred.table().iloc[0, :2], rtol=1e-5)
    np.testing.assert_allclose(fit.predict(), centred.predict(), atol=1e-5)
    np.testing.assert_allclose(fit.cov("sandwich")[0, 0], centred.cov("sandwich")[0, 0], rtol=1e-4)


@pytest.mark.parametrize("seed", [12, 0, 1, 2])
def test_a_curved_way_to_a_limit_is_not_taken_for_a_ridge(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=90)
    assert_no_inference(failing("separation", "ordinal", np.digitize(x, [-0.5, 0.5]), x), "eta:x0", np.inf)
    fit = failing("boundary", jaxmle.truncated("normal", lower=0), rng.exponential(size=80) ** 1.4)
    assert_no_inference(fit, "mu", -np.inf)


@pytest.mark.parametrize(("seed", "power"), [(4, 1.4), (7, 1.4), (1, 1.0)])
def test_a_crawl_toward_a_limit_is_followed_to_it(seed, power):
    y = np.random.default_rng(seed).exponential(size=3000) ** power
    assert y.std() > y.mean()  # so there is no maximum
    assert_no_inference(failing("boundary", jaxmle.truncated("normal", lower=0), y), "mu", -np.inf)


@pytest.mark.parametrize("steps", [30, 60, 100])
def test_a_crawl_toward_a_distant_maximum_is_not_taken_for_a_limit(steps):
    y = np.random.default_rng(28).exponential(size=80)
    assert 0.998 < y.std() / y.mean() < 1
    failing("not_converged", jaxmle.truncated("normal", lower=0), y, max_steps=steps)


def test_surplus_parameters_with_a_bounded_range_are_still_a_ridge():
    y, params = np.random.default_rng(13).normal(-5, 1, 40), {"a": 0.0, "extra": jaxmle.positive()}
    failing("not_identified", lambda y, a, extra: norm.logpdf(y, a + extra), y, params=params)


def test_a_location_that_any_of_a_range_suits_gets_no_limit():
    model = jaxmle.interval_censored("normal", lower="first", upper="last")
    fit = failing("boundary", model, {"first": [0, 1, 0.5], "last": [2, 3, 4.0]})
    assert_no_inference(fit, "mu", np.nan)
    assert_no_inference(fit, "sigma", 0)


def test_a_level_with_a_constant_response_names_its_scale():
    g = np.arange(60) % 3
    data = {"y": np.where(g == 1, 2.0, np.random.default_rng(14).normal(size=60)), "g": np.array(list("abc"))[g]}
    fit = failing("unbounded", "normal", data, {"mu": "y ~ g", "sigma": "~ g"})
    assert_no_inference(fit, "sigma:g[T.b]", -np.inf)
    assert "`mu" not in fit.message


def test_separation_in_a_log_density_that_rounds_its_probability():
    def textbook(y, x, flagged, a, b, c):
        p = jax.nn.sigmoid(a + b * x + c * flagged)
        return y * jnp.log(p) + (1 - y) * jnp.log(1 - p)

    rng = np.random.default_rng(0)
    x, flagged = rng.normal(size=60), np.arange(60) < 15
    data = {"y": 1.0 * (flagged | (x > rng.logistic(size=60))), "x": x, "flagged": 1.0 * flagged}
    assert_no_inference(failing("separation", textbook, data, params=dict.fromkeys("abc", 0.0)), "c", np.inf)


def test_a_group_without_a_middle_level_keeps_its_other_cutpoints():
    y = np.array([[0, 1, 2, 3, 1, 2], [0, 0, 2, 3, 3, 2]])
    with pytest.warns(jaxmle.FitWarning):
        fits = jaxmle.fit_many("ordinal", y, fixed={"eta": 0.0})
    np.testing.assert_allclose(fits.params["cutpoints"][1], [-np.log(2), np.nan, np.log(2)], rtol=1e-6)
