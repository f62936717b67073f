"""The Gauss-Newton model of a sum of squares at one point."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmetrics.runtime.arrays import xp

MOVE = 2.0**-16
"""Derivatives are carried at this size, so that they do not overflow before the values do."""
_SUMMED_PARAMETERS = 6
_LONGEST_SUM = 4096

Residuals = Callable[[Array], Array]


class Point(NamedTuple):
    """The Gauss-Newton model of the loss at `theta`."""

    theta: Array
    loss: Array
    descent: Array
    """`-J'r`."""
    curvature: Array
    """`J'J`."""


def _products_in_one_pass(table: Array) -> Array:
    """`table @ table.T`, at which XLA is slow for a few long rows. Short running sums keep their digits."""
    count, n = table.shape
    if n > _LONGEST_SUM:
        blocks = jnp.pad(table, ((0, 0), (0, -n % _LONGEST_SUM))).reshape(count, -1, _LONGEST_SUM)
        return jax.vmap(_products_in_one_pass, 1)(blocks).sum(0)
    upper, places = np.triu_indices(count), np.zeros((count, count), int)
    places[upper] = places[upper[::-1]] = np.arange(len(upper[0]))
    products = [table[i] * table[j] for i, j in zip(*upper, strict=True)]
    zeros = [np.zeros((), table.dtype)] * len(products)
    sums = lax.reduce(products, zeros, lambda first, second: jax.tree.map(jnp.add, first, second), [0])
    return jnp.stack(sums)[places]


def power_of_two(sizes: Array) -> Array:
    """Near each size, or one for a zero. Scaling by it is exact."""
    return xp.ldexp(xp.ones_like(sizes), xp.frexp(sizes)[1])


def with_changes(function: Residuals, theta: Array, moves: Array) -> tuple[Array, Array]:
    """The values, and a row for each parameter with its derivatives times its move."""
    return jax.vmap(lambda d: jax.jvp(function, (theta,), (d,)), out_axes=(None, 0))(jnp.diag(moves))


def linearize_residuals(residuals: Residuals, theta: Array) -> Point:
    resid, changes = with_changes(residuals, theta, jnp.full_like(theta, MOVE))
    table = lax.optimization_barrier(jnp.vstack([changes, resid[None]]))
    moments = table @ table.T if len(theta) > _SUMMED_PARAMETERS else _products_in_one_pass(table)
    return Point(theta, moments[-1, -1], -moments[-1, :-1] / MOVE, moments[:-1, :-1] / MOVE**2)
