"""Factors with many levels and sparse matrices: the dense fit's results, without the dense matrix."""

import tracemalloc

import formulaic
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import jaxmle
from jaxmle._solver.algebra import ON_HOST


def shops(rows, levels):
    rng = np.random.default_rng(0)
    code, x = rng.integers(0, levels, rows), rng.uniform(1, 2, rows)
    frame = pd.DataFrame({"code": code, "x": x, "t": 1.7e9 + rng.uniform(0, 1e3, rows), "open": rng.random(rows) < 0.5})
    frame = frame.assign(shop=[f"s{each}" for each in code], day=rng.choice(list("abc"), rows))
    return frame.assign(y=rng.poisson(np.exp(x + np.sin(code) / 2)))


@pytest.mark.parametrize(
    "rows, terms",
    [
        (3000, "x + shop + t"),
        (3000, "0 + shop + day"),
        (3000, "C(code) + x:shop + open"),
        (3000, "np.log(x) + C(code, contr.sum)"),
        (3000, "C(code, contr.sum) + x"),
        (6000, "day * shop"),
        (40_000, "x * day + open:day + x:t"),
        (40_000, "C(code, contr.treatment(3)) + x"),
    ],
)
def test_a_formula_gives_the_fit_of_its_dense_matrix(rows, terms):
    frame = shops(rows, 50)
    matrix = formulaic.model_matrix(terms, frame)
    fit, dense = (
        jaxmle.fit("poisson", frame, f"y ~ {terms}"),
        jaxmle.fit("poisson", frame.y, matrix.astype(float), intercept=False),
    )
    assert fit.names == dense.names
    np.testing.assert_allclose(fit.table(cov="sandwich").se, dense.table(cov="sandwich").se, rtol=1e-5)
    assert (np.abs(fit.params["rate"] - dense.params["rate"]) < 1e-5 * dense.se["rate"]).all()
    np.testing.assert_allclose(fit.predict(frame[:7]), dense.predict()[:7], rtol=1e-6)


@pytest.mark.parametrize("kind", [scipy.sparse.csr_matrix, scipy.sparse.csc_array, scipy.sparse.coo_array])
def test_sparse_matrices_for_two_parameters(kind):
    frame = shops(2000, 40)
    matrix = np.column_stack([frame.code.to_numpy()[:, None] == np.arange(1, 40), frame.x])
    fit, dense = (
        jaxmle.fit("normal", frame.y, {"mu": each(matrix), "sigma": each(matrix[:, 30:])}) for each in (kind, np.array)
    )
    pd.testing.assert_frame_equal(fit.table(), dense.table(), rtol=1e-6)
    np.testing.assert_allclose(fit.predict({"mu": kind(matrix[:5])}), dense.predict()[:5], rtol=1e-7)
    matrix[17, 3] = np.nan
    with pytest.raises(ValueError, match="`x3` is missing in row 17"):
        jaxmle.fit("normal", frame.y, kind(matrix))
    assert jaxmle.fit("normal", frame.y, kind(matrix), missing="drop").nobs == 1999


def test_many_levels_in_groups_with_an_ordinal_model_and_at_prediction():
    frame = shops(4000, 40)
    fits = jaxmle.fit_many("poisson", frame, "y ~ x + shop", by="open")
    alone = jaxmle.fit("poisson", frame[frame.open], "y ~ x + shop")
    np.testing.assert_allclose(fits.predict(frame)[frame.open], alone.predict(), rtol=1e-6)
    assert jaxmle.fit("ordinal", frame.assign(y=frame.y.clip(3, 5)), "y ~ shop").converged
    with pytest.raises(ValueError, match="s99"):
        alone.predict(frame[:2].assign(shop="s99"))


@pytest.mark.parametrize("terms", ["x + shop", "np.log(x) + C(code)"])
def test_the_design_is_never_dense(terms):
    frame = shops(100_000, 500)
    tracemalloc.start()
    try:
        fit = jaxmle.fit("poisson", frame, f"y ~ {terms}")
        fit.predict(frame), fit.table(cov="sandwich")
        assert tracemalloc.get_traced_memory()[1] < 100_000 * 500 * 8 / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("block", [slice(0, 290), slice(4, 297), slice(10, 300), slice(0, 300)])
@pytest.mark.parametrize("flaw", [None, "coupled", "negative", "indefinite"])
def test_the_root_of_a_matrix_that_is_mostly_diagonal(block, flaw):
    random, inside = np.random.default_rng(0), np.isin(np.arange(300), np.arange(300)[block])
    matrix = random.normal(size=(300, 300)) * ~np.outer(inside, inside)
    matrix = matrix + matrix.T + np.diag(random.uniform(50, 100, 300))
    place, value = {"coupled": (40, 9.0), "negative": (20, -1.0), "indefinite": (0, 1e3)}.get(flaw, (20, 70.0))
    matrix[20, place] = matrix[place, 20] = value
    vector = random.normal(size=300)
    with np.errstate(invalid="ignore"):
        root = ON_HOST.inverse_root(matrix, 0.5)
    if flaw in ("negative", "indefinite"):
        assert np.isnan(root @ vector).all()
        return
    inverse = np.linalg.inv(matrix + 0.5 * np.eye(300))
    np.testing.assert_allclose(np.asarray(root) @ np.asarray(root).T, inverse, atol=1e-14)
    np.testing.assert_allclose(root @ (vector @ root), inverse @ vector, atol=1e-14)
