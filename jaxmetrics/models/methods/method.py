"""What an estimator supplies, so that it can fit one sample, many groups and outcomes, or a stream."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from jaxmetrics.data.formulas.design import Design
from jaxmetrics.data.formulas.formula import Parsed
from jaxmetrics.data.formulas.frames import Frame
from jaxmetrics.data.formulas.precedence import has_precedence
from jaxmetrics.data.problem import Problem, read_formula, refuse_too_few_rows
from jaxmetrics.data.sample import Sample
from jaxmetrics.data.stream import Stream
from jaxmetrics.data.vcov import VcovOptions
from jaxmetrics.estimators.contract import Estimator
from jaxmetrics.estimators.fitting import quietly
from jaxmetrics.inference.by_group import Droppable, GroupRows, Own, Plan, Statistics, fit_group
from jaxmetrics.models.fits.batch import Batch
from jaxmetrics.models.fits.estimates import warned
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.partition import Partition, map_groups
from jaxmetrics.runtime.types import PyTree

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
    known: Figures | None = None
    """Theirs under another covariance, which spare the search."""

    @property
    def rows(self) -> GroupRows:
        return GroupRows(self.X, self.Y, self.problem.sample.weights, self.problem.sample.counts)

    def with_known_fit(self, k: int) -> "Cells":
        """Of a method that makes several fits in each cell."""
        return self._replace(
            known=self.known and {name: values[:, :, k : k + 1] for name, values in self.known.items()}
        )

    def fit_with(
        self,
        estimator: Callable[[int], Estimator],
        options: VcovOptions,
        may_drop: Droppable,
        statistics: Statistics | None = None,
        *,
        columns: int,
        x: PyTree = None,
        starts: np.ndarray | None = None,
    ) -> Figures:
        """`estimator(length)` is for groups padded to that length, and has so many `columns` to factorise."""
        sample = self.problem.sample
        clusters, periods, lags = options.within(sample, self.partition, self.groups)
        rows = self.rows._replace(X=self.X if x is None else x, clusters=clusters, periods=periods)
        own = Own(lags, starts, self.known and np.nan_to_num(self.known["coef"][:, :, 0]))  # type: ignore[arg-type]
        plan = Plan(options.kind(sample), statistics, may_drop)
        # Several outcomes or starts are already a batch within each group.
        is_single = self.Y.shape[1] == 1 and (starts is None or starts.shape[2] == 1)
        return map_groups(
            fit_group,
            self.partition,
            self.groups,
            rows,
            own,
            lambda n: (estimator(n), plan),
            columns if is_single else None,
        )


def droppable(design: Design) -> Droppable:
    return "empty" if has_precedence(design.term_columns) else "any"


@dataclasses.dataclass(frozen=True)
class Method:
    """An estimator with its options. A subclass gives `fit`, and the faster ways if it has them."""

    formula: str
    options: VcovOptions

    statistics: ClassVar[tuple[str, ...]] = ("loss",)
    """The attributes of a fit that a batch shows as Series."""
    absent: ClassVar[float] = np.nan
    """The coefficient of a category that a group lacks."""
    seconds_alone: ClassVar[float] = 3e-3
    """For a small group, in NumPy."""
    compilation: ClassVar[float] = 2.5
    """The seconds that `fit_cells` first takes."""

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

    def check_outcomes(self, name: str, y: np.ndarray) -> None:
        """Raise for a value that no fit allows, in any group."""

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
        raise InputError(f"{self.title} needs its rows in memory; collect the data first")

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
