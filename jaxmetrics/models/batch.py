"""Several fits of one formula, with their results as frames."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxmetrics.models.fit import Fit
from jaxmetrics.models.terms import term_index

_MATCH = 1e-9


class Batch:
    """A subclass gives the `_index` of its fits, and makes each on demand."""

    @property
    def _index(self) -> pd.Index:
        raise NotImplementedError

    def _fit(self, position: int) -> Fit:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self._index)

    def __iter__(self) -> Iterator[Any]:
        return map(self._fit, range(len(self)))

    def _position(self, key: Any) -> int:
        """Numbers match to 1e-9, since 0.1 + 0.2 is not 0.3."""
        parts, matches = key if isinstance(key, tuple) else (key,), np.ones(len(self), bool)
        for level, part in enumerate(parts[: self._index.nlevels]):
            labels = self._index.get_level_values(level)
            numeric = labels.dtype.kind == "f" and isinstance(part, int | float | np.number)
            matches &= np.abs(labels - part) <= _MATCH * min(1, abs(part)) if numeric else labels == part
        if len(parts) != self._index.nlevels or not matches.any():
            raise KeyError(
                f"no fit has {' and '.join(self._index.names)} {key!r}; they are {self._index.tolist()[:12]}"
            )
        return int(matches.argmax())

    def __getitem__(self, key: Any) -> Any:
        return self._fit(self._position(key))

    def _by_fit(self, rows: Any) -> pd.DataFrame:
        return pd.DataFrame(rows, self._index, term_index(self._fit(0)._mean.names))

    def _column(self, name: str) -> pd.DataFrame:
        return self._by_fit([fit._columns()[name] for fit in self])

    def _stacked(self, frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
        return pd.concat(frames, keys=self._index, names=self._index.names)

    @property
    def coef(self) -> pd.DataFrame:
        return self._column("estimate")

    @property
    def se(self) -> pd.DataFrame:
        return self._column("se")

    @property
    def tvalue(self) -> pd.DataFrame:
        return self._column("statistic")

    @property
    def pvalue(self) -> pd.DataFrame:
        return self._column("pvalue")

    def conf_int(self, level: float = 0.95) -> pd.DataFrame:
        """A row per fit and term."""
        return self._stacked([fit.conf_int(level) for fit in self])

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """One long frame."""
        return self._stacked([fit._table(level) for fit in self]).reset_index()

    def test(self, hypothesis: str | Sequence[str]) -> pd.DataFrame:
        """The `statistic` and `pvalue` of `Fit.test`, in each fit."""
        tests = (fit.test(hypothesis) for fit in self)
        return pd.DataFrame(
            [(test.statistic, test.pvalue) for test in tests], self._index, ["statistic", "pvalue"]
        )

    def delta(self, function: Callable[[Mapping[str, Any]], Any], level: float = 0.95) -> pd.DataFrame:
        """`Fit.delta` in each fit."""
        results = [fit.delta(function, level) for fit in self]
        if isinstance(results[0], pd.DataFrame):
            return self._stacked(results)
        return pd.DataFrame(results, self._index).drop(columns="level")
