"""One design under many sets of weights: the Gram matrices, and what each leaves undetermined."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_BLOCK_ELEMENTS = 2**18
_SINGULAR = 1e-10


def weighted_grams(Q: np.ndarray, weights: Callable[[slice], np.ndarray], count: int) -> np.ndarray:
    """`Q' diag(w) Q` for each of the `count` rows of `weights(rows)`. Many share the columns' products."""
    n, p = Q.shape
    upper, grams = np.triu_indices(p), np.zeros((count, p, p))
    shared = count >= p / 2
    step = max(_BLOCK_ELEMENTS // (max(len(upper[0]), count) if shared else p), 256)
    packed = np.zeros((count, len(upper[0])))
    for rows in (slice(first, first + step) for first in range(0, n, step)):
        if shared:
            columns = np.ascontiguousarray(Q[rows].T)
            packed += weights(rows) @ np.concatenate([columns[j:] * columns[j] for j in range(p)]).T
        else:
            grams += [Q[rows].T * own @ Q[rows] for own in weights(rows)]
    if shared:
        grams[:, upper[0], upper[1]] = grams[:, upper[1], upper[0]] = packed
    return grams


class Inverses(NamedTuple):
    matrices: np.ndarray
    """Zero in each singular direction."""
    undetermined: np.ndarray
    """`(count, p)`: the coefficients that move along those directions."""


def invert(grams: np.ndarray, basis: np.ndarray) -> Inverses:
    """For Gram matrices of `X @ basis`, whose columns are orthonormal or zero."""
    values, vectors = np.linalg.eigh(grams)
    null = values <= _SINGULAR * values[:, -1:]
    inverses = vectors / np.where(null, np.inf, values)[:, None] @ vectors.swapaxes(1, 2)
    loadings = ((basis @ (vectors * null[:, None])) ** 2).sum(2)
    return Inverses(inverses, loadings > _SINGULAR * (basis**2).sum(1))
