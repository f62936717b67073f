"""The penalised problem on columns of unit length, with its Gram matrix held whole or as the columns."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve
from jax.scipy.sparse.linalg import cg
from jax.typing import DTypeLike

from jaxmetrics.losses import penalty
from jaxmetrics.solvers.implicit import LinearMap

_CONJUGATE_STEPS = 30


def _cholesky_solver(matrix: Array) -> LinearMap:
    factor = lax.linalg.cholesky(matrix, symmetrize_input=False)
    return lambda rhs: cho_solve((factor, True), rhs)


def _diagonal(active: Array, l2: Array) -> Array:
    """`l2` on the active columns, with a floor that keeps a solve finite when they are collinear."""
    return jnp.where(active, jnp.maximum(l2, (8 + len(l2) / 4) * jnp.finfo(l2.dtype).eps), 1)


def _fitted(Z: Array, coef: Array) -> Array:
    # The barrier keeps Z on the left, where XLA does not repack it.
    return lax.optimization_barrier(Z @ coef.T).T


class Gram(NamedTuple):
    G: Array

    def times(self, coef: Array) -> Array:
        return coef @ self.G

    def restrict(self, columns: Array, dtype: DTypeLike) -> "tuple[Gram, LinearMap]":
        """The block of `columns`, in `dtype`, and `times` for coefficients that are zero outside them."""
        rows = self.G[columns]
        return Gram(rows[:, columns].astype(dtype)), lambda coef: coef @ rows

    def solver(self, active: Array, l2: Array) -> LinearMap:
        """Apply the inverse of `G + diag(l2)` on the active columns, and of the identity elsewhere."""
        block = jnp.where(active[:, None] & active[None, :], self.G, 0)
        return _cholesky_solver(block + jnp.diag(_diagonal(active, l2)))


class Columns(NamedTuple):
    """`G = Z'Z`, for when that would be larger or dearer than `Z`."""

    Z: Array

    def times(self, coef: Array) -> Array:
        return _fitted(self.Z, coef) @ self.Z

    def restrict(self, columns: Array, dtype: DTypeLike) -> "tuple[Gram | Columns, LinearMap]":
        Z = self.Z[:, columns]
        cast = Z.astype(dtype)
        block = Gram(cast.T @ cast) if len(columns) <= 2 * len(Z) else Columns(cast)
        return block, lambda coef: _fitted(Z, coef) @ self.Z

    def solver(self, active: Array, l2: Array) -> LinearMap:
        """As `Gram.solver`, through an n x n system (Woodbury) when that is the smaller."""
        n, p = self.Z.shape
        if p <= n:
            return Gram(self.Z.T @ self.Z).solver(active, l2)
        # The identity loses digits when the diagonal is tiny, so a larger one preconditions an iteration.
        eps = jnp.finfo(l2.dtype).eps
        inverse, diagonal = active / jnp.maximum(l2, eps**0.5), _diagonal(active, l2)
        inner = _cholesky_solver(jnp.eye(n, dtype=l2.dtype) + (self.Z * inverse[None]) @ self.Z.T)

        def woodbury(rhs: Array) -> Array:
            return jnp.where(active, inverse * (rhs - inner(self.Z @ (inverse * rhs)) @ self.Z), rhs)

        def product(coef: Array) -> Array:
            return active * self.times(active * coef) + diagonal * coef

        return lambda rhs: cg(product, rhs, M=woodbury, tol=eps**0.5, maxiter=_CONJUGATE_STEPS)[0]


class Penalty(NamedTuple):
    """A weight per coefficient, for one value of `lam` or a row for each of several."""

    l1: Array
    l2: Array
    unit: Array
    """What a violation of the optimality conditions is measured against."""
    c_scale: Array

    def violations(self, coef: Array, correlation: Array) -> Array:
        """The distance from each KKT condition, where `correlation = c - G coef`, without units."""
        force = correlation - self.l2 * coef
        balanced = jnp.where(coef == 0, jnp.clip(force, -self.l1, self.l1), self.l1 * jnp.sign(coef))
        eps = jnp.finfo(coef.dtype).eps
        # The cap keeps huge coefficients from excusing their own violations.
        rounding = jnp.minimum(4 * eps * jnp.abs(coef).sum(-1, keepdims=True), jnp.sqrt(eps) * self.c_scale)
        return jnp.abs(force - balanced) / (self.unit + rounding / tolerance(coef.dtype))


def tolerance(dtype: jnp.dtype) -> float:
    return float(jnp.finfo(dtype).eps) ** 0.4


class Check(NamedTuple):
    """Of a fit, on all the columns."""

    optimality: Array
    explained: Array
    """How far it lowers the mean square."""
    penalty: Array


class Problem(NamedTuple):
    gram: Gram | Columns
    c: Array
    l1_weight: Array
    """The penalty at `lam = 1`, as is `l2_weight`."""
    l2_weight: Array
    lam_unit: Array
    """One unit of `lam` in each column's gradient."""
    c_scale: Array
    """The size of the largest entry of `c`, which is also the LASSO's largest useful `lam`."""

    def penalty(self, lam: Array) -> Penalty:
        weights = (self.l1_weight, self.l2_weight, self.lam_unit)
        l1, l2, unit = (lam[..., None] * jnp.expand_dims(w, range(lam.ndim)) for w in weights)
        unit = jnp.clip(unit, 1e-6 * self.c_scale, self.c_scale) + jnp.finfo(unit.dtype).tiny
        return Penalty(l1, l2, unit, self.c_scale)

    def correlation(self, coef: Array) -> Array:
        return jnp.broadcast_to(self.c, coef.shape) - self.gram.times(coef)

    def check(self, coef: Array, correlation: Array, lam: Array) -> Check:
        weights = self.penalty(lam)
        explained, cost = (
            (coef * (jnp.broadcast_to(self.c, coef.shape) + correlation)).sum(-1),
            penalty(coef, weights.l1, weights.l2),
        )
        return Check(weights.violations(coef, correlation).max(-1), explained, cost)

    def unpenalized(self) -> Array:
        """The solution when `lam` is so large that every penalised coefficient is zero."""
        free = (self.l1_weight == 0) & (self.l2_weight == 0) & (self.lam_unit > 0)
        solve, zeros = self.gram.solver(free, self.l2_weight), jnp.zeros_like(self.c)
        return lax.fori_loop(0, 2, lambda _, coef: coef + solve(free * self.correlation(coef)), zeros)

    def restrict(self, columns: Array, dtype: DTypeLike) -> "tuple[Problem, LinearMap]":
        """The problem on `columns`, and the map from its coefficients to every column's correlation."""
        block, times = self.gram.restrict(columns, dtype)
        c, l1, l2, unit = (v[columns] for v in (self.c, self.l1_weight, self.l2_weight, self.lam_unit))
        return Problem(block, c, l1, l2, unit, self.c_scale), lambda coef: self.c[None] - times(coef)
