"""Whether a mean surely gives each row a value from that row alone, judged by its program."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var

from jaxmetrics.estimators.functions.finite_derivatives import CURVED
from jaxmetrics.estimators.functions.jaxprs import equations, fingerprint, shape_of
from jaxmetrics.estimators.functions.program import Program

_PLAIN = """abs add and broadcast_in_dim ceil clamp concatenate convert_element_type copy custom_jvp_call
dot_general dynamic_slice eq floor gather ge gt is_finite jit le lt max min ne neg not or reduce_max
reduce_min reduce_prod reduce_sum rem reshape round select_n sign slice split squeeze stack stop_gradient
sub transpose unstack xor"""
_KEEP_ROWS_APART = CURVED.union(_PLAIN.split())
_LENGTHS = 1009, 1013
"""Primes, so that no other axis has their size."""


def _mixes_rows(equation: JaxprEqn, n: int) -> bool:
    inputs, outputs = (
        [getattr(atom.aval, "shape", ()).count(n) for atom in side]
        for side in (equation.invars, equation.outvars)
    )
    if not any(inputs + outputs):
        return False
    name = equation.primitive.name
    return name not in _KEEP_ROWS_APART or set(outputs) != {1} or (name == "gather" and all(inputs))


def is_row_wise(trace: Callable[[int], tuple[Program, list[Any]]]) -> bool:
    """`trace(n)` gives the program for `n` rows. Nothing is run, so the mean sees no rows but the user's."""
    numbers = []
    for n in _LENGTHS:
        try:
            program, constants = trace(n)
        except (IndexError, TypeError, ValueError):
            return False
        steps = list(equations(program.jaxpr))
        if any(_mixes_rows(step, n) for step in steps):
            return False
        literals = [
            np.asarray(atom.val) for step in steps for atom in step.invars if isinstance(atom, Literal)
        ]
        numbers.append(fingerprint([*literals, *constants]))
    return numbers[0] == numbers[1]  # or it counts the rows


def gathers_rows(jaxpr: Jaxpr, source: Var) -> bool:
    """Whether the result for one row may depend on the vector `source` in another."""
    (n,), reached = shape_of(source).shape, {id(source)}
    for step in jaxpr.eqns:
        if not reached.isdisjoint(map(id, step.invars)):
            reached.update(map(id, step.outvars))
            if any(_mixes_rows(inner, n) for inner in equations(jaxpr.replace(eqns=[step]))):
                return True
    return False


def sums_over_rows(trace: Callable[[int], Program]) -> bool:
    """Whether a function that is meant for one row would, if it were given them all, combine them."""
    try:
        steps = equations(trace(n := _LENGTHS[0]).jaxpr)
    except (IndexError, TypeError, ValueError):
        return False
    return any(
        step.primitive.name.startswith(("reduce_", "cum", "sort", "dot_general")) and _mixes_rows(step, n)
        for step in steps
    )
