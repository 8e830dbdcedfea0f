"""The user's Dask collections, as aligned partitions of named columns."""

import dataclasses
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import scipy.sparse
from dask.utils import get_default_shuffle_method

from .._data.roles import DataOptions, Roles, assign_roles
from .._data.table import Table, is_dask
from .._model import Model
from .._wording import listing, unknown
from .tasks import task


def flat_names(names: Collection[Any]) -> list[Any]:
    """A tuple of names stands for a matrix of those columns."""
    return list(dict.fromkeys(each for name in names for each in (name if isinstance(name, tuple) else [name])))


def repeatable() -> Any:
    """Settings under which every choice of columns gives the same rows, in the same partitions and order."""
    settings: dict[str, Any] = {"optimization.tune.active": False}  # tuning merges partitions
    if get_default_shuffle_method() == "disk":
        settings["dataframe.shuffle.method"] = "tasks"
    return dask.config.set(settings)  # pyright: ignore[reportPrivateImportUsage]


def is_categorical(column: Any) -> bool:
    return str(column.dtype).startswith(("category", "dictionary"))


def declared_order(categories: Sequence[pd.Index]) -> pd.Index:
    """From each partition's. Those that `astype("category")` found there, in order, are sorted together."""
    levels = categories[0].append(list(categories[1:])).unique()
    return levels.sort_values() if all(each.is_monotonic_increasing for each in categories) else levels


def table_of(part: Mapping[Any, Any], names: Collection[Any]) -> Table:
    table = Table(part)
    for name in (name for name in names if isinstance(name, tuple)):
        table.source(name, "matrix")
    return table


def named(frame: Any, names: list[Any], *blocks: Any) -> dict[Any, Any]:
    return ({} if frame is None else dict(frame.items())) | dict(zip(names, blocks, strict=True))


@dataclasses.dataclass(frozen=True)
class Columns:
    """Those of one Dask `frame`, if there is one, and `others` by name."""

    frame: Any
    others: Mapping[Any, Any]

    def __getitem__(self, name: Any) -> Any:
        return self.others[name] if not isinstance(name, list) and name in self.others else self.frame[name]

    def require(self, names: Collection[Any]) -> None:
        known = [*self.others, *(() if self.frame is None else self.frame.columns)]
        for name in (name for name in names if name not in known):
            raise unknown("column", name, known)

    def aligned(self) -> dict[Any, Any]:
        arrays: list[Any] = [each for each in self.others.values() if isinstance(each, da.Array)]
        known = self.frame is None and all(not math.isnan(each.shape[0]) for each in arrays) and arrays
        known = known and not any(isinstance(each, dd.DataFrame | dd.Series) for each in self.others.values())
        found = {}
        for name, each in self.others.items():
            if scipy.sparse.issparse(each):
                raise ValueError(f"{listing([name])} is a sparse matrix in memory, but the other rows are in Dask.")
            if known:
                chunks = max(arrays, key=lambda array: array.nbytes).chunks[0]
                if len(each) != sum(chunks):
                    raise ValueError(f"{listing([name])} has {len(each):,} rows, but other data have {sum(chunks):,}.")
                each = (each if is_dask(each) else da.from_array(np.asarray(each))).rechunk({0: chunks})  # pyright: ignore
            elif not is_dask(each):
                raise ValueError(f"{listing([name])} is in memory, but the other rows are in Dask. Make it a column.")
            found[name] = each.rechunk(dict.fromkeys(range(1, each.ndim), -1)) if isinstance(each, da.Array) else each  # pyright: ignore
        return found

    def parts(self, names: Collection[Any]) -> list[Any]:
        """For each partition, a dict of these columns."""
        names, others = flat_names(names), self.aligned()
        own = [name for name in names if name in others]
        with repeatable():
            blocks = {name: _delayed(others[name]) for name in own}
            in_frame = [name for name in names if name not in others]
            frames = _delayed(self.frame[in_frame]) if in_frame else None
        counts = {len(each) for each in (*blocks.values(), *([frames] if frames else []))}
        if len(counts) > 1:
            raise ValueError(
                f"{listing(own)} and the other data have different numbers of partitions: {sorted(counts)}."
            )
        return [
            task(named, frames and frames[at], own, *(each[at] for each in blocks.values()))
            for at in range(counts.pop())
        ]


def _delayed(collection: Any) -> list[Any]:
    found = collection.to_delayed()
    found = list(found.ravel() if isinstance(found, np.ndarray) else found)
    if any(isinstance(key, tuple) and str(key[0]).startswith("zpartd-") for key in found[0].dask):
        raise ValueError(
            "These data were shuffled on disk, which orders their rows differently each time they are read. Pass the "
            'frame and its columns rather than `.values`, leave out shuffle_method="disk", or call `.persist()` first.'
        )
    return found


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
