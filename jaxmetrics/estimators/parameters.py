"""The start and bounds of a nonlinear fit, as pytrees of one structure."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxmetrics.estimators.functions.jaxprs import is_key
from jaxmetrics.runtime.arguments import checked, namespace, real_array, reject
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.types import Array, PyTree


def split_start(start: Any) -> tuple[Any, Callable[[Any], Any]]:
    """The parameters, with `None` for a model object's functions and flags, and how to put those back."""

    def is_parameter(leaf: Any) -> bool:
        return not (callable(leaf) or isinstance(leaf, bool) or is_key(leaf))

    leaves, structure = jax.tree.flatten(start)

    def join(params: Any) -> Any:
        values = iter(jax.tree.leaves(params))
        return jax.tree.unflatten(
            structure, [next(values) if is_parameter(leaf) else leaf for leaf in leaves]
        )

    return jax.tree.unflatten(structure, [leaf if is_parameter(leaf) else None for leaf in leaves]), join


def checked_start(start: Any, dtype: np.dtype) -> tuple[Any, Any]:
    """`start` with floating leaves, and whether it is invalid."""
    leaves, structure = jax.tree.flatten(start)
    arrays = [real_array("start", leaf) for leaf in leaves]
    if not any(array.size for array in arrays):
        raise InputError(f"start must hold at least one parameter; got {start!r}")
    pairs = [checked("start", array, dtype, lambda value: abs(value) < np.inf, "finite") for array in arrays]
    return jax.tree.unflatten(structure, [value for value, _ in pairs]), sum(
        bad.any() for _, bad in pairs
    ) > 0


def checked_starts(starts: Any, dtype: np.dtype) -> tuple[Any, Any]:
    """Starts along a leading axis, and the first of them."""
    starts = checked_start(starts, dtype)[0]
    if len(counts := {leaf.shape[:1] for leaf in jax.tree.leaves(starts)}) > 1 or counts == {()}:
        shapes = [leaf.shape for leaf in jax.tree.leaves(starts)]
        raise InputError(f"every leaf of starts must have the same leading axis; got shapes {shapes}")
    return starts, jax.tree.map(lambda leaf: leaf[0], starts)


def spread(limit: Any, start: Any, default: float) -> Any:
    """Give each parameter its limit, from a number, `None`, or a container laid out like `start`."""
    if isinstance(start, dict) and isinstance(limit, dict):
        if unknown := limit.keys() - start.keys():
            raise InputError(f"start has no {', '.join(map(repr, unknown))}")
        return {key: spread(limit.get(key), part, default) for key, part in start.items()}
    if type(start) in (list, tuple) and (isinstance(limit, list | tuple) or np.ndim(limit) > 0):
        if len(limit) != len(start):
            raise InputError(f"got {len(limit)} entries for {len(start)}")
        return type(start)(spread(entry, part, default) for entry, part in zip(limit, start, strict=True))
    if not hasattr(start, "shape") and type(limit) is type(start):
        return jax.tree.map(lambda part, entry: spread(entry, part, default), start, limit)
    array = real_array("bounds", default if limit is None else limit)
    return jax.tree.map(
        lambda part: namespace(array).broadcast_to(array.astype(part.dtype), part.shape), start
    )


def checked_bounds(bounds: Any, start: Any) -> tuple[tuple[Any, Any] | None, Any]:
    """The lower and upper bounds shaped like a checked `start`, and whether they are invalid."""
    if bounds is None:
        return None, False
    try:
        lower, upper = bounds
        limits = spread(lower, start, -np.inf), spread(upper, start, np.inf)
    except (TypeError, ValueError) as error:
        message = f"bounds must be (lower, upper), each a number, None or shaped like start: {error}"
        raise InputError(message) from None
    crossed = sum(jax.tree.leaves(jax.tree.map(lambda low, high: ~(low <= high).all(), *limits))) > 0
    return limits, reject(crossed, lambda: f"bounds must have lower <= upper; got {lower} and {upper}")


def flattened(tree: PyTree) -> Array:
    leaves = jax.tree.leaves(tree)
    return namespace(*leaves).concatenate([leaf.ravel() for leaf in leaves])


def shaped_like(tree: PyTree, vector: Array) -> PyTree:
    """The inverse of `flattened`."""
    leaves, structure = jax.tree.flatten(tree)
    ends = itertools.accumulate(leaf.size for leaf in leaves)
    parts = (
        vector[end - leaf.size : end].reshape(leaf.shape) for leaf, end in zip(leaves, ends, strict=True)
    )
    return jax.tree.unflatten(structure, parts)


def at_bounds(params: PyTree, bounds: tuple[PyTree, PyTree] | None) -> Array:
    """A flat mask."""
    theta = flattened(params)
    if bounds is None:
        return namespace(theta).zeros(len(theta), bool)
    return (theta <= flattened(bounds[0])) | (theta >= flattened(bounds[1]))
