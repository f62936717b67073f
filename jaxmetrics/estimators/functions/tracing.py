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
from jax.extend.core import Jaxpr, jaxpr_as_fun

from jaxmetrics.estimators.functions.jaxprs import equations, is_key
from jaxmetrics.estimators.functions.program import Program, Traced
from jaxmetrics.estimators.functions.stale_arrays import has_stale_array
from jaxmetrics.runtime.execution import refuse_if_forked
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.precision import callers_x64

_UNTRACEABLE = jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError


def _has_no_infinity(tree: Any) -> bool:
    """As far as can be seen."""
    return not any(isinstance(a, jax.core.Tracer) or np.isinf(a).any() for a in jax.tree.leaves(tree))


def trace_mean(
    mean: Callable[[Any, Any], Array],
    join: Callable[[Any], Any],
    params: Any,
    x: Any,
    y_shape: tuple[int, ...],
) -> Traced:
    """The program of `mean` and the arrays that it closes over.

    Keying compiled code on the function itself would miss a change in a global that it reads, and would
    compile again for each new `lambda`.
    """
    if not callable(mean):
        raise TypeError(f"mean must be a function mean(params, x); got {type(mean).__name__}")

    def checked_mean(params: Any, x: Any) -> Array:
        fitted = jnp.asarray(mean(join(params), x))
        if fitted.shape not in (y_shape[-1:], ()):
            raise InputError(
                f"mean(params, x) must have shape {y_shape[-1:]} to match y, of shape {y_shape}; "
                f"got {fitted.shape}"
            )
        if jnp.iscomplexobj(fitted):
            raise TypeError(f"mean(params, x) must be real; got dtype {fitted.dtype}")
        return fitted

    if (formula := getattr(mean, "formula_key", None)) is None:
        return trace_function("mean", checked_mean, params, x)
    key = (formula, y_shape, _has_no_infinity(x), *map(jax.typeof, jax.tree.leaves((params, x))))
    return _traced_formula(_Keyed(key, lambda: trace_function("mean", checked_mean, params, x)))


@dataclasses.dataclass(frozen=True)
class _Keyed:
    key: Hashable
    trace: Any = dataclasses.field(compare=False)


@functools.lru_cache(maxsize=256)
def _traced_formula(keyed: _Keyed) -> Traced:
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
            raise InputError(
                f"{name} closes over a NumPy array that a jitted function has used with x64 off, and JAX "
                "reuses its rounded copy. Pass that array in x, or close over a copy of it"
            )
    return traced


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


def trace_function(name: str, function: Callable[[Any, Any], Array], params: Any, x: Any) -> Traced:
    refuse_if_forked()
    try:
        traced = _as_the_caller_means(name, function, params, x)
    except _UNTRACEABLE as error:
        raise TypeError(
            f"{name} must be written with jax.numpy: jnp.exp for np.exp or math.exp, and jnp.where for `if`"
        ) from error
    if any(is_key(one) and not isinstance(one, jax.core.Tracer) for one in traced.consts):
        traced = _with_plain_keys(traced, params, x)
    return Traced(
        Program(_without_constants(traced), _has_no_infinity((x, traced.consts))), list(traced.consts)
    )
