"""Huber's M-estimator, with the scale that its own residuals give."""

import dataclasses
from typing import NamedTuple, Self

import numpy as np
from jax.typing import ArrayLike

from jaxmetrics.estimators.contract import Rows
from jaxmetrics.estimators.smooth.index import Derivatives, IndexLoss, Orthonormalized
from jaxmetrics.losses import huber_rows
from jaxmetrics.runtime.arguments import absolute, checked, namespace, shaped
from jaxmetrics.runtime.control_flow import while_loop
from jaxmetrics.runtime.types import Array
from jaxmetrics.solvers import newton
from jaxmetrics.solvers.medians import weighted_median

_NORMAL_MAD = 0.6745
_MOST_ROUNDS, _WIDEST_MOVE = 100, 8


def _scales(index: Array, rows: Rows) -> tuple[Array, Array]:
    """The residuals' median absolute size over that of a normal, and the least that is not rounding."""
    info, sizes, total = np.finfo(index.dtype), absolute(rows.y - index), rows.weights.sum()
    eps = float(info.eps)
    least = (16 * eps * (rows.weights @ absolute(index)) + eps**1.5 * (rows.weights @ sizes)) / total
    return weighted_median(sizes, rows.weights) / _NORMAL_MAD, least + float(info.tiny) ** 0.4


class _Round(NamedTuple):
    minimum: newton.Minimum
    scale: Array
    gap: Array
    """From `scale` to the one that its fit gives."""
    next_scale: Array
    next_start: Array
    bracket: tuple[Array, Array]
    is_settled: Array
    rounds: Array


class Huber(IndexLoss):
    k: Array | float
    scale: Array | float = 1.0
    """The search and `given` set it."""

    is_location = may_be_flat = True

    def loss(self, index: Array, y: Array, extra: Array) -> Array:
        return huber_rows(y - index, self.k * self.scale)

    def derivatives(self, index: Array, y: Array, extra: Array) -> Derivatives:
        miss, limit = index - y, self.k * self.scale
        pull = namespace(index).clip(miss, -limit, limit)
        is_inside = (pull == miss) | (limit == 0)
        return Derivatives.in_index(pull * (miss - pull / 2), pull, is_inside.astype(index.dtype))

    def given(self, index: Array, rows: Rows) -> Self:
        scale, least = _scales(index, rows)
        return dataclasses.replace(self, scale=namespace(index).where(scale <= 2 * least, 0, scale))

    def search(self, design: Orthonormalized, rows: Rows) -> newton.Minimum:
        """The fit and its scale are piecewise linear in the scale that is tried, which suits the secant."""
        start = self.first(design, rows)
        xp, tolerance = namespace(start), float(np.finfo(start.dtype).eps) ** 0.65

        def attempt(last: _Round) -> _Round:
            scale, is_first = last.next_scale, last.rounds == 0
            minimum = dataclasses.replace(self, scale=scale).descend(design, last.next_start, rows)
            found, least = _scales(self._index(design, minimum.theta, rows), rows)
            gap, run = xp.maximum(found, least) - scale, xp.where(is_first, np.inf, scale - last.scale)
            low, high = xp.where(gap > 0, scale, last.bracket[0]), xp.where(gap > 0, last.bracket[1], scale)
            fall = xp.where(is_first, 1, xp.maximum((last.gap - gap) / run, 1e-6))
            secant = xp.maximum(
                xp.clip(scale + gap / fall, scale / _WIDEST_MOVE, scale * _WIDEST_MOVE), least
            )
            after = xp.where(
                (secant > low) & (secant < high), secant, xp.minimum((low + high) / 2, 2 * scale)
            )
            ahead = minimum.theta + (minimum.theta - last.minimum.theta) * xp.clip(
                (after - scale) / run, -8, 8
            )
            total = minimum._replace(iterations=minimum.iterations + last.minimum.iterations)
            is_settled = ~(absolute(gap) > tolerance * scale + least / 4)
            return _Round(total, scale, gap, after, ahead, (low, high), is_settled, last.rounds + 1)

        first = xp.maximum(*_scales(self._index(design, start, rows), rows))
        zero, count, no = 0 * first, xp.zeros((), np.int32), xp.zeros((), bool)
        nothing = newton.Minimum(
            start, zero, zero, count, no, start != start, newton.Axes(xp.diag(start), start), no
        )
        before = _Round(nothing, first, zero, first, start, (zero, zero + np.inf), no, count)
        end = while_loop(lambda last: ~last.is_settled & (last.rounds < _MOST_ROUNDS), attempt, before)
        return end.minimum._replace(is_optimal=end.minimum.is_optimal & end.is_settled)


def checked_k(k: ArrayLike, dtype: np.dtype) -> tuple[Array, Array]:
    return checked("k", shaped("k", k, ()), dtype, lambda k: (k > 0) & (k < np.inf), "positive and finite")
