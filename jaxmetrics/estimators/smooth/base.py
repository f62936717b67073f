"""From a smooth loss: its certified minimum, the derivative of that, and its linearisation."""

import dataclasses
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxmetrics.estimators.contract import Estimator, Rows
from jaxmetrics.estimators.data import Data
from jaxmetrics.estimators.linearization import Lacks, Linearization, renormalized
from jaxmetrics.estimators.parameters import at_bounds, shaped_like
from jaxmetrics.estimators.solution import Solution, invalidate, status_of
from jaxmetrics.runtime.arguments import absolute, namespace, nonzero_or_one
from jaxmetrics.runtime.batching import CORES, chunk_size, chunked
from jaxmetrics.runtime.control_flow import choose, compiled_off_host
from jaxmetrics.runtime.types import Array, PyTree, setting
from jaxmetrics.solvers import newton
from jaxmetrics.solvers.implicit import constant, found, implicit_root, solve_scaled
from jaxmetrics.solvers.status import Status

_HEAVY_FIT = 2**16


def masked(values: Array, weights: Array) -> Array:
    """A row without weight may lie where the loss is not defined. The rows are on the last axis."""
    xp = namespace(values, weights)
    if xp is np and weights.all():
        return values
    return xp.where(xp.broadcast_to(weights == 0, values.shape) & ~xp.isfinite(values), 0, values)


class Smooth(Estimator):
    """The search moves a vector `theta`, which `coefficients` turns into the result.

    Attributes:
        start: The first coefficients, if the estimator is not to find its own.
        bounds: Their lower and upper limits.
        is_likelihood: Whether the loss is minus a log-likelihood.
    """

    _: dataclasses.KW_ONLY
    start: PyTree = None
    bounds: tuple[PyTree, PyTree] | None = None
    tol: Array | float | None = None
    max_steps: Array | int = newton.MAX_STEPS
    is_likelihood: bool = setting(False)

    may_be_flat: ClassVar[bool] = False
    """Whether a minimum that is not unique still counts as converged."""

    def losses(self, design: PyTree, theta: Array, rows: Rows) -> Array:
        """A value per row."""
        raise NotImplementedError

    def point(self, design: PyTree, theta: Array, rows: Rows) -> newton.Quadratic:
        raise NotImplementedError

    def first(self, design: PyTree, rows: Rows) -> Array:
        raise NotImplementedError

    def limits(self, design: PyTree, theta: Array) -> tuple[Array, Array]:
        raise NotImplementedError

    def coefficients(self, design: PyTree, theta: Array) -> Array:
        """Linear in `theta`, which may also be a matrix."""
        return theta

    def collinear(self, design: PyTree) -> Array | bool:
        return False

    def at(self, design: PyTree, theta: Array, rows: Rows) -> Self:
        """With any option that is itself estimated from the fit, as a robust scale is."""
        return self

    def held(self, coef: PyTree) -> Array:
        return at_bounds(coef, self.bounds)

    def starting_at(self, starts: Array) -> Self:
        return dataclasses.replace(self, start=starts[0])

    def suits_host(self, data: Data) -> bool:
        return data.fits <= CORES or data.size >= _HEAVY_FIT

    def chunk(self, data: Data | Rows) -> int:
        p = sum(leaf.size for leaf in jax.tree.leaves(self.start)) or data.x.X.shape[1]
        return chunk_size(data.y.shape[-1] * (1 + p), lapack_work=16 * p**3)

    def tolerance(self, like: Array) -> Array | float:
        return float(np.finfo(like.dtype).eps) ** 0.5 if self.tol is None else self.tol

    def descend(self, design: PyTree, start: Array, rows: Rows) -> newton.Minimum:
        return newton.minimize(
            lambda theta: self.point(design, theta, rows),
            start,
            *self.limits(design, start),
            self.tolerance(start),
            self.max_steps,
        )

    def search(self, design: PyTree, rows: Rows) -> newton.Minimum:
        """Never differentiated."""
        return self.descend(design, self.first(design, rows), rows)

    def _total(self, design: PyTree, theta: Array, rows: Rows) -> Array:
        return rows.weights @ masked(self.losses(design, theta, rows), rows.weights)

    def _with_derivative(self, design: PyTree, minimum: newton.Minimum, rows: Rows) -> tuple[Array, Array]:
        """`theta` and the loss. What is written here runs only when something is differentiated."""
        lower, upper = self.limits(design, minimum.theta)
        bound = jnp.where(minimum.theta <= lower, lower, upper)

        def condition(theta: Array) -> Array:
            pinned = jnp.where(minimum.held, bound, theta)
            gradient = jax.grad(self.at(design, pinned, rows)._total, 1)(design, pinned, rows)
            return jnp.where(minimum.held, theta - pinned, gradient)

        jacobian = constant(jax.jacfwd(condition)(minimum.theta))
        theta = implicit_root(
            condition,
            minimum.theta,
            lambda rhs: solve_scaled(jacobian, rhs),
            lambda rhs: solve_scaled(jacobian.T, rhs),
        )
        loss = self.at(design, theta, rows)._total(design, theta, rows)
        return theta, implicit_root(lambda total: total - loss, minimum.loss, lambda rhs: rhs)

    @compiled_off_host
    def fit(self, design: PyTree, rows: Rows) -> Solution:
        xp, fixed = namespace(rows.y), constant((self, design, rows))
        minimum = chunked(type(self).search, self.chunk(rows))(*fixed)
        theta, loss = minimum[:2]
        if xp is jnp:
            minimum = found(minimum)
            # Selecting keeps the NaN derivatives of a failed fit out of inputs that its batch shares.
            live, design, rows = choose(minimum.is_finite, (self, design, rows), fixed)
            theta, loss = live._with_derivative(design, minimum, rows)
        flat = minimum.axes.flat_in(self.coefficients(fixed[1], minimum.axes.root))
        status = status_of(minimum.is_optimal, minimum.iterations >= self.max_steps)
        if not self.may_be_flat:
            status = xp.where(minimum.is_optimal & flat.any(), int(Status.NOT_IDENTIFIED), status)
        coef, dropped = self.coefficients(design, theta), flat | self.collinear(design)
        if self.start is not None:
            coef, dropped = shaped_like(self.start, coef), shaped_like(self.start, dropped)
        solution = Solution(coef, None, loss, minimum.optimality, minimum.iterations, status, dropped)
        return invalidate(solution, ~minimum.is_finite, Status.INVALID_START)

    def bread(self, point: newton.Quadratic, held: Array) -> Array:
        """A root of the inverse Hessian, which is zero along the axes that are held or flat."""
        xp, fixed = namespace(point.hessian), constant(point)
        axes = newton.Axes.of(fixed.hessian, fixed.scale, held)
        root = xp.where(axes.is_flat[None], 0, axes.directions / absolute(axes.curvatures[None]) ** 0.5)
        return root if xp is np else renormalized(root, root.T @ point.hessian @ root)

    def from_scores(self, scores: Array, point: newton.Quadratic, basis: Array, rows: Rows) -> Linearization:
        """Where the loss has no one index, each row's `(p,)` score stands for its regressors."""
        xp, weights, counts = namespace(scores, basis), rows.weights, rows.observations
        # Inference judges rounding by the residuals, so they get the size that least squares would give them.
        squares = (weights**2 / nonzero_or_one(counts)) @ ((scores @ basis) ** 2).sum(1)
        size = constant(squares * counts.sum() / (len(basis) * weights.sum())) ** 0.5
        fit = Linearization(
            scores / nonzero_or_one(size),
            xp.full_like(weights, -size),
            weights,
            counts,
            basis,
            ~basis.any(1),
            classical=xp.eye(len(basis), dtype=basis.dtype),
            is_likelihood=self.is_likelihood,
            lacks=Lacks(leverage=True, model=not self.is_likelihood),
        )
        return fit.with_noise(constant(point).scale ** 0.5, point.theta, xp.zeros_like(weights))
