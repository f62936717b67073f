"""Derivatives of a formula's transformations, which are NumPy code that autodiff cannot enter."""

from collections.abc import Callable

import numpy as np

ACCURACY = 1e-7
"""That callers may count on."""
_FIRST_STEP, _LONGEST_STEP = 2.0**-12, 2.0**-3
_MOST_ROUNDING = 1e-3
_SLOWEST_RATIO = 0.99
_ROUNDS = 24
_EPS = np.finfo(float).eps


def row_derivatives(
    function: Callable[[np.ndarray, np.ndarray], np.ndarray], x: np.ndarray, scale: float
) -> np.ndarray:
    """Of `function(x[rows], rows)`, which is `(k, rows)`. They are NaN where it jumps or is not defined.

    Each row's difference shrinks until two steps agree, so that one sample can hold `log(1e-6)` and
    `log(1e6)`. Extrapolating from those two gives about ten digits. At the edge of the function's domain the
    difference is one-sided, and is followed to its limit.
    """

    def difference(rows: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        at = x[rows]
        high, low = function(at + step, rows), function(at - step, rows)
        up, down = (at + step) - at, at - (at - step)
        if (edge := np.isfinite(high) != np.isfinite(low)).any():
            middle, has_high = function(at, rows), np.isfinite(high)
            high, up = np.where(edge & ~has_high, middle, high), np.where(edge & ~has_high, 0, up)
            low, down = np.where(edge & has_high, middle, low), np.where(edge & has_high, 0, down)
        return (high - low) / (up + down), 8 * _EPS * (np.abs(high) + np.abs(low)) / (up + down), edge

    # Far from zero the function rounds its argument, and a longer step loses less to that.
    blur = _EPS * np.abs(x).max() / scale
    rows, step = np.arange(len(x)), scale * np.clip(8 * blur ** (1 / 3), _FIRST_STEP, _LONGEST_STEP)
    with np.errstate(all="ignore"):
        previous = difference(rows, step)[0]
        typical = np.where(np.isfinite(previous), np.abs(previous), 0).mean(1, keepdims=True)
        result, last_change, last_limit = np.full((3, *previous.shape), np.nan)
        for _ in range(_ROUNDS):
            step /= 4
            slope, noise, edge = difference(rows, step)
            change, rounding = slope - previous, _EPS * np.abs(x[rows]) / step
            tolerance = 1e-6 * np.abs(previous) + 1e-10 * typical + noise
            settled = np.abs(change) <= tolerance + np.minimum(4 * rounding, _MOST_ROUNDING) * typical
            found = np.where(settled & ~edge, slope + change / 15, np.nan)
            if edge.any():  # a power leaves an error that shrinks by one ratio at each step (Aitken)
                ratio = change / last_change
                limit = np.where(change == 0, slope, slope + change * ratio / (1 - ratio))
                agrees = (np.abs(limit - last_limit) <= tolerance) & ~(np.abs(ratio) > _SLOWEST_RATIO)
                found, last_limit = np.where(edge & agrees, limit, found), limit
            result[:, rows] = known = np.where(np.isnan(result[:, rows]), found, result[:, rows])
            if not (unsettled := np.isnan(known).any(0) & (rounding < _MOST_ROUNDING)).any():
                break
            rows, previous = rows[unsettled], slope[:, unsettled]
            last_change, last_limit = change[:, unsettled], last_limit[:, unsettled]
    return result
