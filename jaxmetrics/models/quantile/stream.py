"""Linear quantile functions on a stream."""

import dataclasses
import functools
from collections.abc import Callable, Iterator

import numpy as np

from jaxmetrics.data.compressed_rows import standing_in
from jaxmetrics.data.formulas.precedence import factorize_terms
from jaxmetrics.data.problem import refuse_too_few_rows
from jaxmetrics.data.stream import Stream
from jaxmetrics.estimators.condensing import Condenser
from jaxmetrics.estimators.linearization import with_residuals
from jaxmetrics.estimators.quantile.linear import on_all_rows
from jaxmetrics.estimators.quantile.multipass import solve_in_passes
from jaxmetrics.estimators.quantile.multipass_models import BandModel, Constant
from jaxmetrics.estimators.quantile.subsample import NoisyRows, Subsample, with_noise
from jaxmetrics.models.quantile.model import LinearQuantiles, Solved
from jaxmetrics.solvers.least_squares import factorize
from jaxmetrics.solvers.quantile.ties import deciding_point

_SUBSAMPLE_ELEMENTS = 2**22


@dataclasses.dataclass(frozen=True)
class StreamedQuantiles(LinearQuantiles):
    """`problem` and `X` are stand-ins."""

    null_losses: dict[float, float] = dataclasses.field(default_factory=dict)

    def pieces(self) -> Iterator[LinearQuantiles]:
        batches = self.problem.sample.stream.batches("standard errors")
        return (LinearQuantiles(problem, X) for problem, X in batches)

    def losses_of_constant(self, taus: np.ndarray, centred: bool) -> np.ndarray:
        return np.array([self.null_losses[tau] for tau in taus])


def solve_stream(
    stream: Stream, taus: np.ndarray, beside: Callable[[float], np.ndarray]
) -> tuple[StreamedQuantiles, Solved]:
    """At `taus`, then at `beside(nobs)`."""
    p = len(stream.design.names)
    subsample, plain, squared = (
        Subsample(max(_SUBSAMPLE_ELEMENTS // (p + 3), 20 * p)),
        Condenser(),
        Condenser(),
    )
    analytic, positive, negative = stream.reader.weights is not None, 0.0, 0.0

    def read(purpose: str = "quantiles", in_order: bool = True) -> Iterator[NoisyRows]:
        return with_noise(
            (X, one.y, one.sample.weights) for one, X in stream.batches(purpose, in_order=in_order)
        )

    for rows in read("subsample", in_order=False):
        subsample.add(rows)
        plain.add(table := np.column_stack([rows.X, rows.y]), rows.weights)
        if analytic:
            squared.add(table, rows.weights**2)
        positive += rows.weights @ np.maximum(rows.y, 0)
        negative -= rows.weights @ np.minimum(rows.y, 0)
    problem, X = standing_in(stream, *plain.result()[:2])
    sample = problem.sample
    refuse_too_few_rows(sample, p, stream.design.terms)
    factor = factorize_terms(stream.design.term_columns, X, sample.weights, stream.example_rows)
    design = errors_design = with_residuals(X, None, sample.weights, sample.counts, factor)
    if analytic:
        table, weights, _ = squared.result()
        errors_design = with_residuals(
            table[:, :-1], None, weights, sample.counts, factorize(table[:, :-1] * ~factor.dropped, weights)
        )

    solver = functools.partial(on_all_rows, point=deciding_point(factor, X, problem.y, sample.weights))
    jobs = [(BandModel(design, subsample, solver), np.append(taus, beside(sample.counts.sum())))]
    if design.spans(np.ones((len(problem.y), 1)))[0]:
        jobs.append((Constant(sample.weights, subsample), taus))
    solution, *constant = solve_in_passes(read, jobs)
    nulls = constant[0].loss if constant else taus * positive + (1 - taus) * negative
    model = StreamedQuantiles(
        problem, X, known_design=errors_design, null_losses=dict(zip(taus, nulls, strict=True))
    )
    return model, Solved(solution.coef, solution.loss, solution.converged)
