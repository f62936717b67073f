"""Nonlinear least squares from a formula or a function."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict, Unpack, overload

import jax
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxmetrics.data.formulas.frames import Frame
from jaxmetrics.data.formulas.snapshots import copying_options
from jaxmetrics.data.lags import declare_time
from jaxmetrics.data.types import Column, DataLike, Keywords, SomeColumns
from jaxmetrics.data.vcov import VcovOptions
from jaxmetrics.estimators.stopping import Stopping
from jaxmetrics.models.methods.fitting import fit_formula
from jaxmetrics.models.methods.grouped import Grouped
from jaxmetrics.models.nonlinear.curves import Curve
from jaxmetrics.models.nonlinear.equation import Equation, from_formula, ready_made
from jaxmetrics.models.nonlinear.fit import NonlinearFit
from jaxmetrics.models.nonlinear.mean import OnVector
from jaxmetrics.models.nonlinear.mean_function import from_function
from jaxmetrics.models.nonlinear.method import Nonlinear
from jaxmetrics.models.nonlinear.parameters import Bounds, Parameters
from jaxmetrics.runtime.arguments import checked_count
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.precision import own_settings
from jaxmetrics.runtime.types import PyTree

_TRIM = 0.05

MeanFunction = Callable[[PyTree, Mapping[str, jax.Array]], jax.Array]


class CurveKeywords(TypedDict, total=False):
    outcome: str | None
    starts: int | Sequence[PyTree] | Mapping[str, ArrayLike] | pd.DataFrame | None
    bounds: Bounds | tuple[PyTree, PyTree] | None
    fixed: Mapping[str, ArrayLike] | None
    tol: float | None
    max_steps: int | None


class NlsKeywords(CurveKeywords, Keywords, total=False):
    thresholds: Mapping[str, str] | None
    trim: float
    seed: int
    max_iterations: int | None


def _read_model(
    model: Any,
    frame: Frame,
    start: Any,
    fixed: Mapping[str, Any],
    outcome: str | None,
    thresholds: Any,
    by: Any,
) -> tuple[Equation, Parameters, Curve | None]:
    """The curve is given back only if it is to find the starts."""
    if callable(model):
        if outcome is None or start is None:
            raise InputError('a function needs outcome="column" and a start')
        parameters = Parameters(start)
        with own_settings():
            return from_function(model, frame, outcome, parameters, thresholds or {}, by), parameters, None
    if outcome is not None or thresholds is not None:
        raise InputError("outcome and thresholds are for a function; a formula shows them itself")
    curve = ready_made(model, frame.names) if start is None else None
    if curve:
        start = dict.fromkeys(curve[0].names, 1.0)
    if not isinstance(start, Mapping | pd.Series):
        raise InputError('start must give each parameter a value, as in start={"a": 1, "b": 0}')
    start = dict(start) | {name: value for name, value in fixed.items() if name not in start}
    return from_formula(model, frame, list(start)), Parameters(start), curve[0] if curve else None


def _listed(starts: Any) -> list[Any]:
    if isinstance(starts, Mapping | pd.DataFrame):
        return pd.DataFrame(starts).to_dict("records")
    return [] if starts is None or np.isscalar(starts) else list(starts)


def nonlinear_method(
    model: Any,
    frame: Frame,
    options: VcovOptions,
    by: SomeColumns | None,
    start: PyTree,
    outcome: str | None = None,
    starts: int | Sequence[PyTree] | Mapping[str, ArrayLike] | pd.DataFrame | None = None,
    bounds: Bounds | tuple[PyTree, PyTree] | None = None,
    fixed: Mapping[str, Any] | None = None,
    thresholds: Mapping[str, str] | None = None,
    trim: float = _TRIM,
    seed: int = 0,
    tol: float | None = None,
    max_steps: int | None = None,
) -> Nonlinear:
    if not 0 <= trim < 0.5:
        raise InputError(f"trim must be at least 0 and below 0.5; got {trim}")
    if isinstance(model, str) and starts is None and isinstance(start, list | pd.DataFrame):
        start, starts = None, start
    listed, fixed = _listed(starts), fixed or {}
    if start is None and listed:
        start, *listed = listed
    equation, parameters, curve = _read_model(model, frame, start, fixed, outcome, thresholds, by)
    limits = parameters.limits(bounds)
    for name, value in fixed.items():
        limits[:, parameters.positions(name)] = np.ravel(value)
    function = OnVector(equation.function, parameters, equation.row_wise).judged(len(equation.parsed.terms))
    return Nonlinear(
        equation.text,
        options,
        equation,
        function,
        curve,
        checked_count("starts", starts, 1) if np.isscalar(starts) else 1,
        [parameters.flatten({**fixed, **other} if isinstance(model, str) else other) for other in listed],
        limits,
        trim,
        seed,
        max_steps,
        tol,
        not function.row_wise,
    )


@overload
def nls(
    model: str | MeanFunction,
    data: DataLike,
    start: PyTree = None,
    *,
    by: None = None,
    **options: Unpack[NlsKeywords],
) -> NonlinearFit: ...
@overload
def nls(
    model: str | MeanFunction,
    data: DataLike,
    start: PyTree = None,
    *,
    by: SomeColumns,
    **options: Unpack[NlsKeywords],
) -> Grouped: ...
@copying_options
def nls(
    model: str | MeanFunction,
    data: DataLike,
    start: PyTree = None,
    *,
    outcome: str | None = None,
    starts: int | Sequence[PyTree] | Mapping[str, ArrayLike] | pd.DataFrame | None = None,
    bounds: Bounds | tuple[PyTree, PyTree] | None = None,
    fixed: Mapping[str, Any] | None = None,
    thresholds: Mapping[str, str] | None = None,
    trim: float = _TRIM,
    weights: Column | None = None,
    freq_weights: Column | None = None,
    vcov: str | None = None,
    cluster: SomeColumns | None = None,
    lags: int | None = None,
    time: Column | None = None,
    unit: Column | None = None,
    by: SomeColumns | None = None,
    seed: int = 0,
    tol: float | None = None,
    max_steps: int | None = None,
    max_iterations: int | None = None,
    progress: bool = True,
) -> NonlinearFit | Grouped:
    """Minimise `sum w (y - m(b, x))^2`. Weights, covariances, time, `by` and `progress` are as for `ols`.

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
        tol: The share of the residuals' length that the Jacobian may still explain. By default 1.5e-8.
        max_steps, max_iterations: Two names for the most steps from each start. By default 10,000.

    Returns:
        A `NonlinearFit`, or with `by` or several outcomes a `Grouped`.

    >>> fit = nls("y ~ a * exp(-k * x)", {"x": [0, 1, 2, 3], "y": [8, 4, 2, 1]}, start={"k": 1, "a": 1})
    >>> fit.coef.round(6).to_dict()
    {'k': 0.693147, 'a': 8.0}
    """
    frame = Frame(data)
    options = VcovOptions(vcov, cluster, lags, declare_time(frame, time, unit, by))
    stopping = Stopping.of(tol, max_steps, max_iterations)
    method = nonlinear_method(
        model, frame, options, by, start, outcome, starts, bounds, fixed, thresholds, trim, seed, *stopping
    )
    return fit_formula(method, data, frame, weights, freq_weights, by, progress)
