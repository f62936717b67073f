"""The fast way to one quantile: a few passes over the data, and pivots on a band of rows near the plane.

Far from the optimum the band estimates the curvature for a Newton step. Near it, the simplex method solves
the program on the band with every other dual value held fixed. Rows that this leaves on the wrong side head
the next band, and the rounds end when there are none (after Portnoy and Koenker, 1997).
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxmetrics.solvers.quantile.program import Attempt, Plane, Rows, sign
from jaxmetrics.solvers.quantile.simplex import CANDIDATES, Vertex, simplex
from jaxmetrics.solvers.selection import smallest

_NEWTON_ROUNDS = 8
_MAX_ROUNDS = 14
_LINE_SEARCH_STEPS = 24


class _Round(NamedTuple):
    attempt: Attempt
    half_width: Array
    """The box for the simplex method, or zero while Newton steps last."""
    rounds: Array


def band_size(n: int, p: int) -> int:
    """About `sqrt(n p)` rows are in doubt after Newton steps. With its walls the band fills whole blocks."""
    return CANDIDATES * math.ceil((max(math.sqrt(n * p), 12 * p, 64) + 2 * p) / CANDIDATES) - 2 * p


def _newton_step(band: Array, length: Array, radius: Array, pull: Array) -> Array:
    """A Newton step, with the density of the residuals at zero estimated from the band."""
    p = len(pull)
    scaled = band * jnp.where(length > 0, lax.rsqrt(length), 0)[None]
    curvature = scaled @ scaled.T
    curvature += 0.005 * jnp.trace(curvature) / p * jnp.eye(p, dtype=band.dtype)
    return radius * cho_solve((lax.linalg.cholesky(curvature, symmetrize_input=False), True), pull)


def _line_search(resid: Array, change: Array, tilt_slope: Array, descent: Array, skip: Array) -> Array:
    """A step length at which the loss has nearly stopped falling. Slopes, unlike values, ignore outliers."""

    def search(state: tuple[Array, ...]) -> tuple[Array, ...]:
        step, low, high, _, count = state
        slope = jnp.where(resid > step * change, change, -change).sum() + tilt_slope
        low, high = jnp.where(slope > 0, step, low), jnp.where(slope > 0, high, step)
        done = jnp.abs(slope) <= 0.3 * descent
        # The scale can be off by many orders of magnitude, as when the plane leaves a mass of ties.
        widen = jnp.where(high == jnp.inf, jnp.maximum(2 * low, low**2), jnp.minimum(high / 2, high**2))
        trial = jnp.where((low > 0) & (high < jnp.inf), jnp.sqrt(low) * jnp.sqrt(high), widen)
        return jnp.where(done, step, trial), low, high, done, count + 1

    one = jnp.ones((), resid.dtype)
    start: tuple[Array, ...] = (one, 0 * one, jnp.inf * one, skip, jnp.int32(0))
    return lax.while_loop(lambda state: ~state[3] & (state[4] < _LINE_SEARCH_STEPS), search, start)[0]


def _simplex_in_box(
    rows: Rows, band: Array, resid: Array, dual: Array, pull: Array, half_width: Array
) -> Vertex:
    """The band alone may not bound the program. Two heavy rows per coordinate, its walls, do."""
    p, n = rows.Q.shape
    weight = 4 * math.sqrt(n)  # steeper than the loss can be
    side = jnp.where(jnp.arange(2 * p) < p, 1, -1).astype(band.dtype)
    return simplex(
        jnp.hstack([band, weight * jnp.tile(jnp.eye(p, dtype=band.dtype), 2)]),
        jnp.concatenate([resid, weight * half_width * side]),
        jnp.concatenate([dual, side]),
        pull,
        ~rows.dropped,
        limit=jnp.where(half_width > 0, 15 * p + 50, 0),
        far=False,
    )


def solve_on_bands(rows: Rows, plane: Plane, tau: Array) -> Attempt:
    """Solve from `plane`, or give up after a few rounds, as when groups differ vastly in spread."""
    Q, tilt = rows.Q, rows.tilt(tau)
    p, n = Q.shape
    size, eps = band_size(n, p), float(jnp.finfo(Q.dtype).eps)

    def one_round(state: _Round) -> _Round:
        resid, dual, dual_sum, band_radius = state.attempt.plane
        pull = dual_sum + tilt
        distance = jnp.where(jnp.abs(dual) < 1, -jnp.inf, dual * resid / rows.length)
        distance = jnp.where(rows.length > 0, distance, jnp.inf).astype(jnp.float32)
        chosen, band_radius = smallest(distance, size, band_radius)
        band, length, band_resid, band_dual = (
            values.at[..., chosen].get(mode="fill", fill_value=0) for values in (Q, rows.length, resid, dual)
        )

        radius = jnp.clip(jnp.abs(band_radius).astype(Q.dtype), eps, 1 / eps)
        newton = _newton_step(band, length, radius, pull)
        reach = jnp.linalg.norm(newton)
        # A move changes a typical row's distance by `reach / sqrt(p)`, and few by 2.5 times that.
        near = (2.5 * reach <= radius * math.sqrt(p)) | (state.rounds >= _NEWTON_ROUNDS)
        half_width = jnp.where(state.half_width > 0, state.half_width, near * jnp.maximum(2 * radius, reach))
        pivoting = half_width > 0
        vertex = _simplex_in_box(rows, band, band_resid, band_dual, pull, half_width)

        move = jnp.where(pivoting, vertex.move, newton)
        change = move @ Q
        resid -= _line_search(resid, change, tilt @ move, pull @ move, skip=pivoting) * change
        written = jnp.where(pivoting, chosen, n)
        dual = jnp.where(pivoting, dual, sign(resid))
        rounding = 16 * eps * jnp.linalg.norm(move) * rows.length
        resid = jnp.where((dual * resid < 0) & (jnp.abs(resid) <= rounding), 0, resid)
        dual = dual.at[written].set(vertex.dual[:size], mode="drop")
        resid = resid.at[written].set(vertex.resid[:size], mode="drop")

        on_wall = (vertex.basis >= size).any()
        attempt = Attempt(
            Plane(resid, dual, Q @ dual, band_radius),
            jnp.where(vertex.basis < 0, -1, chosen[vertex.basis]),
            pivoting & vertex.optimal & ~on_wall & (dual * resid >= 0).all(),
            state.attempt.pivots + vertex.pivots,
        )
        return _Round(attempt, jnp.where(on_wall, 8 * half_width, half_width), state.rounds + 1)

    zero = jnp.int32(0)
    start = _Round(
        Attempt(plane, jnp.zeros(p, jnp.int32), jnp.array(False), zero), jnp.zeros((), Q.dtype), zero
    )
    return lax.while_loop(lambda s: ~s.attempt.optimal & (s.rounds < _MAX_ROUNDS), one_round, start).attempt
