"""Logistic regression, of an event or of a share."""

import numpy as np

from jaxmetrics.estimators.contract import Rows
from jaxmetrics.estimators.smooth.index import Derivatives, IndexLoss
from jaxmetrics.losses import logit_rows
from jaxmetrics.runtime.arguments import namespace
from jaxmetrics.runtime.types import Array


class Logit(IndexLoss):
    outcomes = 0, 1

    def loss(self, index: Array, y: Array, extra: Array) -> Array:
        return logit_rows(index, y)

    def derivatives(self, index: Array, y: Array, extra: Array) -> Derivatives:
        """From the chance of the rarer result, which keeps its digits far into the tail."""
        xp, is_likely = namespace(index), (index > 0).astype(index.dtype)
        sign = 1 - 2 * is_likely
        odds, miss = xp.exp(sign * index), is_likely - y
        rarer = odds / (1 + odds)
        return Derivatives.in_index(xp.log1p(odds) + miss * index, miss + sign * rarer, rarer * (1 - rarer))

    def mean(self, index: np.ndarray, extra: np.ndarray) -> Derivatives:
        _, (chance,), ((slope,),) = self.derivatives(index, np.zeros_like(index), extra)
        return Derivatives.in_index(chance, slope, slope * (1 - 2 * chance))

    def guess(self, rows: Rows) -> Array:
        return 4 * rows.y - 2
