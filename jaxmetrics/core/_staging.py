"""Host arrays laid out for the device: padded so that nearby sizes compile once, aligned to spare a copy."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmetrics._arguments import namespace

_ALIGNMENT = 64
_SMALL = 2**16
_BLOCK_ELEMENTS = 2**16


def padded_length(n: int, p: int) -> int:
    """Nearby sample sizes share one length. Larger data is padded less."""
    size = n * max(p, 8)
    steps_per_doubling = 1 if size <= 2**13 else 4 if size <= 2**17 else 8 if size <= 2**20 else 32
    step = max(2 ** n.bit_length() // (2 * steps_per_doubling), 64)
    return step * -(-n // step)


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    offset = -memory.ctypes.data % _ALIGNMENT
    return memory[offset : offset + size].view(dtype).reshape(shape)


def to_device(array: Any, dtype: np.dtype, rows: int) -> jax.Array:
    """Cast, pad with zero rows and align in one copy."""
    if namespace(array) is jnp:
        return jnp.asarray(array, dtype)
    staged = _aligned((rows, *array.shape[1:]), dtype)
    staged[: len(array)], staged[len(array) :] = array, 0
    return jax.device_put(staged)


class Staged(NamedTuple):
    """A float64 matrix, `values`, that is the top left corner of `padded`."""

    values: np.ndarray
    padded: np.ndarray


def _blank(n: int, p: int) -> tuple[Staged, list[slice]]:
    """Room for a matrix, and blocks of its rows that fit the cache.

    Small data also gets zero columns, so that a study's many specifications share a compilation.
    """
    width = max(8, 2 ** (p - 1).bit_length()) if n * p <= _SMALL else p
    padded = _aligned((max(padded_length(n, width), width), width), np.dtype(np.float64))
    padded[n:], padded[:, p:] = 0, 0
    step = max(_BLOCK_ELEMENTS // width, 256)
    return Staged(padded[:n, :p], padded), [
        slice(first, first + step) for first in range(0, n if p else 0, step)
    ]


def stage(n: int, p: int, parts: Callable[[slice], Iterable[np.ndarray]]) -> Staged:
    """Build a matrix from `parts(rows)`, which yields its columns in arrays `(k, rows)`."""
    staged, blocks = _blank(n, p)
    for rows in blocks:
        staged.values[rows] = np.concatenate(list(parts(rows))).T
    return staged


def side_by_side(*arrays: np.ndarray) -> Staged:
    """Vectors and matrices as the columns of one matrix."""
    matrices = [array if array.ndim == 2 else array[:, None] for array in arrays]
    staged, blocks = _blank(len(arrays[0]), sum(matrix.shape[1] for matrix in matrices))
    if len(matrices) == 1:
        staged.values[:], blocks = matrices[0], []
    for rows in blocks:
        np.concatenate([matrix[rows] for matrix in matrices], axis=1, out=staged.values[rows])
    return staged
