"""Ordinary and weighted least squares."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmetrics._execution import on_host
from jaxmetrics._precision import full_precision
from jaxmetrics.core._data import checked_linear_data, on_device
from jaxmetrics.core._fitting import Estimator, conclude, fit_batch
from jaxmetrics.core._shards import condensed
from jaxmetrics.core.solution import Solution, status_of
from jaxmetrics.losses import sum_of_squares
from jaxmetrics.solvers.implicit import found, implicit_root
from jaxmetrics.solvers.least_squares import factorize, solve_least_squares
from jaxmetrics.solvers.rank import Factor


def _prepare(X: Array, weights: Array, _: None) -> Factor:
    return factorize(X, weights)


@jax.jit
def fit_least_squares(factor: Factor, X: Array, y: Array, weights: Array, _: None) -> Solution:
    fit = found(solve_least_squares(factor, *lax.stop_gradient((X, y, weights))))

    def normal_equations(coef: Array) -> Array:
        resid = y - X @ jnp.where(factor.dropped, 0, coef)
        return jnp.where(factor.dropped, coef, -(weights * resid) @ X)

    coef = implicit_root(normal_equations, fit.coef, factor.solve)
    loss = sum_of_squares(y - X @ coef, weights)
    return Solution(coef, None, loss, fit.error, fit.iterations, status_of(fit.accurate), factor.dropped)


def _fit_on_host(X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Solution:
    factor = factorize(X, weights)
    coef, error, steps = fit = solve_least_squares(factor, X, y, weights)
    with np.errstate(over="ignore"):
        loss = sum_of_squares(y - X @ coef, weights)
    return Solution(coef, None, loss, error, steps, status_of(fit.accurate), factor.dropped)


@full_precision("X", "y", compiles=False)
def ols(X: ArrayLike, y: ArrayLike, *, weights: ArrayLike | None = None) -> Solution:
    """Minimise `sum w (y - X b)^2`.

    Args:
        X: `(n, p)`, used as given: no constant is added. A column in the span of those before it gets
            coefficient zero and is marked in `dropped`.
        y: `(n,)`, or `(B, n)` for outcomes that share one factorisation.
        weights: `(n,)` or `(B, n)`, zero or more.

    Returns:
        A `Solution`. Its `optimality` is the distance from the fitted values to the best ones, over the
        length of `y`.

    >>> ols([[1, 0], [1, 1], [1, 2]], [1, 3, 5]).coef.round(12)
    array([1., 2.])
    """
    data = checked_linear_data(*condensed(X, y, weights), needs_more_rows=True)
    if on_host() and not data.batched:
        return conclude(_fit_on_host(*(np.ascontiguousarray(array, data.dtype) for array in data[:3])), data)
    return conclude(fit_batch(Estimator(_prepare, fit_least_squares), on_device(data), None), data)
