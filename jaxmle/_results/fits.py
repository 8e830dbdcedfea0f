"""The results of many fits."""

import collections
import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .._data.groups import find_groups, group_sources
from .._data.new_rows import read_new_rows
from .._data.stacks import rows_of
from .._data.table import Table, is_table
from .._execution.outcomes import Outcomes
from .._execution.packing import Grouped, Source
from .._execution.settings import Settings
from .._execution.single import solve
from .._inference import prediction
from .._inference.intervals import COLUMNS, wald_table
from .._model import Model
from .._solver.outcome import STATUS_OF, STATUSES, Cause
from .._threads import numerics, serial_blas
from .._wording import counted, listing, printable
from .fit import Fit, Frozen, read_only
from .messages import describe
from .summary import Summary, role_facts


class Fits(Frozen):
    """One result for each key, as arrays along axis 0. Made by `jaxmle.fit_many`."""

    def __init__(
        self, source: Source, keys: pd.Index, outcomes: Outcomes, settings: Settings, given: np.ndarray, data: Any
    ) -> None:
        self._source, self._keys, self._outcomes = source, keys, outcomes
        self._problem, self._layout = source.problem, source.problem.layout
        self._settings, self._given, self._data = replace(settings, device="cpu"), given, data
        outcomes.errors[:, np.setdiff1d(np.arange(outcomes.errors.shape[1]), self._layout.free_entries)] = np.nan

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
        found = collections.Counter[str]()
        for status, count in zip(STATUS_OF, np.bincount(self._outcomes.cause), strict=False):
            found[status] += int(count)
        return {status: found[status] for status in STATUSES if found[status]}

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
        at = self._place(key)
        given, settings = self._given if self._given.ndim == 1 else self._given[at], self._settings
        with numerics(), serial_blas():
            if self._outcomes.cause[at] == Cause.MAXIMUM and self._settings.optimizer is None:
                given = self._outcomes.points(self._layout, np.array([at]))[0][0]
                settings = replace(settings, starts=None)
            solved = solve(self._source.single(at), settings, given)._replace(maxima=self._maxima(at))
            if self._outcomes.cause[at] == Cause.MAXIMUM:
                solved.verdict.summit.steps[:] = self._outcomes.steps[at]
            rows, total = solved.problem.rows, solved.problem.recipe.total
            own = solved.problem.replace(rows=rows.replace(positions=None)) if total == rows.count else solved.problem
            return Fit(solved._replace(problem=own), self._data)

    def _maxima(self, at: int) -> int:
        return 1 if self._outcomes.maxima is None else int(self._outcomes.maxima[at])

    def message(self, key: Any) -> str:
        """One fit's status in words."""
        at, outcomes = self._place(key), self._outcomes
        if outcomes.cause[at] == Cause.INVALID:
            try:
                self[key]
            except ValueError as error:
                return f"Invalid data: {error}"
            return "Invalid data: the data have changed since the fit, so the cause can no longer be shown."
        concerned = [found.concerned[row] for fits, found in outcomes.judged for row in np.flatnonzero(fits == at)]
        entries = np.flatnonzero(concerned[0] if concerned else [])
        names = [self._layout.entry_names[entry] for entry in entries]
        return describe(outcomes.cause[at], outcomes.steps[at], names, outcomes.values[at, entries], self._maxima(at))

    @numerics()
    def table(self, level: float = 0.95) -> pd.DataFrame:
        """`Fit.table` for every fit, indexed by key and flat name, with the `status` as a last column."""
        keys, free, outcomes = self._keys, self._layout.free_entries, self._outcomes
        values = np.where((STATUS_OF == "not_converged")[outcomes.cause][:, None], np.nan, outcomes.values[:, free])
        cells = wald_table(values, outcomes.errors[:, free], self._layout.bounds(), level)
        several = isinstance(keys, pd.MultiIndex)
        levels, codes = (keys.levels, keys.codes) if several else ([keys], [np.arange(len(keys))])
        index = pd.MultiIndex(
            [*levels, self.names],
            [*(np.repeat(each, len(free)) for each in codes), np.tile(np.arange(len(free)), len(keys))],
            names=[*keys.names, "name"],
            verify_integrity=False,
        )
        table = pd.DataFrame(cells.reshape(-1, len(COLUMNS)), index, pd.Index(COLUMNS), copy=False)
        statuses = np.array([STATUSES.index(each) for each in STATUS_OF], np.int8)[outcomes.cause]
        return table.assign(status=pd.Categorical.from_codes(np.repeat(statuses, len(free)), pd.Index(STATUSES)))

    def _tally(self) -> str:
        return ", ".join(f"{count:,} {status}" for status, count in self.counts().items())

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
            self._tally() + "." + advice,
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

        if isinstance(source, Grouped) and new is None:
            values = predicted(problem.rows, recipe.total, source.groups.places)
            return values.reshape(len(self), -1, *values.shape[1:]) if source.stride else values
        if isinstance(source, Grouped) and not source.stride:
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

    def __repr__(self) -> str:
        return f"<{counted(len(self), 'fit')} of {self.model.name}: {self._tally()}>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
