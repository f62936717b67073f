"""Quantile fits under a bootstrap's mildly changed weights. They share the full fit's basis and plane."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxmetrics.estimators.quantile.linear import solve_one
from jaxmetrics.estimators.quantile.vertices import solutions
from jaxmetrics.estimators.solution import Solution
from jaxmetrics.runtime.arrays import xp
from jaxmetrics.runtime.backend import dispatch
from jaxmetrics.runtime.batching import batch_map, chunk_size, on_every_core, stacked
from jaxmetrics.runtime.precision import own_settings
from jaxmetrics.solvers.least_squares import factorize
from jaxmetrics.solvers.quantile.program import (
    OrthonormalRows,
    orthonormal_rows,
    starting_plane,
    starting_residuals,
)
from jaxmetrics.solvers.quantile.sweep import COMPILATION, Start, search_seconds, solve_quantiles
from jaxmetrics.solvers.quantile.ties import deciding_point, lowering
from jaxmetrics.solvers.rank import Factor, lost_columns


class _Whole(NamedTuple):
    factor: Factor
    rows: OrthonormalRows
    resid: Any
    unit: Any


def _redraw(
    draw: tuple[Array, Array], whole: _Whole, X: Array, y: Array, weights: Array, taus: Array
) -> Solution:
    """The columns stay nearly orthonormal, which is all that the search needs."""
    multipliers, nudge = draw
    padded = xp.pad(multipliers, (0, len(whole.resid) - len(y)))
    Q, resid = whole.rows.Q * padded[None], whole.resid * padded
    dropped = lost_columns(Q @ whole.rows.Q.T)[0]  # the basis is triangular, so these are columns of `X`
    rows = OrthonormalRows(Q, whole.rows.length * padded, whole.rows.Q @ padded, dropped)
    start = Start(resid, whole.unit, starting_plane(rows, resid), nudge)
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
    unit = starting_residuals(rows, y, weights)[1]
    resid = np.pad(weights * (y - X @ coef) / unit, (0, len(rows.length) - len(y)))
    shared = (_Whole(factor, rows, resid, unit), X, y, weights, taus)
    nudges = lowering(rows, factor, deciding_point(factor, X, y, weights, multipliers))
    seconds = len(multipliers) * search_seconds(rows.Q.shape, len(taus))
    with own_settings(), dispatch(("redraws", X.shape, len(taus)), seconds, COMPILATION):
        found = batch_map(_redraw, (multipliers, nudges), *shared, chunk=chunk_size(X.size, on_cpu_at_most=1))
    found = jax.tree.map(np.array, found)
    # A draw with very many ties needs the surer method.
    if len(failed := np.flatnonzero(~found.converged.all(1))):
        again = stacked(
            on_every_core(lambda k: solve_one(X, y, multipliers[k] * weights, taus), failed.tolist())
        )
        jax.tree.map(lambda leaf, own: leaf.__setitem__(failed, own), found, again)
    return found
