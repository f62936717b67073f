"""Weighted least squares from a triangular factor, and the one rank decision."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve, solve_triangular

from jaxmetrics.solvers.blocks import fold_rows, gram

_LARGE = 2**13  # below this many entries, Householder is as quick and compiles faster
_MAX_REFINEMENTS = 8


class Factor(NamedTuple):
    """`R'R = X'WX` on the kept columns. A dropped column's row and column are the identity's."""

    R: Array
    dropped: Array

    def whiten(self, gradient: Array) -> Array:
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


def triangularize(X: Array, row_scale: Array) -> Array:
    """The upper triangular R with `R'R = Z'Z`, for `Z = diag(row_scale) X` with no more columns than rows."""

    def absorb(R: Array, block: Array, _: Array) -> Array:
        return jnp.linalg.qr(jnp.vstack([R, block]), mode="r")

    if X.size < _LARGE:
        return jnp.linalg.qr(X * row_scale[:, None], mode="r")
    product = gram(X, row_scale)[0]
    empty = jnp.diag((jnp.diagonal(product) == 0) & (product == 0).all(0)).astype(X.dtype)
    R, trusted = try_cholesky(product + empty)
    # A column whose squares underflow also has a zero product.
    trusted &= lax.cond(empty.any(), lambda: ((row_scale @ jnp.abs(X)) @ empty == 0).all(), lambda: True)
    return lax.cond(trusted, lambda: R - empty, lambda: fold_rows(absorb, jnp.zeros_like(R), X, row_scale))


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


def factorize(X: Array, weights: Array) -> Factor:
    X, weights = lax.stop_gradient((X, weights))
    return _decide_rank(triangularize(X, jnp.sqrt(weights)))


class LeastSquares(NamedTuple):
    coef: Any
    error: Array
    """The distance from the fitted values to the best ones, relative to the length of `y`."""
    iterations: Array

    @property
    def accurate(self) -> Array:
        return self.error <= jnp.finfo(self.error.dtype).eps ** 0.5


def solve_least_squares(factor: Factor, X: Array, y: Array, weights: Array) -> LeastSquares:
    """Solve by the semi-normal equations, refined until the correction is rounding noise.

    This is as accurate as applying the Q of a QR factorisation, and one factor serves every `y`.
    """
    # Dividing by the largest entry keeps squares and products in range, whatever the unit of y.
    unit = jnp.abs(jnp.sqrt(weights) * y).max()
    unit = jnp.where(unit > 0, unit, 1)
    length = jnp.maximum(jnp.linalg.norm(jnp.sqrt(weights) * y / unit), 1)

    def refine(state: tuple[LeastSquares, Array, Array]) -> tuple[LeastSquares, Array, Array]:
        fit, step, _ = state
        coef = fit.coef + step
        correction = factor.whiten((weights * (y - X @ coef) / unit) @ X)
        error = jnp.linalg.norm(correction) / length
        again = (error < fit.error / 2) & (error > jnp.finfo(y.dtype).eps)
        again &= fit.iterations < _MAX_REFINEMENTS
        return (
            LeastSquares(coef, error, fit.iterations + 1),
            unit * solve_triangular(factor.R, correction),
            again,
        )

    zeros = jnp.zeros(X.shape[1], X.dtype)
    start = LeastSquares(zeros, jnp.array(jnp.inf, X.dtype), jnp.int32(-1))
    return lax.while_loop(lambda state: state[2], refine, (start, zeros, jnp.array(True)))[0]
