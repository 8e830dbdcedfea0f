"""What a point is when `certify` could not vouch for it, found from the sums alone, for any model."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .newton import ENDLESS, PROBE, at_rounding
from .outcome import Cause, Doubts, Summit, Verdict, assign, select
from .probes import DOUBTFUL_CURVATURE, Evaluate, Site, times

# (which fits, their starts, the coordinates to hold still, the steps already taken) -> where they end
Climb = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], Summit]

_ROUNDS = 8
_STRIDES = 30  # along a valley, each doubling the way
_COLLAPSE = 15  # on a log scale


class Kinds(NamedTuple):
    """Flags by coordinate."""

    unitless: np.ndarray
    coefficients: np.ndarray
    logged: np.ndarray  # coefficients on a log or logit scale


def settle(evaluate: Evaluate, climb: Climb | None, summit: Summit, start: np.ndarray, kinds: Kinds) -> Verdict:
    """Judge each summit. Where that shows a way on, from a saddle or along an edge, `climb` again."""
    which = np.arange(len(start))
    sides = np.zeros_like(start)
    verdict, onward, sides = _judge(evaluate, summit, start, sides, kinds, kick=climb is not None)
    for _ in range(_ROUNDS if climb else 0):
        going = np.isfinite(onward).all(axis=1) & verdict.summit.done[which]
        if climb is None or not going.any():
            break
        which, sides, before = which[going], sides[going], select(verdict.summit, which[going])
        summit = climb(which, onward[going], sides != 0, before.steps)
        if sides.any():  # the climb saw no slope in the coordinates that it held
            summit = summit._replace(gradient=evaluate(which, summit.point, "score")[1])
        summit = summit._replace(peak=np.maximum(summit.peak, before.peak))
        latest, onward, sides = _judge(_among(evaluate, which), summit, start[which], sides, kinds, kick=False)
        # Leaving a flat point was only a try, which counts if it led higher.
        gained = (before.value - summit.value) * summit.count > 1e-6
        kept = gained | (verdict.cause[which] != Cause.FLAT)
        assign(verdict, which[kept], select(latest, kept))
        onward[~kept] = np.nan
    if climb is not None:
        _follow_curves(evaluate, climb, verdict, start, kinds)
    return verdict


def _follow_curves(evaluate: Evaluate, climb: Climb, verdict: Verdict, start: np.ndarray, kinds: Kinds) -> None:
    """A curved way to a limit looks like a ridge, or slows the climb to a crawl. Hold one coordinate, and climb.

    Along a ridge nothing is lost by going back. Toward a limit something is, and nothing by going on.
    """
    assert verdict.doubts is not None
    valley = _valley(verdict)
    which = np.flatnonzero((verdict.cause == Cause.FLAT) | valley.any(axis=1))
    summit, doubts, valley = select(verdict.summit, which), select(verdict.doubts, which), valley[which]
    way, weak = summit.point - start[which], doubts.weak + doubts.basis * valley[:, None]
    crawled = verdict.cause[which] != Cause.FLAT
    unit, loading = (np.linalg.norm(each, axis=-1) for each in (doubts.basis, weak))
    held = np.arange(way.shape[1]) == (np.abs(way) * loading / unit**2).argmax(axis=1, keepdims=True)
    noise = 1e-6 + 1e-11 * np.abs(summit.count * summit.value)

    def climbed(asked: np.ndarray, starts: np.ndarray, before: Summit) -> tuple[Summit, np.ndarray]:
        found = climb(which[asked], starts[asked], held[asked], 0 * summit.steps[asked])
        return found, (found.value - before.value[asked]) * found.count

    asked, most = (way * held * loading).any(axis=1), np.zeros_like(noise)
    if asked.any():
        behind, lost = climbed(asked, start[which], summit)
        # Surplus parameters can lose by going back too, but then the others end on a ridge or at a limit.
        size = np.where(kinds.unitless, 1.0, np.abs(behind.point) + np.abs(start[which][asked]))
        curvature = behind.count[:, None] * np.diagonal(behind.hessian, axis1=1, axis2=2)
        faded = (curvature < 1e-6 * behind.peak * behind.count[:, None]) & (curvature * size**2 < 1e-6)
        most[asked] = np.minimum(1e-3 * lost, 0.1)
        asked[asked] = np.isfinite(lost) & (lost > noise[asked]) & behind.done & ~(faded & ~held[asked]).any(axis=1)

    # A crawl may have stopped short of a maximum, so it is taken on until the gains are lost in rounding.
    last, limited = Summit(*map(np.array, summit)), np.zeros_like(asked)
    for _ in range(_STRIDES):
        if not asked.any():
            break
        step = np.where(crawled, 1.0, 0.3)[:, None] * np.where(kinds.unitless, np.sign(way), last.point - start[which])
        ahead, lost = climbed(asked, last.point + step * held, last)
        assign(last, asked, ahead)
        blur, slow = 1e-3 * noise[asked] + _rounding(_among(evaluate, which[asked]), ahead), crawled[asked]
        slight = ahead.done & (blur + (summit.value[asked] - ahead.value) * ahead.count < most[asked])
        limited[asked] = (lost < blur) & (~slow | (slight & (lost > -blur)))
        asked[asked] = slow & slight & (lost <= -blur)
    drift = last.point - summit.point
    drift *= np.abs(drift) > 0.05 * np.where(kinds.unitless, 1.0, np.abs(summit.point))
    fits, drift = which[limited], drift[limited]
    verdict.cause[fits] = kind_of_limit(drift, kinds)
    verdict.doubts.drift[fits], verdict.doubts.flat[fits], verdict.doubts.weak[fits] = drift, 0.0, weak[limited]
    verdict.root[fits] *= ~valley[limited, None]


def _valley(verdict: Verdict) -> np.ndarray:
    """Where a climb gave out on the floor of a narrow valley, the columns of the basis that run along it."""
    summit, doubts = verdict.summit, verdict.doubts
    assert doubts is not None
    curvature = summit.count[:, None] * np.vecdot(doubts.basis.mT, doubts.basis.mT @ summit.hessian)
    along = np.asarray(~verdict.root.any(axis=1))
    along[:, 0] |= curvature[:, 0] < DOUBTFUL_CURVATURE
    off = np.linalg.norm(times(verdict.root.mT, summit.gradient) * ~along, axis=1) * np.sqrt(summit.count)
    gave_out = np.isin(verdict.cause, [Cause.STALLED, Cause.OUT_OF_STEPS]) & ~doubts.named.any(axis=1)
    return along & (gave_out & (off < 0.05))[:, None]


def _rounding(evaluate: Evaluate, summit: Summit) -> np.ndarray:
    """How far rounding may move the log-likelihood, from its scatter over moves too short to matter."""
    every = np.arange(len(summit.point))
    values = [evaluate(every, summit.point * (1 + 1e-13 * k), "value")[0] for k in range(1, 7)]
    return 3 * summit.count * np.ptp([summit.value, *values], axis=0)


def kind_of_limit(drift: np.ndarray, kinds: Kinds) -> np.ndarray:
    return np.where(((drift != 0) & kinds.coefficients).any(axis=1), Cause.SEPARATED, Cause.AT_LIMIT)


def _among(evaluate: Evaluate, which: np.ndarray) -> Evaluate:
    return lambda some, points, order: evaluate(which[some], points, order)


def _judge(
    evaluate: Evaluate, summit: Summit, start: np.ndarray, sides: np.ndarray, kinds: Kinds, kick: bool
) -> tuple[Verdict, np.ndarray, np.ndarray]:
    """The verdict; where to go on from (NaN if nowhere); and the walls that coordinates then lean on."""
    held = sides != 0
    site = Site(evaluate, summit, start, held, kinds.unitless)
    running = _running_away(summit, start, held, kinds)
    bounded = np.asarray(~running.any(axis=1))
    weak = site.weak_directions(bounded)
    root, hessian = site.root(weak), site.hessian
    level = bounded & site.is_level(root, weak)
    cause = np.where(summit.done, Cause.STALLED, Cause.OUT_OF_STEPS)

    bent = bounded & summit.done & (site.spectrum[:, 0] < -1e-9)
    ladder = [sign * 8.0**power * site.basis[..., 0] for power in range(-1, 4) for sign in (1, -1)]
    move = site.best_move(bent, ladder)
    saddle = move.any(axis=1) | (site.spectrum[:, 0] < -1e-4)
    cause[level & saddle] = Cause.SADDLE
    level &= ~saddle

    loose = level & weak.any(axis=1)
    drift, flat, back = _limit(site, loose, weak, start, kinds.unitless)
    cause[loose] = np.where(drift.any(axis=1), kind_of_limit(drift, kinds), Cause.FLAT)[loose]
    cause[back.any(axis=1)] = Cause.STALLED
    move += back
    cause[jumping := site.jumps(loose, summit.peak == 0)] = Cause.ROUGH
    move[jumping] = 0
    if kick:  # a saddle can be flat to second order, with a curved way up that no straight line finds
        move += site.uphill(cause == Cause.FLAT, site.basis * weak[:, None])

    firm = level & ~loose
    reaches = [PROBE, 100 * PROBE, PROBE / 100, 1000 * PROBE]  # long ones outrun rounding, short ones stay off kinks
    sound = site.agrees(firm, hessian, root, reaches) | (firm & held.all(axis=1))
    cause[firm] = np.where(sound, Cause.MAXIMUM, Cause.ROUGH)[firm]
    if (suspect := firm & ~sound & ~held.any(axis=1)).any():
        other_hessian, other_root = site.differenced(suspect, root)
        mended = site.agrees(suspect & site.is_level(other_root, weak), other_hessian, other_root, [3 * PROBE])
        cause[mended], root[mended], hessian[mended] = (Cause.DIFFERENCED, other_root[mended], other_hessian[mended])

    # An edge that one coordinate meets alone is held while the others climb on.
    walls, near = site.walls(bounded & ~level & summit.done)
    blocked = (walls != 0).sum(axis=1)
    close, far = (site.rise(blocked > 0, -reach * near * walls) for reach in (1e2, 1e4))
    spike = ((far > 0.1) & (far < 10 * close))[:, None] & (walls != 0)  # like a logarithm, not like a line
    leaning = (blocked == 1) & ~spike.any(axis=1)
    move[leaning] = 0
    released = held & (summit.gradient * sides > 0)
    cause[blocked > 0] = Cause.BLOCKED
    cause[held.any(axis=1) & np.isin(cause, [Cause.MAXIMUM, Cause.FLAT])] = Cause.AT_EDGE
    cause[released.any(axis=1)] = Cause.STALLED
    # A covariance that collapses leaves a Hessian that is singular to rounding before anything overflows.
    stuck = np.isin(cause, [Cause.STALLED, Cause.BLOCKED]) & ~leaning & (summit.peak > 0).all(axis=1)
    singular = stuck & (np.abs(site.spectrum).min(axis=1) < 1e-13)
    widest = np.max(summit.point, axis=1, where=kinds.unitless, initial=-np.inf, keepdims=True)
    collapsed = singular[:, None] & kinds.unitless & (summit.point < np.maximum(start, widest) - _COLLAPSE)
    running |= spike | collapsed
    cause[running.any(axis=1)] = Cause.UNBOUNDED

    goes_on = (move.any(axis=1) | leaning | released.any(axis=1)) & (cause != Cause.UNBOUNDED)
    named = np.where((cause == Cause.UNBOUNDED)[:, None], running, held | (walls != 0))
    # A scale that has hardly moved is one of those that set an edge, and is on its way to no limit.
    gone = (summit.point - start) * (~kinds.unitless | (np.abs(summit.point - start) > _COLLAPSE))
    drift = np.where(collapsed, -1.0, np.where(running, gone, drift))
    count = summit.count[:, None, None]
    summit = summit._replace(hessian=np.where(held[:, None] | held[..., None], summit.hessian, hessian / count))
    doubts = Doubts(site.basis, site.basis * (weak & loose[:, None])[:, None], flat, drift, named)
    verdict = Verdict(Summit(*map(np.array, summit)), cause, root * np.sqrt(count), doubts)
    return (
        verdict,
        np.where(goes_on[:, None], summit.point + move, np.nan),
        sides * ~released + walls * leaning[:, None],
    )


def _running_away(summit: Summit, start: np.ndarray, held: np.ndarray, kinds: Kinds) -> np.ndarray:
    """Coordinates along which the log-likelihood grew until the numbers gave out."""
    point, drift, unitless = summit.point, summit.point - start, kinds.unitless
    slope = -summit.count[:, None] * summit.gradient
    pushing = np.where(unitless, (np.abs(drift) > 60) & (slope * np.sign(drift) > 0.1), np.abs(point) > 1e100)
    pushing &= summit.done[:, None] | (np.abs(drift) > 200)
    exact = (
        at_rounding(np.abs(np.diagonal(summit.hessian, axis1=1, axis2=2)), point)
        & ~held
        & (summit.done | (summit.steps > 200))[:, None]
    )
    endless = (summit.value < -ENDLESS)[:, None] & (np.abs(drift) >= 1e-3 * np.abs(drift).max(axis=1, keepdims=True))
    signs = pushing | exact | endless
    # A scale that collapsed is the cause; the locations that it then pins down are not.
    scales = unitless | (kinds.logged & (slope * drift > _COLLAPSE))
    collapsed = scales & (np.abs(drift) > _COLLAPSE) & signs.any(axis=1, keepdims=True)
    return np.where(collapsed.any(axis=1, keepdims=True), collapsed, signs)


def _limit(
    site: Site, asked: np.ndarray, weak: np.ndarray, start: np.ndarray, unitless: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Tell directions that have faded on the way to a limit from those that were always flat.

    Returns the way to the limit, the flat directions, and a move to a better point if one turns up.
    """
    drift, better = np.zeros_like(start), np.zeros_like(start)
    for origin in (start, 0.0):  # the start may itself be far out, but a link saturates away from 0
        way = site.project(site.point - origin, weak)
        behind = site.rise(asked & ~drift.any(axis=1) & ~better.any(axis=1), -way)
        curved = np.abs(behind) > 100 * site.noise
        better += site.best_move(curved, [-share * way for share in (0.5, 0.75, 0.9, 1.0)])
        curved &= ~better.any(axis=1)
        ahead = site.rise(curved, 0.3 * way)
        for share in (0.03, 0.003):  # a probability that rounds to 1 can make the value NaN not far ahead
            ahead = np.fmin(ahead, site.rise(np.isinf(ahead), share * way))
        fading = ahead < np.minimum(1e-3 * behind, 0.01) + site.noise
        drift[fading] = way[fading]
    # While a scale goes to its limit, a location may only have moved into a range that suits it.
    mixed = np.asarray((drift * unitless).any(axis=1) & (drift * ~unitless).any(axis=1))
    mixed &= site.rise(mixed, 0.3 * drift * unitless) < 100 * site.noise
    drift[site.rise(mixed, 30 * drift * ~unitless) > 0.01] *= unitless
    fading, several = np.asarray(drift.any(axis=1)), weak.sum(axis=1) > 1
    flat = np.where(fading[:, None, None], site.always_flat(fading & several, weak, -drift), site.basis * weak[:, None])

    # A coordinate diverges only if putting it back costs something; others just wandered.
    extent = np.abs(drift) / site.unit
    moved = extent > 1e-5 * extent.max(axis=1, keepdims=True)
    needed = np.zeros_like(moved)
    for j in np.flatnonzero(moved[several].any(axis=0)):
        alone = drift * (np.arange(drift.shape[1]) == j)
        needed[:, j] = site.rise(moved[:, j] & several, -alone) > site.noise
    return (drift * np.where(needed.any(axis=1, keepdims=True), needed, moved), flat * asked[:, None, None], better)
