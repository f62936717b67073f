"""Several devices, in one process or in many: the mesh that batches spread over, and arrays on it."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jaxmetrics.runtime.execution import in_transformation, is_spread

AXIS = "devices"

_MESH: ContextVar[Mesh | None] = ContextVar("mesh", default=None)


def in_a_line(devices: Any) -> Mesh:
    return Mesh(np.ravel(devices), (AXIS,), axis_types=(AxisType.Auto,))


@contextlib.contextmanager
def use_mesh(mesh: Mesh) -> Iterator[None]:
    """Spread every batch of fits within the block over all the devices of `mesh`.

    Each device gets the whole data and a share of the quantiles, draws, groups, curves, folds or starts.
    With `jax.distributed`, every process makes the same calls on the same data, and gets the whole result.
    Calls inside `jit`, `vmap` or `grad` are left to the caller's own sharding.

    >>> from jaxmetrics import core
    >>> with use_mesh(jax.make_mesh((jax.device_count(),), ("fits",))):
    ...     core.ols([[1], [1]], [[1, 3], [2, 6]]).coef.round(12)
    array([[2.],
           [4.]])
    """
    if not isinstance(mesh, Mesh):
        raise TypeError(f"mesh must be a jax.sharding.Mesh, from jax.make_mesh; got {type(mesh).__name__}")
    token = _MESH.set(in_a_line(mesh.devices))
    try:
        yield
    finally:
        _MESH.reset(token)


def current_mesh() -> Mesh | None:
    return None if in_transformation() else _MESH.get()


def place(tree: Any, mesh: Mesh, spec: PartitionSpec) -> Any:
    """Arrays that every process holds whole, laid out on `mesh`. Nothing passes between processes."""

    def one(leaf: Any) -> jax.Array:
        array = leaf if isinstance(leaf, jax.Array) else np.asarray(leaf)
        return jax.make_array_from_callback(array.shape, NamedSharding(mesh, spec), array.__getitem__)

    return jax.tree.map(lambda leaf: leaf if is_spread(leaf) else one(leaf), tree)
