"""The penalised problem on columns of unit length, with its Gram matrix held whole or as the columns."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve
from jax.typing import DTypeLike

LinearMap = Callable[[Array], Array]


def _cholesky_solver(matrix: Array) -> LinearMap:
    factor = lax.linalg.cholesky(matrix, symmetrize_input=False)
    return lambda rhs: cho_solve((factor, True), rhs)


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
        """Apply the inverse of `G + diag(l2)` on the active columns, and of the identity elsewhere.

        A small ridge keeps it finite when those columns are collinear.
        """
        ridge = jnp.maximum(l2, (8 + len(l2) / 4) * jnp.finfo(l2.dtype).eps)
        block = jnp.where(active[:, None] & active[None, :], self.G, 0)
        return _cholesky_solver(block + jnp.diag(jnp.where(active, ridge, 1)))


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
        inverse = active / jnp.maximum(l2, jnp.finfo(l2.dtype).eps ** 0.5)
        inner = _cholesky_solver(jnp.eye(n, dtype=l2.dtype) + (self.Z * inverse[None]) @ self.Z.T)
        return lambda rhs: jnp.where(active, inverse * (rhs - inner(self.Z @ (inverse * rhs)) @ self.Z), rhs)


class Penalty(NamedTuple):
    """A weight per coefficient, for one value of `lam` or a row for each of several."""

    l1: Array
    l2: Array
    unit: Array
    """What a violation of the optimality conditions is measured against."""

    def violations(self, coef: Array, correlation: Array) -> Array:
        """The distance from each KKT condition, where `correlation = c - G coef`, without units."""
        force = correlation - self.l2 * coef
        distance = jnp.abs(
            force - jnp.where(coef == 0, jnp.clip(force, -self.l1, self.l1), self.l1 * jnp.sign(coef))
        )
        rounding = 4 * jnp.finfo(coef.dtype).eps * jnp.abs(coef).sum(-1, keepdims=True)
        return distance / (self.unit + rounding / tolerance(coef.dtype))


def tolerance(dtype: jnp.dtype) -> float:
    return float(jnp.finfo(dtype).eps) ** 0.4


class Problem(NamedTuple):
    gram: Gram | Columns
    c: Array
    l1_weight: Array
    """The penalty at `lam = 1`, as is `l2_weight`."""
    l2_weight: Array
    lam_unit: Array
    """One unit of `lam` in each column's gradient."""
    c_scale: Array

    def penalty(self, lam: Array) -> Penalty:
        l1, l2, unit = (jnp.tensordot(lam, w, 0) for w in (self.l1_weight, self.l2_weight, self.lam_unit))
        unit = jnp.clip(unit, 1e-6 * self.c_scale, self.c_scale) + jnp.finfo(unit.dtype).tiny
        return Penalty(l1, l2, unit)

    def correlation(self, coef: Array) -> Array:
        return jnp.broadcast_to(self.c, coef.shape) - self.gram.times(coef)

    def restrict(self, columns: Array, dtype: DTypeLike) -> "tuple[Problem, LinearMap]":
        """The problem on `columns`, and the map from its coefficients to every column's correlation."""
        block, times = self.gram.restrict(columns, dtype)
        vectors = (vector[columns] for vector in (self.c, self.l1_weight, self.l2_weight, self.lam_unit))
        return Problem(block, *vectors, self.c_scale), lambda coef: self.c[None] - times(coef)
