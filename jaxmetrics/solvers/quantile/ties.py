"""The rule that picks one of several optimal planes: it is the lowest at one point.

The solvers follow it by adding a slight multiple of the plane's height there to the loss.
"""

from typing import Any

import numpy as np

from jaxmetrics.runtime.arguments import namespace, nonzero_or_one
from jaxmetrics.runtime.control_flow import compiled_off_host
from jaxmetrics.solvers.implicit import constant
from jaxmetrics.solvers.quantile.program import OrthonormalRows
from jaxmetrics.solvers.rank import Factor

_TOWARD_OUTCOME, _ASIDE = 0.03, 1e-5


@compiled_off_host
def deciding_point(factor: Factor, X: Any, y: Any, weights: Any, multipliers: Any = None) -> Any:
    """The mean row, moved a little so that planes which balance there, as in a full panel, still differ.

    The first move is along the columns' covariances with `y`, so that it does not depend on their order or
    coding. The second, far smaller, is for data so symmetric that nothing else could. With `multipliers`
    of the weights, there is a point for each of their rows.
    """
    xp, (X, y, weights) = namespace(X, y, weights), constant((X, y, weights))
    total = weights.sum()
    spread = y - weights @ y / total
    pulls = weights * spread
    unit = nonzero_or_one(xp.maximum(pulls.max(), -pulls.min()))  # so that the squares stay in range
    pulls *= 1 / unit
    pulls *= _TOWARD_OUTCOME / nonzero_or_one(xp.sqrt(pulls @ spread / total) / xp.sqrt(unit))
    pulls += weights
    kept = (~factor.dropped).astype(y.dtype)
    aside = _ASIDE * (kept * xp.cos(kept.cumsum() ** 2)) @ factor.R / xp.sqrt(total)
    return (pulls if multipliers is None else multipliers * pulls) @ X / total + aside


@compiled_off_host
def lowering(rows: OrthonormalRows, factor: Factor, point: Any) -> Any:
    """A pull on the plane that moves a dual value far more than rounding does, and far less than one."""
    xp, direction = namespace(rows.length, point), point @ factor.basis
    typical = rows.length.sum() / nonzero_or_one((rows.length > 0).sum()).astype(point.dtype)
    size = min(float(np.finfo(point.dtype).eps) ** 0.25, 5e-3) * typical
    return -size * direction / nonzero_or_one(xp.linalg.norm(direction, axis=-1, keepdims=True))
