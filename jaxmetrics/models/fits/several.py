"""Fits of one sample that differ in an option."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxmetrics.data.formulas.terms import canonical
from jaxmetrics.data.types import Column, DataLike
from jaxmetrics.data.vcov import VcovOptions
from jaxmetrics.models.fits.batch import Batch, locate
from jaxmetrics.models.fits.resampled import Refit, Resampled
from jaxmetrics.models.fits.sandwiched import SandwichFit
from jaxmetrics.report import estimates, plots
from jaxmetrics.report.table import Table
from jaxmetrics.solvers.status import Status

_MOST_COLUMNS = 7


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Several(Batch, Resampled):
    """`coef`, `se` and `pvalue` have a row per `tau`, and `fit[0.5]` is one `Fit`. Draws serve them all."""

    _fits: Sequence[SandwichFit]
    _labels: pd.Index
    _title: str

    def __post_init__(self) -> None:
        first = self._fits[0]
        vars(self).update(_problem=first._problem, _without_errors="", formula=first.formula, nobs=first.nobs)

    @property
    def _index(self) -> pd.Index:
        return self._labels

    @property
    def _names(self) -> list[str]:
        return self._fits[0]._mean.names

    def __iter__(self) -> Iterator[SandwichFit]:
        return iter(self._fits)

    def __getitem__(self, key: float) -> SandwichFit:
        return self._fits[locate(self._labels, key)]

    @property
    def converged(self) -> bool:
        """Whether every fit did."""
        return all(fit.converged for fit in self)

    @property
    def _failure(self) -> tuple[Status, str]:
        return next(fit._failure for fit in self if not fit.converged)

    @property
    def _without_variation(self) -> str:
        return next(filter(None, (fit._without_variation for fit in self)), "")

    @property
    def loss(self) -> pd.Series:
        return pd.Series([fit.loss for fit in self._fits], self._labels, name="loss")  # type: ignore[attr-defined]

    def _side_by_side(self, columns: Sequence[pd.Series]) -> pd.DataFrame:
        return pd.DataFrame(np.column_stack(columns), columns[0].index, self._labels)

    @property
    def fitted(self) -> pd.DataFrame:
        return self._side_by_side([fit.fitted for fit in self])

    @property
    def resid(self) -> pd.DataFrame:
        return self._side_by_side([fit.resid for fit in self])

    def predict(self, new_data: DataLike | None = None) -> pd.DataFrame:
        """A column per fit."""
        return self._side_by_side([fit.predict(new_data) for fit in self])

    def with_vcov(self, vcov: str | None = None, **options: Column | int | None) -> "Several":
        """The options are those of one fit's `with_vcov`."""
        return self._with_options(self._dependence.changed(self._problem.sample, vcov, **options))

    def _with_options(self, options: VcovOptions) -> "Several":
        return dataclasses.replace(self, _fits=[fit._with_options(options) for fit in self])

    @property
    def _point(self) -> pd.Series:
        return self.coef.stack()

    @property
    def _dependence(self) -> VcovOptions:
        return self._fits[0]._dependence

    def _refits(self) -> Refit:
        refits = [fit._refits() for fit in self]
        return lambda multipliers: np.stack([refit(multipliers) for refit in refits], 1)

    def _influence(self) -> np.ndarray:
        return np.stack([fit._influence() for fit in self], 1)

    def summary(self) -> Table:
        """The fits side by side: of many, seven that are evenly spread."""
        shown, headings = (
            np.linspace(0, len(self) - 1, min(len(self), _MOST_COLUMNS)).round().astype(int),
            self._headings(),
        )
        first, fits = self._fits[0], {headings[k]: self._fits[k] for k in shown}
        columns = [estimates.FitColumn(name, "", fit._shown(), {}) for name, fit in fits.items()]
        table = estimates.side_by_side(
            columns, self._names, {}, None, True, f"{self._title}: {first.formula}"
        )
        notes = [f"{len(shown)} of {len(self)} fits are shown."] if len(shown) < len(self) else []
        notes += dict.fromkeys(note for fit in fits.values() for note in fit._notes())
        return dataclasses.replace(
            table,
            header=[[self._labels.name, *table.header[0][1:]]],
            facts=SandwichFit._facts(first),
            notes=[*table.notes, *notes],
        )

    def plot(self, terms: str | Sequence[str] | None = None, *, level: float = 0.95, axes: Any = None) -> Any:
        """A panel per term: its coefficient and interval against `tau`. Returns the figure."""
        asked = self._names if terms is None else [terms] if isinstance(terms, str) else terms
        table = self.tidy(level).set_index(["term", "tau"])
        panels = {name: table.loc[canonical(name, self._names)] for name in asked}
        return plots.process(panels, {}, f"{100 * level:g}% pointwise band", axes)
