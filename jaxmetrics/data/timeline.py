"""A fit's one timeline, which lags, HAC errors, AR errors, folds, blocks and predictions all read."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from jaxmetrics.data.clock import TimeSeries, read_times
from jaxmetrics.data.formulas.frames import Frame
from jaxmetrics.data.formulas.labels import label_codes
from jaxmetrics.data.sample import Sample
from jaxmetrics.runtime.faults import InputError


@dataclasses.dataclass(frozen=True)
class Timeline:
    """The options `time` and `unit`. Without `time`, a unit's rows are consecutive periods."""

    time: Any = None
    unit: Any = None
    from_index: bool = False
    """Whether no `time` was given, and the data's index holds dates."""

    def overridden(self, time: Any, unit: Any) -> "Timeline":
        unit = self.unit if unit is None else unit
        return Timeline(self.time, unit, self.from_index) if time is None else Timeline(time, unit)

    def completed(self, frame: Frame) -> "Timeline":
        """An index of dates is the time, and beside one other level it is a panel's."""
        if self.time is not None and not isinstance(self.time, str):
            return self
        levels = frame.index_levels()
        dates, others = ([name for name, dated in levels.items() if dated == kind] for kind in (True, False))
        if len(dates) != 1 or self.time not in (None, dates[0]):
            return self
        unit = others[0] if self.unit is None and len(others) == 1 else self.unit
        return Timeline(dates[0], unit, self.time is None)

    def columns(self, frame: Frame) -> list[pd.Series]:
        """Those whose gaps remove rows. An index that nobody named removes none."""
        is_named = not self.from_index or not isinstance(self.unit, str) or self.unit in frame.columns
        roles = {"time": None if self.from_index else self.time, "unit": self.unit if is_named else None}
        return [frame.option(role, given) for role, given in roles.items() if given is not None]

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            if not self.from_index:
                raise
            source = "The time is the data's index; to go by rows instead, give data.reset_index()"
            raise InputError(f"{error}. {source}") from None

    def _units(self, sample: Sample) -> tuple[np.ndarray, pd.Series | None]:
        unit = None if self.unit is None else sample.option("unit", self.unit)
        return np.zeros(len(sample), np.int64) if unit is None else label_codes(unit, sort=True)[0], unit

    def order(self, sample: Sample) -> np.ndarray:
        """The rows by unit, then time. This needs no period, so times may be uneven or repeat."""
        if self.time is None or sample.frame.option("time", self.time).iloc[sample.rows].hasnans:
            return np.arange(len(sample))
        with self.explaining():
            return np.lexsort([read_times(sample.option("time", self.time)).codes, self._units(sample)[0]])

    def coordinates(
        self, sample: Sample, reach: int, count_rows_left_out: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's period and the number of its unit, for a method that looks `reach` periods back.

        Without `time`, a row left out may count as a gap.
        """
        with self.explaining():
            units, unit = self._units(sample)
            if self.time is not None:
                series = TimeSeries(read_times(sample.option("time", self.time)), units, unit)
                lengths = series.lengths(series.clock())
                if reach:
                    series.refuse_sparse(lengths, reach)
                return series.periods(lengths), units
        counted = sample.rows if count_rows_left_out else slice(None)
        if count_rows_left_out and unit is not None:
            unit = sample.frame.option("unit", self.unit)
        if unit is None:
            return np.arange(len(sample.frame if count_rows_left_out else sample))[counted], units
        return unit.groupby(unit, dropna=False).cumcount().to_numpy()[counted], units

    def periods(self, sample: Sample, reach: int) -> np.ndarray:
        """A distinct number per row. Those of different units are more than `reach` apart."""
        periods, units = self.coordinates(sample, reach)
        return periods + units * (reach + (periods.max() + 1 if self.time is None else 0))
