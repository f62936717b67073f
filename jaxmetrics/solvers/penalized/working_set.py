"""The few columns on which a wide problem is solved before it is checked on all of them."""

import math
from collections.abc import Callable
from typing import NamedTuple

from jax import Array
from jax.typing import DTypeLike

from jaxmetrics.runtime.arrays import lax, updated, xp
from jaxmetrics.solvers.penalized.problem import Columns, Penalty, Problem, tolerance
from jaxmetrics.solvers.penalized.proximal import Iterate

_GROWTH = 4.0
_NOT_WORTH_COMPILING = 128


class WorkingSet(NamedTuple):
    problem: Problem
    columns: Array | slice
    expand: Callable[[Array, Array], Iterate]
    """From its coefficients and a curvature to the iterate on all columns, with exact correlations."""


def working_set_sizes(problem: Problem) -> list[int]:
    """Each size is compiled apart, so there are few. One just holds n, the largest support of a LASSO."""
    p = len(problem.c)
    size = 1.25 * len(problem.gram.Z) + 24 if isinstance(problem.gram, Columns) else p
    while size / _GROWTH > _NOT_WORTH_COMPILING:
        size /= _GROWTH
    sizes = []
    while size <= p / 2:
        sizes.append(16 * math.ceil(size / 16))
        size *= _GROWTH
    return [*sizes, p]


def working_set(problem: Problem, penalty: Penalty, now: Iterate, size: int, dtype: DTypeLike) -> WorkingSet:
    """The columns in use by any penalty of the block, then those nearest to entering."""
    if size == len(problem.c):
        return WorkingSet(
            problem, slice(None), lambda coef, curvature: Iterate(coef, problem.correlation(coef), curvature)
        )
    urgency = xp.abs(now.correlation) / (penalty.l1 + tolerance(now.coef.dtype) * penalty.unit)
    score = xp.where(now.coef != 0, xp.inf, urgency).max(0)
    columns = lax.top_k(score.astype(xp.float32), size)[1]
    small, correlation = problem.restrict(columns, dtype)

    def expand(coef: Array, curvature: Array) -> Iterate:
        return Iterate(
            updated(xp.zeros_like(now.coef), (slice(None), columns), coef), correlation(coef), curvature
        )

    return WorkingSet(small, columns, expand)


def is_crowded(now: Iterate, size: int) -> Array:
    """Whether a working set of this size leaves too little room for columns to enter."""
    return ((now.coef != 0).any(0).sum() > 0.9 * size) & (size < now.coef.shape[1])
