"""Nonlinear least squares."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxmetrics.estimators.contract import Estimator, Rows
from jaxmetrics.estimators.data import Data, screen
from jaxmetrics.estimators.functions.program import Program
from jaxmetrics.estimators.functions.tracing import trace_mean
from jaxmetrics.estimators.linearization import Linearization
from jaxmetrics.estimators.ols import linearized
from jaxmetrics.estimators.parameters import at_bounds, checked_bounds, checked_start, split_start
from jaxmetrics.estimators.shards import Shards
from jaxmetrics.estimators.solution import Solution, invalidate, status_of
from jaxmetrics.estimators.stopping import Stopping
from jaxmetrics.losses import sum_of_squares
from jaxmetrics.runtime import types
from jaxmetrics.runtime.arguments import namespace, nonzero_or_one, real_array, reject, shaped
from jaxmetrics.runtime.batching import chunk_size
from jaxmetrics.runtime.control_flow import choose
from jaxmetrics.runtime.execution import on_cpu
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.precision import working_dtype
from jaxmetrics.runtime.types import PyTree
from jaxmetrics.solvers import gauss_newton
from jaxmetrics.solvers.implicit import found, implicit_root, solve_scaled
from jaxmetrics.solvers.jacobians import Point, linearize_residuals, power_of_two
from jaxmetrics.solvers.least_squares import factorize
from jaxmetrics.solvers.status import Status

MAX_STEPS = 10_000
_BLOCK_ROWS, _LEAST_BLOCKS = 4096, 32
_FEW_PARAMETERS = 8
_INDEXING_ERRORS = (TypeError, IndexError, ValueError)

Traced = tuple[Program, list[Any]]


class TracedMean(NamedTuple):
    program: Program
    constants: list[Any]
    start: Any
    bounds: tuple[Any, Any] | None
    max_steps: Any
    tol: Any
    block: tuple[Program, list[Any]] | None
    """The mean on `_BLOCK_ROWS` rows, if it is to be evaluated that way."""
    shards: Shards | None = None
    """If the data is one device's share of the rows."""

    def over_devices(self, value: Any, reduce: Callable[[Any, Any], Any] = lax.psum) -> Any:
        return value if self.shards is None else reduce(value, self.shards.axes)


@jax.jit
def _fit(x: Any, y: Array, weights: Array, model: TracedMean) -> Solution:
    # A start of 1e-180 may be the parameter's scale or stand for zero. Halfway, squares are in range.
    start, from_vector = ravel_pytree(model.start)
    units = power_of_two(jnp.sqrt(jnp.abs(lax.stop_gradient(start))))
    start /= units
    bounds = model.bounds and (
        ravel_pytree(model.bounds[0])[0] / units,
        ravel_pytree(model.bounds[1])[0] / units,
    )

    def unravel(theta: Array) -> Any:
        return from_vector(theta * units)

    def residuals(
        theta: Array, constants: list[Any], x: Any, y: Array, weights: Array, program: Program = model.program
    ) -> Array:
        resid = y - program(constants, unravel(theta), x).astype(y.dtype)
        return jnp.where((weights == 0) & ~jnp.isfinite(resid), 0, resid)

    data = (model.constants, x, y, weights)
    fixed, fixed_start, fixed_bounds = lax.stop_gradient((data, start, bounds))
    # Measuring residuals against the outcome keeps their squares in range, whatever its unit.
    root_weights, outcome = jnp.sqrt(fixed[3]), fixed[2]
    unit = model.over_devices(jnp.abs(root_weights * outcome).max(), lax.pmax)
    scale = root_weights / nonzero_or_one(unit)

    def linearize_own_rows(theta: Array) -> Point:
        if model.block is None:
            return linearize_residuals(lambda theta: scale * residuals(theta, *fixed), theta)
        program, constants = lax.stop_gradient(model.block)

        def of_block(start: Array) -> Point:
            # The last block slides back to fit, so the rows that it repeats get no weight.
            first = jnp.minimum(start, len(y) - _BLOCK_ROWS)
            *rows, own = jax.tree.map(
                lambda a: lax.dynamic_slice_in_dim(a, first, _BLOCK_ROWS), (*fixed[1:], scale)
            )
            own *= first + jnp.arange(_BLOCK_ROWS) >= start
            return linearize_residuals(
                lambda t: own * residuals(t, constants, rows[0], rows[1], rows[2], program), theta
            )

        blocks = lax.map(of_block, jnp.arange(0, len(y), _BLOCK_ROWS))
        return jax.tree.map(lambda parts: parts.sum(0), blocks)

    def linearize(theta: Array) -> Point:
        return Point(theta, *model.over_devices(linearize_own_rows(theta)[1:]))

    data_size = model.over_devices(jnp.sum((scale * outcome) ** 2))
    eps = max(model.program.eps, float(jnp.finfo(y.dtype).eps))
    goal = gauss_newton.Goal(model.tol, data_size, eps, model.program.has_kinks)
    minimum = found(gauss_newton.minimize(linearize, fixed_start, fixed_bounds, goal, model.max_steps))

    # Selecting keeps the NaN derivatives of a failed fit out of inputs that its batch shares.
    data = choose(minimum.finite, data, fixed)

    def loss(theta: Array) -> Array:
        return sum_of_squares(residuals(theta, *data), data[3])

    # Forward mode also serves a mean with a `while_loop`, but costs a pass per parameter.
    gradient = (jax.jacfwd if len(start) <= _FEW_PARAMETERS else jax.grad)(loss)

    def stationarity(theta: Array) -> Array:
        if bounds is None:
            return gradient(theta)
        bound = jnp.where(minimum.theta <= bounds[0], *bounds)
        pinned = jnp.where(minimum.at_bound, bound, theta)
        return jnp.where(minimum.at_bound, theta - pinned, gradient(pinned))

    hessian = lax.stop_gradient(jax.jacfwd(stationarity)(minimum.theta))
    hessian += 2 * unit**2 * minimum.creases  # a minimum on a kink stays on it
    theta = implicit_root(stationarity, minimum.theta, lambda rhs: solve_scaled(hessian, rhs))

    optimal = minimum.optimality <= model.tol
    status = status_of(optimal, minimum.iterations >= model.max_steps)
    status = jnp.where(
        optimal & (minimum.singular & ~minimum.switched_off).any(), int(Status.NOT_IDENTIFIED), status
    )
    dropped = jax.tree.map(lambda leaf: leaf > 0, from_vector(minimum.singular.astype(y.dtype)))
    known = minimum.loss * nonzero_or_one(unit) ** 2  # so only a derivative evaluates the mean again
    total = implicit_root(lambda total: total - model.over_devices(loss(theta)), known, lambda rhs: rhs)
    solution = Solution(unravel(theta), None, total, minimum.optimality, minimum.iterations, status, dropped)
    return invalidate(solution, ~minimum.finite, Status.INVALID_START)


class Nls(Estimator):
    model: TracedMean

    def fit(self, design: None, rows: Rows) -> Solution:
        return _fit(*rows[:3], self.model)

    def held(self, coef: PyTree) -> types.Array:
        return at_bounds(coef, self.model.bounds)

    @jax.jit
    def linearize(self, design: None, coef: PyTree, rows: Rows) -> Linearization:
        model, theta = self.model, ravel_pytree(coef)[0]
        fitted, jacobian = model.program.with_jacobian(model.constants, coef, rows.x)
        used = rows.weights > 0
        jacobian = jnp.where(used[:, None] & ~self.held(coef)[None], jacobian, 0)
        return linearized(
            factorize(jacobian, rows.weights), theta, jacobian, jnp.where(used, fitted, 0), rows
        )

    def chunk(self, data: Data | Rows) -> int:
        p = sum(leaf.size for leaf in jax.tree.leaves(self.model.start))
        return chunk_size(data.y.shape[-1] * (1 + p), lapack_work=2 * p**3)


def _is_number_list(node: Any) -> bool:
    return isinstance(node, list) and bool(node) and all(np.isscalar(item) for item in node)


def trace_on(trace_with: Callable[[PyTree], Traced], data: Data) -> tuple[Data, Program, list[Any]]:
    """Trace with whole numbers in `x` as floats, which cannot overflow, unless they serve as indices."""
    leaves, structure = jax.tree.flatten(data.x)
    whole = [k for k, leaf in enumerate(leaves) if jnp.issubdtype(leaf.dtype, jnp.integer)]

    def trace(indices: list[int]) -> tuple[Data, Program, list[Any]]:
        cast = [a if k in indices or a.dtype == bool else a.astype(data.dtype) for k, a in enumerate(leaves)]
        x = jax.tree.unflatten(structure, cast)
        return data._replace(x=x), *trace_with(x)

    with contextlib.suppress(*_INDEXING_ERRORS):
        return trace([])
    traced, indices = trace(whole), whole
    for k in whole:
        with contextlib.suppress(*_INDEXING_ERRORS):
            fewer = [index for index in indices if index != k]
            traced, indices = trace(fewer), fewer
    return traced


def checked_data(x: Any, y: Any, weights: Any) -> Data:
    y = shaped("y", y, ("n",), ("B", "n"))
    x = jax.tree.map(lambda leaf: real_array("x", leaf), x, is_leaf=_is_number_list)
    return screen("x", x, y, weights, working_dtype(y, *jax.tree.leaves(x)), infinite_x=True)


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
    return _fit(x, y, weights, model._replace(shards=shards))


def refuse_invalid_start(solution: Solution, x: PyTree, what: str = "mean or its Jacobian") -> None:
    def message() -> str:
        has_infinity = any(np.isinf(leaf).any() for leaf in jax.tree.leaves(x))
        other_way = ", or leave out the rows where x is infinite" if has_infinity else ""
        return f"{what} is NaN or infinite at start; choose a start at which both are finite{other_way}"

    reject((namespace().asarray(solution.status) == int(Status.INVALID_START)).all(), message)
