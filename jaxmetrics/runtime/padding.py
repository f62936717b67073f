"""Host arrays laid out for the device: padded so that nearby sizes compile once, aligned to spare a copy."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmetrics.runtime.arguments import namespace
from jaxmetrics.runtime.memory import refuse_beyond_memory

_ALIGNMENT = 64
_BLOCK_ELEMENTS = 2**16


def padded_length(n: int, p: int) -> int:
    """Nearby sample sizes share one length. Larger data is padded less."""
    size = n * max(p, 8)
    steps_per_doubling = 1 if size <= 2**13 else 4 if size <= 2**17 else 8 if size <= 2**20 else 32
    step = max(2 ** n.bit_length() // (2 * steps_per_doubling), 64)
    return step * -(-n // step)


def aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty array that JAX on a CPU can use in place."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    offset = -memory.ctypes.data % _ALIGNMENT
    return memory[offset : offset + size].view(dtype).reshape(shape)


def to_device(array: Any, dtype: np.dtype, rows: int) -> jax.Array:
    """Cast, pad with zero rows and align in one copy."""
    if namespace(array) is jnp:
        return jnp.asarray(array, dtype)
    staged = aligned((rows, *array.shape[1:]), dtype)
    staged[: len(array)], staged[len(array) :] = array, 0
    return jax.device_put(staged)


def from_columns(n: int, p: int, parts: Callable[[slice], Iterable[np.ndarray]]) -> np.ndarray:
    """A matrix from `parts(rows)`, which yields its columns in arrays `(k, rows)`, a cache-full at a time."""
    refuse_beyond_memory(f"a matrix of {n:,} rows and {p:,} columns", n * p)
    matrix, step = np.empty((n, p)), max(_BLOCK_ELEMENTS // max(p, 1), 256)
    for rows in (slice(first, first + step) for first in range(0, n if p else 0, step)):
        matrix[rows] = np.concatenate(list(parts(rows))).T
    return matrix
