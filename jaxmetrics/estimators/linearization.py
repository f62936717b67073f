"""A fit's scores and curvature, which is all that covariances, leverage and influence need."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from jaxmetrics.runtime.arguments import namespace, nan_if
from jaxmetrics.runtime.backend import jitted
from jaxmetrics.runtime.types import Array
from jaxmetrics.solvers.implicit import constant
from jaxmetrics.solvers.least_squares import factorize
from jaxmetrics.solvers.rank import Factor, cholesky, column_resolutions

_ULPS = 16  # also covers data that was written with 15 digits


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Lacks:
    """What some covariances need, and a loss may not have."""

    leverage: bool = False
    model: bool = False
    """Of the outcome's distribution."""


class Linearization(NamedTuple):
    """Row `i` has the score `weights[i] * resid[i] * X[i]`, and the bread is `basis @ basis.T`.

    `X` is the design, the whitened design, the Jacobian of a mean, or the scores themselves. Work is done on
    `X @ basis`, so that a badly scaled or nearly collinear design does not lose its digits twice.
    """

    X: Any
    resid: Any
    weights: Any
    counts: Any
    """How many observations each row stands for. `weights` includes them."""
    basis: Any
    dropped: Any
    noise: Any = 0.0
    """The most that rounding can add to `rss`, for each observation."""
    score_rows: Any = None
    """What takes the place of `X` in the scores, if an earlier step of the estimator also reads the rows."""
    curvature: Array | None = None
    """Each row's share in the bread, if it is not one. Huber's outliers have a score and none of this."""
    classical: Array | None = None
    """The meat if the model is right, where that is not the residual variance."""
    is_likelihood: Array | bool = False
    """Its tests are then normal, and not Student's."""
    lacks: Lacks = Lacks()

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

    @property
    def sigma(self) -> Any:
        return (self.rss / nan_if(self.df_resid <= 0, self.df_resid)) ** 0.5

    @property
    def scored(self) -> Any:
        return self.X if self.score_rows is None else self.score_rows

    @property
    def inflated_resid(self) -> Any:
        """As large as the errors, for a wild bootstrap."""
        return self.resid * np.sqrt(self.nobs / max(self.df_resid, 1))

    @property
    def is_exact(self) -> Any:
        return self.rss <= self.nobs * self.noise

    def influence(self) -> np.ndarray:
        """`(n, p)`: the coefficients' derivatives in a multiplier of each row's weight."""
        return (self.X @ self.basis) * (self.weights * self.resid)[:, None] @ self.basis.T

    def with_noise(self, lengths: Any, coef: Any, y: Any) -> "Linearization":
        """A residual's rounding grows with `y`, and with each column's length times its coefficient."""
        ulp = _ULPS * float(np.finfo(y.dtype).eps)
        terms, outcome = ulp * lengths * coef, ulp * y
        return self._replace(noise=constant((terms @ terms + (self.weights * outcome) @ outcome) / self.nobs))

    def coordinates(self, columns: np.ndarray) -> np.ndarray:
        """The projection of `columns` on the span of `X`, in the orthonormal basis."""
        return self.basis.T @ (self.X.T @ (self.weights[:, None] * columns))

    def project(self, columns: np.ndarray) -> np.ndarray:
        """The coefficients of each of `columns` regressed on `X`, refined twice."""
        coef = self.basis @ self.coordinates(columns)
        for _ in range(2):
            coef += self.basis @ self.coordinates(columns - self.X @ coef)
        return coef

    def spans(self, columns: Any) -> Any:
        """For each of `columns`, whether the rank decision would drop it if it came after `X`."""
        coef, xp = self.project(columns), namespace(self.X, columns)
        own, theirs = (
            xp.einsum("i,ij,ij->j", self.weights, part, part) * column_resolutions(part) ** 2
            for part in (self.X, columns)
        )
        return self.weights @ (columns - self.X @ coef) ** 2 <= own @ coef**2 + theirs


def renormalized(basis: Array, nearly_identity: Array) -> Array:
    """A basis is found with gradients stopped. Orthonormalising once more restores them, to any order."""
    unused = jnp.diag((~basis.any(0)).astype(basis.dtype))
    return solve_triangular(cholesky(nearly_identity + unused, symmetrize=True), basis.T, lower=True).T


@jitted
def _differentiable_basis(factor: Factor, X: Array, weights: Array) -> Array:
    whitened = X @ factor.basis
    return renormalized(factor.basis, (weights[:, None] * whitened).T @ whitened)


def with_residuals(X: Any, resid: Any, weights: Any, counts: Any = None, factor: Any = None) -> Linearization:
    """For a fit that is already made. By default each row of nonzero weight is one observation."""
    factor = factorize(X, weights) if factor is None else factor
    basis = factor.basis if namespace(X, resid, weights) is np else _differentiable_basis(factor, X, weights)
    counts = (weights > 0).astype(weights.dtype) if counts is None else counts
    return Linearization(X, resid, weights, counts, basis, factor.dropped)
