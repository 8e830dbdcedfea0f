"""Results on standard output. Users' text stays text, in a terminal and in a spreadsheet."""

import json
import math
import sys
from typing import Any

import numpy as np
import pandas as pd

from .._results.fits import Fits
from .._wording import printable


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that begins like a formula."""
    if not isinstance(value, str):
        return value
    return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + printable(value)


def _with_text(table: pd.DataFrame, change: Any) -> pd.DataFrame:
    columns = [each if each.dtype.kind in "biuf" else each.astype(object).map(change) for _, each in table.items()]
    return pd.concat(columns, axis=1).rename(columns=change)


def _plain(value: Any) -> Any:
    """For JSON, which has neither NaN nor infinity."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value if isinstance(value, str | int | float | None) else str(value)


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    return [dict(zip(map(str, table.columns), map(_plain, row), strict=True)) for row in table.itertuples(index=False)]


def _write(table: pd.DataFrame, format: str) -> None:
    if format == "csv":
        _with_text(table, _cell).to_csv(sys.stdout, index=False, lineterminator="\n")
    elif format == "json":
        print(json.dumps(_records(table), indent=1))
    else:
        shown = _with_text(table, lambda value: printable(value) if isinstance(value, str) else value)
        print(shown.to_string(index=False, float_format="{:.6g}".format))


def show_rows(table: pd.DataFrame, format: str) -> None:
    _write(table.reset_index() if table.index.nlevels > 1 else table, format)


def show_fit(result: Any, format: str, level: float, cov: str | None, cluster: Any, profile: bool) -> None:
    table, is_batch = result.table(level, cov, cluster), isinstance(result, Fits)
    ends = table[[]]
    if profile and (is_batch or result.status not in ("not_converged", "unbounded")):
        ends = result.profile_interval(level=level)[["lower", "upper"]].add_prefix("profile_")
    flat = pd.concat([table, ends], axis=1).reset_index(allow_duplicates=True)
    if format == "csv":
        _write(flat, format)
    elif format == "json":
        keys = () if is_batch else ("status", "message", "loglik", "nobs", "dropped")
        facts = {"counts": result.counts()} if is_batch else {key: _plain(getattr(result, key)) for key in keys}
        print(json.dumps({"model": result.model.name, **facts, "estimates": _records(flat)}, indent=1))
    else:
        print(result.summary() if is_batch else result.summary(level, cov, cluster))
        if is_batch or len(ends.columns):
            print()
            _write(flat if is_batch else ends.reset_index(), format)
