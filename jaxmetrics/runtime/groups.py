"""Labels as group numbers, and sums over groups and over chosen rows, on the host or under JAX."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmetrics.runtime.arguments import namespace
from jaxmetrics.runtime.faults import InputError


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Groups:
    codes: Any
    limit: int = dataclasses.field(metadata={"static": True})
    """Above every code."""


def group_codes(labels: Any) -> Groups:
    """Number the distinct rows of `labels`, in sorted order."""
    if isinstance(labels, jax.core.Tracer):
        codes = jnp.unique(labels, axis=0, size=len(labels), return_inverse=True)[1]
        return Groups(codes.ravel(), len(labels))
    distinct, numbers = np.unique(np.asarray(labels), return_inverse=True)
    return Groups(numbers, len(distinct))


def checked_groups(name: str, labels: Any, n: int) -> Groups:
    if isinstance(labels, Groups):
        return labels
    labels = labels if isinstance(labels, jax.core.Tracer) else np.asarray(labels)
    if labels.shape != (n,):
        raise InputError(f"{name} must have a label for each of the {n} rows; got shape {labels.shape}")
    if isinstance(labels, np.ndarray) and np.any(labels != labels):
        raise InputError(f"{name} must not hold NaN")
    return group_codes(labels)


def intersect(first: Groups, second: Groups) -> Groups:
    if any(isinstance(groups.codes, jax.core.Tracer) for groups in (first, second)):
        return group_codes(jnp.stack([first.codes, second.codes], 1))
    cells = Groups(first.codes.astype(np.int64) * second.limit + second.codes, first.limit * second.limit)
    return cells if cells.limit <= len(cells.codes) else group_codes(cells.codes)


def group_totals(values: Any, groups: Groups) -> Any:
    if namespace(values) is np:
        return np.bincount(groups.codes, values, groups.limit)
    return jax.ops.segment_sum(values, groups.codes, groups.limit)


def group_sums(X: Any, multiplier: Any, groups: Groups) -> Any:
    """The sum of `multiplier[i] * X[i]` over each group."""
    if namespace(X, multiplier) is jnp:
        return jax.ops.segment_sum(X * multiplier[:, None], groups.codes, groups.limit)
    from scipy.sparse import csc_array

    return csc_array((multiplier, groups.codes, np.arange(len(X) + 1)), shape=(groups.limit, len(X))) @ X


def combine_rows(X: Any, multipliers: Any, rows: Any) -> Any:
    """Row `i` of the result is the sum over `j` of `multipliers[i, j] * X[rows[i, j]]`."""
    n, width = rows.shape
    if namespace(X, multipliers) is jnp:
        return sum(multipliers[:, j, None] * jnp.asarray(X)[rows[:, j]] for j in range(width))
    from scipy.sparse import csr_array

    return csr_array((multipliers.ravel(), rows.ravel(), width * np.arange(n + 1)), shape=(n, len(X))) @ X
