"""Many quantiles of one model."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from jaxmetrics.core import Status
from jaxmetrics.data.types import DataLike, SomeColumns
from jaxmetrics.data.vcov import VcovOptions
from jaxmetrics.estimators.ols import regress
from jaxmetrics.models.fits.resampled import Refit, Resampled
from jaxmetrics.models.fits.slopes import effects
from jaxmetrics.models.quantile.comparisons import AcrossQuantiles
from jaxmetrics.models.quantile.fit import QuantileFit, Quantiles
from jaxmetrics.report import estimates, plots
from jaxmetrics.report.figures import listed
from jaxmetrics.report.table import Table
from jaxmetrics.runtime.faults import InputError

_MOST_COLUMNS, _SAMPLED_COLUMNS = 7, 5


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class QuantileProcess(AcrossQuantiles, Resampled):
    """`coef`, `se` and `pvalue` have a row per quantile, and `fit[0.5]` is one `Fit`."""

    _all: Quantiles
    _labels: pd.Index

    def __post_init__(self) -> None:
        first = self._fit(0)
        vars(self).update(
            _problem=first._problem,
            _without_errors=first._without_errors,
            formula=first.formula,
            nobs=first.nobs,
        )

    @property
    def _index(self) -> pd.Index:
        return self._labels

    def __iter__(self) -> Iterator[QuantileFit]:
        return map(self._fit, range(len(self)))

    def __getitem__(self, key: Any) -> QuantileFit:
        return self._fit(self._position(key))

    @property
    def _failure(self) -> tuple[Status, str]:
        failed = [str(label) for label in self._index[~self._all.solved.converged]]
        return Status.INACCURATE, f"The solver did not converge at {listed(failed)}."

    @property
    def _without_variation(self) -> str:
        return "" if self.converged else self._failure[1]

    @property
    def _names(self) -> list[str]:
        return self._all.mean.names

    @property
    def coef(self) -> pd.DataFrame:
        return self._by_fit(np.where(self._fit(0)._dropped, np.nan, self._all.solved.coef))

    @property
    def loss(self) -> pd.Series:
        return pd.Series(self._all.solved.loss, self._index, name="loss", copy=True)

    @property
    def pseudo_r2(self) -> pd.Series:
        return pd.Series(self._all.pseudo_r2, self._index, name="pseudo_r2", copy=True)

    @property
    def converged(self) -> np.bool_:
        """Whether every fit did."""
        return self._all.solved.converged.all()

    @property
    def df_resid(self) -> int:
        return self._fit(0).df_resid

    def _by_row(self, name: str) -> pd.DataFrame:
        coefs, problem = self._all.solved.coef, self._problem
        if stream := problem.sample.stream:
            return stream.by_row(coefs, name).set_axis(self._index, axis=1)
        fitted = self._all.model.fitted(coefs)
        return pd.DataFrame(
            (problem.y - fitted if name == "resid" else fitted).T, problem.sample.index, self._index
        )

    @property
    def fitted(self) -> pd.DataFrame:
        return self._by_row("fitted")

    @property
    def resid(self) -> pd.DataFrame:
        return self._by_row("resid")

    @property
    def _point(self) -> pd.Series:
        return self.coef.stack()

    @property
    def vcov(self) -> pd.DataFrame:
        """The joint covariance, by quantile and term."""
        index = self._point.index
        return pd.DataFrame(self._errors.joint(list(range(len(self._names)))), index, index)

    def with_vcov(self, vcov: str | None = None, *, cluster: SomeColumns | None = None) -> "QuantileProcess":
        return self._with_options(self._errors.options.changed(self._problem.sample, vcov, cluster))

    def _with_options(self, options: VcovOptions) -> "QuantileProcess":
        return dataclasses.replace(self, _all=self._all.with_errors(options))

    def predict(self, new_data: DataLike | None = None, *, rearrange: bool = False) -> pd.DataFrame:
        """A column per quantile. To `rearrange` sorts each row, so that the quantiles do not cross."""
        if new_data is None:
            table = self.fitted
        else:
            table = pd.concat([fit.predict(new_data) for fit in self], axis=1).set_axis(self._index, axis=1)
        if rearrange:
            if self._index.names != ["tau"]:
                raise InputError("only the quantiles of one penalty can be rearranged")
            table[:] = np.sort(table.to_numpy(), axis=1)[:, self._all.taus.argsort().argsort()]
        return table

    def slopes(
        self,
        variables: str | Sequence[str] | None = None,
        *,
        at: Mapping[str, object] | Literal["mean"] | None = None,
        change: Sequence[object] | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """`Fit.slopes` at each quantile."""
        if not self._all.model.is_linear:
            return super().slopes(variables, at=at, change=change, level=level)
        found = list(
            effects(self._all.mean, self._all.solved.coef[0], self._problem.sample, variables, at, change)
        )
        return self._stacked(
            [
                fit._effects_table([e._replace(value=e.gradient @ fit._coef) for e in found], level)
                for fit in self
            ]
        )

    @property
    def _dependence(self) -> VcovOptions:
        return self._fit(0)._dependence

    def _refits(self) -> Refit:
        return lambda multipliers: self._all.model.refit(self._all.taus, self._all.solved.coef, multipliers)

    def _influence(self) -> np.ndarray:
        return np.stack([self._errors.influence(k) for k in range(len(self))], 1)

    def summary(self) -> Table:
        """The fits side by side: of more than seven, five that are evenly spread."""
        count = len(self) if len(self) <= _MOST_COLUMNS else _SAMPLED_COLUMNS
        shown = np.linspace(0, len(self) - 1, count).round().astype(int)
        fits, facts = [self._fit(k) for k in shown], [("Observations", self._problem.sample.describe())]
        if self._all.errors:
            facts.append(("Covariance", self._errors.describe(slice(None))[1]))
        columns = [
            estimates.FitColumn(
                fit._method().removeprefix("Quantile "),
                fit._problem.outcome,
                fit._shown(),
                {"Pseudo R-squared": fit._statistics()["Pseudo R-squared"]},
            )
            for fit in fits
        ]
        table = estimates.side_by_side(
            columns, self._names, {}, None, True, f"Quantile regression: {self._problem.formula}"
        )
        notes = [f"{len(shown)} of {len(self)} fits are shown."] if len(shown) < len(self) else []
        notes += [f"{fit._method()}. {note}" for fit in fits for note in fit._notes()]
        notes += [] if self.converged else [self._failure[1]]
        return dataclasses.replace(
            table, header=[["tau", *table.header[0][1:]]], facts=facts, notes=[*table.notes, *notes]
        )

    def plot(
        self,
        terms: str | Sequence[str] | None = None,
        *,
        level: float = 0.95,
        uniform: bool = True,
        axes: Any = None,
    ) -> Any:
        """A panel per term: its coefficient against `tau`, its band and the OLS line. Returns the figure."""
        positions, model = self._positions(terms), self._all.model
        names, coef = [self._names[k] for k in positions], self.coef
        if self._index.nlevels > 1:
            raise InputError("the plot needs one lam or one tau")
        if self._all.errors is None:
            panels = {name: coef[[name]].set_axis(["estimate"], axis=1) for name in names}
        else:
            bands = self.bands(names, level) if uniform else self.tidy(level).set_index(["term", "tau"])
            panels = {name: bands.loc[name] for name in names}
        means = {}
        if model.is_linear and self._all.errors:
            ols = regress(model.X, self._problem.y, self._problem.sample.weights)[0].coef
            means = {self._names[k]: ols[k] for k in positions}
        return plots.process(
            panels, means, f"{100 * level:g}% {'uniform' if uniform else 'pointwise'} band", axes
        )
