"""What `multipass` needs of a quantile function: its doubt at each row, and fits to a few rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxmetrics.estimators.linearization import Linearization, with_residuals
from jaxmetrics.estimators.quantile.subsample import NoisyRows, Subsample
from jaxmetrics.estimators.solution import Solution

RUNGS = 12
_STANDARD_ERRORS = 3.1
_FIRST_RUNG = 1.25
_RARE = 0.002

Solver = Callable[[np.ndarray, np.ndarray, Any, np.ndarray], Solution]
"""`(X, y, tau, weights)`. Ties must be decided as they would be on all the data."""


class BandModel:
    """A linear quantile function. `design` is its regression on rows that stand for all the data."""

    def __init__(self, design: Linearization, subsample: Subsample, solver: Solver) -> None:
        self.subsample, self.dropped, self.solver = subsample, design.dropped, solver
        mean_leverage = design.rank / design.weights.sum()
        self._basis = design.basis / (_FIRST_RUNG * mean_leverage**0.5)
        self.sample = self.on_columns(subsample.rows())
        self._error = _FIRST_RUNG * (subsample.threshold * mean_leverage) ** 0.5
        some = self.sample.X[:: max(len(self.sample.y) // 4096, 1)]
        self.last_rung = max(
            (rung for rung, rows in self.rungs(some) if len(rows) > _RARE * len(some)), default=0
        )
        """The rows above it are so few that they all join the band."""

    def margin(self, taus: Any) -> Any:
        """In probability, a few standard errors of the subsample's fit at a row on the first rung."""
        return _STANDARD_ERRORS * self._error * np.sqrt(taus * (1 - taus))

    def on_columns(self, rows: NoisyRows) -> NoisyRows:
        return rows._replace(X=rows.X * ~self.dropped) if self.dropped.any() else rows

    def rungs(self, X: np.ndarray) -> list[tuple[int, np.ndarray]]:
        """The rows of each rung above the first. A rung doubles a row's length, and so the doubt at it."""
        whitened = self._basis.T @ X.T
        squares = np.einsum("ij,ij->j", whitened, whitened)
        long = np.flatnonzero(squares > 1)
        rungs = np.minimum((np.frexp(squares[long])[1] + 1) // 2, RUNGS - 1)
        return [(rung, long[rungs == rung]) for rung in np.flatnonzero(np.bincount(rungs)).tolist()]

    def solve_band(self, band: NoisyRows, y: np.ndarray, pull: np.ndarray, tau: float) -> Solution | None:
        """The rows outside add `-pull @ coef` to the loss. `None` if the band does not hold the fit."""
        # Rows far above the fit add such a term. It takes many, since one would be so long that the solver's
        # change of basis would flatten the others. More, without weight, share the subsample's compilation.
        count = len(y) // 32 + 1
        spare, weight = max(self.subsample.size - len(y), count), band.weights.sum() / count or 1
        row, far = pull / (tau * weight * count), 1e4 * (np.abs(y).max(initial=0) or 1) / tau
        X = np.vstack([band.X, np.broadcast_to(row, (spare, len(row)))])
        weights = np.append(band.weights, weight * (np.arange(spare) < count))
        solution = self.solver(X, np.append(y, np.full(spare, far)), tau, weights)
        return solution if row @ solution.coef < far / 2 else None


def _weighted_quantile(X: np.ndarray, y: np.ndarray, tau: Any, weights: np.ndarray) -> Solution:
    coef = np.quantile(y, tau, weights=None if np.ptp(weights) == 0 else weights, method="inverted_cdf")
    zeros = np.zeros(np.shape(tau), int)
    return Solution(coef[..., None], None, None, zeros, zeros, zeros, zeros[..., None] > 0)


class Constant(BandModel):
    """The model with a constant alone, whose fits are weighted quantiles."""

    def __init__(self, weights: np.ndarray, subsample: Subsample) -> None:
        ones = np.ones((len(weights), 1))
        super().__init__(with_residuals(ones, None, weights), subsample, _weighted_quantile)

    def on_columns(self, rows: NoisyRows) -> NoisyRows:
        return rows._replace(X=np.ones((len(rows.y), 1)))

    def solve_band(self, band: NoisyRows, y: np.ndarray, pull: np.ndarray, tau: float) -> Solution | None:
        level = tau + pull[0] / band.weights.sum() if len(y) else np.nan
        return self.solver(band.X, y, level, band.weights) if 0 <= level <= 1 else None
