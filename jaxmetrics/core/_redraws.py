"""Quantile fits under a bootstrap's mildly changed weights. They share the full fit's basis and plane."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmetrics.core._vertices import solutions
from jaxmetrics.core.quantreg import one_by_one
from jaxmetrics.core.solution import Solution
from jaxmetrics.solvers.batching import batch_map, chunk_size
from jaxmetrics.solvers.least_squares import Factor, factorize
from jaxmetrics.solvers.quantile.program import Rows, orthonormal_rows, starting_plane
from jaxmetrics.solvers.quantile.sweep import Start, begin, solve_quantiles

_LOST = 1e-12
"""Of a squared length near one. A column that is wrongly taken for lost fails the dual check."""


class _Whole(NamedTuple):
    factor: Factor
    rows: Rows
    resid: Any
    unit: Any


def _lost_columns(product: Array) -> Array:
    """Those in the span of earlier ones. The basis is triangular, so they are the same columns of `X`."""

    def eliminate(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        rest, lost = state
        is_lost = rest[k, k] < _LOST
        return rest - jnp.where(is_lost, 0, jnp.outer(rest[k], rest[k]) / rest[k, k]), lost.at[k].set(is_lost)

    return jax.lax.fori_loop(0, len(product), eliminate, (product, jnp.zeros(len(product), bool)))[1]


def _redraw(multipliers: Array, whole: _Whole, X: Array, y: Array, weights: Array, taus: Array) -> Solution:
    """The columns stay nearly orthonormal, which is all that the search needs."""
    padded = jnp.pad(multipliers, (0, len(whole.resid) - len(y)))
    Q, resid = whole.rows.Q * padded[None], whole.resid * padded
    dropped = _lost_columns(Q @ whole.rows.Q.T)
    rows = Rows(Q, whole.rows.length * padded, whole.rows.Q @ padded, dropped)
    start = Start(resid, whole.unit, starting_plane(rows, resid))
    certificates = solve_quantiles(rows, start, taus, thorough=False)
    return solutions(certificates, whole.factor._replace(dropped=dropped), X, y, weights * multipliers, taus)


def redraws(
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    taus: np.ndarray,
    coef: np.ndarray,
    multipliers: np.ndarray,
) -> Solution:
    """`quantreg` for each of the `(B, n)` multipliers of `weights`, starting from the plane `coef`."""
    factor = factorize(X, weights)
    rows = orthonormal_rows(factor, X, weights)
    unit = begin(rows, y, weights).unit
    resid = np.pad(weights * (y - X @ coef) / unit, (0, len(rows.length) - len(y)))
    shared = (_Whole(factor, rows, resid, unit), X, y, weights, taus)
    with jax.enable_x64(True):
        found = batch_map(_redraw, multipliers, *shared, chunk=chunk_size(X.size, on_cpu_at_most=1))
    found = jax.tree.map(np.array, found)
    # A draw with very many ties needs the surer method.
    if len(failed := np.flatnonzero(~found.converged.all(1))):
        with jax.enable_x64(True):
            again = one_by_one(X, y, multipliers[failed] * weights, taus)
        jax.tree.map(lambda leaf, own: leaf.__setitem__(failed, own), found, again)
    return found
