"""Accelerated proximal gradient for several penalties at once, each with its own step and momentum.

The momentum is Polyak's heavy ball, which is stable at steps three times as long as FISTA's.

Steps come in short bursts. A burst works in float32 on the change since it began, which needs few digits and
is one matrix product per step. Between bursts, the curvature that it met sets the next step and momentum.
"""

from typing import NamedTuple

import jax
from jax import Array

from jaxmetrics.runtime.arguments import nonzero_or_one
from jaxmetrics.runtime.arrays import lax, xp
from jaxmetrics.solvers.penalized.problem import Columns, Gram, Penalty, Problem

_BURST = 8
_FIRST_MOMENTUM = 0.3


class Iterate(NamedTuple):
    """A row per penalty."""

    coef: Array
    correlation: Array
    curvature: Array
    """A column of estimates of the largest curvature met."""


class _Motion(NamedTuple):
    """A burst's change in the coefficients and its last step, each also times the Gram matrix."""

    change: Array
    response: Array
    velocity: Array
    velocity_response: Array


class _State(NamedTuple):
    now: Iterate
    motion: _Motion
    momentum: Array
    moving: Array
    steps: Array


def _burst(
    rough: Gram | Columns, penalty: Penalty, state: _State, step: Array, unit: Array
) -> tuple[_Motion, Array]:
    """Take `_BURST` steps. Return their motion, in multiples of `unit`, and the coefficients they reach."""
    coef, correlation, _ = state.now
    shrink, force = 1 / (1 + step * penalty.l2), correlation - penalty.l2 * coef
    low, high = (shrink * step * (force + side * penalty.l1) / unit for side in (-1, 1))
    to_zero, low, high, shrink, step, momentum = (
        values.astype(xp.float32) for values in (-coef / unit, low, high, shrink, step, state.momentum)
    )

    def one_step(_: Array, motion: _Motion) -> _Motion:
        point = shrink * (motion.change + momentum * motion.velocity - step * motion.response)
        change = xp.clip(to_zero, point + low, point + high)  # soft thresholding, less the coefficient
        response = rough.times(change)
        return _Motion(change, response, change - motion.change, response - motion.response)

    zeros = xp.zeros_like(to_zero)
    motion = lax.fori_loop(0, _BURST, one_step, state.motion._replace(change=zeros, response=zeros))
    return motion, xp.where(motion.change == to_zero, 0, coef + unit * motion.change.astype(coef.dtype))


def accelerate(
    problem: Problem, penalty: Penalty, start: Iterate, goal: Array | float, limit: Array | int
) -> tuple[Iterate, Array]:
    """Iterate until no row violates its KKT conditions by more than `goal`, or for `limit` steps.

    The correlations that come back hold float32 rounding, so recompute them before trusting the result.
    """
    dtype = start.coef.dtype
    rough = jax.tree.map(lambda matrix: matrix.astype(xp.float32), problem.gram)
    unit = nonzero_or_one(problem.c_scale)

    def violated(now: Iterate) -> Array:
        return penalty.violations(now.coef, now.correlation).max(1, keepdims=True) > goal

    def burst(state: _State) -> _State:
        old, momentum = state.now, state.momentum
        step = 1.8 * (1 + momentum) / old.curvature  # nine tenths of the longest that is stable
        motion, coef = _burst(rough, penalty, state, step, unit)

        change, response, velocity, velocity_response = (values.astype(dtype) for values in motion)
        products = [
            change * (response + penalty.l2 * change),
            change**2,
            velocity * velocity_response,
            velocity**2,
        ]
        sums = xp.stack(products).sum(2, keepdims=True)
        least, largest = sums[0] / sums[1], sums[2] / sums[3]
        # A step that is too long makes the stiffest direction grow until it is all of the last step.
        stable = (largest <= old.curvature) | (sums[3] == 0)
        accept = state.moving & stable
        raised = 1.1 * xp.where(largest < xp.inf, largest, 16 * old.curvature)
        now = Iterate(
            xp.where(accept, coef, old.coef),
            xp.where(accept, old.correlation - unit * response, old.correlation),
            xp.where(stable | ~state.moving, old.curvature, raised),
        )
        # Critical damping of the slowest direction, which makes up most of a burst's change.
        rate = xp.sqrt(xp.clip(least * step / 2, 0, 1))
        momentum = xp.where(accept & (rate >= 0), (1 - rate) ** 2, momentum)
        motion = jax.tree.map(lambda values: xp.where(accept, values, 0), motion)
        return _State(now, motion, momentum, violated(now), state.steps + _BURST)

    still = _Motion(*[xp.zeros(start.coef.shape, xp.float32)] * 4)
    first = _State(start, still, xp.full_like(start.curvature, _FIRST_MOMENTUM), violated(start), xp.int32(0))
    end = lax.while_loop(lambda state: state.moving.any() & (state.steps < limit), burst, first)
    return end.now, end.steps
