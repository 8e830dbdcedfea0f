"""Users' arrays, mappings and data frames as named columns of numbers or labels."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import jax
import jax.core
import narwhals as nw
import numpy as np
import pandas as pd
import scipy.sparse

from .._wording import choices, listing

Column = Any  # a NumPy array of numbers, a pandas Categorical of labels, or a sparse matrix

CHANGED = "The data have changed since the fit, which reads them again for this. Refit."

_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}


def is_frame(data: Any) -> bool:
    return not isinstance(data, np.ndarray | dict | str | pd.Series) and nw.dependencies.is_into_dataframe(data)


def is_dask(*values: Any) -> bool:
    """Whether any is a Dask collection, or a dict that holds one."""
    return any(
        is_dask(*each.values()) if isinstance(each, dict) else hasattr(type(each), "__dask_graph__") for each in values
    )


def is_table(data: Any) -> bool:
    structured = isinstance(data, np.ndarray) and data.dtype.names is not None
    return isinstance(data, Mapping) or structured or is_frame(data)


def column_names(data: Any) -> list[Any]:
    if isinstance(data, Mapping | pd.DataFrame):
        return list(data.keys())
    return list(data.dtype.names or ()) if isinstance(data, np.ndarray) else nw.from_native(data).columns


class Table:
    """Columns by name, converted on first use. Nothing is copied that can be used as it is."""

    def __init__(self, data: Any = None, *, convert: Callable[[Any, Any], Column] | None = None) -> None:
        data = {} if data is None else data
        self.names = column_names(data)
        self._data = data if isinstance(data, Mapping | pd.DataFrame | np.ndarray) else nw.from_native(data)
        self._convert = convert or as_column
        self._columns: dict[Hashable, Column] = {}
        self._indexed: tuple[Any, pd.Index] | None = None

    @property
    def index(self) -> pd.Index | None:
        """Of the pandas columns that were read."""
        return self._indexed and self._indexed[1]

    def __contains__(self, name: Any) -> bool:
        return name in self._columns or name in self.names

    def __getitem__(self, name: Any) -> Column:
        if name not in self._columns:
            if name not in self.names:
                known = choices(name, self.names, "columns") if self.names else "The data are not a table."
                raise ValueError(f"There is no column {listing([name])}. {known}")
            if self.names.count(name) > 1:
                raise ValueError(f"More than one column is named {listing([name])}. Rename or drop one.")
            self._store(name, self._data[name])
        return self._columns[name]

    def source(self, given: Any, label: str) -> Any:
        """The name of `given`: a column name already, a list of them, or an array to keep under `label`."""
        if isinstance(given, str) or (isinstance(given, int) and given in self.names):
            self[given]  # fails here if it is unknown
            return given
        if isinstance(given, list | tuple) and given and all(isinstance(name, str) for name in given):
            if all(name in self for name in given):
                name = tuple(given)
                self._columns[name] = self.matrix(name)
                return name
            if self.names and len(set(given)) == len(given):
                self[next(name for name in given if name not in self)]
        return self.add(given, label)

    def add(self, values: Any, label: str) -> str:
        while label in self:
            label += "'"
        self._store(label, values)
        return label

    def take(self, rows: np.ndarray) -> "Table":
        convert = self._convert
        taken = Table(self._data, convert=lambda values, name: convert(values, name)[rows])
        taken._columns = {name: column[rows] for name, column in self._columns.items()}
        return taken

    def afresh(self) -> "Table":
        """The user's table as it is now, perhaps with further columns. Those that were read must be the same."""
        fresh = Table(self._data, convert=self._convert)
        for name, column in self._columns.items():
            if name in self.names and name in fresh.names and not _same(fresh[name], column):
                raise ValueError(CHANGED)
            fresh._columns[name] = column
        fresh._indexed = fresh._indexed or self._indexed
        return fresh

    def matrix(self, names: Any) -> np.ndarray:
        return np.stack([numbers(self[name], name) for name in names], axis=-1)

    def _store(self, name: Any, values: Any) -> None:
        if isinstance(values, pd.Series | pd.DataFrame):
            self._indexed = self._indexed or (name, values.index)
            other, index = self._indexed
            if len(index) == len(values) and not index.equals(values.index):
                raise ValueError(
                    f"{listing([other, name])} have different pandas indexes, so their rows may not match. "
                    "Align them, or pass plain arrays (`.to_numpy()`) to match rows by position."
                )
        self._columns[name] = self._convert(values, name)


def _same(one: Column, other: Column) -> bool:
    if type(one) is not type(other) or one.shape != other.shape:
        return False
    if isinstance(one, np.ndarray):
        return np.array_equal(one, other, equal_nan=True)
    return one.equals(other) if isinstance(one, pd.Categorical) else not (one != other).nnz


def as_column(values: Any, name: Any) -> Column:
    """Numbers as a NumPy array, with NaN for missing ones; anything else as a Categorical."""
    if type(values) is np.ndarray:
        return _from_array(values, name)
    values = nw.to_native(values, pass_through=True)
    if isinstance(values, jax.core.Tracer):
        raise ValueError(f"{listing([name])} is being traced by JAX, but the data must be actual numbers.")
    if isinstance(values, pd.Categorical):
        return values
    if scipy.sparse.issparse(values):
        return scipy.sparse.csr_array(values)
    if is_dask(values):
        raise ValueError(f"{listing([name])} is a Dask collection, but the rest is in memory. Call `.compute()` on it.")
    if nw.dependencies.is_polars_lazyframe(values):
        raise ValueError("A lazy frame has no rows yet. Call `.collect()` on it first.")
    if is_frame(values):
        plain = isinstance(values, pd.DataFrame) and set(values.dtypes) == {np.dtype(float)}
        table = Table(values)
        return values.to_numpy() if plain or not table.names else table.matrix(table.names)
    if isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        if isinstance(values.dtype, pd.CategoricalDtype):
            return pd.Categorical(values)
        if not isinstance(values.dtype, np.dtype):
            if isinstance(values.dtype, pd.ArrowDtype) and values.dtype.kind not in "biuf":
                return as_column(pd.array(values).__arrow_array__(), name)  # pyright: ignore
            if values.dtype.kind not in "biuf":
                return _labels(values, name)
            values = values.to_numpy(float, na_value=np.nan) if pd.isna(values).any() else values.to_numpy()
    elif getattr(getattr(values, "type", None), "ordered", False):  # a pyarrow dictionary
        return pd.Categorical(values.to_pandas())
    elif nw.dependencies.is_into_series(values):
        series = nw.from_native(values, series_only=True)
        if isinstance(series.dtype, nw.Enum):
            return pd.Categorical(series.to_list(), list(series.dtype.categories), ordered=True)
        values = series.to_list() if series.dtype in (nw.Categorical, nw.List) else series.to_numpy()
    elif isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        values = np.where(values.mask, None, values.data)  # pyright: ignore
    return _from_array(values, name)


def _from_array(values: Any, name: Any) -> Column:
    try:
        array = np.asarray(values)
        if array.dtype.kind in "US" and not isinstance(values, np.ndarray):
            array = np.asarray(values, dtype=object)  # or NaN among text would become the label "nan"
        if array.dtype == object and array.ndim == 1 and array.size and np.ndim(array[0]):
            array = np.stack(list(array))
    except ValueError:
        raise ValueError(f"The rows of {listing([name])} differ in length. Pad them to one length.") from None
    if array.ndim == 0:
        raise ValueError(f"{listing([name])} must hold one value per row, but it is {values!r}.")
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind == "c":
        raise ValueError(f"{listing([name])} is complex. Pass its real and imaginary parts as two columns.")
    if array.dtype == object and not isinstance(next(array.flat, None), str):  # text is slow to scan
        absent = pd.isna(array)
        kind = pd.api.types.infer_dtype(array[~absent])
        if kind in _NUMBERS:
            whole = {"integer": np.int64, "boolean": bool}.get(kind) if not absent.any() else None
            floats = np.where(absent, np.nan, array).astype(float)
            return array.astype(whole) if whole and (np.abs(floats) < 2.0**63).all() else floats
    if array.size != len(array):
        raise ValueError(f"{listing([name])} holds text or dates. Code it as numbers, or use a formula.")
    return _labels(array.ravel(), name)


def _labels(values: Any, name: Any) -> pd.Categorical:
    try:
        codes, levels = pd.factorize(values)
    except TypeError:
        raise ValueError(
            f"{listing([name])} holds neither numbers nor labels. For a list of records, pass pd.DataFrame(records)."
        ) from None
    try:
        order = sorted(range(len(levels)), key=list(levels).__getitem__)
    except TypeError:
        row = next(row for row, value in enumerate(values) if isinstance(value, str))
        raise ValueError(
            f"{listing([name])} mixes text with other values: row {row} holds {list(values)[row]!r}. "
            "Make it all numbers or all text."
        ) from None
    rank = np.append(np.argsort(order), -1)
    return pd.Categorical.from_codes(rank[codes], pd.Index(levels)[order])


def holds_dates(column: Column) -> bool:
    kinds = ("date", "time", "period")
    return isinstance(column, pd.Categorical) and column.categories.inferred_type.startswith(kinds)


def numbers(column: Column, name: Any) -> np.ndarray:
    """`column`, which must be numeric."""
    if scipy.sparse.issparse(column):
        raise ValueError(f"{listing([name])} is sparse, which only a matrix of predictors may be.")
    if not isinstance(column, pd.Categorical):
        return column
    if column.categories.dtype.kind in "biuf":
        return np.asarray(column)
    if holds_dates(column):
        raise ValueError(f"{listing([name])} holds dates or times. Convert it to a number, such as days.")
    words = pd.to_numeric(column.categories.astype(str), errors="coerce").isna()  # pyright: ignore
    row = int(np.argmax(np.append(np.asarray(words), False)[column.codes]))
    raise ValueError(
        f"{listing([name])} must hold numbers, but row {row} holds {column[row]!r}. Convert it to numbers; "
        "a predictor of labels goes in a formula."
    )


def widened(array: Any) -> Any:
    """64-bit numbers: JAX and formulaic compute on narrow ones in float32, or overflow."""
    wide = {"b": bool, "i": np.int64, "u": np.int64}.get(array.dtype.kind, np.float64)
    if array.dtype == np.uint64 and array.max(initial=0) >= 2**63:
        wide = np.float64
    return array if array.dtype == wide else array.astype(wide)
