"""Phrases that error messages share."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np


def printable(text: Any) -> str:
    """Users' text with control characters spelled out, so that it cannot drive a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def listing(names: Iterable[Any], most: int = 8) -> str:
    """`a`, `b` and `c`; a long list is cut short."""
    names = list(names)
    shown = [f"`{printable(name)}`" for name in names[:most]]
    if len(names) > most:
        shown.append(f"{len(names) - most:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]])) or "none"


def choices(name: Any, known: Iterable[Any], kind: str) -> str:
    """What to say after `name` was not found among the `known`."""
    known = [str(each) for each in known]
    by_lowercase = {each.lower(): each for each in known}
    nearest = difflib.get_close_matches(str(name).lower(), by_lowercase, n=1)
    guess = f"Did you mean {listing([by_lowercase[nearest[0]]])}? " if nearest else ""
    return f"{guess}The {kind} are {listing(known, most=25)}."


def unknown(kind: str, name: Any, known: Iterable[Any]) -> ValueError:
    return ValueError(f"There is no {kind} {listing([name])}. " + choices(name, known, f"{kind}s"))


def tallied(counts: Mapping[str, int]) -> str:
    """3 converged, 1 separation."""
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def shown(value: Any) -> str:
    """A data or parameter value, short enough for a sentence."""
    if isinstance(value, str):
        return repr(str(value))
    return np.array2string(np.asarray(value), threshold=8, separator=", ", max_line_width=10_000).rstrip(".")


def counted(count: float, noun: str) -> str:
    return f"{count:,.15g} {noun}{'' if count == 1 else 's'}"
