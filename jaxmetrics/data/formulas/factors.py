"""A variable's values as numbers or as the codes of categories, checked, with the columns that they make."""

import copy
import functools
import inspect
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts

from jaxmetrics.data.formulas.columns import (
    Columns,
    is_numeric,
    is_text,
    numbers,
    refuse_nonfinite,
    refuse_numbers_as_text,
    written,
)
from jaxmetrics.data.formulas.functions import Category
from jaxmetrics.data.formulas.labels import level_label, two_spellings
from jaxmetrics.data.formulas.variables import Variable
from jaxmetrics.runtime.faults import InputError


def _checked_length(variable: Variable, values: Any, columns: Columns) -> Any:
    n = len(columns[variable.inputs[0]])
    if np.shape(values)[:1] != (n,) or np.ndim(values) > 2:
        raise InputError(
            f"{variable.name} must have a value for each of {n} rows; got shape {np.shape(values)}"
        )
    return values


def _unwrapped(value: Any) -> Any:
    return value if type(value) is pd.Series else getattr(value, "__wrapped__", value)


class Numeric:
    """One column, or several as a spline has."""

    def __init__(self, variable: Variable, value: Any) -> None:
        self.variable = variable
        metadata = None if type(value) is pd.Series else getattr(value, "__formulaic_metadata__", None)
        value = _unwrapped(value)
        self.spans_constant = bool(metadata and metadata.spans_intercept)
        fields: Any = None
        if isinstance(value, dict | pd.DataFrame):
            fields = list(value)
        elif np.ndim(value) == 2:
            fields = getattr(metadata, "column_names", None) or range(1, np.shape(value)[1] + 1)
        self._names = [variable.name] if fields is None else [f"{variable.name}[{field}]" for field in fields]

    def names(self, reduced: bool) -> list[str]:
        return self._names[reduced:]

    @property
    def width(self) -> int:
        return len(self._names)

    def encode(self, value: Any, columns: Columns, checked: bool = True) -> np.ndarray:
        """`(k, n)`."""
        value = _unwrapped(value)
        if isinstance(value, dict):
            value = np.array(list(value.values())).T
        value = _checked_length(self.variable, value, columns)
        array = (
            numbers(self.variable.name, value) if isinstance(value, pd.Series) else np.asarray(value, float)
        )
        if checked:
            is_open = self.variable.expression.may_be_infinite
            refuse_nonfinite(self.variable.name, (np.sign(array) if is_open else array).T)
        return np.atleast_2d(array.T)

    def block(self, encoded: np.ndarray, rows: slice, reduced: bool) -> np.ndarray:
        return encoded[reduced:, rows]


def _contrasts(given: Any) -> Contrasts:
    if given is None:
        return TreatmentContrasts()
    given = given() if inspect.isclass(given) else given
    if np.isscalar(given):
        raise InputError(f"to choose the base level, write C(x, Treatment({given!r}))")
    return given if isinstance(given, Contrasts) else CustomContrasts(given)


class Categorical:
    """Its levels are those of the rows used."""

    spans_constant = True
    _has_full_dummies = False
    """In a fit that 0.1.0 pickled, a matrix of contrasts also codes a term that needs every level."""

    def __init__(self, variable: Variable, category: Category) -> None:
        self.variable, self._contrasts = variable, _contrasts(category.contrasts)
        self._has_full_dummies = True
        present = pd.factorize(pd.Series(pd.Series(category.values).unique()), sort=True)[1]
        self.levels = [level_label(level) for level in present]
        if category.levels is not None:
            known = set(self.levels)
            self.levels = [level_label(level) for level in category.levels if level in known]

    @property
    def width(self) -> int:
        return len(self.levels)

    @staticmethod
    def labels(value: Any) -> pd.Series:
        """A variable's value, by position."""
        return pd.Series(value.values if isinstance(value, Category) else value).reset_index(drop=True)

    def on(self, codes: np.ndarray) -> tuple["Categorical", np.ndarray]:
        """The factor that has only the levels of some rows, and their codes in it."""
        present, codes = np.unique(codes, return_inverse=True)
        other = copy.copy(self)
        vars(other).pop("_reduced_coding", None)
        other.levels = [self.levels[k] for k in present]
        return other, codes

    @property
    def needed_levels(self) -> list[int]:
        """Those without which the other levels' columns would mean something else."""
        by_treatment = type(self._contrasts) is TreatmentContrasts
        return [self.levels.index(self.base)] if by_treatment else list(range(len(self.levels)))

    @property
    def has_named_base(self) -> bool:
        return getattr(self._contrasts, "base", None) in self.levels

    @property
    def base(self) -> Any:
        return self._contrasts.base if self.has_named_base else self.levels[0]

    def _is_coded(self, reduced: bool) -> bool:
        """Otherwise each level has a dummy, as in R."""
        return reduced or (isinstance(self._contrasts, CustomContrasts) and not self._has_full_dummies)

    def names(self, reduced: bool) -> list[str]:
        if reduced and len(self.levels) == 1:
            return []
        contrasts = self._contrasts if self._is_coded(reduced) else TreatmentContrasts()
        try:
            fields = contrasts.get_coding_column_names(self.levels, reduced)
        except ValueError as error:
            raise InputError(f"cannot code {self.variable.name}: {error}") from None
        pattern = contrasts.get_factor_format(self.levels, reduced)
        return [pattern.format(name=self.variable.name, field=field) for field in fields]

    def encode(self, value: Any, columns: Columns, checked: bool = True) -> np.ndarray:
        """`(n,)` positions in `levels`. Unchecked, a value that is not among them gives -1."""
        values = _checked_length(
            self.variable, value.values if isinstance(value, Category) else value, columns
        )
        codes, distinct = pd.factorize(pd.Series(values))
        if checked and codes.min() < 0:
            refuse_nonfinite(self.variable.name, np.where(codes < 0, np.nan, 0))
        positions = {level: position for position, level in enumerate(self.levels)}
        if checked and (unseen := [level_label(level) for level in distinct if level not in positions]):
            listed = ", ".join(map(repr, unseen[:5])) + (", ..." if len(unseen) > 5 else "")
            raise InputError(f"{self.variable.name} has a category that is not among the fit's: {listed}")
        return np.array([*(positions.get(level, -1) for level in distinct), -1])[codes]

    @functools.cached_property
    def _reduced_coding(self) -> np.ndarray:
        return np.asarray(self._contrasts.get_coding_matrix(self.levels, reduced_rank=True), float).T

    def block(self, encoded: np.ndarray, rows: slice, reduced: bool) -> np.ndarray:
        if self._is_coded(reduced):
            return self._reduced_coding[:, encoded[rows]]
        return (np.arange(len(self.levels))[:, None] == encoded[rows]).astype(float)


Factor = Numeric | Categorical


def learn_factor(variable: Variable, columns: Columns) -> tuple[Factor, np.ndarray]:
    """The factor that `variable` is on the training rows, and its encoded values."""
    value = variable(columns)
    if (type(value) is np.ndarray and value.dtype.kind in "OUS") or isinstance(value, pd.Categorical):
        value = pd.Series(value)
    if isinstance(value, pd.Series) and not is_numeric(value):
        refuse_numbers_as_text(variable.name, value)
        if not is_text(value) and not isinstance(value.dtype, pd.CategoricalDtype):
            part = "days" if value.dtype.kind == "m" else "year"
            raise InputError(
                f"{variable.name!r} holds {value.dtype}. Write C({variable.name}) to make it a category, or "
                f"make a number of it, as in I({variable.name}.dt.{part})"
            )
        if is_text(value) and (pair := two_spellings(value.dropna().unique().tolist(), by_case=True)):
            raise InputError(
                f"{variable.name!r} has two spellings of one label, {pair}. Make them the same, or write "
                f"C({written(variable.name)}) to keep them apart"
            )
        value = Category(value)
    factor = Categorical(variable, value) if isinstance(value, Category) else Numeric(variable, value)
    return factor, factor.encode(value, columns)
