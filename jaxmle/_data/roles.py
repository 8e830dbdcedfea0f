"""Which column plays which part in a fit."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd

from .._model import Model
from .._wording import choices, listing
from .formula import Formula, parse
from .groups import group_sources
from .table import Table, column_names, is_frame, is_table


@dataclass(frozen=True)
class DataOptions:
    """The arguments of `fit` that say how to read the data."""

    predictors: Any = None
    intercept: bool = True
    response: Any = None
    columns: Mapping[str, Any] | None = None
    freq_weights: Any = None
    sampling_weights: Any = None
    offset: Any = None
    missing: str = "raise"


class Matrix(NamedTuple):
    source: Any
    labels: tuple[Any, ...] | None

    @property
    def variables(self) -> list[Any]:
        return [self.source]


@dataclass(frozen=True)
class Roles:
    """Names in the table. A computed response is a `Formula`."""

    data: dict[str, Any] = field(default_factory=dict)
    predictors: dict[str, Formula | Matrix] = field(default_factory=dict)
    offsets: dict[str, Any] = field(default_factory=dict)
    frequencies: Any = None
    sampling: Any = None
    infinite: tuple[Any, ...] = ()  # columns that may hold infinite values
    groups: tuple[Any, ...] = ()  # of a grouped model
    order: Any = None

    @property
    def formulas(self) -> list[Formula]:
        return [each for each in (*self.data.values(), *self.predictors.values()) if isinstance(each, Formula)]

    @property
    def variables(self) -> list[Any]:
        """Every column in use."""
        sources = [*self.data.values(), *self.predictors.values(), *self.offsets.values()]
        sources += [name for name in (self.frequencies, self.sampling, *self.groups, self.order) if name is not None]
        return list(dict.fromkeys(name for each in sources for name in getattr(each, "variables", [each])))


def assign_roles(model: Model, data: Any, options: DataOptions, table: Table, reserved: Any = ()) -> Roles:
    """Look up, or add to `table`, all that the model needs. A dot in a formula skips `reserved` columns."""
    if options.missing not in ("raise", "drop"):
        raise ValueError(f'`missing` must be "raise" or "drop", not {options.missing!r}.')
    if options.columns is not None and not isinstance(options.columns, Mapping):
        raise ValueError(f'`columns` must be a dict such as {{"x": "age"}}, not {options.columns!r}.')
    if not model.data_arguments:
        raise ValueError(
            f"`{model.name}` uses none of the data: all its arguments are parameters. Give it an argument "
            "for one row of the data, or leave `data` out if it computes the whole log-likelihood."
        )
    response = next(iter(model.data_arguments))
    sources = {}
    for argument, column in (options.columns or {}).items():
        if argument not in model.data_arguments:
            known = choices(argument, model.data_arguments, "data arguments")
            raise ValueError(f"`columns` names `{argument}`, which `{model.name}` does not take. {known}")
        sources[argument] = table.source(column, argument)
    offsets = {name: table.source(offset, "offset") for name, offset in by_parameter(options.offset, model).items()}
    frequencies, sampling = (
        None if given is None else table.source(given, label)
        for given, label in [(options.freq_weights, "freq_weights"), (options.sampling_weights, "sampling_weights")]
    )
    groups, order = _grouping_sources(model, table)

    responses = [sources[response]] if response in sources else []
    if options.response is not None:
        responses.append(table.source(options.response, response))
    if not is_table(data):
        responses.append(table.add(data, str(getattr(data, "name", None) or response)))

    others = list(model.data_arguments)[1:]
    taken = {
        *sources.values(),
        *offsets.values(),
        *responses,
        *others,
        frequencies,
        sampling,
        *reserved,
        *groups,
        order,
    }
    spare = [name for name in table.names if name not in taken]
    predictors = {
        name: predictor_source(given, table, spare) for name, given in by_parameter(options.predictors, model).items()
    }
    responses += [each.left for each in predictors.values() if isinstance(each, Formula) and each.left]
    # A dot must not bring in the response that another formula names, or that a transform reads.
    explained = {name for each in responses for name in getattr(each, "variables", [each])}
    for name, each in predictors.items():
        if isinstance(each, Formula) and explained.intersection(each.variables):
            predictors[name] = parse(each.text, [one for one in spare if one not in explained], table.names)
    if any(each != responses[0] for each in responses):
        raise ValueError(
            "The response is given more than once. Give it as `data`, by `response=`, "
            "or on the left side of one formula only."
        )
    if responses and response in table and responses[0] in others and responses[0] not in sources:
        raise ValueError(
            f"{listing(responses[:1])} is given as the response, but `{model.name}` reads it as another argument, "
            f"and expects {listing([response])} first. Name {listing([response])} as the response, or name none."
        )
    if responses:
        sources[response] = responses[0]
    elif response not in table and len(spare) == 1 and not predictors:
        sources[response] = spare[0]
    for argument, required in model.data_arguments.items():
        if argument not in sources and argument in table:
            sources[argument] = argument
        elif argument not in sources and required:
            raise ValueError(_unfilled(model, argument, table))
    data_roles = {argument: sources[argument] for argument in model.data_arguments if argument in sources}
    limits = [source for argument, source in data_roles.items() if argument in model.infinite]
    finite = {argument: source for argument, source in data_roles.items() if argument not in model.infinite}
    must_be_finite = Roles(finite, predictors, offsets, frequencies, sampling).variables
    infinite = tuple(source for source in limits if source not in must_be_finite)
    return Roles(data_roles, predictors, offsets, frequencies, sampling, infinite, groups, order)


def _grouping_sources(model: Model, table: Table) -> tuple[tuple[Any, ...], Any]:
    by, order = (None, None) if model.grouping is None else (model.grouping.by, model.grouping.order)
    return () if by is None else tuple(group_sources(by, table)), None if order is None else table.source(
        order, "order"
    )


def by_parameter(given: Any, model: Model) -> dict[str, Any]:
    """Predictors or offsets by parameter. Given bare, they belong to the first."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        return {next(iter(model.spaces)): given}
    for name in given:
        if name not in model.spaces:
            raise ValueError(f"`{model.name}` has no parameter `{name}`. " + choices(name, model.spaces, "parameters"))
    return {name: given[name] for name in model.spaces if given.get(name) is not None}


def predictor_source(given: Any, table: Table, spare: list[Any]) -> Formula | Matrix:
    """`spare` are the columns that a dot stands for."""
    return parse(given, spare, table.names) if isinstance(given, str) else _matrix(given, table)


def _matrix(given: Any, table: Table) -> Matrix:
    source = table.source(given, "predictors")
    if is_frame(given):
        labels = tuple(column_names(given))
        if len(set(labels)) < len(labels):
            twice = next(name for name in labels if labels.count(name) > 1)
            raise ValueError(f"More than one column is named {listing([twice])}. Rename or drop one.")
        return Matrix(source, labels)
    if isinstance(given, pd.Series) and given.name is not None:
        return Matrix(source, (given.name,))
    return Matrix(source, source if isinstance(source, tuple) else None)


def _unfilled(model: Model, argument: str, table: Table) -> str:
    if not table.names:
        remedy = f'pass the data as a mapping, such as {{"{argument}": ...}}.'
    elif argument == next(iter(model.data_arguments)):
        remedy = "name its column with `response=` or on the left side of a formula."
    else:
        remedy = f'name its column with columns={{"{argument}": ...}}.'
    known = " " + choices(argument, table.names, "columns") if table.names else ""
    return (
        f"`{model.name}` takes {listing([argument])}, which is neither a parameter nor in the data. "
        f"If it is a parameter, add it to `params`; if it is data, {remedy}{known}"
    )
