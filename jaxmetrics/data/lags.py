"""The rows that `lag`, `lead` and `diff` read, in a fit's data and in new data."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxmetrics.data.clock import Clock, TimeSeries, read_times
from jaxmetrics.data.formulas.columns import gaps, on_rows
from jaxmetrics.data.formulas.frames import Frame
from jaxmetrics.data.formulas.labels import label_codes
from jaxmetrics.data.timeline import Timeline
from jaxmetrics.runtime.faults import InputError


class _Placed(NamedTuple):
    """The rows that have a time and a unit, in their order."""

    rows: np.ndarray
    units: np.ndarray
    periods: np.ndarray
    series: TimeSeries
    lengths: np.ndarray


def _joint_codes(columns: Sequence[pd.Series], n: int) -> np.ndarray:
    codes = np.zeros(n, np.int64)
    for column in columns:
        own, labels = label_codes(column)
        codes = pd.factorize(codes * len(labels) + own)[0]
    return codes


class Lags:
    """The period is learnt from every row of the fit's data, since a lag may read one that is left out."""

    def __init__(self, timeline: Timeline, by: Sequence[Any]) -> None:
        self._timeline, self._by = timeline, list(by)
        self._clock: Clock | None = None

    def _column(self, frame: Frame, role: str, given: Any) -> pd.Series:
        if frame.neighbours is not self and not isinstance(given, str):
            given = getattr(given, "name", None)
            if given not in frame.names:
                raise InputError(f"for lags in new data, the fit's {role}= must be the name of a column")
        return frame.option(role, given)

    def _place(self, frame: Frame) -> _Placed:
        timeline, is_training = self._timeline, frame.neighbours is self
        time = self._column(frame, "time", timeline.time)
        keys = [] if timeline.unit is None else [self._column(frame, "unit", timeline.unit)]
        if is_training and keys and self._by:
            # Lags follow a unit from group to group, unless the groups share the units' labels.
            known = np.flatnonzero(~gaps([time, *keys], len(frame)))
            cells = _joint_codes([on_rows(column, known) for column in (time, *keys)], len(known))
            self._by = self._by if len(known) > cells.max(initial=-1) + 1 else []
        # One group's own fit is given only that group's rows.
        by = [given for given in self._by if is_training or getattr(given, "name", str(given)) in frame.names]
        keys += [self._column(frame, "by", given) for given in by]
        if not len(rows := np.flatnonzero(~gaps([time, *keys], len(frame)))):
            raise InputError(f"no row has a value for {' and '.join(repr(c.name) for c in (time, *keys))}")
        keys = [on_rows(key, rows) for key in keys]
        units = _joint_codes(keys, len(rows))
        series = TimeSeries(read_times(on_rows(time, rows)), units, keys[0] if keys else None)
        self._clock = self._clock or series.clock()
        lengths, order = series.lengths(self._clock), series.order
        return _Placed(rows[order], units[order], series.periods(lengths)[order], series, lengths)

    def _placed(self, frame: Frame) -> _Placed:
        return frame.remembered(self, lambda: self._place(frame))

    def earlier(self, frame: Frame, periods: int, term: str) -> np.ndarray:
        if self._timeline.time is None:
            raise InputError(
                f"{term} needs to know each row's time. Give time=, and unit= for a panel; or for the rows "
                "as they stand, write x.shift() or x.diff()"
            )
        earlier = np.full(len(frame), -1)
        if not len(frame):
            return earlier
        with self._timeline.explaining():
            placed = self._placed(frame)
            if periods and frame.neighbours is self:
                placed.series.refuse_sparse(placed.lengths, abs(periods))
        wanted = placed.periods - periods
        places = np.minimum(np.searchsorted(placed.periods, wanted), len(wanted) - 1)
        found = (placed.periods[places] == wanted) & (placed.units[places] == placed.units)
        earlier[placed.rows[found]] = placed.rows[places[found]]
        return earlier

    def refuse_other_order(self, frame: Frame, groups: np.ndarray | None, term: str) -> None:
        timeline, is_training = self._timeline, frame.neighbours is self
        advice = "Write lag(x), which goes by time= within unit="
        has_units = timeline.unit is not None and not timeline.from_index
        if groups is None and is_training and (self._by or has_units):
            keys = [frame.option("unit", key) for key in (*self._by, *([timeline.unit] if has_units else []))]
            if crossed := [key.name for key in keys if key.nunique() > 1]:
                raise InputError(
                    f"{term} would reach across the groups of {crossed[0]}: its rows are not consecutive "
                    f"periods of one unit. {advice}, or x.groupby({crossed[0]}).shift()"
                )
        is_there = is_training or (isinstance(timeline.time, str) and timeline.time in frame.names)
        if timeline.time is None or timeline.from_index or not is_there or not len(frame):
            return
        if groups is None and timeline.unit is None:
            placed = self._placed(frame)
            in_order = np.array_equal(placed.rows, np.arange(len(frame))) and (placed.lengths == 1).all()
        else:
            time = frame.option("time", timeline.time)
            known = np.flatnonzero(time.notna())
            ranks = pd.Series(read_times(on_rows(time, known)).codes)
            in_order = not (
                ranks.groupby(np.zeros(len(known)) if groups is None else groups[known]).diff() < 0
            ).any()
        if not in_order:
            raise InputError(
                f"{term} goes by the order of the rows, but they are not consecutive periods in order of "
                f"time. {advice}, or sort the rows"
            )


def declare_time(frame: Frame, time: Any, unit: Any, by: Any = None) -> Timeline:
    """The fit's timeline. From now on the lags of any formula on `frame` follow it."""
    timeline = Timeline(time, unit).completed(frame)
    frame.neighbours = Lags(timeline, frame.several(by))
    return timeline
