"""Several likelihoods, added up. Estimates that have one flat name are one estimate."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from .._data.rows import Recipe, Rows
from .._model import ByName, Model, arguments
from .._spaces import Space
from .._wording import listing, unknown
from .binding import bind
from .compiling import remembered
from .density import row_shapes
from .fingerprints import fingerprint
from .functions import PointFunction
from .kernel import Kernel
from .layout import Layout
from .parameters import Part, Tree, read_parameters, require_dicts, whole_parameters, with_starts
from .problem import Piece, Problem
from .program import trace
from .starts import default_start, given_start


@dataclass(frozen=True, repr=False)
class Joint:
    """A sum of log-likelihoods, to pass to `fit` or `Likelihood` without data. Made by `jaxmle.joint`."""

    members: Mapping[Any, Problem | Callable[..., Any]]

    def __repr__(self) -> str:
        return f"<joint likelihood of {listing(self.members)}>"


@dataclass(frozen=True)
class JointProblem(Problem):
    """`rows` count the members' rows and hold no data. `kernel` only says whether to differentiate forward."""

    joint: Joint = field(kw_only=True)
    members: Mapping[Any, Problem] = field(kw_only=True)
    places: Sequence[np.ndarray] = field(kw_only=True)  # of each member's free coordinates in a point
    embeddings: Sequence[np.ndarray] = field(kw_only=True)  # from the free coordinates to each member's

    @functools.cached_property
    def pieces(self) -> Sequence[Piece]:
        found, start = [], 0
        for (label, member), embedding in zip(self.members.items(), self.embeddings, strict=True):
            member = member.replace(label=label)
            if self.kernel.forward and not member.kernel.forward:
                member = member.replace(kernel=member.kernel.variant(forward=True))
            for own, _, units in member.pieces or [Piece(member, None, np.arange(member.rows.count))]:
                found.append(Piece(own.replace(label=label), embedding, start + units))
            start += member.units.count
        return found

    @functools.cached_property
    def units(self) -> Rows:
        return _together([member.units for member in self.members.values()])

    @property
    def strata(self) -> list[Rows]:
        return [member.units for member in self.members.values()]

    @property
    def has_rows(self) -> bool:
        return all(member.has_rows for member in self.members.values())

    def resampled(self, times: np.ndarray) -> Problem:
        shares = np.split(times, np.cumsum([each.count for each in self.strata])[:-1])
        members = zip(self.members.items(), shares, strict=True)
        return self.replace(members={label: member.resampled(share) for (label, member), share in members})

    @property
    def coefficients(self) -> np.ndarray:
        flags = np.zeros(self.layout.size, bool)
        for member, places in zip(self.members.values(), self.places, strict=True):
            flags[places] |= member.coefficients
        return flags[self.layout.free]

    @property
    def offsets(self) -> list[Any]:
        return []

    def levels(self) -> list[np.ndarray]:
        return [1.0 * np.equal(part.columns or ["Intercept"], "Intercept") for part in self.layout.term_parts]

    def starts(self, given: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        layout = self.layout
        point, chosen = default_start(layout, self.levels()), np.zeros(layout.size, bool)
        for member, places in reversed(list(zip(self.members.values(), self.places, strict=True))):
            if member.layout.parts is not layout.parts:
                points, own = (each[..., member.layout.free] for each in member.starts())
                point[places] = np.where(chosen[places] & ~own, point[places], points[0])
                chosen[places] |= own
        given = given_start(layout, self.levels()) if given is None else given
        return np.where(np.isnan(given), point, given)[None], chosen | ~np.isnan(given)

    def whitened(self) -> Problem:
        """Each member is whitened alone. Then the coefficients are mixed so that all members see them evenly."""
        members, free = {label: each.whitened() for label, each in self.members.items()}, self.layout.free
        if all(each.transform is None for each in members.values()):
            return self
        embeddings = [
            own if each.transform is None else np.linalg.solve(each.transform[np.ix_(*[each.layout.free] * 2)], own)
            for each, own in zip(members.values(), self.embeddings, strict=True)
        ]
        mixed, inner = self.coefficients, np.eye(len(free))
        factor = np.linalg.qr(np.vstack(embeddings)[:, mixed], mode="r")
        inner[np.ix_(mixed, mixed)] = np.linalg.inv(factor)
        transform = np.eye(self.layout.size)
        transform[np.ix_(free, free)] = inner
        return self.replace(
            members=members,
            embeddings=[each @ inner for each in embeddings],
            transform=transform,
            made=(("whitened",),),
        )


def _together(parts: Sequence[Rows]) -> Rows:
    def joined(name: str) -> np.ndarray | None:
        found = [getattr(each, name) for each in parts]
        filled = [np.ones(rows.count) if own is None else own for rows, own in zip(parts, found, strict=True)]
        return None if all(each is None for each in found) else np.concatenate(filled)

    return Rows(sum(each.count for each in parts), frequencies=joined("frequencies"), sampling=joined("sampling"))


def _names_in(problem: Problem) -> set[str]:
    return {*problem.layout.trees, *(name for part in problem.layout.parts for name in part.names())}


def _rebound(problem: Problem, params: Mapping[str, Any], fixed: Mapping[str, Any]) -> Problem:
    """With the spaces and fixed values of the whole, where it has none of its own."""
    names, (own_params, own_fixed) = _names_in(problem), (dict(each or {}) for each in problem.declared)
    params = {name: each for name, each in params.items() if name in names and isinstance(each, Space)}
    fixed = {name: each for name, each in fixed.items() if name in names}
    if not (params or fixed):
        return problem
    rows = problem.rows
    bound = bind(problem.model, problem.recipe, rows, row_shapes(rows.data), own_params | params, fixed | own_fixed)
    return bound.replace(table=problem.table)


def _merged(name: str, found: Mapping[Any, Part]) -> Part | None:
    """One part for the members' parts of a name. What a member holds fixed is its own affair."""
    moving = {label: part for label, part in found.items() if not part.is_constant}
    if not moving:
        first = next(iter(found.values()))
        return first if all(np.all(part.pinned == first.pinned) for part in found.values()) else None
    (label, first), *others = moving.items()
    for other, part in others:
        kinds = [
            (type(each.space), each.space.value_shape, each.space.link, each.columns is None) for each in (first, part)
        ]
        if kinds[0] != kinds[1]:
            raise ValueError(
                f"{listing([label, other])} both have a parameter `{name}`, so they share it, but its space, link or "
                "shape differs, or only one gives it predictors. Make them agree, or rename one."
            )
    columns = first.columns and tuple(dict.fromkeys(each for part in moving.values() for each in part.columns or ()))
    merged = Part(first.parameter, name, first.space, columns, columns is not None)
    values: dict[str, Any] = {}
    for part in moving.values():
        pinned = np.full(part.shape, np.nan) if part.pinned is None else part.pinned
        for entry, value in zip(part.names(), pinned.ravel(), strict=True):
            values[entry] = value if np.isnan(value) else values.get(entry, value)
    pinned = np.reshape([values[entry] for entry in merged.names()], merged.shape)
    return merged if np.isnan(pinned).all() else dataclasses.replace(merged, pinned=pinned)


def _require_same_baselines(members: Mapping[Any, Problem]) -> None:
    seen: dict[Any, Any] = {}
    for label, member in members.items():
        for name, coding in member.recipe.codings.items():
            for column, levels in getattr(coding, "levels", {}).items():
                other, first = seen.setdefault((name, column), (label, levels[0]))
                if first != levels[0]:
                    raise ValueError(
                        f"The first level of {listing([column])} differs between {listing([other, label])}, so "
                        f"coefficients of `{name}` that have one name would mean different things. Make it the same."
                    )


def _require_same_labels(members: Mapping[Any, Problem]) -> None:
    coded = {label: each for label, each in members.items() if each.recipe.labels is not None}
    for (label, one), (name, other) in itertools.combinations(coded.items(), 2):
        first, second = list(one.recipe.labels or ()), list(other.recipe.labels or ())
        swapped = first[0] == second[-1] or first[-1] == second[0]
        if set(one.layout.trees) & set(other.layout.trees) and (
            swapped or (len(first + second) > 4 and first != second)
        ):
            raise ValueError(
                f"The response has the labels {listing(first)} in {listing([label])} but {listing(second)} in "
                f"{listing([name])}, so what they share would mean different things. Give them the same, in one order."
            )


def _places(member: Layout, whole: Layout) -> np.ndarray:
    by_name, places = {part.name: part for part in whole.moving}, np.zeros(member.size, int)
    for part, own in member.coordinates.items():
        if (shared := by_name.get(part.name)) is not None:
            within = np.arange(shared.size)
            if part.columns is not None and shared.columns is not None:
                within = within.reshape(-1, len(shared.columns))[
                    :, [shared.columns.index(each) for each in part.columns]
                ]
            places[own] = whole.coordinates[shared].start + within.ravel()
    return places[member.free]


def _of_function(label: Any, function: Callable[..., Any], layout: Layout, model: Model) -> Problem:
    names = arguments(function)

    def traced(by_name: bool) -> PointFunction:
        def loglik(params: Mapping[str, Any]) -> Any:
            return function(**{name: params[name] for name in names}) if by_name else function(params)

        loglik.__name__ = str(label)
        return PointFunction.of(loglik, layout)

    try:
        found = traced(len(names) > 1)
    except ValueError:
        if len(names) != 1 or not set(names) <= set(layout.trees):
            raise
        found = traced(True)  # its one argument is the parameter of that name, and not the dict
    if len(found.names) != 1:
        raise ValueError(f"{listing([label])} must return one number, but it returns {len(found.names)}. Sum it.")
    shapes = [jax.ShapeDtypeStruct(each.aval.shape, each.aval.dtype) for each in found.program.inputs]
    program = trace(lambda *values: found.program(*values)[0][0], shapes, str(label), lifts=False)[0]
    inputs = program.inputs
    kernel = remembered(("joint", fingerprint(program)), lambda: Kernel(program, {}, [], inputs[:1], inputs[1:]))
    return Problem(model, Recipe(), Rows(1), layout.without_terms(), kernel, found.constants, [])


def bind_joint(joint: Joint, params: Mapping[str, Any] | None, fixed: Mapping[str, Any] | None) -> JointProblem:
    require_dicts(params, fixed)
    params, fixed = dict(params or {}), dict(fixed or {})
    bound = {label: _rebound(each, params, fixed) for label, each in joint.members.items() if isinstance(each, Problem)}
    _require_same_baselines(bound)
    _require_same_labels(bound)
    found: dict[str, dict[Any, Part]] = {}
    trees: dict[str, Tree] = {}
    for label, member in bound.items():
        for part in member.layout.parts:
            found.setdefault(part.name, {})[label] = part
        for name, tree in member.layout.trees.items():
            if trees.setdefault(name, tree).structure != tree.structure:
                raise ValueError(f"The parameter `{name}` of {listing([label])} is built unlike the one before it.")
    merged = {name: _merged(name, own) for name, own in found.items()}
    lost = {next(iter(found[name].values())).parameter for name, part in merged.items() if part is None}
    parts = [part for part in merged.values() if part is not None and part.parameter not in lost]
    trees = {name: tree for name, tree in trees.items() if name not in lost}
    known = {name for member in bound.values() for name in _names_in(member)}
    new = whole_parameters({name: each for name, each in params.items() if name not in known})
    if len(bound) == len(joint.members):
        new = {}
    others, other_trees = (
        read_parameters(
            new, Recipe(), *({name: each[name] for name in each if name not in known} for each in (params, fixed))
        )
        if new
        else ([], {})
    )
    for name in () if new else (name for name in (*params, *fixed) if name not in known):
        raise unknown("parameter", name, sorted(known))
    starts = {name: each for name, each in params.items() if name in known and not isinstance(each, Space)}
    layout = Layout([*with_starts(parts, trees, starts), *others], trees | other_trees, {})
    layout.require_dense("A joint likelihood")
    name = f"joint({', '.join(map(str, joint.members))})"
    model = Model(ByName(lambda _: 0.0, {}), {}, name)
    members = {
        label: _of_function(label, each, layout, model) if callable(each) else bound[label]
        for label, each in joint.members.items()
    }
    places = [_places(member.layout, layout) for member in members.values()]
    return JointProblem(
        model,
        Recipe(dropped=sum(member.recipe.dropped for member in members.values())),
        _together([member.rows for member in members.values()]),
        layout,
        min((member.kernel for member in members.values()), key=lambda kernel: kernel.forward),
        [],
        [],
        declared=(params, fixed),
        joint=joint,
        members=members,
        places=places,
        embeddings=[1.0 * (own[:, None] == layout.free) for own in places],
    )
