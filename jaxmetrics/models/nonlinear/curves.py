"""Ready-made means `a + b g(x)`, which find their own starts."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from jaxmetrics.runtime.faults import InputError

_MOST_ROWS = 500
_STARTS = 4
_WIDEST_FACTOR = 1e290
_RATES = np.concatenate([-np.geomspace(60, 0.02, 40), np.geomspace(0.02, 60, 40)])


class Curve(NamedTuple):
    code: str
    """With `{}` for the argument."""
    names: tuple[str, ...]
    """`a`, `b`, then those of `g`."""
    shape: Callable[..., np.ndarray]
    grid: Callable[[np.ndarray], list[np.ndarray]]
    """Values of each parameter of `g` that are worth a try."""
    centred: Callable[[np.ndarray], tuple[np.ndarray, float]] | None = None
    """If `g(x) = g(centred x) g(centre)`, those two arguments."""


def _power_grid(x: np.ndarray) -> list[np.ndarray]:
    if x.min() < 0:
        raise InputError(f"power(x) needs x to be zero or more; it goes down to {x.min():g}")
    exponents = _RATES / max(np.ptp(np.log(x[x > 0])), 1e-3)
    return [exponents if x.min() > 0 else exponents[exponents > 0]]


def _over_median(x: np.ndarray) -> tuple[np.ndarray, float]:
    return x / (centre := float(np.median(x[x > 0]))), centre


def _less_median(x: np.ndarray) -> tuple[np.ndarray, float]:
    return x - (centre := float(np.median(x))), centre


CURVES = {
    "power": Curve("a + b * {} ** c", ("a", "b", "c"), np.power, _power_grid, _over_median),
    "exponential": Curve(
        "a + b * exp(c * {})",
        ("a", "b", "c"),
        lambda x, c: np.exp(c * x),
        lambda x: [_RATES / np.ptp(x)],
        _less_median,
    ),
    "logistic": Curve(
        "a + b * sigmoid(({} - mid) / scale)",
        ("a", "b", "mid", "scale"),
        lambda x, mid, scale: expit((x - mid) / scale),
        lambda x: [
            np.concatenate(
                [np.quantile(x, np.linspace(0, 1, 15)), x.min() + np.ptp(x) * np.linspace(-0.3, 1.3, 9)]
            ),
            np.ptp(x) * np.geomspace(1, 0.002, 12),
        ],
    ),
}


def _candidates(curve: Curve, x: np.ndarray, limits: np.ndarray) -> Iterator[tuple[float, ...]]:
    grids = curve.grid(x)
    if "scale" in curve.names and limits[0, 0] == limits[1, 0]:
        grids[1] = np.concatenate(
            [grids[1], -grids[1]]
        )  # with `a` fixed, a falling curve needs a negative scale
    return itertools.product(
        *(np.unique(np.clip(grid, *limit)) for grid, limit in zip(grids, limits.T[2:], strict=True))
    )


def starts_for(
    curve: Curve, x: np.ndarray, y: np.ndarray, weights: np.ndarray, limits: np.ndarray
) -> np.ndarray:
    """The best few points of a grid over `g`, at each of which `a` and `b` come from a line's fit."""
    if not np.isfinite(x).all():
        x, y, weights = (values[np.isfinite(x)] for values in (x, y, weights))
    if not len(x) or not np.ptp(x):
        raise InputError("the curve's argument must vary")
    rows = (
        np.argsort(x)[np.linspace(0, len(x) - 1, _MOST_ROWS).astype(int)]
        if len(x) > _MOST_ROWS
        else slice(None)
    )
    points = np.array(list(_candidates(curve, x, limits)))
    x, y, shares = x[rows], y[rows], weights[rows] / weights[rows].sum()
    x, centre = curve.centred(x) if curve.centred else (x, None)
    with np.errstate(all="ignore"):
        g = curve.shape(x[None], *points.T[:, :, None])
        factor = np.ones(len(g)) if centre is None else curve.shape(centre, *points.T)
        b_limits = limits[:, 1, None] * np.clip(factor, 1 / _WIDEST_FACTOR, _WIDEST_FACTOR)
        floating = limits[0, 0] < limits[1, 0]
        g_mean, y_mean = (g @ shares, y @ shares) if floating else (np.zeros(len(g)), limits[0, 0])
        spread = g - g_mean[:, None]
        b = np.clip(spread * (y - y_mean) @ shares / (spread**2 @ shares), *b_limits)
        a = np.clip((y - b[:, None] * g) @ shares, *limits[:, 0])
        order = np.argsort((y - a[:, None] - b[:, None] * g) ** 2 @ shares)
        in_range = (factor < _WIDEST_FACTOR) & (factor > 1 / _WIDEST_FACTOR)
        if not in_range[order[0]]:
            raise InputError(
                f"the curve is so steep, this far from zero, that b is beyond the range of numbers. Measure "
                f"its argument from a nearer origin or in larger units, as in exponential(x - {centre:.10g})"
            )
        return np.column_stack([a, b / factor, points])[np.resize(order[in_range[order]][:_STARTS], _STARTS)]
