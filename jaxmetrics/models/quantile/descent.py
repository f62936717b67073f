"""The search for a nonlinear quantile: exact quantile fits of residuals on the Jacobian, in a box."""

import dataclasses

import numpy as np
from scipy.optimize import minimize

from jaxmetrics import core
from jaxmetrics.losses import sum_of_checks
from jaxmetrics.models.nonlinear.mean import OnVector
from jaxmetrics.solvers.least_squares import factorize

TOLERANCE, MAX_STEPS = 1e-13, 500
_FLAT = 1e-5
"""A slope of the loss, for each unit of weight, at which a smooth search may end."""


@dataclasses.dataclass(frozen=True)
class Descent:
    function: OnVector
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    limits: np.ndarray
    tau: float

    def _loss(self, fitted: np.ndarray) -> float:
        return float(np.nan_to_num(sum_of_checks(self.y - fitted, self.tau, self.weights), nan=np.inf))

    def _sizes(self, columns: np.ndarray) -> np.ndarray:
        return np.average(np.abs(columns), 0, self.weights)

    def _size(self, values: np.ndarray) -> float:
        return float(self._sizes(values))

    def _step(self, coef: np.ndarray, fitted: np.ndarray, jacobian: np.ndarray, radius: float) -> np.ndarray:
        """No parameter moves the fitted values by more than `radius` on average."""
        sizes, p = self._sizes(jacobian), len(coef)
        sizes = np.where(sizes > 0, sizes, 1)
        # A pair of heavy rows costs the same anywhere between them, and much more outside.
        walls = np.minimum(radius, np.abs(self.limits[::-1] - coef) * sizes).ravel()
        rows = np.vstack([jacobian / sizes, np.eye(p), -np.eye(p)])
        heavy = np.append(self.weights, np.full(2 * p, 2 * self.weights.sum()))
        return core.quantreg(rows, np.append(self.y - fitted, walls), self.tau, weights=heavy).coef / sizes

    def _at(self, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        coef = np.clip(coef, *self.limits)
        fitted, jacobian = self.function.with_jacobian(coef, self.X)
        return coef, fitted if np.isfinite(jacobian).all() else fitted * np.nan, jacobian

    def _without_derivatives(self, coef: np.ndarray, fitted: np.ndarray, jacobian: np.ndarray) -> np.ndarray:
        """At a kink, or where the function's domain ends, one Jacobian cannot show the way down."""
        factor = factorize(jacobian * np.less(*self.limits), self.weights)
        basis, loss = factor.basis[:, ~factor.dropped] * self._size(self.y - fitted), self._loss(fitted)

        def place(move: np.ndarray) -> np.ndarray:
            return np.clip(coef + basis @ move, *self.limits)

        corners = 1e-2 * np.eye(basis.shape[1] + 1)[:, 1:]
        options = {"initial_simplex": corners, "xatol": 1e-7, "fatol": 1e-9 * loss}
        found = minimize(
            lambda move: self._loss(self.function.values(place(move), self.X)),
            corners[0],
            method="Nelder-Mead",
            options=options,
        )
        return place(found.x)

    def run(self, start: np.ndarray, tol: float, max_steps: float) -> tuple[np.ndarray, float, bool]:
        """The parameters, their loss, and whether no step promises to take the share `tol` off it."""
        coef, fitted, jacobian = self._at(start)
        rounding = np.finfo(float).eps * self.weights @ np.abs(self.y)
        widest = radius = 4 * self._size(self.y - fitted)
        for _ in range(int(min(max_steps, 2**31))):
            loss, step = self._loss(fitted), self._step(coef, fitted, jacobian, radius)
            expected = fitted + jacobian @ step
            if (predicted := loss - self._loss(expected)) > tol * loss + rounding:
                moved = self._at(coef + step)
                if loss - 0.75 * predicted < self._loss(moved[1]) < np.inf:
                    # In a curved valley, a second short step leads back to its floor.
                    back = self._at(moved[0] + self._step(*moved, 2 * self._size(moved[1] - expected)))
                    moved = min(moved, back, key=lambda point: self._loss(point[1]))
                if (gain := (loss - self._loss(moved[1])) / predicted) > 0:
                    coef, fitted, jacobian = moved
                reach = np.abs(step * self._sizes(jacobian)).max()
                radius = min(reach, radius) * (2 if gain > 0.75 else 1 if gain > 0.25 else 0.25)
                continue
            if predicted <= _FLAT * radius * self.weights.sum() and radius > 1e-9 * widest:
                return coef, loss, bool(np.isfinite(predicted))
            moved, radius = self._at(self._without_derivatives(coef, fitted, jacobian)), widest / 100
            if not loss - self._loss(moved[1]) > max(tol, 1e-8) * loss + rounding:
                return coef, loss, bool(np.isfinite(loss))
            coef, fitted, jacobian = moved
        return coef, self._loss(fitted), False
