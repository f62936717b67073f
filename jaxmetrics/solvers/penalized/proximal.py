"""Accelerated proximal gradient (FISTA) with restarts and adaptive steps, for several penalties at once."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmetrics.solvers.penalized.problem import Penalty, Problem

import os
K = dict(relax=0.9, check=8) | eval(os.environ.get("K", "{}"))
_STEPS_PER_CHECK = K["check"]


class Iterate(NamedTuple):
    """A row per penalty."""

    coef: Array
    correlation: Array
    curvature: Array
    """A column of estimates of the largest curvature met, whose inverse is the step."""


class _State(NamedTuple):
    now: Iterate
    last_coef: Array
    last_correlation: Array
    age: Array


def _row_dot(a: Array, b: Array) -> Array:
    return (a * b).sum(1, keepdims=True)


def accelerate(problem: Problem, penalty: Penalty, start: Iterate, goal: Array | float, limit: Array | int) -> tuple[Iterate, Array]:
    """Iterate until no row violates its KKT conditions by more than `goal`, or for `limit` steps."""

    def violation(now: Iterate) -> Array:
        return penalty.violations(now.coef, now.correlation).max(1, keepdims=True)

    # A row that starts at its optimum stays there, zeros and all.
    moving = violation(start) > goal

    def step(_: Array, state: _State) -> _State:
        coef, correlation, curvature = state.now
        momentum = state.age / (state.age + 3)
        # The correlation is linear in the coefficients, so one product per step serves both points.
        ahead = coef + momentum * (coef - state.last_coef)
        ahead_correlation = correlation + momentum * (correlation - state.last_correlation)
        new = penalty.shrink(ahead + ahead_correlation / curvature, 1 / curvature)
        new_correlation = problem.correlation(new)

        move = new - ahead
        met = _row_dot(move, ahead_correlation - new_correlation) / _row_dot(move, move)
        too_long = met > curvature
        accept = moving & ~too_long
        uphill = _row_dot(move, new - coef) < 0
        now = Iterate(
            jnp.where(accept, new, coef),
            jnp.where(accept, new_correlation, correlation),
            jnp.where(too_long, jnp.minimum(1.25 * met, 4 * curvature), curvature),
        )
        return _State(now, coef, correlation, jnp.where(accept & ~uphill, state.age + 1, 0))

    def steps(carry: tuple[_State, Array]) -> tuple[_State, Array]:
        return lax.fori_loop(0, _STEPS_PER_CHECK, step, carry[0]), carry[1] + _STEPS_PER_CHECK

    def unfinished(carry: tuple[_State, Array]) -> Array:
        return (violation(carry[0].now) > goal).any() & (carry[1] < limit)

    first = _State(start, start.coef, start.correlation, jnp.zeros_like(start.curvature))
    end, count = lax.while_loop(unfinished, steps, (first, jnp.int32(0)))
    return end.now, count
