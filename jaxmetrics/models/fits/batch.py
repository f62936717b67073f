"""Several fits of one formula, with their results as frames."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from jaxmetrics.data.formulas.terms import term_index
from jaxmetrics.models.fits.estimates import with_reasons
from jaxmetrics.report.table import Table
from jaxmetrics.runtime.faults import InputError, UnknownNameError

_MATCH = 1e-9


def _nearest(labels: pd.Index, key: Any) -> Any:
    """Numbers match to 1e-9, since 0.1 + 0.2 is not 0.3."""
    if labels.dtype.kind != "f" or not isinstance(key, int | float | np.number) or not len(labels):
        return key
    distances = np.nan_to_num(np.abs(labels.to_numpy() - key), nan=np.inf)
    return labels[distances.argmin()] if distances.min() <= _MATCH * min(1, abs(float(key))) else key


class NearIndex(pd.Index):
    """An index of quantiles or penalties in which 0.15 finds `3 * 0.05`."""

    def __contains__(self, key: Any) -> bool:
        return super().__contains__(_nearest(self, key))

    def get_loc(self, key: Any) -> Any:
        return super().get_loc(_nearest(self, key))

    def get_indexer(self, target: Any, *args: Any, **options: Any) -> np.ndarray:
        return super().get_indexer([_nearest(self, key) for key in target], *args, **options)


def near_index(values: np.ndarray, name: str) -> pd.Index:
    index = pd.Index(values, name=name)
    index.__class__ = NearIndex  # the constructor picks its class from the dtype alone
    return index


def crossed(outer: pd.Index | None, inner: pd.Index | None) -> pd.Index:
    """Each label of `outer` with each of `inner`. Either may be absent."""
    if outer is None or inner is None:
        return inner if outer is None else outer
    parts = (outer.repeat(len(inner)), inner[np.tile(np.arange(len(inner)), len(outer))])
    index = pd.MultiIndex.from_arrays(
        [part.get_level_values(k) for part in parts for k in range(part.nlevels)]
    )
    return index.set_levels(
        [near_index(own, own.name) if own.dtype == float else own for own in index.levels]
    )


def locate(index: pd.Index, key: Any) -> int:
    parts, matches = key if isinstance(key, tuple) else (key,), np.ones(len(index), bool)
    for level, part in enumerate(parts[: index.nlevels]):
        labels = index.get_level_values(level)
        matches &= labels == _nearest(labels, part)
    if len(parts) != index.nlevels or not matches.any():
        shown = parts[0] if len(parts) == 1 else key
        raise KeyError(f"no fit has {' and '.join(index.names)} {shown!r}; they are {index.tolist()[:12]}")
    return int(matches.argmax())


class Batch:
    """A subclass gives the `_index` of its fits and the `_names` of their terms, and iterates over them."""

    @property
    def _index(self) -> pd.Index:
        raise NotImplementedError

    @property
    def _names(self) -> list[str]:
        raise NotImplementedError

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self._index)

    def _standing(self) -> np.ndarray:
        """The fits that iteration gives."""
        return np.ones(len(self), bool)

    def _headings(self) -> list[str]:
        labels = (label if isinstance(label, tuple) else (label,) for label in self._index.tolist())
        return [
            ", ".join(f"{part:g}" if isinstance(part, float) else str(part) for part in label)
            for label in labels
        ]

    def _columns(self, level: float = 0.95) -> dict[str, np.ndarray]:
        """Those of `tidy`, each with a row per fit."""
        each = [fit._columns(level) for fit in self]
        return {name: np.array([own[name] for own in each]) for name in each[0]}

    def _reasons(self) -> np.ndarray:
        return np.array([fit._reasons() for fit in self])

    def _by_fit(self, rows: Any) -> pd.DataFrame:
        return pd.DataFrame(rows, self._index, term_index(self._names), copy=True)

    def _column(self, name: str) -> pd.DataFrame:
        return self._by_fit(self._columns()[name])

    def _stacked(self, frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
        return pd.concat(frames, keys=self._index[self._standing()], names=self._index.names)

    def _table(self, level: float) -> pd.DataFrame:
        columns = {name: values.ravel() for name, values in self._columns(level).items()}
        return pd.DataFrame(columns, crossed(self._index, pd.Index(self._names, name="term")))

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
        return self._table(level)[["conf_low", "conf_high"]]

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """One long frame. If there are any `reasons`, they are a last column."""
        return with_reasons(self._table(level).reset_index(allow_duplicates=True), self._reasons())

    @property
    def reasons(self) -> pd.Series:
        """For each fit and term whose standard error would mean nothing and is NaN, why."""
        index = crossed(self._index, pd.Index(self._names, name="term"))
        reasons = pd.Series(self._reasons().ravel(), index, str, "reason")
        return reasons[reasons != ""]

    def _each(self, compute: Callable[[Any], Any]) -> list[Any]:
        """`None` for a fit that lacks a term that `compute` needs. If all do, that raises."""
        results: list[Any] = []
        faults = []
        for fit in self:
            try:
                results.append(compute(fit))
            except (InputError, UnknownNameError) as error:
                results.append(None)
                faults.append(error)
        if faults and len(faults) == len(results):
            raise faults[0]
        return results

    def _rows(self, rows: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
        return pd.DataFrame(rows, self._index[self._standing()]).reindex(self._index)

    def test(self, hypothesis: str | Sequence[str]) -> pd.DataFrame:
        """The `statistic` and `pvalue` of `Fit.test`, in each fit. They are NaN where it cannot be made."""
        tests = self._each(lambda fit: fit.test(hypothesis))
        return self._rows(
            [{"statistic": test.statistic, "pvalue": test.pvalue} if test else {} for test in tests]
        )

    def delta(self, function: Callable[[Mapping[str, Any]], Any], level: float = 0.95) -> pd.DataFrame:
        """`Fit.delta` in each fit."""
        results = self._each(lambda fit: fit.delta(function, level))
        if any(isinstance(result, pd.DataFrame) for result in results):
            return self._stacked(results)
        return self._rows([vars(result) if result else {} for result in results]).drop(columns="level")

    def slopes(
        self,
        variables: str | Sequence[str] | None = None,
        *,
        at: Mapping[str, object] | Literal["mean"] | None = None,
        change: Sequence[object] | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """`Fit.slopes` in each fit."""
        return self._stacked([fit.slopes(variables, at=at, change=change, level=level) for fit in self])

    def summary(self) -> Table:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.summary().to_text()

    def _repr_html_(self) -> str:
        return self.summary().to_html()
