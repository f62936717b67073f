"""Quantile regression from a formula."""

import re
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxmetrics._arguments import checked, shaped
from jaxmetrics.core import ConvergenceWarning
from jaxmetrics.models.curves import CURVES
from jaxmetrics.models.design import INTERCEPT
from jaxmetrics.models.equation import ready_made
from jaxmetrics.models.frames import Frame
from jaxmetrics.models.mean import LinearMean, Mean
from jaxmetrics.models.nls import nls
from jaxmetrics.models.penalized import penalty_factors
from jaxmetrics.models.problem import linear_problem
from jaxmetrics.models.process import QuantileProcess
from jaxmetrics.models.quantile_errors import checked_method, neighbours
from jaxmetrics.models.quantile_fit import PENALIZED, QuantileFit, Quantiles
from jaxmetrics.models.quantile_model import LinearQuantiles, NonlinearQuantiles, PenalizedQuantiles, Solved
from jaxmetrics.models.shrunk import Penalization
from jaxmetrics.models.vcov import VcovOptions

_CURVE = re.compile(rf"~\s*({'|'.join(CURVES)})\([^~]*\)\s*$")


def _distinct(name: str, given: Any) -> np.ndarray:
    return pd.unique(shaped(name, given, (), ("L",)).astype(float).reshape(-1))


def _nonlinear(formula: Any, data: Any, options: Mapping[str, Any]) -> tuple[LinearQuantiles, Mean]:
    """The least-squares fit checks the model, and is a start for every quantile."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        mean_fit = nls(formula, data, **options)
    if mean_fit._thresholds:
        raise ValueError("a quantile function cannot have a threshold to estimate; give its value in fixed=")
    mean = mean_fit._mean
    return NonlinearQuantiles(
        mean_fit._problem, mean_fit._search.X, mean.function, mean_fit._coef, mean_fit._limits
    ), mean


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
    **nonlinear: Any,
) -> Any:
    """Minimise `sum w u (tau - 1{u < 0})`, exactly. One `tau` gives a `Fit`, and several a process.

    Args:
        formula: As for `ols`; or, with `start` or a ready-made curve, as for `nls`.
        data, weights, freq_weights: As for `ols`.
        tau: One or more quantiles, strictly between 0 and 1.
        vcov: `"nid"` (the default), `"ker"` or `"iid"`.
        cluster: A column.
        lam: One or more L1 penalties. The objective is then the mean check function plus `lam sum f |s b|`.
        penalty_factor, standardize: As for `lasso`.
        start: The first values of a nonlinear quantile function's parameters.
        nonlinear: `bounds`, `fixed`, `starts` or `outcome`, as for `nls`.

    >>> quantreg("y ~ 1", {"y": [3, 1, 4, 15, 9]}, tau=[0.5, 0.9]).coef["Intercept"].to_dict()
    {0.5: 4.0, 0.9: 15.0}
    """
    taus = checked(
        "tau", _distinct("tau", tau), float, lambda t: (t > 0) & (t < 1), "strictly between 0 and 1"
    )[0]
    index, options = pd.Index(taus, name="tau"), VcovOptions(vcov, cluster)
    method, frame = checked_method(options), Frame(data)
    is_curve = isinstance(formula, str) and _CURVE.search(formula) and ready_made(formula, frame)
    if unknown := nonlinear.keys() - {"bounds", "fixed", "starts", "outcome"}:
        raise TypeError(f"quantreg has no option {min(unknown)!r}")
    if lam is not None and (vcov or cluster is not None):
        raise ValueError(PENALIZED)
    if start is not None or nonlinear or is_curve:
        if lam is not None:
            raise ValueError("lam is for linear quantile functions")
        shared = {"start": start, "weights": weights, "freq_weights": freq_weights, "cluster": cluster}
        model, mean = _nonlinear(formula, data, shared | nonlinear)
    else:
        problem, design, staged = linear_problem(
            formula, frame, weights, freq_weights, options, wide=lam is not None
        )
        model, mean = LinearQuantiles(problem, staged.values), LinearMean(design, problem.sample.columns)
        if lam is not None:
            lams, first = _distinct("lam", lam), INTERCEPT in design.names
            factors = penalty_factors(penalty_factor, design)
            penalization = Penalization(
                model.X[:, first:], problem.y, problem.sample.weights, factors, first, standardize
            )
            both = pd.MultiIndex.from_product([lams, taus], names=["lam", "tau"])
            index = index if not np.ndim(lam) else both if np.ndim(tau) else both.droplevel("tau")
            model = PenalizedQuantiles(problem, model.X, penalization, np.repeat(lams, len(taus)))
            taus = np.tile(taus, len(lams))

    # The fits on either side join the same sweep, where each costs a few pivots.
    extra = (
        neighbours(taus, model.problem.sample.counts.sum())
        if method == "nid" and lam is None
        else np.empty(0)
    )
    solved = model.solve(np.append(taus, extra))
    quantiles = Quantiles(model, mean, taus, Solved(*(part[: len(taus)] for part in solved)), None)
    if lam is None:
        quantiles = quantiles.with_errors(options, solved.coef[len(taus) :] if len(extra) else None)
    if not model.is_linear and not solved.converged.all():
        warnings.warn(
            f"{np.sum(~solved.converged)} fit(s) did not converge", ConvergenceWarning, stacklevel=2
        )
    return QuantileProcess(quantiles, index) if np.ndim(tau) or np.ndim(lam) else QuantileFit.of(quantiles, 0)
