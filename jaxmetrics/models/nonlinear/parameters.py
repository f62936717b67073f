"""A pytree of parameters as one named vector."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxmetrics.data.formulas.terms import positions_of
from jaxmetrics.estimators.parameters import (
    checked_bounds,
    checked_start,
    flattened,
    shaped_like,
    split_start,
)
from jaxmetrics.runtime.faults import InputError

Bounds = Mapping[str, tuple[float | None, float | None]]


def _in_order(tree: Any) -> Any:
    """JAX would sort a plain dict's keys."""
    if type(tree) is dict or isinstance(tree, pd.Series):
        return OrderedDict((key, _in_order(value)) for key, value in tree.items())
    return tree


class Parameters:
    """The layout of `start`. A name is a path such as `rate`, `slopes[2]` or `layers[0].weight[1,0]`."""

    def __init__(self, start: Any) -> None:
        self._whole = _in_order(start)
        on_host = jax.device_get(split_start(self._whole)[0])
        self._like = checked_start(on_host, np.dtype(float))[0]
        self.names: list[str] = []
        self.terms: dict[str, list[int]] = {}
        for path, leaf in jax.tree.leaves_with_path(self._like):
            name = "".join(f".{key.key}" if hasattr(key, "key") else str(key) for key in path)
            name = name[1:] if name.startswith(".") else f"b{name}"
            self.terms[name] = list(range(len(self.names), len(self.names) + leaf.size))
            self.names += [
                name + (f"[{','.join(map(str, at))}]" if at else "") for at in np.ndindex(leaf.shape)
            ]
        self.start = np.asarray(flattened(self._like))

    def flatten(self, values: Any) -> np.ndarray:
        """Another pytree with this layout. A dict may have its keys in any order."""
        other = Parameters(values)
        if sorted(other.names) != sorted(self.names):
            raise InputError(
                f"every start must have the parameters {', '.join(self.names)}; got {', '.join(other.names)}"
            )
        if other.names == self.names:
            return other.start
        return pd.Series(other.start, other.names)[self.names].to_numpy()

    def unflatten(self, theta: Any, whole: bool = True) -> Any:
        """If `whole`, with the functions and flags of a model object back in their places."""
        params = shaped_like(self._like, theta)
        return split_start(self._whole)[1](params) if whole else params

    def positions(self, name: str) -> list[int]:
        return positions_of(name, self.names, self.terms, "parameter")

    def limits(self, bounds: Any) -> np.ndarray:
        """`(2, p)`, from a dict of name to `(low, high)`, or from `(lower, upper)` as on arrays."""
        if bounds is not None and not isinstance(bounds, Mapping):
            return np.stack([flattened(side) for side in checked_bounds(bounds, self._like)[0] or ()])
        return limits_by_name(bounds or {}, self.names, self.terms)


def limits_by_name(bounds: Bounds, names: Sequence[str], terms: Mapping[str, list[int]]) -> np.ndarray:
    limits = np.outer([-np.inf, np.inf], np.ones(len(names)))
    for name, pair in bounds.items():
        if not isinstance(pair, list | tuple | np.ndarray) or len(pair) != 2:
            raise InputError(
                f"the bounds of {name} must be (low, high), with None for no limit; got {pair!r}"
            )
        for side, limit in enumerate(pair):
            if limit is not None:
                limits[side, positions_of(name, names, terms, "parameter")] = np.ravel(limit)
    if (crossed := ~(limits[0] <= limits[1])).any():
        raise InputError(f"the bounds of {names[int(crossed.argmax())]} must have low <= high")
    return limits
