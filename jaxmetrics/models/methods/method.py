"""What an estimator supplies, so that it can fit one sample, many groups and outcomes, or a stream."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from jaxmetrics.core._fitting import quietly
from jaxmetrics.inference.groupwise import Rows
from jaxmetrics.models.fits.batch import Batch
from jaxmetrics.models.fits.estimates import warned
from jaxmetrics.models.formulas.design import Design
from jaxmetrics.models.formulas.formula import Parsed
from jaxmetrics.models.formulas.frames import Frame
from jaxmetrics.models.samples.problem import Problem, read_formula, refuse_too_few_rows
from jaxmetrics.models.samples.sample import Sample
from jaxmetrics.models.samples.stream import Stream
from jaxmetrics.models.samples.vcov import VcovOptions
from jaxmetrics.solvers.partition import Partition

Figures = dict[str, np.ndarray]
"""`coef`, `se`, `reason`, `df` and a method's `statistics`."""


class Cells(NamedTuple):
    """Each of `groups` with each outcome. None of them is empty."""

    problem: Problem
    design: Design
    X: np.ndarray
    Y: np.ndarray
    partition: Partition
    groups: np.ndarray

    @property
    def rows(self) -> Rows:
        return Rows(self.X, self.Y, self.problem.sample.weights, self.problem.sample.counts)

    def with_dependence(self, options: VcovOptions) -> tuple[Rows, np.ndarray]:
        """The rows with their clusters and periods, and each group's lags."""
        clusters, periods, lags = options.within(self.problem.sample, self.partition, self.groups)
        return self.rows._replace(clusters=clusters, periods=periods), lags


@dataclasses.dataclass(frozen=True)
class Method:
    """An estimator with its options. A subclass gives `fit`, and the faster ways if it has them."""

    formula: str
    options: VcovOptions

    statistics: ClassVar[tuple[str, ...]] = ("loss",)
    """The attributes of a fit that a batch shows as Series."""
    absent: ClassVar[float] = np.nan
    """The coefficient of a category that a group lacks."""

    @property
    def title(self) -> str:
        raise NotImplementedError

    @property
    def inner(self) -> pd.Index | None:
        """The labels of the fits that `fit` returns, if they are several."""
        return None

    @property
    def row_wise(self) -> bool:
        """Whether a row's fitted value depends on that row alone."""
        return True

    @property
    def has_t_inference(self) -> bool:
        """Whether every p-value and interval follows from the estimate, its error and `df`."""
        return True

    def covariance(self, sample: Sample) -> str:
        return self.options.describe(sample)

    def needed(self, frame: Frame) -> list[pd.Series]:
        """Columns whose gaps remove rows, and which `.` leaves out."""
        return []

    def parse(self, frame: Frame, reserved: Sequence[Any]) -> Parsed:
        return read_formula(self.formula, frame, reserved)

    def names(self, design: Design) -> list[str]:
        return design.names

    def values(self, coef: np.ndarray, X: np.ndarray) -> np.ndarray:
        return X @ coef

    def check(self, sample: Sample, design: Design) -> None:
        """Raise before the design matrix is built."""
        refuse_too_few_rows(sample, len(design.names), design.terms)

    def fit(self, problem: Problem, design: Design, X: np.ndarray) -> Any:
        raise NotImplementedError

    def fit_sample(self, problem: Problem, design: Design, encoded: Mapping[int, np.ndarray]) -> Any:
        self.check(problem.sample, design)
        with quietly():
            result = self.fit(problem, design, design.assemble(encoded, len(problem.y)))
        return warned(result)

    def fit_cells(self, cells: Cells) -> Figures | None:
        """All at once, with axes for group and outcome. Those not `settled` go to `fit`, one by one."""
        return None

    def fit_stream(self, stream: Stream) -> Any:
        raise ValueError(f"{self.title} needs its rows in memory; collect the data first")

    def figures(self, result: Any) -> Figures:
        """Of what `fit` returned, with a row for each of its fits."""
        fits = list(result) if isinstance(result, Batch) else [result]
        columns = [fit._columns() for fit in fits]
        se = np.array([own["se"] for own in columns])
        return {
            "coef": np.array([own["estimate"] for own in columns]),
            "se": se,
            "reason": np.array([fit._reasons() for fit in fits])
            if np.isnan(se).any()
            else np.full(se.shape, "", object),
            "df": np.array([np.inf if fit._without_errors else fit._vcov.covariance.df for fit in fits]),
        } | {name: np.array([getattr(fit, name) for fit in fits]) for name in self.statistics}
