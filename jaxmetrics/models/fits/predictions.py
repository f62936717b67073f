"""What a model's estimates imply for values of the regressors: predictions and slopes."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from jaxmetrics.data.formulas.columns import Columns, RowChoice, gaps, inputs_on_rows, rows_where
from jaxmetrics.data.formulas.frames import Frame
from jaxmetrics.data.formulas.terms import term_index
from jaxmetrics.data.formulas.variables import read_inputs
from jaxmetrics.data.types import Column, DataLike
from jaxmetrics.inference.differences import ACCURACY
from jaxmetrics.inference.hypotheses import t_table
from jaxmetrics.models.fits.estimates import Estimates
from jaxmetrics.models.fits.mean import Linearized
from jaxmetrics.models.fits.slopes import Effect, effects
from jaxmetrics.runtime.faults import InputError


class Predictor(Estimates):
    def _not_estimable(self, values: np.ndarray, gradients: Any, accuracy: float = 0.0) -> np.ndarray:
        """`accuracy` is that of the gradients, if they are not exact."""
        return np.zeros(len(values), bool)

    def slopes(
        self,
        variables: str | Sequence[str] | None = None,
        *,
        at: Mapping[str, object] | Literal["mean"] | None = None,
        change: Sequence[object] | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Marginal effects on the outcome as the formula writes it, as weighted averages over the sample.

        Args:
            variables: Columns of the data, by default all that the model uses. A number gets its slope, a
                0/1 column the change from 0 to 1, and a category the change from its base to each level.
            at: A dict from column to one or more values, to which every row is set in turn. `"mean"` sets
                each column that has a slope to its mean.
            change: Values of one variable, to compare with the first in place of a slope.
            level: Of the confidence intervals.
        """
        found = list(effects(self._mean, self._coef, self._problem.sample, variables, at, change))
        return self._effects_table(found, level)

    def _effects_table(self, found: Sequence[Effect], level: float) -> pd.DataFrame:
        if not found:
            raise InputError(f"{self.formula} has no variable with an effect to report")
        values, gradients = np.array([e.value for e in found]), np.array([e.gradient for e in found])
        unknown = self._not_estimable(values, gradients, ACCURACY)
        unknown &= gradients[:, self._undetermined].any(1) if unknown.any() else False
        gradients[unknown], values[unknown] = np.nan, np.nan
        columns = self._inference(values, gradients, level)
        columns = {"estimate": columns["estimate"]} if self._without_errors else columns
        table = pd.DataFrame(np.column_stack(list(columns.values())), columns=pd.Index(list(columns)))
        if found[0].at:
            table = pd.concat([pd.DataFrame([e.at for e in found]), table], axis=1)
        return table.set_axis(term_index(e.label for e in found))

    def _error_variance(self, frame: Frame, rows: RowChoice, weights: Any) -> Any:
        raise InputError('this model has no prediction interval; use interval="confidence"')

    def _predicted(self, columns: Columns, n: int) -> Linearized:
        values, gradients = self._mean.predict(self._coef, columns, n)
        if (unknown := self._not_estimable(values, gradients)).any():
            cause = f"{unknown.sum()} row(s) depend on terms that the data does not determine"
            warnings.warn(f"{cause}, so the fit cannot predict them and gives NaN", stacklevel=3)
        return np.where(unknown, np.nan, values), gradients

    def predict(
        self,
        new_data: DataLike | None = None,
        interval: str | None = None,
        *,
        level: float = 0.95,
        weights: Column | None = None,
    ) -> Any:
        """The mean at each row of `new_data`, or of the sample. A row with a gap gives NaN.

        Args:
            new_data: A frame or a dict of columns.
            interval: `"confidence"` for the mean or `"prediction"` for a new outcome. The result is then a
                frame of `estimate`, `se`, `conf_low` and `conf_high`.
            level: Of the interval.
            weights: The new rows' analytic weights, for a prediction interval. By default the fit's column.
        """
        if interval not in (None, "confidence", "prediction"):
            raise InputError(f'interval must be None, "confidence" or "prediction"; got {interval!r}')
        sample = self._problem.sample
        read = self._mean.rows_read(sample)
        frame, rows, columns = read.frame, read.rows, read.columns
        if new_data is not None:
            frame = Frame(new_data)
            inputs = read_inputs(frame, self._mean.variables)
            rows = rows_where(~gaps(inputs.values(), len(frame)))
            columns = inputs_on_rows(inputs, rows)
        elif interval is None:
            return self.fitted.rename("estimate")
        else:
            sample.require_rows("an interval for each row")

        names = ["estimate", "se", "conf_low", "conf_high"] if interval else ["estimate"]
        table = np.full((len(frame), len(names)), np.nan)
        if n := len(table[rows]):
            values, gradients = self._predicted(columns, n)
            found = {"estimate": values}
            if interval:
                se = self._vcov.covariance.standard_errors(gradients)
                noise = self._error_variance(frame, rows, weights) if interval == "prediction" else 0
                found = t_table(values, np.sqrt(se**2 + noise), self._vcov.covariance.df, level)
            table[rows] = np.where(
                np.isnan(values)[:, None], np.nan, np.column_stack([found[name] for name in names])
            )
        shown = sample.rows if new_data is None else slice(None)
        result = pd.DataFrame(table[shown], frame.index[shown], names)
        return result if interval else result["estimate"]
