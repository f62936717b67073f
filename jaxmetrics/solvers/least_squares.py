"""Weighted least squares from a triangular factor, and the one rank decision."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve, solve_triangular

from jaxmetrics._arguments import namespace, nonzero_or_one
from jaxmetrics._execution import on_host
from jaxmetrics.solvers.blocks import fold_rows, gram, host_gram

_LARGE = 2**13  # below this many entries, Householder is as quick and compiles faster
_MAX_REFINEMENTS = 8
_HOST_BLOCK_ROWS = 1024


class Factor(NamedTuple):
    """`R'R = X'WX` on the kept columns. A dropped column's row and column are the identity's."""

    R: Any
    dropped: Any

    @property
    def basis(self) -> Any:
        """`inv(R)`, with zeros for the dropped columns. `X @ basis` is orthonormal."""
        xp = namespace(self.R)
        return xp.where(self.dropped[:, None] | self.dropped[None, :], 0, xp.linalg.inv(self.R))

    def whiten(self, gradient: Any) -> Any:
        """Express a gradient in the orthonormal basis of the kept columns."""
        return solve_triangular(self.R, jnp.where(self.dropped, 0, gradient), trans="T")

    def solve(self, rhs: Array) -> Array:
        return cho_solve((self.R, False), rhs)


def try_cholesky(product: Array) -> tuple[Array, Array]:
    """The upper Cholesky factor of `Z'Z`, and whether it can stand in for the R of a QR factorisation of Z.

    It can when the columns are so far from collinear that squaring the condition number costs no digits
    that matter. It is then several times faster.
    """
    R = lax.linalg.cholesky(product, symmetrize_input=False).T
    inflation = jnp.diagonal(product) @ (solve_triangular(R, jnp.eye(len(R), dtype=R.dtype)) ** 2).sum(1)
    return R, inflation < jnp.finfo(R.dtype).eps ** -0.35


def _absorb(R: Array, block: Array, _: Any = None) -> Array:
    return jnp.linalg.qr(jnp.vstack([R, block]), mode="r")


def _empty_columns(product: Any) -> Any:
    """Zero, or so small that their squares are lost."""
    info = jnp.finfo(product.dtype)
    return product.diagonal() < info.tiny / info.eps


def triangularize(X: Array, row_scale: Array) -> Array:
    """The upper triangular R with `R'R = Z'Z`, for `Z = diag(row_scale) X` with no more columns than rows."""
    if X.size < _LARGE:
        return jnp.linalg.qr(X * row_scale[:, None], mode="r")
    product = gram(X, row_scale)[0]
    empty = _empty_columns(product).astype(X.dtype)
    R, trusted = try_cholesky(product + jnp.diag(empty))
    trusted &= lax.cond(empty.any(), lambda: row_scale @ jnp.abs(X) @ empty == 0, lambda: True)
    return lax.cond(
        trusted, lambda: R - jnp.diag(empty), lambda: fold_rows(_absorb, jnp.zeros_like(R), X, row_scale)
    )


def _decide_rank(R: Array) -> Factor:
    """Drop each column that, scaled to size one, lies in the span of the kept columns before it."""
    p = R.shape[1]
    tolerance = jnp.finfo(R.dtype).eps ** 0.75 * jnp.abs(R).max(0)

    def collinear(factor: Factor) -> Array:
        return (jnp.abs(jnp.diagonal(factor.R)) <= tolerance) & ~factor.dropped

    def drop_first(factor: Factor) -> Factor:
        # A collinear column spoils the diagonal after it, so only the first one can be trusted.
        dropped = factor.dropped | (jnp.arange(p) == jnp.argmax(collinear(factor))) | (tolerance == 0)
        stacked = jnp.vstack([jnp.where(dropped[None], 0, R), jnp.diag(dropped.astype(R.dtype))])
        return Factor(jnp.linalg.qr(stacked, mode="r"), dropped)

    return lax.while_loop(lambda f: collinear(f).any(), drop_first, Factor(R, jnp.zeros(p, bool)))


_COMPILED = {function: jax.jit(function) for function in (try_cholesky, _absorb, _decide_rank)}


def _factorize_on_host(X: np.ndarray, weights: np.ndarray) -> Factor:
    """Only p x p pieces are compiled, at a few standard sizes, and QR only if the data needs it."""
    p = X.shape[1]
    width = max(16, 2 ** (p - 1).bit_length()) if p <= 128 else p
    product = np.eye(width)
    product[:p, :p] = host_gram([X], weights)
    empty = np.flatnonzero(dropped := _empty_columns(product))
    product[empty, empty] = 1
    with jax.enable_x64(True):
        R, trusted = jax.device_get(_COMPILED[try_cholesky](product))
        if not trusted or (len(empty) and X[:, empty][weights > 0].any()):
            R, step = np.diag(np.arange(width) >= p) * 1.0, max(_HOST_BLOCK_ROWS, 2 * width)
            for first in range(0, len(X), step):
                block, rows = np.zeros((step, width)), slice(first, first + step)
                block[: len(X) - first, :p] = X[rows] * np.sqrt(weights[rows])[:, None]
                R = np.asarray(_COMPILED[_absorb](R, block))
            R, dropped = jax.device_get(_COMPILED[_decide_rank](R))
    return Factor(R[:p, :p], dropped[:p])


@jax.jit
def _factorize(X: Array, weights: Array) -> Factor:
    X, weights = lax.stop_gradient((X, weights))
    return _decide_rank(triangularize(X, jnp.sqrt(weights)))


def factorize(X: Any, weights: Any) -> Factor:
    if on_host() or namespace(X, weights) is np:
        return _factorize_on_host(np.asarray(X), np.asarray(weights))
    return _factorize(X, weights)


class LeastSquares(NamedTuple):
    coef: Any
    error: Any
    """The distance from the fitted values to the best ones, relative to the length of `y`."""
    iterations: Any

    @property
    def accurate(self) -> Array:
        return self.error <= jnp.finfo(self.error.dtype).eps ** 0.5


def solve_least_squares(factor: Factor, X: Any, y: Any, weights: Any) -> LeastSquares:
    """Solve by the semi-normal equations, refined until the correction is rounding noise.

    This is as accurate as applying the Q of a QR factorisation, and one factor serves every `y`.
    """
    xp = namespace(X, y, weights)
    basis = factor.basis if xp is np else None
    # Dividing by the largest entry keeps squares and products in range, whatever the unit of y.
    scaled = xp.sqrt(weights) * y
    unit = nonzero_or_one(xp.maximum(scaled.max(), -scaled.min()))
    length, pull = xp.maximum(xp.linalg.norm(scaled / unit), 1), weights / unit

    def refine(state: tuple[LeastSquares, Any, Any]) -> tuple[LeastSquares, Any, Any]:
        fit, step, _ = state
        coef = fit.coef + step
        if basis is None:
            correction = factor.whiten((pull * (y - X @ coef)) @ X)
            step = solve_triangular(factor.R, correction)
        else:
            correction = _host_gradient(X, y, pull, coef) @ basis
            step = basis @ correction
        error = xp.linalg.norm(correction) / length
        again = (
            (error < fit.error / 2)
            & (error > 2 * jnp.finfo(y.dtype).eps)
            & (fit.iterations < _MAX_REFINEMENTS)
        )
        return LeastSquares(coef, error, fit.iterations + 1), unit * step, again

    zeros = xp.zeros(X.shape[1], y.dtype)
    state = (LeastSquares(zeros, xp.array(np.inf, y.dtype), xp.int32(-1)), zeros, xp.array(True))
    if xp is jnp:
        return lax.while_loop(lambda state: state[2], refine, state)[0]
    with np.errstate(all="ignore"):
        while state[2]:
            state = refine(state)
    return state[0]


def _host_gradient(X: np.ndarray, y: np.ndarray, weights: np.ndarray, coef: np.ndarray) -> np.ndarray:
    """In blocks, so that the second product finds its rows in the cache."""
    step, total = max(2**16 // max(len(coef), 1), 256), np.zeros(len(coef))
    for rows in (slice(first, first + step) for first in range(0, len(y), step)):
        total += (weights[rows] * (y[rows] - X[rows] @ coef if coef.any() else y[rows])) @ X[rows]
    return total
