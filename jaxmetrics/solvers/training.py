"""Least squares with weight decay and early stopping, by Gauss-Newton steps or by epochs of optax."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxmetrics.runtime.control_flow import choose
from jaxmetrics.runtime.execution import on_cpu
from jaxmetrics.solvers import gauss_newton
from jaxmetrics.solvers.jacobians import Point

_NOTICEABLE = 1e-3
_BLOCK_ROWS = 512
_LEAST_UPDATES = 100
_CURVATURE_ROWS_PER_PARAMETER = 4

Predict = Callable[[Array, Any], Array]
"""`(theta, row) -> number`."""


class Examples(NamedTuple):
    """Every leaf has a row per observation, and the weights add up to one."""

    x: Any
    y: Array
    weights: Array


class Method(NamedTuple):
    """One way to step. Each returns its state, `theta`, whether that moved, and whether it is at an end."""

    begin: Callable[[Array, Array], Any]
    step: Callable[[Any, Array], tuple[Any, Array, Array, Array]]
    """It is also given the steps since the monitored error last fell."""


def mean_square(predict: Predict, theta: Array, rows: Examples) -> Array:
    return rows.weights @ (rows.y - jax.vmap(predict, (None, 0))(theta, rows.x)) ** 2


def _in_blocks(rows: Examples, order: Any, most: int) -> Examples:
    """The rows in `order`, in equal blocks along a new axis. Rows repeated to fill them have no weight."""
    n = len(order)
    count = -(-n // most)
    places = jnp.arange(count * -(-n // count)).reshape(count, -1)
    blocks = jax.tree.map(lambda leaf: leaf[jnp.asarray(order)[places % n]], rows)
    return blocks._replace(weights=blocks.weights * (places < n))


def by_gauss_newton(predict: Predict, rows: Examples, decay: Array) -> Method:
    """The loss and its gradient are exact. The curvature, which costs far more, comes from some of the rows.

    A gradient per row gives their Jacobian for the price of one pass, however many parameters there are.
    """
    n = len(rows.y)
    count = min(n, max(_CURVATURE_ROWS_PER_PARAMETER * len(decay), _BLOCK_ROWS))
    blocks = _in_blocks(rows, np.random.default_rng(0).permutation(n)[:count], _BLOCK_ROWS if on_cpu() else n)
    blocks = blocks._replace(weights=blocks.weights / jnp.maximum(blocks.weights.sum(), count / n / 4))

    def linearize(theta: Array) -> Point:
        def add(curvature: Array, block: Examples) -> tuple[Array, None]:
            jacobian = (
                jax.vmap(jax.grad(predict), (None, 0))(theta, block.x) * jnp.sqrt(block.weights)[:, None]
            )
            return curvature + jacobian.T @ jacobian, None

        loss, gradient = jax.value_and_grad(lambda t: mean_square(predict, t, rows) + decay @ t**2)(theta)
        return Point(theta, loss, -gradient / 2, lax.scan(add, jnp.diag(decay), blocks)[0])

    def stepper(theta: Array) -> gauss_newton.Stepper:
        goal = gauss_newton.Goal(
            gauss_newton.tolerance(theta.dtype), rows.weights @ rows.y**2, float(jnp.finfo(theta.dtype).eps)
        )
        return gauss_newton.stepper(linearize, theta, None, goal, alike=True)

    def step(state: gauss_newton.State, idle: Array) -> tuple[Any, Array, Array, Array]:
        _, iterate, unfinished = stepper(state.point.theta)
        new = iterate(state)
        return new, new.point.theta, new.rejections == 0, ~unfinished(new)

    return Method(lambda theta, key: stepper(theta).before, step)


def by_minibatches(
    predict: Predict, rows: Examples, decay: Array, optimizer: Any, unravel: Any, batch_size: int
) -> Method:
    """Without an `optimizer` it is Adam, whose rate halves whenever progress stalls."""
    import optax

    solver = optax.with_extra_args_support(optimizer or optax.adam(1e-2))

    # A small sample is passed over several times, since patience in very short epochs would soon run out.
    n = len(rows.y)
    passes = -(-_LEAST_UPDATES // -(-n // batch_size))

    def flat(tree: Any) -> Array:
        return ravel_pytree(tree)[0]

    def begin(theta: Array, key: Array) -> tuple[Any, Any, Array, Array]:
        params = unravel(theta)
        paired = optax.LookaheadParams.init_synced(params)
        states = jax.tree.leaves(
            jax.eval_shape(solver.init, paired), lambda s: isinstance(s, optax.LookaheadState)
        )
        params = paired if any(isinstance(state, optax.LookaheadState) for state in states) else params
        return params, solver.init(params), key, jnp.ones((), theta.dtype)

    def copy(params: Any, name: str) -> Any:
        """`optax.lookahead` steps a fast copy of the parameters, and its result is a slow one."""
        return getattr(params, name) if isinstance(params, optax.LookaheadParams) else params

    def epoch(state: tuple[Any, Any, Array, Array], idle: Array) -> tuple[Any, Array, Array, Array]:
        params, memory, key, pace = state
        key, shuffle = jax.random.split(key)
        orders = jax.vmap(lambda key: jax.random.permutation(key, n))(jax.random.split(shuffle, passes))
        batches = _in_blocks(rows, orders.ravel(), min(batch_size, n))
        pace = jnp.where((optimizer is None) & (idle % 2 == 0) & (idle > 0), pace / 2, pace)

        def update(carry: tuple[Any, Any], batch: Examples) -> tuple[tuple[Any, Any], None]:
            def loss(params: Any) -> Array:
                theta = flat(params)
                return len(batches.y) / passes * mean_square(predict, theta, batch) + decay @ theta**2

            params, memory = carry
            value, gradient = jax.value_and_grad(loss)(copy(params, "fast"))
            steps, memory = solver.update(gradient, memory, params, value=value, grad=gradient, value_fn=loss)
            return (jax.tree.map(lambda leaf, step: leaf + pace * step, params, steps), memory), None

        params, memory = lax.scan(update, (params, memory), batches)[0]
        theta = flat(copy(params, "slow"))
        return (params, memory, key, pace), theta, jnp.array(True), ~jnp.isfinite(theta).all()

    return Method(begin, epoch)


class Run(NamedTuple):
    """Training so far. `theta` had the least monitored `error`."""

    state: Any
    theta: Array
    error: Array
    milestone: Array
    idle: Array
    steps: Array
    ended: Array


def begin(method: Method, monitor: Callable[[Array], Array], theta: Array, key: Array) -> Run:
    error, zero = monitor(theta), jnp.int32(0)
    return Run(method.begin(theta, key), theta, error, error, zero, zero, ~jnp.isfinite(error))


def unfinished(run: Run, patience: Any, limit: Any) -> Any:
    return ~run.ended & (run.idle < patience) & (run.steps < limit)


def advance(
    method: Method, monitor: Callable[[Array], Array], run: Run, patience: Array, limit: Array
) -> Run:
    def step(run: Run) -> Run:
        state, theta, moved, ended = method.step(run.state, run.idle)
        error = monitor(theta)
        progress = error < (1 - _NOTICEABLE) * run.milestone
        milestone, idle = choose(progress, (error, jnp.int32(0)), (run.milestone, run.idle + moved))
        best = choose(error <= run.error, (theta, error), (run.theta, run.error))
        return Run(state, *best, milestone, idle, run.steps + 1, ended)

    return lax.while_loop(lambda run: unfinished(run, patience, limit), step, run)
