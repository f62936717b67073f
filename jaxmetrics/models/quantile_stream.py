"""Linear quantile functions on a stream."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from jaxmetrics.core import _passes
from jaxmetrics.core._condensing import Condenser
from jaxmetrics.core._regression import regress
from jaxmetrics.models.problem import refuse_too_few_rows
from jaxmetrics.models.quantile_model import LinearQuantiles, Solved
from jaxmetrics.models.stand_ins import standing_in
from jaxmetrics.models.stream import Stream


@dataclasses.dataclass(frozen=True)
class StreamedQuantiles(LinearQuantiles):
    """`problem` and `X` are stand-ins."""

    null_losses: dict[float, float] = dataclasses.field(default_factory=dict)

    def pieces(self) -> Iterator[LinearQuantiles]:
        batches = self.problem.sample.stream.batches("standard errors")
        return (LinearQuantiles(problem, X) for problem, X in batches)

    def losses_of_constant(self, taus: np.ndarray, centred: bool) -> np.ndarray:
        return np.array([self.null_losses[tau] for tau in taus])


def _ones(X: np.ndarray) -> np.ndarray:
    return np.ones((len(X), 1))


def solve_stream(
    stream: Stream, taus: np.ndarray, beside: Callable[[float], np.ndarray]
) -> tuple[StreamedQuantiles, Solved]:
    """At `taus`, then at `beside(nobs)`."""
    subsample, plain, squared = _passes.Subsample(len(stream.design.names)), Condenser(), Condenser()
    analytic, positive, negative = stream.reader.weights is not None, 0.0, 0.0

    def read(purpose: str = "quantiles") -> Iterator[_passes.Rows]:
        return _passes.with_noise((X, one.y, one.sample.weights) for one, X in stream.batches(purpose))

    for rows in read("subsample"):
        subsample.add(rows)
        plain.add(table := np.column_stack([rows.X, rows.y]), rows.weights)
        if analytic:
            squared.add(table, rows.weights**2)
        positive += rows.weights @ np.maximum(rows.y, 0)
        negative -= rows.weights @ np.minimum(rows.y, 0)
    problem, X = standing_in(stream, *plain.result()[:2])
    sample = problem.sample
    refuse_too_few_rows(sample, len(stream.design.names), stream.design.terms)
    design = errors_design = regress(X, problem.y, sample.weights, sample.counts)[1]
    if analytic:
        table, weights, _ = squared.result()
        errors_design = regress(table[:, :-1], table[:, -1], weights, sample.counts)[1]

    jobs = [(_passes.Model(design, np.asarray, subsample), np.append(taus, beside(sample.counts.sum())))]
    if design.spans(ones := _ones(X.values)):
        jobs.append((_passes.Model(regress(ones, problem.y, sample.weights)[1], _ones, subsample), taus))
    results, *constant = _passes.solve_in_passes(read, jobs)
    nulls = [fit.loss for fit in constant[0]] if constant else taus * positive + (1 - taus) * negative
    model = StreamedQuantiles(
        problem, X.values, known_design=errors_design, null_losses=dict(zip(taus, nulls, strict=True))
    )
    return model, Solved(*map(np.array, zip(*results, strict=True)))
