"""Clustered errors on Dask. A cluster may span partitions, so its sums meet in a shuffle, and stay on the workers."""

from collections.abc import Mapping
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd

from .._data.groups import cluster_labels, require_clusters
from .._data.table import Table, is_dask
from .._execution.row_scores import RowScores
from .._inference.covariances import cluster_sums
from .._likelihood.problem import Problem
from .._wording import listing
from .partitions import Columns
from .tasks import added, on_each, opaque, task
from .workers import applied


def _scores(
    problem: Problem, labels: Mapping[Any, Any], free: np.ndarray, mean: Any, names: list[Any], meta: Any
) -> Any:
    return _by_cluster(RowScores(problem, free, mean), problem.rows.positions, labels, names, meta)


def _answer(partition: Any, labels: Mapping[Any, Any], plan: Any, question: Any) -> pd.DataFrame:
    view, arguments = question
    for name, column in labels.items():
        if partition.rows is not None and len(column) != partition.total:
            raise ValueError(f"{listing([name])} has {len(column):,} labels for {partition.total:,} rows.")
    found = applied(partition, plan, view, _scores, (labels, *arguments))
    return arguments[-1] if found is None else found


def _by_cluster(
    scores: RowScores, positions: Any, labels: Mapping[Any, Any], names: list[Any], meta: Any
) -> pd.DataFrame:
    keys = {f"key {at}": np.asarray(cluster_labels(Table(labels), name, positions)) for at, name in enumerate(names)}
    codes, distinct = pd.MultiIndex.from_arrays(list(keys.values()), names=list(keys)).factorize()
    sums = pd.DataFrame(
        np.concatenate(list(cluster_sums(scores, codes, scores.step))), columns=meta.columns[len(names) :]
    )
    # As text, so that 3 and 3.0, or labels of different partitions' categories, meet.
    text = {key: [_as_text(each[at]) for each in distinct] for at, key in enumerate(keys)}
    return pd.concat([pd.DataFrame(text, dtype=object), sums], axis=1)


def _as_text(label: Any) -> str:
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def _products(sums: pd.DataFrame) -> list[Any]:
    return [len(sums), sums.to_numpy().T @ sums.to_numpy()]


def products(problem: Any, cluster: Any, free: np.ndarray, mean: Any) -> tuple[np.ndarray, list[int]]:
    """As `clustered_products`, and how many clusters each way has."""
    given, columns = list(cluster) if isinstance(cluster, list | tuple) else [cluster], problem.columns
    if not (0 < len(given) <= 2 and all(isinstance(each, str) or is_dask(each) for each in given)):
        raise ValueError("On Dask, `cluster` is one or two column names, or Dask series.")
    columns.require([each for each in given if isinstance(each, str)])
    names = [each if isinstance(each, str) else f"cluster {at}" for at, each in enumerate(given)]
    extra = {name: each for name, each in zip(names, given, strict=True) if is_dask(each)}
    labels = Columns(columns.frame, {**columns.others, **extra}).parts(names)
    if len(labels) != len(problem.parts):
        raise ValueError(f"`cluster` has {len(labels):,} partitions, and the data {len(problem.parts):,}.")
    keys = [f"key {at}" for at in range(len(names))]
    meta = pd.DataFrame(
        {key: pd.Series(dtype=object) for key in keys} | {str(j): np.zeros(0) for j in range(len(free))}
    )
    pairs, question = (
        enumerate(zip(problem.parts, labels, strict=True)),
        opaque((problem.view, (free, mean, names, meta))),
    )
    frame: Any = dd.from_delayed(
        [task(_answer, *each, problem.plan, question, place=f"partition {at}") for at, each in pairs],
        meta,
        verify_meta=False,
    )
    total, counts = 0.0, []
    for way, sign in [([key], 1) for key in keys] + [(keys, -1)] * (len(keys) - 1):
        sums = frame[[*way, *meta.columns[len(keys) :]]].groupby(way).sum(split_out=-(-len(labels) // 8))
        count, found = added(on_each(_products, sums.to_delayed()))
        require_clusters(names, count)
        total, counts = total + sign * count / (count - 1) * found, [*counts, count]
    return np.asarray(total), counts[: len(keys)]
