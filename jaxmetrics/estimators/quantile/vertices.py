"""From the rows that a quantile fit passes through to its coefficients, their derivative and their check."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmetrics.estimators.solution import Solution, status_of
from jaxmetrics.losses import checks_of_columns, sum_of_checks
from jaxmetrics.runtime.arguments import namespace
from jaxmetrics.runtime.backend import jitted
from jaxmetrics.runtime.batching import batch_map, chunk_size
from jaxmetrics.solvers.blocks import row_blocks
from jaxmetrics.solvers.implicit import constant, found, implicit_root
from jaxmetrics.solvers.quantile.sweep import Certificate
from jaxmetrics.solvers.rank import Factor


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
    """The basis rows of the data as given, and their outcomes. A dropped column is set to zero."""
    xp = namespace(X)
    basis, identity = xp.minimum(certificate.basis, len(X) - 1), xp.eye(X.shape[1], dtype=X.dtype)
    return xp.where(dropped[:, None] | dropped[None, :], identity, X[basis]), xp.where(dropped, 0, y[basis])


def _certified(coef: Any, loss: Any, rounding: Any, certificate: Certificate, dropped: Any) -> Solution:
    """Check the loss against the dual bound."""
    xp, tolerance = namespace(coef), float(np.finfo(coef.dtype).eps) ** 0.65
    gap = abs(loss - certificate.lower_bound) / (loss + rounding / tolerance)
    optimality = constant(xp.maximum(gap, certificate.imbalance))
    status = status_of(certificate.optimal & (optimality <= tolerance), ~certificate.optimal)
    return Solution(
        coef, None, loss, optimality, certificate.pivots, status, xp.broadcast_to(dropped, coef.shape)
    )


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
    loss, rounding = (
        sum_of_checks(y - X @ coef, tau, weights),
        _rounding_in_loss(coef, inverse, factor, y, weights),
    )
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


@jitted
def _solutions_on_device(
    certificates: Certificate, factor: Factor, X: Array, y: Array, weights: Array, taus: Array
) -> Solution:
    chunk = chunk_size(len(y) // 8 + 1, lapack_work=3 * X.shape[1] ** 3)
    return batch_map(_through_basis, (taus, found(certificates)), factor, X, y, weights, chunk=chunk)


def solutions(certificates: Certificate, factor: Factor, X: Any, y: Any, weights: Any, tau: Any) -> Solution:
    """Shaped like `tau`."""
    finish: Any = _solutions_on_host if namespace(X) is np else _solutions_on_device
    flat = finish(certificates, factor, X, y, weights, tau.ravel())
    return jax.tree.map(lambda leaf: leaf.reshape(tau.shape + leaf.shape[1:]), flat)
