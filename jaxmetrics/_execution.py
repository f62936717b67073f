"""Where code runs: inside a caller's transformation or on its own, and on which kind of device."""

from typing import Any

import jax
from jax.extend.core import get_opaque_trace_state

with jax.core.eval_context():
    _NO_TRANSFORMATION = get_opaque_trace_state()


def in_transformation() -> bool:
    """Whether the caller is inside `jit`, `vmap`, `grad` or the like, even with concrete arguments."""
    return get_opaque_trace_state() != _NO_TRANSFORMATION


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def on_host() -> bool:
    """Whether arrays are concrete and in main memory, so that BLAS can pass over their rows."""
    return on_cpu() and not in_transformation()


def is_spread(array: Any) -> bool:
    """Whether this is a concrete array on more than one device."""
    concrete = isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer)
    return concrete and array.sharding.num_devices > 1
