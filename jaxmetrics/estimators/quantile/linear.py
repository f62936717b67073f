"""Linear quantile regression."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxmetrics.estimators.contract import Estimator, Rows
from jaxmetrics.estimators.data import Data
from jaxmetrics.estimators.quantile.multipass import solve_if_tall
from jaxmetrics.estimators.quantile.vertices import solutions
from jaxmetrics.estimators.solution import Solution
from jaxmetrics.runtime.arguments import namespace
from jaxmetrics.runtime.batching import CORES
from jaxmetrics.runtime.precision import full_precision
from jaxmetrics.runtime.types import Array
from jaxmetrics.solvers.least_squares import factorize
from jaxmetrics.solvers.quantile import program
from jaxmetrics.solvers.quantile.sweep import begin, search_seconds, solve_quantiles
from jaxmetrics.solvers.quantile.ties import deciding_point, lowering
from jaxmetrics.solvers.rank import Factor

_HEAVY_WORK = 2**21


class _Design(NamedTuple):
    factor: Factor
    rows: program.OrthonormalRows


def _prepare(X: Any, weights: Any) -> _Design:
    factor = factorize(X, weights)
    return _Design(factor, program.orthonormal_rows(factor, X, weights))


def _fit(design: _Design, X: Any, y: Any, weights: Any, tau: Any, point: Any = None) -> Solution:
    """Rows that stand for a larger problem are given its deciding `point`."""
    point = deciding_point(design.factor, X, y, weights) if point is None else point
    start = begin(design.rows, y, weights, lowering(design.rows, design.factor, point))
    certificates = solve_quantiles(design.rows, start, tau.ravel())
    return solutions(certificates, design.factor, X, y, weights, tau)


@full_precision("X", "y")
def on_all_rows(X: np.ndarray, y: np.ndarray, tau: Any, weights: np.ndarray, point: np.ndarray) -> Solution:
    return _fit(_prepare(X, weights), X, y, weights, np.asarray(tau), point)


class Quantile(Estimator):
    tau: Array

    compilation, pads_rows = 4.0, True

    def suits_host(self, data: Data) -> bool:
        """Only the search is then compiled. A batch repays more only if its fits are many and quick."""
        return data.fits <= CORES or data.size * (self.tau.size + 2) >= _HEAVY_WORK

    def numpy_seconds(self, data: Data) -> float:
        return search_seconds(data.x.shape[::-1], self.tau.size) + 1e-3

    def prepare(self, x: Array, weights: Array) -> _Design | Callable[[], _Design]:
        """On the host it waits, since tall data does without."""
        return (
            functools.cache(lambda: _prepare(x, weights))
            if namespace(x, weights) is np
            else _prepare(x, weights)
        )

    def fit(self, design: _Design | Callable[[], _Design], rows: Rows) -> Solution:
        X, y, weights = rows[:3]
        if not callable(design):
            return _fit(design, X, y, weights, self.tau)
        tall = solve_if_tall(
            np.asarray(X), np.asarray(y), np.asarray(self.tau), np.asarray(weights), on_all_rows
        )
        return tall or _fit(design(), X, y, weights, self.tau)


@full_precision("X", "y")
def solve_one(X: Array, y: Array, weights: Array, tau: Array) -> Solution:
    """On finite data."""
    estimator = Quantile(tau)
    return estimator.fit(estimator.prepare(X, weights), Rows(X, y, weights))
