"""B-splines with R's knots. formulaic evaluates the basis."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from formulaic.transforms import TRANSFORMS, stateful_transform

from jaxmetrics.runtime.faults import InputError


def _by_quantiles(x: np.ndarray, count: int, low: float, high: float) -> np.ndarray:
    """As in R, those that ties put on the boundary move an eighth of the way to the next."""
    knots = np.quantile(x[(x >= low) & (x <= high)], np.linspace(0, 1, count + 2)[1:-1])
    for end in (low, high):
        if len(others := knots[knots != end]):
            knots[knots == end] += (others[np.abs(others - end).argmin()] - end) / 8
    return knots


@stateful_transform
def b_spline(
    x: Any,
    df: int | None = None,
    knots: Sequence[float] | None = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str = "extend",
    _state: Any = None,
) -> Any:
    """As in R, the end polynomials continue beyond the boundary knots."""
    x = np.asarray(x, float)
    if "knots" not in _state:
        low = np.nanmin(x) if lower_bound is None else lower_bound
        high = np.nanmax(x) if upper_bound is None else upper_bound
        advice = "leave it out, or set lower_bound and upper_bound"
        if knots is None and df and df > degree + include_intercept:
            knots, df = _by_quantiles(x, df - degree - include_intercept, low, high).tolist(), None
            advice = "so many values lie there that df cannot place it; give knots="
        knots = None if knots is None else sorted(np.ravel(knots).tolist())
        if outside := [knot for knot in knots or () if not low < knot < high]:
            raise InputError(f"the knot {outside[0]:g} is not inside the range {low:g} to {high:g}: {advice}")
    settings = (degree, include_intercept, lower_bound, upper_bound, extrapolation)
    return TRANSFORMS["bs"](x, df, knots, *settings, _state=_state)
