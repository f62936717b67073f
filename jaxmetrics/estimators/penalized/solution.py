"""What ridge, LASSO and elastic net share: their arguments, derivative and certificate."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmetrics.estimators.data import Data, checked_linear_data
from jaxmetrics.estimators.penalized.standardize import Options, Outcome, Standardized, fits_gram
from jaxmetrics.estimators.shards import condensed
from jaxmetrics.estimators.solution import Solution, status_of
from jaxmetrics.losses import penalty, sum_of_squares
from jaxmetrics.runtime.arguments import checked, nonnegative, shaped
from jaxmetrics.runtime.arrays import lax, xp
from jaxmetrics.runtime.backend import dispatched, in_numpy
from jaxmetrics.runtime.batching import batch_map, chunk_size
from jaxmetrics.solvers.implicit import found, implicit_root
from jaxmetrics.solvers.penalized.problem import Check, tolerance

_REFINEMENTS = 4
_LARGE_PATH = 2**20


def penalized_arguments(X: Any, y: Any, weights: Any, given: Options) -> tuple[Data, Options, Any]:
    """The checked data and options, and the mask of the values of `lam` that have a bad option."""
    data = checked_linear_data(*condensed(X, y, weights), needs_more_rows=False)
    lam, invalid = nonnegative("lam", shaped("lam", given.lam, (), ("L",)), data.dtype)
    l1_ratio = shaped("l1_ratio", given.l1_ratio, ())
    l1_ratio, bad_ratio = checked(
        "l1_ratio", l1_ratio, data.dtype, lambda r: (r >= 0) & (r <= 1), "from 0 to 1"
    )
    factor = given.penalty_factor
    if factor is not None:
        factor = shaped("penalty_factor", factor, data.x.shape[1:], because=", an entry per column of X")
        factor, bad_factor = nonnegative("penalty_factor", factor, data.dtype)
        invalid |= bad_factor.any()
    for name in ("intercept", "standardize"):
        flag = getattr(given, name)
        if not isinstance(flag, bool | np.bool_ | jax.Array):
            raise TypeError(f"{name} must be True or False; got {flag!r}")
    return data, given._replace(lam=lam, l1_ratio=l1_ratio, penalty_factor=factor), invalid | bad_ratio


def job_shape(data: Data) -> tuple[int, ...]:
    """What a compilation depends on. From a Gram matrix, that is not the number of rows."""
    return data.x.shape[1:] if fits_gram(*data.x.shape) else data.x.shape


def _differentiable(
    item: tuple[Array, Array, Array],
    design: Standardized,
    data: tuple[Array, Array, Array],
    options: Options,
) -> tuple[Array, Array]:
    """Attach derivatives to one fit's scaled coefficients, and to its intercept and loss.

    The expressions here are evaluated only when something is differentiated.
    """
    lam, known, summary = item
    X, y, weights = data
    share = weights / weights.sum()
    mean = share @ X
    x_center, y_center = jnp.where(options.intercept, mean, 0), jnp.where(options.intercept, share @ y, 0)
    scale = jnp.sqrt(jnp.where(design.rescaled, share @ (X - mean[None]) ** 2, 1))
    l1, l2 = (lam * weight for weight in options.penalty_weights(scale * design.inverse_length))
    centered = X - x_center[None]

    fixed_l1, fixed_l2 = jax.lax.stop_gradient((l1, l2))
    active = ((known != 0) | (fixed_l1 == 0)) & ~design.dropped

    def residuals(scaled: Array) -> Array:
        return y - y_center - centered @ (jnp.where(active, scaled, 0) * design.inverse_length)

    def on_support(scaled: Array) -> Array:
        correlation = (share * residuals(scaled)) @ centered * design.inverse_length
        return jnp.where(active, l1 * jnp.sign(known) + l2 * scaled - correlation, scaled)

    def solve(rhs: Array) -> Array:
        def refine(_: Array, guess: Array) -> Array:
            product = design.gram.times(jnp.where(active, guess, 0)) + fixed_l2 * guess
            return guess + nearly_solve(rhs - jnp.where(active, product, guess))

        return jax.lax.fori_loop(0, _REFINEMENTS, refine, jnp.zeros_like(rhs))

    nearly_solve = design.gram.solver(active, fixed_l2)
    scaled = implicit_root(on_support, known, solve)
    intercept = y_center - x_center @ (scaled * design.inverse_length)
    loss = sum_of_squares(residuals(scaled), share) / 2 + penalty(scaled, l1, l2)
    return scaled, implicit_root(
        lambda values: values - jnp.stack([intercept, loss]), summary, lambda rhs: rhs
    )


def check_path(outcome: Outcome, scaled: Array) -> Check:
    problem, items = outcome.problem, (scaled, outcome.problem.correlation(scaled), outcome.lam)
    # With many columns, a temporary per penalty would rival X in size.
    return (
        lax.map(lambda item: problem.check(*item), items)
        if scaled.size > _LARGE_PATH
        else problem.check(*items)
    )


@dispatched
def penalized_solution(
    scaled: Array,
    iterations: Array,
    check: Check,
    design: Standardized,
    outcome: Outcome,
    data: tuple[Array, Array, Array] | None,
    options: Options,
    loss_multiple: float = 1,
) -> Solution:
    """The standardised problem's `(L, p)` coefficients in the user's units. Only `data` gives derivatives."""
    scaled, iterations, (optimality, explained, cost) = found((scaled, iterations, check))
    loss = xp.maximum(outcome.mean_square - explained, 0) / 2 + cost
    intercept = outcome.center - scaled @ (design.center * design.inverse_length)

    summary = xp.stack([intercept, loss], 1)
    if data is not None and not in_numpy():
        batch, chunk = (
            (options.lam.ravel(), scaled, summary),
            chunk_size(data[0].size, lapack_work=min(data[0].shape) ** 3),
        )
        scaled, summary = batch_map(_differentiable, batch, design, data, options, chunk=chunk)
    status = status_of((optimality <= tolerance(scaled.dtype)) & xp.isfinite(loss))
    coef, dropped = scaled * design.inverse_length[None], xp.broadcast_to(design.dropped, scaled.shape)
    solution = Solution(
        coef, summary[:, 0], loss_multiple * summary[:, 1], optimality, iterations, status, dropped
    )
    return jax.tree.map(lambda leaf: leaf.reshape(options.lam.shape + leaf.shape[1:]), solution)
