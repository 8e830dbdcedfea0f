"""Blocks, subsamples, whitening, devices and threads change the speed, never the answer."""

from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import assert_matches, logit, poisson, with_ones
from scipy import stats
from scipy.special import expit

import jaxmle
from jaxmle._threads import long_product

LARGE = 40_001


def binary_data(count, width=5):
    rng = np.random.default_rng(count)
    X = rng.normal(size=(count, width))
    return rng.binomial(1, expit(0.3 + X @ np.linspace(-1, 1, width) / width**0.5)), X


@pytest.mark.parametrize("count", [1023, 1024, 1025, 8193, 32_767, 32_768, 32_769])
def test_every_row_counts_once(rng, count):
    y = rng.poisson(3, count)
    y[-1] = 500  # padding repeats the last row
    fit = jaxmle.fit("poisson", y)
    assert_allclose([fit.params["rate"], fit.se["rate"] ** 2], [y.mean(), y.mean() / count], rtol=1e-7)
    assert_allclose(fit.loglik, stats.poisson.logpmf(y, y.mean()).sum(), rtol=1e-11)
    assert_allclose(fit.cov("sandwich"), y.var() / count, rtol=1e-7)


@pytest.mark.parametrize("layout", "CF")
@pytest.mark.parametrize("shape", [(1, 60_001, 1), (1, 4600, 11), (22, 700, 22), (1, 101, 500), (2, 60_000, 0)])
def test_a_long_product_is_the_plain_one(rng, shape, layout):
    left, right = rng.normal(size=shape[:2]), np.asarray(rng.normal(size=(shape[1] + 5, shape[2])), order=layout)[5:]
    assert_allclose(long_product(left, right), left @ right, rtol=0, atol=1e-10)


@pytest.mark.parametrize("order", ["shuffled", "by response", "by predictor"])
def test_the_order_of_rows_does_not_matter(order):
    y, X = binary_data(LARGE)
    rows = np.argsort({"shuffled": np.arange(LARGE), "by response": y, "by predictor": X[:, 0]}[order])
    fit, reference = jaxmle.fit("logistic", y[rows], X[rows]), logit(y, with_ones(X))
    assert_matches(fit, reference)
    assert_allclose(fit.predict(), reference.mu[rows], rtol=1e-7)


def test_levels_that_a_subsample_misses_or_separates():
    y, X = binary_data(LARGE)
    rare = np.zeros((LARGE, 6))
    for level in range(6):
        rows = 1000 * level + np.array([1, 502, 777])
        rare[rows, level], y[rows] = 1, [0, 1, level % 2]
    X = np.column_stack([X, rare])
    assert_matches(jaxmle.fit("logistic", y, X), logit(y, with_ones(X)))


def test_weights_offsets_and_fixed_values_follow_their_rows(rng):
    _, X = binary_data(LARGE, 6)
    offset, w = rng.normal(0, 0.5, LARGE), rng.integers(1, 4, LARGE)
    y = rng.poisson(np.exp(0.2 * X[:, 0] + offset))
    fit = jaxmle.fit("poisson", y, X, freq_weights=w, offset=offset, fixed={"rate:x0": 0.2})
    assert_matches(fit, poisson(y, with_ones(X[:, 1:]), freq_weights=w, offset=offset + 0.2 * X[:, 0]))


LAYOUTS = {
    "float32": lambda X: X.astype(np.float32),
    "int8": lambda X: (20 * X).astype(np.int8),
    "bool": lambda X: X > 0,
    "column-major": np.asfortranarray,
    "strided columns": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "strided rows": lambda X: np.repeat(X, 2, axis=0)[::2],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
}


@pytest.mark.parametrize("count", [500, LARGE])
@pytest.mark.parametrize("arrange", LAYOUTS.values(), ids=LAYOUTS)
def test_any_dtype_and_memory_layout(arrange, count):
    y, X = binary_data(count)
    X = arrange(X)
    fit, reference = jaxmle.fit("logistic", y, X), logit(y, with_ones(X))
    assert_matches(fit, reference)
    assert_allclose(fit.predict(X[:9]), reference.mu[:9], rtol=1e-7)


def test_a_wide_matrix():
    y, X = binary_data(3000, 70)
    assert_matches(jaxmle.fit("logistic", y, X), logit(y, with_ones(X)))


@pytest.mark.parametrize("count", [500, LARGE])
def test_a_timestamp_is_an_ordinary_predictor(count):
    y, X = binary_data(count, 2)
    stamps = 1.7e9 + np.round(100 * X[:, 0])
    fit = jaxmle.fit("logistic", y, np.column_stack([stamps, X[:, 1]]))
    reference = logit(y, with_ones(stamps - 1.7e9, X[:, 1]), cov_type="HC0")
    assert_allclose(fit.params["p"][1:], reference.params[1:], rtol=1e-6)
    assert_allclose(fit.table(cov="sandwich")["se"][1:], reference.bse[1:], rtol=1e-6)
    assert_allclose(fit.predict(), reference.mu, rtol=1e-6)


def test_a_raw_polynomial_in_years(rng):
    year = rng.integers(1990, 2021, 400).astype(float)
    y = rng.poisson(np.exp(1 + ((year - 2005) / 15) ** 3))
    X = np.column_stack([year, year**2, year**3])
    fit, reference = jaxmle.fit("poisson", y, X), poisson(y, np.vander(year - 2005, 4))
    assert_allclose([fit.params["rate"][3], fit.se["rate"][3]], [reference.params[0], reference.bse[0]], rtol=1e-6)
    design = with_ones(X)
    assert_allclose(fit.information, design.T * reference.mu @ design, rtol=1e-6)


@pytest.mark.parametrize("count", [300, LARGE])
def test_the_device_path(rng, count):
    (y, X), w = binary_data(count), rng.integers(1, 4, count)
    X, offset = X.astype(np.float32), rng.normal(size=count)
    fit = jaxmle.fit("logistic", y, X, freq_weights=w, offset=offset, device=jax.devices("cpu")[0])
    assert_matches(fit, logit(y, with_ones(X), freq_weights=w, offset=offset))


def test_several_threads_fit_at_once():
    data = [binary_data(count) for count in (200, LARGE, 3000, LARGE + 1, 700, 33_000)]
    with ThreadPoolExecutor(4) as pool:
        fits = list(pool.map(lambda each: jaxmle.fit("logistic", *each), data))
    for fit, (y, X) in zip(fits, data, strict=True):
        assert_matches(fit, logit(y, with_ones(X)))
