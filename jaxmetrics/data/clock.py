"""Times as whole periods: which calendar they follow, and how long one period is."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxmetrics.data.formulas.columns import as_column, is_numeric, is_text, numbers, refuse_nonfinite
from jaxmetrics.data.formulas.labels import level_label
from jaxmetrics.runtime.faults import InputError

_ADVICE = "Give dates, pandas periods, or a count of periods"
_ISO_8601 = re.compile(
    r"(\d{4}(?:\d{4}|-\d\d(?:-\d\d(?:[T ]\d\d(?::\d\d(?::\d\d(?:\.\d+)?)?)?)?)?)?) ?(Z|[+-]\d\d(?::?\d\d)?)?"
)
_CALENDAR_CODES = [
    (1, 10, 4, 1000),
    (10, 10, 4, 1000),
    (1, 100, 53, 1000),
    (100, 100, 12, 1000),
    (1, 100, 12, 30),
]
"""A scale that makes them whole, the base of their last part, its largest value, and the least year."""
_LEAST_DAYS_FOR_A_WEEK = 20
_SLACK = 0.1
"""Of a period, by which a step may miss a whole number of them."""
_USUAL_SHARE, _LEAST_STEPS = 0.9, 10
_LEAST_WITH_NEIGHBOUR = 0.25


class Times(NamedTuple):
    """A column's distinct times in order, and each row's position among them."""

    name: str
    codes: np.ndarray
    distinct: pd.Index
    local: pd.DatetimeIndex | None
    """For dates, as a clock on the wall showed them."""

    def label(self, row: int) -> str:
        return str(level_label(self.distinct[self.codes[row]])).removesuffix(" 00:00:00")


def _parsed(name: str, texts: pd.Index) -> tuple[pd.DatetimeIndex, pd.DatetimeIndex]:
    """The instants and the local times."""
    matches = [_ISO_8601.fullmatch(str(text).strip()) for text in texts]
    whole, local = ([match[k] if match else None for match in matches] for k in (0, 1))
    instants = pd.to_datetime(whole, format="ISO8601", utc=True, errors="coerce")
    if instants.hasnans:
        example = texts[instants.isna().argmax()]
        raise InputError(f"time {name!r} holds str such as {example!r}, not dates like 2020-03-31. {_ADVICE}")
    local = pd.to_datetime(local, format="ISO8601")
    return (instants if any(match and match[2] for match in matches) else local), local


def read_times(time: pd.Series) -> Times:
    """Of a column without gaps."""
    name, in_order = str(time.name), pd.Index(time)
    if time.dtype.kind in "fiuM" and in_order.is_monotonic_increasing and in_order.is_unique:
        codes, distinct = np.arange(len(time)), in_order
    else:
        codes, distinct = pd.factorize(time)
    distinct = pd.Index(
        as_column(np.asarray(distinct)) if isinstance(time.dtype, pd.CategoricalDtype) else distinct
    )
    if is_text(distinct):
        distinct, local = _parsed(name, distinct)
    elif distinct.dtype.kind in "iufmM" or isinstance(distinct.dtype, pd.PeriodDtype):
        local = distinct.tz_localize(None) if distinct.dtype.kind == "M" else None
    else:
        raise InputError(f"time {name!r} holds {distinct.dtype}, such as {distinct[0]!r}. {_ADVICE}")
    if distinct.is_monotonic_increasing and distinct.is_unique:
        return Times(name, codes, distinct, local)
    ranks, ordered = pd.factorize(distinct, sort=True)
    firsts = np.unique(ranks, return_index=True)[1]
    return Times(name, ranks[codes], ordered, None if local is None else local[firsts])


def _refuse_calendar_codes(name: str, values: np.ndarray) -> None:
    """In 199012, 199101 or in 1990.4, 1991.1 the step into a new year is no gap."""
    if values[0] < 1000:
        return
    for scale, base, most, first in _CALENDAR_CODES:
        codes = np.round(values * scale)
        years, parts = np.divmod(codes, base)
        whole = np.allclose(codes, values * scale, rtol=1e-7, atol=0)
        if whole and first <= years[0] < years[-1] and ((parts >= 1) & (parts <= most)).all():
            raise InputError(
                f"time {name!r} looks like calendar codes, such as {level_label(values[0])}. {_ADVICE}"
            )


def _seconds(times: pd.Index) -> np.ndarray:
    return np.asarray((times - times[0]) / pd.Timedelta(seconds=1))


def _working_week(times: Times) -> tuple[bool, ...]:
    """The days on which there are rows, if they are a week of five or six; otherwise Monday to Friday."""
    if times.local is not None and len(times.local) >= _LEAST_DAYS_FOR_A_WEEK:
        counts = np.bincount(times.local.day_of_week, minlength=7)
        if (counts > 0).sum() in (5, 6):
            return tuple((counts > 0).tolist())
    return (True,) * 5 + (False,) * 2


def _calendars(times: Times, week: tuple[bool, ...]) -> dict[str, Callable[[], np.ndarray]]:
    """The ways to count the distinct times, with the coarser first. NaN marks one that a way cannot count."""
    distinct, local = times.distinct, times.local
    if is_numeric(distinct):
        return {"numbers": lambda: numbers(times.name, distinct)}
    if isinstance(distinct.dtype, pd.PeriodDtype):
        return {str(distinct.dtype): lambda: distinct.asi8}
    if local is None:
        return {"durations": lambda: _seconds(distinct)}
    days = local.to_numpy().astype("datetime64[D]")
    return {
        "months": lambda: days.astype("datetime64[M]").astype(np.int64),
        "weekdays": lambda: np.where(np.is_busday(days, week), np.busday_count(days[0], days, week), np.nan),
        "days": lambda: days.astype(np.int64),
        "seconds": lambda: _seconds(distinct),
        "seconds of local time": lambda: _seconds(local),
    }


class Clock(NamedTuple):
    calendar: str
    step: float
    """One period, in the calendar's units."""
    week: tuple[bool, ...]


class TimeSeries:
    """Rows in the order of their units, then of their times."""

    def __init__(self, times: Times, units: np.ndarray, unit: pd.Series | None) -> None:
        self._times, cells = times, units * len(times.distinct) + times.codes
        self.order = np.argsort(cells, kind="stable")
        self._continues = np.diff(units[self.order]) == 0
        self._codes, self._after = times.codes[self.order], self.order[1:][self._continues]
        if (repeats := np.diff(self._codes)[self._continues] == 0).any():
            row = self._after[repeats].min()
            place = (
                ". For a panel, give unit=" if unit is None else f" in {unit.name} {level_label(unit[row])!r}"
            )
            raise InputError(f"time {times.name!r} repeats {times.label(row)}{place}")

    def _pair(self, k: int | np.integer) -> str:
        return (
            f"{self._times.label(self.order[:-1][self._continues][k])} to {self._times.label(self._after[k])}"
        )

    def _steps(self, count: Callable[[], np.ndarray]) -> np.ndarray:
        return np.diff(count()[self._codes])[self._continues].astype(float, copy=False)

    def _lengths(self, steps: np.ndarray, period: float) -> np.ndarray:
        if ((lengths := steps / period) == 1).all():
            return np.ones(len(steps), np.int64)
        if (uneven := ~(np.abs(lengths - lengths.round()) <= _SLACK) | (lengths < 0.5)).any():
            raise InputError(
                f"time {self._times.name!r} is unevenly spaced: {self._pair(uneven.argmax())} is no whole "
                f"number of steps. {_ADVICE}"
            )
        return lengths.round().astype(np.int64)

    def clock(self) -> Clock:
        """The smallest step is one period, on the calendar that then leaves the fewest gaps."""
        if is_numeric(distinct := self._times.distinct):
            refuse_nonfinite(self._times.name, numbers(self._times.name, distinct)[self._times.codes])
            _refuse_calendar_codes(self._times.name, numbers(self._times.name, distinct))
        totals: dict[Clock, int] = {}
        faults, week = [], _working_week(self._times)
        for calendar, count in _calendars(self._times, week).items():
            if len(self._after) in totals.values() or not ((steps := self._steps(count)) > 0).all():
                continue
            clock = Clock(calendar, float(steps.min()) if len(steps) else 1.0, week)
            try:
                totals[clock] = self._lengths(steps, clock.step).sum()
            except ValueError as fault:
                faults.append(fault)
        if not totals:
            raise faults[0] if faults else ValueError(f"time {self._times.name!r} is too large to count")
        return min(totals, key=totals.__getitem__)

    def lengths(self, clock: Clock) -> np.ndarray:
        """The periods from each row to the next of its unit."""
        if (count := _calendars(self._times, clock.week).get(clock.calendar)) is None:
            raise InputError(f"time {self._times.name!r} must be of the same kind as the fit's")
        return self._lengths(self._steps(count), clock.step)

    def refuse_sparse(self, lengths: np.ndarray, reach: int) -> None:
        """One stray time makes the period too short, and then nearly every step is a gap."""
        if not len(lengths):
            raise InputError(f"too few rows: no unit has more than one time in {self._times.name!r}")
        if lengths.max() == 1:
            return
        distinct, counts = np.unique(lengths, return_counts=True)
        usual = distinct[counts.argmax()]
        is_stray = (
            usual > 1 and len(lengths) >= _LEAST_STEPS and np.mean(lengths % usual == 0) >= _USUAL_SHARE
        )
        if is_stray or np.mean(lengths <= reach) < _LEAST_WITH_NEIGHBOUR:
            raise InputError(
                f"in time {self._times.name!r}, the step from {self._pair(lengths.argmin())} sets one "
                f"period, but the usual step is {usual:,} of those, so few rows have a neighbour. "
                "Correct a stray time, or give a count of periods"
            )

    def periods(self, lengths: np.ndarray) -> np.ndarray:
        """Each row's, counted on through the units. Only differences within a unit mean anything."""
        steps, periods = np.ones(len(self._continues), np.int64), np.zeros(len(self.order), np.int64)
        steps[self._continues] = lengths
        periods[self.order[1:]] = steps.cumsum()
        return periods
