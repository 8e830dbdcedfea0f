"""Many fits on Dask. Each group is brought to one worker, which runs an ordinary batch of those that it has."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd

from .._data.groups import find_groups
from .._data.roles import DataOptions
from .._data.rows import Recipe
from .._data.screening import NoRows
from .._data.table import is_dask
from .._execution.batch import Batch
from .._execution.fitted import Fitted
from .._execution.kept import KeptBatch, kept_batch
from .._execution.outcomes import Outcomes
from .._execution.reading import Job
from .._inference.covariances import Errors
from .._likelihood.elsewhere import traced_now
from .._wording import listing
from .partitions import Columns, columns_and_roles, declared_order, flat_names, is_categorical, repeatable, table_of
from .settling import settle
from .tasks import compute, on_each, opaque, task
from .workers import require_rows_alone

Parts = Callable[[Sequence[str]], list[Any]]  # the partitions, with these further columns
_PLACE = ["partition before the shuffle", "row before the shuffle"]


def _excused(_: Any) -> None:
    """A faulty row spoils only its own fit."""


def _numbered(frame: Any, by: list[Any], missing: str, partition_info: Any = None) -> pd.DataFrame:
    at = partition_info["number"] if partition_info else 0
    for name in by if missing == "raise" else ():
        if frame[name].isna().any():
            raise ValueError(f"In partition {at}: {listing([name])} is missing in row {frame[name].isna().argmax()}.")
    return frame.assign(**{_PLACE[0]: at, _PLACE[1]: np.arange(len(frame))})


@dataclass(frozen=True)
class _ByGroups:
    job: Job
    recipe: Recipe
    by: list[Any]

    def __call__(self, frame: pd.DataFrame) -> tuple[Batch, pd.Index] | None:
        roles, frame = self.recipe.roles, frame.sort_values(_PLACE).reset_index(drop=True).dropna(subset=self.by)
        if not len(frame):
            return None
        table = table_of(dict(frame.items()), roles.variables)
        try:
            source, keys, _ = self.job.read_groups(table, roles, self.by, self.recipe)
        except NoRows:  # their fits are all invalid
            return None, find_groups(table, self.by, "drop")[0]  # pyright: ignore[reportReturnType]
        require_rows_alone(self.recipe, table, source.problem.rows)
        return self.job.solve(source, {}), keys


@dataclass(frozen=True)
class _Stacked:
    job: Job
    shared: Any
    places: Sequence[tuple[str, Any]]  # of each block: the argument, and its key if that is a dict

    def __call__(self, part: Mapping[int, Any]) -> tuple[Batch, pd.Index] | None:
        given = {
            "data": {},
            **{
                name: dict(each) if isinstance(each, Mapping) else each for name, each in vars(self.job.options).items()
            },
        }
        for at, (name, key) in enumerate(self.places):
            given[name] = part[at] if key is None else {**given[name], key: part[at]}
        if not len(part[0]):
            return None
        data = given.pop("data")
        job = replace(self.job, options=DataOptions(**given))
        source, keys, starts = job.read(data, None, self.shared)
        if getattr(source, "stride", 0) and source.problem.recipe.codings:
            raise ValueError("On Dask, a formula cannot read stacked arrays. Pass a matrix, or a table with `by=`.")
        return job.solve(source, starts), keys


def _solved(part: Any, fit: Any) -> Any:
    batch, keys = fit(part) or (None, None)
    return batch and kept_batch(batch, []), keys


def _asked(part: Any, fit: Any, question: Any) -> Any:
    batch, _ = fit(part) or (None, None)
    return batch and question(batch)


class RemoteBatch(KeptBatch):
    """What needs the rows is answered by fitting again, where they are."""

    def __init__(
        self, first: KeptBatch, outcomes: Outcomes, parts: Parts, fit: Any, places: Sequence[np.ndarray]
    ) -> None:
        super().__init__(first.problem, outcomes, first.is_stacked)
        self._parts, self._fit, self._places = parts, fit, places

    def _each(
        self, question: Callable[[Batch], Sequence[np.ndarray]], fills: Sequence[Any], also: Sequence[str] = ()
    ) -> list[np.ndarray]:
        found = compute(on_each(_asked, self._parts(also), self._fit, opaque(question)))
        like, count = next(each for each in found if each is not None), len(self.outcomes.cause)
        wholes = [np.full((count, *own.shape[1:]), fill, own.dtype) for own, fill in zip(like, fills, strict=True)]
        for places, own in zip(self._places, found, strict=True):
            for whole, each in zip(wholes, own or (), strict=False):
                whole[places] = each
        return wholes

    def other_errors(self, asked: Errors) -> np.ndarray:
        given = asked.cluster if isinstance(asked.cluster, list | tuple) else [asked.cluster]
        names = [each for each in given if isinstance(each, str)]
        return self._each(lambda batch: [batch.errors(asked)], [np.nan], names)[0]

    def profile_intervals(self, entries: list[int], level: float) -> Any:
        return self._each(lambda batch: batch.profile_intervals(entries, level), [np.nan, 0])

    def single(self, at: int, facts: Any = None) -> Fitted:
        part, place = next(
            (part, np.flatnonzero(own == at))
            for part, own in zip(self._parts(()), self._places, strict=True)
            if at in own
        )
        lack = "needs this fit's rows, which stay on Dask. Select them, and call `fit`."

        def question(batch: Batch) -> Fitted:
            fitted = batch.single(int(place[0]))
            return fitted.detached(facts(fitted.problem), lack)

        if (found := compute([task(_asked, part, self._fit, opaque(question))])[0]) is None:
            raise ValueError("No row of this group can be used.")
        return found


def _grouped(job: Job, data: Any, by: Any) -> tuple[Parts, Any]:
    by = list(by) if isinstance(by, list | tuple) else [by]
    if not (isinstance(data, dd.DataFrame) and all(isinstance(name, str) for name in by)) or is_dask(vars(job.options)):
        raise ValueError("With `by` on Dask, `data` is a Dask DataFrame, and everything else names its columns.")
    columns, roles = columns_and_roles(job.model, data, job.options, by)
    if columns.others:
        raise ValueError(f"With `by` on Dask, {listing(columns.others)} must be a column of the frame.")
    recipe, _ = settle(job.model, columns, roles, job.options, _excused)

    def parts(also: Sequence[str]) -> list[Any]:
        columns.require(also)
        frame = data[flat_names([*roles.variables, *by, *also])]
        frame = frame.map_partitions(_numbered, by, job.options.missing, meta=_numbered(frame._meta, by, "drop"))
        with repeatable():
            return frame.shuffle(on=by, ignore_index=True).to_delayed()

    return parts, _ByGroups(job, recipe, by)


def _stacked(job: Job, data: Any, shared: Any) -> tuple[Parts, Any]:
    if isinstance(data, dd.DataFrame | dd.Series) or is_dask(shared):
        raise ValueError(
            "A Dask table needs `by=` to say which column forms the groups, and `shared` must be in memory."
        )
    places, arrays = [], {}
    for name, given in {"data": data, **vars(job.options)}.items():
        for key, each in given.items() if isinstance(given, Mapping) else [(None, given)]:
            if name == "data" or (hasattr(each, "shape") and each.ndim > 1 + (name == "predictors")):
                places.append((name, key))
                arrays[len(arrays)] = each
            elif isinstance(each, da.Array):
                raise ValueError(f"`{name}` is common to all fits, so it must be in memory. Call `.compute()` on it.")
    cleared: dict[str, Any] = {
        name: dict.fromkeys(own) | {key: each for key, each in own.items() if (name, key) not in places}
        if isinstance(own, Mapping)
        else None
        if (name, None) in places
        else own
        for name, own in vars(job.options).items()
    }
    return lambda _: Columns(None, arrays).parts(list(arrays)), _Stacked(
        replace(job, options=DataOptions(**cleared)), shared, places
    )


def fit_many_remote(job: Job, data: Any, by: Any, shared: Any) -> tuple[RemoteBatch, pd.Index]:
    if job.settings.device not in (None, "cpu", "gpu") or (by is not None and shared is not None):
        raise ValueError('On Dask, `device` is "cpu", "gpu" or None, and `shared` does not go with `by`.')
    job = replace(job, settings=replace(job.settings, progress=False))
    parts, fit = _stacked(job, data, shared) if by is None else _grouped(job, data, by)
    fit_key = opaque(fit)
    found = compute([task(_solved, part, fit_key) for part in parts(())])
    batches, owns = [batch for batch, _ in found if batch], [keys for _, keys in found if keys is not None]
    if not batches:
        raise ValueError("No row can be used.")
    first = batches[0]
    if any(
        (each.layout.entry_names, each.problem.recipe.labels) != (first.layout.entry_names, first.problem.recipe.labels)
        for each in batches
    ):
        raise ValueError("The chunks differ in the labels that they hold, or in whether a predictor is constant.")
    keys = owns[0].append(owns[1:])
    keys, order = (pd.RangeIndex(len(keys), name="fit"), np.arange(len(keys))) if by is None else _sorted(keys, data)
    places = np.split(np.argsort(order), np.cumsum([0 if own is None else len(own) for _, own in found])[:-1])
    outcomes = Outcomes.empty(len(keys), len(first.layout.entry_names))
    for (batch, _), own in zip(found, places, strict=True):
        if batch:
            outcomes.insert(own, batch.outcomes)
    outcomes.consolidate()
    recipe = replace(
        first.problem.recipe,
        dropped=sum(each.problem.recipe.dropped for each in batches)
        if by is not None
        else first.problem.recipe.dropped,
    )
    first.problem = traced_now(first.problem.replace(model=job.model, recipe=recipe, facts=None))
    return RemoteBatch(first, outcomes, parts, fit_key, places), keys


def _categories(part: Mapping[Any, Any], name: Any) -> pd.Index:
    return pd.Categorical(table_of(part, ())[name]).categories


def _sorted(keys: pd.Index, frame: Any) -> tuple[pd.Index, np.ndarray]:
    """Declared categories keep their order."""

    def ranks(level: pd.Index) -> Any:
        column = frame[level.name]
        if not is_categorical(column):
            return level
        found = compute(on_each(_categories, Columns(frame, {}).parts([level.name]), level.name))
        return pd.Index(declared_order(found).get_indexer(level))

    return keys.sort_values(return_indexer=True, key=ranks)  # pyright: ignore[reportReturnType]
