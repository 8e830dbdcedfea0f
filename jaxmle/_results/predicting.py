"""The methods of `Fit` that speak of rows: predictions, draws, residuals and random effects."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from .._data.new_rows import read_new_groups, read_new_rows
from .._data.rows import Rows
from .._data.table import is_dask
from .._execution.fitted import Fitted
from .._inference import bands, prediction, simulation
from .._inference.covariances import Errors
from .._likelihood.elsewhere import with_new_groups
from .._likelihood.problem import Problem
from .._models.composing import response_of
from .._models.random_effects import EFFECT
from .._wording import listing
from .base import computing, generator
from .lazy import predict_lazily

MAX_SIMULATED = 1_000_000_000


class Predicting:
    _fitted: Fitted

    def _rows_for(self, wanted: Sequence[prediction.Target], new: Any, offset: Any) -> tuple[Rows, int]:
        """The rows that can be predicted, and how many there are in all."""
        problem = self._fitted.problem
        if new is not None:
            parameters, data = (
                [name for each in wanted for name in getattr(each, field)] for field in ("parameters", "data")
            )
            return read_new_rows(problem.model, problem.recipe, new, offset, parameters, data)
        if offset is not None:
            raise ValueError("An `offset` goes with new rows: pass them too.")
        self._fitted.require_held("Without new rows, this")
        self._fitted.require_unchanged()
        return problem.rows, problem.recipe.total

    def _groups_for(self, wanted: prediction.Target, new: Any, offset: Any) -> tuple[Problem, int]:
        """The same as a problem, which knows their groups if the model has any."""
        problem = self._fitted.problem
        if problem.model.grouping is None:
            rows, count = self._rows_for([wanted], new, offset)
            return problem.replace(rows=rows), count
        rows, count = self._rows_for([wanted._replace(parameters=list(problem.model.spaces))], new, offset)
        if new is None:
            return problem, count
        rows, keys = read_new_groups(problem.recipe, new, rows)
        return with_new_groups(problem, rows, keys), count

    @property
    def _keys(self) -> pd.Index:
        return getattr(self._fitted.problem, "keys", self._fitted.problem.recipe.keys)

    def _with_effects(self, rows: Rows, new: Any) -> Rows:
        """With the effect of each row's group; 0 for a group that the fit never saw."""
        problem, effects, known = self._fitted.problem, self._fitted.effects[:, 0], self._keys
        if new is None:
            return self._fitted.by_rows("This").rows
        own, keys = read_new_groups(problem.recipe, new, rows)
        places, levels = (known.get_indexer(keys), zip(keys.to_frame().dtypes, known.to_frame().dtypes, strict=True))
        if any((a.kind in "iuf") != (b.kind in "iuf") for a, b in levels):
            raise ValueError(
                f"{listing(keys.names)} holds numbers in one of the fit and the new rows, and text in the other."
            )
        return rows.replace(data={**rows.data, EFFECT: np.append(effects, 0.0)[places][own.groups]})

    @computing()
    def random_effects(self) -> pd.DataFrame:
        """Of a `random_intercept` model, by group: its likeliest `effect` on the link scale, and the `sd` around that.

        The `sd` is that given the estimates, whose own errors it leaves out.
        """
        fitted, problem = self._fitted, self._fitted.problem
        if not (problem.model.grouping and problem.model.grouping.rows):
            raise ValueError(f"`{problem.model.name}` has no random effects. Fit a `jaxmle.random_intercept` model.")
        fitted.require_maximum("A random effect")
        return pd.DataFrame(fitted.effects[:, :2] * fitted.effects[:, 2:], self._keys, pd.Index(["effect", "sd"]))

    @computing()
    def predict(
        self,
        new: Any = None,
        kind: str = "mean",
        *,
        q: Any = None,
        offset: Any = None,
        interval: str | None = None,
        level: float = 0.95,
        cov: str | None = None,
        cluster: Any = None,
        lags: int | None = None,
        effects: bool | str = True,
    ) -> Any:
        """A prediction for each row; NaN where the fit does not determine it.

        Args:
            new: A table or a matrix like the fit's, or {parameter: matrix}. By default, the fit's own rows.
            kind: "mean" (for a binary model, the probability of success), "label" (the likeliest),
                "quantile", or the name of a parameter.
            q: The probability below the quantile. A list of them adds a last axis to the result.
            offset: As in `fit`. Needed if the fit had one, unless `new` has a column of the same name.
            interval: "confidence" for the prediction itself, or "prediction" for a new response. It has this
                `level`, and errors as in `Fit.cov`.
            effects: With a random intercept: True adds each group's effect, which is 0 for a new group; False
                leaves it out; "average" averages the prediction over the effects that groups may have.

        Returns:
            An array. With `interval`, a frame by row with `estimate`, its `se`, `lower` and `upper`. For rows on
            Dask, a lazy collection of the same.
        """
        fitted, errors = self._fitted, Errors(cov, cluster, lags)
        problem, grouping = fitted.without_effects("A prediction"), fitted.problem.model.grouping
        if (
            problem.model.grouping is not None
            and kind == "mean"
            and kind not in problem.model.spaces
            and problem.model.mean
        ):
            if interval is not None:
                raise ValueError(f"The mean of `{problem.model.name}` takes whole groups, so it has no interval.")
            own, count = self._groups_for(prediction.target_of(problem.model, problem.model.mean), new, offset)
            values = prediction.at_limits(lambda point: own.evaluate(problem.model.mean, point[0], True), fitted.points)  # pyright: ignore
            return prediction.in_places(values, own.rows.positions, count)
        wanted = prediction.target(problem.model, kind, q, effects)
        with_effects = effects is True and EFFECT in wanted.data
        if grouping and (interval == "prediction" or (interval and with_effects)):
            raise ValueError(
                'With groups, only interval="confidence" is given, and with a random intercept only for '
                'effects=False or "average": an interval leaves out how uncertain the effects are.'
            )
        if interval is None and any(each is not None for each in errors):
            raise ValueError('`cov`, `cluster` and `lags` go with an interval, such as interval="confidence".')
        if interval not in (None, "confidence", "prediction") or (interval and wanted.as_labels):
            raise ValueError('`interval` must be "confidence" or "prediction", and labels have neither.')
        if is_dask(new) or (new is None and hasattr(problem, "columns")):
            return self._lazily(
                wanted, new, offset, errors, kind=kind, q=q, interval=interval, level=level, effects=effects
            )
        of_response = [bands.level_target(problem.model)] if interval == "prediction" else []
        rows, count = self._rows_for([wanted, *of_response], new, offset)
        rows = self._with_effects(rows, new) if with_effects else rows
        if interval is None:
            values = prediction.predict(problem, wanted, rows, fitted.points)
            return prediction.finished(values, wanted, problem.recipe.labels, rows.positions, count)
        fitted.require_maximum("An interval")
        uncertainty = fitted.uncertainty(errors)
        band = bands.confidence_band(problem, wanted, kind, rows, fitted.points, uncertainty, level).reshape(
            rows.count, -1, 4
        )
        if of_response:
            band[..., 2:] = bands.prediction_band(problem, rows, fitted.points[0], uncertainty, level)[:, None]
        band = prediction.in_places(band, rows.positions, count)
        outcomes = prediction.outcome_names(problem, kind, q, band.shape[1])
        index = new.index if isinstance(new, pd.DataFrame) else pd.RangeIndex(count)
        if len(outcomes) > 1:
            index = pd.MultiIndex.from_product(
                [index.to_flat_index(), outcomes], names=[index.name or "row", "outcome"]
            )
        return pd.DataFrame(band.reshape(-1, 4), index, pd.Index(["estimate", "se", "lower", "upper"]))

    def _lazily(self, wanted: prediction.Target, new: Any, offset: Any, errors: Errors, **options: Any) -> Any:
        fitted, bands = self._fitted, options["interval"] is not None
        kept: Any = self._detached()  # pyright: ignore[reportAttributeAccessIssue]
        if bands and (mixing := fitted.mixing(errors)) is not None:
            kept._fitted.kept, options["cov"] = {**kept._fitted.kept, "sandwich": mixing}, "sandwich"

        def predict(rows: Any, offset: Any) -> Any:
            return kept.predict(rows, offset=offset, **options)

        return predict_lazily(predict, fitted.without_effects("A prediction"), wanted, new, offset, bands=bands)

    @computing()
    def simulate(self, draws: int | None = None, new: Any = None, *, seed: int = 0, offset: Any = None) -> np.ndarray:
        """Responses drawn from the fitted model, one for each row; uncensored if the model censors.

        With a random intercept, every group gets a new effect in each draw.

        Args:
            draws: How many data sets, along a new first axis, as `fit_many` takes them.
            new: Other rows, with their `offset`, as in `predict`.
        """
        problem, fitted, random = self._fitted.without_effects("Simulating"), self._fitted, generator(seed)
        fitted.require_maximum("Simulating")
        wanted = simulation.sampler_target(problem.model)
        own, count = self._groups_for(wanted, new, offset)
        rows = own.rows
        if draws is not None and not (isinstance(draws, int | np.integer) and 0 < draws * count <= MAX_SIMULATED):
            raise ValueError(
                f"`draws` must be a positive whole number, for at most {MAX_SIMULATED:,} responses in all. "
                "Other rows go in `new=`."
            )
        values = simulation.Simulator(own, rows, fitted.solved.point).draw(random, draws or 1)
        if fitted.estimates.flat.any() and problem.model.grouping is None:
            values[:, simulation.undetermined(problem, wanted, rows, fitted.points)] = np.nan
        values = np.moveaxis(prediction.in_places(np.moveaxis(values, 0, 1), rows.positions, count), 1, 0)
        values = values if problem.recipe.labels is None else prediction.labelled(values, problem.recipe.labels)
        return values[0] if draws is None else values

    @computing()
    def residuals(self, kind: str = "quantile", *, seed: int = 0) -> np.ndarray:
        """One for each row of the data; NaN for a row that was left out. Random effects count as known.

        Args:
            kind: "quantile" residuals are standard normal if the model is right. Where the response is a count,
                a label or censored, they are randomized with `seed`. "response" gives the response less its mean.
        """
        fitted = self._fitted
        fitted.require_rows("A residual")
        fitted.require_maximum("A residual")
        problem = fitted.by_rows("A residual")
        if kind == "quantile":
            values = simulation.quantile_residuals(problem, fitted.solved.point, generator(seed))
        elif kind != "response":
            raise ValueError(f'`kind` must be "quantile" or "response", not {kind!r}.')
        elif simulation.latent_model(problem.model) is not problem.model or problem.model.labels in (
            "ordered",
            "unordered",
        ):
            raise ValueError(f'The response of `{problem.model.name}` is not a known number. Use kind="quantile".')
        else:
            mean = prediction.predict(problem, prediction.target(problem.model, "mean"), problem.rows, fitted.points)
            values = problem.rows.data[response_of(problem.model)] - mean
        return prediction.in_places(values, problem.rows.positions, problem.recipe.total)
