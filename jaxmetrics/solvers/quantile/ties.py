"""The rule that picks one of several optimal planes: it is the lowest at one point.

The solvers follow it by adding a slight multiple of the plane's height there to the loss.
"""

from typing import Any

import numpy as np

from jaxmetrics._arguments import namespace, nonzero_or_one
from jaxmetrics.solvers.implicit import constant
from jaxmetrics.solvers.quantile.program import Rows
from jaxmetrics.solvers.rank import Factor
from jaxmetrics.solvers.stages import compiled_off_host

_TOWARD_OUTCOME, _ASIDE = 0.03, 1e-5


@compiled_off_host
def deciding_point(factor: Factor, X: Any, y: Any, weights: Any) -> Any:
    """The mean row, moved a little so that planes which balance there, as in a full panel, still differ.

    The first move is along the columns' covariances with `y`, so that it does not depend on their order or
    coding. The second, far smaller, is for data so symmetric that nothing else could.
    """
    xp, (X, y, weights) = namespace(X, y, weights), constant((X, y, weights))
    shares = weights / weights.sum()
    spread = xp.where(shares > 0, y - shares @ y, 0)
    spread /= nonzero_or_one(abs(spread).max())
    pulls = shares * (1 + spread * (_TOWARD_OUTCOME / nonzero_or_one(xp.sqrt(shares @ spread**2))))
    kept = (~factor.dropped).astype(y.dtype)
    return pulls @ X + _ASIDE * (kept * xp.cos(kept.cumsum() ** 2)) @ factor.R / xp.sqrt(weights.sum())


@compiled_off_host
def lowering(rows: Rows, factor: Factor, point: Any) -> Any:
    """A pull on the plane that moves a dual value far more than rounding does, and far less than one."""
    xp, direction = namespace(rows.length, point), point @ factor.basis
    typical = rows.length.sum() / nonzero_or_one((rows.length > 0).sum()).astype(point.dtype)
    size = min(float(np.finfo(point.dtype).eps) ** 0.25, 5e-3) * typical
    return -size * direction / nonzero_or_one(xp.linalg.norm(direction))
