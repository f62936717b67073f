"""A nonlinear mean with its starts, limits and thresholds, and the ways to fit it."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxmetrics.data.formulas.columns import refuse_nonfinite
from jaxmetrics.data.formulas.design import Design
from jaxmetrics.data.formulas.factors import Categorical
from jaxmetrics.data.formulas.formula import Parsed
from jaxmetrics.data.formulas.frames import Frame
from jaxmetrics.data.problem import Problem, refuse_too_few_rows
from jaxmetrics.data.sample import Sample
from jaxmetrics.estimators.contract import Rows
from jaxmetrics.estimators.linearization import Linearization
from jaxmetrics.estimators.multistart import Multistart
from jaxmetrics.estimators.nls import trace_model
from jaxmetrics.estimators.ols import linearized
from jaxmetrics.estimators.stopping import Stopping
from jaxmetrics.inference.threshold import Threshold
from jaxmetrics.models.methods.method import Cells, Figures, Method
from jaxmetrics.models.nonlinear.curves import Curve, starts_for
from jaxmetrics.models.nonlinear.equation import Equation
from jaxmetrics.models.nonlinear.fit import NonlinearFit
from jaxmetrics.models.nonlinear.mean import NonlinearMean, OnVector
from jaxmetrics.models.nonlinear.search import Found, Search, scattered
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.types import Array
from jaxmetrics.solvers.least_squares import factorize

_LOWER = 1 - 1e-9


def _statistics(fit: Linearization, rows: Rows) -> dict[str, Array]:
    return {"sigma": fit.sigma}


def _with_thresholds(
    search: Search, start: np.ndarray, limits: np.ndarray, columns: Mapping[int, int], trim: float, seed: int
) -> tuple[Found, dict[int, Threshold], dict[int, Threshold]]:
    """Those where the mean jumps, and those where it only bends, which are then ordinary parameters."""
    theta, profiles = search.over_thresholds(start, limits, columns, trim)
    steps: dict[int, Threshold] = {}
    bends: dict[int, Threshold] = {}
    for k, column in columns.items():
        jumps = search.jumps(theta, k, column)
        (steps if np.abs(jumps).max() > 1e-8 * np.ptp(search.y) else bends)[k] = Threshold(
            profiles[k], search.X[:, column], jumps, search.holds_until_next(theta, k, column)
        )
    held = np.isin(np.arange(len(theta)), list(steps))
    return search.persist(theta[None], np.where(held, theta, limits), seed), steps, bends


@dataclasses.dataclass(frozen=True)
class Nonlinear(Method):
    equation: Equation
    function: OnVector
    curve: Curve | None
    """If it is to find the first starts."""
    scatter: int
    other_starts: Sequence[np.ndarray]
    limits: np.ndarray
    trim: float
    seed: int
    max_iterations: int | None
    tol: float | None = None
    reads_unobserved: bool = False
    """Whether the mean also sees the rows that lack an outcome, as one with state must."""

    title, seconds_alone = "Nonlinear least squares", 1e-2
    statistics = ("loss", "df_resid", "sigma")

    @property
    def row_wise(self) -> bool:
        return self.function.row_wise

    @property
    def has_t_inference(self) -> bool:
        return not self._thresholds

    def parse(self, frame: Frame, reserved: Sequence[Any]) -> Parsed:
        return self.equation.parsed

    def names(self, design: Design) -> list[str]:
        return self.function.parameters.names

    def values(self, coef: np.ndarray, X: np.ndarray) -> np.ndarray:
        return self.function.values(coef, X)

    def refuse_categories(self, design: Design) -> None:
        for factor in design.factors:
            if isinstance(factor, Categorical) or factor.width > 1:
                name = factor.variable.name
                raise InputError(
                    f"{name} must be one column of numbers here; for a category, use ({name} == 'level')"
                )

    def check(self, sample: Sample, design: Design) -> None:
        self.refuse_categories(design)
        refuse_too_few_rows(sample, int(np.less(*self.limits).sum()), self.function.parameters.terms)

    def _starts(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        points = self.function.parameters.start[None]
        if self.curve is not None:
            points = starts_for(self.curve, X[:, 0], y, weights, self.limits)
        around = (
            scattered(points[0], self.limits, self.scatter, self.seed)[1:] if self.scatter > 1 else points[:0]
        )
        return np.clip(np.vstack([points, around, *self.other_starts]), *self.limits)

    @property
    def _thresholds(self) -> dict[int, int]:
        """The column of each that is not fixed."""
        positions = self.function.parameters.positions
        columns = {positions(name)[0]: column for name, column in self.equation.thresholds.items()}
        return {k: column for k, column in columns.items() if self.limits[0, k] < self.limits[1, k]}

    def _means(self, sample: Sample, design: Design) -> tuple[NonlinearMean, OnVector]:
        """For any rows, and for those of the sample."""
        read = sample.with_unobserved(design.variables) if self.reads_unobserved else sample
        if len(read) == len(sample):
            return NonlinearMean(design, sample.columns, self.function), self.function
        among = self.function.among(design.matrix(read.columns, len(read)), np.flatnonzero(read.weights))
        return NonlinearMean(design, sample.columns, self.function, read=read), among

    def fit(self, problem: Problem, design: Design, X: np.ndarray) -> NonlinearFit:
        sample, limits = problem.sample, self.limits
        points, (mean, function) = self._starts(X, problem.y, sample.weights), self._means(sample, design)
        if np.isinf(X).any() and (undefined := ~np.isfinite(function.values(points[0], X))).any():
            for name, column in zip(design.names, X.T, strict=True):
                refuse_nonfinite(name, column[undefined])
        search = Search(function, X, problem.y, sample, self.max_iterations, self.tol)
        if columns := self._thresholds:
            first = search.from_starts(points, limits).solution.coef if len(points) > 1 else points[0]
            found, steps, bends = _with_thresholds(search, first, limits, columns, self.trim, self.seed)
        else:
            if (held := self._with_kinks_held) is not None:
                points = np.vstack([search.from_starts(points[:1], held).solution.coef, points[1:]])
            found, steps, bends = search.persist(points, limits, self.seed), {}, {}

        fit = self._fit_at(problem, mean, search, found, steps, bends)
        for start in self._hops(fit._coef, fit._vcov.covariance.standard_errors()) if self._hopped else ():
            with contextlib.suppress(InputError):
                other = search.from_starts(start[None], limits).solution
                if other.converged and other.loss < fit.loss * _LOWER:
                    fit = self._fit_at(problem, mean, search, Found(other, found.starts), {}, {})
        return fit

    @property
    def _hopped(self) -> list[int]:
        names = sorted(self.equation.kinks) if not self._thresholds else []
        return [k for name in names for k in self.function.parameters.positions(name)]

    @property
    def _with_kinks_held(self) -> np.ndarray | None:
        """Limits for a first search. While the other parameters are far off, a kink would stray."""
        held = np.isin(np.arange(self.limits.shape[1]), self._hopped)
        start = np.clip(self.function.parameters.start, *self.limits)
        return np.where(held, start, self.limits) if held.any() and not held.all() else None

    def _hops(self, coef: np.ndarray, se: np.ndarray) -> list[np.ndarray]:
        """Starts on either side of each kink, since the loss may have a minimum between any two rows."""
        moves = (side * np.eye(coef.shape[-1])[k] for k in self._hopped for side in (-2, 2))
        return [np.clip(coef + move * np.nan_to_num(se), *self.limits) for move in moves]

    def _fit_at(
        self,
        problem: Problem,
        mean: NonlinearMean,
        search: Search,
        found: Found,
        steps: Mapping[int, Threshold],
        bends: Mapping[int, Threshold],
    ) -> NonlinearFit:
        sample, limits, coef = problem.sample, self.limits, np.asarray(found.solution.coef)
        fitted, jacobian = search.function.with_jacobian(coef, search.X)
        free = ~(coef == limits).any(0)
        free[list(steps)] = False
        jacobian = jacobian if free.all() else np.where(free, jacobian, 0)
        rows = Rows(search.X, problem.y, sample.weights, sample.counts)
        regression = linearized(factorize(jacobian, sample.weights), coef, jacobian, fitted, rows)
        return NonlinearFit(
            problem,
            mean,
            coef,
            fitted,
            bool(found.solution.converged),
            regression,
            self.options,
            self.options.apply(regression, sample),
            search,
            found,
            limits,
            steps,
            bends,
        )

    def _starts_of_cells(self, cells: Cells) -> np.ndarray:
        """`(groups, outcomes, starts, p)`. They are NaN where a ready-made curve finds none."""
        weights = cells.problem.sample.weights
        like = self._starts(np.arange(2.0)[:, None], np.arange(2.0), np.ones(2))
        starts = np.tile(like, (len(cells.groups), cells.Y.shape[1], 1, 1))
        for k, outcome in np.ndindex(starts.shape[:2] if self.curve else (0, 0)):
            rows, starts[k, outcome] = cells.partition.rows(cells.groups[k]), np.nan
            with contextlib.suppress(InputError):
                starts[k, outcome] = self._starts(cells.X[rows], cells.Y[rows, outcome], weights[rows])
        return starts

    def fit_cells(self, cells: Cells) -> Figures | None:
        self.refuse_categories(cells.design)
        start = np.clip(self.function.parameters.start, *self.limits)
        if self._thresholds or not self.row_wise:
            return None

        def solve(starts: np.ndarray, limits: np.ndarray = self.limits) -> Figures:
            def estimator(length: int) -> Multistart:
                X, y = np.ones((length, cells.X.shape[1])), np.ones(length)
                bounds = tuple(limits) if np.isfinite(limits).any() else None
                return Multistart(
                    trace_model(self.function, start, X, y, None, bounds, stopping, True)[1], None
                )

            return cells.fit_with(
                estimator, self.options, "none", _statistics, columns=len(start), starts=starts
            )

        stopping = Stopping(self.tol, self.max_iterations)
        if cells.known:
            return solve(cells.known["coef"])
        starts = self._starts_of_cells(cells)
        if (held := self._with_kinks_held) is not None:
            starts[:, :, 0] = solve(starts[:, :, :1], held)["coef"]
        best = solve(starts)
        for starts in self._hops(best["coef"], best["se"]):
            other = solve(starts[:, :, None])
            lower = best["settled"] & other["settled"] & (other["loss"] < best["loss"] * _LOWER)
            best = {name: np.where(lower.T, other[name].T, values.T).T for name, values in best.items()}
        return best
