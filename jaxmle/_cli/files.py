"""A file as a table. DuckDB works out a text file's separator, quotes and first line; `cells.py` reads each column."""

import io
import itertools
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd

from .._wording import choices, listing
from .cells import Kind, Numbers, cleaned, column_of

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SUMMARY = r"(?i)(grand )?(totals?|sum|average|mean)( \(.*\))?:?"
_HINT = (
    "With decimal commas, pass --decimal , and --sep. Every row needs as many cells as the header; "
    "--skip leaves out lines at the top."
)


@dataclass(frozen=True)
class FileOptions:
    separator: str | None = None
    skip: int | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str = "utf-8-sig"
    sheet: str | None = None
    kinds: Mapping[str, Kind] = field(default_factory=dict)

    @property
    def numbers(self) -> Numbers:
        return Numbers(self.decimal, self.thousands)


def read_file(name: str, options: FileOptions) -> Any:
    if options.thousands == options.numbers.mark:
        raise ValueError("--decimal and --thousands must be different marks.")
    suffix = Path(name).suffix.lower()
    database = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    database.execute("set enable_progress_bar = false")
    if suffix in (".parquet", ".pq"):
        return _ParquetTable(database, name, options)
    (_load_sheet if suffix in _WORKBOOKS else _load_text)(database, name, options)
    return _TextTable(database, options)


class _ParquetTable(Mapping):
    """Its columns have types. Those of plain text are read as a text file's are."""

    empty_rows = 0

    def __init__(self, database: Any, name: str, options: FileOptions) -> None:
        with open(name, "rb") as file:
            table = pd.read_parquet(file)
        self._table = table.reset_index() if any(table.index.names) else table
        self._database, self._options = database, options

    def __iter__(self) -> Iterator[str]:
        return iter(self._table.columns)

    def __len__(self) -> int:
        return self._table.shape[1]

    def __contains__(self, name: object) -> bool:
        return name in self._table

    def __getitem__(self, name: str) -> Any:
        column, kind = self._table[name], self._options.kinds.get(name, "any")
        if isinstance(column.dtype, pd.CategoricalDtype) or (
            kind in ("any", "groups") and pd.api.types.infer_dtype(column) != "string"
        ):
            return column.array
        cells = self._database.from_df(pd.DataFrame({"own": column.astype("string")})).select(
            f"{cleaned('own')} as cell"
        )
        return column_of(cells, name, self._options.numbers, kind)


def _load_text(database: Any, name: str, options: FileOptions) -> None:
    separator = {"tab": "\t", "\\t": "\t"}.get(options.separator or "", options.separator)
    given = {
        key: each
        for key, each in (("sep", separator), ("skiprows", options.skip and 0), ("decimal", options.decimal))
        if each is not None
    }
    with tempfile.TemporaryDirectory() as folder, sys.stdin.buffer if name == "-" else open(name, "rb") as source:
        try:
            with open(copy := Path(folder, "input.csv"), "w", encoding="utf-8", newline="") as file:
                file.writelines(
                    filter(str.strip, itertools.islice(io.TextIOWrapper(source, options.encoding), options.skip, None))
                )
        except (UnicodeError, LookupError) as error:
            raise ValueError(
                f"{name!r} is not text in that encoding ({error}). Pass --encoding, such as cp1252 or utf-16."
            ) from None
        try:
            database.read_csv(
                str(copy),
                header=False,
                all_varchar=True,
                comment="",
                quotechar='"',
                escapechar='"',
                sample_size=-1,
                **given,
            ).create("cells")
        except duckdb.Error as error:
            cause = " ".join(
                str(error).replace(str(copy), name).split("Possible")[0].split("The search space")[0].split()
            )
            raise ValueError(f"{name!r} cannot be read as a table. {cause} {_HINT}") from None


def _load_sheet(database: Any, name: str, options: FileOptions) -> None:
    import python_calamine

    try:
        with open(name, "rb") as file:
            book = python_calamine.CalamineWorkbook.from_filelike(file)
        sheets = {each: book.get_sheet_by_name(each) for each in book.sheet_names}
    except python_calamine.CalamineError as error:
        raise ValueError(f"{name!r} cannot be read as a workbook: {error}.") from None
    filled = [each for each, sheet in sheets.items() if sheet.height]
    if options.sheet not in sheets and (options.sheet is not None or len(filled) != 1):
        raise ValueError(
            f"Say which sheet of {name!r} with --sheet. " + choices(options.sheet, filled, "sheets with data")
        )

    def text(cell: Any) -> str:
        if not isinstance(cell, float):
            return str(cell)
        return str(int(cell) if cell.is_integer() else cell).replace(".", options.numbers.mark)

    rows = sheets[options.sheet or filled[0]].to_python(skip_empty_area=options.skip is None)[options.skip :]
    database.from_df(pd.DataFrame([[*map(text, row)] for row in rows] or [[""]], dtype=object)).create("cells")


class _TextTable(Mapping):
    """Columns are read when they are used, so a flaw in another does no harm."""

    def __init__(self, database: Any, options: FileOptions) -> None:
        self._options, cells = options, database.table("cells")
        fields = [f"c{at}" for at in range(len(cells.columns))]
        cells = cells.select(
            ", ".join(f"{cleaned(own)} as {field}" for own, field in zip(cells.columns, fields, strict=True))
        )
        cells.filter(f"{len(fields) == 1} or coalesce({', '.join(fields)}) is not null").create("filled")
        # A spreadsheet pads a title with empty cells, so that it has as many as the header.
        top = database.table("filled").limit(100).fetchall()
        at = next((at for at, row in enumerate(top) if sum(map(bool, row)) > 1 or (len(row) == 2 and row[1])), 0)
        if len(top) < at + 2:
            raise ValueError("The file has no rows below a header.")
        self._header, self._fields = top[at], fields
        self._rows = database.sql(f"select * from filled where rowid > {at}")
        names, self._last = [*self], database.sql("select * from filled order by rowid desc limit 1").fetchall()[0]
        ((self.empty_rows,),) = database.sql(
            "select (from cells select count(*)) - (from filled select count(*))"
        ).fetchall()
        for own, cell in zip(fields, self._last, strict=True):
            if re.fullmatch(_SUMMARY, cell or "") and self._is_alone(f"regexp_full_match({own}, '{_SUMMARY}')"):
                raise ValueError(f"The last row holds {cell!r}, so it is no row of data. Remove it.")
        if (
            options.skip is None
            and all(re.fullmatch(r"[-+\d.,; ]+", name) for name in names)
            and names != [*map(str, range(len(names)))]
        ):
            raise ValueError(
                f"The first row found is {listing(names)}, which is no header. The file needs one. {_HINT}"
            )
        if len(names) == 1 and set(names[0]) & set(",;\t|"):
            raise ValueError(f"The file was read as one column, {listing(names)}. {_HINT}")

    def _is_alone(self, test: str) -> bool:
        return len(self._rows.filter(test).limit(2).fetchall()) == 1

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._header if name)

    def __len__(self) -> int:
        return len([*iter(self)])

    def __contains__(self, name: object) -> bool:
        return name in self._header

    def __getitem__(self, name: str) -> Any:
        cells = self._rows.select(f"{self._fields[self._header.index(name)]} as cell")
        column = column_of(cells, name, self._options.numbers, self._options.kinds.get(name, "any"))
        is_sum = (
            isinstance(column, np.ndarray)
            and np.count_nonzero(column) > 5
            and np.isclose(np.nansum(column[:-1]), column[-1], 1e-4, 0)
        )
        if is_sum and any(
            cell is None and self._is_alone(f"{own} is null")
            for own, cell in zip(self._fields, self._last, strict=True)
        ):
            raise ValueError(f"The last row holds the sum of {listing([name])}, so it is no row of data. Remove it.")
        return column
