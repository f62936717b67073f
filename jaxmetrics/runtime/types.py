"""The types of arrays and their containers."""

import dataclasses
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
