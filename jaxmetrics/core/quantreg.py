"""Linear quantile regression."""

from jax.typing import ArrayLike

from jaxmetrics.estimators.data import checked_linear_data
from jaxmetrics.estimators.fitting import conclude, fit_batch
from jaxmetrics.estimators.quantile.linear import Quantile
from jaxmetrics.estimators.solution import Solution
from jaxmetrics.inference.quantile_request import quantile_request
from jaxmetrics.runtime.arguments import checked_levels
from jaxmetrics.runtime.precision import full_precision


@full_precision("X", "y")
def quantreg(
    X: ArrayLike,
    y: ArrayLike,
    tau: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    vcov: str | None = None,
    cluster: ArrayLike | None = None,
) -> Solution:
    """Minimise `sum w u (tau - 1{u < 0})`, where `u = y - X b`, exactly.

    The result is a vertex of the linear program: a plane through p of the rows. Where several planes are
    optimal, it is the lowest at a point beside the mean row, whatever the batch or the machine.

    Args:
        X: `(n, p)`, used as given: no constant is added. A column in the span of those before it gets
            coefficient zero and is marked in `dropped`.
        y: `(n,)` or `(B, n)`.
        tau: A quantile or `(L,)` of them, in any order, strictly between 0 and 1.
        weights: `(n,)` or `(B, n)`, zero or more.
        vcov: `"nid"`, `"ker"` or `"iid"`, as in R. It fills the result's `se` and `vcov`.
        cluster: A label per row, for clustered errors. The density is by default `nid`'s, or `ker`'s where
            that is unreliable.

    Returns:
        A `Solution`. Its `optimality` is the relative gap between the loss and a dual lower bound, and its
        `iterations` are simplex pivots.

    >>> quantreg([[1], [1], [1], [1], [1]], [3, 1, 4, 15, 9], [0.5, 0.9]).coef
    array([[ 4.],
           [15.]])
    """
    data = checked_linear_data(X, y, weights, needs_more_rows=True)
    levels, invalid = checked_levels(tau, data.dtype)
    request = quantile_request(vcov, cluster, len(data.x))
    return conclude(fit_batch(Quantile(levels), data, request), data, invalid)
