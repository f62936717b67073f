"""The LASSO and the elastic net."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxmetrics.estimators.contract import Estimator, Rows
from jaxmetrics.estimators.data import Data, on_device
from jaxmetrics.estimators.fitting import fit_batch
from jaxmetrics.estimators.penalized.moments import moments_by_part, standardize_parts
from jaxmetrics.estimators.penalized.solution import job_shape, penalized_arguments, penalized_solution
from jaxmetrics.estimators.penalized.standardize import (
    Options,
    Outcome,
    Standardized,
    fits_gram,
    standardize,
    standardize_in_place,
    standardize_outcome,
)
from jaxmetrics.estimators.solution import Solution
from jaxmetrics.runtime import types
from jaxmetrics.runtime.arguments import namespace
from jaxmetrics.runtime.arrays import xp
from jaxmetrics.runtime.backend import (
    dispatch,
    in_numpy,
)
from jaxmetrics.runtime.execution import in_transformation
from jaxmetrics.solvers.penalized.path import solve_path

_HUGE = 2**24


def solve_elastic_net(
    design: Standardized, outcome: Outcome, data: tuple[Array, Array, Array] | None, options: Options
) -> Solution:
    found = solve_path(outcome.problem, outcome.lam, all_penalized=options.penalty_factor is None)
    return penalized_solution(*found, design, outcome, data, options)


def path_seconds(shape: tuple[int, ...], penalties: int) -> float:
    """What NumPy takes beyond the compiled search."""
    return (penalties + 3) * (1.5e-4 + 3e-5 * shape[1] ** 0.5)


class ElasticNet(Estimator):
    options: Options

    pads_rows, compilation = True, 2.5

    def numpy_seconds(self, data: Data) -> float:
        return path_seconds(data.x.shape, self.options.lam.size)

    def prepare(self, x: Array, weights: types.Array) -> Standardized:
        return standardize(x, weights, self.options)

    def fit(self, design: Standardized, rows: Rows) -> Solution:
        X, y, weights = map(xp.asarray, rows[:3])
        return solve_elastic_net(
            design, standardize_outcome(design, X, y, self.options), (X, y, weights), self.options
        )


def fit_all(X: Any, y: Any, weights: Any, given: Options) -> tuple[Solution, Data, Any]:
    data, options, invalid = penalized_arguments(X, y, weights, given)
    if data.batched or in_transformation():
        return fit_batch(ElasticNet(options), data), data, invalid
    with dispatch(
        ("path", job_shape(data), options.lam.shape),
        path_seconds(data.x.shape, options.lam.size),
        ElasticNet.compilation,
    ):
        return _fit_one(data, options), data, invalid


def _fit_one(data: Data, options: Options) -> Solution:
    if fits_gram(*data.x.shape):
        design, outcome = standardize_parts(moments_by_part(data), np.ones(1), options)
        return solve_elastic_net(design, outcome, None, options)
    if not in_numpy() and namespace(data.x) is np and data.x.size >= _HUGE:
        # Nothing is differentiated here, so the scaled columns can take the place of our copy of X.
        X, y, weights = (jax.device_put(np.asarray(array, data.dtype), may_alias=False) for array in data[:3])
        design = standardize_in_place(X, weights, options)
        X = design.gram.Z
    else:
        X, y, weights = (xp.asarray(array, data.dtype) for array in on_device(data)[:3])
        design = standardize(X, weights, options)
    return solve_elastic_net(design, standardize_outcome(design, X, y, options), None, options)
