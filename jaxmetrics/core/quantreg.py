"""Linear quantile regression."""

import functools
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
from jaxmetrics.losses import checks_of_columns, sum_of_checks
from jaxmetrics.solvers.batching import CORES, batch_map, chunk_size, on_every_core, stacked
from jaxmetrics.solvers.devices import current_mesh
from jaxmetrics.solvers.blocks import row_blocks
from jaxmetrics.solvers.implicit import constant, found, implicit_root
from jaxmetrics.solvers.least_squares import Factor, factorize
from jaxmetrics.solvers.quantile.program import Rows, orthonormal_rows
from jaxmetrics.solvers.quantile.sweep import Certificate, solve_quantiles

_HEAVY_WORK = 2**21


class _Design(NamedTuple):
    factor: Factor
    rows: Rows


def _prepare(X: Array, weights: Array, _: Array) -> _Design:
    factor = factorize(X, weights)
    return _Design(factor, orthonormal_rows(factor, X, weights))


def _rounding_in_loss(coef: Any, basis_inverse: Any, factor: Factor, y: Any, weights: Any) -> Any:
    """Rounding in the basis rows spreads to every residual, which matters when the loss is almost zero."""
    xp, info, root_weight = namespace(coef), np.finfo(y.dtype), weights.sum() ** 0.5
    R = xp.where(factor.dropped[:, None], 0, factor.R)
    spread = 1 + xp.linalg.norm(R @ basis_inverse, axis=(-2, -1)) / root_weight
    y_size = weights @ abs(y)
    rounding = 4 * info.eps * (y_size + spread * root_weight * (abs(coef) @ xp.linalg.norm(R, axis=0)))
    # The cap keeps huge coefficients from excusing their own loss.
    return xp.clip(rounding, info.tiny, info.tiny + info.eps**0.5 * y_size)


def _equations(certificate: Certificate, dropped: Any, X: Any, y: Any) -> tuple[Any, Any]:
    """The basis rows of the data as given, and their outcomes. A dropped column's equation sets it to zero."""
    xp = namespace(X)
    basis, identity = xp.minimum(certificate.basis, len(X) - 1), xp.eye(X.shape[1], dtype=X.dtype)
    return xp.where(dropped[:, None] | dropped[None, :], identity, X[basis]), xp.where(dropped, 0, y[basis])


def _certified(coef: Any, loss: Any, rounding: Any, certificate: Certificate, dropped: Any) -> Solution:
    """Check the loss against the dual bound."""
    xp, tolerance = namespace(coef), float(np.finfo(coef.dtype).eps) ** 0.65
    gap = abs(loss - certificate.lower_bound) / (loss + rounding / tolerance)
    optimality = constant(xp.maximum(gap, certificate.imbalance))
    status = status_of(certificate.optimal & (optimality <= tolerance), ~certificate.optimal)
    return Solution(coef, None, loss, optimality, certificate.pivots, status, xp.broadcast_to(dropped, coef.shape))


def _through_basis(
    item: tuple[Array, Certificate], factor: Factor, X: Array, y: Array, weights: Array
) -> Solution:
    """One quantile, with its derivative."""
    tau, certificate = item
    rows, targets = _equations(certificate, factor.dropped, X, y)
    sides = jnp.column_stack([targets, jnp.eye(len(rows), dtype=X.dtype)])
    solved = jnp.linalg.solve(*lax.stop_gradient((rows, sides)))
    inverse = solved[:, 1:]
    coef = implicit_root(
        lambda b: rows @ b - targets, solved[:, 0], lambda rhs: inverse @ rhs, lambda rhs: rhs @ inverse
    )
    loss, rounding = sum_of_checks(y - X @ coef, tau, weights), _rounding_in_loss(coef, inverse, factor, y, weights)
    return _certified(coef, loss, rounding, certificate, factor.dropped)


@np.errstate(all="ignore")
def _solutions_on_host(
    certificates: Certificate, factor: Factor, X: Any, y: Any, weights: Any, taus: Any
) -> Solution:
    """Every quantile at once."""
    rows, targets = _equations(certificates, factor.dropped, X, y)
    rows[np.linalg.slogdet(rows).sign == 0] = np.nan  # NumPy would raise for the whole batch
    coef = np.linalg.solve(rows, targets[..., None])[..., 0]
    slopes, blocks = np.ascontiguousarray(coef.T), row_blocks(len(X), 3 * max(coef.shape) // 2)
    loss = sum(checks_of_columns(y[span, None] - X[span] @ slopes, taus, weights[span]) for span in blocks)
    rounding = _rounding_in_loss(coef, np.linalg.inv(rows), factor, y, weights)
    return _certified(coef, loss, rounding, certificates, factor.dropped)


@jax.jit
def _solutions(
    certificates: Certificate, factor: Factor, X: Array, y: Array, weights: Array, taus: Array
) -> Solution:
    chunk = chunk_size(len(y) // 8 + 1, lapack_work=3 * X.shape[1] ** 3)
    return batch_map(_through_basis, (taus, found(certificates)), factor, X, y, weights, chunk=chunk)


def _fit(design: _Design, X: Any, y: Any, weights: Any, tau: Any) -> Solution:
    certificates = solve_quantiles(design.rows, y, weights, tau.ravel())
    finish: Any = _solutions_on_host if namespace(X) is np else _solutions
    solutions = finish(certificates, design.factor, X, y, weights, tau.ravel())
    return jax.tree.map(lambda leaf: leaf.reshape(tau.shape + leaf.shape[1:]), solutions)


_QUANTILES = Estimator(_prepare, _fit)


def _on_all_rows(X: np.ndarray, y: np.ndarray, tau: Any, weights: np.ndarray) -> Solution:
    return _fit(_prepare(X, weights, tau), X, y, weights, np.asarray(tau))


def _suits_host(data: Data, levels: int) -> bool:
    """A batch is worth a compilation of its own only if its fits are many and quick."""
    if not on_host() or not data.batched:
        return on_host()
    count = len(data.y if data.y.ndim == 2 else data.weights)
    return current_mesh() is None and (count <= CORES or data.x.size * (levels + 2) >= _HEAVY_WORK)


def _on_host(X: np.ndarray, y: np.ndarray, weights: np.ndarray, tau: np.ndarray) -> Solution:
    X = X.astype(float, copy=False)
    shared_design = functools.cache(lambda: _prepare(X, weights.astype(float, copy=False), tau))

    def fit(k: int) -> Solution:
        own_y, own_weights = (np.asarray(v[k] if v.ndim == 2 else v, float) for v in (y, weights))
        if solution := solve_if_tall(X, own_y, tau, own_weights, _on_all_rows):
            return solution
        design = shared_design() if weights.ndim == 1 else _prepare(X, own_weights, tau)
        return _fit(design, X, own_y, own_weights, tau)

    batch = np.broadcast_shapes(y.shape, weights.shape)[:-1]
    return stacked(on_every_core(fit, range(*batch))) if batch else fit(0)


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
    if _suits_host(data, levels.size):
        return conclude(_on_host(*(np.asarray(array) for array in (*data[:3], levels))), data)
    return conclude(fit_batch(_QUANTILES, on_device(data), levels), data, invalid)
