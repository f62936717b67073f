"""The folds of a formula's cross-validation, from the options `cv`, `groups`, `time` and `seed`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from jaxmetrics._arguments import checked_count
from jaxmetrics.core._folds import shuffled_folds
from jaxmetrics.core.cross_validate import LEAVE_ONE_OUT
from jaxmetrics.models.samples.sample import Sample
from jaxmetrics.models.samples.stream import Stream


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
        if self.groups is not None and (labelled or self.time is not None):
            raise ValueError(f"give {'labels in cv=' if labelled else 'time='} or groups=, not both")
        roles = {"cv": self.cv if labelled else None, "groups": self.groups, "time": self.time}
        return next(((role, given) for role, given in roles.items() if given is not None), None)

    def _of_values(self, role: str, distinct: pd.Index, name: Any) -> tuple[np.ndarray, str]:
        """The fold of each of a column's sorted values, and a description."""
        if role == "cv":
            return np.arange(len(distinct)), f"{len(distinct)} given folds"
        count = checked_count("cv", self.cv, 2) + (role == "time")
        if len(distinct) < count:
            raise ValueError(
                f"{self.cv} folds need {count} different values of {name}; there are {len(distinct)}"
            )
        if role == "groups":
            return shuffled_folds(len(distinct), count, self.seed), f"{self.cv} folds by {name}"
        if distinct.dtype.kind not in "iufmM" and not isinstance(
            distinct.dtype, pd.PeriodDtype | pd.CategoricalDtype
        ):
            raise ValueError(f"time {name!r} holds {distinct.dtype}, which has no order in time")
        return np.arange(len(distinct)) * count // len(distinct), f"{self.cv} folds forward in {name}"

    def on(self, sample: Sample) -> tuple[Any, str]:
        """`folds` for `core.cross_validate`, and their description."""
        if self.column is None:
            return self.cv, "leave-one-out" if self.cv == LEAVE_ONE_OUT else f"{self.cv} folds"
        column = sample.option(*self.column)
        codes, distinct = pd.factorize(column, sort=True)
        folds, description = self._of_values(self.column[0], distinct, column.name)
        return folds[codes], description

    def on_stream(self, stream: Stream) -> tuple[Callable[[Sample], np.ndarray], int, str]:
        """The same folds, as a function to call on each batch in turn; their count; their description."""
        if (option := self.column) is None:
            if self.cv == LEAVE_ONE_OUT:
                raise ValueError("leave-one-out needs the rows in memory; give a number of folds")
            count = checked_count("cv", self.cv, 2)
            if (n := stream.reader.counted().used) < count:
                raise ValueError(f"{count} folds need at least {count} rows; there are {n}")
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
        distinct = pd.factorize(pd.concat(seen), sort=True)[1]
        folds, description = self._of_values(option[0], distinct, option[1])
        return (
            lambda sample: folds[distinct.get_indexer(sample.option(*option))],
            int(folds.max()) + 1,
            description,
        )
