"""The rows that a fit uses: one mask for the outcome, regressors, weights, clusters and time."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from jaxmetrics.models.factors import refuse_nonfinite
from jaxmetrics.models.frames import Frame, numbers
from jaxmetrics.models.variables import Columns, Variable

Rows = np.ndarray | slice


def read_inputs(frame: Frame, variables: Iterable[Variable]) -> dict[str, pd.Series]:
    columns: dict[str, pd.Series] = {}
    for variable in variables:
        variable.read(frame, columns)
    return columns


def gaps(columns: Iterable[pd.Series], n: int) -> np.ndarray:
    missing = np.zeros(n, bool)
    for column in columns:
        missing |= pd.isna(column.array)
    return missing


def rows_where(keep: np.ndarray) -> Rows:
    return slice(None) if keep.all() else np.flatnonzero(keep)


def on_rows(column: pd.Series, rows: Rows) -> pd.Series:
    if isinstance(rows, slice):
        return column
    column = pd.Series(column.array[rows], name=column.name, copy=False)
    return column.astype(bool) if column.dtype.kind == "b" else column


def inputs_on_rows(columns: Columns, rows: Rows) -> dict[str, pd.Series]:
    """An infinite input is refused here, because a term such as `I(x > 0)` would hide it."""
    kept = {name: on_rows(column, rows) for name, column in columns.items()}
    for name, column in kept.items():
        if column.dtype.kind == "f":
            refuse_nonfinite(name, column.to_numpy())
    return kept


@dataclasses.dataclass(frozen=True)
class Weighting:
    name: str
    frequencies: bool
    given: Any
    """A column's name, if it was given by name."""


@dataclasses.dataclass(frozen=True)
class Sample:
    """`columns`, `weights` and `counts` hold the rows used, which are `rows` of `frame`."""

    frame: Frame
    rows: Rows
    columns: Columns
    weights: np.ndarray
    counts: np.ndarray
    weighting: Weighting | None
    missing: int

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def index(self) -> pd.Index:
        return self.frame.index[self.rows]

    @property
    def has_frequencies(self) -> bool:
        return self.weighting is not None and self.weighting.frequencies

    def option(self, role: str, given: Any) -> pd.Series:
        """Another column on the rows used."""
        column = self.frame.option(role, given)
        if count := gaps([column], len(column))[self.rows].sum():
            raise ValueError(
                f"{role} {column.name!r} is missing in {count} of the fit's rows; fit again without them"
            )
        return on_rows(column, self.rows)

    def subset(self, keep: np.ndarray) -> "Sample":
        places = np.flatnonzero(keep)
        rows, columns = np.arange(len(self.frame))[self.rows][places], inputs_on_rows(self.columns, places)
        return dataclasses.replace(
            self, rows=rows, columns=columns, weights=self.weights[keep], counts=self.counts[keep]
        )

    def describe(self) -> str:
        zeros = len(self.frame) - self.missing - len(self)
        counts = {"with missing values": self.missing, "of weight zero": zeros}
        left_out = [f"{count:,} row{'s' * (count > 1)} {why}" for why, count in counts.items() if count]
        return f"{self.counts.sum():,.0f}" + (f" (left out: {', '.join(left_out)})" if left_out else "")


def checked_weights(column: pd.Series, frequencies: bool = False) -> np.ndarray:
    name, values = str(column.name), numbers(str(column.name), column)
    faults = {"negative": values < 0, "infinite": np.isinf(values)}
    if frequencies:
        faults["not whole numbers (use weights= for analytic weights)"] = np.abs(values - values.round()) > 0
    for fault, rows in faults.items():
        if rows.any():
            raise ValueError(
                f"the weights {name!r} are {fault} in {rows.sum()} row(s), such as {values[rows][0]:g}"
            )
    return values


def select_rows(
    frame: Frame, variables: Iterable[Variable], weights: Any, freq_weights: Any, others: Iterable[pd.Series]
) -> Sample:
    """Leave out each row that has weight zero, or a gap in an input, its weight or one of `others`."""
    if weights is not None and freq_weights is not None:
        raise ValueError("give weights or freq_weights, not both")
    inputs, n = read_inputs(frame, variables), len(frame)
    needed = [*inputs.items(), *((column.name, column) for column in others)]
    weighting, values = None, np.ones(n)
    if (given := weights if freq_weights is None else freq_weights) is not None:
        column = frame.option("weights", given)
        weighting = Weighting(
            str(column.name), freq_weights is not None, given if isinstance(given, str) else None
        )
        needed.append((weighting.name, column))
        values = checked_weights(column, weighting.frequencies)

    missing = gaps((column for _, column in needed), n)
    rows = rows_where(~missing & (values > 0))
    values = values[rows]
    if not len(values):
        counts = {name: column.isna().sum() for name, column in needed}
        causes = [f"{name!r} is missing in {count}" for name, count in counts.items() if count]
        causes += ["the weight is zero in the rest"] * (not missing.all())
        raise ValueError(f"no rows are left of {n}" + (f": {', '.join(causes)}" if causes else ""))
    counts_used = values if freq_weights is not None or weighting is None else np.ones(len(values))
    return Sample(
        frame, rows, inputs_on_rows(inputs, rows), values, counts_used, weighting, int(missing.sum())
    )
