"""JAX keeps the float32 copy of a NumPy array that a jitted function has seen, and reuses it in float64."""

import gc
import inspect
import types
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_MOST_OBJECTS = 20_000


def _arrays_within(function: Any) -> Iterator[np.ndarray]:
    """In its closure, in the globals that it names, and in what those hold."""
    waiting, seen = [function], set[int]()
    while waiting and len(seen) < _MOST_OBJECTS:
        if id(value := waiting.pop(0)) in seen or isinstance(value, type | types.ModuleType):
            continue
        seen.add(id(value))
        if isinstance(value, np.ndarray):
            yield value
        elif inspect.isfunction(value):
            waiting += [*(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__]
            waiting += [value.__globals__.get(name) for name in value.__code__.co_names]
        else:
            waiting += gc.get_referents(value)[:_MOST_OBJECTS]


def has_stale_array(function: Any, constants: list[Any]) -> bool:
    """`constants` are what a trace of `function` under x64 closed over."""
    shapes = {
        np.shape(one) for one in constants if not isinstance(one, jax.Array) and one.dtype == np.float32
    }
    return any(
        array.dtype == np.float64
        and array.shape in shapes
        and jax.eval_shape(lambda: jnp.asarray(array)).dtype != float  # noqa: B023
        for array in (_arrays_within(function) if shapes else ())
    )
