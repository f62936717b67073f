"""What a mean computes, as a value that can be compared, differentiated and compiled."""

import functools
from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Jaxpr, JaxprEqn
from jax.flatten_util import ravel_pytree

from jaxmetrics.estimators.functions.finite_derivatives import with_finite_derivatives
from jaxmetrics.estimators.functions.jaxprs import equations, fingerprint, shape_of
from jaxmetrics.runtime.backend import jitted
from jaxmetrics.solvers.jacobians import MOVE, power_of_two, with_changes

_CHOICES = "abs clamp cummax cummin floor ge gt le lt max min reduce_max reduce_min sign sort"


def _has_own_rule(step: JaxprEqn) -> bool:
    """Those of installed packages do not change. `defjvps` hides where a rule was written."""
    if step.primitive.name != "custom_jvp_call":
        return False
    source = step.params["jvp_jaxpr_fun"].debug_info.func_src_info
    return "-packages" not in source or "custom_derivatives" in source


def _own_rules(jaxpr: Jaxpr) -> Hashable:
    if not any(map(_has_own_rule, equations(jaxpr))):
        return None

    def derivative(*inputs: Array) -> Any:
        moving = [k for k, one in enumerate(inputs) if jnp.issubdtype(one.dtype, jnp.floating)]

        def of_moving(*values: Array) -> Any:
            return jax.core.eval_jaxpr(
                jaxpr, [], *(dict(enumerate(inputs)) | dict(zip(moving, values, strict=True))).values()
            )

        values = [inputs[k] for k in moving]
        return jax.jvp(of_moving, values, values)

    return fingerprint(jax.make_jaxpr(derivative)(*map(shape_of, jaxpr.invars)))


@jax.tree_util.register_static
class Program:
    """The computation of a mean, without the arrays that it closed over."""

    def __init__(self, jaxpr: Jaxpr, finite_inputs: bool) -> None:
        self.jaxpr, self.finite_inputs = jaxpr, finite_inputs
        self._key = fingerprint(jaxpr), _own_rules(jaxpr), finite_inputs
        self._hash = hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self._key == other._key

    @functools.cached_property
    def eps(self) -> float:
        """Of the coarsest numbers that it computes with."""
        dtypes = {getattr(var.aval, "dtype", None) for step in equations(self.jaxpr) for var in step.outvars}
        floats = [
            dtype for dtype in dtypes if dtype is not None and jax.dtypes.issubdtype(dtype, jnp.floating)
        ]
        return max((float(jnp.finfo(dtype).eps) for dtype in floats), default=0.0)

    @functools.cached_property
    def has_kinks(self) -> bool:
        return any(step.primitive.name in _CHOICES.split() for step in equations(self.jaxpr))

    @functools.cached_property
    def _guarded(self) -> Jaxpr:
        return with_finite_derivatives(self.jaxpr, self.finite_inputs)

    def __call__(self, constants: list[Any], params: Any, x: Any) -> Array:
        return jax.core.eval_jaxpr(self._guarded, [], *constants, *jax.tree.leaves((params, x)))[0]

    def as_written(self, constants: list[Any], params: Any, x: Any) -> Array:
        """Its derivative in `x` is NaN, and not zero, in a row that passes through an infinity."""
        return jax.core.eval_jaxpr(self.jaxpr, [], *constants, *jax.tree.leaves((params, x)))[0]

    def with_jacobian(self, constants: list[Any], params: Any, x: Any) -> tuple[Array, Array]:
        """With a column for each entry of the flattened parameters."""
        theta, unravel = ravel_pytree(params)
        moves = MOVE * power_of_two(theta)
        values, rows = with_changes(
            lambda theta: self(constants, unravel(theta), x).astype(theta.dtype), theta, moves
        )
        return values, (rows * (1 / moves)[:, None]).T


class Traced(NamedTuple):
    """A program with the arrays that it closed over."""

    program: Program
    constants: list[Any]

    def __call__(self, params: Any, x: Any) -> Array:
        return self.program(self.constants, params, x)


@jitted
def values_and_jacobian(program: Program, constants: list[Any], params: Any, x: Any) -> tuple[Array, Array]:
    """All that a search in NumPy, its errors and its predictions need to have compiled."""
    return program.with_jacobian(constants, params, x)
