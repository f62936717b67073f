"""A program whose derivatives are finite wherever its result is finite and smooth.

The chain rule gives `0 * inf` for `sqrt(D * t)` at `t = 0`, and for `1 / (1 + exp(z))` once `exp` overflows.
That NaN also spoils the row's other derivatives. So each elementwise step gets a rule with finite factors.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import JaxprEqn

from jaxmetrics.core._jaxprs import shape_of, with_equations

_CURVED = """acos acosh asin asinh atan atan2 atanh cbrt cos cosh digamma div erf erf_inv erfc exp exp2 expm1
integer_pow lgamma log log1p logistic mul pow rsqrt sin sinh sqrt square tan tanh"""
CURVED = frozenset(_CURVED.split())
_CONTAINERS = {"jit", "closed_call", "remat2", "checkpoint", "scan", "while", "cond"}

Elementwise = Callable[..., Array]


def _slope(function: Elementwise, k: int, *inputs: Array) -> tuple[Array, Array]:
    """The value, and its derivative in input `k`."""
    return jax.jvp(
        lambda own: function(*inputs[:k], own, *inputs[k + 1 :]), (inputs[k],), (jnp.ones_like(inputs[k]),)
    )


def _finite_slope(function: Elementwise, is_first: bool, k: int, *inputs: Array) -> Array:
    value, slope = _slope(function, k, *inputs)
    if getattr(function, "divides", False) and k == 1:
        slope = -value / inputs[1]  # the usual form squares the divisor, which overflows far sooner
    # An infinite slope becomes a huge one, which a factor of zero can still cancel.
    huge = float(jnp.finfo(value.dtype).max) ** 0.3
    slope = jnp.where(jnp.isinf(slope), jnp.sign(slope) * huge, slope)
    # Whatever finite result follows from a value that is not finite no longer moves with it.
    is_flat = ~jnp.isfinite(value) | (jnp.isnan(slope) & ((value == 0) | (not is_first)))
    return jnp.where(is_flat, 0, slope)


def _with_rule(function: Elementwise, is_first: bool = True) -> Elementwise:
    guarded = jax.custom_jvp(lambda *inputs: function(*inputs))

    def rule(inputs: tuple[Array, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
        parts = [
            _with_rule(functools.partial(_finite_slope, function, is_first, k), False)(*inputs) * tangent
            for k, tangent in enumerate(tangents)
            if not isinstance(tangent, SymbolicZero)
        ]
        value = guarded(*inputs)
        return value, functools.reduce(jnp.add, parts) if parts else jnp.zeros_like(value)

    guarded.defjvp(rule, symbolic_zeros=True)
    return guarded


@functools.lru_cache(maxsize=1024)
def _guarded_step(
    primitive: Any, settings: tuple[tuple[str, Any], ...], *shapes: jax.ShapeDtypeStruct
) -> JaxprEqn:
    step: Any = functools.partial(primitive.bind, **dict(settings))
    step.divides = primitive.name == "div"
    (equation,) = jax.make_jaxpr(_with_rule(step))(*shapes).eqns
    return equation


def _guarded(equation: JaxprEqn) -> JaxprEqn:
    name, inputs = equation.primitive.name, map(shape_of, equation.invars)
    if name in _CONTAINERS:
        return equation.replace(
            params={key: with_finite_derivatives(one) for key, one in equation.params.items()}
        )
    if name not in CURVED or not jnp.issubdtype(shape_of(equation.outvars[0]).dtype, jnp.floating):
        return equation
    step = _guarded_step(equation.primitive, tuple(equation.params.items()), *inputs)
    return step.replace(invars=equation.invars, outvars=equation.outvars)


def with_finite_derivatives(jaxpr: Any) -> Any:
    return with_equations(jaxpr, _guarded)
