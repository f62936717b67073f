"""A stream as a sample of a few stand-in rows, on which the estimators run as on any other."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxmetrics.core._condensing import Condenser
from jaxmetrics.core._groups import group_sums, group_totals
from jaxmetrics.core._regression import Regression
from jaxmetrics.core._staging import Staged, side_by_side
from jaxmetrics.inference.sandwich import Covariance, robust_covariance, robust_sum, sandwich
from jaxmetrics.models.problem import Problem
from jaxmetrics.models.sample import Sample, groups_of
from jaxmetrics.models.stream import Stream

_LEAST_CELLS_TO_MERGE = 2**16


def _summed(cells: Sequence[pd.DataFrame]) -> pd.DataFrame:
    joined = pd.concat(cells)
    return joined.groupby(level=list(range(joined.index.nlevels)), sort=False).sum()


@dataclasses.dataclass(frozen=True)
class StandIns(Sample):
    """The rows have the stream's means and products, and `counts` add up to its observations."""

    y: np.ndarray

    def require_rows(self, what: str) -> None:
        raise ValueError(f"{what} needs the rows in memory, and this fit read them in batches")

    def _regressions(self, fit: Regression, more: Sequence[str]) -> Any:
        coef = fit.project(self.y[:, None])[:, 0]
        for problem, X in self.stream.batches("standard errors", more):
            own = problem.sample
            yield own, fit._replace(X=X, resid=problem.y - X @ coef, weights=own.weights, counts=own.counts)

    def _cluster_scores(self, fit: Regression, clusters: Sequence[str]) -> pd.DataFrame:
        """Summed within each combination of the clusters, with the count of observations last."""
        cells: list[pd.DataFrame] = []
        for sample, batch in self._regressions(fit, clusters):
            columns = [sample.option("cluster", name) for name in clusters]
            groups = groups_of(*columns)
            rows = np.zeros(groups.limit, int)
            rows[groups.codes] = np.arange(len(sample))
            sums = group_sums(batch.X, batch.weights * batch.resid, groups)
            labels = pd.MultiIndex.from_arrays([np.asarray(column.array[rows]) for column in columns])
            cells.append(pd.DataFrame(np.column_stack([sums, group_totals(batch.counts, groups)]), labels))
            if sum(map(len, cells)) > max(2 * len(cells[0]), _LEAST_CELLS_TO_MERGE):
                cells = [_summed(cells)]
        return _summed(cells)

    def sandwich(self, fit: Regression, kind: str, clusters: Sequence[Any]) -> Covariance:
        if clusters:
            cells = self._cluster_scores(fit, clusters)
            table, ones = cells.to_numpy(), np.ones(len(cells))
            groups = [groups_of(cells.index.get_level_values(k)) for k in range(len(clusters))]
            return sandwich(
                fit._replace(X=table[:, :-1], resid=ones, weights=ones, counts=table[:, -1]), kind, groups
            )
        if kind == "iid":
            return sandwich(fit, kind)
        return robust_covariance(
            fit, kind, sum(robust_sum(batch, kind) for _, batch in self._regressions(fit, ()))
        )


def standing_in(stream: Stream, table: np.ndarray, weights: np.ndarray) -> tuple[Problem, Staged]:
    """From stand-in rows of `[X, y]`."""
    tally, counts, y = stream.reader.counted(), np.zeros(len(table)), table[:, -1].copy()
    counts[0] = tally.nobs
    fields: dict[str, Any] = {
        "weights": weights,
        "counts": counts,
        "left_out": tally.left_out,
        "stream": stream,
        "y": y,
    }
    sample = StandIns(**vars(stream.examples) | fields)
    return Problem(stream.formula, stream.outcome.name, y, sample), side_by_side(table[:, :-1])


def condensed(
    stream: Stream, parts: Callable[[Sample], np.ndarray] | None = None, count: int = 1
) -> tuple[Problem, Staged, np.ndarray]:
    """One pass. With `parts`, which numbers a batch's rows below `count`, each part has its own stand-ins."""
    condenser = Condenser(count)
    for problem, X in stream.batches("products"):
        condenser.add(
            np.column_stack([X, problem.y]), problem.sample.weights, parts(problem.sample) if parts else None
        )
    table, weights, labels = condenser.result()
    return *standing_in(stream, table, weights), labels
