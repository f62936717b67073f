"""Generalised least squares: whiten, then the one least-squares solver."""

from typing import cast

import numpy as np
from jax.typing import ArrayLike

from jaxmetrics.estimators.data import Data, checked_linear_data
from jaxmetrics.estimators.errors.known import Known, prepare
from jaxmetrics.estimators.errors.structure import ErrorStructure
from jaxmetrics.estimators.fitting import conclude, fit_batch
from jaxmetrics.estimators.gls import (
    MAX_ITERATIONS,
    FeasibleGls,
    FeasibleSolution,
    Gls,
    checked_structure,
    whitened,
)
from jaxmetrics.estimators.solution import Solution
from jaxmetrics.inference.request import Clusters, requested
from jaxmetrics.runtime.arguments import reject, shaped
from jaxmetrics.runtime.execution import in_transformation
from jaxmetrics.runtime.precision import full_precision


def _checked(
    X: ArrayLike, y: ArrayLike, weights: ArrayLike | None, omega: ArrayLike | ErrorStructure
) -> tuple[Data, ErrorStructure]:
    data = checked_linear_data(X, y, weights, needs_more_rows=True)
    errors = prepare(omega, len(data.x))
    if weights is not None and not (isinstance(errors, Known) and errors.root.ndim == 1):
        advice = "weights must be above zero unless omega is a vector; remove those rows from the data"
        data = data._replace(invalid=data.invalid | reject(data.weights == 0, lambda: advice).any(-1))
    return data, errors


@full_precision("X", "y", compiles=False)
def gls(
    X: ArrayLike,
    y: ArrayLike,
    omega: ArrayLike | ErrorStructure,
    *,
    weights: ArrayLike | None = None,
    vcov: str | None = None,
    cluster: Clusters = None,
    lags: int | None = None,
    time: ArrayLike | None = None,
) -> Solution:
    """Minimise `(y - X b)' inv(Omega) (y - X b)`.

    Args:
        X: `(n, p)`, used as given.
        y: `(n,)` or `(B, n)`.
        omega: An `(n, n)` matrix, `n` variances, or an error structure with its parameters set.
        weights: `(n,)` or `(B, n)`. They divide the errors' variances and leave their correlations. They may
            be zero only if `omega` is a vector.
        vcov, cluster, lags, time: As for `ols`, on the whitened model.

    >>> gls([[1], [1]], [0, 5], [1, 4]).coef.round(12)
    array([1.])
    """
    data, errors = _checked(X, y, weights, omega)
    if data.batched and not in_transformation():
        whitened(errors, np.zeros(len(data.x)))  # a batch cannot raise, and its Omega is shared
    return conclude(
        fit_batch(Gls(errors, weights is not None), data, requested(data, vcov, cluster, lags, time)), data
    )


@full_precision("X", "y", compiles=False)
def fgls(
    X: ArrayLike,
    y: ArrayLike,
    errors: ErrorStructure,
    *,
    weights: ArrayLike | None = None,
    max_iterations: int = MAX_ITERATIONS,
    vcov: str | None = None,
    cluster: Clusters = None,
    lags: int | None = None,
    time: ArrayLike | None = None,
) -> FeasibleSolution:
    """GLS with the parameters of `errors` estimated from the residuals, starting from those of OLS.

    Args:
        X: `(n, p)`, used as given.
        y: `(n,)` or `(B, n)`.
        errors: An error structure. Its `iterate` says whether to repeat the two steps until they agree.
        weights, vcov, cluster, lags, time: As for `gls`. The covariance takes the estimated Omega as known.
        max_iterations: The most repeats.

    Returns:
        A `Solution` that also has `parameters`. `errors.given(parameters)` is the estimated `omega`.

    >>> from jaxmetrics.core import Heteroskedastic
    >>> fit = fgls([[1]] * 4, [-1, 1, 2, 6], Heteroskedastic(group=["a", "a", "b", "b"]))
    >>> fit.parameters["variances"].round(12), fit.coef.round(4)
    (array([5., 8.]), array([1.5385]))
    """
    data, errors = _checked(X, y, weights, checked_structure(errors))
    estimator = FeasibleGls(errors, weights is not None, shaped("max_iterations", max_iterations, ()))
    solution = fit_batch(estimator, data, requested(data, vcov, cluster, lags, time))
    return cast(FeasibleSolution, conclude(solution, data))
