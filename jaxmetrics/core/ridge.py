"""Ridge regression."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmetrics._precision import full_precision
from jaxmetrics.core._data import Estimator, conclude, fit_batch
from jaxmetrics.core._penalized import penalized_arguments, penalized_solution
from jaxmetrics.core._standardize import Options, Standardized, pose, scaled_columns, standardize
from jaxmetrics.core.solution import Solution
from jaxmetrics.solvers.least_squares import Factor, decide_rank, solve_least_squares, triangularize
from jaxmetrics.solvers.penalized.spectral import Spectrum, decompose, solve_ridge


class _Tall(NamedTuple):
    """With `Z = QR`, ridge on `Z` is ridge on `R`, for the target `R` times any least-squares solution."""

    Z: Array
    R: Array
    factor: Factor


class _Design(NamedTuple):
    standardized: Standardized
    spectrum: Spectrum
    tall: _Tall | None


@jax.jit
def _decompose(design: Standardized, X: Array, options: Options) -> tuple[Spectrum, _Tall | None]:
    X, options = lax.stop_gradient((X, options))
    Z, tall = scaled_columns(X, design.share, design.center, design.inverse_length), None
    if X.shape[0] > X.shape[1]:
        R = triangularize(Z, jnp.ones_like(design.share))
        tall = _Tall(Z, R, decide_rank(R))
    l2_weight = options.penalty_weights(design.scale * design.inverse_length)[1]
    all_penalized = options.penalty_factor is None
    return decompose(tall.R if tall else Z, l2_weight, ~design.dropped, all_penalized=all_penalized), tall


def _prepare(X: Array, weights: Array, options: Options) -> _Design:
    standardized = standardize(X, weights, options)
    return _Design(standardized, *_decompose(standardized, X, options))


@jax.jit
def _fit(design: _Design, X: Array, y: Array, weights: Array, options: Options) -> Solution:
    standardized, spectrum, tall = design
    outcome = pose(standardized, X, y, options)
    target = jnp.sqrt(standardized.share) * (lax.stop_gradient(y) - outcome.center)
    if tall:
        target = tall.R @ solve_least_squares(tall.factor, tall.Z, target, jnp.ones_like(target)).coef
    scaled = solve_ridge(spectrum, target, outcome.lam)
    iterations = jnp.ones(len(scaled), jnp.int32)
    return penalized_solution(
        scaled, iterations, standardized, outcome, (X, y, weights), options, loss_multiple=2
    )


@full_precision("X", "y")
def ridge(
    X: ArrayLike,
    y: ArrayLike,
    lam: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    penalty_factor: ArrayLike | None = None,
    intercept: bool = True,
    standardize: bool = True,
) -> Solution:
    """Minimise `sum w u^2 / sum w + lam sum f (s b)^2`, for every `lam` from one decomposition.

    The symbols, arguments and result are those of `elastic_net`. With `l1_ratio=0` that has the same
    coefficients and half the loss.

    >>> ridge([[-1], [1]], [-2, 2], lam=[0.0, 1.0]).coef.round(12)
    array([[2.],
           [1.]])
    """
    given = Options(lam, 0.0, penalty_factor, intercept, standardize)
    data, options, invalid = penalized_arguments(X, y, weights, given)
    return conclude(fit_batch(Estimator(_prepare, _fit), data, options), data, invalid)
