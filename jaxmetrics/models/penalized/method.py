"""Ridge, LASSO and elastic net with the choice of their penalty, and the ways to fit them."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxmetrics import core
from jaxmetrics.data.compressed_rows import condensed
from jaxmetrics.data.formulas.design import INTERCEPT, Design
from jaxmetrics.data.formulas.frames import Frame
from jaxmetrics.data.formulas.terms import positions_of
from jaxmetrics.data.problem import Problem
from jaxmetrics.data.sample import Sample
from jaxmetrics.data.stream import Stream
from jaxmetrics.models.fits.mean import LinearMean
from jaxmetrics.models.methods.method import Cells, Figures, Method
from jaxmetrics.models.penalized.choice import Choice
from jaxmetrics.models.penalized.fit import PenalizedFit
from jaxmetrics.models.penalized.folding import Folding
from jaxmetrics.models.penalized.penalization import Penalization
from jaxmetrics.runtime.arguments import nonnegative, shaped
from jaxmetrics.runtime.backend import jitted
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.partition import map_groups

RULES = {"min": "least error", "1se": "one-standard-error rule", "aic": "AIC", "bic": "BIC"}


def penalty_factors(given: Any, design: Design) -> np.ndarray | None:
    """For the columns after the constant."""
    first = int(INTERCEPT in design.names)
    if not isinstance(given, Mapping | pd.Series):
        return None if given is None else shaped("penalty_factor", given, (len(design.names) - first,)) * 1.0
    factors = np.ones(len(design.names))
    for term, factor in given.items():
        factors[positions_of(term, design.names, design.terms)] = factor
    if first and factors[0] not in (0, 1):
        raise InputError("the intercept is never penalised")
    return factors[first:]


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

    return jitted(fit)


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
            raise InputError("a penalised fit needs at least one regressor")

    @property
    def _is_given(self) -> bool:
        return self.lam is not None and np.size(self.lam) == len(self.ratios) == 1

    @property
    def _is_validated(self) -> bool:
        if self._is_given or self.select in ("aic", "bic"):
            return False
        if self.folding.cv is None:
            raise InputError('without cv, give one lam, or choose among several by select="aic" or "bic"')
        return True

    def _penalization(self, problem: Problem, design: Design, X: np.ndarray) -> Penalization:
        first, factors = INTERCEPT in design.names, penalty_factors(self.penalty_factor, design)
        return Penalization(X[:, first:], problem.y, problem.sample.weights, factors, first, self.standardize)

    def fit(self, problem: Problem, design: Design, X: np.ndarray) -> PenalizedFit:
        folds = self.folding.on(problem.sample) if self._is_validated else None
        return self._fit(problem, design, X, folds)

    def _fit(
        self, problem: Problem, design: Design, X: np.ndarray, folds: tuple[Any, str] | None
    ) -> PenalizedFit:
        sample = problem.sample
        choice = Choice(
            self._penalization(problem, design, X),
            sample.counts,
            sample.stream is not None,
            self.lam,
            self.ratios,
            None if self._is_given else self.select,
            folds[0] if folds else None,
            self.folding.seed,
            self.folding.time is not None,
            float(self.adaptive),
            self.refit,
        )
        chosen = choice.make()
        rule = "given" if self._is_given else RULES[self.select] + (f", {folds[1]}" if folds else "")
        return PenalizedFit(
            problem,
            LinearMean(design, sample.columns),
            chosen.coef,
            X @ chosen.coef,
            *chosen[1:],
            self.ratios,
            rule,
            self.refit,
            choice if self.adaptive or not self._is_given else None,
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
            raise InputError(f"with only {rows:,} rows for {p:,} terms, collect the data first")
        return self._fit(problem, stream.design, X, (labels, description) if parts else None)
