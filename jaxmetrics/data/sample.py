"""The rows that a fit uses: one mask for the outcome, regressors, weights, clusters and time."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxmetrics.data.formulas.columns import (
    Columns,
    RowChoice,
    gaps,
    inputs_on_rows,
    numbers,
    on_rows,
    rows_where,
)
from jaxmetrics.data.formulas.frames import Frame
from jaxmetrics.data.formulas.labels import label_codes
from jaxmetrics.data.formulas.snapshots import snapshot
from jaxmetrics.data.formulas.variables import Variable, read_inputs
from jaxmetrics.estimators.linearization import Linearization
from jaxmetrics.inference.sandwich import Covariance, sandwich
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.groups import Groups


def groups_of(column: pd.Series) -> Groups:
    codes, distinct = label_codes(column)
    return Groups(codes, len(distinct))


class _SomeRows(Mapping[str, pd.Series]):
    """Taken on request, since a group's fit seldom needs them."""

    def __init__(self, columns: Columns, rows: np.ndarray) -> None:
        self._columns, self._rows = columns, rows

    def __getitem__(self, name: str) -> pd.Series:
        return on_rows(self._columns[name], self._rows)

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)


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
    rows: RowChoice
    columns: Columns
    weights: np.ndarray
    counts: np.ndarray
    weighting: Weighting | None
    left_out: Mapping[str, int]
    """How many rows, for each reason."""
    stream: Any
    """If the rows only stand in for the data."""
    group_codes: np.ndarray | None = dataclasses.field(default=None, kw_only=True)
    """With `by`, the group of each row of `frame`."""

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def index(self) -> pd.Index:
        self.require_rows("this")
        return self.frame.index[self.rows]

    def require_rows(self, what: str) -> None:
        """Raise unless the rows are the data's own."""

    @property
    def has_frequencies(self) -> bool:
        return self.weighting is not None and self.weighting.frequencies

    def option(self, role: str, given: Any) -> pd.Series:
        """Another column on the rows used."""
        self.require_rows(role)
        column = self.frame.option(role, given)
        if count := pd.isna(column.array[self.rows]).sum():
            raise InputError(
                f"{role} {column.name!r} is missing in {count} of the fit's rows; fit again without them"
            )
        return on_rows(column, self.rows)

    def carried(self, given: Any) -> Any:
        """An option given after the fit, in a form that later edits do not reach and that a pickle keeps."""
        return snapshot(given) if self.stream else self.frame.carried(snapshot(given))

    def sandwich(self, fit: Linearization, kind: str, clusters: Sequence[Any]) -> Covariance:
        return sandwich(fit, kind, [groups_of(self.option("cluster", given)) for given in clusters])

    def subset(self, places: np.ndarray, total: int | None = None) -> "Sample":
        """Those rows of the sample, which are what is left of `total` in the data."""
        reasons = " or ".join(why for why, count in self.left_out.items() if count)
        return dataclasses.replace(
            self,
            rows=places if isinstance(self.rows, slice) else self.rows[places],
            columns=_SomeRows(self.columns, places),
            weights=self.weights[places],
            counts=self.counts[places],
            left_out={reasons: total - len(places)} if total else {},
        )

    def with_unobserved(self, variables: Sequence[Variable]) -> "Sample":
        """With weight zero for the other rows of its group in which the `variables` have values."""
        inputs, n = read_inputs(self.frame, variables), len(self.frame)
        keep, weights, counts = ~gaps(inputs.values(), n), np.zeros(n), np.zeros(n)
        if self.group_codes is not None:
            keep &= self.group_codes == self.group_codes[self.rows][0]
        rows, weights[self.rows], counts[self.rows] = rows_where(keep), self.weights, self.counts
        columns = inputs_on_rows(inputs, rows)
        return dataclasses.replace(
            self, rows=rows, columns=columns, weights=weights[rows], counts=counts[rows]
        )

    def describe(self) -> str:
        left_out = [
            f"{count:,} row{'s' if count > 1 else ''} {why}" for why, count in self.left_out.items() if count
        ]
        return f"{self.counts.sum():,.0f}" + (f" (left out: {', '.join(left_out)})" if left_out else "")


def checked_weights(column: pd.Series, frequencies: bool = False) -> np.ndarray:
    name, values = str(column.name), numbers(str(column.name), column)
    faults = {"negative": values < 0, "infinite": np.isinf(values)}
    if frequencies:
        faults["not whole numbers (use weights= for analytic weights)"] = np.abs(values - values.round()) > 0
    for fault, rows in faults.items():
        if rows.any():
            raise InputError(
                f"the weights {name!r} are {fault} in {rows.sum()} row(s), such as {values[rows][0]:g}"
            )
    return values


def select_rows(
    frame: Frame,
    variables: Sequence[Variable],
    weights: Any,
    freq_weights: Any,
    others: Iterable[pd.Series],
    allow_empty: bool = False,
) -> Sample:
    """Leave out each row that has weight zero, or a gap in an input, its weight or one of `others`."""
    if weights is not None and freq_weights is not None:
        raise InputError("give weights or freq_weights, not both")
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
    if not len(values) and not allow_empty:
        counts = {name: column.isna().sum() for name, column in needed}
        causes = [f"{name!r} is missing in {count}" for name, count in counts.items() if count]
        causes += ["the weight is zero in the rest"] if not missing.all() else []
        raise InputError(f"no rows are left of {n}" + (f": {', '.join(causes)}" if causes else ""))
    counts_used = values if freq_weights is not None or weighting is None else np.ones(len(values))
    left_out = {
        "with missing values": int(missing.sum()),
        "of weight zero": int(n - missing.sum() - len(values)),
    }
    frame.finish_reading()
    return Sample(frame, rows, inputs_on_rows(inputs, rows), values, counts_used, weighting, left_out, None)
