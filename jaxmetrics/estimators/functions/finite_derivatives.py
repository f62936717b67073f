"""A program whose derivatives are finite wherever its result is finite and smooth.

The chain rule gives `0 * inf` for `sqrt(D * t)` at `t = 0`, and for `1 / (1 + exp(z))` once `exp` overflows.
That NaN also spoils the row's other derivatives. So the elementwise steps get rules with finite factors.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Jaxpr, JaxprEqn

from jaxmetrics.estimators.functions.jaxprs import shape_of, with_equations

_STEEP = frozenset({"acos", "acosh", "asin", "cbrt", "pow", "sqrt"})
"""A finite value may have an infinite slope."""
_SMOOTH = """asinh atan atan2 atanh cos cosh digamma div erf erf_inv erfc exp exp2 expm1 integer_pow lgamma
log log1p logistic mul rsqrt sin sinh square tan tanh"""
CURVED = _STEEP.union(_SMOOTH.split())
_CONTAINERS = {"jit", "closed_call", "remat2", "checkpoint", "scan", "while", "cond"}
_TAME = """abs add broadcast_in_dim convert_element_type cos dot_general dynamic_slice logistic max min mul
neg reshape sin slice split square squeeze sub tanh unstack"""

Elementwise = Callable[..., Array]


def _finite_slope(function: Elementwise, name: str, k: int, *inputs: Array) -> Array:
    """In input `k`. A finite result that follows from an infinite value no longer moves with it."""
    value, slope = jax.jvp(
        lambda own: function(*inputs[:k], own, *inputs[k + 1 :]), (inputs[k],), (jnp.ones_like(inputs[k]),)
    )
    if name == "div" and k == 1:
        slope = -value * (1 / inputs[1])  # the usual form squares the divisor, which overflows far sooner
    # Under `vmap`, JAX needs a rule's value to be batched whenever its tangent is, so this reads every input.
    slope = jnp.where(True, slope, value)
    if name not in _STEEP:
        return jnp.where(jnp.isfinite(slope), slope, 0)
    # An infinite slope becomes a huge one, which a factor of zero can still cancel.
    slope = jnp.where(jnp.isinf(slope), jnp.sign(slope) * float(jnp.finfo(value.dtype).max) ** 0.3, slope)
    return jnp.where(~jnp.isfinite(value) | (jnp.isnan(slope) & (value == 0)), 0, slope)


def _with_rule(function: Elementwise, name: str = "") -> Elementwise:
    guarded = jax.custom_jvp(lambda *inputs: function(*inputs))

    def rule(inputs: tuple[Array, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
        parts = [
            _with_rule(functools.partial(_finite_slope, function, name, k))(*inputs) * tangent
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
    step = _with_rule(functools.partial(primitive.bind, **dict(settings)), primitive.name)
    with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):  # it is kept for any mesh
        (equation,) = jax.make_jaxpr(step)(*shapes).eqns
    return equation


def _guarded(equation: JaxprEqn) -> JaxprEqn:
    name = equation.primitive.name
    if name in _CONTAINERS:
        return equation.replace(
            params={key: with_equations(one, _guarded) for key, one in equation.params.items()}
        )
    if name not in CURVED or not jnp.issubdtype(shape_of(equation.outvars[0]).dtype, jnp.floating):
        return equation
    step = _guarded_step(equation.primitive, tuple(equation.params.items()), *map(shape_of, equation.invars))
    return equation.replace(primitive=step.primitive, params=step.params)


def _is_tame(equation: JaxprEqn) -> bool:
    """Whether it gives finite values and slopes from finite inputs, short of a parameter at a pole."""
    name = equation.primitive.name
    if name == "div":
        return not shape_of(equation.invars[1]).shape
    return equation.params["y"] >= 0 if name == "integer_pow" else name in _TAME.split()


def with_finite_derivatives(jaxpr: Jaxpr, finite_inputs: bool) -> Jaxpr:
    """Rules cost time. Steps before any infinity need none, nor do those that hand it on to the result."""
    plain, wild, may_vanish = set[int](), set(map(id, () if finite_inputs else jaxpr.invars)), set[int]()
    for equation in jaxpr.eqns:
        if _is_tame(equation) and wild.isdisjoint(map(id, equation.invars)):
            plain.add(id(equation))
        else:
            wild.update(map(id, equation.outvars))
    for equation in reversed(jaxpr.eqns):
        name = equation.primitive.name
        is_last = name in ("add", "sub", "neg", "mul", "exp") and may_vanish.isdisjoint(
            map(id, equation.outvars)
        )
        if is_last:
            plain.add(id(equation))
        if not is_last or name == "exp":
            may_vanish.update(map(id, equation.invars))
    return with_equations(jaxpr, lambda equation: equation if id(equation) in plain else _guarded(equation))
