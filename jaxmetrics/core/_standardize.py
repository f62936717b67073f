"""From the user's data to the penalised problem on centred columns of unit length. No derivative passes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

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
    """The problem without its Gram matrix, which a compiled function would copy to return."""
    lam: Array


def scaled_columns(X: Array, share: Array, center: Array, inverse_length: Array) -> Array:
    return (X - center[None]) * jnp.sqrt(share)[:, None] * inverse_length[None]


@jax.jit
def standardize(X: Array, weights: Array, options: Options) -> Standardized:
    X, weights = lax.stop_gradient((X, weights))
    (n, p), share = X.shape, weights / weights.sum()
    as_gram = p <= min(max(n, _SMALL_GRAM), _LARGEST_GRAM)
    # The second pass also measures the rounding in the first, so a constant column has no variance left.
    rough_mean = share @ X
    if as_gram:
        covariance, drift = gram(X, jnp.sqrt(share), rough_mean)
        covariance -= jnp.outer(drift, drift)
        variance = jnp.diagonal(covariance)
    else:
        deviations = X - rough_mean[None]
        drift = (share[:, None] * deviations).sum(0)
        variance = (share[:, None] * deviations**2).sum(0) - drift**2
    mean = rough_mean + drift
    info = jnp.finfo(X.dtype)
    varies = variance > (4 * info.eps * mean) ** 2

    center = jnp.where(options.intercept, mean, 0)
    square = jnp.where(varies, variance, 0) + (mean - center) ** 2
    # A column whose squares are out of range must fail the fit, not pass for a constant.
    underflows = (mean != 0) & (variance + mean**2 < info.tiny / info.eps)
    inverse_length = jnp.where(square > 0, lax.rsqrt(square), 0)
    inverse_length = jnp.where(underflows | ~jnp.isfinite(variance), jnp.nan, inverse_length)
    product: Gram | Columns
    if as_gram:
        product = Gram(
            (covariance + jnp.outer(mean - center, mean - center)) * jnp.outer(inverse_length, inverse_length)
        )
    else:
        product = Columns(scaled_columns(X, share, center, inverse_length))
    rescaled = varies & options.standardize
    return Standardized(
        product, share, center, inverse_length, rescaled, jnp.sqrt(jnp.where(rescaled, variance, 1))
    )


@jax.jit
def _outcome(design: Standardized, X: Array, y: Array, options: Options) -> Outcome:
    X, y, options = lax.stop_gradient((X, y, options))
    center = jnp.where(options.intercept, (design.share * y).sum(), 0)
    weighted = design.share * (y - center)
    mean_square = (weighted * (y - center)).sum()
    c = jnp.zeros_like(design.center)
    c = design.inverse_length * fold_rows(lambda c, block, _: c + block.sum(0), c, X, weighted, design.center)
    lam_unit = design.scale * design.inverse_length
    # When y is orthogonal to every column, c is rounding noise and cannot set the scale.
    c_scale = jnp.maximum(jnp.abs(c).max(), jnp.sqrt(mean_square) / 100)
    problem = Problem(None, c, *options.penalty_weights(lam_unit), lam_unit, c_scale)  # type: ignore[arg-type]
    return Outcome(center, mean_square, problem, options.lam.ravel())


def pose(design: Standardized, X: Array, y: Array, options: Options) -> Outcome:
    outcome = _outcome(design, X, y, options)
    return outcome._replace(problem=outcome.problem._replace(gram=design.gram))
