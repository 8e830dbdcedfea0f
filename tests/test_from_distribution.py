"""Models made from numpyro's distributions, against the registered ones."""

import jax.numpy as jnp
import numpy as np
import pytest
from rules import draw

import jaxmle

dist = pytest.importorskip("numpyro.distributions")


def test_a_class_brings_its_constraints_and_rules(frame):
    model = jaxmle.from_distribution(dist.Weibull)
    assert list(model.spaces) == ["scale", "concentration"]
    frame = frame.assign(seen=frame.w > 1)
    own, known = (jaxmle.fit(jaxmle.censored(each, "seen"), frame, "wait ~ x") for each in (model, "weibull"))
    np.testing.assert_allclose(own.table()[["estimate", "se"]], known.table()[["estimate", "se"]], rtol=1e-6)
    np.testing.assert_allclose(own.predict(), known.predict(), rtol=1e-6)
    np.testing.assert_allclose(own.predict(kind="quantile", q=0.9), known.predict(kind="quantile", q=0.9), rtol=1e-6)
    assert draw(model, {"scale": 2.0, "concentration": 1.0}, 4000).mean() == pytest.approx(2, abs=0.1)
    with pytest.raises(ValueError, match="from 0 to inf"):
        jaxmle.fit(model, np.array([1.0, -1.0]))


def test_a_function_may_take_data(frame):
    model = jaxmle.from_distribution(lambda x, a, b: dist.Poisson(jnp.exp(a + b * x)), a=0.0, b=0.0)
    assert model.discrete
    own = jaxmle.fit(model, frame, response="count")
    assert own.loglik == pytest.approx(jaxmle.fit("poisson", frame, "count ~ x").loglik, rel=1e-10)


def test_a_function_may_take_vectors(frame):
    model = jaxmle.from_distribution(lambda x, b, s: dist.Normal(x @ b, s), b=np.zeros(2), s=jaxmle.positive())
    X = frame[["x", "z"]].to_numpy()
    fit = jaxmle.fit(model, {"y": frame.height, "x": X})
    np.testing.assert_allclose(fit.predict(), X @ np.linalg.lstsq(X, frame.height)[0], atol=1e-7)


def test_a_distribution_without_a_cdf_cannot_be_censored():
    model = jaxmle.from_distribution(dist.VonMises)
    with pytest.raises(ValueError, match="log-CDF"):
        jaxmle.censored(model, upper=1)
