"""Reports, as text and as HTML."""

import html
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from .._data.formula import Formula
from .._likelihood.elsewhere import Elsewhere
from .._likelihood.grouped import GroupedProblem
from .._likelihood.joint import JointProblem
from .._likelihood.problem import FIRTH, Problem
from .._wording import listing, printable, shown

_WIDTH = 100


class Summary(str):
    """Text that prints as it is, and shows as a table in a notebook."""

    _html: str

    def __new__(cls, title: str, message: str, facts: Sequence[tuple[str, str]], table: pd.DataFrame) -> "Summary":
        facts = [(printable(label), printable(text)) for label, text in facts]
        cells = table.map(_number).rename(index=printable).rename_axis(index=None)
        indent = max(len(label) for label, _ in facts) + 2
        lines = [printable(title), *_wrap(message), ""]
        for label, text in facts:
            lines += _wrap(text, label.ljust(indent))
        summary = super().__new__(cls, "\n".join([*lines, "", cells.to_string()]))
        rows = "".join(f"<tr><th>{html.escape(a)}</th><td>{html.escape(b)}</td></tr>" for a, b in facts)
        summary._html = (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{html.escape(title)}</b><br>{html.escape(message)}</p>'
            f"<table>{rows}</table>{cells.to_html(escape=True, border=0)}</div>"
        )
        return summary

    def __reduce__(self) -> Any:
        return str, (str(self),)

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._html


def _wrap(text: str, label: str = "") -> list[str]:
    options: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
    return textwrap.wrap(text, _WIDTH, initial_indent=label, subsequent_indent=" " * len(label), **options)


def _number(value: Any) -> str:
    return value if isinstance(value, str) else "NaN" if np.isnan(value) else f"{value:.6g}"


def role_facts(problem: Problem) -> list[tuple[str, str]]:
    """What each argument of the log-density is."""
    if isinstance(problem, Elsewhere) and problem.facts is not None:
        return list(problem.facts)
    if isinstance(problem, JointProblem):
        return [
            (f"{label}: {name}" if name else str(label), text)
            for label, own in problem.members.items()
            for name, text in (
                [("", own.model.name), *role_facts(own)] if own.has_rows else [("", "a function of the parameters")]
            )
        ]
    model, roles, labels = problem.model, problem.recipe.roles, problem.recipe.labels
    facts = []
    for at, argument in enumerate(model.data_arguments):
        source = roles.data.get(argument)
        if source is None:
            facts.append((argument, "not given, so its default"))
            continue
        text = f"{'data' if at else 'response'} {listing([source])}"
        if labels is not None and not at:
            text += f", where success is {shown(labels[1])}" if model.labels == "binary" else f": {listing(labels)}"
        facts.append((argument, text))
    for name in problem.layout.trees:
        parts = [part for part in problem.layout.parts if part.parameter == name]
        words, source = ["parameter"], roles.predictors.get(name)
        if source is not None:
            given = source.text.rpartition("~")[2].strip() if isinstance(source, Formula) else "a matrix"
            words.append(f"{parts[0].space.link.name} link on {given}")
        if name in roles.offsets:
            words.append(f"offset {listing([roles.offsets[name]])}")
        for part in (part for part in parts if part.pinned is not None):
            pinned = zip(part.names(), np.ravel(part.pinned), strict=True)  # pyright: ignore
            words += [f"{each} fixed at {value:.6g}" for each, value in pinned if not np.isnan(value)][:8]
        facts.append((name, ", ".join(words)))
    if isinstance(problem, GroupedProblem):
        by, order = (
            f" by {listing(roles.groups)}" * bool(roles.groups),
            "" if roles.order is None else f", in the order of {listing([roles.order])}",
        )
        facts.append(("Groups", f"{problem.units.count:,}{by}{order}"))
    for kind, source in (("frequencies", roles.frequencies), ("sampling weights", roles.sampling)):
        if source is not None:
            facts.append(("Weights", f"{kind} {listing([source])}"))
    if problem.penalty is not None:
        facts.append(("Penalty", "Firth's" if problem.penalty == FIRTH else "a function, which counts in the errors"))
    return facts
