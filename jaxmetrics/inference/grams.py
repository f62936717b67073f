"""One design under many sets of weights: the Gram matrices, and what each leaves undetermined."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxmetrics.runtime.arguments import namespace
from jaxmetrics.runtime.types import Array
from jaxmetrics.solvers.implicit import constant
from jaxmetrics.solvers.rank import lost_columns, negligible

_BLOCK_ELEMENTS = 2**18
_FAR_FROM_SINGULAR = 1e6


def weighted_grams(Q: np.ndarray, weights: Callable[[slice], Array], count: int) -> np.ndarray:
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
    """Zero in the columns that are lost."""
    undetermined: np.ndarray
    """`(count, p)`: the coefficients that take part in a combination that cancels."""


def invert(grams: Array, basis: Array) -> Inverses:
    """For Gram matrices of `X @ basis`, whose columns are orthonormal or zero."""
    if (xp := namespace(grams, basis)) is np:
        with contextlib.suppress(np.linalg.LinAlgError):
            inverses = np.linalg.inv(grams)
            if (np.abs(inverses).max((1, 2)) * grams.max((1, 2))).max() < _FAR_FROM_SINGULAR:
                return Inverses(inverses, np.tile(~basis.any(1), (len(grams), 1)))
    lost, combinations = lost_columns(constant(grams))
    gone, identity = lost[:, :, None] | lost[:, None], xp.eye(len(basis), dtype=grams.dtype)[None]
    inverses = xp.where(gone, 0, xp.linalg.inv(xp.where(gone, identity, grams)))
    loadings = ((basis[None] @ (combinations[..., lost.any(0)] if xp is np else combinations)) ** 2).sum(2)
    return Inverses(inverses, ~negligible(loadings, (basis**2).sum(1)[None]))
