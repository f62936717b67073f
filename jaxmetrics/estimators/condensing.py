"""A few stand-in rows with the weighted means and products of many.

Least squares, with or without a penalty, gives the same fit on them. So data in batches or on several devices
needs no estimators of its own.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmetrics.runtime.backend import jitted
from jaxmetrics.runtime.partition import Partition, map_groups
from jaxmetrics.runtime.precision import own_settings
from jaxmetrics.solvers.least_squares import triangularize

_MOST_WAITING_ELEMENTS = 2**18


def condense(table: Array, weights: Array) -> tuple[Array, Array]:
    """`k + 1` rows and their weights, for `(n, k)` with `n > k`. A constant column stays exactly constant."""
    count, total = table.shape[1] + 1, weights.sum()
    first = table[weights.argmax()]
    shifted = jnp.where(weights[:, None] != 0, table - first[None], 0)
    rough_mean = weights @ shifted / jnp.where(total == 0, 1, total)
    R = triangularize(
        jnp.column_stack([jnp.ones_like(weights), shifted - rough_mean[None]]), jnp.sqrt(weights)
    )
    # A reflection spreads the factor's first row, which holds the means, evenly over all its rows.
    scaled, root = R[:, 1:] / R[0, 0], count**0.5
    sums = scaled[1:].sum(0)[None]
    spread = jnp.vstack([sums, root * scaled[1:] - sums / (root - 1)])
    rows = first[None] + ((rough_mean + scaled[0])[None] + spread)
    return jnp.where(total == 0, 0, rows), jnp.full(count, total / count)


@jitted
def _condense_part(item: tuple[tuple[Array, Array], Array, None]) -> tuple[Array, Array]:
    (table, weights), real, _ = item
    return condense(table, weights * real)


class Condenser:
    """Stand-in rows for each of `count` parts of the rows, which arrive in batches."""

    def __init__(self, count: int = 1) -> None:
        self._count = count
        self._waiting: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def _condensed(
        self, table: np.ndarray, weights: np.ndarray, parts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        partition = Partition(parts, self._count)
        present = np.flatnonzero(partition.sizes)
        with own_settings():
            rows, shares = map_groups(_condense_part, partition, present, (table, weights))
        return rows.reshape(-1, table.shape[1]), shares.ravel(), present.repeat(shares.shape[1])

    def add(self, table: np.ndarray, weights: np.ndarray, parts: np.ndarray | None = None) -> None:
        parts = np.zeros(len(table), np.uint8) if parts is None else parts
        self._waiting.append(self._condensed(table, weights, parts))
        if len(self._waiting) > max(_MOST_WAITING_ELEMENTS // self._waiting[-1][0].size, 3):
            self._waiting = [self.result()]

    def result(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows, their weights and their parts."""
        if len(self._waiting) == 1:
            return self._waiting[0]
        return self._condensed(*map(np.concatenate, zip(*self._waiting, strict=True)))
