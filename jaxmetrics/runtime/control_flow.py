"""Control flow that compiles only what a call needs: nothing on host data, and only the stages it reaches."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmetrics.runtime import arrays
from jaxmetrics.runtime.arguments import namespace
from jaxmetrics.runtime.backend import (
    dispatched,
    in_numpy,
    jitted,
)
from jaxmetrics.runtime.execution import in_transformation
from jaxmetrics.runtime.types import Array

State = TypeVar("State", bound=Any)
Result = TypeVar("Result")
Stage = tuple[Callable[..., Any], Hashable]

DONE = -1


def choose(condition: Array, if_true: State, if_false: State) -> State:
    """`where` over two pytrees."""
    if in_numpy() or namespace(condition) is np:
        return if_true if condition else if_false
    return jax.tree.map(functools.partial(jnp.where, condition), if_true, if_false)


def compiled_off_host(function: Callable[..., Result]) -> Callable[..., Result]:
    """For code written with `namespace`: run as it stands on host data, and otherwise under `jit`."""
    on_host, compiled = np.errstate(all="ignore")(function), jitted(function)

    @functools.wraps(function)
    def call(*arguments: Any) -> Result:
        return (on_host if namespace(*jax.tree.leaves(arguments)) is np else compiled)(*arguments)

    return call


def while_loop(unfinished: Callable[[State], Any], step: Callable[[State], State], state: State) -> State:
    """`lax.while_loop`, or on host data a plain loop, which compiles nothing."""
    if namespace(*jax.tree.leaves(state)) is jnp:
        return lax.while_loop(unfinished, step, state)
    with np.errstate(all="ignore"):
        while unfinished(state):
            state = step(state)
    return state


@functools.partial(dispatched, static=(0, 1))
def _repeat(stage: Stage, index: int, arguments: tuple[Any, ...], state: State) -> State:
    step, setting = stage
    return arrays.lax.while_loop(
        lambda state: state.stage == index, functools.partial(step, setting, *arguments), state
    )


def run_stages(stages: Sequence[Stage], arguments: tuple[Any, ...], state: State) -> State:
    """Apply `step(setting, *arguments, state)`, from `stages[state.stage]`, until `state.stage` is `DONE`.

    Outside a transformation the host picks each stage, so one that is not needed is never compiled. Inside,
    each is a loop that may not run at all: under `vmap`, `lax.switch` would run every one at every step.
    """
    if not in_transformation():
        while (index := int(state.stage)) != DONE:
            state = _repeat(stages[index], index, arguments, state)
        return state

    def cycle(state: State) -> State:
        for index, stage in enumerate(stages):
            state = _repeat(stage, index, arguments, state)
        return state

    return lax.while_loop(lambda state: state.stage != DONE, cycle, state)
