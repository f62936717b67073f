"""Damped Gauss-Newton (Levenberg-Marquardt) for `min |residuals(theta)|^2` within bounds."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxmetrics.runtime.arrays import lax, xp
from jaxmetrics.runtime.backend import in_numpy
from jaxmetrics.runtime.control_flow import choose
from jaxmetrics.solvers.creases import Creases
from jaxmetrics.solvers.jacobians import Point
from jaxmetrics.solvers.rank import cholesky, cholesky_solve, negligible

_INLINE_PARAMETERS = 8
_FIRST_DAMPING = 0.1
_MAX_REJECTIONS = 16
_MAX_IDLE_STEPS = 300
_NOTICEABLE = 1e-5
_LEAST_GAIN = 1e-4
_STALLED_STEPS = 10
_IMMATERIAL = 0.01
"""Of the loss."""
_REFUSED_LANDINGS = 2

Limits = tuple[Array, Array] | None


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
    lowest: Array
    """The least loss so far, and `futile` the steps since."""
    futile: Array
    creases: Creases
    frozen: Array
    """The parameters whose step is below their last digit. The others must not count on it."""
    landings: Array
    """The steps onto a bound that were refused."""


class Goal(NamedTuple):
    tol: Array | float
    data_size: Array
    """The squared length of the weighted outcome."""
    eps: float
    """Of the numbers in which the mean is computed."""
    has_kinks: bool = False


class Minimum(NamedTuple):
    theta: Array
    loss: Array
    optimality: Array
    """The share of the residuals' length that the Jacobian's columns explain (the relative offset)."""
    iterations: Array
    at_bound: Array
    singular: Array
    """The parameters whose Jacobian columns are collinear to working precision."""
    switched_off: Array
    """Those of them that mattered until another reached a bound of zero, as a peak's place and width do."""
    finite: Array
    creases: Array


def tolerance(dtype: jnp.dtype) -> float:
    return float(xp.finfo(dtype).eps) ** 0.5


def _solve_positive(matrix: Array, rhs: Array) -> Array:
    """Solve for a matrix `rhs`. Tiny systems are eliminated inline, which spares a LAPACK call per fit."""
    p = len(matrix)
    if p > _INLINE_PARAMETERS:
        return cholesky_solve(cholesky(matrix), rhs)

    def eliminate(k: Array, table: Array) -> Array:
        row = table[k][None, :] / table[k, k]
        return xp.where(xp.arange(p)[:, None] == k, row, table - table[:, k][:, None] * row)

    return lax.fori_loop(0, p, eliminate, xp.hstack([matrix, rhs]))[:, p:]


def _is_finite(point: Point) -> Array:
    return xp.isfinite(point.loss + xp.trace(point.curvature))


def _at_bound(point: Point, bounds: Limits) -> Array:
    if bounds is None:
        return xp.zeros(len(point.theta), bool)
    lower, upper = bounds
    return ((point.theta <= lower) & (point.descent <= 0)) | ((point.theta >= upper) & (point.descent >= 0))


def _damped(point: Point, held: Array, damping: Array | float) -> Array:
    """`J'J + diag(damping)` on the free parameters, kept positive definite by a ridge at rounding level."""
    diagonal = xp.diagonal(point.curvature)
    ridge = damping + 4 * len(held) * xp.finfo(diagonal.dtype).eps * diagonal
    free_block = xp.where(held[:, None] | held[None, :], 0, point.curvature)
    return free_block + xp.diag(xp.where(held | (ridge == 0), 1, ridge))


def _secant_update(correction: Array, old: Point, new: Point) -> Array:
    """The symmetric rank-one update that makes `J'J + correction` explain the last change in the gradient."""
    step = new.theta - old.theta
    miss = old.descent - new.descent - ((old.curvature + new.curvature) / 2 + correction) @ step
    return correction + xp.outer(miss, miss) / (miss @ step + xp.finfo(step.dtype).tiny)


class Stepper(NamedTuple):
    before: State
    iterate: Callable[[State], State]
    unfinished: Callable[[State], Array]


def _rounding(point: Point, goal: Goal) -> Array:
    """The most that the length of the noise in the residuals can be."""
    return 4 * goal.eps * xp.sqrt(goal.data_size + point.theta**2 @ xp.diagonal(point.curvature))


def _allowance(point: Point, goal: Goal) -> Array:
    """The fall in the loss that rounding may promise and withhold. It is never a material one."""
    return xp.minimum(
        _rounding(point, goal) ** 2, xp.maximum(_IMMATERIAL * point.loss, goal.eps * goal.data_size)
    )


def stepper(
    linearize: Callable[[Array], Point], start: Array, bounds: Limits, goal: Goal, alike: bool = False
) -> Stepper:
    """The iteration from `start`, which is finished when the relative offset is below the goal's `tol`.

    Rounding and kinks are allowed for only once a run of steps has failed to lower the loss.

    Args:
        linearize: The model of the loss at a point.
        start: The first point. It is moved inside `bounds`.
        bounds: Lower and upper limits, or `None`.
        goal: When to stop.
        alike: Whether the parameters share one scale and have no meaning alone, as a network's weights.
    """
    dtype, none = start.dtype, Creases.none(start)
    eps = float(xp.finfo(dtype).eps)

    def judge(state: State, new: Point, landed: Array) -> tuple[Array, Array, Array, Array]:
        """The predicted fall, the share of it had, whether a parameter is stranded, and the verdict."""
        old, step = state.point, new.theta - state.point.theta
        predicted = step @ (
            2 * old.descent - (old.curvature + state.correction + state.creases.curvature) @ step
        )
        # Near the optimum the change in the loss is lost in rounding, but the slopes still measure it.
        noise = xp.minimum(64 * _rounding(old, goal) * xp.sqrt(old.loss), _IMMATERIAL * old.loss)
        blurred = xp.maximum(predicted, xp.abs(old.loss - new.loss)) <= noise
        gain = xp.where(blurred, step @ (old.descent + new.descent), old.loss - new.loss) / predicted
        # A long step onto a plateau, where a parameter no longer matters, lowers the loss but strands it.
        # If shorter steps keep heading for the same bound, as an amplitude's may, the minimum is there.
        stranded = (xp.diagonal(new.curvature) < 1e-4 * xp.diagonal(old.curvature)).any()
        stranded &= ~(landed & (state.landings >= _REFUSED_LANDINGS))
        # Widths and scales have a pole at zero, beyond which lies a mirror image of the solution.
        leap = (old.theta * new.theta < 0).any() & (xp.abs(gain - 1) > 0.1)
        accept = _is_finite(new) & (predicted > 0) & (gain > _LEAST_GAIN) & (alike | ~(stranded | leap))
        return predicted, gain, stranded, accept | (state.iterations < 0)

    def iterate(state: State) -> State:
        old, first = state.point, state.iterations < 0
        theta = old.theta + state.step
        new = linearize(theta if bounds is None else xp.clip(theta, *bounds))
        step, landed = new.theta - old.theta, (new.theta != theta).any()
        predicted, gain, stranded, accept = judge(state, new, landed)

        is_crease, creases = xp.array(False), none
        if goal.has_kinks:
            is_crease, grown = state.creases.with_jump(old, new, _rounding(old, goal) ** 2 + predicted)
            is_crease &= gain <= _LEAST_GAIN
            creases = choose(is_crease, grown, choose(accept, state.creases.faded(), state.creases))

        point = choose(accept, new, old)
        rejections = xp.where(accept, 0, state.rejections + 1)
        change = xp.where(accept, xp.maximum(0.1, 1 - (2 * gain - 1) ** 3), 2 ** rejections.astype(dtype))
        damping = xp.maximum(state.damping * change, eps**2)
        # Damping far below the curvature along a rejected step would only repeat that step.
        along = step @ old.curvature @ step / (step**2 @ state.scale)
        damping = xp.where(accept | ~(along < xp.inf), damping, xp.maximum(damping, along))
        damping = xp.where(first | is_crease, state.damping, damping)
        # A fading memory of each column's size keeps the damping on a parameter that nears a plateau.
        scale = xp.maximum(state.scale / 2, xp.diagonal(point.curvature))
        if alike:
            scale = xp.full_like(scale, scale.mean())

        # Plain Gauss-Newton ends slowly when the residuals are large, so the last steps learn the rest.
        near = accept & (state.optimality < 0.1) & (state.damping < along / 20) & ~creases.exist
        correction = xp.where(near, _secant_update(state.correction, old, new), 0)

        held, creased = (
            _at_bound(point, bounds),
            point._replace(curvature=point.curvature + creases.curvature),
        )
        corrected, still = creased._replace(curvature=creased.curvature + correction), held | state.frozen
        systems = [_damped(corrected, still, damping * scale), _damped(creased, held, 0)]
        descents = [xp.where(mask, 0, point.descent)[:, None] for mask in (still, held)]
        if in_numpy() or len(theta) > _INLINE_PARAMETERS:  # see `batching` for why LAPACK gets no batch
            step, full_step = (_solve_positive(*pair)[:, 0] for pair in zip(systems, descents, strict=True))
        else:
            step, full_step = jax.vmap(_solve_positive)(xp.stack(systems), xp.stack(descents))[..., 0]

        is_lower = first | (point.loss < state.lowest)
        futile = xp.where(is_lower, 0, state.futile + 1)
        stalled = (futile >= _STALLED_STEPS) | (point.loss <= goal.eps**2 * goal.data_size)
        allowance = _allowance(point, goal) + xp.where(creases.exist, goal.eps**0.75 * point.loss, 0)
        floor = xp.where(stalled, allowance / goal.tol**2, 0) + xp.finfo(dtype).tiny
        optimality = xp.sqrt(xp.abs(descents[1][:, 0] @ full_step) / (point.loss + floor))
        progress = first | (point.loss < (1 - _NOTICEABLE) * state.milestone)
        return State(
            point=point,
            correction=correction,
            damping=damping,
            scale=scale,
            rejections=rejections,
            step=step,
            optimality=xp.where(creases.exist & ~stalled, xp.maximum(optimality, 2 * goal.tol), optimality),
            iterations=state.iterations + 1,
            milestone=xp.where(progress, point.loss, state.milestone),
            idle=xp.where(progress, 0, state.idle + 1),
            lowest=xp.where(is_lower, point.loss, state.lowest),
            futile=futile,
            creases=creases,
            frozen=point.theta + full_step == point.theta,
            landings=state.landings + (landed & stranded),
        )

    def unfinished(state: State) -> Array:
        # A fit with no finite optimum drifts for ever, and would hold up the rest of its chunk.
        stuck = (state.rejections >= _MAX_REJECTIONS) | (state.idle >= _MAX_IDLE_STEPS)
        return (state.optimality > goal.tol) & ~stuck

    zeros, one, count = xp.zeros_like(start), xp.ones((), dtype), xp.int32(0)
    before = State(
        point=Point(start, one, zeros, xp.diag(zeros)),
        correction=xp.diag(zeros),
        damping=_FIRST_DAMPING * one,
        scale=zeros,
        rejections=count,
        step=zeros,
        optimality=xp.inf * one,
        iterations=count - 1,
        milestone=one,
        idle=count,
        lowest=one,
        futile=count,
        creases=none,
        frozen=zeros != 0,
        landings=count,
    )
    return Stepper(before, iterate, unfinished)


def minimize(
    linearize: Callable[[Array], Point], start: Array, bounds: Limits, goal: Goal, limit: Array
) -> Minimum:
    """Minimise in at most `limit` steps. See `stepper`."""
    before, iterate, unfinished = stepper(linearize, start, bounds, goal)
    end = lax.while_loop(lambda state: unfinished(state) & (state.iterations < limit), iterate, before)

    held, diagonal = _at_bound(end.point, bounds), xp.diagonal(end.point.curvature)
    floor = 16 * xp.finfo(start.dtype).eps * diagonal
    inverse = _solve_positive(_damped(end.point, held, floor), xp.diag(xp.ones_like(start)))
    # What the other columns leave of each one's square. Rounding can make it negative.
    singular = ~held & ((diagonal == 0) | negligible(xp.nan_to_num(1 / xp.diagonal(inverse)), diagonal))
    switched_off = (diagonal == 0) & (end.scale > 0) & (held & (end.point.theta == 0)).any()
    return Minimum(
        *end.point[:2],
        end.optimality,
        end.iterations,
        held,
        singular,
        switched_off,
        _is_finite(end.point),
        end.creases.curvature,
    )
