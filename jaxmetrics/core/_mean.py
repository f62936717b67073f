"""A user's mean function, traced afresh on every call and compiled only when what it computes changes."""

import dataclasses
import functools
import gc
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Jaxpr, JaxprEqn, jaxpr_as_fun

from jaxmetrics._execution import refuse_if_forked
from jaxmetrics._precision import callers_x64
from jaxmetrics.core._finite_derivatives import with_finite_derivatives
from jaxmetrics.core._jaxprs import equations, fingerprint, is_key, shape_of
from jaxmetrics.core._stale_arrays import has_stale_array
from jaxmetrics.solvers.gauss_newton import power_of_two, with_jacobian

_UNTRACEABLE = jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError


@jax.tree_util.register_static
class Program:
    """The computation of a mean, without the arrays that it closed over."""

    def __init__(self, jaxpr: Jaxpr, rules: Hashable = None) -> None:
        """`rules` tells apart programs that differ only in their own derivative rules."""
        self.jaxpr, self._key = jaxpr, (fingerprint(jaxpr), rules)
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
    def _guarded(self) -> Jaxpr:
        return with_finite_derivatives(self.jaxpr)

    def __call__(self, constants: list[Any], params: Any, x: Any) -> Array:
        return jax.core.eval_jaxpr(self._guarded, [], *constants, *jax.tree.leaves((params, x)))[0]

    def with_jacobian(self, constants: list[Any], theta: Array, x: Any) -> tuple[Array, Array]:
        """For parameters that are one vector."""
        values, rows = with_jacobian(
            lambda theta: self(constants, theta, x).astype(theta.dtype), theta, power_of_two(theta)
        )
        return values, rows.T


def trace_mean(
    mean: Callable[[Any, Any], Array],
    join: Callable[[Any], Any],
    params: Any,
    x: Any,
    y_shape: tuple[int, ...],
) -> tuple[Program, list[Any]]:
    """The program of `mean` and the arrays that it closes over.

    Keying compiled code on the function itself would miss a change in a global that it reads, and would
    compile again for each new `lambda`.
    """
    if not callable(mean):
        raise TypeError(f"mean must be a function mean(params, x); got {type(mean).__name__}")

    def checked_mean(params: Any, x: Any) -> Array:
        fitted = jnp.asarray(mean(join(params), x))
        if fitted.shape not in (y_shape[-1:], ()):
            raise ValueError(
                f"mean(params, x) must have shape {y_shape[-1:]} to match y, of shape {y_shape}; "
                f"got {fitted.shape}"
            )
        if jnp.iscomplexobj(fitted):
            raise TypeError(f"mean(params, x) must be real; got dtype {fitted.dtype}")
        return fitted

    if (formula := getattr(mean, "formula_key", None)) is None:
        return trace_function("mean", checked_mean, params, x)
    key = (formula, y_shape, *map(jax.typeof, jax.tree.leaves((params, x))))
    return _traced_formula(_Keyed(key, lambda: trace_function("mean", checked_mean, params, x)))


@dataclasses.dataclass(frozen=True)
class _Keyed:
    key: Hashable
    trace: Any = dataclasses.field(compare=False)


@functools.lru_cache(maxsize=256)
def _traced_formula(keyed: _Keyed) -> tuple[Program, list[Any]]:
    """A formula that calls none of the user's functions cannot change, so it is traced once."""
    traced = keyed.trace()
    vars(keyed).update(trace=None)  # the cache must not keep the data alive
    return traced


def _in_float32(function: Callable[[Any, Any], Array], params: Any, x: Any) -> Any:
    """Traced as the caller would run it with x64 off, behind casts from our arguments."""

    def narrowed(leaf: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(np.shape(leaf), jax.dtypes.canonicalize_dtype(leaf.dtype))

    with jax.enable_x64(False):
        shapes = jax.tree.map(narrowed, (params, x))
        inner = jax.make_jaxpr(function)(*shapes)

    def call(*arguments: Any) -> Array:
        cast = jax.tree.map(lambda leaf, like: leaf.astype(like.dtype), arguments, shapes)
        return jaxpr_as_fun(inner)(*jax.tree.leaves(cast))[0]

    return jax.make_jaxpr(call)(params, x)


def _random_bits(traced: Any) -> list[int]:
    return [step.params["bit_width"] for step in equations(traced) if step.primitive.name == "random_bits"]


def _as_the_caller_means(name: str, function: Callable[[Any, Any], Array], params: Any, x: Any) -> Any:
    """In float64, unless switching to it would break the function or change its random draws."""

    def trace() -> Any:
        return jax.make_jaxpr(lambda *arguments: function(*arguments))(params, x)  # JAX caches by function

    if callers_x64() or not jax.config.read("jax_enable_x64"):
        return trace()
    try:
        traced = trace()
    except _UNTRACEABLE:
        raise
    except TypeError:
        return _in_float32(function, params, x)
    if (bits := _random_bits(traced)) and _random_bits(narrow := _in_float32(function, params, x)) != bits:
        return narrow
    if has_stale_array(function, traced.consts):
        del traced
        jax.clear_caches()
        gc.collect()
        if has_stale_array(function, (traced := trace()).consts):
            raise ValueError(
                f"{name} closes over a NumPy array that a jitted function has used with x64 off, and JAX "
                "reuses its rounded copy. Pass that array in x, or close over a copy of it"
            )
    return traced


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


def _with_plain_keys(traced: Any, params: Any, x: Any) -> Any:
    """Constants travel as arrays, which a random key is not."""
    with jax.core.eval_context():
        plain = [jax.random.key_data(one) if is_key(one) else one for one in traced.consts]

    def call(*arguments: Any) -> Any:
        constants = [
            jax.random.wrap_key_data(bits, impl=jax.random.key_impl(one)) if is_key(one) else one
            for bits, one in zip(plain, traced.consts, strict=True)
        ]
        return jax.core.eval_jaxpr(_without_constants(traced), [], *constants, *jax.tree.leaves(arguments))[0]

    return jax.make_jaxpr(call)(params, x)


def _without_constants(traced: Any) -> Jaxpr:
    """They become its first inputs."""
    return traced.jaxpr.replace(constvars=[], invars=[*traced.jaxpr.constvars, *traced.jaxpr.invars])


def trace_function(
    name: str, function: Callable[[Any, Any], Array], params: Any, x: Any
) -> tuple[Program, list[Any]]:
    refuse_if_forked()
    try:
        traced = _as_the_caller_means(name, function, params, x)
    except _UNTRACEABLE as error:
        raise TypeError(
            f"{name} must be written with jax.numpy: jnp.exp for np.exp or math.exp, and jnp.where for `if`"
        ) from error
    if any(is_key(one) and not isinstance(one, jax.core.Tracer) for one in traced.consts):
        traced = _with_plain_keys(traced, params, x)
    jaxpr = _without_constants(traced)
    return Program(jaxpr, _own_rules(jaxpr)), list(traced.consts)
