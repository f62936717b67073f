"""A long-step simplex method for `min sum |resid - move @ rows|` plus a linear term in `move`.

A vertex holds p rows at residual zero. Each pivot frees one of them, slides past as many sign changes as
keep the objective falling (Barrodale and Roberts), and holds the row at which it stops.
"""

from typing import NamedTuple

from jax import Array

from jaxmetrics.runtime.arrays import lax, scattered, xp
from jaxmetrics.solvers.quantile.program import sign
from jaxmetrics.solvers.selection import threshold

CANDIDATES = 16
_STURDY_COSINE = 1e-3


class Vertex(NamedTuple):
    move: Array
    resid: Array
    dual: Array
    basis: Array
    """The held rows. A negative entry is a coordinate that no row has taken over."""
    optimal: Array
    pivots: Array


class _State(NamedTuple):
    move: Array
    resid: Array
    side: Array
    """Each residual's sign, and zero for the held rows."""
    basis: Array
    edges: Array
    """Row j is the move that raises held row j's fit by one and leaves the other held rows alone."""
    pull: Array
    """Minus the gradient of the objective without the held rows."""
    multipliers: Array
    gain: Array
    pivots: Array


def _step_length(steps: Array, sturdy: Array, approach: Array, descent: Array, far: bool) -> Array:
    """One of `steps`, the distances to each row's sign change, at which the objective is still falling.

    The best needs a sort. The first change within each of a few blocks gives candidates that are spread
    over the early changes, so the furthest valid one is nearly as good. The very first is always valid, and
    is the only change at which we stop for a row that is not `sturdy`: holding that would magnify rounding.
    """
    stops = xp.where(sturdy, steps, xp.inf)
    candidates = stops.reshape(-1, CANDIDATES).min(0)
    spent = (steps[None, :] < candidates[:, None]).astype(steps.dtype) @ approach
    step = xp.where((2 * spent <= descent) & (candidates < xp.inf), candidates, steps.min()).max()
    if not far:
        return step

    def search_further() -> Array:
        return xp.where(stops <= threshold(steps, 2 * approach, descent, 4 * step), stops, step).max()

    return lax.cond(4 * spent.max() < descent, search_further, lambda: step)


def simplex(
    rows: Array,
    resid: Array,
    dual: Array,
    pull: Array,
    nudge: Array,
    free: Array,
    limit: Array | int,
    *,
    far: bool,
) -> Vertex:
    """Pivot from `move = 0` to an optimal vertex of a bounded problem.

    Args:
        rows: `(p, m)`, a column per observation, with m a multiple of `CANDIDATES`.
        resid: The residuals at `move = 0`.
        dual: Any dual values. They break the tie in the sign of a zero residual.
        pull: `rows @ dual`, less the gradient of the linear term.
        nudge: A slight addition to `pull`, which picks among tied vertices. The dual values leave it out.
        free: Which coordinates may move.
        limit: The most pivots to take.
        far: Whether one pivot may have to pass hundreds of rows.
    """
    p, m = rows.shape
    dtype = rows.dtype
    noise = float(xp.finfo(dtype).eps) ** 0.7
    lengths = xp.sqrt(xp.einsum("pm,pm->m", rows, rows))
    index, slots = xp.arange(m, dtype=xp.int32), xp.arange(p)

    def price(edges: Array, pull: Array, basis: Array) -> tuple[Array, Array]:
        multipliers = edges @ pull
        excess = xp.abs(multipliers) - xp.where(basis < 0, 0, 1 + noise).astype(dtype)
        steepness = excess / xp.sqrt((edges * edges).sum(1))
        # A coordinate must give way to a row even at no gain, or the result would not be a vertex.
        return multipliers, xp.where(free, xp.where(basis < 0, steepness + noise, steepness), 0)

    def pivot(state: _State) -> _State:
        slot = state.gain.argmax()
        leaving, multiplier, edge = state.basis[slot], state.multipliers[slot], state.edges[slot]
        direction = sign(multiplier)
        rate = direction * (edge @ rows)
        approach = state.side * rate
        fastest = lengths * xp.sqrt(edge @ edge)
        approach = xp.where(approach > noise * fastest, approach, 0)
        sturdy = approach > _STURDY_COSINE * fastest
        steps = xp.where(approach > 0, xp.maximum(state.side * state.resid, 0) / approach, xp.inf)
        step = _step_length(steps, sturdy, approach, xp.abs(multiplier) - (leaving >= 0), far)
        entering = xp.where(steps == step, xp.where(sturdy, index + m, index), 0).max() % m

        side = xp.where(steps < step, -state.side, state.side)
        side = xp.where(index == entering, 0, xp.where(index == leaving, -direction, side))
        resid = xp.where(side == 0, 0, state.resid - step * rate)
        pull = state.pull + rows @ (side - state.side)

        response = state.edges @ rows[:, entering]
        edges = state.edges - ((response - (slots == slot)) / response[slot])[:, None] * edge[None]
        basis = xp.where(slots == slot, entering, state.basis)
        move = state.move + step * direction * edge
        return _State(move, resid, side, basis, edges, pull, *price(edges, pull, basis), state.pivots + 1)

    side = sign(xp.where(resid == 0, dual, resid))
    pull = pull + rows @ (side - dual)
    move, edges, basis = xp.zeros(p, dtype), xp.eye(p, dtype=dtype), xp.full(p, -1, xp.int32)
    start = _State(
        move, resid, side, basis, edges, pull + nudge, *price(edges, pull + nudge, basis), xp.int32(0)
    )
    end = lax.while_loop(lambda state: (state.gain.max() > 0) & (state.pivots < limit), pivot, start)

    held = xp.where(end.basis < 0, m, end.basis)
    # One refinement removes the nudge, and the rounding that the updates of `edges` have gathered.
    leftover = pull + rows @ (scattered(end.side, held, -end.multipliers) - side)
    dual = scattered(end.side, held, xp.clip(-end.multipliers - end.edges @ leftover, -1, 1))
    resid = xp.where(end.side * end.resid > 0, end.resid, 0)
    return Vertex(end.move, resid, dual, end.basis, end.gain.max() <= 0, end.pivots)
