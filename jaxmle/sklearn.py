"""scikit-learn estimators around any model. They need the `sklearn` extra."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.sparsefuncs import mean_variance_axis
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from ._api import Fit, FitWarning, Model, Space, fit
from ._data.labels import find_labels
from ._likelihood.parameters import as_model
from ._models.composing import in_support
from ._wording import listing

__all__ = ["MLEClassifier", "MLERegressor"]

_FAINT = 1e-4  # a ridge on standardized coefficients
_USABLE = ("converged", "boundary")


def _variances(X: Any, weights: Any) -> np.ndarray:
    """Exactly 0 for a constant column."""
    if scipy.sparse.issparse(X):
        found: Any = mean_variance_axis(X, 0, weights)
    else:
        means = np.average(X, axis=0, weights=weights)
        found = means, np.average((X - means) ** 2, axis=0, weights=weights)
    return np.where(found[1] > 1e-26 * found[0] ** 2, found[1], 0.0)


def _with_ones(X: Any) -> Any:
    ones = np.ones((X.shape[0], 1))
    return scipy.sparse.hstack([ones, X], format="csr") if scipy.sparse.issparse(X) else np.hstack([ones, X])


class _Estimator(BaseEstimator):
    def __init__(
        self,
        model: Any = None,
        *,
        alpha: float = 0.0,
        fit_intercept: bool = True,
        driven: Sequence[str] | None = None,
        params: Mapping[str, Any] | None = None,
        fixed: Mapping[str, Any] | None = None,
    ) -> None:
        self.model, self.alpha, self.fit_intercept = model, alpha, fit_intercept
        self.driven, self.params, self.fixed = driven, params, fixed

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _model(self, usual: str) -> Model:
        return as_model(usual if self.model is None else self.model, self.params, self.fixed)

    def _inputs(self, model: Model, X: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """`X` as data, if the model takes it as an argument, or else as predictors."""
        others = [name for name, required in list(model.data_arguments.items())[1:] if required]
        if len(others) > 1 or (others and model.self_contained):
            raise ValueError(
                f"`{model.name}` needs {listing(others)} as data, and an estimator has only X and y to give."
            )
        driven = (
            [self.driven] if isinstance(self.driven, str) else self.driven or ([] if others else list(model.spaces)[:1])
        )
        design = _with_ones(X) if self._adds_ones else X
        names = list(getattr(self, "feature_names_in_", ()))
        if names and not (scipy.sparse.issparse(design) or (self.fit_intercept and "Intercept" in names)):
            design = pd.DataFrame(design, columns=pd.Index(["Intercept"] * self._adds_ones + names), copy=False)
        return dict.fromkeys(others, X), dict.fromkeys(driven, design)

    def _fit(self, model: Model, X: Any, y: Any, weights: Any) -> None:
        if not self.alpha >= 0:
            raise ValueError(f"`alpha` must be 0 or more, not {self.alpha!r}.")
        # `fit` would take a constant column for the intercept, but new rows may differ there.
        sample = X[: min(X.shape[0], 64)]
        constant = (_variances(sample, None) == 0).any() or weights is not None
        self._adds_ones = bool(self.fit_intercept and constant and (_variances(X, weights) == 0).any())
        (data, predictors), width = self._inputs(model, X), X.shape[1]
        if self.alpha and not predictors:
            raise ValueError(f"`alpha` shrinks the coefficients of X, and `{model.name}` takes X as data instead.")

        def attempt(strength: Any, held: Mapping[str, Any]) -> Fit:
            def ridge(params: Any) -> Any:
                return sum((strength * params[name][..., -width:] ** 2).sum() for name in predictors) / 2

            options = {"params": self.params, "fixed": {**held, **(self.fixed or {})}, "intercept": self.fit_intercept}
            with warnings.catch_warnings(action="ignore", category=FitWarning):
                given = {next(iter(model.data_arguments)): y, **data}
                return fit(
                    model,
                    given,
                    predictors,
                    freq_weights=weights,
                    penalty=ridge if np.any(strength) else None,
                    **options,
                )

        self.result_ = first = attempt(np.full(width, self.alpha), {})
        if predictors and first.status not in _USABLE:
            variances = _variances(X, weights)
            faint, space = _FAINT * np.where(variances > 0, variances, 1.0), model.spaces[next(iter(predictors))]
            has_units = getattr(space, "is_real", True) and not model.labels
            self.result_ = attempt(self.alpha + faint / ((has_units and _variances(y[:, None], weights)[0]) or 1.0), {})
            others = {
                name: each for name, each in model.spaces.items() if name not in predictors and isinstance(each, Space)
            }
            if others and self.result_.status not in _USABLE and not model.resize:  # an exact fit
                held = {name: each.constrain(np.zeros(each.inner_shape)) for name, each in others.items()}
                self.result_ = attempt(self.alpha + faint, held)
        if not first.converged:
            note = (
                "" if self.result_ is first else " So that it can predict, the estimator refitted with a faint ridge."
            )
            warnings.warn(first.message + note, FitWarning, stacklevel=3)
        for name in list(predictors)[:1]:
            values = np.asarray(self.result_.params[name])
            self.coef_, self.intercept_ = values[..., -width:], values[..., :-width].sum(axis=-1)

    def _mean(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "result_")
        data, predictors = self._inputs(
            self.result_.model, validate_data(self, X, accept_sparse="csr", dtype=float, reset=False)
        )
        return self.result_.predict(data | predictors)


class MLEClassifier(ClassifierMixin, _Estimator):
    """A classifier by maximum likelihood.

    Args:
        model: A model of labels, whose `mean` gives their probabilities. By default "logistic" for two classes
            and "multinomial" for more.
        alpha: The strength of a ridge, alpha/2 times the sum of the squared coefficients. None by default.
        fit_intercept: Whether the predictors get an intercept.
        driven: The parameters that X drives; by default the first. A model with a second data argument gets X there.
        params: As in `jaxmle.fit`.
        fixed: As in `jaxmle.fit`.

    Attributes:
        result_: The `Fit`, with its table and its verdict.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self._model("multinomial").labels in ("ordered", "unordered")
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "MLEClassifier":
        """`sample_weight` are frequencies."""
        declared = y.dtype if isinstance(getattr(y, "dtype", None), pd.CategoricalDtype) else None
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=float)
        check_classification_targets(y)
        weights = None if sample_weight is None else _check_sample_weight(sample_weight, X, ensure_non_negative=True)
        self.classes_, codes = np.unique(y, return_inverse=True)
        self._seen = np.unique(codes if weights is None else codes[weights > 0])
        if len(self._seen) < 2:
            raise ValueError("A classifier needs at least two classes, but the data hold only one class.")
        model = self._model("logistic" if len(self._seen) == 2 else "multinomial")
        if model.labels == "ordered":
            labels = pd.Categorical(self.classes_[self._seen], dtype=declared)
            self._seen = np.searchsorted(self.classes_, find_labels(labels, "ordered", "y"))
        if model.self_contained and not model.labels:
            raise ValueError(f"`{model.name}` is a model of numbers, not of labels. Use MLERegressor.")
        if len(self._seen) > 2 and model.labels not in ("ordered", "unordered"):
            raise ValueError(f"Only binary classification is supported by `{model.name}`, and y is multiclass.")
        self._fit(model, X, pd.Index(self._seen).get_indexer(codes).clip(0), weights)
        if hasattr(self, "coef_"):
            self.coef_, self.intercept_ = np.atleast_2d(self.coef_), np.atleast_1d(self.intercept_)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        found = self._mean(X)
        chances = np.zeros((len(found), len(self.classes_)))
        chances[:, self._seen] = np.column_stack([1 - found, found]) if found.ndim == 1 else found
        return chances

    def predict(self, X: Any) -> np.ndarray:
        chances = self.predict_proba(X)
        if np.isnan(chances).any():
            raise ValueError(f"The fit does not determine the class of every row. {self.result_.message}")
        return self.classes_[chances.argmax(axis=1)]


class MLERegressor(RegressorMixin, _Estimator):
    """A regressor by maximum likelihood, which predicts the model's `mean`.

    The arguments are those of `MLEClassifier`, and the default model is "normal".
    """

    def __sklearn_tags__(self) -> Any:
        tags, model = super().__sklearn_tags__(), self._model("normal")
        if len(model.data_arguments) == 1:
            tags.target_tags.positive_only = not np.all(
                in_support(model, dict.fromkeys(model.data_arguments, -np.ones(1)))
            )
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "MLERegressor":
        """`sample_weight` are frequencies."""
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=float, y_numeric=True)
        weights = None if sample_weight is None else _check_sample_weight(sample_weight, X, ensure_non_negative=True)
        if (model := self._model("normal")).labels:
            raise ValueError(f"`{model.name}` is a model of labels, not of numbers. Use MLEClassifier.")
        self._fit(model, X, y, weights)
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self._mean(X)
