"""The program in the form that its solvers share: orthonormal columns, unit scale, no exact ties."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmetrics.runtime.arguments import namespace
from jaxmetrics.runtime.control_flow import compiled_off_host
from jaxmetrics.runtime.padding import aligned, padded_length
from jaxmetrics.solvers.blocks import row_blocks
from jaxmetrics.solvers.implicit import constant
from jaxmetrics.solvers.rank import Factor
from jaxmetrics.solvers.selection import WORD, typical_size


class OrthonormalRows(NamedTuple):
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
    band_radius: Any
    inverse_curvature: Any
    """From the last band, or zero."""


class Attempt(NamedTuple):
    plane: Plane
    basis: Array
    """The rows that the fit passes through; negative for a dropped column."""
    optimal: Array
    pivots: Array


def sign(resid: Any) -> Any:
    return (1 - 2 * (resid < 0).astype(np.int8)).astype(resid.dtype)


def _pad(values: Any, length: int) -> Any:
    xp = namespace(values)
    return xp.concatenate([values, xp.zeros((length - len(values), *values.shape[1:]), values.dtype)])


def _orthonormal_on_host(basis: np.ndarray, X: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, ...]:
    n, p = X.shape
    Q = aligned((p, padded_length(n, p)), X.dtype)
    Q[:, n:] = 0
    for rows in row_blocks(n, p):
        np.matmul(basis.T, X[rows].T, out=Q[:, rows])
        Q[:, rows] *= scale[rows]
    return Q, np.einsum("ij,ij->j", Q, Q)


def _orthonormal_on_device(basis: Array, X: Array, scale: Array) -> tuple[Array, ...]:
    length = len(X) + -len(X) % WORD
    # The barrier keeps the transposes out of the product, which they would slow severalfold.
    Q = jnp.matmul(*lax.optimization_barrier((basis.T, _pad(X, length).T))) * _pad(scale, length)[None]
    # A loop, because jax 0.10 would hold all of `Q**2` in memory.
    return Q, lax.scan(lambda total, row: (total + row**2, None), jnp.zeros_like(Q[0]), Q)[0]


@compiled_off_host
def orthonormal_rows(factor: Factor, X: Any, weights: Any) -> OrthonormalRows:
    """Fold the weights into the rows, since `w rho(u) = rho(w u)`, and remove the columns' scales."""
    xp, (X, weights) = namespace(X, weights), constant((X, weights))
    whiten: Any = _orthonormal_on_host if xp is np else _orthonormal_on_device
    Q, squares = whiten(factor.basis, X, weights / xp.sqrt(weights.max()))
    return OrthonormalRows(Q, xp.sqrt(squares), Q @ xp.ones_like(squares), factor.dropped)


def starting_residuals(rows: OrthonormalRows, y: Any, weights: Any) -> tuple[Any, Any]:
    """The weighted residuals of least squares, or of zero if outliers make that closer, and their unit."""
    xp, length = namespace(rows.Q), len(rows.length)
    at_zero = _pad(weights * y, length)
    at_mean = at_zero - (weights.max() * (rows.Q @ _pad(y, length))) @ rows.Q
    zero_size, eps = typical_size(at_zero), float(np.finfo(y.dtype).eps)
    # A category that is fitted exactly leaves rounding noise, which must not set the unit.
    is_noise = abs(at_mean) <= eps**0.85 * (abs(at_zero) + zero_size)
    mean_size = typical_size(xp.where(is_noise, 0, at_mean), eps * zero_size)
    unit = xp.minimum(zero_size, mean_size)
    return xp.where(zero_size <= mean_size, at_zero, at_mean) / unit, unit


def starting_plane(rows: OrthonormalRows, resid: Any) -> Plane:
    """Add distinct offsets near rounding level. They order tied rows, so that ties need no special case.

    The offsets only choose the basis: the coefficients and their certificate come from the data as given.
    """
    bits = namespace(resid).arange(1, len(resid) + 1, dtype=np.uint32) * np.uint32(0x9E3779B1)
    bits = (bits ^ (bits >> 15)) * np.uint32(0x85EBCA6B)
    offsets = (bits.astype(resid.dtype) / 2.0**31 - 1) * float(np.finfo(resid.dtype).eps) ** 0.75
    resid = resid + offsets * (1 + abs(resid))
    unknown = np.zeros((len(rows.Q), len(rows.Q)), resid.dtype)
    return Plane(resid, dual := sign(resid), rows.Q @ dual, np.float32(1), unknown)
