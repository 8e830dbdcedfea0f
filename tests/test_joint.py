"""Sums of likelihoods, against iminuit and against stacked data."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from jax.scipy.stats import norm
from numpy.testing import assert_allclose

import jaxmle
from jaxmle import Likelihood, joint, positive


def test_two_samples_and_an_outside_measurement_match_iminuit(rng):
    iminuit = pytest.importorskip("iminuit")
    from iminuit.cost import NormalConstraint, UnbinnedNLL

    a, b = rng.normal(1, 1, 80), rng.normal(1, 3, 200)
    parts = {
        "a": Likelihood(lambda x, mu, s1: norm.logpdf(x, mu, s1), a, params={"mu": 0.0, "s1": positive()}),
        "b": Likelihood(lambda x, mu, s2: norm.logpdf(x, mu, s2), b, params={"mu": 0.0, "s2": positive()}),
        "outside": lambda p: norm.logpdf(1.3, p["mu"], 0.1),
    }
    fit = jaxmle.fit(joint(parts))
    cost = UnbinnedNLL(a, lambda x, mu, s1: scipy.stats.norm.pdf(x, mu, s1))
    cost += UnbinnedNLL(b, lambda x, mu, s2: scipy.stats.norm.pdf(x, mu, s2)) + NormalConstraint("mu", 1.3, 0.1)
    peer = iminuit.Minuit(cost, mu=1, s1=1, s2=3)
    peer.tol = 1e-6
    peer.migrad().hesse().minos("mu", cl=0.95)
    assert_allclose(fit.table().estimate, peer.values, rtol=1e-5)
    assert_allclose(fit.table().se, peer.errors, rtol=1e-3)
    ends = fit.profile_interval("mu").iloc[0, :2].astype(float) - fit.params["mu"]
    assert_allclose(ends, [peer.merrors["mu"].lower, peer.merrors["mu"].upper], rtol=2e-3)
    assert np.isnan(fit.bic) and "outside" in fit.summary()
    assert Likelihood(joint(parts)).loglik(fit.params) == pytest.approx(fit.loglik)
    with pytest.raises(ValueError, match="rows of `data`, in every part"):
        fit.table(cov="sandwich")

    held = jaxmle.fit(joint(parts), fixed={"mu": 1.0})
    assert_allclose(held.table().estimate, [np.sqrt(np.mean((each - 1) ** 2)) for each in (a, b)])
    assert jaxmle.lr_test(held, fit).statistic == pytest.approx(2 * (fit.loglik - held.loglik))


def test_an_extended_likelihood_matches_iminuit(rng):
    iminuit = pytest.importorskip("iminuit")
    from iminuit.cost import ExtendedUnbinnedNLL

    x = np.concatenate([rng.normal(0.5, 0.04, 120), rng.random(900)])
    start = {"s": 100.0, "b": 800.0, "mu": 0.48, "width": 0.05}

    def intensity(x, s, b, mu, width):
        return jnp.log(s * norm.pdf(x, mu, width) + b)

    events = Likelihood(intensity, x, params={name: positive(each) for name, each in start.items()})
    fit = jaxmle.fit(joint({"events": events, "count": lambda s, b: -(s + b)}))
    cost = ExtendedUnbinnedNLL(x, lambda x, s, b, mu, width: (s + b, s * scipy.stats.norm.pdf(x, mu, width) + b))
    peer = iminuit.Minuit(cost, **start)
    peer.tol = 1e-6
    peer.migrad().hesse()
    assert_allclose(fit.table().estimate, peer.values, rtol=1e-4)
    assert_allclose(fit.table().se, peer.errors, rtol=2e-3)
    assert fit.params["s"] + fit.params["b"] == pytest.approx(len(x))


def test_coefficients_are_shared_by_name_even_if_ill_conditioned(frame):
    frame = frame.assign(t=1.7e9 + 100 * frame.x, z=np.where(frame.index < 100, 0, frame.z))
    first = Likelihood("poisson", frame[:100], "count ~ t", freq_weights="w")
    second = Likelihood("poisson", frame[100:], "count ~ t + z", freq_weights="w")
    fit, stacked = (
        jaxmle.fit(joint({"one": first, "two": second})),
        jaxmle.fit("poisson", frame, "count ~ t + z", freq_weights="w"),
    )
    assert (fit.names, fit.nobs, fit.bic) == (stacked.names, stacked.nobs, pytest.approx(stacked.bic))
    assert_allclose(fit.table(cov="sandwich"), stacked.table(cov="sandwich"), rtol=1e-5)
    assert_allclose(fit.influence(), stacked.influence(), rtol=1e-3)
    assert_allclose(fit.bootstrap(100).table().se, stacked.table(cov="sandwich").se, rtol=0.25)


def test_what_a_part_holds_fixed_is_its_own_affair(frame):
    a, b = frame.x.to_numpy(), frame.height.to_numpy()
    fit = jaxmle.fit(joint({"a": Likelihood("normal", a, fixed={"mu": 0.0}), "b": Likelihood("normal", b)}))
    assert_allclose(fit.table().estimate, [b.mean(), np.sqrt((np.mean(a**2) + b.var()) / 2)])


def test_a_parameter_that_only_functions_read_comes_from_params(frame):
    parts = {"rows": Likelihood("normal", frame.x), "shift": lambda p: norm.logpdf(p["bias"] + p["mu"], 2, 0.5)}
    fit = jaxmle.fit(joint(parts), params={"bias": 0.0})
    assert fit.params["bias"] == pytest.approx(2 - frame.x.mean())
    with pytest.raises(ValueError, match="no parameter `bias`"):
        jaxmle.fit(joint(parts))


def test_responses_must_be_coded_alike():
    for model, one, other in [
        ("logistic", ["no", "yes"], pd.Categorical(["no", "yes"], ["yes", "no"])),
        ("multinomial", list("abc"), list("acd")),
    ]:
        with pytest.raises(ValueError, match="The response has the labels"):
            jaxmle.fit(joint({"one": Likelihood(model, one), "two": Likelihood(model, other)}))


def test_parts_that_disagree_are_refused(frame):
    normal = Likelihood("normal", frame, "height ~ group")
    for other, options, cause in [
        (Likelihood("gamma", frame.wait), {}, "both have a parameter `mu`"),
        (Likelihood("normal", frame[frame.group != "a"], "height ~ group"), {}, "first level of `group` differs"),
        (lambda p: p["mu"], {}, "must return one number"),
        (normal, {"fixed": {"sgima": 1}}, "Did you mean `sigma`"),
        (normal, {"data": frame}, "takes no `data`"),
        ("normal", {}, "must be a Likelihood or a function"),
    ]:
        with pytest.raises(ValueError, match=cause):
            jaxmle.fit(joint({"one": normal, "two": other}), **options)
