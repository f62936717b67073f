"""Weighted least squares from a triangular factor."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmetrics.runtime.arguments import namespace, nonzero_or_one
from jaxmetrics.runtime.backend import jitted
from jaxmetrics.runtime.batching import chunk_size, chunked, factorization_work
from jaxmetrics.runtime.control_flow import while_loop
from jaxmetrics.runtime.execution import on_host
from jaxmetrics.solvers.blocks import fold_rows, gram, host_gram, row_blocks
from jaxmetrics.solvers.implicit import in_any_fit
from jaxmetrics.solvers.rank import (
    Factor,
    absorb,
    cholesky,
    column_resolutions,
    decide_rank,
    triangular_inverse,
)

_LARGE = 2**13  # below this many entries, Householder is as quick and compiles faster
_MAX_REFINEMENTS = 8
_MOST_EXCUSED = 1e-5

Decision = Callable[[np.ndarray, np.ndarray], Factor]


def try_cholesky(product: Any) -> tuple[Any, Any, Any]:
    """The upper Cholesky factor of `Z'Z`, its inverse, and whether it can stand in for the R of `Z = QR`.

    It can when the columns are so far from collinear that squaring the condition number costs no digits
    that matter. It is then several times faster.
    """
    R = cholesky(product).T
    inverse = triangular_inverse(R)
    return R, inverse, product.diagonal() @ (inverse**2).sum(1) < np.finfo(R.dtype).eps ** -0.35


def _empty_columns(product: Any) -> Any:
    """Zero, or so small that their squares are lost."""
    info = np.finfo(product.dtype)
    return product.diagonal() < info.tiny / info.eps


def _by_cholesky(X: Array, row_scale: Array) -> tuple[Factor, Array]:
    """And whether it can be trusted."""
    product = gram(X, row_scale)[0]
    empty = (dropped := _empty_columns(product)).astype(X.dtype)
    R, inverse, trusted = try_cholesky(product + jnp.diag(empty))
    trusted &= lax.cond(in_any_fit(dropped.any()), lambda: row_scale @ jnp.abs(X) @ empty == 0, lambda: True)
    return Factor(R, inverse * (1 - empty)[None], dropped), trusted


def _by_householder(X: Array, row_scale: Array) -> Array:
    return fold_rows(
        lambda R, block, _: absorb(R, block), jnp.zeros((X.shape[1],) * 2, X.dtype), X, row_scale
    )


def triangularize(X: Array, row_scale: Array) -> Array:
    """The upper triangular R with `R'R = Z'Z`, for `Z = diag(row_scale) X` with no more columns than rows."""
    if X.size < _LARGE:
        return jnp.linalg.qr(X * row_scale[:, None], mode="r")
    (R, _, empty), trusted = _by_cholesky(X, row_scale)
    return lax.cond(
        trusted, lambda: R - jnp.diag(empty.astype(X.dtype)), lambda: _by_householder(X, row_scale)
    )


@np.errstate(all="ignore")
def _factorize_on_host(X: np.ndarray, weights: np.ndarray, decide: Decision, stored: Any) -> Factor:
    """The same choice as `_factorize` makes."""
    product = host_gram([X], weights)
    empty = np.flatnonzero(dropped := _empty_columns(product))
    product[empty, empty] = 1
    R, inverse, trusted = try_cholesky(product)
    if trusted and not (len(empty) and X[:, empty][weights > 0].any()):
        return Factor(R, inverse * ~dropped, dropped)
    R = np.zeros_like(product)
    for rows in row_blocks(*X.shape):
        R = absorb(R, X[rows] * np.sqrt(weights[rows])[:, None])
    return decide(R, column_resolutions(X if stored is None else stored))


@jitted
def _factorize(X: Array, weights: Array) -> Factor:
    surely = chunked(
        lambda X, roots: decide_rank(_by_householder(X, roots), column_resolutions(X)),
        chunk_size(X.size, lapack_work=factorization_work(*X.shape)),
    )

    def factor_of(X: Array, roots: Array) -> Factor:
        factor, trusted = _by_cholesky(X, roots)
        return lax.cond(in_any_fit(~trusted), lambda: surely(X, roots), lambda: factor)

    X, weights = lax.stop_gradient((X, weights))
    return chunked(factor_of, chunk_size(X.size, lapack_work=X.shape[1] ** 3))(X, jnp.sqrt(weights))


def factorize(X: Any, weights: Any, decide: Decision = decide_rank, stored: Any = None) -> Factor:
    """On the host, `decide` may take the columns in another order than their own.

    If `X` only stands in for the data, `stored` has some of the data's own rows.
    """
    if namespace(X, weights) is np or on_host():
        return _factorize_on_host(np.asarray(X), np.asarray(weights), decide, stored)
    return _factorize(X, weights)


class LeastSquares(NamedTuple):
    coef: Any
    error: Any
    """The distance from the fitted values to the best ones before the last step, over the length of `y` and
    an allowance for rounding."""
    iterations: Any

    @property
    def accurate(self) -> Array:
        return self.error <= np.finfo(self.error.dtype).eps ** 0.5


def solve_least_squares(factor: Factor, X: Any, y: Any, weights: Any) -> LeastSquares:
    """Solve by the semi-normal equations, refined until the correction is rounding noise.

    This is as accurate as applying the Q of a QR factorisation, and one factor serves every `y`.
    """
    xp, eps = namespace(X, y, weights), np.finfo(y.dtype).eps
    # Dividing by the largest entry keeps squares and products in range, whatever the unit of y.
    scaled = xp.sqrt(weights) * y
    unit = nonzero_or_one(xp.maximum(scaled.max(), -scaled.min()))
    length, pull = xp.maximum(xp.linalg.norm(scaled / unit), 1), weights / unit

    def refine(state: tuple[LeastSquares, Any]) -> tuple[LeastSquares, Any]:
        fit = state[0]
        correction = _gradient(X, y, pull, fit.coef) @ factor.basis
        error = xp.sqrt(correction @ correction) / length
        again = (error < fit.error / 2) & (error > eps**0.85) & (fit.iterations < _MAX_REFINEMENTS)
        return LeastSquares(fit.coef + unit * (factor.basis @ correction), error, fit.iterations + 1), again

    start = LeastSquares(xp.zeros(X.shape[1], y.dtype), xp.array(np.inf, y.dtype), xp.int32(-1))
    fit = while_loop(lambda state: state[1], refine, (start, xp.array(True)))[0]
    # Where large terms cancel, as powers of a date do, rounding keeps the correction from falling further.
    rounding = 4 * eps * xp.linalg.norm(factor.lengths[:, None] * factor.basis)
    return fit._replace(error=fit.error / (1 + xp.minimum(rounding, _MOST_EXCUSED) / eps**0.5))


def _gradient(X: Any, y: Any, weights: Any, coef: Any) -> Any:
    """On the host in blocks, so that the second product finds its rows in the cache."""
    if not isinstance(coef, np.ndarray):
        return (weights * (y - X @ coef)) @ X
    moved = coef.any()
    return sum(
        (weights[rows] * (y[rows] - X[rows] @ coef if moved else y[rows])) @ X[rows]
        for rows in row_blocks(*X.shape)
    )
