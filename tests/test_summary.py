"""The table and the report."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import logit, normal_logpdf, with_ones
from scipy import special, stats

import jaxmle


@pytest.mark.parametrize(("cov", "cov_type"), [(None, "nonrobust"), ("sandwich", "HC0")])
def test_the_table_matches_statsmodels(frame, cov, cov_type):
    table = jaxmle.fit("logistic", frame, "hit ~ x").table(level=0.9, cov=cov)
    found = logit(frame.hit, with_ones(frame.x), cov_type=cov_type)
    assert list(table.columns) == ["estimate", "se", "z", "p_value", "lower", "upper"]
    expected = np.column_stack([found.params, found.bse, found.tvalues, found.pvalues, found.conf_int(0.1)])
    assert_allclose(table, expected, rtol=1e-5)


def test_intervals_are_symmetric_on_the_link_scale():
    ends = stats.norm.ppf([0.025, 0.975])
    row = jaxmle.fit("logistic", [1] + [0] * 9).table().loc["p"]
    assert_allclose(row[["lower", "upper"]], special.expit(special.logit(0.1) + ends / 0.9**0.5), rtol=1e-6)
    row = jaxmle.fit("poisson", [0, 0, 0, 1]).table().loc["rate"]
    assert_allclose(row[["lower", "upper"]], 0.25 * np.exp(ends), rtol=1e-6)
    assert row[["z", "p_value"]].isna().all()


@pytest.mark.parametrize(("options", "message"), [({"level": 95}, "`level`"), ({"cov": "robust"}, "`sandwich`")])
def test_bad_table_options(options, message):
    with pytest.raises(ValueError, match=message):
        jaxmle.fit("poisson", [1, 2]).table(**options)


def test_the_summary_tells_the_verdict_the_roles_and_the_estimates(frame):
    frame["answer"] = np.where(frame.hit, "yes", "no")
    frame.loc[0, "x"] = np.nan
    options = {"freq_weights": "w", "offset": "log_exposure", "fixed": {"p:z": 0.5}, "missing": "drop"}
    fit = jaxmle.fit("logistic", frame, "answer ~ x + z", **options)
    text = " ".join(fit.summary().split())
    for phrase in [
        "Converged",
        "response `answer`, where success is 'yes'",
        "logit link on x + z",
        "offset `log_exposure`",
        "p:z fixed at 0.5",
        "frequencies `w`",
        "1 row dropped",
        f"{fit.params['p'][1]:.6g}",
    ]:
        assert phrase in text


def test_the_summary_shows_an_argument_left_at_its_default():
    fit = jaxmle.fit(lambda x, mu, sigma=1.0: normal_logpdf(x, mu, sigma), [1.0, 2.0], params={"mu": 0.0})
    assert any(line.startswith("sigma") and "default" in line for line in fit.summary().splitlines())


def test_users_text_is_shown_not_obeyed(frame):
    levels = {"a": "a", "b": "<b>bold</b>" + "long" * 30 + "end", "c": "\x1b[31mred\n"}
    frame = frame.assign(**{"<i>": frame.hit, "group": frame.group.map(levels)})
    fit = jaxmle.fit("logistic", frame, "`<i>` ~ 0 + group")
    text, html = fit.summary(), fit._repr_html_()
    assert "\x1b" not in text + html and r"\x1b[31mred\n" in text and "longend" in text
    assert "<i>" not in html and "<b>bold" not in html and "&lt;b&gt;bold" in html and "longend" in html
    with pytest.raises(ValueError) as caught:
        fit.predict({"group": ["\x1b[32mgreen"]})
    assert "\x1b" not in str(caught.value)
