"""The covariance of least-squares coefficients, on arrays."""

from typing import Any

import numpy as np
from jax.typing import ArrayLike

from jaxmetrics.estimators.data import checked_linear_data
from jaxmetrics.estimators.errors.known import prepare
from jaxmetrics.estimators.gls import row_weights, whitened
from jaxmetrics.estimators.linearization import with_residuals
from jaxmetrics.inference.request import Request, whole_numbers
from jaxmetrics.inference.sandwich import Covariance
from jaxmetrics.runtime.arguments import namespace, shaped
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.precision import full_precision


@full_precision("X", "resid", compiles=False)
def covariance(
    X: ArrayLike,
    resid: ArrayLike,
    vcov: str | None = None,
    *,
    weights: ArrayLike | None = None,
    freq_weights: ArrayLike | None = None,
    omega: Any = None,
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
        omega: That of a GLS fit. The covariance is then that of the whitened model.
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
    if sum(option is not None for option in (weights, freq_weights, omega)) > 1:
        raise InputError("give at most one of weights, freq_weights and omega")
    X = shaped("X", X, ("n", "p"))
    n = len(X)
    resid = shaped("resid", resid, (n,), because=", an entry per row of X")
    given = weights if freq_weights is None else freq_weights
    given = None if given is None else shaped("weights", given, (n,), because=", an entry per row of X")
    request = Request.of(n, vcov, cluster, lags, time, freq_weights is not None)

    data = checked_linear_data(X, resid, given, needs_more_rows=True, outcome="resid")
    xp, invalid = namespace(X, resid, given), data.invalid
    X, resid, weights = (xp.asarray(array, data.dtype) for array in data[:3])
    if omega is not None:
        errors = prepare(omega, n)
        X, resid, weights = whitened(errors, X), whitened(errors, resid), row_weights(errors, resid)

    counts = (weights > 0).astype(data.dtype)
    if freq_weights is not None:
        counts, fractional = whole_numbers("freq_weights", weights, data.dtype)
        invalid |= fractional.any()
    fit = with_residuals(X, resid, weights, counts)
    return request.covariance(fit).voided(invalid).without(fit.dropped)


@full_precision("X", compiles=False)
def ols_covariance(X: ArrayLike, omega: Any) -> Any:
    """`inv(X'X) X'Omega X inv(X'X)`: the covariance of OLS when that of the errors is `omega`.

    >>> ols_covariance([[1], [1]], [1, 4]).round(12)
    array([[1.25]])
    """
    X = shaped("X", X, ("n", "p"))
    data = checked_linear_data(X, np.zeros(len(X), np.float32), None, needs_more_rows=True)
    fit = with_residuals(*(namespace(X).asarray(array, data.dtype) for array in data[:3]))
    meat = prepare(omega, len(X)).sandwiched(fit.X @ fit.basis)
    return Covariance(fit.basis, meat, fit.df_resid).voided(data.invalid).without(fit.dropped)
