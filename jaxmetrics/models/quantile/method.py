"""Quantile regression with its options, and the ways to fit it."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxmetrics import core
from jaxmetrics.data.formulas.design import INTERCEPT, Design
from jaxmetrics.data.formulas.formula import Parsed
from jaxmetrics.data.formulas.frames import Frame
from jaxmetrics.data.formulas.precedence import has_precedence
from jaxmetrics.data.problem import Problem
from jaxmetrics.data.sample import Sample
from jaxmetrics.data.stream import Stream
from jaxmetrics.estimators.linearization import Linearization
from jaxmetrics.estimators.stopping import Stopping
from jaxmetrics.inference.by_group import GroupRows, is_collinear
from jaxmetrics.models.fits.mean import LinearMean, Mean
from jaxmetrics.models.methods.method import Cells, Figures, Method
from jaxmetrics.models.nonlinear.method import Nonlinear
from jaxmetrics.models.penalized.method import penalty_factors
from jaxmetrics.models.penalized.penalization import Penalization
from jaxmetrics.models.quantile.errors import checked_method, neighbours
from jaxmetrics.models.quantile.fit import QuantileFit, Quantiles
from jaxmetrics.models.quantile.model import (
    LinearQuantiles,
    NonlinearQuantiles,
    PenalizedQuantiles,
    Solved,
    scaled_design,
)
from jaxmetrics.models.quantile.process import QuantileProcess
from jaxmetrics.models.quantile.stream import solve_stream
from jaxmetrics.runtime.backend import jitted
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.partition import map_groups
from jaxmetrics.solvers.least_squares import factorize


@dataclasses.dataclass(frozen=True)
class _Quantile(Method):
    taus: np.ndarray
    labels: pd.Index | None

    title = "Quantile regression"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"format": 2}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Groups are fitted again on request. For those that 0.1.0 pickled, the default was always `nid`."""
        if not state.pop("format", None):
            state["options"] = dataclasses.replace(state["options"], vcov=checked_method(state["options"]))
        vars(self).update(state)

    @property
    def inner(self) -> pd.Index | None:
        return self.labels

    def covariance(self, sample: Sample) -> str:
        method = self.options.vcov or "nid, or ker where nid has too few rows or its fits cross"
        return method if self.options.cluster is None else f"{method}, clustered"

    def _beside(self, nobs: float) -> np.ndarray:
        """The fits on either side join the same sweep, where each costs a few pivots."""
        return neighbours(self.taus, nobs) if checked_method(self.options) == "nid" else np.empty(0)

    def _result(self, quantiles: Quantiles) -> Any:
        return (
            QuantileFit.of(quantiles, 0) if self.labels is None else QuantileProcess(quantiles, self.labels)
        )

    def _with_errors(self, model: LinearQuantiles, mean: Mean, solved: Solved) -> Any:
        count = len(self.taus)
        quantiles = Quantiles(model, mean, self.taus, Solved(*(part[:count] for part in solved)), None)
        return self._result(
            quantiles.with_errors(self.options, solved.optima[count:] if len(solved.coef) > count else None)
        )

    def _solve(self, model: LinearQuantiles) -> Solved:
        return model.solve(np.append(self.taus, self._beside(model.problem.sample.counts.sum())))


@jitted
def _fit_group(item: tuple[GroupRows, Any, Any]) -> tuple[Solved | None, Any, Any]:
    rows, taus = item[0].only(item[1]), item[2]
    factor = factorize(rows.X, rows.weights * item[0].weights / item[0].counts)
    if not len(taus):
        return None, factor.basis, factor.dropped
    solution = core.quantreg(rows.X, rows.Y.T, taus, weights=rows.weights)
    return Solved(solution.coef, solution.loss, solution.converged), factor.basis, factor.dropped


@dataclasses.dataclass(frozen=True)
class LinearQuantile(_Quantile):
    statistics = ("loss", "df_resid", "pseudo_r2")

    def fit(self, problem: Problem, design: Design, X: np.ndarray) -> Any:
        model = LinearQuantiles(
            problem, X, known_design=scaled_design(problem.sample, X, design.term_columns)
        )
        return self._with_errors(model, LinearMean(design, problem.sample.columns), self._solve(model))

    def fit_cells(self, cells: Cells) -> Figures | None:
        partition, sample = cells.partition, cells.problem.sample
        sizes, kinds = np.unique(
            np.bincount(partition.codes, sample.counts)[cells.groups], return_inverse=True
        )
        wanted = self.taus[:0] if cells.known else self.taus
        taus = np.array([np.append(wanted, self._beside(nobs)) for nobs in sizes])[kinds]
        solved, bases, dropped = map_groups(_fit_group, partition, cells.groups, cells.rows, taus)
        if known := cells.known:
            own = Solved(np.nan_to_num(known["coef"]), known["loss"], np.isfinite(known["loss"]))
            solved = (
                Solved(*(np.concatenate(parts, 2) for parts in zip(own, solved, strict=True)))
                if solved
                else own
            )
        mean, settled, found = LinearMean(cells.design, sample.columns), solved.converged.all(-1), {}
        terms = cells.design.term_columns
        for k, outcome in np.argwhere(settled).tolist():
            rows = partition.rows(cells.groups[k])
            problem, X = cells.problem.on(rows, cells.Y[:, outcome]), cells.X[rows]
            weights, counts = problem.sample.weights, problem.sample.counts
            design = Linearization(X, None, weights**2 / counts, counts, bases[k], dropped[k])
            if has_precedence(terms) and is_collinear(design):
                continue
            model = LinearQuantiles(problem, X, known_design=design)
            with contextlib.suppress(InputError):
                fit = self._with_errors(model, mean, Solved(*(part[k, outcome] for part in solved)))
                found[k, outcome] = self.figures(fit) | {"settled": np.array(True)}
        if not found:
            return None
        blank = {name: np.zeros_like(values) for name, values in next(iter(found.values())).items()}
        each = [found.get(cell, blank) for cell in np.ndindex(settled.shape)]
        return {
            name: np.array([one[name] for one in each]).reshape(settled.shape + blank[name].shape)
            for name in blank
        }

    def fit_stream(self, stream: Stream) -> Any:
        if checked_method(self.options) != "nid" or self.options.cluster is not None:
            raise InputError(
                "quantiles of data that is read in batches have only nid errors, without clusters"
            )
        model, solved = solve_stream(stream, self.taus, self._beside)
        return self._with_errors(model, LinearMean(stream.design, stream.examples.columns), solved)


@dataclasses.dataclass(frozen=True)
class PenalizedQuantile(_Quantile):
    lams: np.ndarray
    penalty_factor: Any
    standardize: bool

    title = "Penalised quantile regression"
    statistics = ("loss", "pseudo_r2")
    absent = 0.0

    def covariance(self, sample: Sample) -> str:
        return ""

    def check(self, sample: Sample, design: Design) -> None:
        """There may be more terms than rows."""

    def fit(self, problem: Problem, design: Design, X: np.ndarray) -> Any:
        first, factors = INTERCEPT in design.names, penalty_factors(self.penalty_factor, design)
        penalization = Penalization(
            X[:, first:], problem.y, problem.sample.weights, factors, first, self.standardize
        )
        model = PenalizedQuantiles(problem, X, penalization, np.repeat(self.lams, len(self.taus)))
        taus, mean = np.tile(self.taus, len(self.lams)), LinearMean(design, problem.sample.columns)
        return self._result(Quantiles(model, mean, taus, model.solve(taus), None))


@dataclasses.dataclass(frozen=True)
class NonlinearQuantile(_Quantile):
    least_squares: Nonlinear
    """Its fit checks the model, and is a start for every quantile."""

    title = "Nonlinear quantile regression"
    statistics = LinearQuantile.statistics

    @property
    def row_wise(self) -> bool:
        return self.least_squares.row_wise

    def parse(self, frame: Frame, reserved: Sequence[Any]) -> Parsed:
        return self.least_squares.parse(frame, reserved)

    def names(self, design: Design) -> list[str]:
        return self.least_squares.names(design)

    def values(self, coef: np.ndarray, X: np.ndarray) -> np.ndarray:
        return self.least_squares.values(coef, X)

    def check(self, sample: Sample, design: Design) -> None:
        self.least_squares.check(sample, design)

    def fit(self, problem: Problem, design: Design, X: np.ndarray) -> Any:
        start = self.least_squares.fit(problem, design, X)
        if start._thresholds:
            raise InputError(
                "a quantile function cannot have a threshold to estimate; give its value in fixed="
            )
        search = start._search
        stopping = Stopping(search.tol, search.max_iterations)
        model = NonlinearQuantiles(problem, search.X, search.function, start._coef, start._limits, stopping)
        return self._with_errors(model, start._mean, self._solve(model))
