"""Fits on Dask equal those in memory, however the rows are split. The cluster runs on loopback, with no dashboard."""

import os

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxmle

dask = pytest.importorskip("dask")
da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")


def split(table, cuts=(0, 1, 1, 9, 200)):
    """With empty and very unequal partitions."""
    return dd.from_delayed(
        [dask.delayed(table[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)], table[:0]
    )


def assert_same(remote, local, **options):
    assert (remote.names, remote.status, remote.nobs) == (local.names, local.status, local.nobs)
    assert_allclose(remote.table(**options), local.table(**options), rtol=1e-6, atol=1e-9)
    assert remote.loglik == pytest.approx(local.loglik, rel=1e-11)


@pytest.fixture
def table(frame):
    frame = frame.assign(town=frame.index % 31, year=frame.index // 20, t=1.7e9 + 100 * frame.x, tied=frame.z.round(1))
    return frame.sort_values(["group", "x"], ignore_index=True)


@pytest.mark.parametrize(
    "formula",
    [
        "height ~ group * x + C(year)",
        "scale(height) ~ center(x) + scale(np.log(z), ddof=0) + poly(center(wait), 3) + C(x > 0)",
        "height ~ bs(x, df=6) + cr(tied, df=4, constraints='center') + C(group, Sum)",
    ],
)
def test_levels_and_transforms_come_from_the_whole_data(table, formula):
    remote, local = (jaxmle.fit("normal", each, formula) for each in (split(table), table))
    assert_same(remote, local)
    assert_allclose(remote.predict(table[::40]), local.predict(table[::40]), rtol=1e-6)


def test_inference_and_lazy_predictions(table):
    table.loc[[0, 50], "x"], options = np.nan, {"freq_weights": "w", "offset": "log_exposure", "missing": "drop"}
    remote, local = (jaxmle.fit("poisson", each, "count ~ x + group", **options) for each in (split(table), table))
    for errors in ({}, {"cov": "sandwich"}, {"cluster": "town"}, {"cluster": ["town", "year"]}):
        assert_same(remote, local, **errors)
    assert remote.summary(cluster="town") == local.summary(cluster="town")
    assert_allclose(remote.profile_interval().iloc[:, :2], local.profile_interval().iloc[:, :2], rtol=1e-6)
    assert_allclose(remote.predict().compute(), local.predict())
    band = {"interval": "confidence", "cluster": "town"}
    assert_allclose(local.predict(split(table), **band).compute(), local.predict(table, **band))
    small = jaxmle.fit("poisson", split(table), "count ~ x", **options)
    assert jaxmle.lr_test(small, remote).df == 2
    for call in (remote.bootstrap, remote.residuals, remote.margins, remote.influence, lambda: remote.cov("hac")):
        with pytest.raises(ValueError, match="not available for a fit on Dask"):
            call()


def test_arrays_and_a_users_own_function(table):
    y, X = table.hit.to_numpy(), table[["x", "z"]].to_numpy()
    for matrix in (X, np.column_stack([X, np.ones(240)]), np.column_stack([X, np.arange(240) < 100])):
        remote = jaxmle.fit("logistic", da.from_array(y, 70), da.from_array(matrix, (50, 1)), sampling_weights=X[:, 1])
        assert_same(remote, local := jaxmle.fit("logistic", y, matrix, sampling_weights=X[:, 1]))
        assert_allclose(remote.predict().compute(), local.predict())

    def own(y, x, beta):
        return y * (x @ beta) - jnp.exp(x @ beta)

    options = {"params": {"beta": np.zeros(2)}, "penalty": lambda p: p["beta"] @ p["beta"]}
    remote = jaxmle.fit(own, {"y": da.from_array(y, 70), "x": da.from_array(X, 70)}, **options)
    assert_same(remote, jaxmle.fit(own, {"y": y, "x": X}, **options), cov="sandwich")


def test_many_rows_take_few_passes(rng, monkeypatch):
    from jaxmle._dask.problem import RemoteProblem

    x = np.sort(rng.normal(size=300_000))
    table = pd.DataFrame({"x": x, "y": np.where(x + rng.logistic(size=len(x)) > 0, "yes", "no")})
    passes, summed = [], RemoteProblem.summed
    monkeypatch.setattr(RemoteProblem, "summed", lambda own, *rest: passes.append(len(own.parts)) or summed(own, *rest))
    assert_same(jaxmle.fit("logistic", dd.from_pandas(table, 5), "y ~ x"), jaxmle.fit("logistic", table, "y ~ x"))
    assert passes.count(5) <= 4


def test_verdicts_kinks_and_mixtures(table):
    table["none"] = table["count"] * (table.group != "c")
    for formula, status in (("none ~ group", "separation"), ("count ~ x + I(2 * x)", "not_identified")):
        with pytest.warns(jaxmle.FitWarning):
            remote, local = (jaxmle.fit("poisson", each, formula) for each in (split(table, [100]), table))
        assert remote.status == status and remote.message == local.message
    for model, y in (("laplace", table.height[1:]), (jaxmle.mixture("normal", 2), table.height + 6 * table.hit)):
        remote, local = jaxmle.fit(model, dd.from_pandas(y, 2)), jaxmle.fit(model, y)
        assert_allclose(remote.table().estimate, local.table().estimate, rtol=1e-5)


def test_bad_input_names_the_column_and_the_partition(table):
    def spoiled(name, value):
        return split(table.assign(**{name: table[name].where(table.index != 12, value)}))

    for data, formula, options, cause in [
        (spoiled("x", np.nan), "count ~ x", {}, "In partition 4: `x` is missing in row 3"),
        (spoiled("count", -1), "count ~ x", {}, "In partition 4: `count` is -1 in row 3"),
        (split(table), "count ~ xx", {}, "Did you mean `x`"),
        (split(table), "count ~ I(x - x.mean())", {}, "depends on the other rows"),
        (
            split(table.assign(x=table.x.where(table.hit == 1))),
            "count ~ x + hit",
            {"missing": "drop"},
            "leaves `hit` constant",
        ),
        (split(table), "count ~ x", {"penalty": "firth"}, "not available for a fit on Dask"),
        (split(table), "count ~ x", {"offset": table.z.to_numpy()}, "`offset` is in memory"),
        (split(table[:0]), "count ~ x", {}, "No row can be used"),
    ]:
        with pytest.raises(ValueError, match=cause):
            jaxmle.fit("poisson", data, formula, **options)


def test_groups_that_span_partitions(table):
    table = table.assign(shop=[f"s{at % 5}" for at in range(240)], count=table["count"].where(table.index != 7, -1))
    with pytest.warns(jaxmle.FitWarning, match="`count` is -1"):
        remote, local = (
            jaxmle.fit_many("poisson", each, "count ~ center(x) + group", by="shop") for each in (split(table), table)
        )
    assert list(remote.keys) == list(local.keys) and list(remote.status) == list(local.status)
    for options in ({}, {"cov": "sandwich"}):
        assert_allclose(remote.table(**options).iloc[:, :6], local.table(**options).iloc[:, :6], rtol=1e-5)
    assert_allclose(remote["s1"].cov(), local["s1"].cov(), rtol=1e-5)
    assert_allclose(remote.predict(split(table)).compute(), local.predict(table), rtol=1e-6)


def test_stacked_arrays(rng):
    y = rng.normal(size=(7, 30))
    fits = jaxmle.fit_many("normal", da.from_array(y, (3, 10)))
    assert_allclose([fits.params["mu"], fits.params["sigma"]], [y.mean(axis=1), y.std(axis=1)])


def test_a_worker_that_dies_costs_only_time(table, tmp_path):
    from distributed import Client, LocalCluster

    split(table, [60, 120, 180]).to_parquet(tmp_path)
    calls, model = [], jaxmle.censored("weibull", event="hit")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client, pytest.MonkeyPatch.context() as patch:
        from jaxmle._dask.problem import RemoteSums

        def ending_a_worker(sums, *arguments, ask=RemoteSums._at_each):
            calls.append(None)
            if len(calls) == 3:
                holder = max(client.has_what().items(), key=lambda each: len(each[1]))[0]
                os.kill(client.run(os.getpid)[holder], 9)
            return ask(sums, *arguments)

        patch.setattr(RemoteSums, "_at_each", ending_a_worker)
        remote = jaxmle.fit(model, dd.read_parquet(tmp_path), "wait ~ x + group")
        assert len(calls) > 3
        assert_same(remote, jaxmle.fit(model, table, "wait ~ x + group"), cluster="town")


@pytest.fixture
def wide_table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"k": rng.integers(0, 500, 8000), "x": rng.normal(size=8000)})
    return table.assign(y=table.x + table.k % 7 + rng.normal(size=8000), c=table.k % 35, year=table.index // 2000)


@pytest.mark.parametrize(
    "shuffle", [lambda rows: rows.set_index("k"), lambda rows: rows.merge(rows[["k"]].drop_duplicates(), on="k")]
)
def test_rows_stay_paired_after_a_shuffle(wide_table, shuffle):
    rows, local = shuffle(dd.from_pandas(wide_table, npartitions=8)), jaxmle.fit("normal", wide_table, "y ~ x")
    remote = jaxmle.fit("normal", rows, "y ~ x")
    assert_same(remote, local, cluster="c")
    assert jaxmle.fit("normal", rows.y, rows[["x"]]).loglik == pytest.approx(local.loglik)
    assert (rows.y - remote.predict()).std().compute() == pytest.approx((wide_table.y - local.predict()).std())


def test_arrays_from_a_shuffle_on_disk_are_refused(wide_table):
    rows = dd.from_pandas(wide_table, npartitions=8).shuffle("k")
    with pytest.raises(ValueError, match="shuffled on disk"):
        jaxmle.fit("normal", rows.y.values, rows[["x"]].values)


def test_predictions_line_up_where_the_index_repeats(wide_table, tmp_path):
    dd.from_pandas(wide_table, npartitions=4).to_parquet(tmp_path, write_index=False)
    rows, fit = dd.read_parquet(tmp_path), jaxmle.fit("normal", wide_table, "y ~ x")
    found = rows.assign(predicted=fit.predict(rows)).compute()
    assert_allclose(found.predicted, fit.predict(found))


@pytest.mark.parametrize("backend", [None, "pyarrow"])
def test_declared_orders_come_through_parquet(wide_table, tmp_path, backend):
    table = wide_table.assign(grade=pd.qcut(wide_table.y, 3, ["low", "mid", "high"]))
    dd.from_pandas(table, npartitions=3).to_parquet(tmp_path)
    rows = dd.read_parquet(tmp_path, dtype_backend=backend)
    assert_same(*(jaxmle.fit("ordinal", each, "grade ~ x") for each in (rows, table)))
    remote, local = (jaxmle.fit_many("normal", each, "y ~ x", by="grade") for each in (rows, table))
    pd.testing.assert_frame_equal(
        *(each.table(cluster="c") for each in (remote, local)), check_index_type=False, check_categorical=False
    )


def test_categories_found_in_each_partition_sort(wide_table):
    table = wide_table.assign(said=np.where((wide_table.y > 3) | (wide_table.year == 0), "yes", "no"))
    both = (each.astype({"said": "category"}) for each in (dd.from_pandas(table, npartitions=4), table))
    assert_same(*(jaxmle.fit("logistic", each, "said ~ x") for each in both))


def test_faults_that_no_single_partition_shows(wide_table):
    rows = dd.from_pandas(wide_table, npartitions=4)
    with pytest.raises(ValueError, match="depends on the other rows"):
        jaxmle.fit("normal", rows, "y ~ I(x * (year + 1) / (year + 1).max())")
    with pytest.raises(ValueError, match="2,000 labels for"):
        jaxmle.fit("normal", rows[rows.x > 0], "y ~ x", freq_weights="c").table(cluster=rows.c)


def test_a_timestamp_is_an_ordinary_predictor(table):
    formula = "height ~ group * t + C(year)"
    remote, local = (jaxmle.fit("normal", each, formula) for each in (split(table), table))
    assert remote.converged
    assert_allclose(remote.table(), local.table(), rtol=1e-6, atol=1e-9)
    # Each row's predictor carries the rounding of t, so the reference is the fit with its offset taken off exactly.
    exact = jaxmle.fit("normal", table.assign(t=table.t - 1.7e9), formula)
    assert abs(remote.loglik - exact.loglik) < np.spacing(1.7e9) / table.t.std() * len(table) ** 0.5
