"""Nonlinear least squares."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmetrics.estimators.contract import Estimator, Rows
from jaxmetrics.estimators.data import Data
from jaxmetrics.estimators.functions.inputs import checked_data, trace_on
from jaxmetrics.estimators.functions.program import Program, Traced, values_and_jacobian
from jaxmetrics.estimators.functions.tracing import trace_mean
from jaxmetrics.estimators.linearization import Linearization
from jaxmetrics.estimators.ols import linearized
from jaxmetrics.estimators.parameters import (
    at_bounds,
    checked_bounds,
    checked_start,
    flattened,
    shaped_like,
    split_start,
)
from jaxmetrics.estimators.shards import Shards
from jaxmetrics.estimators.solution import Solution, invalidate, status_of
from jaxmetrics.estimators.stopping import Stopping
from jaxmetrics.losses import sum_of_squares
from jaxmetrics.runtime import types
from jaxmetrics.runtime.arguments import namespace, nonzero_or_one
from jaxmetrics.runtime.arrays import xp
from jaxmetrics.runtime.backend import (
    dispatched,
    in_numpy,
)
from jaxmetrics.runtime.batching import chunk_size, chunked
from jaxmetrics.runtime.control_flow import choose, compiled_off_host
from jaxmetrics.runtime.execution import on_cpu
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.types import PyTree
from jaxmetrics.solvers import gauss_newton
from jaxmetrics.solvers.implicit import constant, found, implicit_root, solve_scaled
from jaxmetrics.solvers.jacobians import Point, linearize_residuals, power_of_two
from jaxmetrics.solvers.least_squares import factorize
from jaxmetrics.solvers.status import Status

MAX_STEPS = 10_000
_BLOCK_ROWS, _LEAST_BLOCKS = 4096, 32
_FEW_PARAMETERS = 8


class TracedMean(NamedTuple):
    program: Program
    constants: list[Any]
    start: Any
    bounds: tuple[Any, Any] | None
    max_steps: Any
    tol: Any
    block: Traced | None
    """The mean on `_BLOCK_ROWS` rows, if it is to be evaluated that way."""
    shards: Shards | None = None
    """If the data is one device's share of the rows."""

    def over_devices(self, value: Any, reduce: Callable[[Any, Any], Any] = lax.psum) -> Any:
        return value if self.shards is None else reduce(value, self.shards.axes)


class _Scaled(NamedTuple):
    """A fit whose parameters are one vector `theta`, in `units`."""

    model: TracedMean
    rows: Rows
    units: Array

    @property
    def bounds(self) -> gauss_newton.Limits:
        limits = self.model.bounds
        return limits and (
            xp.divide(flattened(limits[0]), self.units),
            xp.divide(flattened(limits[1]), self.units),
        )

    def params(self, theta: Array) -> PyTree:
        return shaped_like(self.model.start, theta * self.units)

    def residuals(self, theta: Array) -> Array:
        x, y, weights = self.rows[:3]
        resid = y - self.model.program(self.model.constants, self.params(theta), x).astype(y.dtype)
        return jnp.where((weights == 0) & ~jnp.isfinite(resid), 0, resid)

    def _in_numpy(self, theta: Array, scale: Array) -> Point:
        fitted, jacobian = jax.device_get(
            values_and_jacobian(*self.model[:2], self.params(theta), self.rows.x)
        )
        table = np.vstack([jacobian.T * self.units[:, None], self.rows.y - fitted]) * scale
        table[:, scale == 0] = 0
        moments = table @ table.T
        return Point(theta, moments[-1, -1], moments[-1, :-1], moments[:-1, :-1])

    def _in_blocks(self, theta: Array, scale: Array, block: Traced) -> Point:
        model, n = self.model._replace(program=block[0], constants=block[1]), len(scale)

        def of_block(start: Array) -> Point:
            # The last block slides back to fit, so the rows that it repeats get no weight.
            first = jnp.minimum(start, n - _BLOCK_ROWS)
            rows, own = jax.tree.map(
                lambda a: lax.dynamic_slice_in_dim(a, first, _BLOCK_ROWS), (self.rows, scale)
            )
            own *= first + jnp.arange(_BLOCK_ROWS) >= start
            return linearize_residuals(
                lambda theta: own * _Scaled(model, rows, self.units).residuals(theta), theta
            )

        return jax.tree.map(lambda parts: parts.sum(0), lax.map(of_block, jnp.arange(0, n, _BLOCK_ROWS)))

    def point(self, theta: Array, scale: Array) -> Point:
        """Of the residuals times `scale`."""
        if in_numpy():
            return self._in_numpy(theta, scale)
        if self.model.block is None:
            own = linearize_residuals(lambda theta: scale * self.residuals(theta), theta)
        else:
            own = self._in_blocks(theta, scale, self.model.block)
        return Point(theta, *self.model.over_devices(own[1:]))

    def with_derivative(self, minimum: gauss_newton.Minimum, unit: Array) -> tuple[Array, Array]:
        """`theta` and the loss. Only a derivative evaluates the mean again."""
        bounds = self.bounds

        def loss(theta: Array) -> Array:
            return sum_of_squares(self.residuals(theta), self.rows.weights)

        # Forward mode also serves a mean with a `while_loop`, but costs a pass per parameter.
        gradient = (jax.jacfwd if len(self.units) <= _FEW_PARAMETERS else jax.grad)(loss)

        def stationarity(theta: Array) -> Array:
            if bounds is None:
                return gradient(theta)
            bound = jnp.where(minimum.theta <= bounds[0], *bounds)
            pinned = jnp.where(minimum.at_bound, bound, theta)
            return jnp.where(minimum.at_bound, theta - pinned, gradient(pinned))

        hessian = lax.stop_gradient(jax.jacfwd(stationarity)(minimum.theta))
        hessian += 2 * unit**2 * minimum.creases  # a minimum on a kink stays on it
        theta = implicit_root(stationarity, minimum.theta, lambda rhs: solve_scaled(hessian, rhs))
        total = self.model.over_devices(loss(theta))
        return theta, implicit_root(lambda known: known - total, minimum.loss * unit**2, lambda rhs: rhs)


@dispatched
def _fit(rows: Rows, model: TracedMean) -> Solution:
    # A start of 1e-180 may be the parameter's scale or stand for zero. Halfway, squares are in range.
    start = xp.asarray(constant(flattened(model.start)))
    live = _Scaled(model, rows, power_of_two(xp.sqrt(xp.abs(start))))
    fixed = constant(live)
    # Measuring residuals against the outcome keeps their squares in range, whatever its unit.
    root_weights, outcome = xp.sqrt(fixed.rows.weights), fixed.rows.y
    unit = nonzero_or_one(model.over_devices(xp.abs(root_weights * outcome).max(), lax.pmax))
    scale = root_weights / unit
    data_size = model.over_devices(xp.sum((scale * outcome) ** 2))
    eps = max(model.program.eps, float(np.finfo(outcome.dtype).eps))

    def search(fixed: _Scaled, start: Array, scale: Array, data_size: Array) -> gauss_newton.Minimum:
        goal = gauss_newton.Goal(fixed.model.tol, data_size, eps, model.program.has_kinks)
        point = functools.partial(fixed.point, scale=scale)
        return gauss_newton.minimize(point, start / fixed.units, fixed.bounds, goal, fixed.model.max_steps)

    minimum = found(chunked(search, Nls(model).chunk(rows))(fixed, start, scale, data_size))

    theta, loss = minimum.theta, minimum.loss * unit**2
    if not in_numpy():
        # Selecting keeps the NaN derivatives of a failed fit out of inputs that its batch shares.
        theta, loss = choose(minimum.finite, live, fixed).with_derivative(minimum, unit)
    optimal = minimum.optimality <= model.tol
    status = status_of(optimal, minimum.iterations >= model.max_steps)
    status = xp.where(
        optimal & (minimum.singular & ~minimum.switched_off).any(), int(Status.NOT_IDENTIFIED), status
    )
    dropped = shaped_like(model.start, minimum.singular)
    solution = Solution(
        live.params(theta), None, loss, minimum.optimality, minimum.iterations, status, dropped
    )
    return invalidate(solution, ~minimum.finite, Status.INVALID_START)


class Nls(Estimator):
    model: TracedMean

    compilation = 1.0

    def fit(self, design: None, rows: Rows) -> Solution:
        return _fit(rows, self.model)

    def held(self, coef: PyTree) -> types.Array:
        return at_bounds(coef, self.model.bounds)

    @compiled_off_host
    def linearize(self, design: None, coef: PyTree, rows: Rows) -> Linearization:
        own, used = namespace(rows.y), rows.weights > 0
        fitted, jacobian = map(own.asarray, values_and_jacobian(*self.model[:2], coef, rows.x))
        jacobian = own.where(used[:, None] & ~self.held(coef)[None], jacobian, 0)
        return linearized(
            factorize(jacobian, rows.weights), flattened(coef), jacobian, own.where(used, fitted, 0), rows
        )

    def _size(self, data: Data | Rows) -> tuple[int, int]:
        return data.y.shape[-1], sum(leaf.size for leaf in jax.tree.leaves(self.model.start))

    def numpy_seconds(self, data: Data) -> float:
        n, p = self._size(data)
        return 8e-3 + 6e-8 * n * (1 + p)

    def chunk(self, data: Data | Rows) -> int:
        n, p = self._size(data)
        return chunk_size(n * (1 + p), lapack_work=2 * p**3)


def trace_model(
    mean: Any, start: Any, x: Any, y: Any, weights: Any, bounds: Any, stopping: Stopping, row_wise: bool
) -> tuple[Data, TracedMean, Any]:
    """The data, the model, and whether an option is invalid."""
    data, (start, join) = checked_data(x, y, weights), split_start(start)
    start, bad_start = checked_start(start, data.dtype)
    limits, bad_bounds = checked_bounds(bounds, start)
    tol, steps, bad_stopping = stopping.checked(gauss_newton.tolerance(data.dtype), MAX_STEPS, data.dtype)
    data, program, constants = trace_on(lambda x: trace_mean(mean, join, start, x, data.y.shape), data)
    block, n = None, data.y.shape[-1]
    if row_wise and any(leaf.shape[:1] != (n,) for leaf in jax.tree.leaves(data.x)):
        raise InputError(f"with row_wise, every array in x must have the {n} rows on its first axis")
    if row_wise and on_cpu() and n >= _LEAST_BLOCKS * _BLOCK_ROWS:
        rows = jax.tree.map(lambda leaf: leaf[:_BLOCK_ROWS], data.x)
        block = trace_mean(mean, join, start, rows, (_BLOCK_ROWS,))
    return (
        data,
        TracedMean(program, constants, start, limits, steps, tol, block),
        bad_start | bad_bounds | bad_stopping,
    )


def fit_share(shards: Shards, data: Any, shared: tuple[TracedMean, Any]) -> Solution:
    (x, y, weights), (model, one_row) = data, shared
    x = jax.tree.map(lambda leaf, like: leaf.astype(like.dtype), x, one_row)
    return _fit(Rows(x, y, weights), model._replace(shards=shards))
