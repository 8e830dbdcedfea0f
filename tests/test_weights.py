"""Frequencies, sampling weights, offsets and the kinds of covariance."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import assert_matches, logit, poisson, with_ones

import jaxmle


def test_a_frequency_counts_as_that_many_rows(frame):
    frame.loc[:9, "w"] = 0
    long = frame.loc[frame.index.repeat(frame.w)]
    fit, design = jaxmle.fit("logistic", frame, "hit ~ x", freq_weights="w"), with_ones(long.x)
    reference = logit(long.hit, design)
    assert_matches(fit, reference)
    assert fit.nobs == len(long)
    assert_allclose(fit.bic, reference.bic_llf)
    assert_allclose(fit.cov("sandwich"), logit(long.hit, design, cov_type="HC0").cov_params(), rtol=1e-6)
    scores = design * (long.hit.to_numpy() - reference.mu)[:, None]
    assert_allclose(fit.cov("opg"), np.linalg.inv(scores.T @ scores), rtol=1e-6)


@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e9])
@pytest.mark.parametrize("repeated", [False, True])
def test_sampling_weights_give_sandwich_errors_at_any_scale(frame, scale, repeated):
    f, w, design = frame.w.to_numpy() ** repeated, frame.z.to_numpy(), with_ones(frame.x)
    fit = jaxmle.fit("logistic", frame, "hit ~ x", sampling_weights=scale * w, freq_weights=f if repeated else None)
    reference = logit(frame.hit, design, var_weights=f * w)
    bread, scores = reference.cov_params(), design * (w * (frame.hit.to_numpy() - reference.mu))[:, None]
    sandwich = bread @ (f * scores.T) @ scores @ bread
    assert_allclose(fit.params["p"], reference.params, rtol=1e-6)
    assert_allclose(fit.cov(), sandwich, rtol=1e-6)
    assert_allclose(fit.se["p"] ** 2, np.diag(sandwich), rtol=1e-6)


def test_sampling_weights_refuse_what_needs_a_likelihood(frame):
    fit = jaxmle.fit("logistic", frame, "hit ~ x", sampling_weights="z")
    for ask in (lambda: fit.aic, lambda: fit.bic, lambda: fit.table(cov="observed")):
        with pytest.raises(ValueError, match="sampling weights"):
            ask()
    assert "sandwich" in fit.summary()


def test_sandwich_errors_of_a_linked_parameter(frame):
    y = frame.wait.to_numpy()
    squares = (y - y.mean()) ** 2
    errors = jaxmle.fit("normal", y).table(cov="sandwich")["se"]
    assert_allclose(errors, np.array([y.std(), squares.std() / (2 * y.std())]) / np.sqrt(240), rtol=1e-6)


def test_sandwich_errors_notice_changed_data(frame):
    y = frame.wait.to_numpy(copy=True)
    fit = jaxmle.fit("normal", y)
    y *= 2
    with pytest.raises(ValueError, match="changed since the fit"):
        fit.cov("sandwich")


def test_offsets(frame):
    offset = frame.log_exposure.to_numpy()
    reference = poisson(frame["count"], with_ones(frame.x), offset=offset)
    for given in ("log_exposure", offset, {"rate": list(offset)}):
        assert_matches(jaxmle.fit("poisson", frame, "count ~ x", offset=given), reference)


def test_an_offset_without_predictors_leaves_the_natural_scale(frame):
    fit = jaxmle.fit("poisson", frame, response="count", offset="log_exposure")
    total, exposure = frame["count"].sum(), np.exp(frame.log_exposure).sum()
    assert_allclose([fit.params["rate"], fit.se["rate"]], [total / exposure, total**0.5 / exposure], rtol=1e-7)


def test_an_offset_on_the_scale_is_weighted_least_squares(frame):
    fit = jaxmle.fit("normal", frame, response="height", offset={"sigma": np.log(frame.z)})
    mean = np.average(frame.height, weights=frame.z**-2)
    assert_allclose(fit.params["mu"], mean, rtol=1e-7)
    assert_allclose(fit.params["sigma"] ** 2, np.mean(((frame.height - mean) / frame.z) ** 2), rtol=1e-7)
