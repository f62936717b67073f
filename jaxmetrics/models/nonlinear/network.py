"""A network as a mean function, on standardised inputs and outcome, and its starts."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmetrics.runtime.arguments import checked_count
from jaxmetrics.runtime.faults import InputError

_ACTIVATIONS = ("tanh", "sigmoid", "relu", "softplus", "gelu", "silu")


def _forward(activation: Callable[[Any], Any], params: Any, Z: Any) -> Any:
    hidden = Z
    for layer in params["layers"]:
        hidden = activation(hidden @ layer["d"] + layer["c"][None])
    return params["a0"] + Z @ params["a"] + hidden @ params["g"]


# A user's own activation may read a global that has changed, so it is traced on every call.
_traced_once = jax.jit(_forward, static_argnums=0, inline=True)


@dataclasses.dataclass(frozen=True)
class _Network:
    """`a0 + a'z + g'G(c + D'z)`, with a `G(c + D'.)` for each layer."""

    widths: tuple[int, ...]
    activation: Any

    def __call__(self, params: Any, Z: Any) -> Any:
        if isinstance(self.activation, str):
            return _traced_once(getattr(jax.nn, self.activation), params, Z)
        return _forward(self.activation, params, Z)

    def initial(self, inputs: int, rng: np.random.Generator) -> dict[str, Any]:
        shapes = itertools.pairwise((inputs, *self.widths))
        layers = [
            {"c": rng.normal(size=out) / 2, "d": rng.normal(size=(size, out)) / size**0.5}
            for size, out in shapes
        ]
        return {
            "a0": 0.0,
            "a": np.zeros(inputs),
            "g": rng.normal(size=self.widths[-1]) / self.widths[-1],
            "layers": layers,
        }


@dataclasses.dataclass(frozen=True)
class Scaled:
    """A mean on standardised inputs and outcome, in the user's units. `first` skips the design's constant."""

    mean: Callable[[Any, Any], Any]
    first: int
    centers: np.ndarray
    sizes: np.ndarray

    def inputs(self, X: Any) -> Any:
        return (X[:, self.first :] - self.centers[None, :-1]) / self.sizes[None, :-1]

    def standard(self, params: Any, Z: Any) -> Any:
        return jnp.reshape(self.mean(params, Z), len(Z))

    def __call__(self, params: Any, X: Any) -> Any:
        return self.centers[-1] + self.sizes[-1] * self.standard(params, self.inputs(X))


def mean_and_starts(
    hidden: Any, activation: Any, mean: Any, start: Any, inputs: int, seeds: range
) -> tuple[Any, list[Any], str]:
    """The mean, a start for each seed, and a description."""
    if (mean is None) != (start is None):
        raise InputError("your own mean(params, Z) needs start: its parameters, or a function of a JAX key")
    if mean is not None:
        is_maker = jax.tree_util.all_leaves([start]) and callable(start)
        starts = [start(jax.random.key(seed)) if is_maker else start for seed in seeds]
        return mean, starts, getattr(mean, "__name__", type(mean).__name__)
    if not callable(activation) and activation not in _ACTIVATIONS:
        raise InputError(
            f"activation must be a function or one of {', '.join(_ACTIVATIONS)}; got {activation!r}"
        )
    widths = tuple(
        checked_count("hidden", width, 1)
        for width in (hidden if np.ndim(hidden) and len(hidden) else [hidden])
    )
    network = _Network(widths, activation)
    kind = getattr(activation, "__name__", activation)
    label = f"linear part and {' then '.join(map(str, widths))} {kind} units"
    return network, [network.initial(inputs, np.random.default_rng(seed)) for seed in seeds], label
