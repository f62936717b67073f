"""Solve a run of neighbouring quantiles, each from the solution before it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxmetrics.runtime.arguments import namespace
from jaxmetrics.runtime.arrays import updated, xp
from jaxmetrics.runtime.backend import charge, dispatch, in_numpy
from jaxmetrics.runtime.batching import batch_map, chunk_size, chunked, workers
from jaxmetrics.runtime.control_flow import DONE, choose, compiled_off_host, run_stages
from jaxmetrics.runtime.devices import current_mesh
from jaxmetrics.runtime.execution import in_transformation, on_cpu
from jaxmetrics.solvers.implicit import constant
from jaxmetrics.solvers.quantile.band import band_size, solve_on_bands
from jaxmetrics.solvers.quantile.program import (
    Attempt,
    OrthonormalRows,
    Plane,
    starting_plane,
    starting_residuals,
)
from jaxmetrics.solvers.quantile.simplex import simplex

_SHORTEST_RUN, _RUN_STEP = 4, 64
_WEAKER = 1e-3
_PIVOT_SECONDS = 1.5e-4
COMPILATION = 2.5


class Certificate(NamedTuple):
    basis: Array
    """The rows that the fit passes through; negative for a dropped column."""
    lower_bound: Array
    """The dual objective: no fit has a smaller loss."""
    imbalance: Array
    """How far the dual values are from balancing, without units."""
    optimal: Array
    pivots: Array


class Start(NamedTuple):
    """The weighted residuals from any one plane, in multiples of `unit`."""

    resid: Array
    unit: Array
    plane: Plane
    nudge: Array
    """Toward the plane that is preferred among tied ones."""


class _Progress(NamedTuple):
    stage: Any
    solved: Any
    strength: Any
    """Of the nudge."""
    plane: Plane
    certificates: Certificate


@compiled_off_host
def begin(rows: OrthonormalRows, y: Array, weights: Array, nudge: Array) -> Start:
    resid, unit = starting_residuals(rows, *constant((y, weights)))
    return Start(resid, unit, starting_plane(rows, resid), nudge)


def _solve_on_all_rows(rows: OrthonormalRows, plane: Plane, tau: Array, nudge: Array) -> Attempt:
    """The sure way: every pivot sees every row, so no scale or pattern of ties can mislead it."""
    p, n = rows.Q.shape
    pull, limit = plane.dual_sum + rows.tilt(tau), 100 * p + 1000
    vertex = simplex(rows.Q, plane.resid, plane.dual, pull, nudge, ~rows.dropped, limit, far=n > 256)
    plane = plane._replace(resid=vertex.resid, dual=vertex.dual, dual_sum=rows.Q @ vertex.dual)
    return Attempt(plane, vertex.basis, vertex.optimal, vertex.pivots)


def _solve_next(
    setting: tuple[Callable[[OrthonormalRows, Plane, Array, Array], Attempt], bool],
    rows: OrthonormalRows,
    start: Start,
    taus: Array,
    progress: _Progress,
) -> _Progress:
    """Try the next quantile. One that the bands cannot settle goes to the next stage, from the same plane."""
    stage, solved, strength, plane, certificates = progress
    (method, is_last), tau = setting, taus[solved]
    attempt = method(rows, plane, tau, strength * start.nudge)
    certificate = Certificate(
        attempt.basis,
        ((attempt.plane.dual + (2 * tau - 1)) * start.resid).sum() * start.unit / 2,
        xp.linalg.norm(attempt.plane.dual_sum + rows.tilt(tau)) / xp.maximum(rows.length.sum(), 1),
        attempt.optimal,
        attempt.pivots + certificates.pivots[solved],
    )
    # Where two planes nearly tie, the nudge may prefer the worse. Its dual values then fail to balance.
    misled = attempt.optimal & (certificate.imbalance > xp.finfo(tau.dtype).eps ** 0.85) & (strength > 0)
    settled = (attempt.optimal | is_last) & ~misled
    return _Progress(
        xp.where(
            (solved + settled == len(taus)) | xp.isnan(taus[xp.minimum(solved + settled, len(taus) - 1)]),
            DONE,
            xp.where(misled, stage, (~settled).astype(xp.int32)),
        ),
        solved + settled,
        xp.where(settled, 1, xp.where(misled, _WEAKER * (strength == 1), strength)).astype(tau.dtype),
        choose(settled, attempt.plane, plane),
        jax.tree.map(lambda run, one: updated(run, solved, one), certificates, certificate),
    )


def _sweep(thorough: bool, taus: Array, rows: OrthonormalRows, start: Start) -> Certificate:
    """`taus` may end in NaN, which are not solved."""
    (p, n), count = rows.Q.shape, len(taus)
    methods = [solve_on_bands, _solve_on_all_rows] if n > 3 * band_size(n, p) else [_solve_on_all_rows]
    # NumPy arrays, since making JAX's outside a compiled function would compile.
    floats, integers = np.zeros(count, rows.Q.dtype), np.zeros(count, np.int32)
    blank = Certificate._make([np.zeros((count, p), np.int32), floats, floats, integers > 0, integers])
    progress = _Progress(np.int32(0), np.int32(0), np.ones((), floats.dtype), start.plane, blank)
    methods = methods if thorough else methods[:1]
    stages = [(_solve_next, (method, method is methods[-1])) for method in methods]
    return run_stages(stages, (rows, start, taus), progress).certificates


_SWEEPS = {thorough: functools.partial(_sweep, thorough) for thorough in (False, True)}


def search_seconds(shape: tuple[int, ...], count: int) -> float:
    """What NumPy takes beyond the compiled search, for so many quantiles of a `(p, n)` design."""
    p, n = shape
    return (count + 1) * (2.5e-4 * (p + 2) + 6e-8 * n)


def solve_quantiles(rows: OrthonormalRows, start: Start, taus: Array, thorough: bool = True) -> Certificate:
    """Sort `taus` and split them into runs that are solved side by side, each moving away from the median.

    Unless `thorough`, a quantile that the bands cannot settle fails, and no second method is compiled.
    """
    count, together = len(taus), chunk_size(16 * rows.Q.shape[1], on_cpu_at_most=1)
    if not on_cpu():
        runs = together * (1 if current_mesh() is None else workers())
    else:
        runs = 1 if in_transformation() else workers()
    length = -(-count // max(1, min(runs, count // _SHORTEST_RUN)))
    runs = -(-count // length)

    own = namespace(taus)
    taus = constant(taus)
    order = own.argsort(taus)
    # The last run repeats its largest quantile to fill up.
    ascending = taus[order][np.minimum(np.arange(runs * length), count - 1)].reshape(runs, length)
    ranks = np.arange(runs * length).reshape(runs, length)
    ranks = own.where(ascending[:, :1] + ascending[:, -1:] < 1, ranks[:, ::-1], ranks)
    spare = -length % _RUN_STEP if own is np and on_cpu() else 0  # so that any count shares one compilation
    padded = own.hstack([ascending.ravel()[ranks], np.full((runs, spare), np.nan, taus.dtype)])
    sweeps = chunked(
        lambda *inputs: batch_map(_SWEEPS[thorough], *inputs, chunk=together), max(together // runs, 1)
    )
    job, seconds = ("sweep", rows.Q.shape), search_seconds(rows.Q.shape, count)
    with dispatch(job, seconds, COMPILATION):
        certificates = sweeps(*constant((padded, rows, start)))
        if in_numpy():  # ties take many more pivots
            charge(job, max(_PIVOT_SECONDS * certificates.pivots.sum() - seconds, 0))
    places = ranks.ravel()[own.argsort(order)]  # reversing a run twice restores it
    return jax.tree.map(lambda leaf: leaf[places // length, places % length], certificates)
