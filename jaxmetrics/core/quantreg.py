"""Linear quantile regression."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import lu_factor, lu_solve
from jax.typing import ArrayLike

from jaxmetrics._arguments import checked, shaped
from jaxmetrics._precision import full_precision
from jaxmetrics.core._data import Estimator, conclude, fit_batch, linear_data
from jaxmetrics.core.solution import Solution, status_of
from jaxmetrics.losses import sum_of_checks
from jaxmetrics.solvers.batching import batch_map, chunk_size
from jaxmetrics.solvers.implicit import found, implicit_root
from jaxmetrics.solvers.least_squares import Factor, factorize
from jaxmetrics.solvers.quantile.program import Rows, orthonormal_rows
from jaxmetrics.solvers.quantile.sweep import Certificate, solve_quantiles


class _Design(NamedTuple):
    factor: Factor
    rows: Rows


@jax.jit
def _prepare(X: Array, weights: Array, _: Array) -> _Design:
    factor = factorize(X, weights)
    return _Design(factor, orthonormal_rows(factor, X, weights))


def _through_basis(
    item: tuple[Array, Certificate], factor: Factor, X: Array, y: Array, weights: Array
) -> Solution:
    """The plane through the basis rows of the data as given, checked against the dual bound."""
    tau, certificate = item
    p, eps = X.shape[1], float(jnp.finfo(X.dtype).eps)
    dropped, basis = factor.dropped, certificate.basis
    rows = jnp.where(dropped[:, None] | dropped[None, :], jnp.eye(p, dtype=X.dtype), X[basis])
    targets = jnp.where(dropped, 0, y[basis])
    solve = functools.partial(lu_solve, lu_factor(lax.stop_gradient(rows)))
    coef = implicit_root(
        lambda b: rows @ b - targets, solve(targets), solve, functools.partial(solve, trans=1)
    )
    loss = sum_of_checks(y - X @ coef, tau, weights)

    # Rounding in the basis rows spreads to every residual, which matters when the fit is almost perfect.
    R, root_weight = jnp.where(dropped[:, None], 0, factor.R), jnp.sqrt(weights.sum())
    spread = jnp.minimum(jnp.linalg.norm(solve(R.T, trans=1)) / root_weight, eps**-0.25)
    rounding = 4 * eps * (1 + spread) * root_weight * (jnp.linalg.norm(R, axis=0) @ jnp.abs(coef))
    tolerance = eps**0.65
    gap = jnp.abs(loss - certificate.lower_bound) / jnp.maximum(
        loss + rounding / tolerance, jnp.finfo(X.dtype).tiny
    )
    optimality = lax.stop_gradient(jnp.maximum(gap, certificate.imbalance))
    status = status_of(certificate.optimal & (optimality <= tolerance), ~certificate.optimal)
    return Solution(coef, None, loss, optimality, certificate.pivots, status, dropped)


@jax.jit
def _solutions(
    certificates: Certificate, factor: Factor, X: Array, y: Array, weights: Array, tau: Array
) -> Solution:
    batch = (tau.ravel(), found(certificates))
    solutions = batch_map(_through_basis, batch, factor, X, y, weights, chunk=chunk_size(len(y) // 8 + 1))
    return jax.tree.map(lambda leaf: leaf.reshape(tau.shape + leaf.shape[1:]), solutions)


def _fit(design: _Design, X: Array, y: Array, weights: Array, tau: Array) -> Solution:
    certificates = solve_quantiles(design.rows, y, weights, tau.ravel())
    return _solutions(certificates, design.factor, X, y, weights, tau)


@full_precision("X", "y")
def quantreg(X: ArrayLike, y: ArrayLike, tau: ArrayLike, *, weights: ArrayLike | None = None) -> Solution:
    """Minimise `sum w u (tau - 1{u < 0})`, where `u = y - X b`, exactly.

    The result is a vertex of the linear program: a plane through p of the rows. Where several planes are
    optimal, it is one of them.

    Args:
        X: `(n, p)`, used as given: no constant is added. A column in the span of those before it gets
            coefficient zero and is marked in `dropped`.
        y: `(n,)` or `(B, n)`.
        tau: A quantile or `(L,)` of them, in any order, strictly between 0 and 1.
        weights: `(n,)` or `(B, n)`, zero or more.

    Returns:
        A `Solution`. Its `optimality` is the relative gap between the loss and a dual lower bound, and its
        `iterations` are simplex pivots.

    >>> quantreg([[1], [1], [1], [1], [1]], [3, 1, 4, 15, 9], [0.5, 0.9]).coef
    array([[ 4.],
           [15.]])
    """
    data = linear_data(X, y, weights, needs_more_rows=True)
    levels = shaped("tau", tau, (), ("L",))
    levels, invalid = checked(
        "tau", levels, data.dtype, lambda t: (t > 0) & (t < 1), "strictly between 0 and 1"
    )
    return conclude(fit_batch(Estimator(_prepare, _fit), data, levels), data, invalid)
