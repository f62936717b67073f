"""Standard errors that allow for variances which were estimated from few rows each.

A row that is far from the first fit by chance gets a small weight, so the second fit stays nearer the first
than known weights would leave it. It moves by about twice the row's leverage in the variance model
(Carroll and Cline, 1988). With five rows for each variance, errors that ignore this are 30% too small.
"""

import numpy as np

from jaxmetrics.core import ErrorStructure, Heteroskedastic
from jaxmetrics.estimators.linearization import Linearization, with_residuals

_FEWEST_ROWS = 20
"""For each variance. From there on the usual errors are within a tenth of the truth."""
_MOST_FEEDBACK = 0.9


def allowing_for_estimation(fit: Linearization, errors: ErrorStructure) -> Linearization:
    """`fit` is whitened by `errors`, whose parameters came from the same rows."""
    if not isinstance(errors, Heteroskedastic):
        return fit
    leverage, ones = errors.leverage(len(fit.X)), fit.weights
    limit = (1 + 1e-9) / _FEWEST_ROWS
    if leverage.max() <= limit:
        return fit
    Q = fit.X @ fit.basis
    shares, axes = np.linalg.eigh(Q.T * leverage @ Q)
    if not shares.max() > limit:
        return fit
    if errors.iterate:
        influence = Q @ (axes / (1 - np.minimum(2 * shares, _MOST_FEEDBACK))) @ axes.T
    else:
        variances = errors.whiten(ones[:, None])[:, 0] ** -2
        first = with_residuals(Q, None, variances).basis
        influence = Q + (variances[:, None] * Q @ first) @ (first.T @ (axes * 2 * shares) @ axes.T)
    return fit._replace(score_rows=influence @ (Q.T @ fit.X))
