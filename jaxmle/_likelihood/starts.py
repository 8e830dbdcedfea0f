"""Starting points: the user's values first, then the model's rule, then each space's own start."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._model import Model, call
from .._threads import in_spans
from .._wording import choices
from .layout import Layout
from .parameters import Part, with_starts


def level_of(layout: Layout, part: Part, value: Any, levels: Sequence[Any], xp: Any, shift: Any = 0.0) -> Any:
    """The coordinates that give every row `value`. `levels` are coefficients that make each design 1."""
    inner = xp.asarray(part.space.unconstrain(value))
    if not part.varies:
        return inner.reshape((*value.shape[: value.ndim - len(part.shape)], -1))
    leading = value.shape[: value.ndim - len(part.space.value_shape)]
    return ((inner[..., None] - shift) * levels[layout.term_parts.index(part)]).reshape((*leading, -1))


def given_start(
    layout: Layout, levels: Sequence[np.ndarray], per_fit: Mapping[str, Any] | None = None, *, inherit: bool = True
) -> np.ndarray:
    """The point that the user chose, with NaN where they did not. `per_fit` values add a leading axis."""
    per_fit = per_fit or {}
    leading = next((each.shape[:1] for each in per_fit.values()), ())
    point = np.empty((*leading, layout.size))

    def fill(fits: Any) -> None:
        _fill_given(point[fits], layout, levels, {name: each[fits] for name, each in per_fit.items()}, inherit)

    in_spans(fill, len(point), layout.size) if leading else fill(...)
    return point


def _fill_given(
    point: np.ndarray, layout: Layout, levels: Sequence[np.ndarray], per_fit: Mapping[str, Any], inherit: bool
) -> None:
    point.fill(np.nan)
    for part in layout.moving:
        value, own_axes = (per_fit[part.name], 1) if part.name in per_fit else (part.start if inherit else None, 0)
        if value is not None:
            is_coefficients = part.columns is not None and value.shape[own_axes:] == part.shape
            point[..., layout.coordinates[part]] = (
                value.reshape((*value.shape[:own_axes], -1))
                if is_coefficients
                else level_of(layout, part, value, levels, np)
            )
    pinned = np.flatnonzero(~np.isnan(layout.pinned))
    point[..., pinned] = layout.pinned[pinned]


def listed_start(
    layout: Layout, levels: Sequence[np.ndarray], start: Mapping[str, Any], given: np.ndarray
) -> np.ndarray:
    """`given`, with the values of one dict of `starts=` in their places."""
    parts = [part for part in with_starts(layout.parts, layout.trees, start) if part.start is not None]
    point = given_start(layout, levels, {part.name: np.asarray(part.start)[None] for part in parts}, inherit=False)
    point = point.reshape(-1)
    return np.where(np.isnan(point), given, point)


def scattered(layout: Layout, centre: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A random start around `centre`, over any leading axes: about 1 away on a log scale, else its own size."""
    centre = np.nan_to_num(centre, posinf=0, neginf=0)
    flags = [layout.unitless, layout.mask(lambda part: part.columns is not None)]
    unitless, coefficient = (layout.expand(1.0 * each, fill=0.0) > 0 for each in flags)
    reach = np.where(unitless, 1.0, np.where(coefficient | (centre != 0), np.abs(centre), 1.0))
    moved = centre + reach * random.normal(size=layout.size) * random.choice([0.3, 1, 3])
    return np.where(np.isnan(layout.pinned), moved, layout.pinned)


def default_start(layout: Layout, levels: Sequence[np.ndarray]) -> np.ndarray:
    """Each space's own start, or else the middle of its link scale."""
    point = np.zeros(layout.size)
    for part in layout.moving:
        if part.space.start is not None and part.start is None and (layout.terms or not part.varies):
            value = np.broadcast_to(np.asarray(part.space.start, float), part.space.value_shape)
            point[layout.coordinates[part]] = level_of(layout, part, value, levels, np)
    return point


def guessed_starts(
    model: Model, layout: Layout, data: Mapping[str, Any], offsets: Sequence[Any], levels: Sequence[Any], xp: Any
) -> Any:
    """The points that the model's rule gives for these rows, not finite where it gives none."""
    found = call(model.start, data) if model.start else {}
    found = [found] if isinstance(found, Mapping) else found
    return xp.stack([_guessed(model, layout, each, offsets, levels, xp) for each in found])


def _guessed(model: Model, layout: Layout, guesses: Any, offsets: Sequence[Any], levels: Sequence[Any], xp: Any) -> Any:
    for name in guesses:
        if name not in layout.trees:
            known = choices(name, layout.trees, "parameters")
            raise ValueError(f"The start rule of `{model.name}` gives `{name}`, which is no parameter. {known}")
    values = {
        part: value
        for name, guess in guesses.items()
        for part, value in zip(
            [part for part in layout.parts if part.parameter == name], layout.trees[name].arrays(guess), strict=True
        )
    }
    shifts = {part: each.mean() for part, each in zip(layout.term_parts, offsets, strict=True) if each is not None}

    def inner(part: Part) -> Any:
        if part not in values:
            return np.full(part.size, np.nan)
        value = xp.broadcast_to(xp.asarray(values[part], float), part.space.value_shape)
        return level_of(layout, part, value, levels, xp, shifts.get(part, 0.0))

    return xp.concatenate([inner(part) for part in layout.coordinates])


def first_finite(given: Any, guessed: Any, default: Any, xp: Any) -> Any:
    return xp.where(xp.isnan(given), xp.where(xp.isfinite(guessed), guessed, default), given)
