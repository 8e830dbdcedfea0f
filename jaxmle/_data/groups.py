"""The groups of a table: those that each get a fit, and those whose rows depend on each other."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from .._wording import listing
from .faults import Fault, non_finite, refuse
from .table import Table, column_names, is_frame


def group_sources(by: Any, table: Table) -> list[Any]:
    """`by` is a column, a list of columns, or a label for each row."""
    named = isinstance(by, list | tuple) and 0 < len(by) <= len(table.names) and any(each in table.names for each in by)
    return [table.source(each, "by") for each in (by if named else [by])]


def find_groups(table: Table, sources: list[Any], missing: str) -> tuple[pd.Index, np.ndarray]:
    """The sorted keys, and each row's place among them: -1 for a row that is dropped."""
    codes, levels = [], []
    for name in sources:
        column = table[name]
        if column.ndim != 1:
            raise ValueError(f"{listing([name])} has shape {column.shape}, but `by` takes one label per row.")
        for fault in non_finite(column, name):
            if fault.values is not None or missing != "drop":
                refuse(fault)
        code, level = _factorized(column)
        codes.append(code)
        levels.append(pd.Index(np.asarray(level), name=name))
    if len(sources) == 1:
        return levels[0], codes[0]
    known = np.min(codes, axis=0) >= 0
    joint = np.zeros(known.sum(), np.intp)
    for code, level in zip(codes, levels, strict=True):
        joint = pd.factorize(joint * len(level) + code[known], sort=True)[0]
    places, example = np.full(known.size, -1), np.zeros(joint.max(initial=-1) + 1, np.intp)
    places[known], example[joint] = joint, np.flatnonzero(known)
    return pd.MultiIndex(levels, [code[example] for code in codes], names=sources), places


def one_group(count: int) -> tuple[pd.Index, np.ndarray]:
    return pd.RangeIndex(1, name="group"), np.zeros(count, np.int16)


def places_in_order(column: Any, name: Any) -> np.ndarray:
    """Numbers that sort as the column's values do."""
    if not isinstance(column, pd.Categorical):
        if column.ndim != 1:
            raise ValueError(f"{listing([name])} has shape {column.shape}, but `order` takes one value per row.")
        return column
    levels = column.categories
    if levels.inferred_type != "string" or column.ordered or not levels.is_monotonic_increasing:
        return column.codes
    dates = pd.to_datetime(levels, format="ISO8601", errors="coerce", utc=True)
    if dates.hasnans:
        raise ValueError(
            f"The order of the text in {listing([name])} is unknown. Convert it to numbers or dates, or declare it "
            "with pd.Categorical(values, [first, ..., last], ordered=True)."
        )
    return np.asarray(dates.tz_localize(None))[column.codes]


def cluster_codes(table: Table, cluster: Any, total: int, positions: np.ndarray | None) -> list[np.ndarray]:
    """For each way of clustering, the cluster of each row at the `positions` among the table's `total`."""
    if is_frame(cluster):
        cluster = [cluster[name] for name in column_names(cluster)]
    elif isinstance(cluster, np.ndarray) and cluster.ndim == 2:
        cluster = list(cluster.T)
    several = isinstance(cluster, list | tuple) and len(cluster) < max(total, 1) and len(cluster) > 0
    several = several and all(isinstance(each, str) or np.ndim(each) for each in cluster) and len(cluster) <= 3
    ways = []
    for given in cluster if several else [cluster]:
        name = table.source(given, "cluster")
        if table[name].shape != (total,):
            raise ValueError(
                f"`cluster` takes one label for each of the {total:,} rows, but it has shape {table[name].shape}."
            )
        ways.append(_factorized(cluster_labels(table, name, positions))[0])
        require_clusters([name], ways[-1].max() + 1.0)
    if len(ways) > 2:
        raise ValueError("`cluster` takes one or two columns.")
    return ways


def cluster_labels(table: Table, name: Any, positions: np.ndarray | None) -> Any:
    column = table[name] if positions is None else table[name][positions]
    for fault in non_finite(column, name):
        row = fault.rows[0] if positions is None else positions[fault.rows[0]]
        raise ValueError(f"{listing([name])} gives no cluster for row {row}. Give every row that is used a label.")
    return column


def require_clusters(names: list[Any], count: float) -> None:
    if count < 2:
        raise ValueError(f"{listing(names)} has only one cluster. Clustered errors need many; 30 or more is usual.")


def _factorized(column: Any) -> tuple[np.ndarray, Any]:
    """As narrow as the codes can be: a table of millions of rows is sorted and indexed by them."""
    if isinstance(column, pd.Categorical):
        codes, levels = column.codes, column.categories
    elif column.dtype.kind == "i" and len(column) and int(high := column.max()) - int(low := column.min()) < 1 << 15:
        codes, levels = (
            np.subtract(column, low, out=np.empty(len(column), np.int16)),
            np.arange(int(low), int(high) + 1),
        )
    else:
        return pd.factorize(column, sort=True)
    used = np.zeros(len(levels) + 1, bool)
    used[codes] = True
    if used[:-1].all():
        return codes, levels
    return np.append(np.cumsum(used[:-1]) - 1, -1).astype(codes.dtype)[codes], levels[used[:-1]]


@dataclass(frozen=True)
class Groups:
    """Group g has the rows `order[starts[g]:][:sizes[g]]`. One with a fault has none, and a message."""

    order: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray
    places: np.ndarray  # the group of each row of the user's table
    faults: list[Fault]

    def rows_of(self, group: int) -> np.ndarray:
        return self.order[self.starts[group] :][: self.sizes[group]]

    def complaint(self, group: int) -> Fault | None:
        for fault in self.faults:
            if (own := np.flatnonzero(self.places[fault.rows] == group)).size:
                return Fault(
                    fault.column, fault.rows[own], None if fault.values is None else fault.values[own], fault.advice
                )
        return None


def arrange(positions: np.ndarray | None, places: np.ndarray, count: int, faults: list[Fault]) -> Groups:
    """`positions` are those of the rows in use."""
    used = places if positions is None else places[positions]
    # Transposing a sparse matrix is a counting sort, more than twice as fast as `argsort`.
    rows = np.arange(len(used) + 1, dtype=np.int32 if max(len(used), count) < 2**31 - 1 else np.int64)
    marks = np.ones(len(used), bool), np.add(used, 1, dtype=rows.dtype), rows
    by_group = scipy.sparse.csr_array(marks, (len(used), count + 1)).tocsc()
    order, edges = by_group.indices, by_group.indptr[1:].astype(np.intp)
    starts, sizes = edges[:-1], np.diff(edges)
    for fault in faults:
        sizes[[each for each in np.unique(places[fault.rows]) if each >= 0]] = 0
    return Groups(order, starts, sizes, places, faults)
