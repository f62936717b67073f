"""The median of weighted values."""

import numpy as np

from jaxmetrics.runtime.arguments import namespace
from jaxmetrics.runtime.types import Array


def weighted_median(values: Array, weights: Array) -> Array:
    """For whole weights, that of the repeated values."""
    xp, n = namespace(values, weights), len(values)
    if xp is np and weights.min() == weights.max():
        parted = np.partition(values, n // 2)
        return parted[n // 2] if n % 2 else (parted[: n // 2].max() + parted[n // 2]) / 2
    order = xp.argsort(values)
    reached = weights[order].cumsum()
    half, slack = reached[-1] / 2, 4 * float(np.finfo(weights.dtype).eps)
    low, high = (reached < half * (1 - slack)).sum(), (reached <= half * (1 + slack)).sum()
    return (values[order[low]] + values[order[xp.minimum(high, n - 1)]]) / 2
