"""Expectile regression from a formula."""

import dataclasses
from collections.abc import Sequence
from typing import Unpack, overload

import numpy as np
import pandas as pd

from jaxmetrics.data.formulas.design import Design
from jaxmetrics.data.formulas.frames import Frame
from jaxmetrics.data.formulas.snapshots import copying_options
from jaxmetrics.data.problem import Problem
from jaxmetrics.data.types import DataLike, Keywords, Numbers, SomeColumns
from jaxmetrics.data.vcov import VcovOptions
from jaxmetrics.estimators.smooth.expectile import Expectile
from jaxmetrics.models.fits.batch import near_index
from jaxmetrics.models.fits.several import Several
from jaxmetrics.models.methods.fitting import fit_model
from jaxmetrics.models.methods.grouped import Grouped
from jaxmetrics.models.methods.method import Cells, Figures
from jaxmetrics.models.smooth.fit import LossFit
from jaxmetrics.models.smooth.method import IndexMethod
from jaxmetrics.runtime.arguments import checked_levels


@dataclasses.dataclass(frozen=True)
class ExpectileMethod(IndexMethod):
    tau: float

    title = "Expectile regression"

    @property
    def label(self) -> str:
        return f"Expectile {self.tau:g}"

    @property
    def estimator(self) -> Expectile:
        return Expectile(np.asarray(self.tau))


@dataclasses.dataclass(frozen=True)
class Expectiles(ExpectileMethod):
    taus: np.ndarray

    @property
    def inner(self) -> pd.Index:
        return near_index(self.taus, "tau")

    def _each(self) -> list[ExpectileMethod]:
        return [ExpectileMethod(self.formula, self.options, tau) for tau in self.taus.tolist()]

    def fit(self, problem: Problem, design: Design, X: np.ndarray) -> Several:
        return Several([one.fit(problem, design, X) for one in self._each()], self.inner, self.title)

    def fit_cells(self, cells: Cells) -> Figures:
        each = [one.fit_cells(cells.with_known_fit(k)) for k, one in enumerate(self._each())]
        figures = {name: np.stack([own[name] for own in each], 2) for name in each[0]}
        return figures | {"settled": np.min(figures["settled"], 2)}


@overload
def expectile(
    formula: str, data: DataLike, tau: float = 0.5, *, by: None = None, **options: Unpack[Keywords]
) -> LossFit: ...
@overload
def expectile(
    formula: str,
    data: DataLike,
    tau: Sequence[float] | np.ndarray,
    *,
    by: None = None,
    **options: Unpack[Keywords],
) -> Several: ...
@overload
def expectile(
    formula: str,
    data: DataLike,
    tau: Numbers = 0.5,
    *,
    by: SomeColumns,
    **options: Unpack[Keywords],
) -> Grouped: ...
@copying_options
def expectile(
    formula: str,
    data: DataLike,
    tau: Numbers = 0.5,
    *,
    by: SomeColumns | None = None,
    **options: Unpack[Keywords],
) -> LossFit | Several | Grouped:
    """Minimise `sum w |tau - 1{u < 0}| u^2`, for one or more `tau` strictly between 0 and 1.

    The options are those of `ols`. The errors are by default `"HC1"`.

    >>> expectile("y ~ 1", {"y": [0, 10]}, [0.5, 0.9]).coef["Intercept"].round(9).to_dict()
    {0.5: 5.0, 0.9: 9.0}
    """
    taus = pd.unique(checked_levels(tau, np.dtype(float))[0].ravel())

    def method(_: Frame, errors: VcovOptions) -> ExpectileMethod:
        return (
            Expectiles(formula, errors, taus[0], taus)
            if np.ndim(tau)
            else ExpectileMethod(formula, errors, taus[0])
        )

    return fit_model(method, data, by, **options)
