"""Poisson regression from a formula."""

import dataclasses
from typing import Unpack, overload

import numpy as np
from scipy import special

from jaxmetrics.data.formulas.snapshots import copying_options
from jaxmetrics.data.sample import Sample
from jaxmetrics.data.types import Column, DataLike, Keywords, SomeColumns
from jaxmetrics.estimators.smooth.poisson import Poisson
from jaxmetrics.models.methods.fitting import fit_model
from jaxmetrics.models.methods.grouped import Grouped
from jaxmetrics.models.smooth.fit import LossFit
from jaxmetrics.models.smooth.method import IndexMethod
from jaxmetrics.models.smooth.offsets import read_offset


@dataclasses.dataclass(frozen=True)
class PoissonMethod(IndexMethod):
    title = "Poisson"

    @property
    def estimator(self) -> Poisson:
        return Poisson(is_likelihood=True)

    def loglik(self, loss: float, y: np.ndarray, sample: Sample) -> float:
        """Only counts have one."""
        return np.nan if (y != y.round()).any() else float(-loss - sample.weights @ special.gammaln(y + 1))

    def undetermined(self, names: str) -> str:
        return f"No finite estimate for {names}: these terms set apart some rows whose outcomes are all zero."


@overload
def poisson(
    formula: str,
    data: DataLike,
    offset: Column | None = None,
    *,
    by: None = None,
    **options: Unpack[Keywords],
) -> LossFit: ...
@overload
def poisson(
    formula: str,
    data: DataLike,
    offset: Column | None = None,
    *,
    by: SomeColumns,
    **options: Unpack[Keywords],
) -> Grouped: ...
@copying_options
def poisson(
    formula: str,
    data: DataLike,
    offset: Column | None = None,
    *,
    by: SomeColumns | None = None,
    **options: Unpack[Keywords],
) -> LossFit | Grouped:
    """Fit the mean `exp(X b + offset)` to any outcome of zero or more, by the Poisson likelihood.

    `offset` is a column, an expression such as `"log(exposure)"`, or a value per row. The other options are
    those of `ols`. The errors are by default `"HC1"`, which hold whatever the variance.

    >>> fit = poisson("y ~ 1", {"y": [1, 3, 8], "years": [1, 1, 2]}, offset="log(years)")
    >>> fit.predict({"years": [10]}).round(9).tolist()
    [30.0]
    """
    return fit_model(
        lambda frame, errors: PoissonMethod(formula, errors, offset=read_offset(frame, offset)),
        data,
        by,
        **options,
    )
