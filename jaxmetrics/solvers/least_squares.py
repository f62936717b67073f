"""Weighted least squares from a triangular factor, and the one rank decision."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve, solve_triangular

from jaxmetrics._arguments import namespace, nonzero_or_one
from jaxmetrics._execution import on_host
from jaxmetrics.solvers.blocks import fold_rows, gram, host_gram, row_blocks
from jaxmetrics.solvers.stages import while_loop

_LARGE = 2**13  # below this many entries, Householder is as quick and compiles faster
_MAX_REFINEMENTS = 8


class Factor(NamedTuple):
    """`R'R = X'WX` on the kept columns. A dropped column's row and column are the identity's."""

    R: Any
    basis: Any
    """`inv(R)`, with zeros for the dropped columns. `X @ basis` is orthonormal."""
    dropped: Any

    def solve(self, rhs: Array) -> Array:
        return cho_solve((self.R, False), rhs)


def cholesky(matrix: Any, symmetrize: bool = False) -> Any:
    """The lower factor, or NaN if there is none."""
    if namespace(matrix) is jnp:
        return lax.linalg.cholesky(matrix, symmetrize_input=symmetrize)
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return np.full_like(matrix, np.nan)


def _inverse(R: Any) -> Any:
    return np.linalg.inv(R) if namespace(R) is np else solve_triangular(R, jnp.eye(len(R), dtype=R.dtype))


def try_cholesky(product: Any) -> tuple[Any, Any, Any]:
    """The upper Cholesky factor of `Z'Z`, its inverse, and whether it can stand in for the R of `Z = QR`.

    It can when the columns are so far from collinear that squaring the condition number costs no digits
    that matter. It is then several times faster.
    """
    R = cholesky(product).T
    inverse = _inverse(R)
    return R, inverse, product.diagonal() @ (inverse**2).sum(1) < np.finfo(R.dtype).eps ** -0.35


def _absorb(R: Any, block: Any, _: Any = None) -> Any:
    xp = namespace(R, block)
    return xp.linalg.qr(xp.vstack([R, block]), mode="r")


def _empty_columns(product: Any) -> Any:
    """Zero, or so small that their squares are lost."""
    info = np.finfo(product.dtype)
    return product.diagonal() < info.tiny / info.eps


def triangularize(X: Array, row_scale: Array) -> Array:
    """The upper triangular R with `R'R = Z'Z`, for `Z = diag(row_scale) X` with no more columns than rows."""
    if X.size < _LARGE:
        return jnp.linalg.qr(X * row_scale[:, None], mode="r")
    product = gram(X, row_scale)[0]
    empty = _empty_columns(product).astype(X.dtype)
    R, _, trusted = try_cholesky(product + jnp.diag(empty))
    trusted &= lax.cond(empty.any(), lambda: row_scale @ jnp.abs(X) @ empty == 0, lambda: True)
    return lax.cond(
        trusted, lambda: R - jnp.diag(empty), lambda: fold_rows(_absorb, jnp.zeros_like(R), X, row_scale)
    )


def _decide_rank(R: Any) -> Factor:
    """Drop each column that, scaled to size one, lies in the span of the kept columns before it."""
    xp, p = namespace(R), R.shape[1]
    tolerance = np.finfo(R.dtype).eps ** 0.75 * xp.abs(R).max(0, initial=0)

    def collinear(state: tuple[Any, Any]) -> Any:
        return (xp.abs(state[0].diagonal()) <= tolerance) & ~state[1]

    def drop_first(state: tuple[Any, Any]) -> tuple[Any, Any]:
        # A collinear column spoils the diagonal after it, so only the first one can be trusted.
        dropped = state[1] | (xp.arange(p) == collinear(state).argmax()) | (tolerance == 0)
        return _absorb(xp.where(dropped[None], 0, R), xp.diag(dropped.astype(R.dtype))), dropped

    kept, dropped = while_loop(lambda state: collinear(state).any(), drop_first, (R, xp.zeros(p, bool)))
    return Factor(kept, xp.where(dropped[:, None] | dropped[None, :], 0, _inverse(kept)), dropped)


@np.errstate(all="ignore")
def _factorize_on_host(X: np.ndarray, weights: np.ndarray) -> Factor:
    """The same choice as `triangularize` makes."""
    product = host_gram([X], weights)
    empty = np.flatnonzero(dropped := _empty_columns(product))
    product[empty, empty] = 1
    R, inverse, trusted = try_cholesky(product)
    if trusted and not (len(empty) and X[:, empty][weights > 0].any()):
        return Factor(R, inverse * ~dropped, dropped)
    R = np.zeros_like(product)
    for rows in row_blocks(*X.shape):
        R = _absorb(R, X[rows] * np.sqrt(weights[rows])[:, None])
    return _decide_rank(R)


@jax.jit
def _factorize(X: Array, weights: Array) -> Factor:
    X, weights = lax.stop_gradient((X, weights))
    return _decide_rank(triangularize(X, jnp.sqrt(weights)))


def factorize(X: Any, weights: Any) -> Factor:
    if namespace(X, weights) is np or on_host():
        return _factorize_on_host(np.asarray(X), np.asarray(weights))
    return _factorize(X, weights)


class LeastSquares(NamedTuple):
    coef: Any
    error: Any
    """The distance from the fitted values to the best ones before the last step, over the length of `y`."""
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
    return while_loop(lambda state: state[1], refine, (start, xp.array(True)))[0]


def _gradient(X: Any, y: Any, weights: Any, coef: Any) -> Any:
    """On the host in blocks, so that the second product finds its rows in the cache."""
    if not isinstance(coef, np.ndarray):
        return (weights * (y - X @ coef)) @ X
    moved = coef.any()
    return sum(
        (weights[rows] * (y[rows] - X[rows] @ coef if moved else y[rows])) @ X[rows]
        for rows in row_blocks(*X.shape)
    )
