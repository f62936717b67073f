"""The linear regression behind an estimator's scores, which is all that covariances and tests need."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxmetrics._arguments import namespace
from jaxmetrics.core._staging import Staged, side_by_side, to_device
from jaxmetrics.core.ols import fit_least_squares
from jaxmetrics.solvers.least_squares import Factor, LeastSquares, factorize, solve_least_squares

_IN_SPAN = 1e-7


class Regression(NamedTuple):
    """Row `i` has the score `weights[i] * resid[i] * X[i]`, and the bread is `basis @ basis.T`.

    `X` is the design, the whitened design, or the Jacobian of a nonlinear mean. Work is done on `X @ basis`,
    which is orthonormal, so that a badly scaled or nearly collinear design does not lose its digits twice.
    """

    X: Any
    resid: Any
    weights: Any
    counts: Any
    """How many observations each row stands for. `weights` includes them."""
    basis: Any
    dropped: Any

    @property
    def nobs(self) -> Any:
        return self.counts.sum()

    @property
    def rank(self) -> Any:
        return (~self.dropped).sum()

    @property
    def df_resid(self) -> Any:
        return self.nobs - self.rank

    @property
    def rss(self) -> Any:
        return (self.weights * self.resid) @ self.resid

    def coordinates(self, columns: np.ndarray) -> np.ndarray:
        """The projection of `columns` on the span of `X`, in the orthonormal basis."""
        return self.basis.T @ (self.X.T @ (self.weights[:, None] * columns))

    def project(self, columns: np.ndarray) -> np.ndarray:
        """The coefficients of each of `columns` regressed on `X`, refined once."""
        coef = self.basis @ self.coordinates(columns)
        return coef + self.basis @ self.coordinates(columns - self.X @ coef)

    def spans(self, columns: Any) -> Any:
        rest = columns - self.X @ self.project(columns)
        return (self.weights @ rest**2 <= _IN_SPAN**2 * (self.weights @ columns**2)).all()


def bread_root(R: Any, dropped: Any) -> Any:
    """`inv(R)`, with zeros for the dropped columns."""
    xp = namespace(R)
    return xp.where(dropped[:, None] | dropped[None, :], 0, xp.linalg.inv(R))


@jax.jit
def _solve(X: Array, y: Array, weights: Array) -> tuple[Factor, LeastSquares]:
    factor = factorize(X, weights)
    return factor, solve_least_squares(factor, X, y, weights)


def _on_host(X: Staged, y: np.ndarray, weights: np.ndarray) -> tuple[LeastSquares, Any, Any]:
    p = X.values.shape[1]
    with jax.enable_x64(True):
        vectors = (to_device(vector, X.padded.dtype, len(X.padded)) for vector in (y, weights))
        factor, fit = jax.device_get(_solve(jax.device_put(X.padded), *vectors))
    dropped = factor.dropped[:p]
    return fit._replace(coef=fit.coef[:p]), bread_root(factor.R[:p, :p], dropped), dropped


@jax.jit
def _differentiable(X: Array, y: Array, weights: Array) -> tuple[LeastSquares, Any, Any]:
    factor = factorize(X, weights)
    solution = fit_least_squares(factor, X, y, weights, None)
    # The factor is found with gradients stopped. Orthonormalising once more restores them, to any order.
    basis = bread_root(*factor)
    whitened = X @ basis
    nearly_identity = (weights[:, None] * whitened).T @ whitened + jnp.diag(factor.dropped.astype(X.dtype))
    basis = solve_triangular(lax.linalg.cholesky(nearly_identity), basis.T, lower=True).T
    return LeastSquares(solution.coef, solution.optimality, solution.iterations), basis, factor.dropped


def regress(X: Any, y: Any, weights: Any, counts: Any = None) -> tuple[LeastSquares, Regression]:
    """Least squares on finite arrays. By default each row of nonzero weight is one observation."""
    if namespace(X, y, weights) is jnp:
        fit, basis, dropped = _differentiable(X, y, weights)
    else:
        staged = X if isinstance(X, Staged) else side_by_side(X)
        X, (fit, basis, dropped) = staged.values, _on_host(staged, y, weights)
    counts = (weights > 0).astype(weights.dtype) if counts is None else counts
    return fit, Regression(X, y - X @ fit.coef, weights, counts, basis, dropped)
