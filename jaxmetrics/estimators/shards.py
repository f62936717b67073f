"""Data whose rows are sharded over devices. The rows stay where they are, and only p x p pieces travel."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxmetrics.estimators.condensing import condense
from jaxmetrics.runtime.devices import place
from jaxmetrics.runtime.execution import in_transformation, is_spread
from jaxmetrics.runtime.faults import InputError


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Shards:
    """The axes of `mesh` over which the rows are split."""

    mesh: Mesh
    axes: Any
    rows: int
    """On each device."""

    def run(self, function: Callable[..., Any], by_row: Any, shared: Any) -> Any:
        """`function(self, own rows, shared)`, which must give every device the same result.

        `by_row` is `(x, y, weights)`, and `weights` may be `None`.
        """
        by_row = place(by_row, self.mesh, PartitionSpec(self.axes))
        faults, result = _on_shards(function, self, by_row, place(shared, self.mesh, PartitionSpec()))
        bad_weights, bad_rows, used = np.asarray(faults)
        if bad_weights:
            raise InputError(f"weights must be finite and zero or more; {bad_weights} are not")
        if bad_rows or not used:
            raise InputError(
                f"the data must be finite where the weight is not zero; {bad_rows} row(s) hold NaN or inf"
                if used
                else "weights must not all be zero"
            )
        return jax.tree.map(np.asarray, result)


@functools.partial(jax.jit, static_argnames="function")
def _on_shards(function: Callable[..., Any], shards: Shards, by_row: Any, shared: Any) -> Any:
    def local(by_row: Any, shared: Any) -> Any:
        x, y, weights = by_row
        weights = jnp.ones(len(y)) if weights is None else weights.astype(float)
        finite = [jnp.isfinite(leaf).reshape(len(y), -1).all(1) for leaf in jax.tree.leaves((x, y))]
        faults = [~((weights >= 0) & (weights < jnp.inf)), ~jnp.stack(finite).all(0) & (weights > 0)]
        counts = lax.psum(jnp.stack([*faults, weights > 0]).sum(1), shards.axes)
        return counts, function(shards, (x, y.astype(float), weights), shared)

    rows, whole = PartitionSpec(shards.axes), PartitionSpec()
    return jax.shard_map(local, mesh=shards.mesh, in_specs=(rows, whole), out_specs=whole, check_vma=False)(
        by_row, shared
    )


def shards_of(x: Any, y: Any, weights: Any) -> Shards | None:
    """If this is one fit on its own, and an array of `x` is sharded by rows."""
    leaves = jax.tree.leaves(x)
    spread = (leaf for leaf in leaves if is_spread(leaf) and isinstance(leaf.sharding, NamedSharding))
    first = next((leaf for leaf in spread if any(leaf.sharding.spec[:1])), None)
    if first is None or in_transformation():
        return None
    vectors = [y] if weights is None else [y, weights]
    shapes = [getattr(leaf, "shape", ())[:1] for leaf in leaves] + [getattr(v, "shape", ()) for v in vectors]
    if set(shapes) != {first.shape[:1]}:
        return None
    return Shards(first.sharding.mesh, first.sharding.spec[0], first.sharding.shard_shape(first.shape)[0])


def _stand_ins(shards: Shards, data: Any, every_part: Array) -> tuple[Array, Array]:
    (X, parts), y, weights = data
    table = jnp.column_stack([X.astype(float), y])
    own = lax.map(
        lambda part: condense(table, weights if parts is None else weights * (parts == part)), every_part
    )
    return lax.all_gather(own, shards.axes)


def linear_shards(X: Any, y: Any, weights: Any) -> Shards | None:
    shards = shards_of(X, y, weights) if is_spread(X) and X.ndim == 2 else None
    return shards if shards and shards.rows >= X.shape[1] + 2 else None


def condensed_by_part(
    shards: Shards, X: Any, y: Any, weights: Any, parts: np.ndarray | None
) -> tuple[np.ndarray, ...]:
    """Stand-ins for `X`, `y`, `weights` and `parts`."""
    every_part = np.arange(1 if parts is None else parts.max() + 1)
    table, shares = shards.run(_stand_ins, ((X, parts), y, weights), every_part)
    labels = np.broadcast_to(every_part[None, :, None], shares.shape)
    return table[..., :-1].reshape(-1, X.shape[1]), table[..., -1].ravel(), shares.ravel(), labels.ravel()


def condensed(X: Any, y: Any, weights: Any) -> tuple[Any, ...]:
    """Stand-ins if the rows are sharded, and otherwise the arguments."""
    shards = linear_shards(X, y, weights)
    return condensed_by_part(shards, X, y, weights, None)[:3] if shards else (X, y, weights)
