"""The user's Dask collections, as aligned partitions of named columns."""

import dataclasses
import math
from collections.abc import Collection, Mapping
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd

from .._data.roles import DataOptions, Roles, assign_roles
from .._data.table import Table, is_dask
from .._model import Model
from .._wording import listing
from .tasks import task


def flat_names(names: Collection[Any]) -> list[Any]:
    """A tuple of names stands for a matrix of those columns."""
    return list(dict.fromkeys(each for name in names for each in (name if isinstance(name, tuple) else [name])))


def table_of(part: Mapping[Any, Any], names: Collection[Any]) -> Table:
    table = Table(part)
    for name in (name for name in names if isinstance(name, tuple)):
        table.source(name, "matrix")
    return table


def _named(frame: Any, names: list[Any], *blocks: Any) -> dict[Any, Any]:
    return ({} if frame is None else dict(frame.items())) | dict(zip(names, blocks, strict=True))


@dataclasses.dataclass(frozen=True)
class Columns:
    """Those of one Dask `frame`, if there is one, and `others` by name."""

    frame: Any
    others: Mapping[Any, Any]

    def __getitem__(self, name: Any) -> Any:
        return self.others[name] if not isinstance(name, list) and name in self.others else self.frame[name]

    def aligned(self) -> dict[Any, Any]:
        arrays: list[Any] = [each for each in self.others.values() if isinstance(each, da.Array)]
        known = self.frame is None and all(not math.isnan(each.shape[0]) for each in arrays) and arrays
        known = known and not any(isinstance(each, dd.DataFrame | dd.Series) for each in self.others.values())
        found = {}
        for name, each in self.others.items():
            if known:
                chunks = max(arrays, key=lambda array: array.nbytes).chunks[0]
                if len(each) != sum(chunks):
                    raise ValueError(f"{listing([name])} has {len(each):,} rows, but other data have {sum(chunks):,}.")
                each = (each if is_dask(each) else da.from_array(np.asarray(each))).rechunk({0: chunks})  # pyright: ignore
            elif not is_dask(each):
                raise ValueError(f"{listing([name])} is in memory, but the other rows are in Dask. Make it a column.")
            found[name] = each.rechunk(dict.fromkeys(range(1, each.ndim), -1)) if isinstance(each, da.Array) else each
        return found

    def parts(self, names: Collection[Any]) -> list[Any]:
        """For each partition, a dict of these columns."""
        names, others = flat_names(names), self.aligned()
        own = [name for name in names if name in others]
        # Tuning would merge partitions, and differently for each choice of columns.
        with dask.config.set({"optimization.tune.active": False}):  # pyright: ignore[reportPrivateImportUsage]
            blocks = {name: _delayed(others[name]) for name in own}
            in_frame = [name for name in names if name not in others]
            frames = self.frame[in_frame].to_delayed() if in_frame else None
        counts = {len(each) for each in (*blocks.values(), *([frames] if frames else []))}
        if len(counts) > 1:
            raise ValueError(
                f"{listing(own)} and the other data have different numbers of partitions: {sorted(counts)}."
            )
        return [
            task(_named, frames and frames[at], own, *(each[at] for each in blocks.values()))
            for at in range(counts.pop())
        ]


def _delayed(collection: Any) -> list[Any]:
    found = collection.to_delayed()
    return list(found.ravel() if isinstance(found, np.ndarray) else found)


def columns_and_roles(
    model: Model, data: Any, options: DataOptions, reserved: Collection[Any] = ()
) -> tuple[Columns, Roles]:
    """Roles are given out on empty stand-ins."""
    originals, others = {}, {}

    def emptied(given: Any) -> Any:
        if isinstance(given, Mapping):
            return {name: emptied(each) for name, each in given.items()}
        if isinstance(given, dd.DataFrame | dd.Series):
            empty = given._meta.copy()
        elif isinstance(given, pd.DataFrame | pd.Series):
            empty = given.iloc[:0]
        elif hasattr(given, "shape") and np.ndim(given):
            empty = np.empty((0, *given.shape[1:]))
        else:
            return given
        originals[id(empty)] = given, empty
        return empty

    def noted(values: Any, name: Any) -> np.ndarray:
        if id(values) in originals or frame is None or name not in frame.columns:
            others[name] = originals.get(id(values), [values])[0]
        return np.empty((0, *np.shape(values)[1:]))

    frame, empty = data if isinstance(data, dd.DataFrame) else None, emptied(data)
    table = Table(empty if frame is not None or isinstance(data, Mapping) else None, convert=noted)
    roles = assign_roles(model, empty, DataOptions(**emptied(vars(options))), table, reserved)
    for name in (*roles.variables, *reserved):
        table[name]
    return Columns(frame, others), roles
