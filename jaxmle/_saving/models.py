"""A model and its parameters as plain values. A user's own model is code, so it is passed again, and checked."""

import contextlib
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from .._data.rows import Recipe
from .._inference.row_rule import RowRule, target_of
from .._likelihood.binding import whole_data_model
from .._likelihood.elsewhere import made_up_groups, made_up_rows
from .._likelihood.layout import Layout
from .._likelihood.parameters import Part, as_model, declared_spaces, read_parameters
from .._likelihood.problem import Problem
from .._model import ByName, Model, built_in, get_model, list_models
from .._models import censoring, inflation, mixtures, random_effects, truncation
from .._models.composing import origins
from .._spaces import Covariance, Link, Ordered, Simplex, Space, default_link
from .._wording import listing

_COMBINATORS = {
    each.__name__: each
    for each in (
        censoring.censored,
        censoring.interval_censored,
        truncation.truncated,
        inflation.zero_inflated,
        mixtures.mixture,
        random_effects.random_intercept,
    )
}
_SPACES = {"elementwise": Space, "simplex": Simplex, "ordered": Ordered, "covariance": Covariance}


def origin_of(model: Model) -> Any:
    """A built-in name, or [combinator, origin, arguments]; None for a model of the user's own."""
    if built_in.get(model.name) is model:
        return model.name
    name, inner, arguments = origins.get(model, (None, None, ()))
    origin = inner and name in _COMBINATORS and origin_of(inner)
    return [name, origin, list(arguments)] if origin else None


def _rebuilt(origin: Any) -> Model:
    return built_in[origin] if isinstance(origin, str) else _COMBINATORS[origin[0]](_rebuilt(origin[1]), *origin[2])


def _part_state(part: Part) -> dict[str, Any]:
    space = part.space
    return {
        "name": part.name,
        "kind": next(name for name, kind in _SPACES.items() if type(space) is kind),
        "shape": space.value_shape,
        "range": (space.low, space.high),
        "link": space.link.name,
        "intercept": space.intercept,
        "labels": space.labels,
        "columns": part.columns,
        "varies": part.varies,
        "fixed": part.pinned,
    }


def _space(state: Mapping[str, Any]) -> Space:
    links = [
        each.link
        for model in built_in.values()
        for each in model.spaces.values()
        if (each.low, each.high) == state["range"]
    ]
    usual = default_link(*state["range"]) if state["kind"] == "elementwise" else Space().link
    link: Link = next((each for each in (usual, *links) if each.name == state["link"]), usual)
    return _SPACES[state["kind"]](
        None, state["shape"], *state["range"], link, None, state["intercept"], state["labels"]
    )


def _is_plain(node: Any) -> bool:
    inside = list(node.values()) if type(node) is dict else node if type(node) in (list, tuple) else None
    return isinstance(node, int) if inside is None else all(map(_is_plain, inside))


def parameters_state(layout: Layout) -> dict[str, Any]:
    found = {}
    for name, tree in layout.trees.items():
        parts = [part for part in layout.parts if part.parameter == name]
        try:
            places = tree.build(range(len(parts)))
        except Exception:  # a module may check what it is built of
            places = None
        plain = _is_plain(places) and all(each is None for each in tree.statics)
        found[name] = {"structure": places if plain else None, "parts": [_part_state(part) for part in parts]}
    return found


def model_and_layout(state: Mapping[str, Any], recipe: Recipe, given: Any, params: Any) -> tuple[Model, Layout]:
    """`given` and `params` are the user's."""
    name, saved = state["name"], state["parameters"]
    spaces = {
        key: jax.tree.map(lambda at, own=own: _space(own["parts"][at]), own["structure"])
        for key, own in saved.items()
        if own["structure"] is not None
    } | {key: each for key, each in (params or {}).items() if key in saved}
    if state["is_joint"]:
        model = Model(ByName(lambda _: 0.0, {}), {}, name)
    elif given is None and state["origin"] is None and name not in list_models():
        raise ValueError(
            f"This fit is of a model of your own, {listing([name])}. Pass it again, as in load(path, model=...)."
        )
    elif given is None:
        model = get_model(name) if state["origin"] is None else _rebuilt(state["origin"])
    else:
        model = (
            as_model(given, spaces, None)
            if state["data"] or isinstance(given, Model)
            else whole_data_model(given, spaces)
        )
    response = next(iter(state["data"].values()), np.zeros(0)).shape[1:]
    own = declared_spaces(model, recipe, response)
    if not state["is_joint"] and set(own) != set(saved):
        raise mismatch(model, f"its parameters are {listing(own)}, and the file's are {listing(saved)}")
    parts, trees = [], {}
    for key, stored in saved.items():
        declared = own.get(key)
        declared = (
            spaces.get(key, declared) if key in (params or {}) or not _agrees(declared, stored["parts"]) else declared
        )
        if not _agrees(declared, stored["parts"]):
            raise mismatch(
                model, f"`{key}` has another space, link or shape. If `fit` was given one, pass the same `params`"
            )
        found, tree = read_parameters({key: jax.tree.map(_with_intercept, declared)}, Recipe(), {}, {})
        trees |= tree
        parts += [
            Part(
                key,
                part.name,
                part.space.replace(start=None, shape=each["shape"], labels=each["labels"], intercept=each["intercept"]),
                each["columns"],
                each["varies"],
                None,
                each["fixed"],
            )
            for part, each in zip(found, stored["parts"], strict=True)
        ]
    return model, Layout(parts, trees, state["products"])


def _with_intercept(leaf: Any) -> Any:
    return leaf.replace(intercept=True) if isinstance(leaf, Space) else leaf


def _agrees(declared: Any, stored: list[Any]) -> bool:
    if declared is None:
        return False
    found = [_part_state(part) for part in read_parameters({"": declared}, Recipe(), {}, {})[0]]
    return len(found) == len(stored) and all(
        all(own[key] == each[key] for key in ("kind", "range", "link")) and own["shape"] in (each["shape"], ())
        for own, each in zip(found, stored, strict=False)
    )


def mismatch(model: Model, how: str) -> ValueError:
    return ValueError(f"{listing([model.name])} is not the model that this fit was saved with: {how}.")


def behaviour(problem: Problem, point: np.ndarray) -> dict[str, np.ndarray]:
    """What the model's functions give on made-up rows, at a point that is off the estimate."""
    model, layout, rows, found = problem.model, problem.layout, made_up_rows(problem), {}
    try:
        if problem.as_traced is not None:
            problem.as_traced.require_unchanged()
    except ValueError:
        if rows.data:
            raise
        return found  # it predicts nothing, so its estimates can be saved whatever the function has become
    point = np.nan_to_num(point).copy()
    for part in layout.term_parts:
        point[layout.coordinates[part]] = 0.3 + 0.1 * np.cos(np.arange(part.size))
    point += 0.01 * np.cos(np.arange(len(point)))
    for name in ("logpdf", "mean") if model.spaces else ():
        with contextlib.suppress(ValueError):
            if (rule := getattr(model, name)) is None:
                continue
            if model.grouping is None or (model.grouping.rows and name == "mean"):
                found[name] = RowRule(problem, target_of(model, rule), rows).at(point[None])
            else:
                found[name] = made_up_groups(problem).evaluate(rule, point, False)
    return found
