"""A file as a table. DuckDB works out a text file's separator, quotes and first line; `cells.py` reads each column."""

import io
import re
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd

from .._wording import choices, listing
from .cells import Numbers, cleaned, column_of

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_HINT = "With decimal commas, pass --decimal , and --sep. If rows differ in length, mend them; --skip leaves out lines."


@dataclass(frozen=True)
class FileOptions:
    separator: str | None = None
    skip: int | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str = "utf-8-sig"
    sheet: str | None = None
    labels: Collection[str] = ()
    may_be_labels: Collection[str] = ()  # if they are not all numbers


def read_file(name: str, options: FileOptions) -> Any:
    suffix = Path(name).suffix.lower()
    if suffix in (".parquet", ".pq"):
        with open(name, "rb") as file:
            table = pd.read_parquet(file)
        table = table.reset_index() if any(table.index.names) else table
        return table.astype(
            {each: "string" for each in options.labels if each in table and table[each].dtype.kind in "biuf"}
        )
    database = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    database.execute("set enable_progress_bar = false")
    (_load_sheet if suffix in _WORKBOOKS else _load_text)(database, name, options)
    return _TextTable(database, options)


def _load_text(database: Any, name: str, options: FileOptions) -> None:
    separator = {"tab": "\t", "\\t": "\t"}.get(options.separator or "", options.separator)
    given = {
        key: each
        for key, each in (("sep", separator), ("skiprows", options.skip), ("decimal", options.decimal))
        if each is not None
    }
    with tempfile.TemporaryDirectory() as folder, sys.stdin.buffer if name == "-" else open(name, "rb") as source:
        try:
            with open(copy := Path(folder, "input.csv"), "w", encoding="utf-8", newline="") as file:
                file.writelines(filter(str.strip, io.TextIOWrapper(source, options.encoding)))
        except (UnicodeError, LookupError) as error:
            raise ValueError(
                f"{name!r} is not text in that encoding ({error}). Pass --encoding, such as cp1252 or utf-16."
            ) from None
        try:
            database.read_csv(str(copy), header=False, all_varchar=True, comment="", sample_size=-1, **given).create(
                "cells"
            )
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
        return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)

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
        cells.filter(f"coalesce({', '.join(fields)}) is not null").create("filled")
        # A spreadsheet pads a title with empty cells, so that it has as many as the header.
        top = database.table("filled").limit(100).fetchall()
        at = next((at for at, row in enumerate(top) if sum(map(bool, row)) > 1 or (len(row) == 2 and row[1])), 0)
        if len(top) < at + 2:
            raise ValueError("The file has no rows below a header.")
        self._header, self._fields = top[at], fields
        self._rows = database.sql(f"select * from filled where rowid > {at}")
        names, (last,) = [*self], database.sql("select c0 from filled order by rowid desc limit 1").fetchall()[0]
        if (
            re.fullmatch(r"(?i)(grand )?(totals?|sum):?", last or "")
            and len(self._rows.filter(f"c0 = '{last}'").fetchall()) == 1
        ):
            raise ValueError(f"The last row begins with {last!r}, so it is no row of data. Remove it.")
        if all(re.fullmatch(r"[-+\d.,; ]+", name) for name in names) and names != [str(at) for at in range(len(names))]:
            raise ValueError(
                f"The first row found is {listing(names)}, which is no header. The file needs one. {_HINT}"
            )
        if len(names) == 1 and set(names[0]) & set(",;\t|"):
            raise ValueError(f"The file was read as one column, {listing(names)}. {_HINT}")

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._header if name)

    def __len__(self) -> int:
        return len([*iter(self)])

    def __contains__(self, name: object) -> bool:
        return name in self._header

    def __getitem__(self, name: str) -> Any:
        options = self._options
        cells = self._rows.select(f"{self._fields[self._header.index(name)]} as cell")
        numbers = Numbers(options.decimal, options.thousands)
        return column_of(cells, name, numbers, name in options.labels, name in options.may_be_labels)
