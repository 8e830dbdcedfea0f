"""Every kind of container gives the same fit, and none is changed."""

import decimal

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import assert_matches, logit, normal_logpdf, with_ones

import jaxmle

TABLES = {
    "lists": lambda frame: frame.to_dict("list"),
    "arrays": lambda frame: {name: frame[name].to_numpy() for name in frame},
    "records": lambda frame: frame.to_records(index=False),
    "pandas": lambda frame: frame.set_axis(np.arange(len(frame))[::-1]),
    "pandas nullable": lambda frame: frame.convert_dtypes(),
    "pandas arrow": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "pandas object": lambda frame: frame.astype(object),
    "polars": pl.from_pandas,
    "polars categorical": lambda frame: pl.from_pandas(frame).cast({"group": pl.Categorical}),
    "pyarrow": pa.Table.from_pandas,
    "pyarrow dictionary": lambda frame: pa.Table.from_pandas(frame.astype({"group": "category"})),
}


def design_of(frame):
    return with_ones(frame.x, frame.group == "b", frame.group == "c")


@pytest.mark.parametrize("make", TABLES.values(), ids=TABLES)
def test_tables(frame, make):
    fit, reference = (jaxmle.fit("logistic", make(frame), "hit ~ x + group"), logit(frame.hit, design_of(frame)))
    assert fit.names == ["p:Intercept", "p:x", "p:group[T.b]", "p:group[T.c]"]
    assert_matches(fit, reference)
    assert_allclose(fit.predict(make(frame[:2])), reference.mu[:2], rtol=1e-7)


@pytest.mark.parametrize("make", TABLES.values(), ids=TABLES)
def test_missing_values_are_refused_or_dropped(frame, make):
    holed = frame.copy()
    holed.loc[3, "x"], holed.loc[5, "group"], holed.loc[8, "hit"], holed.loc[9, "z"] = [np.nan] * 4
    with pytest.raises(ValueError, match=r"`group` is missing in row 5.*missing=\"drop\""):
        jaxmle.fit("poisson", make(holed), "count ~ group")
    fit, kept = jaxmle.fit("logistic", make(holed), "hit ~ x + group", missing="drop"), frame.drop([3, 5, 8])
    assert (fit.dropped, fit.nobs) == (3, 237)
    assert_matches(fit, logit(kept.hit, design_of(kept)))


@pytest.mark.parametrize(
    "make",
    [
        tuple,
        pd.Series,
        pd.Index,
        pl.Series,
        pa.array,
        jnp.asarray,
        np.float16,
        np.uint8,
        lambda y: pa.chunked_array([y[:1], y[1:]]),
        lambda y: np.array(y)[:, None],
        lambda y: np.array(y, ">f8"),
        lambda y: pd.DataFrame({"only": y}),
        lambda y: [decimal.Decimal(each) for each in y],
        lambda y: pl.Series(y).cast(pl.Decimal(10, 2)),
        lambda y: pd.Series([decimal.Decimal(each) for each in y], dtype=pd.ArrowDtype(pa.decimal128(10, 2))),
        lambda y: pd.Series(pd.arrays.SparseArray(y)),
    ],
)
def test_a_bare_response(make):
    assert_allclose(jaxmle.fit("poisson", make([1, 2, 200, 201])).params["rate"], 101, rtol=1e-8)


@pytest.mark.parametrize("y", [[10**19, 15 * 10**18], np.array([10**19, 15 * 10**18], object)])
def test_integers_beyond_int64_do_not_wrap(y):
    fit = jaxmle.fit(lambda y, mu: -((y / 1e18 - mu) ** 2), y, params={"mu": 0.0})
    assert_allclose(fit.params["mu"], 12.5)


def test_masked_values_are_missing():
    y = np.ma.masked_greater([1.0, 2.0, 99.0, 6.0], 50)
    assert_allclose(jaxmle.fit("poisson", y, missing="drop").params["rate"], 3, rtol=1e-8)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_a_frame_of_predictors_keeps_its_names(frame, make):
    fit = jaxmle.fit("logistic", frame.hit, make(frame[["x", "w"]]))
    assert fit.names == ["p:Intercept", "p:x", "p:w"]
    assert_matches(fit, logit(frame.hit, with_ones(frame.x, frame.w)))


def test_a_matrix_gets_an_intercept_unless_it_has_one(frame):
    own = np.column_stack([frame.x, np.full(240, 2.0)])
    fit = jaxmle.fit("logistic", frame.hit, own)
    assert fit.names == ["p:x0", "p:x1"]
    assert_matches(fit, logit(frame.hit, own))
    assert_matches(jaxmle.fit("logistic", frame.hit, own[:, 0], intercept=False), logit(frame.hit, own[:, :1]))


def test_response_and_columns_name_the_data(frame):
    fit = jaxmle.fit("logistic", frame, ["x", "z"], response="hit")
    assert_matches(fit, logit(frame.hit, with_ones(frame.x, frame.z)))
    fit = jaxmle.fit(
        lambda y, row, beta: normal_logpdf(y, row @ beta, 1.0),
        frame,
        params={"beta": np.zeros(2)},
        columns={"y": "height", "row": ["z", "x"]},
    )
    assert_allclose(fit.params["beta"], np.linalg.lstsq(frame[["z", "x"]], frame.height)[0], rtol=1e-7)


@pytest.mark.parametrize(
    ("y", "success"),
    [
        (["no", "yes", "no", "no"], 0.25),
        ([False, True, False, False], 0.25),
        ([-1, 1, -1, -1], 0.25),
        ([1, 2, 1, 1], 0.25),
        (pd.Categorical(["no", "yes", "no", "no"], ["yes", "no"]), 0.75),
        (pl.Series(["no", "yes", "no", "no"], dtype=pl.Enum(["yes", "no"])), 0.75),
        (pa.chunked_array([pa.array(pd.Categorical(["no", "yes", "no", "no"], ["yes", "no"], True))]), 0.75),
        (pd.Series(pd.arrays.ArrowExtensionArray(pa.array(pd.Categorical([1, 0, 1, 1], [1, 0], True)))), 0.25),
        (pa.array(pd.Categorical(["no", "yes", "no", "no"], ["yes", "no"], True)), 0.75),
    ],
)
def test_the_later_label_is_success(y, success):
    assert_allclose(jaxmle.fit("logistic", y).params["p"], success, rtol=1e-7)


def test_series_whose_rows_do_not_line_up_are_refused(frame):
    with pytest.raises(ValueError, match="different pandas indexes"):
        jaxmle.fit("logistic", frame.hit, frame[["x"]].sort_values("x"))


def test_a_lazy_frame_is_told_to_collect(frame):
    with pytest.raises(ValueError, match=r"collect\(\)"):
        jaxmle.fit("logistic", pl.from_pandas(frame).lazy(), "hit ~ x")


@pytest.mark.parametrize("writeable", [True, False])
def test_the_users_arrays_are_never_changed(frame, writeable):
    y, w, o = (frame[name].to_numpy(float, copy=True) for name in ("count", "w", "log_exposure"))
    arrays = [y, w, o, np.column_stack([frame.x + 1e6, frame.z]), np.zeros(3)]
    y[4], w[7] = np.nan, 0
    copies = [each.copy() for each in arrays]
    for each in arrays:
        each.flags.writeable = writeable
    fit = jaxmle.fit("poisson", y, arrays[3], sampling_weights=w, offset=o, params={"rate": arrays[4]}, missing="drop")
    fit.predict(arrays[3], offset=o)
    for each, copy in zip(arrays, copies, strict=True):
        assert_array_equal(each, copy)
        assert each.flags.writeable == writeable
    before = frame.copy()
    jaxmle.fit("logistic", frame, "hit ~ center(x) + group", freq_weights=w).predict(frame)
    pd.testing.assert_frame_equal(frame, before)
