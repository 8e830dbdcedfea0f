"""NIST's certified regression problems, posed as likelihoods with a free sigma."""

import json
import warnings

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm
from shared_cases import SHARED, cases

import jaxmle

FUNCTIONS = {"exp": jnp.exp, "sin": jnp.sin, "cos": jnp.cos, "arctan": jnp.arctan, "pi": np.pi, "norm": norm}
NONLINEAR = SHARED / "reference" / "nist.json"
EXACT = ("Lanczos1", "Wampler1", "Wampler2")  # rounding swamps their residuals


def digits(estimates, certified):
    return -np.log10(np.max(np.abs(np.divide(estimates, certified) - 1)) + 1e-16)


def fit_nonlinear(problem, start):
    x, names = np.array(problem["x"]), [f"b{k + 1}" for k in range(len(problem[start]))]
    data = {"y": problem["y"], **({"x": x} if x.ndim == 1 else {"x1": x[:, 0], "x2": x[:, 1]})}
    source = f"lambda {', '.join([*data, *names])}, sigma: norm.logpdf(y, {problem['expression']}, sigma)"
    params = {**dict(zip(names, problem[start], strict=True)), "sigma": jaxmle.positive()}
    with warnings.catch_warnings(action="ignore"):
        fit = jaxmle.fit(eval(source, FUNCTIONS), data, params=params)
    return fit, digits([fit.params[name] for name in names], problem["certified"])


def linear_design(problem):
    x, design = np.array(problem["x"], float), problem["design"]
    columns = x[:, None] ** np.arange(1, design["degree"] + 1) if design["type"] == "polynomial" else x
    return np.column_stack([np.ones(len(x))] * design["intercept"] + [columns])


@pytest.mark.skipif(not NONLINEAR.exists(), reason="../shared/reference/nist.json is not here")
def test_nonlinear_problems_reach_six_digits_and_no_wrong_answer_is_called_converged():
    problems = json.loads(NONLINEAR.read_text())
    runs = {(each["id"], start): fit_nonlinear(each, start) for each in problems for start in ("start1", "start2")}
    solved = {run for run, (_, correct) in runs.items() if correct >= 6}
    converged = {run for run, (fit, _) in runs.items() if fit.converged}
    assert len(solved) >= 52, set(runs) - solved
    assert converged <= solved
    assert {name for name, _ in solved - converged} <= set(EXACT)


@pytest.mark.parametrize("written", ["registered", "product", "terms"])
@pytest.mark.parametrize("problem", cases("reference/nist_linear.json"))
def test_linear_problem(problem, written):
    x, y = linear_design(problem), np.array(problem["y"], float)
    mean = {"product": lambda x, mu: x @ mu, "terms": lambda x, mu: jnp.sum(x * mu)}.get(written)
    with warnings.catch_warnings(action="ignore"):
        if mean is None:
            fit = jaxmle.fit("normal", y, x, intercept=False)
        else:
            params = {"mu": np.zeros(x.shape[1]), "sigma": jaxmle.positive()}
            fit = jaxmle.fit(
                lambda y, x, mu, sigma: norm.logpdf(y, mean(x, mu), sigma), {"y": y, "x": x}, params=params
            )
    assert digits(fit.params["mu"], problem["certified"]) >= 5
    if problem["id"] in EXACT:
        assert fit.status == "unbounded"
    else:
        assert fit.converged
        errors = np.array(problem["certified_sd"]) * np.sqrt(problem["dof"] / len(y))
        np.testing.assert_allclose(fit.se["mu"], errors, rtol=1e-4)
