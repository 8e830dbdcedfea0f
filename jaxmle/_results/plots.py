"""Pictures of a fit, drawn with matplotlib on one pair of axes each."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.special

from .._data.design import spread
from .._inference.intervals import half_width
from .._inference.simulation import densities, quantile_residuals
from .._models.composing import Observed, in_support, response_of
from .._models.tails import has_tails
from .._wording import choices, listing, printable
from .base import chosen_entries, generator

if TYPE_CHECKING:
    from .fit import Fit

_INK, _DATA, _GUIDE, _ACCENT = "#1f4e79", "#c9d3dc", "#6b6b6b", "#c0504d"
_MOST_MARKS = 2000


def _text(label: Any) -> str:
    """Users' names must not be read as mathematics."""
    return printable(label).replace("$", r"\$")


def _response_name(fit: "Fit") -> str:
    return _text(fit._fitted.problem.recipe.roles.data[response_of(fit.model)])


def _density(fit: "Fit", ax: Any, *, bins: Any = None) -> None:
    fitted = fit._fitted
    fitted.require_rows("This plot")
    problem = fitted.by_rows("This plot")
    model, rows, name = problem.model, problem.rows, response_of(problem.model)
    y = rows.data[name]
    if isinstance(model.logpdf, Observed) or y.ndim > 1:
        raise ValueError('A histogram shows neither censored nor vector responses. For the first, use plot("qq").')
    labels, low, high = problem.recipe.labels, float(y.min()), float(y.max())
    discrete = model.discrete or (model.discrete is None and y.dtype.kind != "f")
    width = max(int(high - low) // 60, 1)
    margin = 0.08 * (high - low or 1)
    grid = np.arange(low, high + 1, width) if discrete else np.linspace(low - margin, high + margin, 300)
    some = rows.take(spread(rows.count, 500 if rows.designs or len(rows.data) > 1 or rows.offsets else 1))
    allowed = np.array(
        [
            np.broadcast_to(in_support(model, {**some.data, name: np.full(some.count, each)}), some.count)
            for each in grid
        ]
    )
    heights = np.where(allowed, np.nan_to_num(densities(problem, some, fitted.solved.point, grid), posinf=np.nan), 0.0)
    heights = np.average(heights, axis=1, weights=some.weights)
    usual = int(np.clip(2 * rows.nobs ** (1 / 3), 8, 60))
    bins = bins if bins is not None else np.append(grid, grid[-1] + width) - 0.5 if discrete else usual
    tallest = ax.hist(
        y.astype(float),
        bins,
        density=True,
        weights=rows.weights,
        color=_DATA,
        edgecolor="white",
        linewidth=0.6,
        label="Data",
    )[0].max()
    ax.plot(
        grid, heights, "o" if discrete and width == 1 else "-", color=_INK, markersize=4, linewidth=1.8, label="Fitted"
    )
    if labels is not None:
        ax.set_xticks(range(len(labels)), [_text(each) for each in labels])
    elif discrete:
        ax.xaxis.get_major_locator().set_params(integer=True)
    ax.set(xlabel=_response_name(fit), ylabel="Probability" if discrete else "Density")
    ax.set_ylim(0, 1.08 * min(max(tallest, np.nanmax(heights)), 2 * tallest))
    ax.legend(frameon=False)


def _qq(fit: "Fit", ax: Any, *, level: float = 0.95, seed: int = 0) -> None:
    half_width(level)
    fitted = fit._fitted
    fitted.require_rows("This plot")
    problem = fitted.by_rows("This plot")
    rows = problem.rows
    if rows.frequencies is not None:  # each observation of a row needs its own random place
        places = (np.arange(count := int(np.clip(round(rows.nobs), 1, 1e6))) + 0.5) * rows.nobs / count
        rows = rows.take(np.searchsorted(np.cumsum(rows.frequencies), places)).replace(frequencies=None)
    residuals = quantile_residuals(problem.with_rows(rows), fitted.solved.point, generator(seed))
    order = np.argsort(residuals)
    weights = np.ones(rows.count) if rows.sampling is None else rows.sampling / rows.sampling.mean()
    ranks, count = np.cumsum(weights[order]) - (weights[order] - 1) / 2, rows.nobs
    expected = scipy.special.ndtri((ranks - 0.5) / count)
    # Evenly along the axis, so that every point in the tails is kept.
    kept = np.unique(np.searchsorted(expected, np.linspace(expected[0], expected[-1], _MOST_MARKS)))
    ranks, expected = ranks[kept], expected[kept]
    band = (
        scipy.special.ndtri(scipy.special.betaincinv(ranks, count + 1 - ranks, each))
        for each in ((1 - level) / 2, (1 + level) / 2)
    )
    ax.fill_between(expected, *band, color=_DATA, alpha=0.7, linewidth=0, label=f"{100 * level:g}% pointwise band")
    ax.axline((0, 0), slope=1, color=_GUIDE, linewidth=0.8)
    ax.plot(expected, residuals[order][kept], "o", color=_INK, markersize=2.5)
    ax.set(xlabel="Normal quantile", ylabel="Quantile residual")
    ax.legend(frameon=False, loc="upper left")


def _calibration(fit: "Fit", ax: Any, *, bins: int = 10, level: float = 0.95) -> None:
    if not fit.model.labels:
        raise ValueError('A calibration plot is for a response of labels. For numbers, use plot("qq").')
    z, rows, labels = half_width(level), fit._fitted.problem.rows, fit._fitted.problem.recipe.labels or ()
    chances = fit.predict()[slice(None) if rows.positions is None else rows.positions]
    y, weights = rows.data[response_of(fit.model)], np.ones(rows.count) if rows.weights is None else rows.weights
    squares = weights if rows.sampling is None else weights * rows.sampling
    ax.axline((0, 0), slope=1, color=_GUIDE, linewidth=0.8)
    for code, p in [(1, chances)] if chances.ndim == 1 else enumerate(chances.T):
        edges = np.quantile(p, np.linspace(0, 1, bins + 1)[1:-1], method="inverted_cdf", weights=weights)
        group = np.unique(np.searchsorted(edges, p), return_inverse=True)[1]
        total, predicted, seen, square = (
            np.bincount(group, each) for each in (weights, weights * p, weights * (y == code), squares)
        )
        seen, count = seen / total, total**2 / square
        centre, half = ((seen * count + z**2 / 2), z * np.sqrt(seen * (1 - seen) * count + z**2 / 4)) / (
            count + z**2
        )  # Wilson's
        colour = _INK if chances.ndim == 1 else f"C{code}"
        ax.vlines(predicted / total, centre - half, centre + half, color=colour, linewidth=1)
        ax.plot(predicted / total, seen, "o", color=colour, markersize=4.5, label=_text(labels[code]), clip_on=False)
    top = min(max(ax.get_xlim()[1], ax.get_ylim()[1]), 1.0)
    ax.set(
        xlabel="Predicted probability",
        ylabel=f"Observed share, with {100 * level:g}% interval",
        xlim=(0, top),
        ylim=(0, top),
    )
    if chances.ndim > 1:
        ax.legend(ax.get_lines()[1:], [_text(each) for each in labels], frameon=False)


def _coefficients(fit: "Fit", ax: Any, names: Any = None, *, level: float = 0.95, **errors: Any) -> None:
    layout = fit._fitted.layout
    slopes = [name for name in fit.names if ":" in name and not name.endswith(":Intercept")]
    chosen = [layout.entry_names[at] for at in chosen_entries(layout, names or slopes or None)]
    table, places = fit.table(level, **errors, names=chosen), np.arange(len(chosen))
    known = table.se.notna().to_numpy()
    if table.z.notna().any():
        ax.axvline(0, color=_GUIDE, linewidth=0.8)
    ax.hlines(places[known], table.lower[known], table.upper[known], color=_INK, linewidth=1.5)
    ax.plot(table.estimate[known], places[known], "o", color=_INK, markersize=4.5)
    for place, value in zip(places[~known], table.estimate[~known], strict=True):
        note = "not determined" if np.isnan(value) else f"at its limit, {value:g}".replace("inf", "∞").replace("-", "−")
        ax.text(
            0.5,
            place,
            note,
            color=_ACCENT,
            backgroundcolor="white",
            ha="center",
            va="center",
            transform=ax.get_yaxis_transform(),
        )
    ax.set_yticks(places, [_text(name) for name in chosen])
    ax.set(xlabel=f"Estimate, with {100 * level:g}% interval", ylim=(len(chosen) - 0.5, -0.5))


def _profile(fit: "Fit", ax: Any, name: Any = None, *, level: float = 0.95, **options: Any) -> None:
    if name is None and len(fit.names) > 1:
        raise ValueError(f'Say which profile, as in plot("profile", "{fit.names[-1]}").')
    name, cut = name or fit.names[0], half_width(level) ** 2
    curve = fit.profile(name, **{"points": 81, "level": 1 - (1 - level) / 10, **options})
    interval = fit.profile_interval(name, level).iloc[0]
    ax.plot(curve.value, curve.deviance, color=_INK, linewidth=1.8, label="Profile")
    estimate, error = (fit.delta(name) if callable(name) else fit.table().loc[[interval.name]]).iloc[0, :2]
    if np.isfinite(error):
        wald = ((curve.value - estimate) / error) ** 2
        ax.plot(
            curve.value,
            wald.where(wald < max(curve.deviance.max(), cut)),
            "--",
            color=_GUIDE,
            linewidth=1,
            label="Wald",
        )
    ax.axhline(cut, color=_ACCENT, linewidth=0.8, label=f"{100 * level:g}% level")
    ends = [
        end
        for end, kind in ((interval.lower, interval.lower_end), (interval.upper, interval.upper_end))
        if kind == "found"
    ]
    ax.vlines(ends, 0, cut, color=_ACCENT, linewidth=0.8, linestyle=":")
    if (
        not np.allclose(np.diff(curve.value, 2), 0, atol=1e-6 * np.ptp(curve.value))
        and 0 < 20 * curve.value.min() < curve.value.max()
    ):
        ax.set_xscale("log")
    shown = curve.deviance[np.isfinite(curve.deviance)]
    ax.set(
        xlabel=_text(interval.name),
        ylabel="Deviance from the maximum",
        ylim=(min(shown.min(), 0), 1.25 * max(shown.max(), cut)),
    )
    ax.legend(frameon=False, loc="upper center", ncols=3, columnspacing=1.2, handlelength=1.6)


def _pair(fit: "Fit", names: tuple[str, ...]) -> list[int]:
    entries = chosen_entries(fit._fitted.layout, names or None)
    if len(entries) != 2:
        raise ValueError(f"Name two of the estimates, which are {listing(fit.names)}.")
    return entries


def _contour(fit: "Fit", ax: Any, *names: str, levels: Any = (0.68, 0.95)) -> None:
    entries, levels = _pair(fit, names), np.sort(np.ravel(levels))[::-1]
    first, second = (fit._fitted.layout.entry_names[at] for at in entries)
    for level, shade in zip(levels, np.linspace(0.15, 0.35, len(levels)), strict=True):
        edge = fit.contour(first, second, level, points=120).to_numpy()
        label = f"{100 * level:g}% region"
        if np.isfinite(edge).all():
            ax.fill(*edge.T, color=_INK, alpha=shade, linewidth=0, label=label)
        ax.plot(
            *np.vstack([edge, edge[:1]]).T,
            color=_INK,
            linewidth=1,
            label=None if np.isfinite(edge).all() else f"{label} (open)",
        )
    ax.plot(*fit._fitted.estimates.values[0, entries], "+", color="black", markersize=9, label="Estimate")
    ax.set(xlabel=_text(first), ylabel=_text(second))
    ax.legend(frameon=False)


def _path(fit: "Fit", ax: Any, *names: str) -> None:
    if not names:
        gaps = np.maximum(fit.history.max() - fit.history, 0)
        ax.plot(np.flatnonzero(gaps > 0), gaps[gaps > 0], "o-" if len(gaps) < 60 else "-", color=_INK, markersize=4)
        ax.xaxis.get_major_locator().set_params(integer=True)
        ax.set(xlabel="Step", ylabel="Log-likelihood still to gain", yscale="log")
        return
    fitted, entries = fit._fitted, _pair(fit, names)
    if not fitted.solved.path:
        raise ValueError("This fit did not keep its way: it has over 100 parameters, or its maximum is at a kink.")
    if np.isfinite(fitted.spread[entries]).all() and not fitted.surveyed:
        _contour(fit, ax, *names)
    way = fitted.layout.report(np.array(fitted.solved.path))[0][:, entries]
    ax.plot(*way.T, "o-", color=_ACCENT, markersize=3, linewidth=1, label="Steps")
    ax.plot(*way[0], "s", color=_ACCENT, markersize=6, label="Start")
    ax.set(xlabel=_text(fitted.layout.entry_names[entries[0]]), ylabel=_text(fitted.layout.entry_names[entries[1]]))
    ax.legend(frameon=False)


_KINDS: dict[str, Callable[..., None]] = {
    "density": _density,
    "qq": _qq,
    "calibration": _calibration,
    "coefficients": _coefficients,
    "profile": _profile,
    "contour": _contour,
    "path": _path,
}


def _usual_kind(fit: "Fit") -> str:
    model, rows = fit.model, fit._fitted.problem.rows
    if not rows.data or rows.data[response_of(model)].ndim > 1 or (model.grouping and not model.grouping.rows):
        return "coefficients"
    if model.labels:
        return "calibration" if rows.designs else "density"
    return "qq" if isinstance(model.logpdf, Observed) or (rows.designs and has_tails(model)) else "density"


def plot(fit: "Fit", kind: str | None, names: tuple[Any, ...], ax: Any, options: dict[str, Any]) -> Any:
    kind = kind or _usual_kind(fit)
    if kind not in _KINDS:
        raise ValueError(f"There is no plot {kind!r}. " + choices(kind, _KINDS, "plots"))
    try:
        from matplotlib import pyplot
    except ImportError:
        raise ImportError("Plots need matplotlib. Install it, or the `plot` extra.") from None
    if kind != "path":
        fit._fitted.require_maximum("This plot")
    own = ax is None
    if own:
        ax = pyplot.subplots(figsize=(5, 3.6), layout="constrained")[1]
    try:
        _KINDS[kind](fit, ax, *names, **options)
    except BaseException:
        if own:
            pyplot.close(ax.figure)  # pyright: ignore[reportArgumentType]
        raise
    if own and kind == "coefficients":
        ax.figure.set_figheight(min(1.0 + 0.3 * len(ax.get_yticks()), 40))  # pyright: ignore[reportAttributeAccessIssue]
    ax.spines[["top", "right"]].set_visible(False)
    return ax
