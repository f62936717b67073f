"""Derivatives of a formula's transformations, which are NumPy code that autodiff cannot enter."""

from collections.abc import Callable

import numpy as np

ACCURACY = 1e-7
"""That callers may count on."""
_FIRST_STEP = 2.0**-12
_ROUNDS = 24
_EPS = np.finfo(float).eps


def row_derivatives(
    function: Callable[[np.ndarray, np.ndarray], np.ndarray], x: np.ndarray, scale: float
) -> np.ndarray:
    """Of `function(x[rows], rows)`, which is `(k, rows)`. They are NaN where it jumps or is not defined.

    Each row's central difference shrinks until two steps agree, so that one sample can hold `log(1e-6)` and
    `log(1e6)`. Extrapolating from those two gives about ten digits.
    """

    def difference(rows: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
        up, down = x[rows] + step, x[rows] - step
        high, low = function(up, rows), function(down, rows)
        return (high - low) / (up - down), 8 * _EPS * (np.abs(high) + np.abs(low)) / (up - down)

    rows, step = np.arange(len(x)), scale * _FIRST_STEP
    with np.errstate(all="ignore"):
        previous = difference(rows, step)[0]
        typical = np.where(np.isfinite(previous), np.abs(previous), 0).mean(1, keepdims=True)
        result = np.full_like(previous, np.nan)
        for _ in range(_ROUNDS):
            step /= 4
            slope, noise = difference(rows, step)
            settled = np.abs(slope - previous) <= 1e-6 * np.abs(previous) + 1e-10 * typical + noise
            known = result[:, rows]
            result[:, rows] = known = np.where(
                np.isnan(known) & settled, slope + (slope - previous) / 15, known
            )
            unsettled = np.isnan(known).any(0)
            rows, previous = rows[unsettled], slope[:, unsettled]
            if not len(rows):
                break
    return result
