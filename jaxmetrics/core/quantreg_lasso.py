"""Quantile regression with an L1 penalty, which is quantile regression on a few more rows."""

import dataclasses
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from jaxmetrics.core.quantreg import quantreg
from jaxmetrics.estimators.data import checked_linear_data
from jaxmetrics.estimators.solution import Solution
from jaxmetrics.runtime.arguments import namespace, nonnegative, shaped
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.precision import full_precision


@full_precision("X", "y")
def quantreg_lasso(
    X: ArrayLike,
    y: ArrayLike,
    tau: ArrayLike,
    lam: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    penalty_factor: ArrayLike | None = None,
    intercept: bool = True,
    standardize: bool = True,
) -> Solution:
    """Minimise `sum w u (tau - 1{u < 0}) / sum w + lam sum f |s b|`, exactly.

    The symbols and options are those of `lasso`, without a batch of `y`. `lam`'s axis comes before `tau`'s.

    >>> quantreg_lasso([[-1], [0], [1]], [-2, 0, 2], 0.5, lam=[0.1, 1.0]).coef
    array([[2.],
           [0.]])
    """
    data = checked_linear_data(X, y, weights, needs_more_rows=False)
    if data.batched:
        raise InputError("y and weights must be vectors here; batch them with vmap")
    xp, p = namespace(*data[:3], lam, penalty_factor), data.x.shape[1]
    X, y, weights = (xp.asarray(array, data.dtype) for array in data[:3])
    lam, bad_lam = nonnegative("lam", shaped("lam", lam, (), ("L",)), data.dtype)
    given: Any = np.ones(p) if penalty_factor is None else penalty_factor
    factor, bad_factor = nonnegative("penalty_factor", shaped("penalty_factor", given, (p,)), data.dtype)

    share = weights / weights.sum()
    shifted = X - X[share.argmax()][None]
    variance = share @ (shifted - (share @ shifted)[None]) ** 2
    deviation = xp.sqrt(xp.where(variance > 0, variance, 1))
    # Two rows of opposite sign add up to an absolute value, whatever tau is.
    rows = xp.vstack([X, xp.diag(deviation), -xp.diag(deviation)])
    constant = xp.pad(xp.full(len(X), intercept, data.dtype), (0, 2 * p))
    prices = lam.reshape(-1, 1) * xp.tile(factor if standardize else factor / deviation, 2)[None]
    batch = xp.hstack([xp.tile(share[None], (lam.size, 1)), prices])
    batch = xp.where(bad_lam.reshape(-1, 1) | bad_factor.any() | data.invalid, np.nan, batch)
    solution = quantreg(
        xp.column_stack([constant, rows]), xp.pad(y, (0, 2 * p)), tau, weights=batch.reshape(*lam.shape, -1)
    )

    coef = solution.coef[..., 1:]
    sizes = abs(coef) * xp.broadcast_to(deviation, coef.shape)
    rounding = (
        1e3
        * xp.finfo(data.dtype).eps
        * (abs(solution.coef[..., :1]) + sizes.sum(-1, keepdims=True) + xp.median(abs(y)))
    )
    changes = {"coef": xp.where(sizes <= rounding, 0, coef), "intercept": solution.coef[..., 0]}
    return dataclasses.replace(solution, dropped=solution.dropped[..., 1:], **changes)
