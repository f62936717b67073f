"""Marginal effects: average slopes in numeric columns, and average contrasts between categories."""

import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxmetrics.data.formulas.columns import Columns, as_column, inputs_on_rows, is_numeric
from jaxmetrics.data.formulas.labels import level_label
from jaxmetrics.data.formulas.terms import canonical
from jaxmetrics.data.sample import Sample
from jaxmetrics.models.fits.mean import Mean
from jaxmetrics.runtime.faults import InputError


class Effect(NamedTuple):
    label: str
    at: Mapping[str, Any]
    value: np.ndarray
    gradient: np.ndarray


def _repeated(name: str, value: Any, n: int) -> pd.Series:
    if np.ndim(value) or pd.isna(value):
        raise InputError(f"each value for {name!r} must be one that is not missing; got {value!r}")
    column = inputs_on_rows({name: as_column([value])}, slice(None))[name]
    return pd.Series(column.array.repeat(n), copy=False)


def _levels(mean: Mean, name: str, column: pd.Series) -> list[Any] | None:
    """The values to compare, base first, or `None` for a number that has a slope."""
    if (category := mean.category(name)) is not None:
        return [category.base, *(level for level in category.levels if level != category.base)]
    if is_numeric(column):
        values = column.to_numpy(float)
        return [0, 1] if ((values == 0) | (values == 1)).all() else None
    if column.dtype.kind in "mM":
        raise InputError(f"{name!r} holds times, which have no slope; name the variables, or give change=")
    return [level_label(level) for level in pd.factorize(column, sort=True)[1]]


def _settings(at: Any, mean: Mean, sample: Sample, shares: np.ndarray) -> list[dict[str, Any]]:
    inputs = mean.inputs
    if at is None:
        return [{}]
    if isinstance(at, str) and at == "mean":
        numeric = (name for name in inputs if is_numeric(sample.columns[name]))
        sloped = (name for name in numeric if _levels(mean, name, sample.columns[name]) is None)
        return [{name: shares @ sample.columns[name].to_numpy(float) for name in sloped}]
    if not isinstance(at, Mapping):
        raise InputError(f'at must be "mean" or a dict from column to values; got {at!r}')
    grid = {
        canonical(name, inputs, "variable"): list(values) if np.ndim(values) else [values]
        for name, values in at.items()
    }
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def _contrasts(
    mean: Mean, coef: np.ndarray, columns: Columns, shares: np.ndarray, name: str, levels: Sequence[Any]
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    base, *others = (
        mean.average(coef, {**columns, name: _repeated(name, level, len(shares))}, shares, name)
        for level in levels
    )
    for level, (value, gradient) in zip(levels[1:], others, strict=True):
        yield f"{name}[{level} - {levels[0]}]", value - base[0], gradient - base[1]


def effects(
    mean: Mean, coef: np.ndarray, sample: Sample, variables: Any, at: Any, change: Sequence[Any] | None
) -> Iterator[Effect]:
    sample.require_rows("an average slope")
    sample = mean.rows_read(sample)
    inputs, shares = mean.inputs, sample.weights / sample.weights.sum()
    asked = (
        mean.explanatory if variables is None else [variables] if isinstance(variables, str) else variables
    )
    if change is not None and (len(asked) != 1 or np.ndim(change) != 1 or len(change) < 2):
        raise InputError('change needs one variable and its values, as in slopes("x", change=(12, 16))')
    settings = _settings(at, mean, sample, shares)
    for name in (canonical(name, inputs, "variable") for name in asked):
        levels = _levels(mean, name, sample.columns[name]) if change is None else change
        is_switch = change is None and levels == [0, 1] and mean.category(name) is None
        for setting in settings:
            columns = {
                **sample.columns,
                **{key: _repeated(key, value, len(sample)) for key, value in setting.items()},
            }
            if levels is not None:
                for label, value, gradient in _contrasts(mean, coef, columns, shares, name, levels):
                    yield Effect(name if is_switch else label, setting, value, gradient)
                continue
            value, gradient = mean.average_slope(coef, columns, shares, name)
            if np.isnan(value):
                message = (
                    f"the fit jumps or has no slope in {name!r} at some rows. For the effect of a step, "
                    f"use slopes({name!r}, change=(low, high))"
                )
                warnings.warn(message, stacklevel=3)
            yield Effect(name, setting, value, gradient)
