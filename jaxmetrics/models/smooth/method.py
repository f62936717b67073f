"""A smooth loss from a formula: what all share, and the loss of a linear index."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from jaxmetrics.data.formulas.design import Design
from jaxmetrics.data.formulas.formula import Parsed
from jaxmetrics.data.formulas.frames import Frame
from jaxmetrics.data.formulas.precedence import factorize_terms
from jaxmetrics.data.formulas.syntax import Expression
from jaxmetrics.data.problem import Problem, refuse_too_few_rows
from jaxmetrics.data.sample import Sample
from jaxmetrics.estimators.smooth.index import Derivatives, IndexLoss, Regressors
from jaxmetrics.models.fits.mean import LinearMean, Mean
from jaxmetrics.models.methods.method import Cells, Figures, droppable
from jaxmetrics.models.smooth.fit import Inputs, LossMethod
from jaxmetrics.models.smooth.mean import IndexMean, index_of
from jaxmetrics.models.smooth.offsets import count_offsets, with_offsets
from jaxmetrics.runtime.faults import InputError


@dataclasses.dataclass(frozen=True)
class IndexMethod(LossMethod):
    """A subclass gives its `estimator`."""

    offset: Expression | None = dataclasses.field(default=None, kw_only=True)

    advice_on_outcome: ClassVar[str] = ""

    @property
    def estimator(self) -> IndexLoss:
        raise NotImplementedError

    def for_terms(self, mean: Mean) -> IndexLoss:
        """With any option that names them."""
        return self.estimator

    @property
    def extras(self) -> list[str]:
        return []

    def link(self, index: np.ndarray, extra: np.ndarray) -> Derivatives:
        with np.errstate(over="ignore", invalid="ignore"):
            return self.estimator.mean(index, extra)

    def parse(self, frame: Frame, reserved: Sequence[str]) -> Parsed:
        if re.search(r"-\s*offset\(", self.formula):
            raise InputError("to subtract an offset, write + offset(-x)")
        exposures = [column for _, column in self.offset.columns] if self.offset else []
        return with_offsets(super().parse(frame, [*reserved, *exposures]), self.offset)

    def names(self, design: Design) -> list[str]:
        names = design.names[: len(design.names) - count_offsets(design)]
        if taken := set(names) & set(self.extras):
            raise InputError(f"{taken.pop()!r} is both a term and an extra parameter; rename one")
        return names + self.extras

    def values(self, coef: np.ndarray, X: np.ndarray) -> np.ndarray:
        p = len(coef) - len(self.extras)
        return np.asarray(self.link(index_of(coef, X, p), coef[p:]).values)

    def check(self, sample: Sample, design: Design) -> None:
        refuse_too_few_rows(sample, len(self.names(design)), design.terms)

    def check_outcomes(self, name: str, y: np.ndarray) -> None:
        low, high = self.estimator.outcomes
        if (outside := (y < low) | (y > high)).any():
            expected = "zero or more" if np.isinf(high) else f"from {low} to {high}"
            found = f"{outside.sum():,} row(s) are not, such as {y[outside][0]:g}"
            raise InputError(f"the outcome {name} must be {expected}; {found}{self.advice_on_outcome}")

    def _regressors(self, design: Design, X: np.ndarray) -> Regressors:
        p = X.shape[1] - count_offsets(design)
        return Regressors(X) if p == X.shape[1] else Regressors(X[:, :p], X[:, p:].sum(1))

    def _mean(self, design: Design, sample: Sample) -> Mean:
        if self.estimator.is_location and not count_offsets(design):
            return LinearMean(design, sample.columns)
        return IndexMean(design, sample.columns, self.link, self.extras)

    def estimator_for(self, mean: Mean, inputs: Inputs) -> IndexLoss:
        return self.for_terms(mean)

    def fit(self, problem: Problem, design: Design, X: np.ndarray) -> Any:
        self.check_outcomes(problem.outcome, problem.y)
        x, sample = self._regressors(design, X), problem.sample
        terms = [term for term in design.term_columns if term.positions[0] < x.X.shape[1]]
        inputs = Inputs(x, factorize_terms(terms, np.asarray(x.X), sample.weights))
        return self.solve(problem, self._mean(design, sample), inputs, X)

    def fit_cells(self, cells: Cells) -> Figures:
        mean, x = self._mean(cells.design, cells.problem.sample), self._regressors(cells.design, cells.X)
        may_drop = droppable(cells.design)
        return cells.fit_with(
            lambda _: self.for_terms(mean), self.options, may_drop, x=x, columns=len(mean.names)
        )
