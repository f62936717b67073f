"""Quantile regression from a formula."""

import re
from collections.abc import Mapping
from typing import Any, Unpack, overload

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxmetrics.data.formulas.frames import Frame
from jaxmetrics.data.formulas.snapshots import copying_options
from jaxmetrics.data.formulas.syntax import checked_formula
from jaxmetrics.data.lags import declare_time
from jaxmetrics.data.types import Column, DataLike, Numbers, RowKeywords, SomeColumns
from jaxmetrics.data.vcov import VcovOptions
from jaxmetrics.models.fits.batch import crossed, near_index
from jaxmetrics.models.methods.fitting import fit_formula, frame_of
from jaxmetrics.models.methods.grouped import Grouped
from jaxmetrics.models.methods.method import Method
from jaxmetrics.models.nonlinear.curves import CURVES
from jaxmetrics.models.nonlinear.equation import ready_made
from jaxmetrics.models.nonlinear.nls import CurveKeywords, MeanFunction, nonlinear_method
from jaxmetrics.models.quantile.errors import checked_method
from jaxmetrics.models.quantile.fit import PENALIZED, QuantileFit
from jaxmetrics.models.quantile.method import LinearQuantile, NonlinearQuantile, PenalizedQuantile
from jaxmetrics.models.quantile.process import QuantileProcess
from jaxmetrics.runtime.arguments import checked_levels, shaped
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.types import PyTree

_CURVE = re.compile(rf"~\s*({'|'.join(CURVES)})\([^~]*\)\s*$")


class QuantileKeywords(RowKeywords, CurveKeywords, total=False):
    vcov: str | None
    cluster: SomeColumns | None
    penalty_factor: Mapping[str, float] | ArrayLike | None
    standardize: bool
    start: PyTree


def _distinct(name: str, given: Any) -> np.ndarray:
    return pd.unique(shaped(name, given, (), ("L",)).astype(float).reshape(-1))


@overload
def quantreg(
    formula: str | MeanFunction,
    data: DataLike,
    tau: float = 0.5,
    *,
    lam: float | None = None,
    by: None = None,
    **options: Unpack[QuantileKeywords],
) -> QuantileFit: ...
@overload
def quantreg(
    formula: str | MeanFunction,
    data: DataLike,
    tau: Numbers = 0.5,
    *,
    lam: Numbers | None = None,
    by: None = None,
    **options: Unpack[QuantileKeywords],
) -> QuantileProcess: ...
@overload
def quantreg(
    formula: str | MeanFunction,
    data: DataLike,
    tau: Numbers = 0.5,
    *,
    lam: Numbers | None = None,
    by: SomeColumns,
    **options: Unpack[QuantileKeywords],
) -> Grouped: ...
@copying_options
def quantreg(
    formula: str | MeanFunction,
    data: DataLike,
    tau: Numbers = 0.5,
    *,
    vcov: str | None = None,
    cluster: SomeColumns | None = None,
    weights: Column | None = None,
    freq_weights: Column | None = None,
    lam: Numbers | None = None,
    penalty_factor: Mapping[str, float] | ArrayLike | None = None,
    standardize: bool = True,
    start: PyTree = None,
    time: Column | None = None,
    unit: Column | None = None,
    by: SomeColumns | None = None,
    progress: bool = True,
    **nonlinear: Unpack[CurveKeywords],
) -> QuantileFit | QuantileProcess | Grouped:
    """Minimise `sum w u (tau - 1{u < 0})`, exactly.

    Args:
        formula: As for `ols`; or, with `start` or a ready-made curve, as for `nls`.
        data, weights, freq_weights, time, unit, by, progress: As for `ols`.
        tau: One or more quantiles, strictly between 0 and 1.
        vcov: `"nid"`, `"ker"` or `"iid"`. By default `nid`, or `ker` at a quantile where `nid` covers badly.
        cluster: A column.
        lam: One or more L1 penalties. The objective is then the mean check function plus `lam sum f |s b|`.
        penalty_factor, standardize: As for `lasso`.
        start: The first values of a nonlinear quantile function's parameters.
        nonlinear: `bounds`, `fixed`, `starts`, `outcome` or `max_steps` (by default 500), as for `nls`; and
            `tol`, the share of the loss that a step must promise to take off (by default 1e-13).

    Returns:
        A `QuantileFit` for one `tau`, a `QuantileProcess` for several, and with `by` or several outcomes a
        `Grouped`.

    >>> quantreg("y ~ 1", {"y": [3, 1, 4, 15, 9]}, tau=[0.5, 0.9]).coef["Intercept"].to_dict()
    {0.5: 4.0, 0.9: 15.0}
    """
    taus = checked_levels(_distinct("tau", tau), np.dtype(float))[0]
    labels, frame = near_index(taus, "tau") if np.ndim(tau) else None, frame_of(data)
    options = VcovOptions(vcov, cluster, None, declare_time(frame, time, unit, by))
    checked_method(options)
    is_curve = isinstance(formula, str) and _CURVE.search(formula) and ready_made(formula, frame.names)
    if lam is not None and (vcov or cluster is not None):
        raise InputError(PENALIZED)
    method: Method
    if start is not None or nonlinear or is_curve:
        if lam is not None:
            raise InputError("lam is for linear quantile functions")
        mean = nonlinear_method(formula, Frame(data), VcovOptions(), by, start, **nonlinear)
        method = NonlinearQuantile(mean.formula, options, taus, labels, mean)
    elif lam is not None:
        lams = _distinct("lam", lam)
        labels = crossed(near_index(lams, "lam") if np.ndim(lam) else None, labels)
        method = PenalizedQuantile(
            checked_formula(formula), options, taus, labels, lams, penalty_factor, standardize
        )
    else:
        method = LinearQuantile(checked_formula(formula), options, taus, labels)
    return fit_formula(method, data, frame, weights, freq_weights, by, progress)
