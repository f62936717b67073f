"""Newton's method in a trust region, for any smooth sum of losses within bounds.

It ends when the step is short and the curvature has stopped changing. A short step alone is not enough: on
the way to an infinite estimate, the loss flattens as fast as it falls.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxmetrics.runtime.arguments import absolute, namespace, nonzero_or_one
from jaxmetrics.runtime.control_flow import choose, while_loop
from jaxmetrics.runtime.types import Array
from jaxmetrics.solvers.rank import negligible, resolution

MAX_STEPS = 500
_MAX_REJECTIONS = 40
_LEAST_GAIN = 1e-4
_STEADY = 0.01
"""The squared change in the curvature over the last step, relative to the curvature."""


class Quadratic(NamedTuple):
    """The quadratic model of the loss at `theta`."""

    theta: Array
    loss: Array
    size: Array
    """The sum of the rows' absolute losses, which sets the rounding."""
    gradient: Array
    hessian: Array
    spread: Array
    """For each parameter, the weighted sum of its squared scores, times the total weight."""
    typical: Array
    """For each parameter, a curvature beside which its own may be judged."""

    @property
    def is_finite(self) -> Array:
        return namespace(self.loss).isfinite(self.size + self.spread.sum() + absolute(self.hessian).sum())

    @property
    def scale(self) -> Array:
        diagonal = absolute(self.hessian.diagonal())
        return nonzero_or_one(
            namespace(diagonal).where(negligible(diagonal, self.typical), self.typical, diagonal)
        )

    @property
    def noise(self) -> Array:
        """What the data leaves unexplained, in the loss's units. For least squares, about the loss."""
        return (self.spread / namespace(self.loss).maximum(self.scale, self.typical)).mean()


class Axes(NamedTuple):
    """The Hessian's eigenvectors for the free parameters, once each parameter is scaled."""

    directions: Array
    curvatures: Array

    @classmethod
    def of(cls, hessian: Array, scale: Array, held: Array) -> "Axes":
        xp, roots, p = namespace(hessian), scale**0.5, len(scale)
        scaled = hessian / xp.outer(roots, roots)
        apart = (2 * p + 1) * xp.eye(p, dtype=hessian.dtype)  # above every free curvature, so none mixes in
        curvatures, vectors = xp.linalg.eigh(
            xp.where(held[:, None] | held[None] | ~xp.isfinite(scaled), apart, scaled)
        )
        is_held = held.astype(hessian.dtype) @ vectors**2 > 0.5
        return cls(xp.where(held[:, None] | is_held[None], 0, vectors / roots[:, None]), curvatures)

    @property
    def firmness(self) -> Array:
        return absolute(self.curvatures) + resolution(self.curvatures)

    @property
    def is_flat(self) -> Array:
        return negligible(self.curvatures / 3, 1)

    @property
    def root(self) -> Array:
        """`root @ root.T` is the inverse of the Hessian, made positive."""
        return self.directions / self.firmness[None] ** 0.5

    def flat_in(self, root: Array) -> Array:
        """Which quantities move along a flat axis, given how they move along those of `root`."""
        squares = (root / nonzero_or_one(absolute(root).max(1, keepdims=True))) ** 2
        return squares @ self.is_flat.astype(root.dtype) > squares.sum(1) / 4


class Minimum(NamedTuple):
    theta: Array
    loss: Array
    optimality: Array
    """The Newton step's length, over the spread of the rows' own pulls."""
    iterations: Array
    is_optimal: Array
    held: Array
    axes: Axes
    is_finite: Array


class _State(NamedTuple):
    point: Quadratic
    scale: Array
    axes: Axes
    held: Array
    step: Array
    length: Array
    radius: Array
    optimality: Array
    is_steady: Array
    rejections: Array
    iterations: Array


def _rounding(point: Quadratic, scale: Array) -> Array:
    """The fall that rounding in the gradient may promise."""
    return (8 * float(np.finfo(scale.dtype).eps)) ** 2 * (point.theta**2 @ scale + len(scale) * point.size)


def _gain(old: Quadratic, new: Quadratic, scale: Array) -> Array:
    """The share of the predicted fall that a step achieved."""
    xp, step, eps = namespace(new.loss), new.theta - old.theta, float(np.finfo(new.loss.dtype).eps)
    predicted, fall = -step @ (old.gradient + old.hessian @ step / 2), old.loss - new.loss
    # Near the minimum the fall is lost in rounding, but the slopes still measure it.
    rounding = 64 * eps * (old.size + old.noise**0.5 * (old.theta**2 @ scale) ** 0.5)
    fall = xp.where(absolute(fall) <= rounding, -step @ (old.gradient + new.gradient) / 2, fall)
    gain = xp.where(predicted > 0, fall / predicted, -1)
    is_noise = xp.maximum(absolute(predicted), absolute(fall)) <= _rounding(old, scale)
    return xp.where(new.is_finite, xp.where(is_noise, 1, gain), -1)


def minimize(
    evaluate: Callable[[Array], Quadratic], start: Array, lower: Array, upper: Array, tol: Any, limit: Any
) -> Minimum:
    """From `start`, in at most `limit` steps. Equal bounds hold a parameter."""
    xp, info = namespace(start), np.finfo(start.dtype)
    eps, tiny = float(info.eps), float(info.tiny)

    def iterate(state: _State) -> _State:
        old, is_first = state.point, state.iterations < 0
        new = evaluate(xp.clip(old.theta + state.step, lower, upper))
        gain = _gain(old, new, state.scale)
        accept = is_first | (gain > _LEAST_GAIN)
        point = choose(accept, new, old)
        # A fading memory of the scale shows a curvature that is vanishing.
        scale = xp.where(accept, xp.maximum(state.scale / 2, point.scale), state.scale)
        held = ((point.theta <= lower) & (point.gradient >= 0)) | (
            (point.theta >= upper) & (point.gradient <= 0)
        )
        axes = Axes.of(point.hessian, scale, held)

        wider = xp.where(gain > 0.75, xp.maximum(state.radius, 4 * state.length), state.radius)
        radius = xp.where(gain < 0.25, state.length / 4, wider)
        radius = xp.where(is_first, 4 * (point.size + point.noise) ** 0.5, radius)
        slopes, is_concave = point.gradient @ axes.directions, axes.curvatures < -(eps**0.5)
        to_the_edge = xp.where(slopes > 0, -radius, radius)
        moves = xp.where(is_concave, to_the_edge, xp.clip(-slopes / axes.firmness, -radius, radius))

        decrement, rounding = slopes @ (slopes / axes.firmness), _rounding(point, scale)
        optimality = (decrement / (point.noise + rounding / tol**2 + tiny)) ** 0.5
        has_underflowed = (point.size < tiny / eps**2) & (slopes != 0).any()
        change = axes.root.T @ (new.hessian - old.hessian) @ axes.root
        is_unchanged = ~is_first & (state.length < state.radius) & ((change**2).sum() < _STEADY)
        # A row on a corner of the curvature may change sides with every step, however short.
        is_still = (
            absolute(axes.directions @ (slopes / axes.firmness)).max()
            <= eps**0.5 * absolute(point.theta).max()
        )
        return _State(
            point=point,
            scale=scale,
            axes=axes,
            held=held,
            step=axes.directions @ moves,
            length=absolute(moves).max(),
            radius=radius,
            optimality=xp.where(is_concave.any() | has_underflowed, xp.maximum(optimality, 1), optimality),
            is_steady=is_unchanged | (is_still & (decrement <= rounding)),
            rejections=xp.where(accept, 0, state.rejections + 1).astype(np.int32),
            iterations=state.iterations + 1,
        )

    def is_optimal(state: _State) -> Array:
        return (state.optimality <= tol) & state.is_steady & state.point.is_finite

    def unfinished(state: _State) -> Array:
        may_go_on = (state.rejections < _MAX_REJECTIONS) & (state.iterations < limit) & state.point.is_finite
        return ~is_optimal(state) & may_go_on

    zeros, one, count = xp.zeros_like(start), xp.ones((), start.dtype), xp.zeros((), np.int32)
    nothing = Quadratic(start, one, one, zeros, xp.diag(zeros), zeros, zeros)
    before = _State(
        nothing,
        zeros,
        Axes(xp.diag(zeros), zeros),
        zeros > 0,
        zeros,
        one,
        one,
        one,
        one < 0,
        count,
        count - 1,
    )
    end = while_loop(unfinished, iterate, before)
    # The step that was judged short enough costs nothing, and doubles the digits.
    is_safe = is_optimal(end) & ~end.axes.is_flat.any()
    theta = xp.clip(end.point.theta + xp.where(is_safe, end.step, 0), lower, upper)
    return Minimum(
        theta,
        end.point.loss,
        end.optimality,
        end.iterations,
        is_optimal(end),
        end.held,
        end.axes,
        end.point.is_finite,
    )
