"""The one rank decision: a combination of columns is zero if it is negligible beside the terms that make it.

Rounding grows with those terms, and not with the last of them. A year less its dummies cancels numbers near
2000, and leaves noise far above that of any one dummy.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve, solve_triangular

from jaxmetrics.runtime.arguments import namespace, nonzero_or_one
from jaxmetrics.runtime.control_flow import while_loop

_SAMPLED_ROWS = 2000


def resolution(like: Any) -> float:
    """The share of a sum's terms below which the sum is taken for zero. Filip's least is 300 times that."""
    return float(np.finfo(like.dtype).eps) ** 0.75


def negligible(amount: Any, size: Any) -> Any:
    return amount <= resolution(amount) * size


@np.errstate(all="ignore")
def column_resolutions(X: Any) -> Any:
    """The same for each column. One that was once stored in float32, as Stata's are, has that rounding."""
    xp, X = namespace(X), X[:: max(len(X) // _SAMPLED_ROWS, 1)]

    def keeps(bits: int) -> Any:
        fractions = xp.frexp(X)[0] * 2.0**bits
        return (fractions == xp.round(fractions)).all(0)

    was_rounded = keeps(24) & ~keeps(20) & (X % 1 != 0).any(0)
    return xp.maximum(was_rounded * float(np.finfo(np.float32).eps), resolution(X)).astype(X.dtype)


def _lengths(R: Any) -> Any:
    """Without overflow, and one for an empty column."""
    largest = nonzero_or_one(abs(R).max(0, initial=0))
    return largest * nonzero_or_one(namespace(R).linalg.norm(R / largest[None], axis=0))


class Factor(NamedTuple):
    """`R'R = X'WX` on the kept columns. A dropped column's row and column are the identity's."""

    R: Any
    basis: Any
    """`inv(R)`, with zeros for the dropped columns. `X @ basis` is orthonormal."""
    dropped: Any

    @property
    def lengths(self) -> Any:
        """Of the weighted columns."""
        return _lengths(self.R)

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


def triangular_inverse(R: Any) -> Any:
    """Not finite if there is none."""
    if namespace(R) is jnp:
        return solve_triangular(R, jnp.broadcast_to(jnp.eye(R.shape[-1], dtype=R.dtype), R.shape))
    try:
        return np.linalg.inv(R)
    except np.linalg.LinAlgError:
        return np.full_like(R, np.nan)


def absorb(R: Any, rows: Any) -> Any:
    """The triangular factor of `R` with more rows."""
    xp = namespace(R, rows)
    return xp.linalg.qr(xp.vstack([R, rows]), mode="r")


def _cancellations(floored: Any, floor: Any) -> tuple[Any, Any]:
    """For each column, the charge on the combination with earlier ones that comes nearest to zero, and that.

    `floored` is the triangular factor of the columns with `floor` times the identity below them. Those rows
    charge a combination for its size, so the noise that one dependency leaves cannot spoil the next, and all
    are found at once. The charge is a share: above one half, it outweighs what the combination leaves.
    """
    combinations = floor * triangular_inverse(floored)
    return (combinations**2).sum(-2), combinations


def decide_rank(R: Any, resolutions: Any) -> Factor:
    """From a triangular factor, drop each column that lies in the span of the kept ones before it."""
    xp, p, floor, sizes = namespace(R), R.shape[1], resolutions[:, None], _lengths(R)
    unit, identity = R / sizes[None], xp.eye(p, dtype=R.dtype)

    def is_deficient(state: tuple[Any, Any, Any]) -> Any:
        return ~(((floor * state[1]) ** 2).sum(0) < 1).all() & xp.isfinite(state[0]).all()

    def drop(state: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        charges = _cancellations(absorb(state[0], floor * identity), floor)[0]
        dropped = state[2] | (charges > 0.5) | (charges == charges.max())
        kept = absorb(xp.where(dropped[None], 0, state[0]), xp.where(dropped[None], identity, 0))
        return kept, triangular_inverse(kept), dropped

    kept, inverse, dropped = while_loop(
        is_deficient, drop, (unit, triangular_inverse(unit), xp.zeros(p, bool))
    )
    # A positive diagonal makes the basis the same by every route.
    signs, gone = xp.where(kept.diagonal() < 0, -1, 1).astype(R.dtype), dropped[:, None] | dropped[None]
    return Factor(
        xp.where(gone, identity, signs[:, None] * kept * sizes[None]),
        xp.where(gone, 0, inverse * signs[None] / sizes[:, None]),
        dropped,
    )


def lost_columns(products: Any) -> tuple[Any, Any]:
    """The same decision for orthonormal columns under new weights, from their `(..., p, p)` products.

    Returns the columns lost, and the combinations that cancel. Products hold squares, so half the digits.
    """
    xp = namespace(products)
    floor = resolution(products) * nonzero_or_one(products.max((-2, -1), keepdims=True))
    identity = xp.broadcast_to(xp.eye(products.shape[-1], dtype=products.dtype), products.shape)
    charges, combinations = _cancellations(cholesky(products + floor * identity).mT, xp.sqrt(floor))
    return (lost := charges > 0.5), combinations * lost[..., None, :]


def triangular_solve(lower: Any, rhs: Any, transposed: bool = False) -> Any:
    if namespace(lower, rhs) is jnp:
        return solve_triangular(lower, rhs, int(transposed), lower=True)
    from scipy.linalg.lapack import dtrtrs

    return dtrtrs(lower.T, rhs, trans=not transposed)[0]


def cholesky_solve(lower: Any, rhs: Any) -> Any:
    return triangular_solve(lower, triangular_solve(lower, rhs), transposed=True)
