"""Expectile regression: least squares with another weight for the rows above the fit than for those below."""

import dataclasses

from jaxmetrics.estimators.contract import Finish, Rows
from jaxmetrics.estimators.smooth.index import Derivatives, IndexLoss, Orthonormalized
from jaxmetrics.estimators.solution import Solution
from jaxmetrics.losses import asymmetry, expectile_rows
from jaxmetrics.runtime.batching import map_each
from jaxmetrics.runtime.types import Array


class Expectile(IndexLoss):
    tau: Array

    is_location = True

    def loss(self, index: Array, y: Array, extra: Array) -> Array:
        return expectile_rows(y - index, self.tau)

    def derivatives(self, index: Array, y: Array, extra: Array) -> Derivatives:
        resid = y - index
        side = asymmetry(resid, self.tau)
        return Derivatives.in_index(side * resid**2, -2 * side * resid, 2 * side)

    def complete(self, design: Orthonormalized, rows: Rows, finish: Finish | None) -> Solution:
        if self.tau.ndim:
            return map_each(_at_level, self.tau, self, design, rows, finish)
        return super().complete(design, rows, finish)


def _at_level(
    tau: Array, estimator: Expectile, design: Orthonormalized, rows: Rows, finish: Finish | None
) -> Solution:
    return dataclasses.replace(estimator, tau=tau).complete(design, rows, finish)
