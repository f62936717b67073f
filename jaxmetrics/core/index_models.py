"""Poisson, logistic, Huber and expectile regression."""

import numpy as np
from jax.typing import ArrayLike

from jaxmetrics.estimators.data import Data, checked_linear_data, screen
from jaxmetrics.estimators.fitting import conclude, fit_batch
from jaxmetrics.estimators.smooth.expectile import Expectile
from jaxmetrics.estimators.smooth.huber import Huber, checked_k
from jaxmetrics.estimators.smooth.index import IndexLoss, Regressors
from jaxmetrics.estimators.smooth.logit import Logit
from jaxmetrics.estimators.smooth.poisson import Poisson
from jaxmetrics.estimators.solution import Solution
from jaxmetrics.inference.request import Clusters, requested
from jaxmetrics.runtime.arguments import checked_levels, namespace, reject, shaped
from jaxmetrics.runtime.execution import on_host
from jaxmetrics.runtime.precision import full_precision


def _data(
    X: ArrayLike,
    y: ArrayLike,
    weights: ArrayLike | None,
    offset: ArrayLike | None = None,
    kind: type[IndexLoss] = IndexLoss,
) -> Data:
    data = checked_linear_data(X, y, weights, needs_more_rows=True)
    shift, invalid = None, data.invalid
    if offset is not None:
        given = shaped("offset", offset, data.x.shape[:1], because=", an entry per row of X")
        screened = screen("offset", given.astype(data.dtype), data.y, data.weights, data.dtype)
        shift, invalid = screened.x, invalid | screened.invalid
    xp, (low, high) = namespace(data.y, data.weights), kind.outcomes
    outside = (data.y < low) | (data.y > high)
    bad = xp.logical_and(*xp.broadcast_arrays(outside, data.weights > 0))
    expected = "zero or more" if np.isinf(high) else f"from {low} to {high}"
    reject(bad, lambda: f"y must be {expected}; got {np.broadcast_to(data.y, bad.shape)[bad][0]}")
    outcome = data.y if xp is np and not outside.any() else xp.where(outside, 0, data.y)
    regressors = Regressors(
        np.ascontiguousarray(data.x, data.dtype) if on_host() else data.x.astype(data.dtype), shift
    )
    return data._replace(x=regressors, y=outcome, is_matrix=False, invalid=invalid | bad.any(-1))


@full_precision("X", "y", compiles=False)
def poisson(
    X: ArrayLike,
    y: ArrayLike,
    *,
    offset: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    vcov: str | None = None,
    cluster: Clusters = None,
    lags: int | None = None,
    time: ArrayLike | None = None,
) -> Solution:
    """Minimise `sum w (exp(z) - y z)`, where `z = X b + offset`, for any `y` of zero or more.

    The other arguments are those of `ols`, and the result that of `minimize`.

    >>> np.exp(poisson([[1, 0], [1, 0], [1, 1]], [1, 3, 6]).coef).round(9)
    array([2., 3.])
    """
    data = _data(X, y, weights, offset, Poisson)
    return conclude(
        fit_batch(Poisson(is_likelihood=True), data, requested(data, vcov, cluster, lags, time)), data
    )


@full_precision("X", "y", compiles=False)
def logit(
    X: ArrayLike,
    y: ArrayLike,
    *,
    offset: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    vcov: str | None = None,
    cluster: Clusters = None,
    lags: int | None = None,
    time: ArrayLike | None = None,
) -> Solution:
    """Minimise `sum w (log(1 + exp(z)) - y z)`, where `z = X b + offset`, for `y` from 0 to 1.

    The other arguments are those of `ols`, and the result that of `minimize`.

    >>> np.exp(logit([[1], [1], [1], [1]], [1, 0, 1, 1]).coef).round(9)
    array([3.])
    """
    data = _data(X, y, weights, offset, Logit)
    return conclude(
        fit_batch(Logit(is_likelihood=True), data, requested(data, vcov, cluster, lags, time)), data
    )


@full_precision("X", "y", compiles=False)
def huber(
    X: ArrayLike,
    y: ArrayLike,
    k: ArrayLike = 1.345,
    *,
    weights: ArrayLike | None = None,
    vcov: str | None = None,
    cluster: Clusters = None,
    lags: int | None = None,
    time: ArrayLike | None = None,
) -> Solution:
    """Minimise `losses.huber` with the limit `k s`, where `s` is the median of the fit's `|u|` over 0.6745.

    The other arguments are those of `ols`, and the result that of `minimize`. The derivative allows for `s`.

    >>> huber([[1]] * 5, [1, 2, 3, 4, 1000]).coef.round(4)
    array([3.])
    """
    data = _data(X, y, weights)
    limit, invalid = checked_k(k, data.dtype)
    return conclude(fit_batch(Huber(limit), data, requested(data, vcov, cluster, lags, time)), data, invalid)


@full_precision("X", "y", compiles=False)
def expectile(
    X: ArrayLike,
    y: ArrayLike,
    tau: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    vcov: str | None = None,
    cluster: Clusters = None,
    lags: int | None = None,
    time: ArrayLike | None = None,
) -> Solution:
    """Minimise `sum w |tau - 1{u < 0}| u^2`, where `u = y - X b`, for one `tau` or `(L,)` of them.

    The other arguments are those of `ols`, and the result that of `minimize`.

    >>> expectile([[1], [1]], [0, 10], [0.5, 0.9]).coef.round(9)
    array([[5.],
           [9.]])
    """
    data = _data(X, y, weights)
    levels, invalid = checked_levels(tau, data.dtype)
    return conclude(
        fit_batch(Expectile(levels), data, requested(data, vcov, cluster, lags, time)), data, invalid
    )
