"""Penalised fits from sums and products, whose compilation and cost do not depend on the number of rows."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmetrics.estimators.data import Data, on_device
from jaxmetrics.estimators.penalized.standardize import (
    Options,
    Outcome,
    Standardized,
    from_moments,
    outcome_from_moments,
)
from jaxmetrics.runtime.arrays import xp
from jaxmetrics.runtime.backend import (
    dispatched,
    jitted,
)
from jaxmetrics.runtime.batching import on_every_core
from jaxmetrics.runtime.execution import on_host
from jaxmetrics.runtime.padding import aligned
from jaxmetrics.solvers.blocks import gram, host_gram

_WIDE = 256


class Moments(NamedTuple):
    """Each part's weighted products of the columns `[X, y] - origin` and a last one of ones."""

    origin: Any
    products: Any

    @property
    def weights(self) -> Any:
        return self.products[:, -1, -1]


@jitted
def _products(X: Array, y: Array, weights: Array, members: Array) -> Moments:
    table = jnp.column_stack([X, y, jnp.ones_like(y)])
    origin = (weights @ table / weights.sum()).at[-1].set(0)
    return Moments(
        origin[:-1], jax.lax.map(lambda own: gram(table, jnp.sqrt(weights * own), origin)[0], members)
    )


def _on_accelerator(data: Data, parts: np.ndarray) -> Moments:
    X, y, weights = (jnp.asarray(array, data.dtype) for array in on_device(data)[:3])
    return _products(
        X, y, weights, np.pad(parts, (0, len(y) - len(parts))) == np.arange(parts.max() + 1)[:, None]
    )


def moments_by_part(data: Data, parts: np.ndarray | None = None) -> Moments:
    """The one pass over the data that all the folds share."""
    if not on_host():
        return _on_accelerator(data, np.zeros(len(data.y), int) if parts is None else parts)
    X, y, weights = np.asarray(data.x), np.asarray(data.y, float), np.asarray(data.weights, float)
    with np.errstate(all="ignore"):
        origin = np.append(weights @ X, weights @ y) / weights.sum()
    members = [None] if parts is None else [np.flatnonzero(parts == k) for k in range(parts.max() + 1)]
    products = aligned((len(members), len(origin) + 1, len(origin) + 1), origin.dtype)

    def fill(part: int) -> None:
        host_gram([X, y[:, None]], weights, origin, members[part], out=products[part])

    # With wide rows, one part's gathering can go on beside another's product.
    run: Any = functools.partial(on_every_core, size=X.size) if len(origin) > _WIDE else map
    list(run(fill, range(len(members))))
    return Moments(origin, products)


@dispatched
def standardize_parts(moments: Moments, chosen: Array, options: Options) -> tuple[Standardized, Outcome]:
    """The problem on the `chosen` parts. Adding them, unlike taking one from the whole, loses no digits."""
    shares = chosen / (chosen @ moments.weights)
    whole = xp.tensordot(shares, moments.products, 1)
    drift, products = whole[-1, :-1], whole[:-1, :-1]
    design = from_moments(shares, moments.origin[:-1], drift[:-1], products[:-1, :-1], options)
    mean = moments.origin + drift
    offset = xp.where(options.intercept, 0, mean)
    with_y = products[-1] - drift * drift[-1] + offset * offset[-1]
    return design, outcome_from_moments(
        design, mean[-1] - offset[-1], xp.maximum(with_y[-1], 0), with_y[:-1], options
    )
