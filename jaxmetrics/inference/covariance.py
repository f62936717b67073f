"""The covariance of least-squares coefficients, on arrays."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike

from jaxmetrics._arguments import checked, namespace, reject, shaped
from jaxmetrics._execution import in_transformation
from jaxmetrics._precision import full_precision
from jaxmetrics.core._data import linear_data
from jaxmetrics.inference.regression import Regression, bread_root
from jaxmetrics.inference.sandwich import Groups, checked_kind, default_lags, group_codes, sandwich
from jaxmetrics.solvers.least_squares import factorize

_factorize = jax.jit(factorize)


def whole_numbers(name: str, values: Any, dtype: Any) -> tuple[Any, Any]:
    expected = "whole and zero or more"
    return checked(name, values, dtype, lambda v: (v >= 0) & (v < np.inf) & (v == v.round()), expected)


def _with_derivative(basis: Array, dropped: Array, X: Array, weights: Array) -> Array:
    """The factor is found with gradients stopped. Orthonormalising once more restores them, to any order."""
    whitened = X @ basis
    nearly_identity = (weights[:, None] * whitened).T @ whitened + jnp.diag(dropped.astype(X.dtype))
    return solve_triangular(lax.linalg.cholesky(nearly_identity), basis.T, lower=True).T


def _groupings(cluster: Any, n: int) -> list[Groups]:
    if cluster is None:
        return []
    if isinstance(cluster, list | tuple) and len(cluster) and np.ndim(cluster[0]):
        return [groups for part in cluster for groups in _groupings(part, n)]
    labels = cluster if isinstance(cluster, jax.Array) else np.asarray(cluster)
    if labels.ndim not in (1, 2) or len(labels) != n:
        raise ValueError(f"cluster must have a label for each of the {n} rows; got shape {labels.shape}")
    if labels.ndim == 2:
        return _groupings(list(labels.T), n)
    if not isinstance(labels, jax.core.Tracer) and np.any(np.asarray(labels) != np.asarray(labels)):
        raise ValueError("cluster must not hold NaN")
    return [group_codes(labels)]


def _periods(time: Any, counts: Any) -> tuple[Any, Any]:
    xp, used = namespace(counts), counts > 0
    if time is None:
        return xp.cumsum(used), False
    time = xp.asarray(shaped("time", time, counts.shape))
    fractional = reject(used & (time != time.round()), lambda: "time must hold whole numbers of periods")
    ordered = xp.sort(xp.where(used, time, time.max() + 1 + xp.arange(len(time))))
    repeats = reject(xp.diff(ordered) == 0, lambda: "time must not repeat")
    return xp.where(used, time, 0).astype(int), fractional.any() | repeats.any()


@full_precision("X", "resid")
def covariance(
    X: ArrayLike,
    resid: ArrayLike,
    vcov: str | None = None,
    *,
    weights: ArrayLike | None = None,
    freq_weights: ArrayLike | None = None,
    cluster: Any = None,
    lags: ArrayLike | None = None,
    time: ArrayLike | None = None,
) -> Any:
    """The `(p, p)` covariance of least-squares coefficients. It works under `jit`, `vmap` and `grad`.

    Args:
        X: `(n, p)`: the design, or the Jacobian of a nonlinear mean.
        resid: `(n,)`, not multiplied by the weights.
        vcov: `"iid"` (the default without clusters), `"HC0"` to `"HC3"`, or `"HAC"`.
        weights: The fit's analytic weights. A row of weight zero counts as deleted.
        freq_weights: The fit's weights, if each is a number of identical observations.
        cluster: A label per row, or a pair of such vectors for two-way clustering.
        lags: For HAC. By default `floor(4 (n/100)^(2/9))`.
        time: For HAC, a whole number per row. By default the rows are consecutive periods.

    Returns:
        The matrix, with NaN for collinear columns. Under a transformation, bad input makes it all NaN.

    >>> X, resid = [[1, 0], [1, 1], [1, 2], [1, 3]], [1, -1, -1, 1]
    >>> covariance(X, resid, "HC1").round(12)
    array([[ 1.4, -0.6],
           [-0.6,  0.4]])
    """
    if weights is not None and freq_weights is not None:
        raise ValueError("give weights or freq_weights, not both")
    X = shaped("X", X, ("n", "p"))
    n = len(X)
    resid = shaped("resid", resid, (n,), because=", an entry per row of X")
    given = weights if freq_weights is None else freq_weights
    given = None if given is None else shaped("weights", given, (n,), because=", an entry per row of X")
    clusters = _groupings(cluster, n)
    kind = checked_kind(vcov, len(clusters), lags, freq_weights is not None)

    data = linear_data(X, resid, given, needs_more_rows=True, outcome="resid")
    xp = namespace(X, resid, given)
    on_device = [jnp.asarray(array, data.dtype) for array in data[:3]]
    X, resid, weights = (xp.asarray(array)[:n] for array in on_device)
    R, dropped = map(xp.asarray, _factorize(on_device[0], on_device[2]))
    basis, invalid = bread_root(R, dropped), data.invalid
    if in_transformation():
        basis = _with_derivative(basis, dropped, X, weights)

    counts, periods = (weights > 0).astype(data.dtype), None
    if freq_weights is not None:
        counts, fractional = whole_numbers("freq_weights", weights, data.dtype)
        invalid |= fractional.any()
    if kind == "HAC":
        periods, bad_time = _periods(time, counts)
        chosen = default_lags(counts.sum()) if lags is None else shaped("lags", lags, ())
        lags, bad_lags = whole_numbers("lags", chosen, data.dtype)
        invalid |= bad_time | bad_lags
    matrix = sandwich(
        Regression(X, resid, weights, counts, basis, dropped), kind, clusters, periods, lags
    ).matrix
    return xp.where(invalid | dropped[:, None] | dropped[None, :], np.nan, matrix)
