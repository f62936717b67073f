"""Ridge regression."""

from typing import Any, NamedTuple

from jax import Array

from jaxmetrics.estimators.contract import Estimator, Rows
from jaxmetrics.estimators.penalized.solution import check_path, penalized_solution
from jaxmetrics.estimators.penalized.standardize import (
    Options,
    Outcome,
    Standardized,
    scaled_columns,
    standardize,
    standardize_outcome,
)
from jaxmetrics.estimators.solution import Solution
from jaxmetrics.runtime import types
from jaxmetrics.runtime.arrays import lax, xp
from jaxmetrics.runtime.backend import dispatched
from jaxmetrics.runtime.batching import chunk_size, chunked
from jaxmetrics.solvers.implicit import constant
from jaxmetrics.solvers.least_squares import try_cholesky
from jaxmetrics.solvers.penalized.problem import Gram
from jaxmetrics.solvers.penalized.spectral import Spectrum, decompose, solve_ridge
from jaxmetrics.solvers.rank import triangular_solve


class _Reduction(NamedTuple):
    """With `Z = QR`, ridge of y on Z is ridge of `Q'y` on R. By Cholesky, `Q'y = inv(R') c` needs no Q."""

    Q: Array
    R: Array
    by_cholesky: Array


class _Design(NamedTuple):
    standardized: Standardized
    spectrum: Spectrum
    reduction: _Reduction | None


@dispatched
def _decompose(design: Standardized, X: Array, options: Options) -> tuple[Spectrum, _Reduction | None]:
    X, options = lax.stop_gradient((X, options))

    def columns() -> Array:
        return scaled_columns(X, design.share, design.center, design.inverse_length)

    reduction = None
    if X.shape[0] > X.shape[1] and isinstance(design.gram, Gram):
        R, _, trusted = try_cholesky(design.gram.G + xp.diag(design.dropped.astype(X.dtype)))
        Q, R = lax.cond(trusted, lambda: (xp.zeros_like(X), R), lambda: tuple(xp.linalg.qr(columns())))
        reduction = _Reduction(Q, R, trusted)
    A = reduction.R if reduction else columns()
    l2_weight = options.penalty_weights(design.scale * design.inverse_length)[1]
    return decompose(A, l2_weight, ~design.dropped, all_penalized=options.penalty_factor is None), reduction


def _solution(scaled: Array, design: Standardized, outcome: Outcome, data: Any, options: Options) -> Solution:
    steps, check = xp.ones(len(scaled), xp.int32), check_path(outcome, scaled)
    return penalized_solution(scaled, steps, check, design, outcome, data, options, 2)


@dispatched
def _fit(design: _Design, X: Array, y: Array, weights: Array, options: Options) -> Solution:
    standardized, spectrum, reduction = design
    outcome = standardize_outcome(standardized, X, y, options)
    target = xp.sqrt(standardized.share) * (lax.stop_gradient(y) - outcome.center)
    if reduction:
        Q, R, by_cholesky = reduction
        target = lax.cond(by_cholesky, lambda: triangular_solve(R.T, outcome.problem.c), lambda: target @ Q)
    scaled = solve_ridge(spectrum, target, outcome.lam)
    return _solution(scaled, standardized, outcome, (X, y, weights), options)


class Ridge(Estimator):
    options: Options

    pads_rows = True

    def prepare(self, x: Array, weights: types.Array) -> _Design:
        standardized = standardize(x, weights, self.options)
        decompose_each = chunked(_decompose, chunk_size(x.size, on_cpu_at_most=1))
        return _Design(standardized, *decompose_each(*constant((standardized, x, self.options))))

    def fit(self, design: _Design, rows: Rows) -> Solution:
        return _fit(design, *rows[:3], self.options)


@dispatched
def ridge_from_gram(design: Standardized, outcome: Outcome, options: Options) -> tuple[Solution, Array]:
    """Without derivatives; and whether the columns are far enough from collinear for every digit."""
    G, problem = design.gram[0], outcome.problem
    R, _, trusted = try_cholesky(G + xp.diag(design.dropped + 4 * len(G) * xp.finfo(G.dtype).eps))
    spectrum = decompose(R, problem.l2_weight, ~design.dropped, all_penalized=options.penalty_factor is None)
    scaled = solve_ridge(spectrum, triangular_solve(R.T, problem.c), outcome.lam)
    return _solution(scaled, design, outcome, None, options), trusted
