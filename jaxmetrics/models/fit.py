"""A fitted model as users meet it: its summary, its plots and its column in a table."""

from typing import Any

import numpy as np
import pandas as pd

from jaxmetrics.models.design import INTERCEPT
from jaxmetrics.models.mean import inputs_of
from jaxmetrics.models.predictions import Predictor
from jaxmetrics.models.sample import on_rows
from jaxmetrics.models.terms import canonical
from jaxmetrics.models.vcov import checked_count
from jaxmetrics.report import estimates, plots
from jaxmetrics.report.figures import Figure, readable
from jaxmetrics.report.table import Cell, Table

_CURVE_POINTS = 200


class Fit(Predictor):
    """An immutable fitted model.

    Attributes:
        coef, se, tvalue, pvalue: Series by term. A dropped term is NaN.
        vcov: The covariance of `coef`.
        fitted, resid: Series over the rows used, with the data's row labels.
        nobs, df_resid, loss, sigma, converged, dropped, formula: Facts about the fit.
    """

    def _method(self) -> str:
        raise NotImplementedError

    def _facts(self) -> list[tuple[str, str]]:
        sample = self._problem.sample
        facts = [("Observations", sample.describe())]
        if weighting := sample.weighting:
            facts.append(
                ("Weights", f"{weighting.name} ({'frequency' if weighting.frequencies else 'analytic'})")
            )
        df = f"; t with {int(self._vcov.covariance.df):,} df"
        return [*facts, ("Covariance", self._vcov.description + df), ("Residual SE", readable(self.sigma))]

    def _notes(self) -> list[str]:
        notes = {
            "The solver did not converge.": not self.converged,
            f"Dropped as collinear with earlier terms: {', '.join(self.dropped)}.": self.dropped,
            "With as many coefficients as rows, there are no standard errors.": self.df_resid <= 0,
            "The covariance had negative eigenvalues, now set to zero.": self._vcov.covariance.repaired,
        }
        return [note for note, applies in notes.items() if applies]

    def _statistics(self) -> dict[str, Cell]:
        """For the foot of a table."""
        return {
            "Estimator": self._method(),
            "Covariance": self._vcov.label,
            "Observations": Figure(f"{self.nobs:,}"),
            "Residual SE": Figure(readable(self.sigma)),
        }

    def summary(self, level: float = 0.95) -> Table:
        title = f"{self._method()}: {self.formula}"
        return estimates.summary(title, self._facts(), self._table(level), level, self._notes())

    def __repr__(self) -> str:
        return self.summary().to_text()

    def _repr_html_(self) -> str:
        return self.summary().to_html()

    def _plotted(self, x: str | None) -> tuple[pd.Series, np.ndarray]:
        """The horizontal axis, and which of the fit's rows have a value on it."""
        sample = self._problem.sample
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
        if (
            inputs_of(self._mean) != [name]
            or x.dtype.kind != "f"
            or self._mean.category(name)
            or x.nunique() < 3
        ):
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
            table = self._table(level).dropna(subset="estimate")
            names = [name for name in table.index if name != INTERCEPT] or table.index
            asked = names if terms is None else [terms] if isinstance(terms, str) else terms
            return plots.coefficients(
                table.loc[[canonical(name, self._mean.names) for name in asked]], level, ax
            )
        if kind not in ("residuals", "fit"):
            raise ValueError(f'kind must be "residuals", "coefficients" or "fit"; got {kind!r}')
        if kind == "fit" and x is None and len(inputs := inputs_of(self._mean)) == 1:
            x = inputs[0]
        column, rows = self._plotted(x)
        y, fitted, weights = self._problem.y[rows], self._fitted[rows], self._problem.sample.weights[rows]
        if kind == "residuals":
            return plots.residuals(column, y - fitted, weights, ax)
        outcome, bins = pd.Series(y, name=self._problem.outcome), checked_count("bins", bins, 1)
        return plots.fit_over_data(column, outcome, fitted, weights, self._curve(column, level), bins, ax)

    @property
    def __maketables_coef_table__(self) -> pd.DataFrame:
        columns = dict(zip(["b", "se", "t", "p", "ci95l", "ci95u"], self._columns().values(), strict=True))
        return pd.DataFrame(columns, self._mean.names).dropna(subset="b")

    @property
    def __maketables_depvar__(self) -> str:
        return self._problem.outcome

    def __maketables_stat__(self, key: str) -> Any:
        clusters = self._vcov.covariance.clusters
        known = {"N": self.nobs, "se_type": self._vcov.label, "rmse": self.sigma, "df_resid": self.df_resid}
        known["n_clusters"] = int(min(clusters)) if clusters else None
        return getattr(self, key, None) if key in ("r2", "adj_r2") else known.get(key)
