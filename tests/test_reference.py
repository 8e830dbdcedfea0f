"""Fits to real data against answers from R."""

import numpy as np
import pandas as pd
import pytest
from shared_cases import SHARED, cases

import jaxmle


def model_of(name, options):
    if "group" in options:
        return jaxmle.random_intercept(name, options["group"], points=1)
    if name == "normal_mixture":
        return jaxmle.mixture("normal", options["components"])
    if "event" in options or "left_censored_at" in options:
        return jaxmle.censored(name, event=options.get("event"), lower=options.get("left_censored_at"))
    if "lower" in options:
        return jaxmle.interval_censored(name, lower=options["lower"], upper=options["upper"])
    return jaxmle.truncated(name, *options["truncate"]) if "truncate" in options else jaxmle.get_model(name)


def fit_case(case):
    options = case.get("options", {})
    model = model_of(case["model"], options)
    predictors = dict(case.get("formulas", {}))
    if "formula" in case:
        predictors[next(iter(model.spaces))] = case["formula"]
    return jaxmle.fit(
        model,
        pd.read_csv(SHARED / "reference" / case["data"]),
        predictors,
        response=case.get("response"),
        columns={"trials": options["trials"]} if "trials" in options else None,
        freq_weights=options.get("weights"),
        offset=options.get("offset"),
        penalty="firth" if options.get("firth") else None,
    )


@pytest.mark.parametrize("case", cases("reference/cases.json"))
def test_reference_case(case):
    fit, expected = fit_case(case), case["expected"]
    table, se = fit.table(), pd.Series(expected["se"])
    assert sorted(fit.names) == sorted(se.index)
    assert ((table.estimate - pd.Series(expected["params"])).abs() / se).max() < 1e-4
    np.testing.assert_allclose(table.se[se.index], se, rtol=1e-4)
    assert fit.loglik == pytest.approx(expected["loglik"], abs=1e-5)
    assert fit.nobs == expected["nobs"]
    cluster = case.get("options", {}).get("cluster")
    kinds = {
        "se_sandwich": {"cov": "sandwich"},
        "se_cluster": {"cluster": cluster},
        "se_penalized": {"cov": "penalized"},
    }
    for key in kinds.keys() & expected.keys():
        errors = pd.Series(expected[key])
        np.testing.assert_allclose(fit.table(**kinds[key]).se[errors.index], errors, rtol=1e-4)
    assert fit.penalized_loglik == pytest.approx(expected.get("penalized_loglik", expected["loglik"]), abs=1e-5)
    if "profile95" in expected:
        names = list(expected["profile95"])
        gaps = fit.profile_interval(names)[["lower", "upper"]] - np.array(list(expected["profile95"].values()))
        assert (gaps.abs().max(axis=1, skipna=False) < 1e-3 * se[names]).all(), gaps
