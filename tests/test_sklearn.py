"""The estimators, under scikit-learn's own checks and beside its models."""

import warnings

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxmle

pytest.importorskip("sklearn")
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from jaxmle.sklearn import MLEClassifier, MLERegressor


@pytest.mark.filterwarnings("ignore::jaxmle.FitWarning")
@pytest.mark.parametrize("estimator", [MLEClassifier(), MLEClassifier("probit"), MLERegressor()], ids=str)
def test_scikit_learns_checks_pass(estimator):
    assert sum(each["status"] == "passed" for each in check_estimator(estimator, on_skip=None)) > 50


def test_they_agree_with_scikit_learns_models(frame):
    X, exact = frame[["x", "z"]], {"solver": "newton-cholesky", "tol": 1e-12}
    own, peer = MLEClassifier(alpha=4.0).fit(X, frame.hit), LogisticRegression(alpha=4.0, **exact).fit(X, frame.hit)
    assert_allclose([*own.coef_[0], *own.intercept_], [*peer.coef_[0], *peer.intercept_], rtol=1e-6)
    own, peer = MLEClassifier().fit(X, frame.group), LogisticRegression(alpha=0, **exact).fit(X, frame.group)
    assert_allclose(own.predict_proba(X), peer.predict_proba(X), rtol=1e-6)
    own, peer = (
        each.fit(X, frame["count"], frame.w) for each in (MLERegressor("poisson"), PoissonRegressor(alpha=0, **exact))
    )
    assert_allclose(own.predict(X), peer.predict(X), rtol=1e-6)
    assert own.result_.converged


def test_a_grid_search_chooses_among_models_in_a_pipeline(frame):
    @jaxmle.model(level=0.0, mean=lambda x, level: level + 0 * x.sum())
    def flat(y, x, level):
        return -jnp.square(y - level)

    search = GridSearchCV(
        make_pipeline(StandardScaler(), MLERegressor()), {"mleregressor__model": [flat, "poisson"]}, cv=3
    )
    assert search.fit(frame[["x", "z"]], frame["count"]).best_params_ == {"mleregressor__model": "poisson"}


def test_separated_classes_warn_and_still_predict():
    with pytest.warns(jaxmle.FitWarning, match="Separation.*faint ridge"):
        fitted = MLEClassifier().fit([[0.0], [1], [2], [3]], ["a", "a", "b", "b"])
    assert list(fitted.predict([[1.2], [1.8]])) == ["a", "b"]


def test_collinear_and_constant_columns_predict_as_least_squares_does(frame):
    X, y = np.column_stack([pd.get_dummies(frame.group), frame.x, np.ones(240)]), 1e5 * frame.height
    with pytest.warns(jaxmle.FitWarning, match="Not identified"):
        fitted = MLERegressor().fit(X, y)
    new = X * [1, 1, 1, 1, 0]
    assert_allclose(fitted.predict(new), LinearRegression().fit(X, y).predict(new), atol=5)


def test_the_fit_has_the_names_of_the_columns(frame):
    for X in (frame[["x", "z"]], frame[["x", "z"]].assign(same=0.0)):
        with warnings.catch_warnings(action="ignore", category=jaxmle.FitWarning):
            named, bare = (MLEClassifier().fit(each, frame.hit) for each in (X, X.to_numpy()))
        assert named.result_.names == [f"p:{name}" for name in ("Intercept", *X)]
        assert_allclose(named.predict_proba(X), bare.predict_proba(X.to_numpy()), 1e-6)


def test_an_ordinal_classifier_follows_a_declared_order(frame):
    X, y = frame[["x"]], pd.qcut(frame.height, 3, ["low", "mid", "high"])
    own = MLEClassifier("ordinal").fit(X, y)
    assert list(own.classes_) == ["high", "low", "mid"]
    assert_allclose(own.predict_proba(X), jaxmle.fit("ordinal", y, X).predict()[:, [2, 0, 1]], 1e-6)
    with pytest.raises(ValueError, match="order of the labels"):
        MLEClassifier("ordinal").fit(X, y.astype(str))


def test_a_column_may_be_named_intercept(frame):
    X = frame[["x"]].assign(Intercept=1.0)
    with pytest.warns(jaxmle.FitWarning, match="Not identified"):
        own = MLEClassifier().fit(X, frame.hit)
    assert_allclose(own.predict_proba(X)[:, 1], jaxmle.fit("logistic", frame, "hit ~ x").predict(), 1e-4)
