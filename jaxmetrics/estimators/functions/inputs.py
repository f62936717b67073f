"""The data that a user's function reads: any pytree of arrays."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmetrics.estimators.data import Data, screen
from jaxmetrics.estimators.functions.program import Program, Traced
from jaxmetrics.estimators.solution import Solution
from jaxmetrics.runtime.arguments import namespace, real_array, reject, shaped
from jaxmetrics.runtime.precision import working_dtype
from jaxmetrics.runtime.types import PyTree
from jaxmetrics.solvers.status import Status

_INDEXING_ERRORS = (TypeError, IndexError, ValueError)


def _is_number_list(node: Any) -> bool:
    return isinstance(node, list) and bool(node) and all(np.isscalar(item) for item in node)


def trace_on(trace_with: Callable[[PyTree], Traced], data: Data) -> tuple[Data, Program, list[Any]]:
    """Trace with whole numbers in `x` as floats, which cannot overflow, unless they serve as indices."""
    leaves, structure = jax.tree.flatten(data.x)
    whole = [k for k, leaf in enumerate(leaves) if jnp.issubdtype(leaf.dtype, jnp.integer)]

    def trace(indices: list[int]) -> tuple[Data, Program, list[Any]]:
        cast = [a if k in indices or a.dtype == bool else a.astype(data.dtype) for k, a in enumerate(leaves)]
        x = jax.tree.unflatten(structure, cast)
        return data._replace(x=x), *trace_with(x)

    with contextlib.suppress(*_INDEXING_ERRORS):
        return trace([])
    traced, indices = trace(whole), whole
    for k in whole:
        with contextlib.suppress(*_INDEXING_ERRORS):
            fewer = [index for index in indices if index != k]
            traced, indices = trace(fewer), fewer
    return traced


def checked_data(x: Any, y: Any, weights: Any) -> Data:
    y = shaped("y", y, ("n",), ("B", "n"))
    x = jax.tree.map(lambda leaf: real_array("x", leaf), x, is_leaf=_is_number_list)
    return screen("x", x, y, weights, working_dtype(y, *jax.tree.leaves(x)), infinite_x=True)


def refuse_invalid_start(solution: Solution, x: PyTree, what: str = "mean or its Jacobian") -> None:
    def message() -> str:
        has_infinity = any(np.isinf(leaf).any() for leaf in jax.tree.leaves(x))
        other_way = ", or leave out the rows where x is infinite" if has_infinity else ""
        return f"{what} is NaN or infinite at start; choose a start at which both are finite{other_way}"

    reject((namespace().asarray(solution.status) == int(Status.INVALID_START)).all(), message)
