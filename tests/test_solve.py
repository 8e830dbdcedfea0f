"""`solve` under JAX's transformations, against closed forms and differences; and `Fit.influence`."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.scipy.stats import norm
from numpy.testing import assert_allclose

import jaxmle
from jaxmle import STATUSES, solve


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def X(frame):
    return frame[["x", "z"]].to_numpy()


def test_it_gives_what_fit_gives_in_numpy(frame, X):
    for model, y, options in [
        ("poisson", frame["count"], {"freq_weights": frame.w, "offset": frame.log_exposure}),
        ("logistic", frame.hit, {"penalty": "firth"}),
        ("logistic", frame.hit, {"optimizer": optax.lbfgs()}),
    ]:
        found, fit = solve(model, y, X + 1e6, **options), jaxmle.fit(model, y, X + 1e6, **options)
        (name,) = found.params
        assert found.status == 0 and isinstance(found.params[name], np.ndarray)
        assert_allclose(found.params[name], fit.params[name], rtol=1e-5)
        assert found.loglik == pytest.approx(fit.loglik)


def test_ridge_derivatives_of_both_orders_have_their_closed_forms(frame, X, x64):
    def solved(y, X, w, strength, sigma):
        penalty = lambda p: strength * p["sigma"] * (p["mu"] ** 2).sum() / 2  # noqa: E731
        return solve("normal", y, X, fixed={"sigma": sigma}, freq_weights=w, penalty=penalty, intercept=False).params[
            "mu"
        ]

    def exact(y, X, w, strength, sigma):
        return jnp.linalg.solve(X.T * w @ X + strength * sigma**3 * np.eye(2), X.T * w @ y)

    at = frame.height.to_numpy(), X, frame.w.to_numpy() - 1.0, 30.0, 1.5

    def derivatives(function):
        return jax.jit(lambda *at: (jax.jacrev(function, range(5))(*at), jax.hessian(function, 3)(*at)))(*at)

    for own, known in zip(*(jax.tree.leaves(derivatives(each)) for each in (solved, exact)), strict=True):
        assert_allclose(own, known, rtol=1e-7, atol=1e-12)


def test_what_the_log_density_closes_over_gets_the_derivative_of_differences(frame, x64):
    y = frame.height.to_numpy()

    @jax.jit
    def solved(power):
        def logpdf(y, mu, scale):
            return -power * jnp.log1p(((y - mu) / scale) ** 2) - jnp.log(scale)

        found = solve(logpdf, y, params={"mu": 0.0, "scale": jaxmle.positive()})
        return jnp.stack([*found.params.values(), found.loglik])

    assert_allclose(jax.jacfwd(solved)(2.0), (solved(2 + 1e-5) - solved(2 - 1e-5)) / 2e-5, rtol=1e-6)


def test_each_failure_in_a_batch_has_its_status_and_nan_derivatives(frame, X, x64):
    y, w = frame.hit.to_numpy() * 1.0, np.ones(len(X))
    ys, Xs = np.stack([y, X[:, 0] > 0, y, y + 1, y]), np.stack([X, X, X[:, [0, 0]], X, X + np.nan])

    def slope(w, y, X):
        found = solve("logistic", y, X, freq_weights=w)
        return found.params["p"][1], found.status

    slopes, status = jax.jit(jax.vmap(jax.grad(slope, has_aux=True), (None, 0, 0)))(w, ys, Xs)
    assert [STATUSES[each] for each in status] == ["converged", "separation", "not_identified", *["invalid_data"] * 2]
    assert np.isnan(slopes[1:]).all()
    assert_allclose(slopes[0], jaxmle.fit("logistic", y, X).influence()["p:x0"], rtol=1e-6)


def test_a_yes_no_response_is_differentiated_as_a_probability(frame, X, x64):
    fit, y = jaxmle.fit("logistic", frame.hit, X), frame.hit.to_numpy() * 1.0
    slopes = jax.jacrev(lambda y: solve("logistic", y, X).params["p"])(y)
    assert_allclose(slopes, fit.cov() @ np.column_stack([np.ones(len(y)), X]).T, rtol=1e-6)


def test_a_scan_starts_each_fit_from_the_last(rng, x64):
    def step(start, y):
        params = {"mu": start["mu"], "sigma": jaxmle.positive(start["sigma"])}
        found = solve(lambda y, mu, sigma: norm.logpdf(y, mu, sigma), y, params=params)
        return found.params, found

    ys = np.vstack([rng.normal(3, 2, (3, 50)), np.full(50, 2.0)])
    found = jax.lax.scan(step, {"mu": 0.0, "sigma": 1.0}, ys)[1]
    assert_allclose([found.params["mu"][:3], found.params["sigma"][:3]], [ys[:3].mean(axis=1), ys[:3].std(axis=1)])
    assert [STATUSES[each] for each in found.status] == ["converged"] * 3 + ["unbounded"]


def test_a_grouped_model_has_derivatives_in_its_rows(x64):
    model = jaxmle.grouped(lambda y, mu, mask: -(((y * mask).sum() / mask.sum() - mu) ** 2), "g")
    slopes = jax.grad(lambda y: solve(model, {"y": y, "g": [0, 1, 1]}, params={"mu": 0.0}).params["mu"])(np.ones(3))
    assert_allclose(slopes, [0.5, 0.25, 0.25])


def test_many_parameters_need_no_hessian(rng, x64):
    item, y = np.tile(np.arange(3000), 2), rng.normal(size=6000)

    def total(strength):
        options = {"params": {"level": np.zeros(3000)}, "penalty": lambda p: strength * (p["level"] ** 2).sum()}
        return (
            solve(lambda y, item, level: -((y - level[item]) ** 2), {"y": y, "item": item}, **options)
            .params["level"]
            .sum()
        )

    assert_allclose(jax.value_and_grad(total)(1.0), [y.sum() / 3, -y.sum() / 9], rtol=1e-8)
    item[item == 0] = 1  # so nothing determines the first
    assert np.isnan(jax.grad(total)(0.0))


def test_bad_input_is_refused(frame, X):
    with pytest.raises(ValueError, match="enable_x64"):
        jax.jit(lambda y: solve("normal", y).loglik)(np.ones(3))
    with pytest.raises(ValueError, match="missing in row 1"):
        solve("normal", np.array([1, np.nan]))
    with jax.enable_x64(True):
        with pytest.raises(ValueError, match="has 3 rows but `predictors` has 240"):
            jax.jit(lambda y: solve("normal", y, X))(np.ones(3))
        with pytest.raises(ValueError, match="pass `labels=`"):
            jax.jit(lambda y: solve("multinomial", y))(np.arange(3))


def test_influence_is_near_what_leaving_a_row_out_changes(frame):
    table = frame.set_axis(frame.index + 1000)
    table.loc[1003, "x"] = np.nan
    fit = jaxmle.fit("normal", table, "height ~ x", missing="drop")
    influence = fit.influence()
    without = jaxmle.fit("normal", table.drop(1007), "height ~ x", missing="drop")
    assert_allclose(influence.loc[1007], fit.table().estimate - without.table().estimate, rtol=0.05)
    assert influence.loc[1003].isna().all()
    assert_allclose(influence.dropna().T @ influence.dropna(), fit.cov("sandwich"))


@pytest.mark.parametrize("rows", [9 * 1024, 9 * 1024 + 1])
def test_many_rows_are_summed_in_chunks(rows):
    random = np.random.default_rng(rows)
    X, y = random.normal(size=(rows, 9)), random.normal(size=rows)
    with jax.enable_x64(True):
        slope = jax.grad(lambda y: jaxmle.solve("normal", y, X, intercept=False).params["mu"][0])(y)
    np.testing.assert_allclose(slope, np.linalg.pinv(X)[0], atol=1e-12)


def test_collinearity_and_separation_are_told_apart_whatever_the_rounding(x64):
    random = np.random.default_rng(1)
    X = random.normal(size=(200, 60, 3))
    y, repeated = 1.0 * (X[..., 0] + random.logistic(size=(200, 60)) > 0), X.copy()
    repeated[..., 2] = X[..., 0] * random.choice([1, 2, -0.3], (200, 1))
    status = jax.jit(jax.vmap(lambda y, X: solve("logistic", y, X).status))
    assert (status(y, repeated) == STATUSES.index("not_identified")).all()
    assert (status(1.0 * (X[..., 0] > 0), X) == STATUSES.index("separation")).all()
