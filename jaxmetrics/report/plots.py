"""Pictures of a fit. Each draws on the axes given, or on new ones, and returns them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxmetrics.runtime.faults import InputError

_MOST_POINTS = 5_000
_MOST_LABELS = 10
_DATA, _MODEL, _CHECK = "#8a939c", "#0b62a4", "#d1500f"


def _pyplot() -> Any:
    try:
        from matplotlib import pyplot
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("plots need the plot extra: pip install matplotlib") from error
    return pyplot


def _axes(ax: Any, height: float = 4) -> Any:
    if ax is None:
        ax = _pyplot().subplots(figsize=(6.4, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _literal(text: object) -> str:
    return str(text).replace("$", r"\$")


def _finish(ax: Any, x: str, y: str) -> Any:
    ax.set(xlabel=_literal(x), ylabel=_literal(y))
    ax.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, fontsize="small")
    return ax


class _Positions(NamedTuple):
    """Where rows go on the horizontal axis."""

    values: np.ndarray
    categories: bool


def _scatter(ax: Any, x: pd.Series, y: np.ndarray) -> _Positions:
    rng = np.random.default_rng(0)
    shown = rng.choice(len(y), min(len(y), _MOST_POINTS), replace=False)
    if categories := x.dtype.kind not in "iufM":
        values, levels = pd.factorize(x, sort=True)
        ax.set_xticks(range(len(levels)), map(_literal, levels))
    elif x.dtype.kind == "M":
        from matplotlib import dates

        ax.xaxis_date()
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))
        values = dates.date2num(x.dt.tz_localize(None).to_numpy())
    else:
        values = x.to_numpy(float)
    label = "data" if len(shown) == len(y) else f"{len(shown):,} of {len(y):,} rows"
    jitter = categories * rng.uniform(-0.15, 0.15, len(shown))
    opacity = float(np.clip(12 / np.sqrt(len(shown)), 0.2, 0.8))
    ax.scatter(values[shown] + jitter, y[shown], s=10, color=_DATA, alpha=opacity, linewidths=0, label=label)
    return _Positions(values, categories)


class _Bins:
    """Rows in up to `count` bins of equal size, or in a bin per value if there are no more than that."""

    def __init__(self, x: np.ndarray, weights: np.ndarray, count: int) -> None:
        edges = np.unique(x)
        if len(edges) > count:
            edges = np.unique(np.quantile(x, np.arange(1, count + 1) / count, method="lower"))
        self._codes, self._weights = np.searchsorted(edges, x), weights
        self.totals = np.bincount(self._codes, weights)

    def means(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._codes, self._weights * values) / self.totals


def smooth(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray, span: float = 0.5
) -> tuple[np.ndarray, np.ndarray]:
    """Local lines with tricube weights over the nearest `span` of the rows, fitted to fine bins' means."""
    bins = _Bins(x, weights, 400)
    at, means = bins.means(x), bins.means(y)
    if len(at) < 6:
        return at, means
    offsets = (at[None] - at[:, None]) / np.ptp(at)
    order = np.abs(offsets).argsort(1)
    neighbours = np.maximum((bins.totals[order].cumsum(1) < span * bins.totals.sum()).sum(1), 4)
    reach = np.sort(np.abs(offsets), 1)[np.arange(len(at)), neighbours]
    kernel = bins.totals * np.maximum(1 - np.abs(offsets / reach[:, None]) ** 3, 0) ** 3
    kernel /= kernel.sum(1, keepdims=True)
    center = (kernel * offsets).sum(1)
    spread = offsets - center[:, None]
    return at, kernel @ means - center * (kernel * spread @ means) / (kernel * spread**2).sum(1)


def residuals(x: pd.Series, resid: np.ndarray, weights: np.ndarray, ax: Any) -> Any:
    ax = _axes(ax)
    positions = _scatter(ax, x, resid)
    ax.axhline(0, color="black", linewidth=0.8)
    if positions.categories:
        bins = _Bins(positions.values, weights, len(resid))
        ax.plot(bins.means(positions.values), bins.means(resid), "o", color=_CHECK, label="mean")
    else:
        ax.plot(*smooth(positions.values, resid, weights), color=_CHECK, linewidth=2, label="local mean")
    return _finish(ax, str(x.name), "residual")


def coefficients(estimates: pd.DataFrame, level: float, ax: Any) -> Any:
    ax = _axes(ax, height=1.1 + 0.32 * len(estimates))
    places = np.arange(len(estimates))
    ax.axvline(0, color="black", linewidth=0.8)
    ax.hlines(places, estimates.conf_low, estimates.conf_high, color=_MODEL, linewidth=2)
    ax.plot(estimates.estimate, places, "o", color=_MODEL)
    ax.set_yticks(places, map(_literal, estimates.index))
    ax.set(ylim=(len(places) - 0.5, -0.5), xlabel=f"estimate and {100 * level:g}% interval")
    return ax


def ranked_coefficients(estimates: pd.DataFrame, term: str, level: float, ax: Any) -> Any:
    """For more fits than can be named."""
    ax, estimates, places = _axes(ax), estimates.sort_values("estimate"), np.arange(1, len(estimates) + 1)
    ax.axhline(0, color="black", linewidth=0.8)
    ax.vlines(
        places,
        estimates.conf_low,
        estimates.conf_high,
        color=_DATA,
        linewidth=0.5,
        label=f"{100 * level:g}% interval",
    )
    ax.plot(places, estimates.estimate, color=_MODEL, linewidth=2, label="estimate")
    return _finish(ax, "fits, in order of the estimate", term)


def fit_over_data(
    x: pd.Series,
    y: pd.Series,
    fitted: np.ndarray,
    weights: np.ndarray,
    curve: pd.DataFrame | None,
    bins: int,
    ax: Any,
) -> Any:
    """`curve` is the prediction along `x`. Without it the fit is shown by its own mean in each bin."""
    ax = _axes(ax)
    positions = _scatter(ax, x, y.to_numpy())
    binned = _Bins(positions.values, weights, len(y) if positions.categories else bins)
    at = binned.means(positions.values)
    if curve is None:
        style = (
            {"linestyle": "", "marker": "_", "markersize": 18, "markeredgewidth": 2}
            if positions.categories
            else {}
        )
        ax.plot(at, binned.means(fitted), color=_MODEL, linewidth=2, label="mean of the fit", **style)
    else:
        ax.plot(curve.index, curve.estimate, color=_MODEL, linewidth=2, label="fit")
        ax.fill_between(curve.index, curve.conf_low, curve.conf_high, color=_MODEL, alpha=0.18, linewidth=0)
    ax.plot(at, binned.means(y.to_numpy()), "o", color=_CHECK, markersize=5, label="binned means")
    return _finish(ax, str(x.name), str(y.name))


def coefficient_path(path: pd.DataFrame, chosen: float, ax: Any) -> Any:
    """The largest few at the least penalty get a colour, and their name at the end of their line."""
    ax = _axes(ax)
    path = path.loc[path.index > 0, path.any()].sort_index(ascending=False)
    named = path.iloc[-1].abs().nlargest(_MOST_LABELS).index
    if len(named) < path.shape[1]:
        ax.plot(path.index, path.drop(columns=named).to_numpy(), color=_DATA, linewidth=0.6, alpha=0.6)
    ends = path.iloc[-1][named].sort_values()
    gap = 0.05 * np.ptp(np.append(path.to_numpy(), 0))
    heights = np.maximum.accumulate(ends.to_numpy() - gap * np.arange(len(ends))) + gap * np.arange(len(ends))
    for (term, end), height in zip(
        ends.items(), heights - np.mean(heights - ends) if len(ends) else [], strict=True
    ):
        color = ax.plot(path.index, path[term])[0].get_color()
        place = {"xytext": (1.03, height), "textcoords": ("axes fraction", "data"), "va": "center"}
        leader = {"arrowstyle": "-", "color": color, "linewidth": 0.5, "relpos": (0, 0.5)}
        ax.annotate(
            _literal(term), (path.index[-1], end), color=color, fontsize="small", arrowprops=leader, **place
        )
    ax.axvline(chosen, color="black", linestyle="--", linewidth=0.8)
    ax.set(xscale="log", xlabel="lam (dashed: chosen)", ylabel="coefficient x standard deviation")
    ax.margins(x=0.01)
    ax.invert_xaxis()
    return ax


def validation_curve(cv: pd.DataFrame, best: float, one_se: float, ax: Any) -> Any:
    ax = _axes(ax)
    ax.errorbar(cv.index, cv.mse, cv.se, fmt="o", markersize=3, color=_MODEL, ecolor=_DATA, elinewidth=0.7)
    ax.axvline(best, color=_CHECK, linestyle="--", label=f"least error: {best:.3g}")
    ax.axvline(one_se, color="black", linestyle=":", label=f"one standard error: {one_se:.3g}")
    ax.set_xscale("log")
    ax.invert_xaxis()
    return _finish(ax, "lam", "cross-validated mean squared error")


def process(panels: Mapping[str, pd.DataFrame], means: Mapping[str, float], band: str, axes: Any) -> Any:
    """A panel for each term. Returns the figure."""
    if axes is None:
        columns = 2 if len(panels) == 4 else min(len(panels), 3)
        rows = -(-len(panels) // columns)
        size = (max(3.3 * columns, 5.5), 2.6 * rows + 0.5)
        axes = _pyplot().subplots(rows, columns, figsize=size, layout="constrained", squeeze=False)[1].ravel()
        for spare in axes[len(panels) :]:
            spare.remove()
    if len(axes := np.ravel(axes)) < len(panels):
        raise InputError(f"axes must have a place for each of {len(panels)} terms; got {len(axes)}")
    for ax, (term, table) in zip(map(_axes, axes), panels.items(), strict=False):
        table = table.sort_index()
        ax.plot(
            table.index,
            table.estimate,
            color=_MODEL,
            marker=("o" if len(table) < 12 else ""),
            label="quantile",
        )
        if "conf_low" in table:
            ax.fill_between(
                table.index, table.conf_low, table.conf_high, color=_MODEL, alpha=0.2, linewidth=0, label=band
            )
        if term in means:
            ax.axhline(means[term], color=_CHECK, linestyle="--", label="OLS")
        ax.set(title=_literal(term), xlabel=table.index.name)
    figure = axes[0].figure
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return figure
