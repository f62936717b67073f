"""The precision of public array functions."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxmetrics.runtime.backend import running
from jaxmetrics.runtime.execution import in_transformation, on_cpu, refuse_if_forked, with_automatic_sharding

P = ParamSpec("P")
R = TypeVar("R")


_CALLERS_X64: ContextVar[bool | None] = ContextVar("callers_x64", default=None)


def callers_x64() -> bool:
    """Whether x64 was on when this package was called."""
    known = _CALLERS_X64.get()
    return jax.config.read("jax_enable_x64") if known is None else known


@contextlib.contextmanager
def own_settings() -> Iterator[None]:
    """Float64, and none of the caller's other JAX settings that our code was not written for."""
    token = _CALLERS_X64.set(callers_x64())
    has_mesh = not (in_transformation() or jax.sharding.get_abstract_mesh().empty)
    no_mesh = jax.set_mesh(None) if has_mesh else contextlib.nullcontext()
    try:
        with no_mesh, jax.enable_x64(True), jax.numpy_dtype_promotion("standard"):
            yield
    finally:
        _CALLERS_X64.reset(token)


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
                    with jax.numpy_dtype_promotion("standard"), running(False):
                        return with_automatic_sharding(function, args, kwargs)
                with own_settings():
                    result = function(*args, **kwargs)
            arguments = dict(zip(names, args, strict=False)) | kwargs
            return _like_data(result, [arguments[name] for name in data_names])

        return call

    return decorate
