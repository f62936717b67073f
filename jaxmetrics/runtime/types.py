"""The types of arrays and their containers."""

import dataclasses
from collections.abc import Iterable
from typing import Any, TypeAlias

import jax
import numpy as np

Array: TypeAlias = jax.Array | np.ndarray
"""NumPy's on the host, and JAX's on a device or under a transformation."""

PyTree: TypeAlias = Any
"""Nested containers of arrays. Python's types cannot say that two have one structure."""


def setting(default: Any = None) -> Any:
    """A dataclass field that JAX treats as part of the program, and not as data."""
    return dataclasses.field(default=default, metadata={"static": True})


def register_options(cls: type) -> None:
    """Make it a frozen dataclass and a pytree.

    `register_dataclass` takes two classes with like fields for equal, so one could get the other's code.
    """
    fields = dataclasses.fields(dataclasses.dataclass(frozen=True, eq=False)(cls))
    static = [field.name for field in fields if field.metadata.get("static")]
    data = [field.name for field in fields if field.name not in static]

    def flatten(options: object) -> tuple[list[PyTree], tuple[object, ...]]:
        return [getattr(options, name) for name in data], tuple(getattr(options, name) for name in static)

    def unflatten(settings: tuple[object, ...], children: Iterable[PyTree]) -> object:
        return cls(**dict(zip([*static, *data], [*settings, *children], strict=True)))

    jax.tree_util.register_pytree_node(cls, flatten, unflatten)
