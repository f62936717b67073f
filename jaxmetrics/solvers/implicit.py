"""The one derivative rule: differentiate the optimality condition, never the iterations."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.custom_batching import custom_vmap

from jaxmetrics.runtime.arguments import nonzero_or_one
from jaxmetrics.runtime.backend import in_numpy
from jaxmetrics.runtime.batching import SEARCH_RESULT
from jaxmetrics.runtime.execution import in_transformation
from jaxmetrics.runtime.types import Array

T = TypeVar("T")
LinearMap = Callable[[jax.Array], jax.Array]


def constant(tree: T) -> T:
    """`lax.stop_gradient`, which outside a transformation would only move host data to the device."""
    return lax.stop_gradient(tree) if in_transformation() else tree


def found(result: T) -> T:
    """Mark what a search found: it has no derivative, and a backward pass does not search again."""
    return result if in_numpy() else checkpoint_name(lax.stop_gradient(result), SEARCH_RESULT)


_in_any_lane = custom_vmap(lambda flag: flag)
_in_any_lane.def_vmap(lambda size, batched, flags: (_in_any_lane(flags.any()), False))


def in_any_fit(flag: Array) -> Array:
    """One flag for a whole `vmap`, so that a `cond` on it stays a `cond`."""
    return flag if in_numpy() else _in_any_lane(flag)


def implicit_root(
    condition: Callable[[jax.Array], Array],
    root: Array,
    solve: LinearMap,
    transpose_solve: LinearMap | None = None,
) -> jax.Array:
    """Return `root`, with the derivative that `condition(root) = 0` implies.

    The derivative is with respect to whatever `condition` closes over, and holds to any order.

    Args:
        condition: The optimality condition.
        root: Its solution.
        solve: Applies the inverse of the condition's Jacobian at `root`. It is never differentiated.
        transpose_solve: Applies the transposed inverse. Omit it when the Jacobian is symmetric.
    """

    def tangent_solve(jacobian: LinearMap, rhs: jax.Array) -> Array:
        transpose = transpose_solve or solve
        return lax.custom_linear_solve(
            jacobian, rhs, lambda _, b: solve(b), lambda _, b: transpose(b), symmetric=transpose_solve is None
        )

    def with_rule() -> Array:
        return lax.custom_root(condition, root, lambda _, known: known, tangent_solve)

    # When jax 0.10 hoists work out of a differentiated `scan`, it discards custom rules, and second
    # derivatives come out wrong. It does not look inside a `cond` whose test varies with the loop.
    root = found(root)
    return lax.cond(in_any_fit(jnp.isfinite(root).any()), with_rule, lambda: root)


def solve_scaled(jacobian: Array, rhs: Array) -> jax.Array:
    """Solve whatever the parameters' units, and finitely even if one of them has no effect."""
    size = nonzero_or_one(jnp.sqrt(jnp.abs(jnp.diagonal(jacobian))))
    ridge = jnp.finfo(rhs.dtype).eps * jnp.eye(len(rhs), dtype=rhs.dtype)
    return jnp.linalg.solve(jacobian / jnp.outer(size, size) + ridge, rhs / size) / size
