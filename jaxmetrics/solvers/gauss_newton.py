"""Damped Gauss-Newton (Levenberg-Marquardt) for `min |residuals(theta)|^2` within bounds."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxmetrics.solvers.rank import negligible
from jaxmetrics.solvers.stages import choose

_INLINE_PARAMETERS = 8
_SUMMED_PARAMETERS = 6
_LONGEST_SUM = 4096
_FIRST_DAMPING = 0.1
_MAX_REJECTIONS = 16
_MAX_IDLE_STEPS = 300
_NOTICEABLE = 1e-5

Residuals = Callable[[Array], Array]
Bounds = tuple[Array, Array] | None


class Point(NamedTuple):
    """The Gauss-Newton model of the loss at `theta`."""

    theta: Array
    loss: Array
    descent: Array
    """`-J'r`."""
    curvature: Array
    """`J'J`."""


class State(NamedTuple):
    point: Point
    correction: Array
    """An estimate of the part of the Hessian that `J'J` leaves out."""
    damping: Array
    scale: Array
    rejections: Array
    step: Array
    optimality: Array
    iterations: Array
    milestone: Array
    """The loss when it last fell noticeably, and `idle` the steps since."""
    idle: Array


class Minimum(NamedTuple):
    theta: Array
    optimality: Array
    """The share of the residuals' length that the Jacobian's columns explain (the relative offset)."""
    iterations: Array
    at_bound: Array
    singular: Array
    """The parameters whose Jacobian columns are collinear to working precision."""
    finite: Array


def tolerance(dtype: jnp.dtype) -> float:
    return float(jnp.finfo(dtype).eps) ** 0.5


def _solve_positive(matrix: Array, rhs: Array) -> Array:
    """Solve for a matrix `rhs`. Tiny systems are eliminated inline, which spares a LAPACK call per fit."""
    p = len(matrix)
    if p > _INLINE_PARAMETERS:
        return cho_solve((lax.linalg.cholesky(matrix, symmetrize_input=False), True), rhs)

    def eliminate(k: Array, table: Array) -> Array:
        row = table[k][None, :] / table[k, k]
        return jnp.where(jnp.arange(p)[:, None] == k, row, table - table[:, k][:, None] * row)

    return lax.fori_loop(0, p, eliminate, jnp.hstack([matrix, rhs]))[:, p:]


def _products_in_one_pass(table: Array) -> Array:
    """`table @ table.T`, at which XLA is slow for a few long rows. Short running sums keep their digits."""
    count, n = table.shape
    if n > _LONGEST_SUM:
        blocks = jnp.pad(table, ((0, 0), (0, -n % _LONGEST_SUM))).reshape(count, -1, _LONGEST_SUM)
        return jax.vmap(_products_in_one_pass, 1)(blocks).sum(0)
    upper, places = np.triu_indices(count), np.zeros((count, count), int)
    places[upper] = places[upper[::-1]] = np.arange(len(upper[0]))
    products = [table[i] * table[j] for i, j in zip(*upper, strict=True)]
    zeros = [np.zeros((), table.dtype)] * len(products)
    sums = lax.reduce(products, zeros, lambda first, second: jax.tree.map(jnp.add, first, second), [0])
    return jnp.stack(sums)[places]


def flat_where_nan(jacobian: Array) -> Array:
    """Autodiff gives 0 * inf where a mean such as `(x / b) ** c` is flat at x = 0."""
    return jnp.where(jnp.isnan(jacobian), 0, jacobian)


def linearize_residuals(residuals: Residuals, theta: Array) -> Point:
    directions = jnp.eye(len(theta), dtype=theta.dtype)
    resid, jacobian = jax.vmap(lambda d: jax.jvp(residuals, (theta,), (d,)), out_axes=(None, 0))(directions)
    table = lax.optimization_barrier(jnp.vstack([flat_where_nan(jacobian), resid[None]]))
    moments = table @ table.T if len(theta) > _SUMMED_PARAMETERS else _products_in_one_pass(table)
    return Point(theta, moments[-1, -1], -moments[-1, :-1], moments[:-1, :-1])


def _is_finite(point: Point) -> Array:
    return jnp.isfinite(point.loss + jnp.trace(point.curvature))


def _at_bound(point: Point, bounds: Bounds) -> Array:
    if bounds is None:
        return jnp.zeros(len(point.theta), bool)
    lower, upper = bounds
    return ((point.theta <= lower) & (point.descent <= 0)) | ((point.theta >= upper) & (point.descent >= 0))


def _damped(point: Point, held: Array, damping: Array | float) -> Array:
    """`J'J + diag(damping)` on the free parameters, kept positive definite by a ridge at rounding level."""
    diagonal = jnp.diagonal(point.curvature)
    ridge = damping + 4 * len(held) * jnp.finfo(diagonal.dtype).eps * diagonal
    free_block = jnp.where(held[:, None] | held[None, :], 0, point.curvature)
    return free_block + jnp.diag(jnp.where(held | (ridge == 0), 1, ridge))


def _secant_update(correction: Array, old: Point, new: Point) -> Array:
    """The symmetric rank-one update that makes `J'J + correction` explain the last change in the gradient."""
    step = new.theta - old.theta
    miss = old.descent - new.descent - ((old.curvature + new.curvature) / 2 + correction) @ step
    return correction + jnp.outer(miss, miss) / (miss @ step + jnp.finfo(step.dtype).tiny)


class Stepper(NamedTuple):
    before: State
    iterate: Callable[[State], State]
    unfinished: Callable[[State], Array]


def stepper(
    linearize: Callable[[Array], Point], start: Array, bounds: Bounds, data_size: Array, alike: bool = False
) -> Stepper:
    """The iteration from `start`, which is finished when the relative offset is below `tolerance`.

    Args:
        linearize: The model of the loss at a point.
        start: The first point. It is moved inside `bounds`.
        bounds: Lower and upper limits, or `None`.
        data_size: The squared length of the weighted outcome, which sets the level of rounding noise.
        alike: Whether the parameters share one scale and have no meaning alone, as a network's weights.
    """
    dtype = start.dtype
    eps, goal = float(jnp.finfo(dtype).eps), tolerance(dtype)

    def rounding(point: Point) -> Array:
        """The length of the noise in the residuals."""
        return 4 * eps * jnp.sqrt(data_size + point.theta**2 @ jnp.diagonal(point.curvature))

    def iterate(state: State) -> State:
        old, first = state.point, state.iterations < 0
        theta = old.theta + state.step
        new = linearize(theta if bounds is None else jnp.clip(theta, *bounds))

        step = new.theta - old.theta
        predicted = step @ (2 * old.descent - (old.curvature + state.correction) @ step)
        # Near the optimum the change in the loss is lost in rounding, but the slopes still measure it.
        noise = 64 * rounding(old) * jnp.sqrt(old.loss)
        blurred = jnp.maximum(predicted, jnp.abs(old.loss - new.loss)) <= noise
        gain = jnp.where(blurred, step @ (old.descent + new.descent), old.loss - new.loss) / predicted
        # A long step onto a plateau, where a parameter no longer matters, lowers the loss but strands it.
        stranded = (jnp.diagonal(new.curvature) < 1e-4 * jnp.diagonal(old.curvature)).any()
        # Widths and scales have a pole at zero, beyond which lies a mirror image of the solution.
        leap = (old.theta * new.theta < 0).any() & (jnp.abs(gain - 1) > 0.1)
        accept = first | (_is_finite(new) & (predicted > 0) & (gain > 1e-4) & (alike | ~(stranded | leap)))

        point = choose(accept, new, old)
        rejections = jnp.where(accept, 0, state.rejections + 1)
        change = jnp.where(accept, jnp.maximum(0.1, 1 - (2 * gain - 1) ** 3), 2 ** rejections.astype(dtype))
        damping = jnp.where(first, state.damping, jnp.maximum(state.damping * change, eps**2))
        # Damping far below the curvature along a rejected step would only repeat that step.
        along = step @ old.curvature @ step / (step**2 @ state.scale)
        damping = jnp.where(accept | ~(along < jnp.inf), damping, jnp.maximum(damping, along))
        # A fading memory of each column's size keeps the damping on a parameter that nears a plateau.
        scale = jnp.maximum(state.scale / 2, jnp.diagonal(point.curvature))
        if alike:
            scale = jnp.full_like(scale, scale.mean())

        # Plain Gauss-Newton ends slowly when the residuals are large, so the last steps learn the rest.
        near = accept & (state.optimality < 0.1) & (state.damping < along / 20)
        correction = jnp.where(near, _secant_update(state.correction, old, new), 0)

        held = _at_bound(point, bounds)
        corrected = point._replace(curvature=point.curvature + correction)
        descent = jnp.where(held, 0, point.descent)
        systems = [_damped(corrected, held, damping * scale), _damped(point, held, 0)]
        if len(descent) > _INLINE_PARAMETERS:  # see `batching` for why LAPACK gets no needless batch
            step, full_step = (_solve_positive(system, descent[:, None])[:, 0] for system in systems)
        else:
            step, full_step = jax.vmap(_solve_positive, (0, None))(jnp.stack(systems), descent[:, None])[
                ..., 0
            ]
        floor = (rounding(point) / goal) ** 2 + jnp.finfo(dtype).tiny
        optimality = jnp.sqrt(jnp.abs(descent @ full_step) / (point.loss + floor))
        progress = first | (point.loss < (1 - _NOTICEABLE) * state.milestone)
        return State(
            point=point,
            correction=correction,
            damping=damping,
            scale=scale,
            rejections=rejections,
            step=step,
            optimality=optimality,
            iterations=state.iterations + 1,
            milestone=jnp.where(progress, point.loss, state.milestone),
            idle=jnp.where(progress, 0, state.idle + 1),
        )

    def unfinished(state: State) -> Array:
        # A fit with no finite optimum drifts for ever, and would hold up the rest of its chunk.
        stuck = (state.rejections >= _MAX_REJECTIONS) | (state.idle >= _MAX_IDLE_STEPS)
        return (state.optimality > goal) & ~stuck

    zeros, one, count = jnp.zeros_like(start), jnp.ones((), dtype), jnp.int32(0)
    blank = Point(start, one, zeros, jnp.diag(zeros))
    before = State(
        blank, blank.curvature, _FIRST_DAMPING * one, zeros, count, zeros, one, count - 1, one, count
    )
    return Stepper(before, iterate, unfinished)


def minimize(
    linearize: Callable[[Array], Point], start: Array, bounds: Bounds, data_size: Array, limit: Array
) -> Minimum:
    """Minimise in at most `limit` steps. See `stepper`."""
    before, iterate, unfinished = stepper(linearize, start, bounds, data_size)
    end = lax.while_loop(lambda state: unfinished(state) & (state.iterations < limit), iterate, before)

    held, diagonal = _at_bound(end.point, bounds), jnp.diagonal(end.point.curvature)
    floor = 16 * jnp.finfo(start.dtype).eps * diagonal
    inverse = _solve_positive(_damped(end.point, held, floor), jnp.diag(jnp.ones_like(start)))
    # What the other columns leave of each one's square. Rounding can make it negative.
    singular = ~held & ((diagonal == 0) | negligible(jnp.nan_to_num(1 / jnp.diagonal(inverse)), diagonal))
    return Minimum(end.point.theta, end.optimality, end.iterations, held, singular, _is_finite(end.point))
