"""A model's mean as a function of the data's columns, for predictions and slopes."""

import functools
from collections.abc import Callable

import numpy as np
import pandas as pd

from jaxmetrics.data.formulas.columns import Columns, on_rows
from jaxmetrics.data.formulas.design import Design, is_bound_to_rows
from jaxmetrics.data.formulas.factors import Categorical
from jaxmetrics.data.sample import Sample
from jaxmetrics.inference.differences import row_derivatives
from jaxmetrics.runtime.faults import InputError

Linearized = tuple[np.ndarray, np.ndarray]
"""A value, and its gradient in the coefficients."""


class Mean:
    """A function of the coefficients and of a design's columns."""

    def __init__(self, design: Design, training: Columns) -> None:
        self.names, self.terms, self.variables = design.names, design.terms, design.variables
        self._design, self._training = design, training

    @property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys(name for variable in self.variables for name in variable.inputs))

    @property
    def explanatory(self) -> list[str]:
        """The inputs whose effects are reported by default."""
        return self.inputs

    @functools.cached_property
    def _reusable(self) -> Design:
        for factor in self._design.factors:
            if is_bound_to_rows(factor, self._training):
                raise InputError(
                    f"{factor.variable.name} depends on the other rows of the data, so it is not defined for "
                    "new values. Make it a column first"
                )
        return self._design

    def matrix(self, columns: Columns, n: int) -> np.ndarray:
        return self._reusable.matrix(columns, n)

    def rows_read(self, sample: Sample) -> Sample:
        """The sample, and with weight zero any other rows that its fitted values depend on."""
        return sample

    def category(self, name: str) -> Categorical | None:
        """The factor in which the input `name` is itself a category."""
        factors = (factor for factor in self._design.factors if isinstance(factor, Categorical))
        return next((factor for factor in factors if factor.variable.codes_input(name)), None)

    def _column_slopes(self, name: str, columns: Columns) -> np.ndarray:
        """The derivatives of the design's columns that depend on the input `name`, as `(k, n)`."""
        if all(variable.expression.is_column for variable in self.variables if name in variable.inputs):
            return self._reusable.columns_with(
                name, {**columns, name: pd.Series(np.ones(len(columns[name])))}
            )
        return self._slopes_through(lambda changed, rows: changed, name, columns)

    def _slopes_through(
        self, function: Callable[[np.ndarray, np.ndarray], np.ndarray], name: str, columns: Columns
    ) -> np.ndarray:
        """By differences, those of `function(those columns on some rows, the rows)`."""
        design, n, training = self._reusable, len(columns[name]), self._training[name].to_numpy(float)
        needed = design.inputs_with(name)

        def moved(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
            chosen = slice(None) if len(rows) == n else rows
            others = {other: on_rows(columns[other], chosen) for other in needed}
            return function(
                design.columns_with(name, others | {name: pd.Series(x, copy=False)}, checked=False), rows
            )

        return row_derivatives(
            moved, columns[name].to_numpy(float), training.std() or abs(training[0]) or 1.0
        )

    def predict(self, coef: np.ndarray, columns: Columns, n: int) -> Linearized:
        raise NotImplementedError

    def average(self, coef: np.ndarray, columns: Columns, shares: np.ndarray, name: str) -> Linearized:
        """The average prediction with the input `name` at one value, less any part that does not use it."""
        raise NotImplementedError

    def average_slope(self, coef: np.ndarray, columns: Columns, shares: np.ndarray, name: str) -> Linearized:
        raise NotImplementedError


class LinearMean(Mean):
    """`X b`."""

    def predict(self, coef: np.ndarray, columns: Columns, n: int) -> Linearized:
        X = self.matrix(columns, n)
        return X @ coef, X

    def _spread(self, coef: np.ndarray, name: str, averages: np.ndarray) -> Linearized:
        gradient = np.zeros(len(coef))
        gradient[self._design.positions_with(name)] = averages
        return gradient @ coef, gradient

    def average(self, coef: np.ndarray, columns: Columns, shares: np.ndarray, name: str) -> Linearized:
        return self._spread(coef, name, self._reusable.averages_with(name, columns, shares))

    def average_slope(self, coef: np.ndarray, columns: Columns, shares: np.ndarray, name: str) -> Linearized:
        return self._spread(coef, name, self._column_slopes(name, columns) @ shares)
