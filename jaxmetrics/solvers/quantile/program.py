"""The program in the form that its solvers share: orthonormal columns, unit scale, no exact ties."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxmetrics.solvers.least_squares import Factor
from jaxmetrics.solvers.selection import WORD, typical_size


class Rows(NamedTuple):
    """The weighted design in an orthonormal basis, a column per observation, padded with zero columns."""

    Q: Array
    length: Array
    total: Array
    dropped: Array

    def tilt(self, tau: Array) -> Array:
        return (2 * tau - 1) * self.total


class Plane(NamedTuple):
    """A trial fit, held as its residuals: updating them keeps tiny ones accurate, recomputing would not."""

    resid: Array
    dual: Array
    dual_sum: Array
    """`Q @ dual`."""
    band_radius: Array


class Attempt(NamedTuple):
    plane: Plane
    basis: Array
    """The rows that the fit passes through; negative for a dropped column."""
    optimal: Array
    pivots: Array


def sign(resid: Array) -> Array:
    return jnp.where(resid < 0, -1, 1).astype(resid.dtype)


def _pad(values: Array) -> Array:
    return jnp.pad(values, [(0, -len(values) % WORD)] + [(0, 0)] * (values.ndim - 1))


@jax.jit
def orthonormal_rows(factor: Factor, X: Array, weights: Array) -> Rows:
    """Fold the weights into the rows, since `w rho(u) = rho(w u)`, and remove the columns' scales."""
    X, weights = lax.stop_gradient((X, weights))
    inverse = solve_triangular(factor.R, jnp.diag((~factor.dropped).astype(X.dtype)))
    # The barrier keeps the transposes out of the product, which they would slow severalfold.
    Q = (
        jnp.matmul(*lax.optimization_barrier((inverse.T, _pad(X).T)))
        * _pad(weights / jnp.sqrt(weights.max()))[None]
    )
    # A loop, because jax 0.10 would hold all of `Q**2` in memory.
    squares = lax.scan(lambda total, row: (total + row**2, None), jnp.zeros_like(Q[0]), Q)[0]
    return Rows(Q, jnp.sqrt(squares), Q @ jnp.ones_like(squares), factor.dropped)


def starting_residuals(rows: Rows, y: Array, weights: Array) -> tuple[Array, Array]:
    """The weighted residuals of least squares, or of zero if outliers make that closer, and their unit."""
    at_zero = _pad(weights * y)
    at_mean = at_zero - (weights.max() * (rows.Q @ _pad(y))) @ rows.Q
    zero_size, mean_size = typical_size(at_zero), typical_size(at_mean)
    unit = jnp.minimum(zero_size, mean_size)
    return jnp.where(zero_size <= mean_size, at_zero, at_mean) / unit, unit


def starting_plane(rows: Rows, resid: Array) -> Plane:
    """Add distinct offsets near rounding level. They order tied rows, so that ties need no special case.

    The offsets only choose the basis: the coefficients and their certificate come from the data as given.
    """
    bits = jnp.arange(1, len(resid) + 1, dtype=jnp.uint32) * jnp.uint32(0x9E3779B1)
    bits = (bits ^ (bits >> 15)) * jnp.uint32(0x85EBCA6B)
    offsets = (bits.astype(resid.dtype) / 2.0**31 - 1) * float(jnp.finfo(resid.dtype).eps) ** 0.75
    resid += offsets
    return Plane(resid, sign(resid), rows.Q @ sign(resid), jnp.float32(1))
