"""Nonlinear least squares from a formula or a function."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxmetrics._arguments import checked_count
from jaxmetrics.core import ConvergenceWarning
from jaxmetrics.core._regression import regress
from jaxmetrics.core.nls import MAX_ITERATIONS
from jaxmetrics.inference.threshold import Threshold
from jaxmetrics.models.curves import Curve, starts_for
from jaxmetrics.models.design import Design
from jaxmetrics.models.equation import Equation, from_formula, ready_made
from jaxmetrics.models.factors import Categorical
from jaxmetrics.models.frames import Frame
from jaxmetrics.models.mean_function import from_function
from jaxmetrics.models.nonlinear import NonlinearFit
from jaxmetrics.models.nonlinear_mean import NonlinearMean, OnVector
from jaxmetrics.models.parameters import Parameters
from jaxmetrics.models.problem import Problem, pose, refuse_too_few_rows
from jaxmetrics.models.search import Found, Search, scattered
from jaxmetrics.models.timeline import Timeline
from jaxmetrics.models.vcov import VcovOptions


def read_model(
    model: Any, frame: Frame, start: Any, fixed: Mapping[str, Any], outcome: str | None, thresholds: Any
) -> tuple[Equation, Parameters, Curve | None]:
    """The curve is given back only if it is to find the starts."""
    if callable(model):
        if outcome is None or start is None:
            raise ValueError('a function needs outcome="column" and a start')
        parameters = Parameters(start)
        with jax.enable_x64(True):
            return from_function(model, frame, outcome, parameters, thresholds or {}), parameters, None
    if outcome is not None or thresholds is not None:
        raise ValueError("outcome and thresholds are for a function; a formula shows them itself")
    curve = ready_made(model, frame) if start is None else None
    if curve:
        start = dict.fromkeys(curve[0].names, 1.0)
    if not isinstance(start, Mapping | pd.Series):
        raise ValueError('start must give each parameter a value, as in start={"a": 1, "b": 0}')
    start = dict(start) | {name: value for name, value in fixed.items() if name not in start}
    return from_formula(model, frame, list(start)), Parameters(start), curve[0] if curve else None


def nonlinear_problem(
    equation: Equation, frame: Frame, weights: Any, freq_weights: Any, options: VcovOptions
) -> tuple[Problem, Design, np.ndarray]:
    problem, design, encoded = pose(equation.text, frame, equation.parsed, weights, freq_weights, options)
    for factor in design.factors:
        if isinstance(factor, Categorical) or len(factor.names(False)) > 1:
            name = factor.variable.name
            raise ValueError(
                f"{name} must be one column of numbers here; for a category, use ({name} == 'level')"
            )
    columns = np.concatenate([np.empty((0, len(problem.y))), *encoded.values()])
    return problem, design, np.ascontiguousarray(columns.T)


def checked_limits(parameters: Parameters, bounds: Any, fixed: Mapping[str, Any]) -> np.ndarray:
    limits = parameters.limits(bounds)
    for name, value in fixed.items():
        limits[:, parameters.positions(name)] = np.ravel(value)
    return limits


def _listed(starts: Any) -> list[Any]:
    if isinstance(starts, Mapping | pd.DataFrame):
        return pd.DataFrame(starts).to_dict("records")
    return [] if starts is None or np.isscalar(starts) else list(starts)


def _with_thresholds(
    search: Search, start: np.ndarray, limits: np.ndarray, columns: Mapping[int, int], trim: float, seed: int
) -> tuple[Found, dict[int, Threshold]]:
    """Where the mean only bends, the threshold is an ordinary parameter that the profile brings close."""
    if not 0 <= trim < 0.5:
        raise ValueError(f"trim must be at least 0 and below 0.5; got {trim}")
    theta, profiles = search.over_thresholds(start, limits, columns, trim)
    size, steps = np.ptp(search.y), {}
    for k, column in columns.items():
        if np.abs(jumps := search.jumps(theta, k, column)).max() > 1e-8 * size:
            steps[k] = Threshold(
                profiles[k], search.X[:, column], jumps, search.holds_until_next(theta, k, column)
            )
    held = np.isin(np.arange(len(theta)), list(steps))
    return search.persist(theta[None], np.where(held, theta, limits), seed), steps


def nls(
    model: str | Callable[[Any, Any], Any],
    data: Any,
    start: Any = None,
    *,
    outcome: str | None = None,
    starts: Any = None,
    bounds: Any = None,
    fixed: Mapping[str, Any] | None = None,
    thresholds: Mapping[str, str] | None = None,
    trim: float = 0.05,
    weights: Any = None,
    freq_weights: Any = None,
    vcov: str | None = None,
    cluster: Any = None,
    lags: int | None = None,
    time: Any = None,
    unit: Any = None,
    seed: int = 0,
    max_iterations: int = MAX_ITERATIONS,
) -> NonlinearFit:
    """Minimise `sum w (y - m(b, x))^2`. Weights and covariances are as for `ols`.

    Args:
        model: A formula such as `"y ~ b1 + b2 * x^b3"`; one of `"y ~ power(x)"`, `"y ~ exponential(x)"` and
            `"y ~ logistic(x)"`, which need no start; or a `jax.numpy` function `model(params, columns)`.
        data: A frame.
        start: A dict of the parameters' first values. For a function, any pytree.
        outcome: For a function: the column to explain, or an expression such as `"log(y)"`.
        starts: More starts, fitted as one batch: a list, a frame with a row for each, or how many to scatter.
        bounds: A dict from parameter to `(low, high)`, with `None` for no limit.
        fixed: A dict from parameter to the value at which it stays.
        thresholds: For a function: a dict from each parameter in an indicator to the column that it splits.
        trim: The share of rows in each tail where a threshold without bounds is not looked for.
        seed: For scattered starts.
        max_iterations: The most steps from each start.

    >>> fit = nls("y ~ a * exp(-k * x)", {"x": [0, 1, 2, 3], "y": [8, 4, 2, 1]}, start={"k": 1, "a": 1})
    >>> fit.coef.round(6).to_dict()
    {'k': 0.693147, 'a': 8.0}
    """
    frame, fixed = Frame(data), fixed or {}
    if isinstance(model, str) and starts is None and isinstance(start, list | pd.DataFrame):
        start, starts = None, start
    listed = _listed(starts)
    if start is None and listed:
        start, *listed = listed
    equation, parameters, curve = read_model(model, frame, start, fixed, outcome, thresholds)
    options = VcovOptions(vcov, cluster, lags, Timeline(time, unit))
    problem, design, X = nonlinear_problem(equation, frame, weights, freq_weights, options)
    sample, limits = problem.sample, checked_limits(parameters, bounds, fixed)
    refuse_too_few_rows(sample, int((limits[0] < limits[1]).sum()), parameters.terms)

    points = (
        parameters.start[None]
        if curve is None
        else starts_for(curve, X[:, 0], problem.y, sample.weights, limits)
    )
    if np.isscalar(starts):
        points = np.vstack(
            [points, scattered(points[0], limits, checked_count("starts", starts, 1), seed)[1:]]
        )
    others = [parameters.flatten({**fixed, **other} if isinstance(model, str) else other) for other in listed]
    points = np.clip(np.vstack([points, *others]), *limits)

    function = OnVector(equation.function, parameters, equation.row_wise)
    search = Search(function, X, problem.y, sample, max_iterations)
    columns = {parameters.positions(name)[0]: column for name, column in equation.thresholds.items()}
    if columns := {k: column for k, column in columns.items() if limits[0, k] < limits[1, k]}:
        first = search.from_starts(points, limits).solution.coef if len(points) > 1 else points[0]
        found, steps = _with_thresholds(search, first, limits, columns, trim, seed)
    else:
        found, steps = search.persist(points, limits, seed), {}

    coef = np.asarray(found.solution.coef)
    fitted, jacobian = function.with_jacobian(coef, X)
    free = ~(coef == limits).any(0) & ~np.isin(np.arange(len(coef)), list(steps))
    resid = problem.y - fitted
    regression = regress(np.where(free, jacobian, 0), resid, sample.weights, sample.counts)[1]._replace(
        resid=resid
    )
    fit = NonlinearFit(
        problem,
        NonlinearMean(design, sample.columns, function),
        coef,
        fitted,
        bool(found.solution.converged),
        regression,
        options,
        options.apply(regression, sample),
        search,
        found,
        limits,
        steps,
    )
    if not fit.converged:
        warnings.warn(fit._fault(), ConvergenceWarning, stacklevel=2)
    return fit
