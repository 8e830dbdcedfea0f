"""Bad input gets a ValueError that names the place and the remedy."""

import math

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from oracles import NORMAL, normal_logpdf

import jaxmle
from jaxmle import fit

Y = np.array([1.0, 2.0, 4.0, 3.0])
X = np.array([[0.0, 1.0], [1.0, 0.0], [2.0, 5.0], [3.0, 1.0]])
MU = {"mu": 0.0}


def holed(array, at, value):
    array = array.copy()
    array[at] = value
    return array


CASES = {
    r"`y` is missing in row 2.*drop": lambda: fit("normal", holed(Y, 2, np.nan)),
    r"`y` is inf in row 1.*finite": lambda: fit("normal", holed(Y, 1, np.inf), missing="drop"),
    r"`x1` is missing in row 3": lambda: fit("normal", Y, holed(X, (3, 1), np.nan)),
    r"`b` is -inf in row 0": lambda: fit("normal", Y, pd.DataFrame(holed(X, (0, 1), -np.inf), columns=["a", "b"])),
    r"`offset` is -inf in row 2": lambda: fit("poisson", Y, offset=holed(Y, 2, -np.inf)),
    r"`y` has 4 rows but `predictors` has 3": lambda: fit("normal", Y, X[:3]),
    r"`y` has 4 rows but `freq_weights` has 1": lambda: fit("normal", Y, freq_weights=[2]),
    r"no rows: `y` is empty": lambda: fit("normal", []),
    r"no rows: `a` is empty": lambda: fit("normal", pd.DataFrame({"a": [], "b": []}), "a ~ b"),
    r"No row can be used": lambda: fit("normal", [np.nan, np.nan], missing="drop"),
    r"Every weight is 0": lambda: fit("normal", Y, freq_weights=0 * Y),
    r"`freq_weights` is -1 in row 2.*negative": lambda: fit("normal", Y, freq_weights=holed(Y, 2, -1)),
    r"leaves `predictors` constant": lambda: fit("normal", holed(Y, 0, np.nan), [1, 0, 0, 0], missing="drop"),
    r"no model `logit`.*`logistic`": lambda: fit("logit", Y),
    r"no parameter `sgima`. Did you mean `sigma`": lambda: fit("normal", Y, params={"sgima": 1.0}),
    r"no parameter `mu:x9`": lambda: fit("normal", Y, X, fixed={"mu:x9": 1.0}),
    r"no parameter `scale`": lambda: fit("normal", Y, {"scale": X}),
    r"no column `v`": lambda: fit("normal", {"y": Y}, freq_weights="v"),
    r"`nu` is given as a parameter": lambda: fit(normal_logpdf, Y, params=NORMAL | {"nu": 1.0}),
    r"takes `sigma`, which is neither": lambda: fit(normal_logpdf, Y, params=MU),
    r"needs `params`": lambda: fit(normal_logpdf, Y),
    r"needs `data`": lambda: fit("normal"),
    r"`normal_logpdf` needs `data`, for `x`": lambda: fit(normal_logpdf, params=NORMAL),
    r"reads the parameter 'nu'": lambda: fit(lambda params: -(params["nu"] ** 2), params=MU),
    r"`fixed` names `sgima`.*Did you mean `sigma`": lambda: fit(
        lambda params: normal_logpdf(Y, params["mu"], params["sigma"]).sum(), params=NORMAL, fixed={"sgima": 1.0}
    ),
    r"pd.DataFrame\(records\)": lambda: fit("normal", [{"y": 1.0}, {"y": 2.0}]),
    r"`fixed` must be a dict": lambda: fit(lambda params: -(params["mu"] ** 2), params=MU, fixed=["mu"]),
    r"`y` is -1 in row 1.*whole number": lambda: fit("poisson", [1, -1, 2]),
    r"`y` is 2.5 in row 2": lambda: fit("poisson", [1, np.nan, 2.5], missing="drop"),
    r"`y` is -2 in row 0.*0 or more": lambda: fit("exponential", [-2.0, 1.0]),
    r"`y` is 2 in row 3.*two values": lambda: fit("logistic", [0, 1, 1, 2]),
    r"`y` is 'maybe' in row 2": lambda: fit("logistic", ["no", "yes", "maybe", "no", "yes"]),
    r"`y` must hold numbers, but row 1 holds 'n/a'": lambda: fit("normal", ["1.5", "n/a"]),
    r"mixes text": lambda: fit("normal", [1.5, "n/a"]),
    r"complex": lambda: fit("normal", Y + 1j),
    r"differ in length": lambda: fit("normal", [[1.0], [1.0, 2.0]]),
    r"one value per row": lambda: fit("normal", 3.0),
    r"`predictors` has no columns": lambda: fit("normal", Y, X[:, :0], intercept=False),
    r"More than one column is named `a`": lambda: fit("normal", Y, pd.DataFrame(X, columns=["a", "a"])),
    r"given more than once": lambda: fit("normal", {"a": Y, "b": Y}, "a ~ 1", response="b"),
    r"start for `sigma` is -1.*above 0": lambda: fit("normal", Y, params={"sigma": -1.0}),
    r"fixed value of `sigma` is -1": lambda: fit("normal", Y, fixed={"sigma": -1.0}),
    r"start for `mu` has shape \(2,\)": lambda: fit("normal", Y, X, params={"mu": [0.0, 0.0]}),
    r"fix its coefficients": lambda: fit("normal", Y, X, fixed={"mu": 0.0}),
    r"Every parameter is fixed": lambda: fit("poisson", Y, fixed={"rate": 1.0}),
    r"`missing` must be": lambda: fit("normal", Y, missing="omit"),
    r"`columns` must be a dict": lambda: fit("normal", {"a": Y}, columns=["a"]),
    r"`max_steps` must be": lambda: fit("normal", Y, max_steps=-1),
    r"must be an optax optimizer": lambda: fit("normal", Y, optimizer="bfgs"),
    r"`device` must be": lambda: fit("normal", Y, device=3),
    r"not finite at the start \(top = 3.5\).*row 2, where `y` is 4": lambda: fit(
        lambda y, top: jnp.log(top - y) - top, Y, params={"top": 3.5}
    ),
    r"one number per row.*shape \(4,\)": lambda: fit(lambda y, mu: -((y * Y - mu) ** 2), Y, params=MU),
    r"one number per row, but it returns None": lambda: fit(lambda y, mu: None, Y, params=MU),
    r"uses none of the data": lambda: fit(lambda y, mu: -jnp.sum((Y - mu) ** 2), Y, params=MU),
    r"jnp.where": lambda: fit(lambda y, mu: -mu if y > mu else mu, Y, params=MU),
    r"NumPy or SciPy": lambda: fit(lambda y, mu: -np.cosh(y - mu), Y, params=MU),
    r"`math` module": lambda: fit(lambda y, mu: -math.cosh(y - mu), Y, params=MU),
    r"`p` cannot take predictors": lambda: fit(lambda y, p: y * p[0], Y, X, params={"p": jaxmle.simplex(2)}),
}


@pytest.mark.parametrize("message", CASES)
def test_the_error_says_what_is_wrong(message):
    with pytest.raises(ValueError, match=message):
        CASES[message]()


def test_there_is_no_bare_weights():
    with pytest.raises(TypeError, match="weights"):
        fit("normal", Y, weights=Y)


def test_huge_finite_values_are_not_taken_for_infinite():
    assert fit("exponential", Y * 1e200).params["rate"] == pytest.approx(0.4e-200, rel=1e-7, abs=0)
