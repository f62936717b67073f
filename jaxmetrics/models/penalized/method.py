"""Ridge, LASSO and elastic net with the choice of their penalty, and the ways to fit them."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxmetrics import core
from jaxmetrics._arguments import nonnegative, shaped
from jaxmetrics.core._regression import regress
from jaxmetrics.core.cross_validate import LEAVE_ONE_OUT
from jaxmetrics.models.fits.mean import LinearMean
from jaxmetrics.models.formulas.design import INTERCEPT, Design
from jaxmetrics.models.formulas.frames import Frame
from jaxmetrics.models.formulas.terms import positions_of
from jaxmetrics.models.methods.method import Cells, Figures, Method
from jaxmetrics.models.penalized.fit import PenalizedFit
from jaxmetrics.models.penalized.folding import Folding
from jaxmetrics.models.penalized.penalization import Penalization
from jaxmetrics.models.samples.problem import Problem
from jaxmetrics.models.samples.sample import Sample
from jaxmetrics.models.samples.stand_ins import condensed
from jaxmetrics.models.samples.stream import Stream
from jaxmetrics.solvers.partition import map_groups

RULES = {"min": "least error", "1se": "one-standard-error rule", "aic": "AIC", "bic": "BIC"}
_WIDEST_FACTOR_RATIO = 1e8


def penalty_factors(given: Any, design: Design) -> np.ndarray | None:
    """For the columns after the constant."""
    first = int(INTERCEPT in design.names)
    if not isinstance(given, Mapping | pd.Series):
        return None if given is None else shaped("penalty_factor", given, (len(design.names) - first,)) * 1.0
    factors = np.ones(len(design.names))
    for term, factor in given.items():
        factors[positions_of(term, design.names, design.terms)] = factor
    if first and factors[0] not in (0, 1):
        raise ValueError("the intercept is never penalised")
    return factors[first:]


def _adapted(problem: Penalization, power: float, rows: int) -> Penalization:
    """Divide each factor by a power of the coefficient from OLS, or from ridge if the rows are few."""
    if not power > 0:
        raise ValueError(f"adaptive must be True or a positive power; got {power}")
    if rows > 2 * problem.X.shape[1]:
        first = problem.solve(0.0, 0, penalty_factor=None, standardize=True).coef
    else:
        pilot = core.cross_validate(problem.X, problem.y, l1_ratio=0, folds=LEAVE_ONE_OUT, **problem.options)
        first = pilot.path.coef[pilot.mse.argmin()]
    sizes = np.abs(first * problem.scales) ** power
    factors = 1 / np.maximum(sizes, (sizes.max() or 1) / _WIDEST_FACTOR_RATIO)
    return dataclasses.replace(
        problem, penalty_factor=factors * (1 if problem.penalty_factor is None else problem.penalty_factor)
    )


def _by_criterion(
    problem: Penalization, lam: Any, ratios: np.ndarray, select: str, nobs: float
) -> tuple[Any, ...]:
    """Near interpolation the criteria fall without limit, so `df` may be half the rows at most."""
    found = []
    for ratio in ratios:
        grid = (
            core.penalty_grid(problem.X, problem.y, ratio, **problem.options)
            if lam is None
            else np.atleast_1d(lam) * 1.0
        )
        path = problem.solve(grid, ratio)
        table = problem.criteria(path, grid, ratio, nobs)
        values = table[select].where((table.df <= nobs / 2) | (table.df == table.df.min()), np.inf)
        found.append((values.min(), values.idxmin(), ratio, grid, path))
    return min(found, key=lambda candidate: candidate[0])[1:]


@functools.cache
def _group_fitter(is_ridge: bool) -> Any:
    def fit(item: Any, lam: Any, l1_ratio: Any, options: dict[str, Any]) -> Figures:
        (X, Y, weights), real, _ = item
        weights *= real
        penalties = (lam,) if is_ridge else (lam, l1_ratio)
        solution = (core.ridge if is_ridge else core.elastic_net)(
            X, Y.T, *penalties, weights=weights, **options
        )
        resid = Y - solution.intercept[None] - X @ solution.coef.T
        total = weights @ (Y - options["intercept"] * (weights @ Y / weights.sum())[None]) ** 2
        return {
            "coef": jnp.column_stack([solution.intercept, solution.coef]),
            "loss": solution.loss,
            "r2": jnp.where(jnp.ptp(Y, 0) > 0, 1 - weights @ resid**2 / total, jnp.nan),
            "settled": solution.converged,
        }

    return jax.jit(fit)


@dataclasses.dataclass(frozen=True)
class Penalized(Method):
    lam: Any
    ratios: np.ndarray
    folding: Folding
    select: str
    penalty_factor: Any
    standardize: bool
    adaptive: float
    refit: bool

    title = "Penalised least squares"
    statistics = ("loss", "r2", "lam", "l1_ratio")
    absent = 0.0

    def covariance(self, sample: Sample) -> str:
        return ""

    def needed(self, frame: Frame) -> list[pd.Series]:
        return [] if self.folding.column is None else [frame.option(*self.folding.column)]

    def check(self, sample: Sample, design: Design) -> None:
        if design.names == [INTERCEPT]:
            raise ValueError("a penalised fit needs at least one regressor")

    @property
    def _is_given(self) -> bool:
        return self.lam is not None and np.size(self.lam) == len(self.ratios) == 1

    @property
    def _is_validated(self) -> bool:
        if self._is_given or self.select in ("aic", "bic"):
            return False
        if self.folding.cv is None:
            raise ValueError('without cv, give one lam, or choose among several by select="aic" or "bic"')
        return True

    def _penalization(self, problem: Problem, design: Design, X: np.ndarray) -> Penalization:
        first, factors = INTERCEPT in design.names, penalty_factors(self.penalty_factor, design)
        return Penalization(X[:, first:], problem.y, problem.sample.weights, factors, first, self.standardize)

    def fit(self, problem: Problem, design: Design, X: np.ndarray) -> PenalizedFit:
        folds = self.folding.on(problem.sample) if self._is_validated else None
        return self._fit(problem, design, X, folds, len(problem.y))

    def _fit(
        self, problem: Problem, design: Design, X: np.ndarray, folds: tuple[Any, str] | None, rows: int
    ) -> PenalizedFit:
        sample, lam, ratios, penalized = (
            problem.sample,
            self.lam,
            self.ratios,
            self._penalization(problem, design, X),
        )
        penalized = _adapted(penalized, float(self.adaptive), rows) if self.adaptive else penalized
        validation, choice, first = None, RULES[self.select], penalized.intercept
        if self._is_given:
            grid, ratio, choice = np.ravel(lam) * 1.0, ratios[0], "given"
            chosen, path = grid[0], penalized.solve(grid, ratio)
        elif folds is None:
            chosen, ratio, grid, path = _by_criterion(
                penalized, lam, ratios, self.select, sample.counts.sum()
            )
        else:
            validation = core.cross_validate(
                penalized.X,
                problem.y,
                lam,
                l1_ratio=ratios,
                folds=folds[0],
                seed=self.folding.seed,
                ordered=self.folding.time is not None,
                **penalized.options,
            )
            ratio, path, choice = validation.l1_ratio, validation.path, f"{choice}, {folds[1]}"
            grid = validation.lam[ratios == ratio][0]
            chosen = validation.best if self.select == "min" else validation.one_se

        one = jax.tree.map(lambda leaf: leaf[np.argmax(grid == chosen)], path)
        coef = np.append(one.intercept, one.coef)[1 - first :]
        if self.refit:
            kept = (coef != 0) | (np.arange(len(coef)) < first)
            if kept.sum() > len(X):
                raise ValueError(f"an OLS refit needs no more terms ({kept.sum()}) than rows ({len(X)})")
            coef[kept] = regress(X[:, kept], problem.y, sample.weights)[0].coef
        return PenalizedFit(
            problem,
            LinearMean(design, sample.columns),
            coef,
            X @ coef,
            bool(path.converged.all() if validation is None else validation.converged),
            float(chosen),
            float(ratio),
            float(one.loss),
            penalized,
            grid,
            path,
            validation,
            ratios,
            choice,
            self.refit,
        )

    def fit_cells(self, cells: Cells) -> Figures | None:
        """For a given penalty. A search over penalties is already a batch within each group."""
        if not self._is_given or self.adaptive or self.refit:
            return None
        self.check(cells.problem.sample, cells.design)
        problem = self._penalization(cells.problem, cells.design, cells.X)
        lam, ratio = nonnegative("lam", np.ravel(self.lam)[0], float)[0], self.ratios[0]
        options = {name: value for name, value in problem.options.items() if name != "weights"}
        figures = map_groups(
            _group_fitter(ratio == 0),
            cells.partition,
            cells.groups,
            (problem.X, cells.Y, problem.weights),
            shared=lambda _: (lam, ratio, options),
        )
        constants = {"lam": lam, "l1_ratio": ratio, "df": np.inf}
        figures |= {name: np.full(figures["loss"].shape, value) for name, value in constants.items()}
        return figures | {"coef": figures["coef"][..., 1 - problem.intercept :]}

    def fit_stream(self, stream: Stream) -> PenalizedFit:
        self.check(stream.examples, stream.design)
        parts, count, description = self.folding.on_stream(stream) if self._is_validated else (None, 1, "")
        problem, X, labels = condensed(stream, parts, count)
        if (rows := stream.reader.counted().used) <= 2 * (p := X.shape[1]):
            raise ValueError(f"with only {rows:,} rows for {p:,} terms, collect the data first")
        return self._fit(problem, stream.design, X, (labels, description) if parts else None, rows)
