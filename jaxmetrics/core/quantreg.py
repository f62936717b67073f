"""Linear quantile regression."""

import functools
from typing import Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike

from jaxmetrics._arguments import checked, shaped
from jaxmetrics._execution import on_host
from jaxmetrics._precision import full_precision
from jaxmetrics.core._bands import solve_if_tall
from jaxmetrics.core._data import Data, checked_linear_data, on_device
from jaxmetrics.core._fitting import Estimator, conclude, fit_batch
from jaxmetrics.core._vertices import solutions
from jaxmetrics.core.solution import Solution
from jaxmetrics.solvers.batching import CORES, on_every_core, stacked
from jaxmetrics.solvers.devices import current_mesh
from jaxmetrics.solvers.least_squares import factorize
from jaxmetrics.solvers.quantile.program import Rows, orthonormal_rows
from jaxmetrics.solvers.quantile.sweep import begin, solve_quantiles
from jaxmetrics.solvers.quantile.ties import deciding_point, lowering
from jaxmetrics.solvers.rank import Factor

_HEAVY_WORK = 2**21


class _Design(NamedTuple):
    factor: Factor
    rows: Rows


def _prepare(X: Any, weights: Any, _: Any) -> _Design:
    factor = factorize(X, weights)
    return _Design(factor, orthonormal_rows(factor, X, weights))


def _fit(design: _Design, X: Any, y: Any, weights: Any, tau: Any, point: Any = None) -> Solution:
    """Rows that stand for a larger problem are given its deciding `point`."""
    point = deciding_point(design.factor, X, y, weights) if point is None else point
    start = begin(design.rows, y, weights, lowering(design.rows, design.factor, point))
    certificates = solve_quantiles(design.rows, start, tau.ravel())
    return solutions(certificates, design.factor, X, y, weights, tau)


_QUANTILES = Estimator(_prepare, _fit)


@full_precision("X", "y")
def on_all_rows(X: np.ndarray, y: np.ndarray, tau: Any, weights: np.ndarray, point: np.ndarray) -> Solution:
    return _fit(_prepare(X, weights, tau), X, y, weights, np.asarray(tau), point)


def _suits_host(data: Data, levels: int) -> bool:
    """A batch is worth a compilation of its own only if its fits are many and quick."""
    if not on_host() or not data.batched:
        return on_host()
    count = len(data.y if data.y.ndim == 2 else data.weights)
    return current_mesh() is None and (count <= CORES or data.x.size * (levels + 2) >= _HEAVY_WORK)


def one_by_one(X: np.ndarray, y: np.ndarray, weights: np.ndarray, tau: np.ndarray) -> Solution:
    """On checked host data. Only the search is compiled, and a batch shares that of a single fit."""
    X = X.astype(float, copy=False)
    shared_design = functools.cache(lambda: _prepare(X, weights.astype(float, copy=False), tau))

    def fit(k: int) -> Solution:
        own_y, own_weights = (np.asarray(v[k] if v.ndim == 2 else v, float) for v in (y, weights))
        if solution := solve_if_tall(X, own_y, tau, own_weights, on_all_rows):
            return solution
        design = shared_design() if weights.ndim == 1 else _prepare(X, own_weights, tau)
        return _fit(design, X, own_y, own_weights, tau)

    batch = np.broadcast_shapes(y.shape, weights.shape)[:-1]
    return stacked(on_every_core(fit, range(*batch))) if batch else fit(0)


@full_precision("X", "y")
def quantreg(X: ArrayLike, y: ArrayLike, tau: ArrayLike, *, weights: ArrayLike | None = None) -> Solution:
    """Minimise `sum w u (tau - 1{u < 0})`, where `u = y - X b`, exactly.

    The result is a vertex of the linear program: a plane through p of the rows. Where several planes are
    optimal, it is the lowest at a point beside the mean row, whatever the batch or the machine.

    Args:
        X: `(n, p)`, used as given: no constant is added. A column in the span of those before it gets
            coefficient zero and is marked in `dropped`.
        y: `(n,)` or `(B, n)`.
        tau: A quantile or `(L,)` of them, in any order, strictly between 0 and 1.
        weights: `(n,)` or `(B, n)`, zero or more.

    Returns:
        A `Solution`. Its `optimality` is the relative gap between the loss and a dual lower bound, and its
        `iterations` are simplex pivots.

    >>> quantreg([[1], [1], [1], [1], [1]], [3, 1, 4, 15, 9], [0.5, 0.9]).coef
    array([[ 4.],
           [15.]])
    """
    data = checked_linear_data(X, y, weights, needs_more_rows=True)
    levels = shaped("tau", tau, (), ("L",))
    levels, invalid = checked(
        "tau", levels, data.dtype, lambda t: (t > 0) & (t < 1), "strictly between 0 and 1"
    )
    if _suits_host(data, levels.size):
        return conclude(one_by_one(*(np.asarray(array) for array in (*data[:3], levels))), data)
    return conclude(fit_batch(_QUANTILES, on_device(data), levels), data, invalid)
