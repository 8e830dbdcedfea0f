"""Formulas against designs built by hand."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from oracles import assert_matches, logit, with_ones

import jaxmle

DESIGNS = {
    "1": lambda d: np.ones((len(d), 1)),
    "x - 1": lambda d: d[["x"]],
    "x * z": lambda d: with_ones(d.x, d.z, d.x * d.z),
    "x + I(x**2)": lambda d: with_ones(d.x, d.x**2),
    "np.log(z) + log(w)": lambda d: with_ones(np.log(d.z), np.log(d.w)),
    "center(z)": lambda d: with_ones(d.z - d.z.mean()),
    "scale(z)": lambda d: with_ones((d.z - d.z.mean()) / d.z.std()),
    "I(x > 0)": lambda d: with_ones(d.x > 0),
    "I(group == 'b')": lambda d: with_ones(d.group == "b"),
    "x.abs()": lambda d: with_ones(d.x.abs()),
    "C(w)": lambda d: with_ones(d.w == 2, d.w == 3, d.w == 4),
    "C(group, contr.treatment('b'))": lambda d: with_ones(d.group == "a", d.group == "c"),
    "0 + group": lambda d: pd.get_dummies(d.group),
    "x:group": lambda d: with_ones(*(d.x * (d.group == level) for level in "abc")),
    "`odd name`": lambda d: with_ones(d.z),
    "Q('odd name')": lambda d: with_ones(d.z),
    "log(`odd name`)": lambda d: with_ones(np.log(d.z)),
    "dotted.name": lambda d: with_ones(d.z),
    "center(`dotted.name`)": lambda d: with_ones(d.z - d.z.mean()),
    "I((x > 0).astype(int) * z)": lambda d: with_ones((d.x > 0) * d.z),
    "I(abs(x))": lambda d: with_ones(d.x.abs()),
    "I(w**-1)": lambda d: with_ones(1 / d.w),
    "I((w * 10**7)**3 / 1e21)": lambda d: with_ones(d.w**3),
    "I(small**2)": lambda d: with_ones((30.0 * d.w) ** 2),
    "scale + center(x)": lambda d: with_ones(d.z, d.x - d.x.mean()),
    "np.log(scale)": lambda d: with_ones(np.log(d.z)),
}


@pytest.mark.parametrize("terms", DESIGNS)
def test_terms_are_coded_alike_in_the_fit_and_in_new_rows(frame, terms):
    frame = frame.assign(**{"odd name": frame.z, "dotted.name": frame.z, "small": (30 * frame.w).astype(np.int8)})
    if "scale(" not in terms:
        frame["scale"] = frame.z
    fit, reference = jaxmle.fit("logistic", frame, f"hit ~ {terms}"), logit(frame.hit, DESIGNS[terms](frame))
    assert_matches(fit, reference)
    assert_allclose(fit.predict(frame[5:7]), reference.mu[5:7], rtol=1e-7)


@pytest.mark.parametrize("terms", ["poly(x, 3)", "bs(x, df=3)"])
def test_a_basis_spans_the_raw_cubic(frame, terms):
    fit, reference = jaxmle.fit("logistic", frame, f"hit ~ {terms}"), logit(frame.hit, np.vander(frame.x, 4))
    assert_allclose(fit.predict(frame[:3]), reference.mu[:3], rtol=1e-7)


def test_a_dot_skips_columns_with_another_role(frame):
    data = frame[["count", "x", "z", "w", "log_exposure"]]
    fit = jaxmle.fit("poisson", data, "count ~ .", freq_weights="w", offset="log_exposure")
    assert fit.names == ["rate:Intercept", "rate:x", "rate:z"]
    fit = jaxmle.fit("normal", frame[["height", "x"]], {"mu": "height ~ .", "sigma": "~ ."})
    assert fit.names == ["mu:Intercept", "mu:x", "sigma:Intercept", "sigma:x"]
    assert jaxmle.fit("normal", frame[["wait", "x"]], "log(wait) ~ .").names == ["mu:Intercept", "mu:x", "sigma"]


def test_whole_numbers_name_their_levels_as_written(frame):
    assert jaxmle.fit("logistic", frame, "hit ~ C(w)").names[1] == "p:C(w)[T.2]"


def test_a_computed_response(frame):
    assert_allclose(jaxmle.fit("normal", frame, "log(wait) ~ 1").params["mu"], np.log(frame.wait).mean())
    assert_matches(jaxmle.fit("logistic", frame, "I(count > 1) ~ x"), logit(frame["count"] > 1, with_ones(frame.x)))


def test_a_declared_order_wins_and_unused_levels_go(frame):
    order = ["c", "unused", "a", "b"]
    for data in (
        frame.assign(group=pd.Categorical(frame.group, order)),
        pl.from_pandas(frame).cast({"group": pl.Enum(order)}),
    ):
        fit = jaxmle.fit("logistic", data, "hit ~ group")
        assert fit.names == ["p:Intercept", "p:group[T.a]", "p:group[T.b]"]
        assert_matches(fit, logit(frame.hit, with_ones(frame.group == "a", frame.group == "b")))


def test_rows_are_dropped_before_transforms_learn(frame):
    frame.loc[2, "x"], kept = np.nan, frame.drop(2)
    fit = jaxmle.fit("logistic", frame, "hit ~ center(x)", missing="drop")
    assert_matches(fit, logit(kept.hit, with_ones(kept.x - kept.x.mean())))


@pytest.mark.parametrize("term", ["I(z - z.mean())", "I(z / np.max(z))", "I(z - np.min(z))"])
@pytest.mark.parametrize("ascending", [True, False])
def test_a_term_that_reads_other_rows_is_not_recomputed_on_new_ones(frame, term, ascending):
    fit = jaxmle.fit("logistic", frame.sort_values("z", ascending=ascending), f"hit ~ {term}")
    with pytest.raises(ValueError, match="depends on the other rows"):
        fit.predict(frame[:3])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("hit ~ grop", "no column `grop`. Did you mean `group`"),
        ("hit ~ log(zz)", "no column `zz`"),
        ("hit ~ x +", "cannot be read"),
        ("hit ~ x + (1 | group)", "cannot be read|`\\|`"),
        ("hit ~ x | group", "`\\|`"),
        ("hit ~ x**2", r"I\(x\*\*2\)"),
        ("hit ~ log(x)", r"`log\(x\)` is nan in row \d"),
        ("hit ~ x + C(w.where(w < 4))", r"`C\(w.where.* is nan in row \d"),
        ("hit ~ I(group.map({'a': 'u', 'b': 'v'}))", r"`I\(group.map.* is nan in row \d"),
        ("hit ~ nonsense(x)", "nonsense"),
        ("hit ~ x + offset(z)", "offset="),
        ("hit ~ hit + x", "`hit`.*both"),
        ("hit ~ 0", "no terms"),
        ("~ x", "response="),
        ("hit ~ text", "numbers stored as text"),
        ("hit ~ day", "dates"),
    ],
)
def test_bad_formulas(frame, formula, message):
    frame = frame.assign(text=frame.x.astype(str), day=pd.date_range("2020-01-01", periods=240))
    with pytest.raises(ValueError, match=message):
        jaxmle.fit("logistic", frame, formula)
