"""A stream as a sample of a few stand-in rows, on which the estimators run as on any other."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxmetrics.data.formulas.labels import refuse_split_groups
from jaxmetrics.data.problem import Problem
from jaxmetrics.data.sample import Sample, groups_of
from jaxmetrics.data.stream import Stream
from jaxmetrics.estimators.condensing import Condenser
from jaxmetrics.estimators.linearization import Linearization
from jaxmetrics.inference.sandwich import Covariance, clustered, robust_covariance, robust_sum, sandwich
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.groups import Groups, group_sums, group_totals


class _Numbering:
    """Numbers labels in the order in which they first appear."""

    seen: pd.Index = pd.Index([])
    is_categorical = False

    def __call__(self, labels: Any) -> np.ndarray:
        codes, distinct = pd.factorize(labels)
        self.is_categorical = isinstance(distinct, pd.CategoricalIndex)
        distinct = pd.Index(np.asarray(distinct))
        if len(self.seen) and self.seen.dtype != distinct.dtype:  # a common type could round long ids
            self.seen, distinct = self.seen.astype(object), distinct.astype(object)
        places = self.seen.get_indexer(distinct)
        if (new := places < 0).any():
            places[new] = len(self.seen) + np.arange(new.sum())
            self.seen = self.seen.append(distinct[new]) if len(self.seen) else distinct
        return places.astype(np.int64)[codes]


@dataclasses.dataclass(frozen=True)
class CompressedRows(Sample):
    """The rows have the stream's means and products, and `counts` add up to its observations."""

    y: np.ndarray

    def require_rows(self, what: str) -> None:
        raise InputError(f"{what} needs the rows in memory, and this fit read them in batches")

    def _regressions(self, fit: Linearization, more: Sequence[str]) -> Any:
        coef = fit.project(self.y[:, None])[:, 0]
        for problem, X in self.stream.batches("standard errors", more):
            own = problem.sample
            yield own, fit._replace(X=X, resid=problem.y - X @ coef, weights=own.weights, counts=own.counts)

    def _clustered(self, fit: Linearization, kind: str, clusters: Sequence[str]) -> Covariance:
        """Scores summed within each combination of the clusters give the same sandwich as the rows."""
        numberings, cells = [_Numbering() for _ in clusters], _Numbering()
        table = np.zeros((0, fit.X.shape[1] + 1))
        for sample, batch in self._regressions(fit, clusters):
            codes = [
                number(sample.option("cluster", name))
                for number, name in zip(numberings, clusters, strict=True)
            ]
            within, places = pd.factorize(codes[0] if len(codes) == 1 else cells(codes[0] << 32 | codes[1]))
            if places.max() >= len(table):
                table = np.pad(table, ((0, places.max() * 3 // 2 + 1 - len(table)), (0, 0)))
            groups = Groups(within, len(places))
            sums = group_sums(batch.X, batch.weights * batch.resid, groups)
            table[places] += np.column_stack([sums, group_totals(batch.counts, groups)])
        for name, numbering in zip(clusters, numberings, strict=True):
            if not numbering.is_categorical:
                refuse_split_groups(name, numbering.seen)
        keys = (
            [np.arange(len(numberings[0].seen))]
            if len(clusters) == 1
            else divmod(cells.seen.to_numpy(), 2**32)
        )
        table, ones = table[: len(keys[0])], np.ones(len(keys[0]))
        summed = fit._replace(X=table[:, :-1], resid=ones, weights=ones, counts=table[:, -1])
        return clustered(
            summed, kind, [groups_of(pd.Series(key)) for key in keys], fit.rss / fit.nobs
        ).voided(fit.is_exact)

    def sandwich(self, fit: Linearization, kind: str, clusters: Sequence[Any]) -> Covariance:
        if clusters:
            return self._clustered(fit, kind, clusters)
        if kind == "iid":
            return sandwich(fit, kind)
        return robust_covariance(
            fit, kind, sum(robust_sum(batch, kind) for _, batch in self._regressions(fit, ()))
        )


def standing_in(stream: Stream, table: np.ndarray, weights: np.ndarray) -> tuple[Problem, np.ndarray]:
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
    sample = CompressedRows(**vars(stream.examples) | fields)
    return Problem(stream.formula, stream.outcome.name, y, sample), table[:, :-1]


def condensed(
    stream: Stream, parts: Callable[[Sample], np.ndarray] | None = None, count: int = 1
) -> tuple[Problem, np.ndarray, np.ndarray]:
    """One pass. With `parts`, which numbers a batch's rows below `count`, each part has its own stand-ins."""
    condenser = Condenser(count)
    for problem, X in stream.batches("products"):
        condenser.add(
            np.column_stack([X, problem.y]), problem.sample.weights, parts(problem.sample) if parts else None
        )
    table, weights, labels = condenser.result()
    return *standing_in(stream, table, weights), labels
