"""Ordinary and weighted least squares."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmetrics.estimators.contract import Estimator, Rows
from jaxmetrics.estimators.data import Data
from jaxmetrics.estimators.linearization import Linearization, with_residuals
from jaxmetrics.estimators.solution import Solution, status_of
from jaxmetrics.losses import sum_of_squares
from jaxmetrics.runtime.arguments import namespace
from jaxmetrics.runtime.backend import jitted
from jaxmetrics.runtime.control_flow import compiled_off_host
from jaxmetrics.runtime.types import Array
from jaxmetrics.solvers.implicit import found, implicit_root
from jaxmetrics.solvers.least_squares import LeastSquares, factorize, solve_least_squares
from jaxmetrics.solvers.rank import Factor


@jitted
def _with_derivative(factor: Factor, X: Array, y: Array, weights: Array) -> LeastSquares:
    fit = found(solve_least_squares(factor, *lax.stop_gradient((X, y, weights))))

    def normal_equations(coef: Array) -> Array:
        resid = y - X @ jnp.where(factor.dropped, 0, coef)
        return jnp.where(factor.dropped, coef, -(weights * resid) @ X)

    return fit._replace(coef=implicit_root(normal_equations, fit.coef, factor.solve))


def _solve(factor: Factor, X: Array, y: Array, weights: Array) -> LeastSquares:
    return (solve_least_squares if namespace(X, y, weights) is np else _with_derivative)(
        factor, X, y, weights
    )


class Ols(Estimator):
    searches, pads_rows, compilation = False, True, 0.6

    def suits_host(self, data: Data) -> bool:
        return not data.batched

    def numpy_seconds(self, data: Data) -> float:
        return 2e-4

    def prepare(self, x: Array, weights: Array) -> Factor:
        return factorize(x, weights)

    @compiled_off_host
    def fit(self, design: Factor, rows: Rows) -> Solution:
        X, y, weights = rows[:3]
        coef, error, steps = fit = _solve(design, X, y, weights)
        loss = sum_of_squares(y - X @ coef, weights)
        return Solution(coef, None, loss, error, steps, status_of(fit.accurate), design.dropped)

    def linearize(self, design: Factor, coef: Array, rows: Rows) -> Linearization:
        return linearized(design, coef, rows.x, rows.x @ coef, rows)


def linearized(factor: Factor, coef: Array, jacobian: Array, fitted: Array, rows: Rows) -> Linearization:
    """Of any least-squares fit. `factor` is the Jacobian's."""
    fit = with_residuals(jacobian, rows.y - fitted, rows.weights, rows.counts, factor)
    return fit.with_noise(factor.lengths, coef * ~factor.dropped, rows.y)


def regress(
    X: Array, y: Array, weights: Array, counts: Array | None = None, factor: Factor | None = None
) -> tuple[LeastSquares, Linearization]:
    """Least squares on finite arrays."""
    factor = factorize(X, weights) if factor is None else factor
    fit = _solve(factor, X, y, weights)
    return fit, Ols().linearize(factor, fit.coef, Rows(X, y, weights, counts))
