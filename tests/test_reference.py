"""Fits to real data against answers from R."""

import numpy as np
import pandas as pd
import pytest
from shared_cases import SHARED, cases

import jaxmle


def is_supported(case):
    return case["model"] in jaxmle.list_models() and set(case.get("options", {})) <= {
        "weights",
        "offset",
        "cluster",
    }


def fit_case(case):
    options, model = case.get("options", {}), jaxmle.get_model(case["model"])
    predictors = dict(case.get("formulas", {}))
    if "formula" in case:
        predictors[next(iter(model.spaces))] = case["formula"]
    return jaxmle.fit(
        model,
        pd.read_csv(SHARED / "reference" / case["data"]),
        predictors,
        response=case.get("response"),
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
