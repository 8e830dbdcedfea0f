"""A model: one row's log-density, a space for each parameter, and optional rules; and the registry."""

import dataclasses
import functools
import importlib
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import jax

from ._spaces import Link, Space
from ._wording import choices, listing

Rule = Callable[..., Any]


@dataclass(frozen=True, eq=False)
class ByName:
    """A rule whose arguments are only known at run time. `function` gets them as one dict."""

    function: Callable[[dict[str, Any]], Any]
    arguments: Mapping[str, bool]
    __name__: str = "rule"

    def __call__(self, /, **values: Any) -> Any:
        return self.function(values)


def arguments(function: Rule) -> dict[str, bool]:
    """The named arguments of `function`, in order, and whether each is required."""
    if isinstance(function, ByName):
        return dict(function.arguments)
    return {
        name: argument.default is argument.empty
        for name, argument in inspect.signature(function).parameters.items()
        if argument.kind not in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD)
    }


def call(function: Rule, values: Mapping[str, Any]) -> Any:
    """Call `function` with those of the `values` that it names."""
    wanted = arguments(function)
    absent = [name for name, required in wanted.items() if required and name not in values]
    if absent:
        name = getattr(function, "__name__", "a rule of the model")
        raise ValueError(f"`{name}` takes {listing(absent)}, but only {listing(values)} can be passed to it.")
    return function(**{name: values[name] for name in wanted if name in values})


@dataclass(frozen=True)
class Support:
    """The responses that a model allows whatever its parameters.

    Args:
        description: Completes "the response must be ...".
        test: Takes data arguments by name and says which rows are allowed. Write it with operators and
            array methods, since it gets NumPy arrays in `fit` and JAX arrays in `fit_many`.
    """

    description: str
    test: Rule


# What a grouped function may ask for besides data and parameters.
GROUP_ARGUMENTS = ("mask", "freq_weights", "by_row")


@dataclass(frozen=True, eq=False)
class Grouping:
    """Which rows depend on each other. If they do so only through a latent effect, `rows` is a row's model given it."""

    by: Any
    order: Any = None
    rows: "Model | None" = None
    effect: Rule | None = None  # of a group: its likeliest standardized effect, and the spread around that


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A log-density with its parameters' spaces. Make one with `jaxmle.model`.

    Every rule takes, by name, whichever data arguments and parameters it needs.

    Attributes:
        logpdf: The log-density of one row.
        spaces: The space of each parameter.
        name: The name in summaries and in the registry.
        start: Takes arrays of some rows and returns a dict of starting values, or a list of such dicts
            to try in turn.
        support: A `Support`.
        labels: How a response of labels is coded as 0, 1, ...: "binary", "unordered" or "ordered".
        discrete: True if the response is a whole number and `logpdf` its log-probability; False if
            `logpdf` is a density. The combinators need to know, at limits and at zero.
        resize: Takes the response's `labels`, or its `shape` in one row, and returns the spaces that
            depend on them.
        mean: The mean response; for labels, the probability of a success or of each label.
        logcdf: log P(Y ≤ y), for any finite y.
        logsf: log P(Y > y). Either of the two stands in for the other, but not far out in its tail.
        quantile: Takes a probability `q` and returns that quantile. By default `logcdf` is inverted.
        sampler: Takes a JAX random `key` and draws one response.
        sort_by: For a model with interchangeable components, a number for each. Every parameter that has an
            entry per component is reported in rising order of it.
        infinite: The data arguments that may hold infinite values.
        self_contained: A promise that `logpdf` and the rules read nothing that can change, such as a global
            variable. They are then traced once, not at every use, which saves a few milliseconds.
        refined: Where `logpdf` is a numerical approximation, returns a more exact model. `fit` checks its
            result against that one, and moves on to it if they differ.
        grouping: Set by `grouped`.
    """

    logpdf: Rule
    spaces: Mapping[str, Any]
    name: str
    start: Rule | None = None
    support: Support | None = None
    labels: Literal["binary", "unordered", "ordered"] | None = None
    discrete: bool | None = None
    resize: Rule | None = None
    mean: Rule | None = None
    logcdf: Rule | None = None
    logsf: Rule | None = None
    quantile: Rule | None = None
    sampler: Rule | None = None
    sort_by: Rule | None = None
    infinite: tuple[str, ...] = ()
    self_contained: bool = False
    refined: "Callable[[], Model] | None" = None
    grouping: Grouping | None = None

    def __post_init__(self) -> None:
        if self.labels not in (None, "binary", "unordered", "ordered"):
            raise ValueError(f'`labels` must be "binary", "unordered" or "ordered", not {self.labels!r}.')
        taken = [self.link_args.get(name, (name,))[0] for name in self.arguments]
        for name in self.spaces:
            if name not in taken:
                raise ValueError(
                    f"`{name}` is given as a parameter, but `{self.name}` has no such argument. "
                    + choices(name, self.arguments, "arguments")
                )
        object.__setattr__(self, "spaces", {name: self.spaces[name] for name in taken if name in self.spaces})

    @functools.cached_property
    def arguments(self) -> dict[str, bool]:
        return arguments(self.logpdf)

    @functools.cached_property
    def link_args(self) -> dict[str, tuple[str, Link]]:
        """For each argument that is on a link scale, its parameter and link."""
        spaces = {name: space for name, space in self.spaces.items() if isinstance(space, Space)}
        return {space.link_arg: (name, space.link) for name, space in spaces.items() if space.link_arg}

    @functools.cached_property
    def data_arguments(self) -> dict[str, bool]:
        """The arguments that are data, the response first, and whether each is required."""
        parameters = {*self.spaces, *self.link_args, *(GROUP_ARGUMENTS if self.grouping else ())}
        return {name: required for name, required in self.arguments.items() if name not in parameters}

    def replace(self, **changes: Any) -> "Model":
        """A copy with other rules, spaces or name."""
        return dataclasses.replace(self, **changes)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.logpdf(*args, **kwargs)

    def __deepcopy__(self, _: Any) -> "Model":
        return self  # it cannot change, and its compiled code goes by identity

    def __reduce_ex__(self, protocol: Any) -> Any:
        return (_built_in, (self.name,)) if built_in.get(self.name) is self else super().__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return f"<Model {self.name}({', '.join(self.data_arguments)} | {', '.join(self.spaces)})>"


@dataclass(frozen=True)
class Pending:
    """A combinator of a plain function, whose parameters only `params` will tell."""

    combine: Callable[[Model], Model]
    function: Any


_OPTIONS = [field.name for field in dataclasses.fields(Model)][2:]


def model(**spaces_and_rules: Any) -> Callable[[Rule], Model]:
    """Make a `Model` of the log-density of one row.

    Give a space for each parameter, and any of the rules that `Model` lists. Where a parameter has the
    name of a rule, such as `mean`, add that rule afterwards with `Model.replace`.
    """

    def decorate(logpdf: Rule) -> Model:
        taken = arguments(logpdf)
        options = {
            name: value
            for name, value in spaces_and_rules.items()
            if name in _OPTIONS and name not in taken and not isinstance(value, Space)
        }
        spaces = {name: value for name, value in spaces_and_rules.items() if name not in options}
        return from_function(logpdf, spaces).replace(**options)

    return decorate


def from_function(logpdf: Rule, spaces: Mapping[str, Any]) -> Model:
    if isinstance(logpdf, jax.stages.Wrapped):  # jit would hide the function's structure from the engine
        logpdf = getattr(logpdf, "__wrapped__", logpdf)
    return Model(logpdf, spaces, getattr(logpdf, "__name__", "model").strip("<>"))


_registry: dict[str, Model] = {}
built_in: dict[str, Model] = {}  # those that every process has


def _built_in(name: str) -> Model:
    importlib.import_module("._models", __package__)  # in a new process, nothing else may have
    return built_in[name]


def register(model: Model, *, replace: bool = False) -> Model:
    """Let `fit` find `model` by its name. Also works as a decorator, above `@jaxmle.model`."""
    if not isinstance(model, Model):
        raise ValueError("Only a Model can be registered. Put @jaxmle.model(...) on the function first.")
    if _registry.get(model.name, model) is not model and not replace:
        raise ValueError(f"A model named `{model.name}` is registered already. Rename yours, or pass replace=True.")
    _registry[model.name] = model
    return model


def list_models() -> list[str]:
    """The names of the registered models."""
    return sorted(_registry)


def get_model(model: str | Model) -> Model:
    """The registered model of that name."""
    if isinstance(model, Model):
        return model
    if not isinstance(model, str):
        raise ValueError(
            f"Expected a registered name or a Model, but got {type(model).__name__}. "
            "Put @jaxmle.model(...) on a function to make a Model of it."
        )
    if model not in _registry:
        raise ValueError(f"There is no model `{model}`. " + choices(model, list_models(), "models"))
    return _registry[model]
