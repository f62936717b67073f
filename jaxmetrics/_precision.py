"""The precision of public array functions."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxmetrics._execution import in_transformation, on_cpu, refuse_if_forked

P = ParamSpec("P")
R = TypeVar("R")


def working_dtype(*arrays: Any) -> np.dtype:
    """Float64 on our own; inside a transformation, what the arrays and the caller's settings give."""
    if not in_transformation():
        return np.dtype(np.float64)
    return jnp.promote_types(jnp.result_type(float, *arrays), jnp.float32)


@functools.cache
def _is_floating(dtype: np.dtype) -> bool:
    return jnp.issubdtype(dtype, jnp.floating)


def _like_data(result: R, data: Any) -> R:
    leaves = jax.tree.leaves(data)
    # A frame or a list has no one dtype, and counts as float64.
    dtypes = [
        d if isinstance(d := getattr(leaf, "dtype", None), np.dtype) else np.dtype(float) for leaf in leaves
    ]
    sizes = [dtype.itemsize for dtype in dtypes if _is_floating(dtype)]
    dtype = np.float32 if sizes and max(sizes) <= 4 else np.float64
    # A float64 JAX array would fall to float32 at its first use while x64 is off.
    on_device = (
        any(isinstance(leaf, jax.Array) for leaf in leaves) and jax.dtypes.canonicalize_dtype(dtype) == dtype
    )

    def convert(leaf: Any) -> Any:
        floating = _is_floating(leaf.dtype)
        if on_device:
            return jnp.asarray(leaf, dtype if floating else None)
        return np.array(leaf, dtype if floating else None)[()]

    return jax.tree.map(convert, result)


def full_precision(*data_names: str, compiles: bool = True) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Compute in float64 without touching a global setting, unless a transformation sets the precision.

    The result takes its kind of array, and float32 if they are, from the arguments called `data_names`.
    A function that does not always compile may be called in a forked process.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        names = list(inspect.signature(function).parameters)

        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            if compiles:
                refuse_if_forked()
            # A GPU would otherwise round float32 products. A CPU never does, and the request slows it.
            with jax.default_matmul_precision(None if on_cpu() else "highest"):
                if in_transformation():
                    return function(*args, **kwargs)
                with jax.enable_x64(True):
                    result = function(*args, **kwargs)
            arguments = dict(zip(names, args, strict=False)) | kwargs
            return _like_data(result, [arguments[name] for name in data_names])

        return call

    return decorate
