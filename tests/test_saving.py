"""Saved and pickled fits give what the fit gave; files are data, and are checked."""

import json
import pickle
import warnings
import zipfile
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from jax.scipy.stats import norm
from numpy.testing import assert_allclose

import jaxmle

FORMULA = "count ~ center(x) * group + poly(z, 2) + bs(wait, df=4) + C(w, Sum) + np.log(`day of birth`)"
SAVED = Path(__file__).with_name("saved")


def own(height, x, a, b, sigma):
    return norm.logpdf(height, a + b["slope"] * x, sigma)


OWN = {"params": {"a": 0.0, "b": {"slope": 0.0}, "sigma": jaxmle.positive()}}


@pytest.fixture
def table(frame):
    days = pd.cut(frame.z, 3)
    return frame.assign(**{"day of birth": frame.z + frame.wait}, band=days, town=frame.index % 20, twice=2 * frame.x)


@pytest.fixture
def reopened(tmp_path):
    def reopen(fit, *model, **options):
        fit.save(tmp_path / "fit.jaxmle")
        return jaxmle.load(tmp_path / "fit.jaxmle", *model, **options)

    return reopen


@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        ("poisson", FORMULA, {"offset": "log_exposure", "fixed": {"rate:center(x)": 0.5}}),
        ("probit", "hit ~ I(x + 1e9) + band", {"sampling_weights": "z"}),
        ("multinomial", "group ~ x", {"penalty": lambda p: (p["logits"] ** 2).sum()}),
        ("ordinal", "w ~ x + twice", {}),
        (jaxmle.censored("weibull", event="hit"), {"scale": "wait ~ x", "shape": "~ group"}, {}),
        (jaxmle.random_intercept("poisson", "town", points=1), "count ~ x", {}),
    ],
)
def test_a_loaded_or_unpickled_fit_gives_the_same(table, reopened, model, formula, options):
    with warnings.catch_warnings(action="ignore", category=jaxmle.FitWarning):
        fit = jaxmle.fit(model, table, formula, **options)
    new, band = table[5:25], {} if fit.model.grouping else {"interval": "confidence"}
    for other in (
        loaded := reopened(reopened(fit)),
        pickle.loads(pickle.dumps(loaded)),
        whole := pickle.loads(pickle.dumps(fit)),
    ):
        assert other.summary() == fit.summary()
        assert other.table().equals(fit.table())
        assert_allclose(other.predict(new, **band), fit.predict(new, **band), rtol=1e-12)
        assert_allclose(other.information, fit.information)
    assert_allclose(whole.cov(cluster="town"), fit.cov(cluster="town"))
    for call in (
        loaded.predict,
        loaded.bootstrap,
        loaded.residuals,
        loaded.influence,
        lambda: loaded.cov(cluster="town"),
    ):
        with pytest.raises(ValueError, match="a saved fit does not hold"):
            call()


def test_no_row_is_in_the_file(table, tmp_path):
    jaxmle.fit("normal", table, "height ~ center(x) + np.log(z)").save(path := tmp_path / "fit")
    content = path.read_bytes()
    for value in table[["height", "x", "z"]].to_numpy().ravel():
        assert value.tobytes() not in content and repr(float(value)).encode() not in content
    assert [each.name for each in tmp_path.iterdir()] == ["fit"]


def test_a_model_of_ones_own_is_passed_again_and_checked(table, reopened):
    fit = jaxmle.fit(own, pl.from_pandas(table[["height", "x"]]), **OWN)
    assert reopened(fit, own).summary() == fit.summary() == pickle.loads(pickle.dumps(fit)).summary()
    assert reopened(fit, own).params == fit.params
    for other, cause in [
        (None, "model of your own, `own`"),
        (lambda height, x, a, b, sigma: norm.logpdf(height, a - b["slope"] * x, sigma), "gives other values"),
        (
            lambda height, x, a, b, sigma: norm.logpdf(height, a + b["slope"] * jnp.minimum(x, 70), sigma),
            "other values",
        ),
        ("normal", "its parameters are `mu` and `sigma`"),
    ]:
        with pytest.raises(ValueError, match=cause):
            reopened(fit, other)
    with pytest.raises(ValueError, match="not the model that this fit was saved with"):
        reopened(jaxmle.fit("logistic", table, "hit ~ x"), "probit")


def test_fits_without_one_table_of_rows(table, reopened):
    def whole(params):
        return -((params["a"] - 2) ** 2)

    parts = {"rows": jaxmle.Likelihood("probit", table, "hit ~ x"), "prior": lambda p: -(p["p:x"] ** 2)}
    levels = {"y": table.height.to_numpy()[np.arange(3000) % 240], "item": np.arange(3000) // 2}
    many = jaxmle.model(level=np.zeros(1500))(lambda y, item, level: -jnp.square(y - level[item]))
    for fit, model in [
        (jaxmle.fit(whole, params={"a": 0.0}), whole),
        (jaxmle.fit(jaxmle.joint(parts)), None),
        (jaxmle.fit(many, levels), many),
    ]:
        assert reopened(fit, model).summary() == fit.summary() == pickle.loads(pickle.dumps(fit)).summary()


def test_many_fits(table, reopened):
    table = table.assign(day=pd.to_datetime("2020-01-01") + pd.to_timedelta(table.w % 2, "D"))
    table.loc[table.group == "a", "x"], table.loc[table.group == "b", "count"] = 1.0, -1
    with pytest.warns(jaxmle.FitWarning):
        fits = jaxmle.fit_many("poisson", table, "count ~ x", by=["group", "day"])
    for other in (reopened(fits), pickle.loads(pickle.dumps(fits))):
        assert other.table().equals(fits.table()) and other.summary() == fits.summary()
        assert other.message(fits.keys[0]) == fits.message(fits.keys[0])
        assert_allclose(other.predict(table), fits.predict(table))


def rewritten(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["header.json"] = change(members["header.json"].decode())
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize(
    "term",
    [
        "I(print(x))",
        "I(x.__class__)",
        "np.load(x)",
        "np.log(x, x)",
        "I([each for each in x])",
        "I(x + 9**9**9)",
        "poly(x, 99999999)",
        "center(x * (x == 'a\"b'))",
    ],
)
def test_a_formula_in_a_file_may_use_only_what_is_listed(table, tmp_path, term):
    jaxmle.fit("poisson", table, "count ~ np.abs(x)").save(path := tmp_path / "fit")
    rewritten(path, lambda text: text.replace('"count ~ np.abs(x)"', json.dumps(f"count ~ {term}")))
    with pytest.raises(ValueError, match="only a listed set"):
        jaxmle.load(path)


def test_a_save_that_fails_leaves_the_old_file(table, tmp_path, monkeypatch):
    fit, path = jaxmle.fit("poisson", table, "count ~ x"), tmp_path / "fit"
    path.write_text("old")
    with pytest.raises(ValueError, match="only a listed set"):
        jaxmle.fit("poisson", table, "count ~ I(x.clip(0))").save(path)
    monkeypatch.setattr(np, "save", lambda *_, **__: open(tmp_path))  # noqa: SIM115
    with pytest.raises(OSError):
        fit.save(path)
    assert path.read_text() == "old" and len(list(tmp_path.iterdir())) == 1


def test_damaged_and_newer_files_get_a_clear_error(table, tmp_path):
    jaxmle.fit("poisson", table, "count ~ x").save(path := tmp_path / "fit")
    whole = path.read_bytes()
    at = whole.rindex(b"\x93NUMPY") + 130
    for content in (
        b"",
        b"x,y\n1,2\n",
        whole[: len(whole) // 2],
        whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :],
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            jaxmle.load(path)
    for old, new, cause in (('"version": 1', '"version": 2', "newer jaxmle"), ('"summit"', '"other"', "damaged")):
        path.write_bytes(whole)
        with pytest.raises(ValueError, match=cause):
            jaxmle.load(rewritten(path, lambda text, old=old, new=new: text.replace(old, new)))


@pytest.mark.parametrize("name", ["fit", "fits", "own", "mixed"])
def test_files_of_format_1_still_open(name):
    """Never write these again: they stand for what users have saved."""
    known, new = json.loads((SAVED / "format-1.json").read_text())[name], pd.read_csv(SAVED / "new.csv")
    loaded = jaxmle.load(SAVED / f"format-1-{name}.jaxmle", own if name == "own" else None)
    assert_allclose(loaded.table()[["estimate", "se"]], known["table"], rtol=1e-12)
    assert_allclose(loaded.predict(new, "sigma" if name == "own" else "mean"), known["predictions"], rtol=1e-9)
