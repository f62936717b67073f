"""Ridge regression."""

import numpy as np
from jax.typing import ArrayLike

from jaxmetrics.estimators.fitting import conclude, fit_batch
from jaxmetrics.estimators.penalized.moments import moments_by_part, standardize_parts
from jaxmetrics.estimators.penalized.ridge import Ridge, ridge_from_gram
from jaxmetrics.estimators.penalized.solution import job_shape, penalized_arguments
from jaxmetrics.estimators.penalized.standardize import (
    Options,
    fits_gram,
)
from jaxmetrics.estimators.solution import Solution
from jaxmetrics.runtime.backend import dispatch
from jaxmetrics.runtime.execution import in_transformation
from jaxmetrics.runtime.precision import full_precision


@full_precision("X", "y")
def ridge(
    X: ArrayLike,
    y: ArrayLike,
    lam: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    penalty_factor: ArrayLike | None = None,
    intercept: bool = True,
    standardize: bool = True,
) -> Solution:
    """Minimise `sum w u^2 / sum w + lam sum f (s b)^2`, for every `lam` from one decomposition.

    The symbols, arguments and result are those of `elastic_net`. With `l1_ratio=0` that has the same
    coefficients and half the loss.

    >>> ridge([[-1], [1]], [-2, 2], lam=[0.0, 1.0]).coef.round(12)
    array([[2.],
           [1.]])
    """
    given = Options(lam, 0.0, penalty_factor, intercept, standardize)
    data, options, invalid = penalized_arguments(X, y, weights, given)
    n, p = data.x.shape
    if not data.batched and not in_transformation() and n > p and fits_gram(n, p):
        with dispatch(("ridge", job_shape(data), options.lam.shape), 5e-4, Ridge.compilation):
            design, outcome = standardize_parts(moments_by_part(data), np.ones(1), options)
            solution, trusted = ridge_from_gram(design, outcome, options)
        if trusted:
            return conclude(solution, data, invalid)
    return conclude(fit_batch(Ridge(options), data), data, invalid)
