"""A tree of plain values and arrays, as a zip file of JSON and .npy members."""

import datetime
import json
import math
import os
import uuid
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

FORMAT, VERSION = "jaxmle", 1
_HEADER = "header.json"
_TEXTS: dict[str, Any] = {
    "timestamp": (datetime.datetime | np.datetime64, lambda value: pd.Timestamp(value).isoformat(), pd.Timestamp),  # pyright: ignore
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "duration": (datetime.timedelta | np.timedelta64, lambda value: pd.Timedelta(value).isoformat(), pd.Timedelta),  # pyright: ignore
}


def _encoded(value: Any, arrays: list[np.ndarray]) -> Any:
    """Every JSON object has one key, which says what it holds."""
    for kind, (types, write, _) in _TEXTS.items():
        if isinstance(value, types):
            return {kind: write(value)}
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, bool | int | str) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, float):
        return {"float": str(value)}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if isinstance(value, pd.Index):
        levels = [value.get_level_values(at) for at in range(value.nlevels)]
        columns = [np.asarray(each) if each.dtype.kind in "biuf" else list(each) for each in levels]
        return {"index": _encoded([list(value.names), columns], arrays)}
    if isinstance(value, pd.Interval):
        return {"interval": _encoded([value.left, value.right, value.closed], arrays)}
    if isinstance(value, pd.Period):
        return {"period": [value.ordinal, value.freqstr]}
    if isinstance(value, Mapping):
        return {"dict": _encoded([[key, each] for key, each in value.items()], arrays)}
    if isinstance(value, list | tuple):
        items = [_encoded(each, arrays) for each in value]
        return items if isinstance(value, list) else {"tuple": items}
    raise ValueError(f"A saved fit cannot hold {value!r}. Use text, numbers or dates as names and labels.")


def _index(names: list[Any], columns: list[Any]) -> pd.Index:
    return (
        pd.Index(columns[0], name=names[0], tupleize_cols=False)
        if len(names) == 1
        else pd.MultiIndex.from_arrays(columns, names=names)
    )


def write(path: Any, content: Any, release: str) -> None:
    """The file appears whole or not at all."""
    arrays: list[np.ndarray] = []
    header = {"format": FORMAT, "version": VERSION, "release": release, "content": _encoded(content, arrays)}
    path = Path(os.path.realpath(os.path.expanduser(path)))
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {str(path.parent)!r} to save into.")
    partial = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with partial.open("xb") as file:
            if path.exists():
                partial.chmod(path.stat().st_mode)
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(_HEADER, json.dumps(header, allow_nan=False))
                for at, array in enumerate(arrays):
                    with archive.open(f"{at}.npy", "w", force_zip64=True) as member:
                        np.save(member, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def damaged(path: Any, cause: Any) -> ValueError:
    return ValueError(f"{os.fspath(path)!r} is not a saved jaxmle fit, or it is damaged ({cause}).")


def read(path: Any) -> Any:
    with open(os.path.expanduser(path), "rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            if any(each.compress_type for each in archive.infolist()):  # so memory is bounded by the file's size
                raise ValueError("its members are compressed")
            header = json.loads(archive.read(_HEADER))
            if header["format"] != FORMAT:
                raise ValueError("it is of another format")
            if not header["version"] > VERSION:
                return _decoded(header["content"], archive)
        except Exception as error:
            raise damaged(path, error) from None
    raise ValueError(
        f"{os.fspath(path)!r} is in format {header['version']!r}, from a newer jaxmle. Upgrade to open it."
    )


def _decoded(root: Any, archive: zipfile.ZipFile) -> Any:
    used = set()

    def array(at: int) -> np.ndarray:
        if at in used:
            raise ValueError("an array is used twice")
        used.add(at)
        with archive.open(f"{at}.npy") as member:
            found = np.lib.format.read_array(member, allow_pickle=False)
            member.read()  # the checksum is tested at the end
        return found

    readers = {
        "float": float,
        "array": array,
        "index": lambda parts: _index(*parts),
        "interval": lambda parts: pd.Interval(*parts),
        "period": lambda parts: pd.Period(ordinal=parts[0], freq=parts[1]),
        "dict": dict,
        "tuple": tuple,
    } | {kind: parse for kind, (_, _, parse) in _TEXTS.items()}

    def decoded(value: Any) -> Any:
        if isinstance(value, dict):
            ((kind, inner),) = value.items()
            return readers[kind](decoded(inner))
        return [decoded(each) for each in value] if isinstance(value, list) else value

    return decoded(root)
