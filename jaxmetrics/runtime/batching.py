"""The one batching map. It works a chunk at a time, so memory does not grow with the batch."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, PartitionSpec

from jaxmetrics.runtime.arguments import namespace
from jaxmetrics.runtime.backend import in_numpy, jitted, running
from jaxmetrics.runtime.devices import AXIS, current_mesh, place
from jaxmetrics.runtime.execution import in_transformation, on_cpu, refuse_if_forked
from jaxmetrics.runtime.types import PyTree

Result = TypeVar("Result")

_CPU_CHUNK_ELEMENTS = 2**16
_ACCELERATOR_CHUNK_ELEMENTS = 2**27
# Beyond this, jaxlib splits a batched factorisation over XLA's threads and waits for them. When all those
# threads do so at once, none is left to do the work, and the process hangs.
_SERIAL_LAPACK = 199_999
_FREES_THE_LOCK = 2**19
_TASK_BYTES = 2**22
_TASKS_PER_CORE = 8

SEARCH_RESULT = "search_result"
"""The name of what a backward pass keeps."""
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def workers() -> int:
    """How many parts of a batch run at once. On a mesh it is the same in every process."""
    mesh = current_mesh()
    return CORES if mesh is None else mesh.size


def chunk_size(elements_per_fit: int, *, on_cpu_at_most: int = 64, lapack_work: int = 1) -> int:
    """How many fits to vectorise: what fits the cache on a CPU, what fills the device elsewhere.

    `lapack_work` bounds the operations of a fit's largest factorisation.
    """
    if on_cpu():
        return max(
            1, min(_CPU_CHUNK_ELEMENTS // elements_per_fit, on_cpu_at_most, _SERIAL_LAPACK // lapack_work)
        )
    return max(1, _ACCELERATOR_CHUNK_ELEMENTS // elements_per_fit)


def factorization_work(n: int, p: int) -> int:
    """Above that of QR on `(n, p)`, and of any decomposition of `(p, p)`."""
    return 4 * max(n, 4 * p) * p**2


def _length(batch: Any) -> int:
    return len(jax.tree.leaves(batch)[0])


def _item(batch: PyTree, which: int | slice | np.ndarray) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[which], batch)


def _even_split(count: int, most: int) -> tuple[int, int]:
    """The number and size of the fewest equal parts, of `most` items at most, that cover `count`."""
    parts = -(-count // most)
    return parts, -(-count // parts)


def _in_chunks(function: Callable[..., Any], batch: Any, shared: tuple[Any, ...], chunk: int) -> Any:
    count = _length(batch)
    parts, chunk = _even_split(count, chunk)

    def one(item: Any) -> Any:
        return function(item, *shared)

    def split(leaf: jax.Array) -> jax.Array:
        padding = [(0, parts * chunk - count)] + [(0, 0)] * (leaf.ndim - 1)
        return jnp.pad(leaf, padding, mode="edge").reshape(parts, chunk, *leaf.shape[1:])

    # A backward pass keeps each fit's solution and recomputes the rest, chunk by chunk.
    policy = jax.checkpoint_policies.save_only_these_names(SEARCH_RESULT)
    remat = functools.partial(jax.checkpoint, policy=policy, prevent_cse=False)
    if chunk == 1:
        return lax.map(remat(one), batch)
    results = lax.map(remat(jax.vmap(one)), jax.tree.map(split, batch))
    return jax.tree.map(lambda leaf: leaf.reshape(parts * chunk, *leaf.shape[2:])[:count], results)


_map_chunks = jitted(_in_chunks, static=(0, 3))


@functools.partial(jitted, static=(0, 3, 4))
def _map_shares(function: Callable[..., Any], batch: Any, shared: Any, chunk: int, mesh: Mesh) -> Any:
    def of_share(share: Any, shared: Any) -> Any:
        return lax.all_gather(_map_chunks(function, share, shared, chunk), AXIS, tiled=True)

    split, whole = PartitionSpec(AXIS), PartitionSpec()
    return jax.shard_map(of_share, mesh=mesh, in_specs=(split, whole), out_specs=whole, check_vma=False)(
        batch, shared
    )


def _on_mesh(function: Callable[..., Any], batch: Any, shared: Any, chunk: int, mesh: Mesh) -> Any:
    count = _length(batch)
    items = np.minimum(np.arange(count + -count % mesh.size), count - 1)
    batch = place(_item(batch, items), mesh, PartitionSpec(AXIS))
    results = _map_shares(function, batch, place(shared, mesh, PartitionSpec()), chunk, mesh)
    return jax.tree.map(lambda leaf: np.asarray(leaf)[:count], results)


def on_every_core(task: Callable[[int], Any], arguments: Sequence[int], size: int = 0) -> list[Any]:
    """XLA keeps a loop of small steps on one core, so host threads run several such loops at once.

    NumPy gains from them only if a task's arrays are of a large `size`.
    """
    x64, is_numpy = jax.config.read("jax_enable_x64"), in_numpy()

    def run(argument: int) -> Any:
        # Settings belong to the thread.
        with jax.enable_x64(x64), jax.numpy_dtype_promotion("standard"), running(is_numpy):
            return jax.tree.map(np.asarray, task(argument))

    if len(arguments) == 1 or (is_numpy and size < _FREES_THE_LOCK):
        return list(map(run, arguments))
    pool = ThreadPoolExecutor(CORES)
    try:
        return list(pool.map(run, arguments))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # so that Ctrl-C does not wait for the rest


def stacked(fits: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *fits)


def map_each(function: Callable[..., Result], batch: PyTree, *shared: PyTree) -> Result:
    """For a few items within one fit: a plain loop on host data, and otherwise `batch_map`."""
    if namespace(*jax.tree.leaves((batch, shared))) is np:
        return stacked([function(_item(batch, k), *shared) for k in range(_length(batch))])
    return batch_map(function, batch, *shared)


def batch_map(
    function: Callable[..., Any], batch: Any, *shared: Any, chunk: int = 1, heavy: bool = False
) -> Any:
    """Stack `function(item, *shared)` over the leading axis of the pytree `batch`.

    `function` is a key of the compilation cache, so it must not be made anew for each call. On a CPU,
    `heavy` items are taken one by one and not traced, so that they compile only the stages that they need.
    """
    if in_numpy():
        size = max(np.size(leaf) for leaf in jax.tree.leaves((_item(batch, 0), shared)))
        return stacked(
            on_every_core(lambda k: function(_item(batch, k), *shared), range(_length(batch)), size)
        )
    refuse_if_forked()
    if (mesh := current_mesh()) is not None and _length(batch) > 1:
        return _on_mesh(function, batch, shared, chunk, mesh)
    if in_transformation() or not on_cpu():
        return _map_chunks(function, batch, shared, chunk)

    count, batch, shared = _length(batch), jax.tree.map(np.asarray, batch), jax.device_put(shared)
    if count <= CORES or heavy:
        return stacked(on_every_core(lambda i: function(_item(batch, i), *shared), range(count)))

    item_bytes = sum(leaf[0].nbytes for leaf in jax.tree.leaves(batch))
    chunk = min(chunk, -(-count // CORES))
    size = chunk * max(1, min(_TASK_BYTES // item_bytes, count // (CORES * _TASKS_PER_CORE)) // chunk)

    def task(start: int) -> Any:
        # The last task repeats its last item, so that every task has the same shape.
        items: Any = slice(start, start + size)
        if start + size > count:
            items = np.minimum(np.arange(start, start + size), count - 1)
        return _map_chunks(function, _item(batch, items), shared, chunk)

    fits = on_every_core(task, range(0, count, size))
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[:count], *fits)


def chunked(search: Callable[..., Result], chunk: int) -> Callable[..., Result]:
    """The same function, but a caller's `vmap` takes it a `chunk` at a time. No derivative may pass."""
    if not in_transformation():
        return search
    each = jax.custom_batching.custom_vmap(search)

    @each.def_vmap
    def rule(size: int, is_batched: Sequence[PyTree], *arguments: PyTree) -> tuple[Result, PyTree]:
        (leaves, structure), flags = jax.tree.flatten(arguments), jax.tree.leaves(is_batched)

        def one(item: dict[int, jax.Array]) -> Result:
            own = jax.tree.unflatten(structure, (dict(enumerate(leaves)) | item).values())
            return (each if chunk == 1 else search)(*own)

        batch = {k: leaf for k, leaf in enumerate(leaves) if flags[k]}
        results = jax.vmap(one)(batch) if 1 < size <= chunk else _in_chunks(one, batch, (), chunk)
        return results, jax.tree.map(lambda _: True, results)

    return each
