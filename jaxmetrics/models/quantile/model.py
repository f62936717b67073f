"""The three kinds of quantile function: linear, penalised and nonlinear. Each solves for any weights."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxmetrics import core
from jaxmetrics.data.formulas.precedence import TermColumns, factorize_terms
from jaxmetrics.data.problem import Problem
from jaxmetrics.data.sample import Sample
from jaxmetrics.estimators.fitting import quietly
from jaxmetrics.estimators.linearization import Linearization, with_residuals
from jaxmetrics.estimators.quantile.redraws import redraws
from jaxmetrics.estimators.stopping import DEFAULT_STOPPING, Stopping
from jaxmetrics.inference.grams import invert, weighted_grams
from jaxmetrics.losses import sum_of_checks
from jaxmetrics.models.nonlinear.mean import OnVector
from jaxmetrics.models.penalized.penalization import Penalization
from jaxmetrics.models.quantile.descent import MAX_STEPS, TOLERANCE, Descent


class Solved(NamedTuple):
    """The last axis of `coef` has the terms, and the one before it the fits."""

    coef: np.ndarray
    loss: np.ndarray
    converged: np.ndarray

    @property
    def optima(self) -> np.ndarray:
        """`coef`, with NaN for the fits that failed."""
        return np.where(self.converged[..., None], self.coef, np.nan)


def scaled_design(sample: Sample, X: np.ndarray, terms: Sequence[TermColumns] = ()) -> Linearization:
    """A weight scales its row, so that its square enters the Gram matrix."""
    squares = sample.weights**2 / sample.counts
    return with_residuals(X, None, squares, sample.counts, factorize_terms(terms, X, squares))


@dataclasses.dataclass(frozen=True)
class LinearQuantiles:
    problem: Problem
    X: np.ndarray
    known_design: Linearization | None = dataclasses.field(default=None, kw_only=True)

    is_linear = True

    def pieces(self) -> Iterator["LinearQuantiles"]:
        """The model on each batch of its rows."""
        yield self

    def losses_of_constant(self, taus: np.ndarray, centred: bool) -> np.ndarray:
        """Of the best constant, or of zero."""
        y, weights = self.problem.y, self.problem.sample.weights
        uniform = weights.min() == weights.max()
        centres = np.quantile(y, taus, weights=None if uniform else weights, method="inverted_cdf") * centred
        return np.array(
            [sum_of_checks(y - centre, tau, weights) for centre, tau in zip(centres, taus, strict=True)]
        )

    @functools.cached_property
    def own_weights(self) -> np.ndarray:
        return self.problem.sample.weights / self.problem.sample.counts

    @functools.cached_property
    def _shared_design(self) -> Linearization:
        return self.known_design or scaled_design(self.problem.sample, self.X)

    def _kept_columns(self) -> np.ndarray:
        """With zeros for the terms that gave way, so that the solver drops those."""
        dropped = self._shared_design.dropped
        return self.X * ~dropped if dropped.any() else self.X

    def design(self, coef: np.ndarray) -> Linearization:
        """The derivative of the quantile function in the coefficients."""
        return self._shared_design

    def fitted(self, coefs: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
        return coefs @ self.X[rows].T

    def solve(self, taus: np.ndarray) -> Solved:
        solution = core.quantreg(
            self._kept_columns(), self.problem.y, taus, weights=self.problem.sample.weights
        )
        return Solved(solution.coef, solution.loss, solution.converged)

    def refit(self, taus: np.ndarray, coefs: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
        design, middle = self.design(coefs[0]), coefs[np.argsort(taus)[len(taus) // 2]]
        solution = redraws(
            self._kept_columns(), self.problem.y, self.problem.sample.weights, taus, middle, multipliers
        )
        missing = np.repeat(~solution.converged[..., None], self.X.shape[1], -1)
        # Where a draw loses a category, the solver drops some column, and others change their meaning.
        if len(short := np.flatnonzero((solution.dropped[:, 0] & ~design.dropped).any(1))):
            grams = weighted_grams(
                self.X @ design.basis,
                lambda rows: multipliers[short, rows] * design.weights[rows],
                len(short),
            )
            missing[short] |= invert(grams, design.basis).undetermined[:, None]
        return np.where(missing, np.nan, solution.coef)


@dataclasses.dataclass(frozen=True)
class PenalizedQuantiles(LinearQuantiles):
    penalization: Penalization
    lams: np.ndarray
    """One for each fit, as `taus` has."""

    def _solve(self, taus: np.ndarray, weights: np.ndarray) -> Solved:
        (levels, level), (lams, lam) = (
            np.unique(values, return_inverse=True) for values in (taus, self.lams)
        )
        options: dict[str, Any] = self.penalization.options | {"weights": weights}
        found = core.quantreg_lasso(self.penalization.X, self.problem.y, levels, lams, **options)
        coef = np.concatenate([found.intercept[..., None], found.coef], -1)[
            ..., 1 - self.penalization.intercept :
        ]
        return Solved(coef[lam, level], found.loss[lam, level], found.converged[lam, level])

    def solve(self, taus: np.ndarray) -> Solved:
        return self._solve(taus, self.problem.sample.weights)

    def refit(self, taus: np.ndarray, coefs: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
        draws = (self._solve(taus, own * self.problem.sample.weights) for own in multipliers)
        return np.array([draw.optima for draw in draws])


@dataclasses.dataclass(frozen=True)
class NonlinearQuantiles(LinearQuantiles):
    function: OnVector
    start: np.ndarray
    limits: np.ndarray
    stopping: Stopping = DEFAULT_STOPPING

    is_linear = False

    def design(self, coef: np.ndarray) -> Linearization:
        jacobian = self.function.with_jacobian(coef, self.X)[1]
        return scaled_design(self.problem.sample, jacobian * ~(coef == self.limits).any(0))

    def fitted(self, coefs: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
        return np.array([self.function.values(coef, self.X)[rows] for coef in coefs])

    def _solve(self, taus: np.ndarray, starts: np.ndarray, weights: np.ndarray) -> Solved:
        tol, steps, _ = self.stopping.checked(TOLERANCE, MAX_STEPS, np.dtype(float))
        with quietly(), np.errstate(all="ignore"):
            fits = [
                Descent(self.function, self.X, self.problem.y, weights, self.limits, tau).run(
                    start, tol, steps
                )
                for tau, start in zip(taus, starts, strict=True)
            ]
        return Solved(*map(np.array, zip(*fits, strict=True)))

    def solve(self, taus: np.ndarray) -> Solved:
        return self._solve(taus, np.tile(self.start, (len(taus), 1)), self.problem.sample.weights)

    def refit(self, taus: np.ndarray, coefs: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
        draws = (self._solve(taus, coefs, own * self.problem.sample.weights) for own in multipliers)
        return np.array([draw.optima for draw in draws])
