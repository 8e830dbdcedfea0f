"""Inputs on which maximum-likelihood software tends to go wrong."""

import warnings

import jax.numpy as jnp
import numpy as np
import pytest
from shared_cases import cases

import jaxmle


def fit_case(case):
    data, options, model, params = case["data"], case["options"], case["model"], None
    if model == "custom":
        model = eval(f"lambda {', '.join([*data, *case['params']])}: {case['log_density']}", {"jnp": jnp})
        params = {name: getattr(jaxmle, each["space"])(each.get("init")) for name, each in case["params"].items()}
    return jaxmle.fit(
        model,
        data,
        case.get("formula"),
        params=params,
        response=case.get("response"),
        freq_weights=options.get("weights"),
        offset=options.get("offset"),
    )


@pytest.mark.parametrize(
    "case", cases("hard-cases/cases.json", lambda case: case["model"] in ["custom", *jaxmle.list_models()])
)
def test_hard_case(case):
    expected = case["expect"]
    if "error" in expected:
        fit = fit_case(case) if "predict" in case else None
        with pytest.raises(ValueError, match=expected["error"]):
            fit.predict(case["predict"]) if fit else fit_case(case)
        return
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = fit_case(case)
    assert fit.status == expected["status"], fit.message
    assert [each.category for each in caught] == [jaxmle.FitWarning] * (not fit.converged)
    table = fit.table()
    for name in expected.get("names", []):
        assert f"`{name}`" in fit.message
        assert np.isnan(table.se[name])
    for name, value in expected.get("params", {}).items():
        assert abs(table.estimate[name] - value) <= expected["rtol"] * max(abs(value), expected["se"].get(name, 0))
    for name, value in expected.get("se", {}).items():
        assert table.se[name] == pytest.approx(value, rel=expected["rtol"])
    if "loglik" in expected:
        assert fit.loglik == pytest.approx(expected["loglik"], rel=expected["rtol"])
