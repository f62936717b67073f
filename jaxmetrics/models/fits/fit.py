"""A fitted model as users meet it: its summary, its plots and its column in a table."""

from typing import Any

import numpy as np
import pandas as pd

from jaxmetrics.data.formulas.columns import on_rows
from jaxmetrics.data.formulas.design import INTERCEPT
from jaxmetrics.data.formulas.terms import canonical
from jaxmetrics.models.fits.predictions import Predictor
from jaxmetrics.models.fits.resampled import Resampled
from jaxmetrics.report import estimates, plots
from jaxmetrics.report.figures import Figure, listed
from jaxmetrics.report.table import Cell, Table
from jaxmetrics.runtime.arguments import checked_count
from jaxmetrics.runtime.faults import InputError

_CURVE_POINTS = 200


class Fit(Predictor, Resampled):
    """An immutable fitted model.

    Attributes:
        coef, se, tvalue, pvalue: Series by term. A dropped term is NaN.
        reasons: Why a term has no standard error, where one would mean nothing.
        vcov: The covariance of `coef`.
        fitted, resid: Series over the rows used, with the data's row labels.
        nobs, df_resid, loss, sigma, converged, dropped, formula: Facts about the fit.
    """

    @property
    def _point(self) -> pd.Series:
        return self.coef

    def _method(self) -> str:
        raise NotImplementedError

    def _facts(self) -> list[tuple[str, str]]:
        sample = self._problem.sample
        facts = [("Observations", sample.describe())]
        if weighting := sample.weighting:
            facts.append(
                ("Weights", f"{weighting.name} ({'frequency' if weighting.frequencies else 'analytic'})")
            )
        return facts

    def _cautions(self) -> list[str]:
        """The notes that go wherever the estimates are shown."""
        if not self.converged:
            voided = not self._is_minimum and not self._without_errors
            return [self._failure[1] + (" There are no standard errors." if voided else "")]
        reasons = {name: why for name, why in zip(self._mean.names, self._reasons(), strict=True) if why}
        names = "any term" if reasons and self.se.isna().all() else listed(list(reasons))
        return [f"No standard error for {names}: {why}." for why in set(reasons.values())]

    @property
    def _dropped_as_collinear(self) -> str:
        return ", ".join(self.dropped)

    def _notes(self) -> list[str]:
        others = "earlier" if len(self._mean.terms) == len(self._coef) else "earlier or wider"
        dropped = f"Dropped as collinear with {others} terms: {self._dropped_as_collinear}."
        return self._cautions() + ([dropped] if self._dropped_as_collinear else [])

    def _statistics(self) -> dict[str, Cell]:
        """For the foot of a table."""
        cells: dict[str, Cell] = {"Estimator": self._method(), "Observations": Figure(f"{self.nobs:,}")}
        return cells if self.converged else cells | {"Converged": "no"}

    def _shown(self, level: float = 0.95) -> pd.DataFrame:
        """The estimates that summaries, tables and plots show."""
        return self._table(level)

    def summary(self, level: float = 0.95) -> Table:
        title = f"{self._method()}: {self.formula}"
        return estimates.summary(title, self._facts(), self._shown(level), level, self._notes())

    def __repr__(self) -> str:
        return self.summary().to_text()

    def _repr_html_(self) -> str:
        return self.summary().to_html()

    def _plotted(self, x: str | None) -> tuple[pd.Series, np.ndarray]:
        """The horizontal axis, and which of the fit's rows have a value on it."""
        sample = self._problem.sample
        sample.require_rows("this plot")
        if x is None:
            column = pd.Series(self._fitted, name="fitted")
        else:
            column = sample.columns[x] if x in sample.columns else on_rows(sample.frame[x], sample.rows)
            column = column.dt.to_timestamp() if isinstance(column.dtype, pd.PeriodDtype) else column
        rows = np.flatnonzero(column.notna())
        return on_rows(column, rows).rename(x or "fitted"), rows

    def _curve(self, x: pd.Series, level: float) -> pd.DataFrame | None:
        """The prediction along `x`, if the model uses nothing else."""
        name = str(x.name)
        if self._mean.inputs != [name] or x.dtype.kind != "f" or self._mean.category(name) or x.nunique() < 3:
            return None
        grid = np.linspace(x.min(), x.max(), _CURVE_POINTS)
        values, gradients = self._mean.predict(self._coef, {name: pd.Series(grid)}, len(grid))
        return pd.DataFrame(self._inference(values, gradients, level), grid)

    def plot(
        self,
        kind: str = "residuals",
        x: str | None = None,
        *,
        terms: Any = None,
        bins: int = 20,
        level: float = 0.95,
        ax: Any = None,
    ) -> Any:
        """Draw with matplotlib, and return the axes.

        Args:
            kind: `"residuals"`, with a smoother; `"coefficients"`, with intervals; or `"fit"`, the fit over
                the data with the outcome's mean in each of `bins` bins.
            x: A column of the data. By default the fitted values, or for `"fit"` the model's only variable.
            terms: The coefficients to show. By default, all but the intercept.
            bins: For `"fit"`.
            level: Of intervals and bands.
            ax: The axes to draw on.
        """
        if kind == "coefficients":
            table = self._shown(level).dropna(subset="estimate")
            names = [name for name in table.index if name != INTERCEPT] or table.index
            asked = names if terms is None else [terms] if isinstance(terms, str) else terms
            return plots.coefficients(
                table.loc[[canonical(name, list(table.index)) for name in asked]], level, ax
            )
        if kind not in ("residuals", "fit"):
            raise InputError(f'kind must be "residuals", "coefficients" or "fit"; got {kind!r}')
        if kind == "fit" and x is None and len(inputs := self._mean.inputs) == 1:
            x = inputs[0]
        column, rows = self._plotted(x)
        y, fitted, weights = self._problem.y[rows], self._fitted[rows], self._problem.sample.weights[rows]
        if kind == "residuals":
            return plots.residuals(column, y - fitted, weights, ax)
        outcome, bins = pd.Series(y, name=self._problem.outcome), checked_count("bins", bins, 1)
        return plots.fit_over_data(column, outcome, fitted, weights, self._curve(column, level), bins, ax)

    @property
    def __maketables_coef_table__(self) -> pd.DataFrame:
        table = self._shown().set_axis(["b", "se", "t", "p", "ci95l", "ci95u"], axis=1)
        return table.set_axis(list(table.index)).dropna(subset="b")

    @property
    def __maketables_depvar__(self) -> str:
        return self._problem.outcome

    def __maketables_stat__(self, key: str) -> Any:
        attributes = {
            "N": "nobs",
            "rmse": "sigma",
            "df_resid": "df_resid",
            "r2": "r2",
            "adj_r2": "adj_r2",
            "ll": "loglik",
            "aic": "aic",
            "bic": "bic",
        }
        return getattr(self, attributes.get(key, ""), None)
