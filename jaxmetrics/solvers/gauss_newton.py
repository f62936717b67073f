"""Damped Gauss-Newton (Levenberg-Marquardt) for `min |residuals(theta)|^2` within bounds."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxmetrics.solvers.stages import choose

_INLINE_PARAMETERS = 8
_FIRST_DAMPING = 1e-3
_MAX_REJECTIONS = 16

Residuals = Callable[[Array], Array]
Bounds = tuple[Array, Array] | None


class _Point(NamedTuple):
    """The Gauss-Newton model of the loss at `theta`."""

    theta: Array
    loss: Array
    descent: Array
    """`-J'r`."""
    curvature: Array
    """`J'J`."""


class _State(NamedTuple):
    point: _Point
    damping: Array
    scale: Array
    rejections: Array
    step: Array
    optimality: Array
    iterations: Array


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


def _linearize(residuals: Residuals, theta: Array) -> _Point:
    directions = jnp.eye(len(theta), dtype=theta.dtype)
    resid, jacobian = jax.vmap(lambda d: jax.jvp(residuals, (theta,), (d,)), out_axes=(None, 0))(directions)
    # Autodiff gives 0 * inf where a mean such as `(x / b) ** c` is flat at x = 0.
    table = jnp.vstack([jnp.where(jnp.isnan(jacobian), 0, jacobian), resid[None]])
    moments = table @ table.T
    return _Point(theta, moments[-1, -1], -moments[-1, :-1], moments[:-1, :-1])


def _is_finite(point: _Point) -> Array:
    return jnp.isfinite(point.loss + jnp.trace(point.curvature))


def _at_bound(point: _Point, bounds: Bounds) -> Array:
    if bounds is None:
        return jnp.zeros(len(point.theta), bool)
    lower, upper = bounds
    return ((point.theta <= lower) & (point.descent <= 0)) | ((point.theta >= upper) & (point.descent >= 0))


def _damped(point: _Point, held: Array, damping: Array | float) -> Array:
    """`J'J + diag(damping)` on the free parameters, kept positive definite by a ridge at rounding level."""
    diagonal = jnp.diagonal(point.curvature)
    ridge = damping + 4 * len(held) * jnp.finfo(diagonal.dtype).eps * diagonal
    free_block = jnp.where(held[:, None] | held[None, :], 0, point.curvature)
    return free_block + jnp.diag(jnp.where(held | (ridge == 0), 1, ridge))


def minimize(residuals: Residuals, start: Array, bounds: Bounds, data_size: Array, limit: Array) -> Minimum:
    """Iterate from `start` until the relative offset is below `tolerance`.

    Args:
        residuals: The weighted residuals.
        start: The first point. It is moved inside `bounds`.
        bounds: Lower and upper limits, or `None`.
        data_size: The squared length of the weighted outcome, which sets the level of rounding noise.
        limit: The most steps to try.
    """
    dtype = start.dtype
    eps, goal = float(jnp.finfo(dtype).eps), tolerance(dtype)

    def rounding(point: _Point) -> Array:
        """The length of the noise in the residuals."""
        return 4 * eps * jnp.sqrt(data_size + point.theta**2 @ jnp.diagonal(point.curvature))

    def iterate(state: _State) -> _State:
        old, first = state.point, state.iterations < 0
        theta = old.theta + state.step
        new = _linearize(residuals, theta if bounds is None else jnp.clip(theta, *bounds))

        step = new.theta - old.theta
        predicted = step @ (2 * old.descent - old.curvature @ step)
        # Near the optimum the change in the loss is lost in rounding, but the slopes still measure it.
        noise = 64 * rounding(old) * jnp.sqrt(old.loss)
        blurred = jnp.maximum(predicted, jnp.abs(old.loss - new.loss)) <= noise
        gain = jnp.where(blurred, step @ (old.descent + new.descent), old.loss - new.loss) / predicted
        # A long step onto a plateau, where a parameter no longer matters, lowers the loss but strands it.
        stranded = (jnp.diagonal(new.curvature) < 1e-4 * jnp.diagonal(old.curvature)).any()
        accept = first | (_is_finite(new) & (predicted > 0) & (gain > 1e-4) & ~stranded)

        point = choose(accept, new, old)
        rejections = jnp.where(accept, 0, state.rejections + 1)
        change = jnp.where(accept, jnp.maximum(0.1, 1 - (2 * gain - 1) ** 3), 2 ** rejections.astype(dtype))
        damping = jnp.where(first, state.damping, jnp.maximum(state.damping * change, eps**2))
        # A fading memory of each column's size keeps the damping on a parameter that nears a plateau.
        scale = jnp.maximum(state.scale / 2, jnp.diagonal(point.curvature))

        held = _at_bound(point, bounds)
        descent = jnp.where(held, 0, point.descent)
        systems = jnp.stack([_damped(point, held, damping * scale), _damped(point, held, 0)])
        step, full_step = jax.vmap(_solve_positive, (0, None))(systems, descent[:, None])[..., 0]
        floor = (rounding(point) / goal) ** 2 + jnp.finfo(dtype).tiny
        optimality = jnp.sqrt(jnp.abs(descent @ full_step) / (point.loss + floor))
        return _State(point, damping, scale, rejections, step, optimality, state.iterations + 1)

    def unfinished(state: _State) -> Array:
        return (state.optimality > goal) & (state.iterations < limit) & (state.rejections < _MAX_REJECTIONS)

    zeros, one = jnp.zeros_like(start), jnp.ones((), dtype)
    blank = _Point(start, one, zeros, jnp.diag(zeros))
    end = lax.while_loop(
        unfinished,
        iterate,
        _State(blank, _FIRST_DAMPING * one, zeros, jnp.int32(0), zeros, one, jnp.int32(-1)),
    )

    held, diagonal = _at_bound(end.point, bounds), jnp.diagonal(end.point.curvature)
    inflation = diagonal * jnp.diagonal(_solve_positive(_damped(end.point, held, 0), jnp.diag(zeros + 1)))
    singular = ~held & ((diagonal == 0) | (inflation > eps**-0.8))
    return Minimum(end.point.theta, end.optimality, end.iterations, held, singular, _is_finite(end.point))
