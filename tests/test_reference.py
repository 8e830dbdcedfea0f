"""Fits to real data against answers from R."""

import numpy as np
import pandas as pd
import pytest
from shared_cases import SHARED, cases

import jaxmle


def is_supported(case):
    return not {"firth", "group"} & set(case.get("options", {}))


def model_of(name, options):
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
    )


@pytest.mark.parametrize("case", cases("reference/cases.json", is_supported))
def test_reference_case(case):
    fit, expected = fit_case(case), case["expected"]
    table, se = fit.table(), pd.Series(expected["se"])
    assert sorted(fit.names) == sorted(se.index)
    assert ((table.estimate - pd.Series(expected["params"])).abs() / se).max() < 1e-4
    np.testing.assert_allclose(table.se[se.index], se, rtol=1e-4)
    assert fit.loglik == pytest.approx(expected["loglik"], abs=1e-5)
    assert fit.nobs == expected["nobs"]
    if "se_sandwich" in expected:
        sandwich = pd.Series(expected["se_sandwich"])
        np.testing.assert_allclose(fit.table(cov="sandwich").se[sandwich.index], sandwich, rtol=1e-4)
