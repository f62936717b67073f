"""From the user's data to the penalised problem on centred columns of unit length. No derivative passes."""

from typing import Any, NamedTuple

import jax
from jax import Array

from jaxmetrics.runtime.arrays import lax, xp
from jaxmetrics.runtime.backend import dispatched
from jaxmetrics.solvers.blocks import fold_rows, gram
from jaxmetrics.solvers.penalized.problem import Columns, Gram, Problem

_SMALL_GRAM = 256
_LARGEST_GRAM = 2000


class Options(NamedTuple):
    lam: Any
    l1_ratio: Any
    penalty_factor: Any
    intercept: Any
    standardize: Any

    def penalty_weights(self, scale: Array) -> tuple[Array, Array]:
        """The L1 and L2 weights at `lam = 1`, for coefficients that are penalised on the given `scale`."""
        factor = 1 if self.penalty_factor is None else self.penalty_factor
        return factor * self.l1_ratio * scale, factor * (1 - self.l1_ratio) * scale**2


class Standardized(NamedTuple):
    """The columns `sqrt(share) (X - center) inverse_length`, each of length one or dropped."""

    gram: Gram | Columns
    share: Array
    center: Array
    inverse_length: Array
    rescaled: Array
    """Which columns are penalised on the scale of their standard deviation."""
    scale: Array
    """That standard deviation, or one."""

    @property
    def dropped(self) -> Array:
        return self.inverse_length == 0


class Outcome(NamedTuple):
    center: Array
    mean_square: Array
    problem: Problem
    lam: Array


def scaled_columns(X: Array, share: Array, center: Array, inverse_length: Array) -> Array:
    columns = X - center[None]
    columns *= xp.sqrt(share)[:, None]  # in place in NumPy, which spares a copy of X
    columns *= inverse_length[None]
    return columns


def fits_gram(n: int, p: int) -> bool:
    return p <= min(max(n, _SMALL_GRAM), _LARGEST_GRAM)


def _scaling(
    mean: Array, variance: Array, noise: Array, options: Options
) -> tuple[Array, Array, Array, Array]:
    """The last four fields of `Standardized`. A variance at the level of `noise` is zero."""
    info = xp.finfo(mean.dtype)
    varies = variance > (4 * info.eps * mean) ** 2 + noise
    center = xp.where(options.intercept, mean, 0)
    square = xp.where(varies, variance, 0) + (mean - center) ** 2
    # A column whose squares are out of range must fail the fit, not pass for a constant.
    underflows = (mean != 0) & (variance + mean**2 < info.tiny / info.eps) & (noise < info.tiny / info.eps)
    inverse_length = xp.where(square > noise, lax.rsqrt(square), 0)
    inverse_length = xp.where(underflows | ~xp.isfinite(variance), xp.nan, inverse_length)
    rescaled = varies & options.standardize
    return center, inverse_length, rescaled, xp.sqrt(xp.where(rescaled, variance, 1))


def from_moments(
    share: Array, origin: Array, drift: Array, products: Array, options: Options
) -> Standardized:
    """`drift` and `products` are the first and second moments of the columns about `origin`."""
    mean, covariance = origin + drift, products - xp.outer(drift, drift)
    noise = 1e3 * xp.finfo(mean.dtype).eps * drift**2
    center, inverse_length, *scales = _scaling(mean, xp.diagonal(covariance), noise, options)
    product = (covariance + xp.outer(mean - center, mean - center)) * xp.outer(inverse_length, inverse_length)
    return Standardized(Gram(product), share, center, inverse_length, *scales)


def _standardize(X: Array, weights: Array, options: Options) -> Standardized:
    X, weights = lax.stop_gradient((X, weights))
    share = weights / weights.sum()
    # The second pass also measures the rounding in the first, so a constant column has no variance left.
    rough_mean = share @ X
    if fits_gram(*X.shape):
        products, drift = gram(X, xp.sqrt(share), rough_mean)
        return from_moments(share, rough_mean, drift, products, options)

    def add(sums: Array, block: Array, scale: Array) -> Array:
        return sums + xp.stack([scale @ block, (block**2).sum(0)])

    drift, squares = fold_rows(add, xp.zeros((2, X.shape[1]), X.dtype), X, xp.sqrt(share), rough_mean, 8)
    center, inverse_length, *scales = _scaling(rough_mean + drift, squares - drift**2, 0 * drift, options)
    return Standardized(
        Columns(scaled_columns(X, share, center, inverse_length)), share, center, inverse_length, *scales
    )


standardize = dispatched(_standardize)
standardize_in_place = jax.jit(_standardize, donate_argnums=0)


def _posed(
    design: Standardized, center: Array, mean_square: Array, c: Array, options: Options
) -> tuple[Any, ...]:
    options, lam_unit = lax.stop_gradient(options), design.scale * design.inverse_length
    # When y is orthogonal to every column, c is rounding noise and cannot set the scale.
    c_scale = xp.maximum(xp.abs(c).max(), xp.sqrt(mean_square) / 100)
    return (
        center,
        mean_square,
        options.lam.ravel(),
        (c, *options.penalty_weights(lam_unit), lam_unit, c_scale),
    )


@dispatched
def _outcome_vectors(design: Standardized, X: Array, y: Array, options: Options) -> tuple[Any, ...]:
    """Without the Gram matrix, which a compiled function would copy to return."""
    X, y = lax.stop_gradient((X, y))
    center = xp.where(options.intercept, (design.share * y).sum(), 0)
    weighted = design.share * (y - center)
    if isinstance(design.gram, Columns):
        c = (xp.sqrt(design.share) * (y - center)) @ design.gram.Z
    else:
        sums = fold_rows(lambda c, block, _: c + block.sum(0), 0 * design.center, X, weighted, design.center)
        c = design.inverse_length * sums
    return _posed(design, center, (weighted * (y - center)).sum(), c, options)


def _outcome(design: Standardized, center: Array, mean_square: Array, lam: Array, vectors: Any) -> Outcome:
    return Outcome(center, mean_square, Problem(design.gram, *vectors), lam)


def standardize_outcome(design: Standardized, X: Array, y: Array, options: Options) -> Outcome:
    return _outcome(design, *_outcome_vectors(design, X, y, options))


def outcome_from_moments(
    design: Standardized, center: Array, mean_square: Array, products: Array, options: Options
) -> Outcome:
    """`mean_square` and the `products` with each column are about the centres."""
    return _outcome(design, *_posed(design, center, mean_square, products * design.inverse_length, options))
