"""Regressors, outcome and weights: checked, cleaned by one row mask, and put on the device."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmetrics.runtime.arguments import namespace, reject, shaped
from jaxmetrics.runtime.backend import in_numpy
from jaxmetrics.runtime.execution import in_transformation
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.padding import padded_length, to_device
from jaxmetrics.runtime.precision import working_dtype


class Data(NamedTuple):
    """Finite data. `y` and `weights` are `(n,)` or `(B, n)`."""

    x: Any
    y: Any
    weights: Any
    invalid: Any
    """Per fit, whether the data was bad. That raises outside a transformation."""
    dtype: np.dtype
    is_matrix: bool = False
    """Whether `x` is the columns of a linear model."""

    @property
    def batched(self) -> bool:
        return self.y.ndim == 2 or self.weights.ndim == 2

    @property
    def fits(self) -> int:
        return math.prod(np.broadcast_shapes(self.y.shape, self.weights.shape)[:-1])

    @property
    def size(self) -> int:
        """Of one fit's regressors."""
        return max(sum(leaf.size for leaf in jax.tree.leaves(self.x)), self.y.shape[-1])

    def on_host(self) -> "Data":
        """Indices and masks in `x` stay as they are."""
        y, weights = (np.asarray(vector, self.dtype) for vector in self[1:3])
        x = np.ascontiguousarray(self.x, self.dtype) if self.is_matrix else jax.tree.map(np.asarray, self.x)
        return self._replace(x=x, y=y, weights=weights)


def _surely_finite(values: Any) -> bool:
    with np.errstate(all="ignore"):
        return not in_transformation() and (values.dtype.kind in "biu" or math.isfinite(values.sum()))


def _used_rows(name: str, bad_rows: Any, weights: Any) -> Any:
    bad = bad_rows & (weights != 0)

    def message() -> str:
        *fit, row = np.argwhere(bad)[0]
        place = f"row {row}" + (f" of fit {fit[0]}" if fit else "")
        found = f"{bad.sum()} row(s) hold NaN or inf, first {place}"
        return f"{name} must be finite where the weight is not zero; {found}"

    return reject(bad, message).any(-1)


def _screen_weights(weights: Any) -> tuple[Any, Any]:
    xp = namespace(weights)
    low, high = weights.min(-1), weights.max(-1)
    invalid = (
        reject(low < 0, lambda: f"weights must be zero or more; got {low.min()}")
        | reject(~xp.isfinite(high), lambda: "weights must be finite; got NaN or inf")
        | reject(high == 0, lambda: f"weights must not all be zero; none of {weights.shape[-1]} rows is left")
    )
    return (jnp.where(invalid[..., None], 1, weights) if in_transformation() else weights), invalid


def screen(
    name: str, x: Any, y: Any, weights: Any, dtype: np.dtype, outcome: str = "y", infinite_x: bool = False
) -> Data:
    """Check the values, and replace those that are not finite: masking alone would leave NaN gradients.

    The leaves of the pytree `x` that have a row per observation are checked along with `y`. With `infinite_x`
    they may be infinite, as the logarithm of a zero dose is.
    """
    n = y.shape[-1]
    if weights is None:
        weights = np.ones(n, dtype)
    batch = y.shape[0] if y.ndim == 2 else "B"
    weights, invalid = _screen_weights(shaped("weights", weights, (n,), (batch, n), because=", to match y"))
    xp = namespace(y, weights, *jax.tree.leaves(x))
    faults = [invalid]

    def clean(leaf: Any) -> Any:
        if leaf.shape[:1] != (n,) or _surely_finite(leaf):
            return leaf
        finite = ~xp.isnan(leaf) if infinite_x else xp.isfinite(leaf)
        good_rows = finite.reshape(n, -1).all(1)
        faults.append(_used_rows(name, ~good_rows, weights))
        # A real row stands in, since a nonlinear mean may not be defined at zero.
        return xp.where(finite, leaf, xp.nan_to_num(xp.asarray(leaf)[xp.argmax(good_rows)])[None])

    with jax.numpy_rank_promotion("allow"):
        x = jax.tree.map(clean, x)
        if not _surely_finite(y):
            faults.append(_used_rows(outcome, ~xp.isfinite(y), weights))
            y = xp.where(xp.isfinite(y), y, 0)
        invalid = sum(faults) > 0
    return Data(x, y, weights, invalid, dtype)


def checked_linear_data(X: Any, y: Any, weights: Any, *, needs_more_rows: bool, outcome: str = "y") -> Data:
    X = shaped("X", X, ("n", "p"))
    n, p = X.shape
    y = shaped("y", y, (n,), ("B", n), because=", an entry per row of X")
    if needs_more_rows and n < p:
        raise InputError(f"X must have at least as many rows as columns; got {n} rows and {p} columns")
    return screen("X", X, y, weights, working_dtype(X, y), outcome)._replace(is_matrix=True)


def on_device(data: Data, may_pad: bool = True) -> Data:
    """With `X` on the device. A single fit's rows are padded, with weight zero."""
    n, p = data.x.shape
    if in_numpy():
        return data.on_host()
    if data.batched or not may_pad or namespace(data.x, data.y, data.weights) is jnp:
        return data._replace(x=to_device(data.x, data.dtype, n))
    X, y, weights = (to_device(array, data.dtype, padded_length(n, p)) for array in data[:3])
    return data._replace(x=X, y=y, weights=weights)
