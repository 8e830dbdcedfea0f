"""What a formula's transforms would learn from the whole data: centres, scales, polynomials and knots."""

import copy
import functools
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import dask.dataframe as dd
import numpy as np
import pandas as pd
from formulaic import ModelSpec
from formulaic.materializers import PandasMaterializer
from formulaic.transforms import TRANSFORMS
from formulaic.utils.stateful_transforms import stateful_eval

from .._data.formula import Formula, frame_of
from .order_statistics import quantiles
from .tasks import added, compute, on_each, task

State = dict[str, dict[str, Any]]
_LEARNING = ("center", "scale", "standardize", "poly", "bs", "cr", "cs", "cc")


class _Unlearned(Exception):
    def __init__(self, key: str, name: str, values: Any, options: dict[str, Any]) -> None:
        self.key, self.name, self.values, self.options = key, name, values, options


class Summary(NamedTuple):
    """A call of a transform, and the moments of its argument in one partition."""

    name: str
    options: dict[str, Any]
    size: int
    mean: float
    squares: float
    low: float
    high: float


def factor_values(formula: Formula, columns: Mapping[Any, Any], state: State) -> Iterator[Any]:
    """Each computed factor's values, or the first transform in it that has yet to learn."""
    state = copy.deepcopy(state)

    def stand_in(
        name: str, data: Any, *given: Any, _state: Any, _context: Any, _metadata: Any, _spec: Any, **named: Any
    ) -> Any:
        bound = inspect.signature(TRANSFORMS[name]).bind(data, *given, **named)
        bound.apply_defaults()
        options = {key: each for key, each in list(bound.arguments.items())[1:] if key != "_state"}
        if _state or options.get("raw"):
            return TRANSFORMS[name](data, *given, _state=_state, **named)
        if isinstance(data, dict) or np.ndim(data) != 1:
            raise ValueError(f"On Dask, {name}() takes one column at a time.")
        key = next(key for key, each in state.items() if each is _state)
        raise _Unlearned(key, name, np.asarray(data, float), options)

    context = {name: functools.partial(stand_in, name) for name in _LEARNING}
    for each in context.values():
        each.__is_stateful_transform__ = True  # pyright: ignore[reportAttributeAccessIssue]
    names = PandasMaterializer(frame_of(formula, columns), context).layered_context  # pyright: ignore
    for factor in dict.fromkeys(each for term in formula.terms for each in term.factors):
        try:
            if factor.eval_method.value == "python":
                yield stateful_eval(factor.expr, names, None, state, ModelSpec(formula=formula.terms))
        except _Unlearned as unlearned:
            yield unlearned
        except Exception as error:
            raise ValueError(f"The formula {formula.text!r} cannot be evaluated. {error}") from None


def _unlearned(columns: Mapping[Any, Any] | None, formulas: Sequence[Formula], state: State) -> dict[str, _Unlearned]:
    found = (each for formula in (formulas if columns else ()) for each in factor_values(formula, columns or {}, state))
    return {each.key: each for each in found if isinstance(each, _Unlearned)}


def summaries(columns: Mapping[Any, Any] | None, formulas: Sequence[Formula], state: State) -> dict[str, Summary]:
    found = {}
    for key, each in _unlearned(columns, formulas, state).items():
        if not np.isfinite(x := each.values).all():
            raise ValueError(f"The argument of `{key}` is not finite in every row. Change it, or leave those rows out.")
        found[key] = Summary(each.name, each.options, len(x), x.mean(), x.var() * len(x), x.min(), x.max())
    return found


def _argument(columns: Any, formulas: Sequence[Formula], state: State, key: str, ends: Any = None) -> np.ndarray:
    x = _unlearned(columns, formulas, state)[key].values if columns else np.zeros(0)
    return x if ends is None else x[(ends[0] <= x) & (x <= ends[1])]


def learn_transforms(screened: Sequence[Any], formulas: Any, first: Sequence[Mapping[str, Summary]]) -> State:
    """`first` are each partition's `summaries` with nothing learned. `formulas` is a key of the graph."""
    state: State = {}
    found = first
    while keys := list(dict.fromkeys(key for each in found for key in each)):
        before = copy.deepcopy(state)
        for key in keys:
            arguments = functools.partial(on_each, _argument, screened, formulas, before, key)
            state[key] = _learned([each[key] for each in found if key in each], arguments)
        found = compute(on_each(summaries, screened, formulas, state))
    return state


def _learned(parts: Sequence[Summary], arguments: Any) -> dict[str, Any]:
    name, options = parts[0][:2]
    sizes, means, squares, lows, highs = np.array([each[2:] for each in parts]).T
    count, mean = sizes.sum(), np.average(means, weights=sizes)
    if name == "poly":
        return _polynomials(arguments(), options["degree"], count, mean)
    if name not in ("center", "scale", "standardize"):
        return _knots(name, options, lows.min(), highs.max(), count, arguments)
    centre, scale, ddof = (
        options.get("center", True),
        options.get("scale", options.get("rescale", False)),
        options.get("ddof", 1),
    )
    centre = mean if centre is True else None if centre is False else centre
    spread = np.sqrt((squares.sum() + sizes @ (means - (centre or 0.0)) ** 2) / (count - ddof))
    return {"ddof": ddof, "center": centre, "scale": spread if scale is True else None if scale is False else scale}


def _next_moments(x: np.ndarray, alpha: list[float], norms: list[float]) -> list[Any]:
    """Of the next polynomial in the three-term recurrence."""
    before, now = 0.0, np.ones_like(x)
    for k, shift in enumerate(alpha):
        before, now = now, (x - shift) * now - norms[k] / norms[k - 1] * before
    return [now @ now, (x * now) @ now]


def _polynomials(parts: Sequence[Any], degree: int, count: float, mean: float) -> dict[str, Any]:
    alpha, norms = [mean], [count]
    for _ in range(degree):
        norm, moment = added(on_each(_next_moments, parts, list(alpha), list(norms)))
        alpha, norms = [*alpha, moment / norm], [*norms, norm]
    return {"alpha": dict(enumerate(alpha[:-1])), "norms2": dict(enumerate(norms))}


def _basis_sums(x: np.ndarray, name: str, options: dict[str, Any], state: dict[str, Any]) -> list[Any] | None:
    return [each.sum() for each in TRANSFORMS[name](x, **options, _state=dict(state)).values()] if len(x) else None


def _knots(name: str, options: dict[str, Any], low: float, high: float, count: float, arguments: Any) -> dict[str, Any]:
    """The transform itself learns them, from a few values that have the same quantiles."""
    ends = [
        own if (given := options[key]) is None else given for key, own in (("lower_bound", low), ("upper_bound", high))
    ]

    def state_from(values: np.ndarray) -> dict[str, Any]:
        state = {"lower_bound": ends[0], "upper_bound": ends[1]}
        TRANSFORMS[name](values, **options, _state=state)
        return state

    state = state_from(np.linspace(ends[0], ends[1], 3))
    inner = len(state["knots"]) - 2 - 2 * options.get("degree", 0)
    if options["df"] and inner:
        parts = arguments(None if name == "bs" and options["extrapolation"] == "extend" else ends)
        if name != "bs":  # these count each value once
            column = dd.from_delayed([task(pd.Series, each) for each in parts], pd.Series(dtype=float))
            parts = column.drop_duplicates(split_out=True).to_delayed()  # pyright: ignore
        state = state_from(np.array([ends[0], *quantiles(parts, np.linspace(0, 1, inner + 2)[1:-1]), ends[1]]))
    if isinstance(options.get("constraints"), str):
        sums = added(on_each(_basis_sums, arguments(), name, options, state | {"constraints": None}))
        state["constraints"] = np.array([sums]) / count
    return state
