"""Many solved problems, and what inference asks of them, for all at once."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from .._data.table import CHANGED
from .._inference.covariances import Errors, inverse_root, sandwich_root
from .._inference.estimates import directions_in_user_units
from .._likelihood.problem import FIRTH
from .._solver.outcome import HAS_MAXIMUM, Cause
from .._solver.tracking import End
from . import profiles
from .dispatch import Dispatcher
from .fitted import Fitted
from .kept import KeptBatch
from .landscape import Landscape, Scales
from .lean_fitted import fitted_of
from .outcomes import Outcomes
from .own_designs import OwnDesigns
from .packing import Grouped, Source
from .settings import Settings
from .single import solve

_CHUNK_NUMBERS = 1 << 22
# The sums say all about these. The others need their whole verdict, so they are taken one at a time.
_PLAIN = [Cause.MAXIMUM, Cause.SEPARATED, Cause.AT_LIMIT, Cause.FLAT]


class _Some:
    """Some of the fits, at their estimates, in coordinates in which all their designs are well-conditioned."""

    def __init__(self, batch: "Batch", fits: np.ndarray, own: OwnDesigns | None) -> None:
        self.fits, self._batch, self._reshape = fits, batch, own and own.whitened
        layout, common = batch.layout, batch.source.transform
        self.transform = common if own is None else own.transform if common is None else common @ own.transform
        self.point = batch.outcomes.points(layout, fits)[0]
        inner = self.point if self.transform is None else np.linalg.solve(self.transform, self.point[..., None])[..., 0]
        self.free = inner[:, layout.free]

    def sums(self, what: str, which: Any = slice(None), free: Any = None) -> list[np.ndarray]:
        return self._batch.dispatcher.sums(what, self.fits[which], self.free if free is None else free, self._reshape)

    def checked(self, what: str) -> list[np.ndarray]:
        sums = self.sums(what)
        if not np.isclose(sums[0], self._batch.outcomes.loglik[self.fits], rtol=1e-8, atol=1e-5).all():
            raise ValueError(CHANGED)
        return sums

    def errors(self, root: np.ndarray) -> np.ndarray:
        layout = self._batch.layout
        spread = layout.report(self.point)[1](directions_in_user_units(layout, self.transform, root))
        return np.linalg.norm(spread, axis=-1)


def _root(information: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the inverse in the directions that have curvature; and whether all have."""
    diagonal = np.abs(np.diagonal(information, axis1=1, axis2=2))
    unit = np.where(diagonal > 1e-300, diagonal, np.inf) ** -0.5
    values, vectors = np.linalg.eigh(np.nan_to_num(information * unit[:, None] * unit[..., None]))
    return unit[..., None] * vectors / np.sqrt(np.where(values > 1e-9, values, np.inf))[:, None], values[:, 0] > 1e-9


class Batch(KeptBatch):
    """`given` holds the user's starts."""

    def __init__(self, source: Source, outcomes: Outcomes, settings: Settings, given: np.ndarray) -> None:
        super().__init__(source.problem, outcomes, not isinstance(source, Grouped) or bool(source.stride))
        self.source: Source = source
        self.settings, self._given = settings, given
        self._one_by_one = self.problem.model.grouping is not None or self.layout.is_large
        if self.problem.penalty is not None:
            self._take_out_penalty()
        outcomes.errors[:, np.setdiff1d(np.arange(outcomes.errors.shape[1]), self.layout.free_entries)] = np.nan

    @functools.cached_property
    def dispatcher(self) -> Dispatcher:
        return Dispatcher(self.source, self.settings, self._given, 0)

    def single(self, at: int, facts: Any = None) -> Fitted:
        """Raises what `fit` would if the data are bad."""
        outcomes, problem = self.outcomes, self.source.single(at)
        given, settings = (
            self._given if self._given.ndim == 1 else self._given[at],
            replace(self.settings, device="cpu"),
        )
        if outcomes.cause[at] == Cause.MAXIMUM and settings.optimizer is None:
            given, settings = outcomes.points(self.layout, np.array([at]))[0][0], replace(settings, starts=None)
        rows = problem.rows
        if problem.recipe.total == rows.count and rows.positions is not None and problem.table is not None:
            problem = problem.replace(rows=rows.replace(positions=None), table=problem.table.take(rows.positions))
        solved = solve(problem, settings, given)._replace(maxima=self.maxima(at))
        if outcomes.cause[at] == Cause.MAXIMUM:
            solved.verdict.summit.steps[:] = outcomes.steps[at]
            if (
                settings.optimizer is None
                and not np.isclose(
                    solved.height + solved.penalty, outcomes.loglik[at], rtol=1e-8, atol=1e-5, equal_nan=False
                )
                and np.isfinite(outcomes.loglik[at])
            ):
                raise ValueError(CHANGED)
        return fitted_of(problem, solved, settings)

    def _chunks(self, fits: np.ndarray, whiten: bool = True) -> Iterator[_Some]:
        step = max(_CHUNK_NUMBERS // (8 * self.layout.size**2), 64)
        for some in (fits[start : start + step] for start in range(0, len(fits), step)):
            own = OwnDesigns(self.source, some, self.dispatcher.pack_rows) if whiten else None
            ill = np.zeros(len(some), bool) if own is None else own.ill
            yield from (_Some(self, some[each], designs) for each, designs in ((~ill, None), (ill, own)) if each.any())

    def _take_out_penalty(self) -> None:
        """As `with_penalty_apart`."""
        outcomes, is_firth = self.outcomes, self.problem.penalty == FIRTH
        finite = np.flatnonzero(np.isfinite(outcomes.loglik))
        if self._one_by_one and len(finite):
            outcomes.loglik[finite] += self.problem.penalty.values(outcomes.points(self.layout, finite)[0])[:, 0]  # pyright: ignore
        for some in self._chunks(finite[:0] if self._one_by_one else finite, is_firth):
            outcomes.loglik[some.fits], _, hessian = some.sums("hessian")
            if is_firth:
                outcomes.errors[some.fits] = 0 * outcomes.errors[some.fits] + some.errors(_root(-hessian)[0])
        for fit in np.flatnonzero(np.isfinite(outcomes.errors).any(axis=1)).tolist() if self.surveyed else ():
            outcomes.errors[fit] = np.linalg.norm(self.single(fit).entry_root(Errors()), axis=1)  # with centred scores

    def _split(self, wanted: Any) -> tuple[np.ndarray, list[int]]:
        plain = np.isin(self.outcomes.cause, _PLAIN) & (not self._one_by_one)
        return np.flatnonzero(wanted & plain), np.flatnonzero(wanted & ~plain).tolist()

    def other_errors(self, asked: Errors) -> np.ndarray:
        kind, outcomes = asked.checked(self.surveyed).kind, self.outcomes
        errors, (together, alone) = outcomes.errors.copy(), self._split(np.isfinite(outcomes.errors).any(axis=1))
        if kind not in ("sandwich", "opg") or asked.cluster is not None:
            together, alone = together[:0], [*together.tolist(), *alone]
        counts_penalty = self.problem.penalty not in (None, FIRTH)
        for some in self._chunks(together, not counts_penalty):
            (_, score, products), plain = some.checked("products"), some.sums("hessian")[2]
            if self.problem.penalty is not None:  # centred, as in `RowScores`
                products -= score[:, None] * score[..., None] / outcomes.nobs[some.fits, None, None]
            hessian = some.sums("penalized")[2] if counts_penalty else plain
            root, full = _root(-hessian)
            mixing = (
                sandwich_root(root, products) if kind == "sandwich" else inverse_root(root, products + plain - hessian)
            )
            errors[some.fits] = 0 * errors[some.fits] + some.errors(root @ mixing)
            alone += some.fits[~full & (counts_penalty | (outcomes.cause[some.fits] == Cause.MAXIMUM))].tolist()
        for fit in alone:
            errors[fit] = 0 * errors[fit] + np.linalg.norm(self.single(fit).entry_root(asked), axis=1)
        return errors

    def profile_intervals(self, entries: list[int], level: float) -> tuple[np.ndarray, np.ndarray]:
        """(fits, entries, 2) ends and their kinds."""
        self.problem.rows.require_likelihood("A profile")
        outcomes, scales = self.outcomes, Scales.of_entries(self.layout, entries)
        values = np.full((self.source.count, len(entries), 2), np.nan)
        kinds = np.full(values.shape, End.FAILED, np.int8)

        def follow(fits: Any, land: Landscape) -> None:
            estimates, errors = (each[fits][:, entries] for each in (outcomes.values, outcomes.errors))
            values[fits], kinds[fits], _ = profiles.intervals(land, scales, estimates, errors, level)

        together, alone = self._split(HAS_MAXIMUM[outcomes.cause])
        for some in self._chunks(together, self.problem.penalty in (None, FIRTH)):
            some.checked("hessian" if self.problem.penalty else "penalized")

            def loss(which: np.ndarray, free: np.ndarray, some: _Some = some) -> list[np.ndarray]:
                return [-each for each in some.sums("penalized", which, free)]

            def own(at: int, some: _Some = some) -> Any:
                return self.source.single(int(some.fits[at]))

            edges = np.zeros(some.free.shape, bool)
            follow(some.fits, Landscape(self.problem, loss, some.free, some.transform, edges, own, self.settings))
        for fit in alone:
            follow([fit], self.single(fit).landscape())
        return values, kinds
