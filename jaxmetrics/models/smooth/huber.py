"""Huber's robust regression from a formula."""

import dataclasses
from typing import Unpack, overload

import numpy as np

from jaxmetrics.data.formulas.snapshots import copying_options
from jaxmetrics.data.types import DataLike, Keywords, SomeColumns
from jaxmetrics.estimators.contract import Rows
from jaxmetrics.estimators.smooth.huber import Huber, checked_k
from jaxmetrics.models.methods.fitting import fit_model
from jaxmetrics.models.methods.grouped import Grouped
from jaxmetrics.models.smooth.fit import LossFit
from jaxmetrics.models.smooth.method import IndexMethod
from jaxmetrics.report.figures import readable


class HuberFit(LossFit):
    """A `LossFit` with the `scale` of its residuals."""

    @property
    def scale(self) -> float:
        """The median absolute residual, over 0.6745."""
        rows = Rows(None, self._problem.y, self._problem.sample.weights)
        return float(np.asarray(Huber(1.0).given(self._fitted, rows).scale))

    @property
    def _without_variation(self) -> str:
        if self._is_minimum and self.df_resid > 0 and not self.scale:
            return "more than half the rows are fitted exactly, so the scale is zero"
        return super()._without_variation

    def _facts(self) -> list[tuple[str, str]]:
        return [*super()._facts(), ("Scale", readable(self.scale))]


@dataclasses.dataclass(frozen=True)
class HuberMethod(IndexMethod):
    k: float

    title = "Huber"
    result = HuberFit

    @property
    def estimator(self) -> Huber:
        return Huber(self.k)


@overload
def huber(
    formula: str, data: DataLike, k: float = 1.345, *, by: None = None, **options: Unpack[Keywords]
) -> HuberFit: ...
@overload
def huber(
    formula: str, data: DataLike, k: float = 1.345, *, by: SomeColumns, **options: Unpack[Keywords]
) -> Grouped: ...
@copying_options
def huber(
    formula: str,
    data: DataLike,
    k: float = 1.345,
    *,
    by: SomeColumns | None = None,
    **options: Unpack[Keywords],
) -> HuberFit | Grouped:
    """Least squares in which no residual pulls harder than one of `k` times the residuals' robust scale.

    The options are those of `ols`. The errors are by default `"HC1"`.

    >>> huber("y ~ 1", {"y": [1, 2, 3, 4, 1000]}).coef.round(4).to_dict()
    {'Intercept': 3.0}
    """
    return fit_model(
        lambda _, errors: HuberMethod(formula, errors, float(checked_k(k, np.dtype(float))[0])),
        data,
        by,
        **options,
    )
