"""The folds of a formula's cross-validation, from the options `cv`, `groups`, `time` and `seed`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from jaxmetrics.core.cross_validate import LEAVE_ONE_OUT
from jaxmetrics.data.clock import read_times
from jaxmetrics.data.formulas.frames import Frame
from jaxmetrics.data.formulas.labels import label_codes
from jaxmetrics.data.sample import Sample
from jaxmetrics.data.stream import Stream
from jaxmetrics.data.timeline import Timeline
from jaxmetrics.estimators.penalized.folds import shuffled_folds
from jaxmetrics.runtime.arguments import checked_count
from jaxmetrics.runtime.faults import InputError


@dataclasses.dataclass(frozen=True)
class Folding:
    cv: Any
    groups: Any
    time: Any
    seed: int

    @property
    def column(self) -> tuple[str, Any] | None:
        """The option that sets the folds from a column, and its value."""
        labelled = np.ndim(self.cv) > 0 or (isinstance(self.cv, str) and self.cv != LEAVE_ONE_OUT)
        if self.groups is not None and labelled:
            raise InputError("give labels in cv= or groups=, not both")
        roles = {"cv": self.cv if labelled else None, "groups": self.groups, "time": self.time}
        return next(((role, given) for role, given in roles.items() if given is not None), None)

    def following(self, timeline: Timeline, frame: Frame) -> "Folding":
        """With folds that run forward in time, unless the options ask for others."""
        if self.groups is not None or (isinstance(self.cv, str) and self.cv == LEAVE_ONE_OUT):
            return self
        if timeline.from_index:
            dates = frame.option("time", timeline.time)
            is_short = len(frame) and isinstance(self.cv, int) and dates.nunique() <= self.cv
            if self.column is not None or is_short or dates.hasnans:
                return self
        return dataclasses.replace(self, time=timeline.time)

    def _codes(self, column: pd.Series) -> tuple[np.ndarray, int]:
        """Each row's rank among the column's values, and their count."""
        if self.column and self.column[0] == "time" and not isinstance(column.dtype, pd.CategoricalDtype):
            times = read_times(column)
            return times.codes, len(times.distinct)
        codes, distinct = label_codes(column, sort=True)
        return codes, len(distinct)

    def _of_rows(self, role: str, column: pd.Series) -> tuple[np.ndarray, str]:
        """The fold of each of a column's values, and a description."""
        (codes, size), name = self._codes(column), column.name
        if role == "cv":
            return codes, f"{size} given folds"
        count = checked_count("cv", self.cv, 2) + (role == "time")
        if size < count:
            advice = "Give a smaller cv" + (", or groups= for folds of whole units" if role == "time" else "")
            raise InputError(
                f"{self.cv} folds need {count} different values of {name}; there are {size}. {advice}"
            )
        if role == "groups":
            return shuffled_folds(size, count, self.seed)[codes], f"{self.cv} folds by {name}"
        return codes * count // size, f"{self.cv} folds forward in {name}"

    def on(self, sample: Sample) -> tuple[Any, str]:
        """`folds` for `core.cross_validate`, and their description."""
        if self.column is None:
            return self.cv, "leave-one-out" if self.cv == LEAVE_ONE_OUT else f"{self.cv} folds"
        return self._of_rows(self.column[0], sample.option(*self.column))

    def on_stream(self, stream: Stream) -> tuple[Callable[[Sample], np.ndarray], int, str]:
        """The same folds, as a function to call on each batch in turn; their count; their description."""
        if (option := self.column) is None:
            if self.cv == LEAVE_ONE_OUT:
                raise InputError("leave-one-out needs the rows in memory; give a number of folds")
            count = checked_count("cv", self.cv, 2)
            if (n := stream.reader.counted().used) < count:
                raise InputError(f"{count} folds need at least {count} rows; there are {n}")
            rest = shuffled_folds(n, count, self.seed)

            def next_folds(sample: Sample) -> np.ndarray:
                nonlocal rest
                own, rest = rest[: len(sample)], rest[len(sample) :]
                return own

            return next_folds, count, f"{count} folds"
        seen: list[pd.Series] = []
        for _, sample, _ in stream.reader.chunks("folds"):
            seen.append(sample.option(*option).drop_duplicates())
            if sum(map(len, seen)) > 2 * len(seen[0]):
                seen = [pd.concat(seen).drop_duplicates()]
        values = pd.concat(seen).drop_duplicates().reset_index(drop=True)
        distinct, (folds, description) = pd.Index(values), self._of_rows(option[0], values)
        return (
            lambda sample: folds[distinct.get_indexer(sample.option(*option))],
            int(folds.max()) + 1,
            description,
        )
