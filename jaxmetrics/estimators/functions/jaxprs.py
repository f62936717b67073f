"""Reading the programs that JAX traces."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal


def _inner(value: Any) -> Iterator[Any]:
    if isinstance(value, Jaxpr | ClosedJaxpr):
        yield value
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _inner(part)


def equations(jaxpr: Any) -> Iterator[JaxprEqn]:
    """Those of its loops, branches and inner functions too."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in _inner(list(equation.params.values())):
            yield from equations(inner)


def with_equations(value: Any, change: Callable[[JaxprEqn], JaxprEqn]) -> Any:
    """A program, or a tuple of them, with each of its own equations changed. Anything else stays."""
    if isinstance(value, Jaxpr):
        return value.replace(eqns=list(map(change, value.eqns)))
    if isinstance(value, ClosedJaxpr):
        return value.replace(jaxpr=with_equations(value.jaxpr, change))
    return tuple(with_equations(part, change) for part in value) if type(value) is tuple else value


def shape_of(atom: Any) -> jax.ShapeDtypeStruct:
    """Of an equation's input or output."""
    return jax.ShapeDtypeStruct(atom.aval.shape, atom.aval.dtype, weak_type=atom.aval.weak_type)


def is_key(value: Any) -> bool:
    return hasattr(value, "dtype") and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def fingerprint(value: Any) -> Hashable:
    """Equal for two traces exactly when they compute the same values from their inputs."""
    if isinstance(value, Jaxpr | ClosedJaxpr):
        jaxpr: Any = getattr(value, "jaxpr", value)
        made = [*jaxpr.constvars, *jaxpr.invars, *(var for eqn in jaxpr.eqns for var in eqn.outvars)]
        numbers = {var: (number, var.aval) for number, var in enumerate(made)}

        def name(atom: Any) -> Hashable:
            return fingerprint(np.asarray(atom.val)) if isinstance(atom, Literal) else numbers[atom]

        steps = [
            (e.primitive, *map(name, e.invars), fingerprint(list(e.params.values()))) for e in jaxpr.eqns
        ]
        return *numbers.values(), *steps, *map(name, jaxpr.outvars), fingerprint(getattr(value, "consts", ()))
    if isinstance(value, jax.core.Tracer):
        return object()
    if isinstance(value, np.ndarray | jax.Array):
        with jax.core.eval_context():
            bits = jax.random.key_data(value) if is_key(value) else value
        return value.dtype, value.shape, bits.tobytes()
    if isinstance(value, list | tuple):
        return tuple(map(fingerprint, value))
    # A custom derivative rule is wrapped anew on each trace; the function that it belongs to names it.
    return getattr(value, "debug_info", value)
