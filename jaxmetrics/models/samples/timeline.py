"""Time as whole periods, so that order, gaps and the units of a panel mean the same to every method."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from jaxmetrics.models.formulas.factors import level_label, refuse_nonfinite
from jaxmetrics.models.formulas.frames import Frame, is_numeric
from jaxmetrics.models.samples.sample import Sample

_ADVICE = "Give dates, pandas periods, or a count of periods"


def _clock(times: pd.DatetimeIndex) -> np.ndarray:
    """Distinct, sorted dates on the coarsest calendar that fits: months, weekdays, days or seconds."""
    local = times.tz_localize(None)
    days = local.to_numpy().astype("datetime64[D]")
    months = days.astype("datetime64[M]").astype(np.int64)
    steps = np.diff(days).astype(np.int64)
    if (steps == 0).any():
        return (times - times[0]).total_seconds().to_numpy()
    if (np.diff(months) > 0).all() and (steps >= 25).all():
        return months
    if np.is_busday(days).all() and (steps % 7).any():
        return np.busday_count(days[0], days)
    return days.astype(np.int64)


def _refuse_calendar_codes(name: str, values: np.ndarray) -> None:
    """In 199012, 199101 or in 1990.4, 1991.1 the step into a new year is no gap."""
    if values[0] < 1000:
        return
    for scale, base, most in ((1, 10, 4), (10, 10, 4), (1, 100, 53), (100, 100, 12)):
        codes = np.round(values * scale)
        years, parts = np.divmod(codes, base)
        whole = np.allclose(codes, values * scale, rtol=1e-7, atol=0)
        if whole and years[0] >= 1000 and years[0] < years[-1] and ((parts >= 1) & (parts <= most)).all():
            raise ValueError(
                f"time {name!r} looks like calendar codes, such as {level_label(values[0])}. {_ADVICE}"
            )


def _period_numbers(time: pd.Series) -> np.ndarray:
    """The smallest step between two times is one period."""
    name = str(time.name)
    if isinstance(time.dtype, pd.CategoricalDtype):
        time = time.astype(time.dtype.categories.dtype)
    if time.dtype.kind not in "iufmM" and not isinstance(time.dtype, pd.PeriodDtype):
        raise ValueError(f"time {name!r} holds {time.dtype}, such as {time[0]!r}. {_ADVICE}")
    in_order = pd.Index(time)
    is_series = in_order.is_monotonic_increasing and in_order.is_unique
    codes, distinct = (slice(None), in_order) if is_series else pd.factorize(time, sort=True)
    if is_numeric(time):
        clock = distinct.to_numpy(float)
        refuse_nonfinite(name, clock[codes])
        _refuse_calendar_codes(name, clock)
    else:
        clock = _clock(distinct) if time.dtype.kind == "M" else distinct.array.view("i8")
    steps = np.diff(clock)
    lengths = (
        steps / steps.min(initial=np.inf) if steps.dtype.kind == "f" else steps / steps.min(initial=2**62)
    )
    if (uneven := np.abs(lengths - lengths.round()) > 0.1).any():
        first, second = (level_label(distinct[uneven.argmax() + k]) for k in (0, 1))
        raise ValueError(
            f"time {name!r} is unevenly spaced: {first} to {second} is no whole number of steps. {_ADVICE}"
        )
    return np.concatenate([[0], lengths.round().astype(np.int64).cumsum()])[codes]


@dataclasses.dataclass(frozen=True)
class Timeline:
    """The options `time` and `unit`. Without `time`, a unit's rows are consecutive periods."""

    time: Any = None
    unit: Any = None

    def overridden(self, time: Any, unit: Any) -> "Timeline":
        return Timeline(self.time if time is None else time, self.unit if unit is None else unit)

    def columns(self, frame: Frame) -> list[pd.Series]:
        return [frame.option(role, given) for role, given in vars(self).items() if given is not None]

    def coordinates(self, sample: Sample, count_rows_left_out: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Each row's period and the number of its unit. Without `time`, a row left out may count as a gap."""
        unit = None if self.unit is None else sample.option("unit", self.unit)
        units = np.zeros(len(sample), np.int64) if unit is None else pd.factorize(unit)[0]
        if self.time is None:
            counted = sample.rows if count_rows_left_out else slice(None)
            if count_rows_left_out and unit is not None:
                unit = sample.frame.option("unit", self.unit)
            if unit is None:
                return np.arange(len(sample.frame if count_rows_left_out else sample))[counted], units
            return unit.groupby(unit, dropna=False).cumcount().to_numpy()[counted], units
        time = sample.option("time", self.time)
        periods = _period_numbers(time)
        if not (cells := pd.Index(periods + units * (periods.max() + 1))).is_unique:
            row = int(cells.duplicated().argmax())
            place = (
                ". For a panel, give unit=" if unit is None else f" in {unit.name} {level_label(unit[row])!r}"
            )
            raise ValueError(f"time {time.name!r} repeats {level_label(time[row])}{place}")
        return periods, units

    def periods(self, sample: Sample, reach: int) -> np.ndarray:
        """A distinct number per row. Those of different units are more than `reach` apart."""
        periods, units = self.coordinates(sample)
        return periods + units * (periods.max() + reach + 1)
