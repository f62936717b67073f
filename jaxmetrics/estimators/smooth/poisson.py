"""Poisson regression, which is right for any outcome whose mean is `exp(X b)`."""

import numpy as np

from jaxmetrics.estimators.contract import Rows
from jaxmetrics.estimators.smooth.index import Derivatives, IndexLoss
from jaxmetrics.losses import poisson_rows
from jaxmetrics.runtime.arguments import namespace, nonzero_or_one
from jaxmetrics.runtime.types import Array


class Poisson(IndexLoss):
    outcomes = 0, np.inf

    def loss(self, index: Array, y: Array, extra: Array) -> Array:
        return poisson_rows(index, y)

    def derivatives(self, index: Array, y: Array, extra: Array) -> Derivatives:
        mean = namespace(index).exp(index)
        return Derivatives.in_index(mean - y * index, mean - y, mean)

    def mean(self, index: np.ndarray, extra: np.ndarray) -> Derivatives:
        return Derivatives.in_index(*[np.exp(index)] * 3)

    def guess(self, rows: Rows) -> Array:
        """Halfway between each outcome and its share of the total."""
        xp, offset, weights = namespace(rows.y), rows.x.offset, rows.weights
        exposure = xp.ones_like(rows.y) if offset is None else xp.exp(offset - offset.max()) + 1e-30
        return xp.log((abs(rows.y) + nonzero_or_one(weights @ rows.y) / (weights @ exposure) * exposure) / 2)
