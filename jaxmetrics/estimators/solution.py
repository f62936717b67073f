"""What every estimator returns."""

import dataclasses
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from jaxmetrics.runtime.arguments import namespace
from jaxmetrics.runtime.types import Array, PyTree
from jaxmetrics.solvers.status import Status


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Solution:
    """One fit or a batch of fits, as a pytree. Batch axes lead: `(B, L)`, less those that were not given.

    Attributes:
        coef: The coefficients, `(B, L, p)`. For `nls`, a pytree shaped like `start`.
        intercept: The unpenalised constant of a penalised fit, otherwise `None`.
        loss: The objective at the solution.
        optimality: A unit-free distance from the optimum, measured on all the data.
        iterations: The solver's steps.
        status: A `Status` code.
        dropped: Shaped like `coef`: true where the data cannot determine a coefficient.
        se: With `vcov=` or `cluster=`, the standard errors, shaped like `coef`. Otherwise `None`.
        vcov: Likewise their covariance, `(B, L, p, p)`, in the order of `coef`'s flattened leaves.
    """

    coef: PyTree
    intercept: Any
    loss: Any
    optimality: Any
    iterations: Any
    status: Any
    dropped: Any
    se: PyTree = dataclasses.field(default=None, kw_only=True)
    vcov: PyTree = dataclasses.field(default=None, kw_only=True)

    @property
    def converged(self) -> Any:
        """Whether the optimality condition holds."""
        return self.status == int(Status.CONVERGED)


S = TypeVar("S", bound=Solution)


def status_of(optimal: Array, out_of_iterations: Array | bool = False) -> Array:
    """The code for a solver's outcome. Write `optimal` as `measure <= tolerance`, so that a NaN fails."""
    xp = namespace(optimal, out_of_iterations)
    failure = xp.where(out_of_iterations, int(Status.MAX_ITERATIONS), int(Status.INACCURATE))
    return xp.where(optimal, int(Status.CONVERGED), failure).astype(jnp.int32)


def invalidate(solution: S, invalid: Array, status: Status) -> S:
    """Set the fits marked `invalid` to NaN with the given status. They pass no gradient back."""
    xp = namespace(invalid, solution.status)

    def fill(value: Any, leaves: Any) -> Any:
        def fill_leaf(leaf: Array) -> Array:
            return xp.where(xp.expand_dims(invalid, tuple(range(invalid.ndim, leaf.ndim))), value, leaf)

        return jax.tree.map(fill_leaf, leaves)

    floats = {
        name: fill(jnp.nan, getattr(solution, name))
        for name in ("coef", "intercept", "loss", "optimality", "se", "vcov")
    }
    return dataclasses.replace(solution, status=fill(int(status), solution.status), **floats)
