"""The fast way to one quantile: a few passes over the data, and pivots on a band of rows near the plane.

Far from the optimum the band estimates the curvature for a Newton step. Near it, the simplex method solves
the program on the band with every other dual value held fixed. Rows that this leaves on the wrong side head
the next band, and the rounds end when there are none (after Portnoy and Koenker, 1997).
"""

import math
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxmetrics.runtime.arrays import gathered, lax, scattered, xp
from jaxmetrics.runtime.backend import (
    dispatched,
)
from jaxmetrics.solvers.implicit import in_any_fit
from jaxmetrics.solvers.quantile.program import Attempt, OrthonormalRows, Plane, sign
from jaxmetrics.solvers.quantile.simplex import CANDIDATES, Vertex, simplex
from jaxmetrics.solvers.rank import cholesky, triangular_inverse
from jaxmetrics.solvers.selection import smallest

_NEWTON_ROUNDS = 8
_BAND_STEPS = 6
_MAX_ROUNDS = 14
_LINE_SEARCH_STEPS = 24


class _Round(NamedTuple):
    attempt: Attempt
    half_width: Array
    """The box for the simplex method, or zero while Newton steps last."""
    rounds: Array


class _Survey(NamedTuple):
    chosen: Array
    band_radius: Array
    inverse_curvature: Array
    half_width: Array
    vertex: Vertex
    dual_change: Array
    """What the pivots add to `Plane.dual_sum`."""


def band_size(n: int, p: int) -> int:
    """About `sqrt(n p)` rows are in doubt after Newton steps. With its walls the band fills whole blocks."""
    return CANDIDATES * math.ceil((max(math.sqrt(n * p), 12 * p, 64) + 2 * p) / CANDIDATES) - 2 * p


def _inverse_curvature(band: Array, length: Array, radius: Array) -> Array:
    """Of the loss, with the density of the residuals at zero estimated from the band."""
    scaled = band * xp.where(length > 0, lax.rsqrt(length), 0)[None]
    curvature, identity = scaled @ scaled.T, np.eye(len(band), dtype=band.dtype)
    curvature += 0.005 * xp.trace(curvature) / len(band) * identity
    inverse_root = triangular_inverse(cholesky(curvature).T)
    return radius * inverse_root @ inverse_root.T


def _line_search(resid: Array, change: Array, tilt_slope: Array, descent: Array, skip: Array) -> Array:
    """A step length at which the loss has nearly stopped falling. Slopes, unlike values, ignore outliers."""

    def search(state: tuple[Array, ...]) -> tuple[Array, ...]:
        step, low, high, _, count = state
        slope = xp.where(resid > step * change, change, -change).sum() + tilt_slope
        low, high = xp.where(slope > 0, step, low), xp.where(slope > 0, high, step)
        done = xp.abs(slope) <= 0.3 * descent
        # The scale can be off by many orders of magnitude, as when the plane leaves a mass of ties.
        widen = xp.where(high == xp.inf, xp.maximum(2 * low, low**2), xp.minimum(high / 2, high**2))
        trial = xp.where((low > 0) & (high < xp.inf), xp.sqrt(low) * xp.sqrt(high), widen)
        return xp.where(done, step, trial), low, high, done, count + 1

    one = xp.ones((), resid.dtype)
    start: tuple[Array, ...] = (one, 0 * one, xp.inf * one, skip, xp.int32(0))
    return lax.while_loop(lambda state: ~state[3] & (state[4] < _LINE_SEARCH_STEPS), search, start)[0]


def _approach(band: Array, resid: Array, outside: Array, inverse: Array, limit: Array) -> Array:
    """Ever shorter Newton steps on the band alone. Each costs a third of a pivot, and saves several."""

    def step(count: Array, move: Array) -> Array:
        pull = outside + band @ sign(resid - move @ band)
        return xp.clip(move + inverse @ pull / (1 + count.astype(move.dtype) / 2), -limit, limit)

    return lax.fori_loop(xp.int32(0), xp.where(limit > 0, xp.int32(_BAND_STEPS), 0), step, 0 * outside)


def _simplex_in_box(
    rows: OrthonormalRows,
    band: Array,
    resid: Array,
    dual: Array,
    pull: Array,
    nudge: Array,
    half_width: Array,
) -> Vertex:
    """The band alone may not bound the program. Two heavy rows per coordinate, its walls, do."""
    p, n = rows.Q.shape
    weight = 4 * math.sqrt(n)  # steeper than the loss can be
    side = np.repeat(np.array([1, -1], band.dtype), p)
    return simplex(
        xp.hstack([band, np.tile(weight * np.eye(p, dtype=band.dtype), 2)]),
        xp.concatenate([resid, weight * half_width * side]),
        xp.concatenate([dual, side]),
        pull,
        nudge,
        ~rows.dropped,
        limit=xp.where(half_width > 0, 15 * p + 50, 0),
        far=False,
    )


@dispatched
def _survey(rows: OrthonormalRows, pull: Array, nudge: Array, state: _Round) -> _Survey:
    """Take a new band. Pivot on it if the Newton step that it gives is short."""
    (p, n), plane, dtype = rows.Q.shape, state.attempt.plane, rows.Q.dtype
    size, eps = band_size(n, p), float(xp.finfo(dtype).eps)
    distance = xp.where(xp.abs(plane.dual) < 1, -xp.inf, plane.dual * plane.resid / rows.length)
    distance = xp.where(rows.length > 0, distance, xp.inf).astype(xp.float32)
    chosen, band_radius = smallest(distance, size, plane.band_radius)
    band, length, resid, dual = (
        gathered(values, chosen) for values in (rows.Q, rows.length, plane.resid, plane.dual)
    )
    radius = xp.clip(xp.abs(band_radius).astype(dtype), eps, 1 / eps)
    inverse = _inverse_curvature(band, length, radius)
    reach = xp.linalg.norm(inverse @ pull)
    # A move changes a typical row's distance by `reach / sqrt(p)`, and few by 2.5 times that.
    near = (2.5 * reach <= radius * math.sqrt(p)) | (state.rounds >= _NEWTON_ROUNDS)
    half_width = xp.where(state.half_width > 0, state.half_width, near * xp.maximum(2 * radius, reach))
    move = _approach(band, resid, pull - band @ dual, inverse, half_width * (state.half_width == 0))
    vertex = _simplex_in_box(rows, band, resid - move @ band, dual, pull, nudge, half_width)
    vertex = vertex._replace(move=vertex.move + move)
    return _Survey(chosen, band_radius, inverse, half_width, vertex, band @ (vertex.dual[:size] - dual))


def solve_on_bands(rows: OrthonormalRows, plane: Plane, tau: Array, nudge: Array) -> Attempt:
    """Solve from `plane`, or give up after a few rounds, as when groups differ vastly in spread."""
    Q, tilt = rows.Q, rows.tilt(tau)
    p, n = Q.shape
    size, eps = band_size(n, p), float(xp.finfo(Q.dtype).eps)

    def one_round(state: _Round) -> _Round:
        resid, dual, dual_sum, band_radius, inverse = state.attempt.plane
        pull = dual_sum + tilt

        def carry_over() -> _Survey:
            zeros, none = xp.zeros(p, Q.dtype), xp.zeros(size + 2 * p, Q.dtype)
            vertex = Vertex(zeros, none, none, xp.zeros(p, xp.int32), xp.array(False), xp.int32(0))
            return _Survey(
                xp.zeros(size, xp.int32), band_radius, inverse, xp.zeros((), Q.dtype), vertex, zeros
            )

        # The last quantile's curvature serves for the first step, which spares a band.
        needs_band = (state.rounds > 0) | ~(inverse[0, 0] > 0)
        survey = lax.cond(in_any_fit(needs_band), lambda: _survey(rows, pull, nudge, state), carry_over)
        vertex, pivoting = survey.vertex, survey.half_width > 0

        move = xp.where(pivoting, vertex.move, survey.inverse_curvature @ pull)
        change = move @ Q
        resid = resid - _line_search(resid, change, tilt @ move, pull @ move, skip=pivoting) * change
        written = xp.where(pivoting, survey.chosen, n)
        dual = xp.where(pivoting, dual, sign(resid))
        rounding = 16 * eps * xp.linalg.norm(move) * rows.length
        resid = xp.where((dual * resid < 0) & (xp.abs(resid) <= rounding), 0, resid)
        dual, resid = (
            scattered(whole, written, part[:size])
            for whole, part in ((dual, vertex.dual), (resid, vertex.resid))
        )
        dual_sum = lax.cond(in_any_fit(~pivoting), lambda: Q @ dual, lambda: dual_sum + survey.dual_change)

        on_wall = (vertex.basis >= size).any()
        attempt = Attempt(
            Plane(resid, dual, dual_sum, survey.band_radius, survey.inverse_curvature),
            xp.where(vertex.basis < 0, -1, survey.chosen[xp.minimum(vertex.basis, size - 1)]),
            pivoting & vertex.optimal & ~on_wall & (dual * resid >= 0).all(),
            state.attempt.pivots + vertex.pivots,
        )
        return _Round(attempt, xp.where(on_wall, 8, 1) * survey.half_width, state.rounds + 1)

    zero = xp.int32(0)
    start = _Round(Attempt(plane, xp.zeros(p, xp.int32), xp.array(False), zero), xp.zeros((), Q.dtype), zero)
    return lax.while_loop(lambda s: ~s.attempt.optimal & (s.rounds < _MAX_ROUNDS), one_round, start).attempt
