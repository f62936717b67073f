"""Quantile regression from a formula."""

import re
from typing import Any

import numpy as np
import pandas as pd

from jaxmetrics.data.formulas.frames import Frame
from jaxmetrics.data.formulas.snapshots import copying_options
from jaxmetrics.data.lags import declare_time
from jaxmetrics.data.vcov import VcovOptions
from jaxmetrics.models.fits.batch import crossed, near_index
from jaxmetrics.models.methods.fitting import fit_formula, frame_of
from jaxmetrics.models.methods.method import Method
from jaxmetrics.models.nonlinear.curves import CURVES
from jaxmetrics.models.nonlinear.equation import ready_made
from jaxmetrics.models.nonlinear.nls import nonlinear_method
from jaxmetrics.models.quantile.errors import checked_method
from jaxmetrics.models.quantile.fit import PENALIZED
from jaxmetrics.models.quantile.method import LinearQuantile, NonlinearQuantile, PenalizedQuantile
from jaxmetrics.runtime.arguments import checked, shaped
from jaxmetrics.runtime.faults import InputError

_CURVE = re.compile(rf"~\s*({'|'.join(CURVES)})\([^~]*\)\s*$")


def _distinct(name: str, given: Any) -> np.ndarray:
    return pd.unique(shaped(name, given, (), ("L",)).astype(float).reshape(-1))


@copying_options
def quantreg(
    formula: Any,
    data: Any,
    tau: Any = 0.5,
    *,
    vcov: str | None = None,
    cluster: Any = None,
    weights: Any = None,
    freq_weights: Any = None,
    lam: Any = None,
    penalty_factor: Any = None,
    standardize: bool = True,
    start: Any = None,
    time: Any = None,
    unit: Any = None,
    by: Any = None,
    progress: bool = True,
    **nonlinear: Any,
) -> Any:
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
    taus = checked(
        "tau", _distinct("tau", tau), float, lambda t: (t > 0) & (t < 1), "strictly between 0 and 1"
    )[0]
    labels, frame = near_index(taus, "tau") if np.ndim(tau) else None, frame_of(data)
    options = VcovOptions(vcov, cluster, None, declare_time(frame, time, unit, by))
    checked_method(options)
    is_curve = isinstance(formula, str) and _CURVE.search(formula) and ready_made(formula, frame.names)
    if unknown := nonlinear.keys() - {"bounds", "fixed", "starts", "outcome", "tol", "max_steps"}:
        raise TypeError(f"quantreg has no option {min(unknown)!r}")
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
        method = PenalizedQuantile(formula, options, taus, labels, lams, penalty_factor, standardize)
    else:
        method = LinearQuantile(formula, options, taus, labels)
    return fit_formula(method, data, frame, weights, freq_weights, by, progress)
