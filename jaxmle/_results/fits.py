"""The results of many fits."""

import functools
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from .._data.groups import find_groups, group_sources
from .._data.new_rows import read_new_rows
from .._data.stacks import rows_of
from .._data.table import Table, is_dask, is_table
from .._execution.kept import KeptBatch, kept_batch
from .._execution.packing import Grouped
from .._inference import prediction
from .._inference.covariances import Errors
from .._inference.hypotheses import adjusted
from .._inference.intervals import COLUMNS, wald_table
from .._model import Model
from .._saving.files import save_fits
from .._solver.outcome import HAS_MAXIMUM, STATUS_OF, STATUSES, Cause, count_statuses
from .._solver.tracking import End
from .._threads import numerics
from .._wording import counted, listing, printable, tallied
from .base import Frozen, chosen_entries, computing, read_only
from .fit import Fit
from .lazy import predict_lazily
from .messages import FitWarning, describe
from .pickled import by_cloudpickle
from .profiling import interval_frame
from .summary import Summary, role_facts


class Fits(Frozen):
    """One result for each key, as arrays along axis 0. Made by `jaxmle.fit_many`."""

    def __init__(self, batch: KeptBatch, keys: pd.Index) -> None:
        self._batch, self._keys, self._source, self._outcomes = batch, keys, batch.source, batch.outcomes
        self._problem, self._layout = batch.problem, batch.layout

    @property
    def model(self) -> Model:
        return self._problem.model

    @property
    def keys(self) -> np.ndarray:
        """The sorted groups (tuples, with several columns), or 0, 1, ..."""
        return read_only(self._keys.to_numpy())

    @property
    def names(self) -> list[str]:
        return self._layout.names

    @property
    def params(self) -> dict[str, Any]:
        """As `Fit.params`, with a leading axis of fits."""
        return self._layout.by_parameter(read_only(self._outcomes.values), lambda value: value)

    @property
    def se(self) -> dict[str, Any]:
        return self._layout.by_parameter(read_only(self._outcomes.errors), lambda value: np.nan)

    @property
    def loglik(self) -> np.ndarray:
        return read_only(self._outcomes.loglik)

    @property
    def nobs(self) -> np.ndarray:
        return read_only(self._outcomes.nobs)

    @functools.cached_property
    def status(self) -> np.ndarray:
        """A status of `Fit`, or "invalid_data" where `fit` would have refused the data."""
        return read_only(STATUS_OF[self._outcomes.cause])

    @property
    def converged(self) -> np.ndarray:
        return (STATUS_OF == "converged")[self._outcomes.cause]

    def counts(self) -> dict[str, int]:
        """How many fits have each status that occurs."""
        return count_statuses(self._outcomes.cause)

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._keys)

    def __contains__(self, key: Any) -> bool:
        return key in self._keys

    def _place(self, key: Any) -> int:
        place = self._keys.get_loc(key) if key in self._keys else None
        if not isinstance(place, int | np.integer):
            raise KeyError(f"There is no fit for {key!r}. The keys are {listing(self._keys[:50])}.")
        return int(place)

    def __getitem__(self, key: Any) -> Fit:
        """The whole `Fit` of one key, made on request. If its data are bad, this raises what `fit` would."""
        with computing():
            return Fit(self._batch.single(self._place(key), role_facts))

    def message(self, key: Any) -> str:
        """One fit's status in words."""
        at, outcomes = self._place(key), self._outcomes
        if outcomes.cause[at] == Cause.INVALID:
            if type(self._batch) is KeptBatch:
                return "Invalid data. A saved fit holds no rows, so it cannot show the cause."
            try:
                self[key]
            except ValueError as error:
                return f"Invalid data: {error}"
            return "Invalid data: the data have changed since the fit, so the cause can no longer be shown."
        concerned = [found.concerned[row] for fits, found in outcomes.judged for row in np.flatnonzero(fits == at)]
        entries = np.flatnonzero(concerned[0] if concerned else [])
        names = [self._layout.entry_names[entry] for entry in entries]
        return describe(
            outcomes.cause[at], outcomes.steps[at], names, outcomes.values[at, entries], self._batch.maxima(at)
        )

    def _index(self, names: list[str]) -> pd.MultiIndex:
        keys = self._keys
        levels, codes = (
            (keys.levels, keys.codes) if isinstance(keys, pd.MultiIndex) else ([keys], [np.arange(len(keys))])
        )
        return pd.MultiIndex(
            [*levels, names],
            [*(np.repeat(each, len(names)) for each in codes), np.tile(np.arange(len(names)), len(keys))],
            names=[*keys.names, "name"],
            verify_integrity=False,
        )

    @computing()
    def table(
        self, level: float = 0.95, cov: str | None = None, cluster: Any = None, *, adjust: bool = False
    ) -> pd.DataFrame:
        """`Fit.table` for every fit, indexed by key and flat name, with the `status` as a last column.

        Args:
            cov: As in `Fit.table`. Observed, sandwich and opg errors are computed for all the fits at once.
            cluster: A column of the table, or a list of two.
            adjust: Add `p_adjusted`: Benjamini and Hochberg's p-values, over the fits, for each name.
        """
        free, outcomes = self._layout.free_entries, self._outcomes
        values = np.where((STATUS_OF == "not_converged")[outcomes.cause][:, None], np.nan, outcomes.values[:, free])
        cells = wald_table(values, self._batch.errors(Errors(cov, cluster))[:, free], self._layout.bounds(), level)
        table = pd.DataFrame(cells.reshape(-1, len(COLUMNS)), self._index(self.names), pd.Index(COLUMNS), copy=False)
        if adjust:
            table.insert(4, "p_adjusted", adjusted(cells[..., COLUMNS.index("p_value")]).ravel())
        statuses = np.array([STATUSES.index(each) for each in STATUS_OF], np.int8)[outcomes.cause]
        return table.assign(status=pd.Categorical.from_codes(np.repeat(statuses, len(free)), pd.Index(STATUSES)))

    def profile_interval(self, names: Any = None, level: float = 0.95) -> pd.DataFrame:
        """`Fit.profile_interval` for every fit, indexed by key and flat name; NaN for one that has no maximum."""
        if callable(names):
            raise ValueError("A batch is profiled by name. For a function of the parameters, take `fits[key]`.")
        entries = chosen_entries(self._layout, names)
        with computing():
            values, kinds = self._batch.profile_intervals(entries, level)
        for kind, what in ((End.HIGHER, "found a higher maximum"), (End.FAILED, "could not be followed")):
            if len(fits := np.flatnonzero((kinds == kind).any(axis=(1, 2)) & HAS_MAXIMUM[self._outcomes.cause])):
                message = (
                    f"In {counted(len(fits), 'fit')} a profile {what}, and its end is NaN: {listing(self._keys[fits])}."
                )
                warnings.warn(message, FitWarning, stacklevel=2)
        return interval_frame(values, kinds, self._index([self._layout.entry_names[at] for at in entries]))

    @numerics()
    def summary(self) -> Summary:
        """One screen: the statuses, a key for each, and how the estimates vary over the fits that converged."""
        facts, nobs = role_facts(self._problem), self.nobs[np.isfinite(self.nobs)]
        if len(nobs):
            sizes = dict.fromkeys(f"{each:,.10g}" for each in (nobs.min(), nobs.max()))
            dropped = self._problem.recipe.dropped
            note = f" ({counted(dropped, 'row')} dropped for missing values)" if dropped else ""
            facts.append(("Observations", f"{' to '.join(sizes)} per fit{note}"))
        for status in (status for status in self.counts() if status != "converged"):
            keys = self._keys[np.flatnonzero(np.equal(STATUS_OF, status)[self._outcomes.cause])[:5]]
            facts.append((status, ", ".join(map(printable, keys)) + (", ..." if self.counts()[status] > 5 else "")))
        good, shown = self.converged, self._layout.free_entries[:20]
        cells = np.full((len(shown), 4), np.nan)
        for row, entry in enumerate(shown if good.any() else ()):
            cells[row] = (
                *np.quantile(self._outcomes.values[good, entry], [0.05, 0.5, 0.95]),
                np.median(self._outcomes.errors[good, entry]),
            )
        if len(shown) < len(self.names):
            facts.append(("Shown", f"the first {len(shown)} of {len(self.names):,} estimates; table() has all"))
        table = pd.DataFrame(cells, pd.Index(self.names[:20]), pd.Index(["5%", "median", "95%", "median se"]))
        advice = (
            "" if good.all() else " The figures below are of those that converged; message(key) explains the others."
        )
        return Summary(
            f"{counted(len(self), 'maximum-likelihood fit')} of {self.model.name}",
            tallied(self.counts()) + "." + advice,
            facts,
            table,
        )

    @numerics()
    def predict(
        self, new: Any = None, kind: str = "mean", *, q: Any = None, offset: Any = None, by: Any = None
    ) -> np.ndarray:
        """As `Fit.predict`, each row by its own fit; NaN for a fit with invalid data.

        With groups, `new` is a table that has their columns, or `by` gives each row's key. With stacked fits
        the result is (fits, rows): `new` is common to all, or a matrix with an axis of fits.
        """
        problem, source = self._problem, self._source
        wanted, recipe = prediction.target(problem.model, kind, q), problem.recipe

        def predicted(rows: Any, count: int, owner: np.ndarray) -> np.ndarray:
            places, owner = np.unique(owner if rows.positions is None else owner[rows.positions], return_inverse=True)
            values = prediction.predict(
                problem, wanted, rows, self._outcomes.points(self._layout, np.maximum(places, 0)), owner
            )
            values[((places < 0) | (self._outcomes.cause[places] == Cause.INVALID))[owner]] = np.nan
            return prediction.finished(values, wanted, recipe.labels, rows.positions, count)

        def read(new: Any, offset: Any) -> Any:
            return read_new_rows(problem.model, recipe, new, offset, wanted.parameters, wanted.data)

        if new is None and source is None:
            raise ValueError("These fits do not hold their rows, so `predict` needs new ones.")
        if is_dask(new):
            if self._batch.is_stacked or by is not None:
                raise ValueError("Rows on Dask are predicted by the fits of a table's groups, and need those columns.")
            kept = self._detached()
            return predict_lazily(
                lambda rows, own: kept.predict(rows, kind, q=q, offset=own),
                problem,
                wanted,
                new,
                offset,
                self._keys.names,
            )
        if isinstance(source, Grouped) and new is None:
            values = predicted(problem.rows, recipe.total, source.groups.places)
            return values.reshape(len(self), -1, *values.shape[1:]) if source.stride else values
        if not self._batch.is_stacked:
            rows, count = read(new, offset)
            return predicted(rows, count, self._owners(new, by))
        per_fit = new is None or (not is_table(new) and np.ndim(new) == 3)
        if per_fit and new is not None and len(new) != len(self):
            raise ValueError(f"There are {len(self):,} fits, but the new predictors have shape {np.shape(new)}.")
        common, pieces = None if per_fit else read(new, offset), []
        length = common[1] if common else recipe.total if new is None else np.shape(new)[1]
        for fits in np.array_split(np.arange(len(self)), min(len(self) * length // 500_000 + 1, len(self))):
            if common:
                kept = np.tile(np.arange(common[0].count), len(fits))
                rows = common[0].take(kept)
                rows = rows.replace(
                    positions=rows.positions + np.repeat(np.arange(len(fits)) * length, common[0].count)
                )
            elif new is None:
                rows = rows_of(problem.model, source.arrays, source.is_common, recipe, fits)  # pyright: ignore
            else:
                own = None if offset is None else np.broadcast_to(offset, (len(self), length))[fits].ravel()
                rows = read(np.asarray(new)[fits].reshape(len(fits) * length, -1), own)[0]
            pieces.append(predicted(rows, len(fits) * length, np.repeat(fits, length)))
        return np.concatenate(pieces).reshape(len(self), length, *pieces[0].shape[1:])

    def _owners(self, new: Any, by: Any) -> np.ndarray:
        table = Table(new if is_table(new) else None)
        sources = list(self._keys.names) if by is None else group_sources(by, table)
        if absent := [name for name in sources if name not in table]:
            raise ValueError(f"Each new row needs its group: add the column {listing(absent)}, or pass `by=`.")
        keys, places = find_groups(table, sources, self._problem.recipe.missing)
        known = self._keys.get_indexer(keys)
        if (known < 0).any():
            raise ValueError(
                f"There is no fit for {listing(keys[known < 0])}. The keys are {listing(self._keys[:50])}."
            )
        return np.append(known, -1)[places]

    def _detached(self) -> "Fits":
        return Fits(kept_batch(self._batch, role_facts(self._problem)), self._keys)

    @computing()
    def save(self, path: Any) -> None:
        """Write the table and all that predictions need, and no rows, to a file that `jaxmle.load` opens."""
        save_fits(path, self._detached()._batch, self._keys)

    @computing()
    def __reduce__(self) -> Any:
        return by_cloudpickle(Fits, self._detached()._batch, self._keys)

    def __repr__(self) -> str:
        return f"<{counted(len(self), 'fit')} of {self.model.name}: {tallied(self.counts())}>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
