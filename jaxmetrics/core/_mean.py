"""A user's mean function, traced afresh on every call and compiled only when what it computes changes."""

import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from jaxmetrics._execution import refuse_if_forked


def _fingerprint(value: Any) -> Hashable:
    """Equal for two traces exactly when they compute the same thing from their inputs."""
    if isinstance(value, Jaxpr | ClosedJaxpr):
        jaxpr: Any = getattr(value, "jaxpr", value)
        made = [*jaxpr.constvars, *jaxpr.invars, *(var for eqn in jaxpr.eqns for var in eqn.outvars)]
        numbers = {var: (number, var.aval) for number, var in enumerate(made)}

        def name(atom: Any) -> Hashable:
            return _fingerprint(np.asarray(atom.val)) if isinstance(atom, Literal) else numbers[atom]

        steps = [
            (e.primitive, *map(name, e.invars), _fingerprint(list(e.params.values()))) for e in jaxpr.eqns
        ]
        return (
            *numbers.values(),
            *steps,
            *map(name, jaxpr.outvars),
            _fingerprint(getattr(value, "consts", ())),
        )
    if isinstance(value, np.ndarray | jax.Array):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, list | tuple):
        return tuple(map(_fingerprint, value))
    # A custom derivative rule is wrapped anew on each trace; the function that it belongs to names it.
    return getattr(value, "debug_info", value)


@jax.tree_util.register_static
class Program:
    """The computation of a mean, without the arrays that it closed over."""

    def __init__(self, jaxpr: Jaxpr) -> None:
        self._jaxpr, self._key = jaxpr, _fingerprint(jaxpr)
        self._hash = hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self._key == other._key

    def __call__(self, constants: list[Any], params: Any, x: Any) -> Array:
        return jax.core.eval_jaxpr(self._jaxpr, [], *constants, *jax.tree.leaves((params, x)))[0]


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


def trace_function(
    name: str, function: Callable[[Any, Any], Array], params: Any, x: Any
) -> tuple[Program, list[Any]]:
    refuse_if_forked()
    try:
        traced = jax.make_jaxpr(function)(params, x)
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        raise TypeError(
            f"{name} must be written with jax.numpy: jnp.exp for np.exp or math.exp, and jnp.where for `if`"
        ) from error
    except TypeError as error:
        if "same dtypes" in str(error):
            error.add_note(
                f"If {name} closes over a NumPy array that a jitted function has used with x64 off, JAX "
                "reuses its float32 copy. Pass that array in x, or close over a copy of it."
            )
        raise
    inputs = [*traced.jaxpr.constvars, *traced.jaxpr.invars]
    return Program(traced.jaxpr.replace(constvars=[], invars=inputs)), list(traced.consts)
