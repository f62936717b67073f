"""Linear quantile regression."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmetrics._arguments import checked, namespace, shaped
from jaxmetrics._execution import on_host
from jaxmetrics._precision import full_precision
from jaxmetrics.core._bands import solve_if_tall
from jaxmetrics.core._data import Data, checked_linear_data, on_device
from jaxmetrics.core._fitting import Estimator, conclude, fit_batch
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


def _prepare(X: Array, weights: Array, _: Array) -> _Design:
    factor = factorize(X, weights)
    return _Design(factor, orthonormal_rows(factor, X, weights))


def _rounding_in_loss(coef: Array, basis_inverse: Array, factor: Factor, y: Array, weights: Array) -> Array:
    """Rounding in the basis rows spreads to every residual, which matters when the loss is almost zero."""
    info, root_weight = jnp.finfo(y.dtype), jnp.sqrt(weights.sum())
    R = jnp.where(factor.dropped[:, None], 0, factor.R)
    spread = 1 + jnp.linalg.norm(R @ basis_inverse) / root_weight
    y_size = weights @ jnp.abs(y)
    rounding = 4 * info.eps * (y_size + spread * root_weight * (jnp.linalg.norm(R, axis=0) @ jnp.abs(coef)))
    # The cap keeps huge coefficients from excusing their own loss.
    return jnp.clip(rounding, info.tiny, info.tiny + jnp.sqrt(info.eps) * y_size)


def _through_basis(
    item: tuple[Array, Certificate], factor: Factor, X: Array, y: Array, weights: Array
) -> Solution:
    """The plane through the basis rows of the data as given, checked against the dual bound."""
    tau, certificate = item
    dropped, basis, identity = factor.dropped, certificate.basis, jnp.eye(X.shape[1], dtype=X.dtype)
    rows = jnp.where(dropped[:, None] | dropped[None, :], identity, X[basis])
    targets = jnp.where(dropped, 0, y[basis])
    solved = jnp.linalg.solve(*lax.stop_gradient((rows, jnp.column_stack([targets, identity]))))
    inverse = solved[:, 1:]
    coef = implicit_root(
        lambda b: rows @ b - targets, solved[:, 0], lambda rhs: inverse @ rhs, lambda rhs: rhs @ inverse
    )
    loss = sum_of_checks(y - X @ coef, tau, weights)

    tolerance = float(jnp.finfo(X.dtype).eps) ** 0.65
    floor = _rounding_in_loss(coef, inverse, factor, y, weights) / tolerance
    gap = jnp.abs(loss - certificate.lower_bound) / (loss + floor)
    optimality = lax.stop_gradient(jnp.maximum(gap, certificate.imbalance))
    status = status_of(certificate.optimal & (optimality <= tolerance), ~certificate.optimal)
    return Solution(coef, None, loss, optimality, certificate.pivots, status, dropped)


@jax.jit
def _solutions(
    certificates: Certificate, factor: Factor, X: Array, y: Array, weights: Array, tau: Array
) -> Solution:
    batch = (tau.ravel(), found(certificates))
    chunk = chunk_size(len(y) // 8 + 1, lapack_work=3 * X.shape[1] ** 3)
    solutions = batch_map(_through_basis, batch, factor, X, y, weights, chunk=chunk)
    return jax.tree.map(lambda leaf: leaf.reshape(tau.shape + leaf.shape[1:]), solutions)


def _fit(design: _Design, X: Array, y: Array, weights: Array, tau: Array) -> Solution:
    certificates = solve_quantiles(design.rows, y, weights, tau.ravel())
    return _solutions(certificates, design.factor, X, y, weights, tau)


_QUANTILES = Estimator(_prepare, _fit)


def _on_all_rows(X: np.ndarray, y: np.ndarray, tau: Any, weights: np.ndarray) -> Solution:
    data = on_device(Data(X, y, weights, False, np.dtype(float)))
    return jax.device_get(fit_batch(_QUANTILES, data, np.asarray(tau)))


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
    data = checked_linear_data(X, y, weights, needs_more_rows=True)
    levels = shaped("tau", tau, (), ("L",))
    levels, invalid = checked(
        "tau", levels, data.dtype, lambda t: (t > 0) & (t < 1), "strictly between 0 and 1"
    )
    solution = None
    if on_host() and not data.batched and namespace(*data[:3], levels) is np:
        solution = solve_if_tall(data.x, data.y, levels, data.weights, _on_all_rows)
    return conclude(solution or fit_batch(_QUANTILES, on_device(data), levels), data, invalid)
