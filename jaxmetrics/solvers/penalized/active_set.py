"""Newton steps on the support. They finish what proximal steps would take too long over."""

from typing import NamedTuple

from jax import Array

from jaxmetrics.runtime.arrays import lax, xp
from jaxmetrics.solvers.penalized.problem import Penalty, Problem, tolerance

_TRIAL_STEPS = (1.0, 0.5, 0.25, 0.1, 0.03, 0.01, 0.001)
_MAX_REPEATS = 8


class _State(NamedTuple):
    coef: Array
    correlation: Array
    signs: Array
    """Each active coefficient's sign, which it may not cross; zero for the others."""
    done: Array
    repeats: Array
    """Full steps in a row on the same signs. They refine the solve, until rounding stops that."""
    steps: Array


def polish(problem: Problem, penalty: Penalty, start: Array) -> tuple[Array, Array]:
    """Minimise for one penalty by a primal active-set method. Return the coefficients and the step count."""
    goal = tolerance(start.dtype) / 2

    def admit(coef: Array, correlation: Array) -> tuple[Array, Array]:
        violated = penalty.violations(coef, correlation) > goal
        return xp.where(coef == 0, violated * xp.sign(correlation), xp.sign(coef)), violated.any()

    def newton(state: _State) -> _State:
        coef, correlation, signs = state[:3]
        active, signed = signs != 0, penalty.l1 > 0
        force = xp.where(active, correlation - penalty.l2 * coef - penalty.l1 * signs, 0)
        direction = problem.gram.solver(active, penalty.l2)(force)

        # Stopping at the first sign change is always safe. A longer step, with every coefficient that
        # changes sign held at zero, often does better.
        to_zero = xp.where(signed & (direction * signs < 0), -coef / direction, xp.inf)
        first = xp.minimum(to_zero.min(), 1)
        lengths = xp.maximum(xp.array((0, *_TRIAL_STEPS), coef.dtype), first)[:, None]
        moves = xp.where(to_zero[None] <= lengths, -coef[None], lengths * direction[None])
        responses = problem.gram.times(moves)
        change = (moves * ((responses + penalty.l2[None] * moves) / 2 - force[None])).sum(1)
        best = xp.argmin(change)

        coef = coef + moves[best]
        correlation = problem.correlation(coef)
        admitted, violated = admit(coef, correlation)
        repeats = xp.where((first == 1) & (admitted == signs).all(), state.repeats + 1, 0)
        signs = xp.where(first == 1, admitted, xp.where(to_zero <= lengths[best, 0], 0, signs))
        return _State(
            coef,
            correlation,
            signs,
            (first == 1) & ~violated | (repeats >= _MAX_REPEATS),
            repeats,
            state.steps + 1,
        )

    correlation = problem.correlation(start)
    first = _State(
        start, correlation, admit(start, correlation)[0], xp.array(False), xp.int32(0), xp.int32(0)
    )
    end = lax.while_loop(lambda state: ~state.done & (state.steps < 4 * len(start) + 50), newton, first)
    return end.coef, end.steps
