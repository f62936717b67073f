"""The penalised problem on columns of unit length, with its Gram matrix held whole or as the columns."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxmetrics.losses import penalty
from jaxmetrics.runtime.arrays import lax, xp
from jaxmetrics.solvers.implicit import LinearMap
from jaxmetrics.solvers.rank import cholesky, cholesky_solve

_CONJUGATE_STEPS = 30


def _cholesky_solver(matrix: Array) -> LinearMap:
    factor = cholesky(matrix)
    return lambda rhs: cholesky_solve(factor, rhs)


def _diagonal(active: Array, l2: Array) -> Array:
    """`l2` on the active columns, with a floor that keeps a solve finite when they are collinear."""
    return xp.where(active, xp.maximum(l2, (8 + len(l2) / 4) * xp.finfo(l2.dtype).eps), 1)


def _conjugate_gradients(product: LinearMap, precondition: LinearMap, rhs: Array) -> Array:
    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        guess, miss, direction, size, count = state
        response = product(direction)
        length = size / (direction @ response)
        eased = precondition(miss := miss - length * response)
        return (
            guess + length * direction,
            miss,
            eased + (miss @ eased) / size * direction,
            miss @ eased,
            count + 1,
        )

    first, goal = precondition(rhs), xp.finfo(rhs.dtype).eps * (rhs @ rhs)
    start: tuple[Array, ...] = xp.zeros_like(rhs), rhs, first, rhs @ first, xp.int32(0)
    return lax.while_loop(
        lambda state: (state[1] @ state[1] > goal) & (state[4] < _CONJUGATE_STEPS), step, start
    )[0]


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
        block = xp.where(active[:, None] & active[None, :], self.G, 0)
        return _cholesky_solver(block + xp.diag(_diagonal(active, l2)))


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
        eps = xp.finfo(l2.dtype).eps
        inverse, diagonal = active / xp.maximum(l2, eps**0.5), _diagonal(active, l2)
        inner = _cholesky_solver(xp.eye(n, dtype=l2.dtype) + (self.Z * inverse[None]) @ self.Z.T)

        def woodbury(rhs: Array) -> Array:
            return xp.where(active, inverse * (rhs - inner(self.Z @ (inverse * rhs)) @ self.Z), rhs)

        def product(coef: Array) -> Array:
            return active * self.times(active * coef) + diagonal * coef

        return lambda rhs: _conjugate_gradients(product, woodbury, rhs)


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
        balanced = xp.where(coef == 0, xp.clip(force, -self.l1, self.l1), self.l1 * xp.sign(coef))
        eps = xp.finfo(coef.dtype).eps
        # The cap keeps huge coefficients from excusing their own violations.
        rounding = xp.minimum(4 * eps * xp.abs(coef).sum(-1, keepdims=True), xp.sqrt(eps) * self.c_scale)
        return xp.abs(force - balanced) / (self.unit + rounding / tolerance(coef.dtype))


def tolerance(dtype: jnp.dtype) -> float:
    return float(xp.finfo(dtype).eps) ** 0.4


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
        l1, l2, unit = (lam[..., None] * w[(None,) * lam.ndim] for w in weights)
        unit = xp.clip(unit, 1e-6 * self.c_scale, self.c_scale) + xp.finfo(unit.dtype).tiny
        return Penalty(l1, l2, unit, self.c_scale)

    def correlation(self, coef: Array) -> Array:
        return self.c[(None,) * (coef.ndim - 1)] - self.gram.times(coef)

    def check(self, coef: Array, correlation: Array, lam: Array) -> Check:
        weights = self.penalty(lam)
        explained, cost = (
            (coef * (xp.broadcast_to(self.c, coef.shape) + correlation)).sum(-1),
            penalty(coef, weights.l1, weights.l2),
        )
        return Check(weights.violations(coef, correlation).max(-1), explained, cost)

    def unpenalized(self) -> Array:
        """The solution when `lam` is so large that every penalised coefficient is zero."""
        free = (self.l1_weight == 0) & (self.l2_weight == 0) & (self.lam_unit > 0)
        solve, zeros = self.gram.solver(free, self.l2_weight), xp.zeros_like(self.c)
        return lax.fori_loop(0, 2, lambda _, coef: coef + solve(free * self.correlation(coef)), zeros)

    def restrict(self, columns: Array, dtype: DTypeLike) -> "tuple[Problem, LinearMap]":
        """The problem on `columns`, and the map from its coefficients to every column's correlation."""
        block, times = self.gram.restrict(columns, dtype)
        c, l1, l2, unit = (v[columns] for v in (self.c, self.l1_weight, self.l2_weight, self.lam_unit))
        return Problem(block, c, l1, l2, unit, self.c_scale), lambda coef: self.c[None] - times(coef)
