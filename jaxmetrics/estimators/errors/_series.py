"""The algebra of a stationary autoregression whose innovations have variance one."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxmetrics.runtime.arguments import namespace
from jaxmetrics.runtime.backend import jitted
from jaxmetrics.runtime.precision import full_precision


def predictors(rho: Any) -> tuple[Any, Any]:
    """Row `k` turns a value and the `k` before it into an innovation; and whether `rho` is stationary.

    Levinson's recursion, run from the full order down.
    """
    xp, order = namespace(rho), len(rho)
    rows, variance, stationary = [], 1.0, xp.array(True)
    for known in range(order, -1, -1):
        row = [xp.ones(1, rho.dtype), -rho, xp.zeros(order - known, rho.dtype)]
        rows.append(xp.concatenate(row) / variance**0.5)
        if known:
            stationary &= abs(rho[-1]) < 1
            last = xp.where(stationary, rho[-1], 0)
            rho, variance = (rho[:-1] + last * rho[:-1][::-1]) / (1 - last**2), variance / (1 - last**2)
    return xp.stack(rows[::-1]), stationary


def _state_space(rho: Array, gaps: Array) -> tuple[Array, Array]:
    """The covariance of the last `order` values, and their move over each gap. Gap 0 starts a series."""
    order = len(rho)
    table = predictors(rho)[0]
    whitening = jnp.stack([jnp.roll(table[k, :order], order - 1 - k) for k in range(order)])
    companion = jnp.eye(order, k=-1, dtype=rho.dtype).at[0].set(rho)

    def multiply(bit: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        def include(products: Array) -> Array:
            return jnp.where(
                (gaps >> bit & 1)[:, None, None], (products[..., None] * power[None, None]).sum(2), products
            )

        products, power = state
        return lax.cond((gaps >> bit).any(), include, lambda same: same, products), power @ power

    start = jnp.eye(order, dtype=rho.dtype)[None] * (gaps > 0)[:, None, None]
    return jnp.linalg.inv(whitening.T @ whitening), lax.fori_loop(0, 31, multiply, (start, companion))[0]


@full_precision("values")
@jitted
def innovations(rho: Array, gaps: Array, values: Array) -> Array:
    """Whiten sorted rows by the Kalman filter, which is exact across gaps."""
    stationary, transitions = _state_space(rho, gaps)

    def spread(covariance: Array, transition: Array) -> tuple[Array, Array]:
        covariance = stationary + transition @ (covariance - stationary) @ transition.T
        gain = covariance[0] / covariance[0, 0]
        return covariance - jnp.outer(gain, covariance[0]), covariance[0]

    def step(mean: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        transition, gain, value = row
        mean = (transition[:, :, None] * mean[None]).sum(1)
        return mean + gain[:, None] * (value - mean[0])[None], value - mean[0]

    first_rows = lax.scan(spread, stationary, transitions)[1]
    start = jnp.zeros((len(rho), values.shape[1]), values.dtype)
    surprises = lax.scan(step, start, (transitions, first_rows / first_rows[:, :1], values))[1]
    return surprises / jnp.sqrt(first_rows[:, :1])


@full_precision("X")
@jitted
def sandwiched(rho: Array, gaps: Array, X: Array) -> Array:
    """`X' Omega X` for sorted rows, from each row's covariances with those before it."""
    stationary, transitions = _state_space(rho, gaps)

    def step(past: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        past = (row[0][:, :, None] * past[None]).sum(1) + jnp.outer(stationary[0], row[1])
        return past, past[0]

    lower = X.T @ lax.scan(step, jnp.zeros((len(rho), X.shape[1]), X.dtype), (transitions, X))[1]
    return lower + lower.T - stationary[0, 0] * X.T @ X
