"""Curvature that stands for the kinks which Gauss-Newton steps have crossed, so that they can follow one."""

from typing import NamedTuple

from jax import Array

from jaxmetrics.runtime.arrays import xp
from jaxmetrics.solvers.jacobians import Point

_GROWTH, _FADING, _LIFE = 8, 4, 8
_SHORT = 1e-3


class Creases(NamedTuple):
    curvature: Array
    age: Array
    """The steps taken since the last was found."""

    @classmethod
    def none(cls, theta: Array) -> "Creases":
        return cls(xp.diag(xp.zeros_like(theta)), xp.int32(_LIFE))

    @property
    def exist(self) -> Array:
        return self.age < _LIFE

    def faded(self) -> "Creases":
        """After a step that was taken."""
        return Creases(xp.where(self.age + 1 < _LIFE, self.curvature / _FADING, 0), self.age + 1)

    def with_jump(self, old: Point, new: Point, slack: Array) -> tuple[Array, "Creases"]:
        """Whether a failed step met a jump in the gradient, and the curvature that would explain that.

        `slack` is the squared move in the residuals that rounding or the step's own aim may account for.
        """
        step, diagonal = new.theta - old.theta, xp.diagonal(old.curvature)
        smooth_change = old.curvature @ step
        jump = old.descent - new.descent - smooth_change
        # Smooth residuals cannot move the gradient this much without moving the loss.
        is_sudden = (jump**2 > 100 * (slack + xp.abs(new.loss - old.loss)) * diagonal).any()
        is_short = xp.abs(step) <= _SHORT * (1 + xp.abs(old.theta))
        is_near = (is_short & (xp.abs(xp.diagonal(new.curvature) - diagonal) <= diagonal)).all()
        curvature = self.curvature + _GROWTH * xp.outer(jump, jump) / (jump @ step)
        found = is_sudden & is_near & (jump @ step > 2 * smooth_change @ step)
        return found, Creases(curvature, xp.zeros_like(self.age))
