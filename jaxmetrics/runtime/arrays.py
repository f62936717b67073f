"""`xp` and `lax` for the solvers: `jax.numpy` and `jax.lax`, or in a NumPy job their plain equivalents.

Such code must not change an array in place, as `a += b` does in NumPy, or index beyond its end.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxmetrics.runtime.backend import in_numpy
from jaxmetrics.runtime.types import PyTree

State = TypeVar("State")


class _PlainLax:
    stop_gradient = optimization_barrier = staticmethod(lambda tree: tree)
    rsqrt = staticmethod(lambda values: 1 / np.sqrt(values))
    bitcast_convert_type = staticmethod(lambda values, dtype: values.view(dtype))
    dynamic_slice_in_dim = staticmethod(lambda values, first, size: values[first : first + size])

    @staticmethod
    def cond(test: bool, if_true: Callable[[], State], if_false: Callable[[], State]) -> State:
        return if_true() if test else if_false()

    @staticmethod
    def while_loop(
        unfinished: Callable[[State], bool], step: Callable[[State], State], state: State
    ) -> State:
        while unfinished(state):
            state = step(state)
        return state

    @staticmethod
    def fori_loop(first: int, end: int, step: Callable[[np.int32, State], State], state: State) -> State:
        for count in np.arange(first, end, dtype=np.int32):
            state = step(count, state)
        return state

    @staticmethod
    def scan(
        step: Callable[[State, PyTree], tuple[State, PyTree]], state: State, items: PyTree
    ) -> tuple[State, PyTree]:
        (leaves, structure), results = jax.tree.flatten(items), []
        for item in zip(*leaves, strict=True):
            state, result = step(state, jax.tree.unflatten(structure, item))
            results.append(result)
        return state, jax.tree.map(lambda *parts: np.array(parts), *results)

    @staticmethod
    def map(function: Callable[[PyTree], PyTree], items: PyTree) -> PyTree:
        return _PlainLax.scan(lambda _, item: (None, function(item)), None, items)[1]

    @staticmethod
    def top_k(values: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        places = np.argsort(-values, kind="stable")[:k]
        return values[places], places


def _either(compiled: object, plain: object) -> object:
    class Either:
        def __getattribute__(self, name: str) -> object:
            return getattr(plain if in_numpy() else compiled, name)

    return Either()


if TYPE_CHECKING:
    import jax.numpy as xp
    from jax import lax
else:
    xp, lax = _either(jnp, np), _either(jax.lax, _PlainLax)

__all__ = ["gathered", "lax", "scattered", "updated", "xp"]


def updated(array: jax.Array, index: PyTree, values: jax.typing.ArrayLike) -> jax.Array:
    """A copy with `array[index] = values`."""
    if not in_numpy():
        return array.at[index].set(values)
    array = array.copy()
    array[index] = values
    return array


def scattered(vector: jax.Array, places: jax.Array, values: jax.Array) -> jax.Array:
    """The same, but a place beyond the end is passed over."""
    if not in_numpy():
        return vector.at[places].set(values, mode="drop", wrap_negative_indices=False)
    inside = places < len(vector)
    return updated(vector, places[inside], values[inside])


def gathered(array: jax.Array, places: jax.Array) -> jax.Array:
    """Along the last axis, with zeros for a place beyond the end."""
    if not in_numpy():
        return array.at[..., places].get(mode="fill", fill_value=0, wrap_negative_indices=False)
    return xp.where(places < array.shape[-1], xp.take(array, places, -1, mode="clip"), 0)
