"""Passes over a tall matrix in blocks of rows, which stay in cache and spare a scaled copy of the whole."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from jax import Array

from jaxmetrics.runtime.arrays import lax, updated, xp
from jaxmetrics.runtime.execution import on_cpu

T = TypeVar("T")

_BLOCK_ELEMENTS = 2**15
_LEAST_ROWS = 1024
_PANEL_COLUMNS = 128


def fold_rows(
    step: Callable[[T, Array, Array], T],
    start: T,
    X: Array,
    row_scale: Array,
    center: Array | None = None,
    least_rows: int = _LEAST_ROWS,
) -> T:
    """Fold `step` over blocks of the rows of `diag(row_scale) (X - center)`, each with its scales."""
    n, p = X.shape
    count = max(1, n // max(_BLOCK_ELEMENTS // p, least_rows)) if on_cpu() else 1
    rows = -(-n // count)

    def fold(index: Array | int, state: T) -> T:
        # The last block slides back to fit, so the rows that it repeats get no weight.
        first = xp.minimum(index * rows, n - rows)
        scale = lax.dynamic_slice_in_dim(row_scale, first, rows) * (first + xp.arange(rows) >= index * rows)
        block = lax.dynamic_slice_in_dim(X, first, rows)
        block = (block if center is None else block - center[None]) * scale[:, None]
        return step(state, lax.optimization_barrier(block), scale)

    return fold(0, start) if count == 1 else lax.fori_loop(0, count, fold, start)


def gram(X: Array, row_scale: Array, center: Array | None = None) -> tuple[Array, Array]:
    """`Z'Z` and `Z' row_scale`, for `Z = diag(row_scale) (X - center)`.

    A wide product is built from its upper panels alone, since XLA does not use the symmetry.
    """
    p = X.shape[1]
    count = max(1, min(p // _PANEL_COLUMNS, 4)) if on_cpu() else 1
    edges = [p * k // count for k in range(count + 1)]
    spans = list(itertools.pairwise(edges))

    def add(sums: list[Array], block: Array, scale: Array) -> list[Array]:
        terms = [*(block[:, a:b].T @ block[:, a:] for a, b in spans), scale @ block]
        return [total + term for total, term in zip(sums, terms, strict=True)]

    zeros = [xp.zeros(shape, X.dtype) for shape in [*((b - a, p - a) for a, b in spans), (p,)]]
    *panels, column_sums = fold_rows(add, zeros, X, row_scale, center)
    if count == 1:
        return panels[0], column_sums
    # Padding and stacking the panels instead can take jax 0.10 minutes to compile.
    product = xp.zeros((p, p), X.dtype)
    for (a, b), panel in zip(spans, panels, strict=True):
        product = updated(updated(product, np.s_[a:b, a:], panel), np.s_[b:, a:b], panel[:, b - a :].T)
    return product, column_sums


def row_blocks(n: int, p: int) -> list[slice]:
    """Slices of `n` rows of `p` entries. Each fits the cache, unless its Gram matrix would be larger."""
    step = max(2 * _BLOCK_ELEMENTS // max(p, 1), min(4 * p, 4 * _LEAST_ROWS))
    return [slice(first, min(first + step, n)) for first in range(0, n, step)]


@np.errstate(all="ignore")
def host_gram(
    columns: Sequence[np.ndarray], weights: np.ndarray, center: Any = None, rows: Any = None, out: Any = None
) -> np.ndarray:
    """`Z'WZ` for the matrices side by side, or with `center` for `[Z - center, 1]`; on some `rows` or all.

    BLAS uses the symmetry, and needs no compilation.
    """
    edges = [0, *itertools.accumulate(part.shape[1] for part in columns)]
    k, uniform = edges[-1] + (center is not None), weights.min() == weights.max()
    blocks = row_blocks(len(weights if rows is None else rows), k) or [slice(0, 0)]
    as_given = uniform and center is None and rows is None and len(columns) == 1 and columns[0].dtype == float
    buffer, product = (
        np.empty((0 if as_given else blocks[0].stop, k)),
        np.empty((k, k)) if out is None else out,
    )
    for span in blocks:
        chosen = span if rows is None else rows[span]
        block = columns[0][chosen] if as_given else buffer[: span.stop - span.start]
        for part, a, b in () if as_given else zip(columns, edges, edges[1:], strict=False):
            np.subtract(part[chosen], 0.0 if center is None else center[a:b], out=block[:, a:b])
        if center is not None:
            block[:, -1] = 1
        if not uniform:
            block *= np.sqrt(weights[chosen])[:, None]
        if span.start:
            product += block.T @ block
        else:
            np.matmul(block.T, block, out=product)
    if uniform and weights[0] != 1:
        product *= weights[0]
    return product
