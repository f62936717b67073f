"""Ordinary and weighted least squares."""

from jax.typing import ArrayLike

from jaxmetrics.estimators.data import checked_linear_data
from jaxmetrics.estimators.fitting import conclude, fit_batch
from jaxmetrics.estimators.ols import Ols
from jaxmetrics.estimators.shards import condensed
from jaxmetrics.estimators.solution import Solution
from jaxmetrics.inference.request import Clusters, requested
from jaxmetrics.runtime.precision import full_precision


@full_precision("X", "y", compiles=False)
def ols(
    X: ArrayLike,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    vcov: str | None = None,
    cluster: Clusters = None,
    lags: int | None = None,
    time: ArrayLike | None = None,
) -> Solution:
    """Minimise `sum w (y - X b)^2`.

    Args:
        X: `(n, p)`, used as given: no constant is added. A column in the span of those before it gets
            coefficient zero and is marked in `dropped`.
        y: `(n,)`, or `(B, n)` for outcomes that share one factorisation.
        weights: `(n,)` or `(B, n)`, zero or more.
        vcov, cluster, lags, time: As for `inference.covariance`. Either of the first two fills the result's
            `se` and `vcov`.

    Returns:
        A `Solution`. Its `optimality` is the distance from the fitted values to the best ones, over the
        length of `y`.

    >>> ols([[1, 0], [1, 1], [1, 2]], [1, 3, 5]).coef.round(12)
    array([1., 2.])
    """
    given = condensed(X, y, weights) if vcov is None and cluster is None else (X, y, weights)
    data = checked_linear_data(*given, needs_more_rows=True)
    return conclude(fit_batch(Ols(), data, requested(data, vcov, cluster, lags, time)), data)
