"""Responses that are labels, coded as 0, 1, ..."""

from typing import Any

import numpy as np
import pandas as pd

from .._wording import listing
from .table import Column

MAX_LABELS = 500


def find_labels(column: Column, kind: str, name: Any) -> tuple[Any, ...]:
    """The labels in coding order. A binary response gets two; any further value is a fault of its row."""
    if isinstance(column, pd.Categorical):
        declared = column.ordered or not column.categories.is_monotonic_increasing
        if kind == "ordered" and not declared and column.categories.dtype.kind not in "biuf":
            raise ValueError(
                f"The order of the labels in {listing([name])} is unknown. Declare it with "
                "pd.Categorical(values, [lowest, ..., highest], ordered=True), or code them as numbers."
            )
        values = column.categories
        counts = np.bincount(column.codes[column.codes >= 0], minlength=len(values))
        if kind != "binary" or len(values) != 2:
            values, counts = values[counts > 0], counts[counts > 0]
    elif kind == "binary" and ((column == 0) | (column == 1)).all():
        return tuple(np.array([0, 1], column.dtype).tolist())
    else:
        column = np.asarray(column)
        values, counts = np.unique(column[np.isfinite(column)], return_counts=True)
    labels = values.tolist()
    if kind == "binary":
        for usual in ([0, 1], [-1, 1]):
            if len(labels) != 2 and (set(labels) < set(usual) or set(labels) > set(usual)):
                return tuple(usual)
        labels = [labels[i] for i in sorted(np.argsort(-counts, kind="stable")[:2])]
    if len(labels) < 2:
        raise ValueError(
            f"{listing([name])} holds only {listing(labels)}, so the other outcome is unknown. "
            "The response needs at least two labels; a binary one may be coded as 0 and 1."
        )
    if len(labels) > MAX_LABELS:
        raise ValueError(
            f"{listing([name])} has {len(labels):,} different values, and the limit is {MAX_LABELS} labels. "
            "If it is a measurement, choose a model for numbers."
        )
    return tuple(labels)


def encode(column: Column, labels: tuple[Any, ...]) -> Any:
    """Each row's position among the `labels`, or NaN where it is none of them."""
    if isinstance(column, pd.Categorical):
        position = {label: float(code) for code, label in enumerate(labels)}
        return np.array([position.get(label, np.nan) for label in [*column.categories, None]])[column.codes]
    if labels == (0, 1) and ((column == 0) | (column == 1)).all():
        return column
    column, known = np.asarray(column), np.array(labels)
    codes = np.minimum(np.searchsorted(known, column), len(known) - 1)
    return np.where(known[codes] == column, codes, np.nan)
