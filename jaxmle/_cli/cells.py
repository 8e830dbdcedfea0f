"""A column of text cells as numbers or labels. Whatever could be either is refused, with the cause."""

import re
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from .._wording import listing

_NO_LABEL = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "#NULL!", "\\N")
# Among labels these may well mean something.
_NO_NUMBER = (
    *_NO_LABEL,
    "na",
    "n.a.",
    "N.A.",
    "None",
    "none",
    "missing",
    "Missing",
    ".",
    "..",
    "-",
    "--",
    "?",
    "–",
    "—",
)
_MONEY = r"(?:[A-Z]{0,2}[$¢-¥₠-⃀฿]|CHF|EUR|GBP|SEK|USD)"
_WRITTEN_NUMBER = rf"[(<>≤≥~]? ?[-+−–]?{_MONEY}? ?[-+−]?[.,]?\d[\d.,'’ ]*(?:[eE][-+]?\d+)? ?(?:%|{_MONEY})?[-)]?"
_SPACES = " || ".join(f"chr({code})" for code in (0, 9, 10, 32, 0x200B))
_GROUPED_BY_DOTS = r"-?[1-9]\d{0,2}\.\d{3}"


def cleaned(column: str) -> str:
    """In SQL: without outer spaces, with each accent as one character, and null if that leaves nothing."""
    slow = f"""nullif(trim(nfc_normalize(translate("{column}", chr(160) || chr(8239), '  ')), {_SPACES}), '')"""
    return f"""case when regexp_full_match("{column}", '[!-~]+') then "{column}" else {slow} end"""


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


Kind = Literal["any", "groups", "text", "labels"]  # groups may be numbers or not; "labels" has no missing but empty


class Numbers(NamedTuple):
    """How the user says that they are written."""

    decimal: str | None
    thousands: str | None

    @property
    def mark(self) -> str:
        return self.decimal or ("," if self.thousands == "." else ".")

    def parsed(self) -> str:
        """In SQL: the cell's number, or null."""
        decimal, text = self.mark, "replace(cell, '−', '-')"
        whole = r"\d*" if not self.thousands else rf"(\d*|\d{{1,3}}({re.escape(self.thousands)}\d{{3}})+)"
        pattern = rf"(?i)[-+]?({whole}({re.escape(decimal)}\d*)?(e[-+]?\d+)?|inf|infinity)"
        plain = f"replace(replace({text}, {_literal(self.thousands or ' ')}, ''), {_literal(decimal)}, '.')"
        return f"case when regexp_full_match({text}, {_literal(pattern)}) then try_cast({plain} as double) end"


def column_of(cells: Any, name: str, numbers: Numbers, kind: Kind) -> Any:
    """`cells` is a DuckDB relation with one column, `cell`."""
    absent = f"cell is null or cell in ({', '.join(map(_literal, _NO_NUMBER if kind == 'any' else _NO_LABEL))})"
    found = cells.select(f"coalesce({numbers.parsed()}, 'nan') as number, {absent} as absent").fetchnumpy()
    values, words = found["number"], np.isnan(found["number"]) & ~found["absent"]
    are_numbers = not words.any() and kind in ("any", "groups")
    if are_numbers and kind == "groups":  # codes such as 1.1 and 1.10 must stay apart
        ((spellings,),) = cells.filter(f"not ({absent})").aggregate("count(distinct cell)").fetchall()
        are_numbers = spellings == len(np.unique(values[~np.isnan(values)]))
        if not are_numbers and (np.abs(values[~np.isnan(values)]) < 2**53).all():
            raise ValueError(
                f"{listing([name])} writes one number in several ways. "
                f"If these are different codes, pass --labels {name}."
            )
    if are_numbers:
        if not any(numbers) and np.fmax.reduce(np.abs(values)) < 1000:
            _refuse_dots_between_thousands(cells, name)
        return values.astype(np.int64) if ((values % 1 == 0) & (np.abs(values) < 2**53)).all() else values
    text = pd.Categorical(cells.df()["cell"])
    text = text.remove_categories([each for each in text.categories if each in _NO_LABEL and kind != "labels"])
    levels = text.categories
    if kind in ("text", "labels"):
        return text
    if set(levels.str.lower()) <= {"true", "false"}:
        truths = np.append(levels.str.lower() == "true", np.nan)[text.codes]
        return truths if np.isnan(truths).any() else truths.astype(bool)
    if kind == "any":
        _refuse_numbers(text, name, np.flatnonzero(words), not np.isnan(values).all())
    folded = levels.str.casefold().str.replace(r"\s+", " ", regex=True)
    if folded.has_duplicates:
        raise ValueError(
            f"{listing([name])} has the labels {listing(levels[folded == folded[folded.duplicated()][0]])}, "
            f"which differ only in case or spaces. Make them the same, or pass --labels {name} if they are different."
        )
    return text


def _refuse_dots_between_thousands(cells: Any, name: str) -> None:
    """Numbers like 1.234 beside whole ones: of three digits, or with no decimals though 1.200 keeps its zeros."""
    grouped, short = (f"regexp_full_match(cell, '{each}')" for each in (_GROUPED_BY_DOTS, r"-?\d{1,3}"))
    checks = f"bool_and({grouped} or {short}), min(cell) filter ({grouped}), bool_or({short} and length(cell) > 2)"
    checks += f" or (bool_or({short} and cell != '0') and bool_or({grouped} and cell like '%0'))"
    only, example, has_hundreds = cells.filter("regexp_matches(cell, '[0-9]')").aggregate(checks).fetchall()[0]
    if only and example and has_hundreds:
        raise ValueError(
            f"{listing([name])} holds {example!r} among whole numbers, so the dot may mark thousands. "
            "Pass --thousands . if it does, or --decimal . if not."
        )


def _refuse_numbers(text: pd.Categorical, name: str, words: np.ndarray, has_numbers: bool) -> None:
    levels = text.categories
    written = np.asarray(levels.str.fullmatch(_WRITTEN_NUMBER), bool)
    measured = len(levels) > 10 and np.mean(levels.str.match(r"[-+]?\d")) > 0.9  # with units, or dates
    measured |= len(levels) > 3 and bool(levels.str.fullmatch(r"-?[\d.,]+ [^\d\s]{1,5}").all())
    if not (has_numbers or written.mean() > 0.5 or measured):
        return
    value = text[words[0]]
    if re.match(r"\d+([-/.])\d+\1\d+", value) and measured:
        advice = "If that is a date, convert it to a number, such as days"
    elif not written[text.codes[words[0]]]:
        advice = "Make it a number, or empty if it is missing"
    elif "," in value or value.count(".") > 1 or re.search(r"\d[ '’]\d", value):
        advice = "For decimal commas pass --decimal , and for a thousands separator --thousands with its mark"
    else:
        advice = "Write it as a plain number, in the way that --decimal and --thousands say"
    raise ValueError(
        f"{listing([name])} looks numeric, but row {words[0]} holds {value!r}. {advice}. "
        f"If the column holds labels, pass --labels {name}."
    )
