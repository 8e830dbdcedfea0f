"""A function of each partition of new rows, as a lazy Dask collection."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd

from .._data.screening import NoRows
from .._data.table import is_dask
from .partitions import Columns, named
from .tasks import on_each, opaque, run

_NEW, _OFFSET = "the new rows", "the offset of "


def _apply(part: Mapping[Any, Any], job: Any) -> Any:
    function, meta, as_frame = job
    first = next(iter(part.values()))
    if not len(first):
        return meta
    offsets = {name[len(_OFFSET) :]: each for name, each in part.items() if str(name).startswith(_OFFSET)}
    try:
        found = function(part.get(_NEW, part), offsets.get("", offsets or None))
    except NoRows:  # each of them has a missing value
        found = np.full((len(first), *meta.shape[1:]), np.nan)
    if not as_frame:
        return found.astype(meta.dtype)
    index = next((each.index for each in part.values() if hasattr(each, "iloc")), None)
    if isinstance(found, pd.DataFrame):
        found = found.reset_index(level="outcome") if "outcome" in meta else found
        return found if index is None else found.set_axis(index.repeat(len(found) // len(index)))
    return pd.Series(found, index, meta.dtype) if found.ndim == 1 else pd.DataFrame(found, index, meta.columns)


def _apply_beside(*given: Any, names: list[Any], partition_info: Any = None) -> Any:
    """`given` are the blocks of these `names`, then the frame's if there is one, then the job."""
    part = named(given[-2] if len(given) > len(names) + 1 else None, names, *given[: len(names)])
    return run(partition_info and f"partition {partition_info['number']}", _apply, part, given[-1])


def lazily(function: Callable[[Any, Any], Any], new: Any, offset: Any, wanted: Any, meta: Any) -> Any:
    """`function` takes rows and their offset, and gives the like of `meta`. `wanted` are the columns to read."""
    offsets = offset if isinstance(offset, Mapping) else {} if offset is None else {"": offset}
    if isinstance(new, Columns):
        frame, others = new.frame, dict(new.others)
    else:
        frame = new if isinstance(new, dd.DataFrame) else None
        others = dict(new) if isinstance(new, Mapping) else {} if frame is not None else {_NEW: new}
    columns = Columns(frame, others)
    others |= {_OFFSET + name: columns[each] if isinstance(each, str) else each for name, each in offsets.items()}
    in_frame = [] if frame is None else [name for name in frame.columns if wanted is None or name in wanted]
    names = [*(in_frame or ([] if frame is None else frame.columns[:1])), *others]
    lazy: list[Any] = [each for each in (frame, *others.values()) if is_dask(each)]
    as_frame = isinstance(meta, pd.DataFrame) or not isinstance(lazy[0], da.Array)
    if as_frame and isinstance(meta, np.ndarray):
        meta = pd.Series(meta) if meta.ndim == 1 else pd.DataFrame(meta.reshape(0, math.prod(meta.shape[1:])))
    if as_frame and not isinstance(lazy[0], da.Array):
        meta = meta.set_axis(lazy[0]._meta.index)
    job, parts = opaque((function, meta, as_frame)), columns.parts(names)
    if not any(isinstance(each, da.Array) for each in lazy):  # so that Dask knows that the rows line up with the user's
        own = None if frame is None else frame[[name for name in names if name not in others]]
        given = [*others.values(), *([] if own is None else [own])]
        return dd.map_partitions(_apply_beside, *given, job, names=[*others], meta=meta, enforce_metadata=False)
    found = on_each(_apply, parts, job)
    if as_frame:
        return dd.from_delayed(
            found, meta, None if isinstance(lazy[0], da.Array) else lazy[0].divisions, verify_meta=False
        )
    sizes = columns.aligned()[next(name for name, each in others.items() if each is lazy[0])].chunks[0]
    return da.concatenate(
        [da.from_delayed(each, (size, *meta.shape[1:]), meta.dtype) for each, size in zip(found, sizes, strict=True)]
    )
