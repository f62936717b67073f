"""Nonlinear least squares from many starts."""

import dataclasses
from typing import Any

import jax

from jaxmetrics.estimators.contract import Rows
from jaxmetrics.estimators.data import Data
from jaxmetrics.estimators.nls import Nls
from jaxmetrics.estimators.solution import Solution
from jaxmetrics.runtime.arguments import namespace
from jaxmetrics.runtime.arrays import xp
from jaxmetrics.runtime.backend import dispatched
from jaxmetrics.runtime.batching import batch_map
from jaxmetrics.runtime.types import Array, PyTree


@dispatched
def _from_start(start: PyTree, rows: Rows, estimator: "Multistart") -> Solution:
    model, held = estimator.model._replace(start=start), estimator.hold
    if held is not None and model.bounds is not None:
        lower, upper = (jax.tree.map(xp.where, held, start, limit) for limit in model.bounds)
        model = model._replace(bounds=(lower, upper))
    return Nls(model).fit(None, rows)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class MultistartSolution(Solution):
    """The best of several fits.

    Attributes:
        reached: How many starts converged to its loss, within a millionth.
        each: The `Solution` from each start, along an axis after that of a batch of outcomes.
    """

    reached: Any
    each: Solution


class Multistart(Nls):
    starts: PyTree
    hold: PyTree = None

    def fit(self, design: None, rows: Rows) -> Solution:
        each = batch_map(_from_start, self.starts, rows, self, chunk=Nls(self.model).chunk(rows))
        own = namespace(each.loss)
        losses = own.where(own.isnan(each.loss), own.inf, each.loss)
        y, weights = own.asarray(rows.y), own.asarray(rows.weights)
        eps = own.finfo(y.dtype).eps
        tied = each.converged & (
            losses <= losses.min() * (1 + max(1e-6, 100 * eps)) + 1e4 * eps**2 * (weights * y) @ y
        )
        best = own.where(tied.any(), tied.argmax(), losses.argmin())
        return MultistartSolution(
            **vars(jax.tree.map(lambda leaf: leaf[best], each)), reached=tied.sum(), each=each
        )

    def starting_at(self, starts: Array) -> Nls:
        return (
            Multistart(self.model, starts) if len(starts) > 1 else Nls(self.model._replace(start=starts[0]))
        )

    def numpy_seconds(self, data: Data) -> float:
        return len(jax.tree.leaves(self.starts)[0]) * super().numpy_seconds(data)

    def chunk(self, data: Data | Rows) -> int:
        return 1
