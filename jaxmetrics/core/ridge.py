"""Ridge regression."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike

from jaxmetrics._execution import in_transformation
from jaxmetrics._precision import full_precision
from jaxmetrics.core._data import on_device
from jaxmetrics.core._fitting import Estimator, conclude, fit_batch
from jaxmetrics.core._moments import moments_by_part, pose_parts
from jaxmetrics.core._penalized import check_path, penalized_arguments, penalized_solution
from jaxmetrics.core._standardize import (
    Options,
    Outcome,
    Standardized,
    fits_gram,
    pose,
    scaled_columns,
    standardize,
)
from jaxmetrics.core.solution import Solution
from jaxmetrics.solvers.least_squares import try_cholesky
from jaxmetrics.solvers.penalized.problem import Gram
from jaxmetrics.solvers.penalized.spectral import Spectrum, decompose, solve_ridge


class _Reduction(NamedTuple):
    """With `Z = QR`, ridge of y on Z is ridge of `Q'y` on R. By Cholesky, `Q'y = inv(R') c` needs no Q."""

    Q: Array
    R: Array
    by_cholesky: Array


class _Design(NamedTuple):
    standardized: Standardized
    spectrum: Spectrum
    reduction: _Reduction | None


@jax.jit
def _decompose(design: Standardized, X: Array, options: Options) -> tuple[Spectrum, _Reduction | None]:
    X, options = lax.stop_gradient((X, options))

    def columns() -> Array:
        return scaled_columns(X, design.share, design.center, design.inverse_length)

    reduction = None
    if X.shape[0] > X.shape[1] and isinstance(design.gram, Gram):
        R, _, trusted = try_cholesky(design.gram.G + jnp.diag(design.dropped.astype(X.dtype)))
        Q, R = lax.cond(trusted, lambda: (jnp.zeros_like(X), R), lambda: tuple(jnp.linalg.qr(columns())))
        reduction = _Reduction(Q, R, trusted)
    A = reduction.R if reduction else columns()
    l2_weight = options.penalty_weights(design.scale * design.inverse_length)[1]
    return decompose(A, l2_weight, ~design.dropped, all_penalized=options.penalty_factor is None), reduction


def _prepare(X: Array, weights: Array, options: Options) -> _Design:
    standardized = standardize(X, weights, options)
    return _Design(standardized, *_decompose(standardized, X, options))


def _solution(scaled: Array, design: Standardized, outcome: Outcome, data: Any, options: Options) -> Solution:
    steps, check = jnp.ones(len(scaled), jnp.int32), check_path(outcome, scaled)
    return penalized_solution(scaled, steps, check, design, outcome, data, options, loss_multiple=2)


@jax.jit
def _fit(design: _Design, X: Array, y: Array, weights: Array, options: Options) -> Solution:
    standardized, spectrum, reduction = design
    outcome = pose(standardized, X, y, options)
    target = jnp.sqrt(standardized.share) * (lax.stop_gradient(y) - outcome.center)
    if reduction:
        Q, R, by_cholesky = reduction
        target = lax.cond(
            by_cholesky, lambda: solve_triangular(R, outcome.problem.c, trans="T"), lambda: target @ Q
        )
    scaled = solve_ridge(spectrum, target, outcome.lam)
    return _solution(scaled, standardized, outcome, (X, y, weights), options)


RIDGE = Estimator(_prepare, _fit)


@jax.jit
def ridge_from_gram(design: Standardized, outcome: Outcome, options: Options) -> tuple[Solution, Array]:
    """Without derivatives; and whether the columns are far enough from collinear for every digit."""
    G, problem = design.gram[0], outcome.problem
    R, _, trusted = try_cholesky(G + jnp.diag(design.dropped + 4 * len(G) * jnp.finfo(G.dtype).eps))
    spectrum = decompose(R, problem.l2_weight, ~design.dropped, all_penalized=options.penalty_factor is None)
    scaled = solve_ridge(spectrum, solve_triangular(R, problem.c, trans="T"), outcome.lam)
    return _solution(scaled, design, outcome, None, options), trusted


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
    n, p = data.x.shape
    if not data.batched and not in_transformation() and n > p and fits_gram(n, p):
        design, outcome = pose_parts(moments_by_part(data), np.ones(1), options)
        solution, trusted = ridge_from_gram(design, outcome, options)
        if trusted:
            return conclude(solution, data, invalid)
    return conclude(fit_batch(RIDGE, on_device(data), options), data, invalid)
