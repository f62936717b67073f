"""Where code runs: inside a caller's transformation or on its own, and on which kind of device."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax.extend.backend import get_backend
from jax.extend.core import get_opaque_trace_state
from jax.sharding import NamedSharding, PartitionSpec, auto_axes, get_abstract_mesh

R = TypeVar("R")

with jax.core.eval_context():
    _NO_TRANSFORMATION = get_opaque_trace_state()


_was_forked = False


def _note_fork() -> None:
    """JAX starts its threads when a backend is first asked for, and a fork does not copy them."""
    global _was_forked
    _was_forked = get_backend.cache_info().misses > 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def refuse_if_forked() -> None:
    """Before work that would wait for those threads for ever."""
    if _was_forked:
        raise RuntimeError(
            "this process was forked after JAX had started, and would hang. Spawn the workers instead, as "
            'with multiprocessing.get_context("spawn"), or fit the groups in one call with by='
        )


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


def with_automatic_sharding(function: Callable[..., R], args: Any, kwargs: Any) -> R:
    """Call it inside a transformation. The explicit axes of a default mesh would refuse most of our steps."""
    leaves, structure = jax.tree.flatten((args, kwargs))
    arrays = {k: leaf for k, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)}
    meshes = [*(jax.typeof(array).sharding.mesh for array in arrays.values()), get_abstract_mesh()]
    if (mesh := next((mesh for mesh in meshes if mesh.explicit_axes), None)) is None:
        return function(*args, **kwargs)

    def call(arrays: dict[int, jax.Array]) -> R:
        args, kwargs = jax.tree.unflatten(structure, (dict(enumerate(leaves)) | arrays).values())
        return function(*args, **kwargs)

    with jax.sharding.use_abstract_mesh(mesh):
        return auto_axes(call, axes=mesh.explicit_axes, out_sharding=NamedSharding(mesh, PartitionSpec()))(
            arrays
        )
