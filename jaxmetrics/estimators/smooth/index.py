"""A loss that depends on the coefficients through one index, `X b + offset`, and on a few extra parameters.

Its Hessian is one weighted Gram matrix. The search runs on orthonormal columns, so units and collinearity do
not slow it.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxmetrics.estimators.contract import Rows
from jaxmetrics.estimators.linearization import Lacks, Linearization
from jaxmetrics.estimators.parameters import flattened
from jaxmetrics.estimators.smooth.base import Smooth, masked
from jaxmetrics.runtime.arguments import absolute, namespace, nonzero_or_one
from jaxmetrics.runtime.backend import jitted
from jaxmetrics.runtime.control_flow import compiled_off_host
from jaxmetrics.runtime.types import Array
from jaxmetrics.solvers import newton
from jaxmetrics.solvers.blocks import row_blocks
from jaxmetrics.solvers.implicit import constant
from jaxmetrics.solvers.least_squares import factorize
from jaxmetrics.solvers.rank import Factor

_TALL, _THINNING, _ROWS_PER_COLUMN, _ROUGH = 2**16, 16, 1000, 1e-3


class Regressors(NamedTuple):
    X: Array
    offset: Array | None = None


class Derivatives(NamedTuple):
    """Of a value per row, in the index and then in each of `k` extra parameters."""

    values: Array
    slopes: Array
    """`(1 + k, n)`."""
    curvatures: Array
    """`(1 + k, 1 + k, n)`."""

    @classmethod
    def in_index(cls, values: Array, slopes: Array, curvatures: Array) -> "Derivatives":
        return cls(values, slopes[None], curvatures[None, None])

    @classmethod
    def by_autodiff(
        cls, function: Callable[[Array, Array], Array], index: Array, extra: Array
    ) -> "Derivatives":
        """Each row's value must depend on its own index alone."""

        def moved(move: Array) -> tuple[Array, Array]:
            values = function(index + move[0], extra + move[1:]).astype(index.dtype)
            return values, values

        def with_slopes(move: Array) -> tuple[Array, tuple[Array, Array]]:
            slopes, values = _forward(moved, move)
            return slopes, (values, slopes)

        curvatures, (values, slopes) = _forward(with_slopes, jnp.zeros(1 + len(extra), index.dtype))
        return cls(values, slopes, curvatures)


def _forward(function: Callable[[Array], tuple], at: Array) -> tuple:
    """`jacfwd` with an auxiliary result, and with the new axis first so that the rows stay contiguous."""
    along = functools.partial(jax.jvp, function, (at,), has_aux=True)
    return jax.vmap(lambda move: along((move,))[1:], out_axes=(0, None))(jnp.eye(len(at), dtype=at.dtype))


class Orthonormalized(NamedTuple):
    columns: Array
    """`(X @ basis).T`."""
    basis: Array
    factor: Factor


def _with_offset(product: Array, offset: Array | None, span: slice = slice(None)) -> Array:
    return product if offset is None else product + offset[span]


def _sums(columns: Array, weights: Array, found: Derivatives) -> tuple[Array, ...]:
    """What a block of rows adds to a `Point`."""
    xp = namespace(columns, weights)
    values, slopes, curvatures = (masked(part, weights) for part in found)
    pulls, bends = slopes * weights[None], curvatures * weights[None, None]
    gradient, hessian = columns @ pulls[0], (columns * bends[0, :1]) @ columns.T
    if len(slopes) > 1:
        across = columns @ bends[0, 1:].T
        gradient = xp.concatenate([gradient, pulls[1:].sum(1)])
        hessian = xp.block([[hessian, across], [across.T, bends[1:, 1:].sum(2)]])
    squares = xp.einsum("kn,kn->k", pulls, slopes)
    return (
        weights @ values,
        weights @ absolute(values),
        gradient,
        hessian,
        squares,
        absolute(bends[0, 0]).sum(),
        weights.sum(),
    )


def _point(
    theta: Array, columns: Array, weights: Array, derivatives: Callable[[slice], Derivatives]
) -> newton.Quadratic:
    xp, p = namespace(columns, weights, theta), len(columns)
    spans = row_blocks(len(weights), p) if xp is np else [slice(None)]
    parts = (_sums(columns[:, span], weights[span], derivatives(span)) for span in spans)
    loss, size, gradient, hessian, squares, bend, total = (
        functools.reduce(operator.add, part) for part in zip(*parts, strict=True)
    )
    spread = xp.concatenate([xp.full(p, squares[0]), squares[1:] * total])
    typical = xp.maximum(spread / nonzero_or_one(size), xp.where(xp.arange(len(theta)) < p, bend / total, 0))
    return newton.Quadratic(theta, loss, size, gradient, hessian, spread, typical)


def _on_rows(whole: Derivatives) -> Callable[[slice], Derivatives]:
    return lambda span: Derivatives(*(part[..., span] for part in whole))


class IndexLoss(Smooth):
    """A subclass writes `loss`. `theta` is the coefficients on the orthonormal columns, then the extras."""

    takes_blocks: ClassVar[bool] = True
    """Whether `derivatives` is best given a block of rows at a time."""
    takes_any_rows: ClassVar[bool] = True
    is_location: ClassVar[bool] = False
    """Whether the loss depends on `y - index` alone."""
    outcomes: ClassVar[tuple[float, float]] = -np.inf, np.inf

    def loss(self, index: Array, y: Array, extra: Array) -> Array:
        raise NotImplementedError

    def derivatives(self, index: Array, y: Array, extra: Array) -> Derivatives:
        """Closed forms in their place spare a compilation."""
        return _by_autodiff(self, index, y, extra)

    def mean(self, index: np.ndarray, extra: np.ndarray) -> Derivatives:
        """The prediction on the outcome's scale."""
        return Derivatives.in_index(index, np.ones_like(index), np.zeros_like(index))

    def guess(self, rows: Rows) -> Array:
        """An index near the best one."""
        return rows.y

    def given(self, index: Array, rows: Rows) -> Self:
        """`at`, from the index."""
        return self

    @property
    def extra(self) -> Array:
        """The first values of the extra parameters."""
        return np.zeros(0)

    def prepare(self, x: Regressors, weights: Array, factor: Factor | None = None) -> Orthonormalized:
        xp, X = namespace(x.X, weights), x.X
        if self.bounds is None:
            factor = factorize(X, weights) if factor is None else factor
            return Orthonormalized(factor.basis.T @ X.T, factor.basis, factor)
        # A bound must stay on one parameter, so its column is only scaled. Nor can it stand in for another.
        bounded = xp.isfinite(xp.stack(self.bounds))[:, : X.shape[1]].any(0)
        free, lengths = factorize(xp.where(bounded[None], 0, X), weights), constant(weights @ X**2) ** 0.5
        basis = free.basis + xp.diag(
            xp.where(bounded, xp.ldexp(xp.ones_like(lengths), -xp.frexp(lengths)[1]), 0)
        )
        return Orthonormalized(basis.T @ X.T, basis, free._replace(dropped=free.dropped & ~bounded))

    def _index(self, design: Orthonormalized, theta: Array, rows: Rows, span: slice = slice(None)) -> Array:
        return _with_offset(theta[: len(design.basis)] @ design.columns[:, span], rows.x.offset, span)

    def losses(self, design: Orthonormalized, theta: Array, rows: Rows) -> Array:
        return self.loss(self._index(design, theta, rows), rows.y, theta[len(design.basis) :])

    def at(self, design: Orthonormalized, theta: Array, rows: Rows) -> Self:
        return self.given(self._index(design, theta, rows), rows)

    def _derivatives(self, index: Array, y: Array, extra: Array) -> Derivatives:
        return Derivatives(*map(namespace(index).asarray, self.derivatives(index, y, extra)))

    def point(self, design: Orthonormalized, theta: Array, rows: Rows) -> newton.Quadratic:
        def on(span: slice) -> Derivatives:
            return self._derivatives(
                self._index(design, theta, rows, span), rows.y[span], theta[len(design.basis) :]
            )

        return _point(
            theta, design.columns, rows.weights, on if self.takes_blocks else _on_rows(on(slice(None)))
        )

    def coefficients(self, design: Orthonormalized, theta: Array) -> Array:
        p = len(design.basis)
        return namespace(theta).concatenate([design.basis @ theta[:p], theta[p:]])

    def collinear(self, design: Orthonormalized) -> Array:
        return namespace(design.basis).pad(design.factor.dropped, (0, len(self.extra)))

    def projected(self, design: Orthonormalized, index: Array, rows: Rows) -> Array:
        """The `theta` that comes nearest to an index."""
        xp, target = namespace(index), index if rows.x.offset is None else index - rows.x.offset
        return xp.concatenate([design.columns @ (rows.weights * target), self.extra.astype(index.dtype)])

    def first(self, design: Orthonormalized, rows: Rows) -> Array:
        if self.start is None:
            return self.projected(design, self.guess(rows), rows)
        xp, coef, p = namespace(rows.y), flattened(self.start), len(design.basis)
        if self.bounds is None:
            return xp.concatenate([design.factor.R @ (coef[:p] * ~design.factor.dropped), coef[p:]])
        invertible = design.basis + xp.diag(design.factor.dropped.astype(coef.dtype))
        return xp.concatenate([xp.linalg.solve(invertible, coef[:p]), coef[p:]])

    def limits(self, design: Orthonormalized, theta: Array) -> tuple[Array, Array]:
        xp, dropped = namespace(theta), self.collinear(design)
        lower, upper = self.bounds or (xp.full_like(theta, -np.inf), xp.full_like(theta, np.inf))
        scales = xp.pad(nonzero_or_one(design.basis.diagonal()), (0, len(self.extra)), constant_values=1)
        return xp.where(dropped, 0, lower / constant(scales)), xp.where(dropped, 0, upper / constant(scales))

    def search(self, design: Orthonormalized, rows: Rows) -> newton.Minimum:
        """Tall data on the host starts from the fit to some of its rows."""
        start, (p, n) = self.first(design, rows), design.columns.shape
        if (
            namespace(start) is np
            and self.takes_any_rows
            and self.start is None
            and n >= max(_TALL, _ROWS_PER_COLUMN * p)
        ):
            some = np.sort(np.random.default_rng(0).integers(n, size=n // _THINNING))
            offset = None if rows.x.offset is None else rows.x.offset[some]
            few = Rows(Regressors(rows.x.X[:0], offset), rows.y[some], rows.weights[some] * _THINNING)
            rough = dataclasses.replace(self, tol=_ROUGH, max_steps=10)
            found = rough.descend(design._replace(columns=design.columns.take(some, 1)), start, few)
            if found.is_optimal and not found.axes.is_flat.any():
                whole = self.descend(design, found.theta, rows)
                return whole if whole.is_optimal else self.descend(design, start, rows)
        return self.descend(design, start, rows)

    @compiled_off_host
    def linearize(self, design: Orthonormalized, coef: Array, rows: Rows) -> Linearization:
        (X, offset), weights, xp, p = rows.x, rows.weights, namespace(rows.y), len(design.basis)
        index, held = _with_offset(X @ coef[:p], offset), self.collinear(design) | self.held(coef)
        found = self.given(index, rows)._derivatives(index, rows.y, coef[p:])
        theta = xp.concatenate([design.factor.R @ coef[:p], coef[p:]])
        point = _point(theta, design.columns, weights, _on_rows(found))
        root = self.bread(point, held)
        basis, slopes = self.coefficients(design, root), masked(found.slopes, weights)
        if len(coef) > p:
            return self.from_scores(xp.hstack([X * slopes[0][:, None], slopes[1:].T]), point, basis, rows)
        # In units of the mean curvature, the score is a residual and the rest is as for least squares.
        curvatures = masked(found.curvatures[0, 0], weights)
        mean = nonzero_or_one(weights @ absolute(curvatures) / weights.sum())
        fit = Linearization(
            X,
            slopes[0] / -mean,
            weights * mean,
            rows.observations,
            basis,
            ~basis.any(1),
            curvature=curvatures / mean,
            classical=xp.eye(p, dtype=X.dtype),
            is_likelihood=self.is_likelihood,
            lacks=Lacks(model=not (self.is_likelihood or self.is_location)),
        ).with_noise(design.factor.lengths * mean**0.5, coef, index)
        return (
            fit._replace(classical=_location_meat(fit, point.hessian @ root, mean))
            if self.is_location
            else fit
        )


@jitted
def _by_autodiff(estimator: IndexLoss, index: Array, y: Array, extra: Array) -> Derivatives:
    return Derivatives.by_autodiff(lambda index, extra: estimator.loss(index, y, extra), index, extra)


def _location_meat(fit: Linearization, inverse_root: Array, mean: Array) -> Array:
    """Huber's (1981) covariance for errors of one distribution, which is a multiple of `inv(X'WX)`."""
    assert fit.curvature is not None
    scatter = fit.counts @ (fit.curvature - 1) ** 2 / nonzero_or_one(fit.nobs - 1)
    variance = fit.rss / mean / nonzero_or_one(fit.df_resid) * (1 + fit.rank * scatter / fit.nobs) ** 2
    return variance * inverse_root.T @ inverse_root
