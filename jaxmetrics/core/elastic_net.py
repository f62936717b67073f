"""The LASSO and the elastic net."""

from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmetrics._arguments import namespace
from jaxmetrics._execution import in_transformation
from jaxmetrics._precision import full_precision
from jaxmetrics.core._data import Data, on_device
from jaxmetrics.core._fitting import Estimator, conclude, fit_batch
from jaxmetrics.core._moments import moments_by_part, pose_parts
from jaxmetrics.core._penalized import penalized_arguments, penalized_solution
from jaxmetrics.core._standardize import (
    Options,
    Outcome,
    Standardized,
    fits_gram,
    pose,
    standardize,
    standardize_in_place,
)
from jaxmetrics.core.solution import Solution
from jaxmetrics.solvers.penalized.path import solve_path

_HUGE = 2**24


def solve_elastic_net(
    design: Standardized, outcome: Outcome, data: tuple[Array, Array, Array] | None, options: Options
) -> Solution:
    found = solve_path(outcome.problem, outcome.lam, all_penalized=options.penalty_factor is None)
    return penalized_solution(*found, design, outcome, data, options)


def _fit(design: Standardized, X: Array, y: Array, weights: Array, options: Options) -> Solution:
    return solve_elastic_net(design, pose(design, X, y, options), (X, y, weights), options)


ELASTIC_NET = Estimator(standardize, _fit)


def _fit_all(X: Any, y: Any, weights: Any, given: Options) -> tuple[Solution, Data, Any]:
    data, options, invalid = penalized_arguments(X, y, weights, given)
    if data.batched or in_transformation():
        return fit_batch(ELASTIC_NET, on_device(data), options), data, invalid
    if fits_gram(*data.x.shape):
        design, outcome = pose_parts(moments_by_part(data), np.ones(1), options)
        return solve_elastic_net(design, outcome, None, options), data, invalid
    if namespace(data.x) is np and data.x.size >= _HUGE:
        # Nothing is differentiated here, so the scaled columns can take the place of our copy of X.
        X, y, weights = (jax.device_put(np.asarray(array, data.dtype), may_alias=False) for array in data[:3])
        design = standardize_in_place(X, weights, options)
        X = design.gram.Z
    else:
        X, y, weights = (array.astype(data.dtype) for array in on_device(data)[:3])
        design = standardize(X, weights, options)
    return solve_elastic_net(design, pose(design, X, y, options), None, options), data, invalid


@full_precision("X", "y")
def elastic_net(
    X: ArrayLike,
    y: ArrayLike,
    lam: ArrayLike,
    l1_ratio: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    penalty_factor: ArrayLike | None = None,
    intercept: bool = True,
    standardize: bool = True,
) -> Solution:
    """Minimise `sum w u^2 / (2 sum w) + lam sum f (l1_ratio |s b| + (1 - l1_ratio) (s b)^2 / 2)`.

    Here `u = y - intercept - X b`, `f` is a column's penalty factor and `s` its standard deviation.

    Args:
        X: `(n, p)`, with no column for the intercept. p may exceed n.
        y: `(n,)` or `(B, n)`.
        lam: A penalty or `(L,)` of them, in any order, zero or more.
        l1_ratio: From 0 (ridge) to 1 (LASSO).
        weights: `(n,)` or `(B, n)`, zero or more.
        penalty_factor: `(p,)`, used as given. Zero leaves a column unpenalised.
        intercept: Whether to fit an unpenalised constant.
        standardize: If false, `s = 1`. Either way `coef` is in the units of `X`.

    Returns:
        A `Solution` with exact zeros. Its `optimality` is the largest violation of the KKT conditions,
        relative to `lam`.

    >>> elastic_net([[-1], [1]], [-2, 2], lam=1.0, l1_ratio=0.5).coef.round(12)
    array([1.])
    """
    given = Options(lam, l1_ratio, penalty_factor, intercept, standardize)
    return conclude(*_fit_all(X, y, weights, given))


@full_precision("X", "y")
def lasso(
    X: ArrayLike,
    y: ArrayLike,
    lam: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    penalty_factor: ArrayLike | None = None,
    intercept: bool = True,
    standardize: bool = True,
) -> Solution:
    """Minimise `sum w u^2 / (2 sum w) + lam sum f |s b|`: `elastic_net` with `l1_ratio=1`.

    >>> lasso([[-1], [1]], [-2, 2], lam=[3.0, 0.5]).coef.round(12)
    array([[0. ],
           [1.5]])
    """
    given = Options(lam, 1.0, penalty_factor, intercept, standardize)
    return conclude(*_fit_all(X, y, weights, given))
