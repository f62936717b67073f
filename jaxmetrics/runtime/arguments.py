"""Checks on arguments. Shapes and types always raise; values raise only outside a transformation."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils

from jaxmetrics.runtime.execution import in_transformation, is_spread
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.types import Array


def namespace(*arrays: Any) -> Any:
    """NumPy for data on the host, where an operation needs no compilation, and otherwise `jax.numpy`."""
    for array in arrays:
        if type(array) is not np.ndarray and isinstance(array, jax.Array):
            return jnp
    return jnp if in_transformation() else np


@functools.cache
def _is_real(dtype: np.dtype) -> bool:
    return any(jnp.issubdtype(dtype, kind) for kind in (jnp.floating, jnp.integer, jnp.bool_))


def real_array(name: str, value: Any) -> Any:
    """`value` as a NumPy or JAX array of real numbers. Masked entries become NaN."""
    if isinstance(value, list | tuple) and any(
        isinstance(item, jax.core.Tracer) for item in jax.tree.leaves(value)
    ):
        value = jnp.asarray(value)
    if is_spread(value) and not in_transformation():
        value = multihost_utils.process_allgather(value, tiled=True)
    if isinstance(value, np.ma.MaskedArray):
        value = np.ma.filled(value.astype(float), np.nan)
    try:
        # A new view, because JAX remembers an array's float32 copy by identity and reuses it under x64.
        array = value if isinstance(value, jax.Array) else np.asarray(value).view()
        if array.dtype == object and value is not None:
            array = array.astype(float)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{name} must be a dense array of real numbers; got {type(value).__name__}: {error}"
        ) from None
    if not _is_real(array.dtype):
        raise TypeError(
            f"{name} must hold real numbers; got {'None' if value is None else f'dtype {array.dtype}'}"
        )
    return array


def shaped(name: str, value: Any, *shapes: tuple[int | str, ...], because: str = "") -> Any:
    """`value` as a real array with one of `shapes`, in which a letter stands for any positive length."""
    array = real_array(name, value)

    def matches(shape: tuple[int | str, ...]) -> bool:
        return len(shape) == array.ndim and all(
            got > 0 if isinstance(want, str) else got == want
            for got, want in zip(array.shape, shape, strict=True)
        )

    if not any(map(matches, shapes)):
        expected = " or ".join(str(shape).replace("'", "") for shape in shapes)
        empty = ", which is empty" if array.size == 0 else ""
        raise InputError(f"{name} must have shape {expected}{because}; got {array.shape}{empty}")
    return array


def reject(bad: Any, message: Callable[[], str]) -> Any:
    """Raise if any entry of `bad` is true. Inside a transformation, return it for the status instead."""
    if not in_transformation() and bad.any():
        raise InputError(message())
    return bad


def absolute(values: Array) -> Array:
    """`abs`, whose result a type checker cannot follow through a union."""
    return values.__abs__()


def nan_if(bad: Any, value: Any) -> Any:
    return namespace(bad, value).where(bad, np.nan, value)


def nonzero_or_one(size: Any) -> Any:
    """A size that is safe to divide by."""
    return namespace(size).where(size > 0, size, 1)


def checked(
    name: str, values: Any, dtype: Any, valid: Callable[[Any], Any], expected: str
) -> tuple[Any, Any]:
    """`values` in `dtype`, with a harmless stand-in for each invalid entry, and the mask of those entries."""
    xp = namespace(values)
    values = xp.asarray(values, dtype)
    bad = ~valid(values)
    reject(bad, lambda: f"{name} must be {expected}; got {values[bad][0]}")
    return xp.where(bad, 0.5, values), bad


def nonnegative(name: str, values: Any, dtype: Any) -> tuple[Any, Any]:
    return checked(name, values, dtype, lambda v: (v >= 0) & (v < np.inf), "finite and zero or more")


def checked_count(name: str, value: Any, least: int) -> int:
    if not isinstance(value, int | float | np.number) or not least <= value < 2**31 or value != int(value):
        raise InputError(f"{name} must be a whole number, {least} or more; got {value!r}")
    return int(value)


def checked_levels(tau: Any, dtype: np.dtype) -> tuple[Any, Any]:
    return checked(
        "tau", shaped("tau", tau, (), ("L",)), dtype, lambda t: (t > 0) & (t < 1), "strictly between 0 and 1"
    )
