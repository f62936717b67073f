"""The minimum of a smooth loss, as a fit."""

import dataclasses
import functools
from typing import ClassVar, NamedTuple

import numpy as np

from jaxmetrics.data.problem import Problem
from jaxmetrics.data.sample import Sample
from jaxmetrics.estimators.contract import Rows
from jaxmetrics.estimators.data import Data
from jaxmetrics.estimators.fitting import fit_batch
from jaxmetrics.estimators.linearization import Linearization, with_residuals
from jaxmetrics.estimators.smooth.base import Smooth
from jaxmetrics.estimators.smooth.index import IndexLoss
from jaxmetrics.estimators.solution import Solution
from jaxmetrics.models.fits.mean import Mean
from jaxmetrics.models.fits.resampled import Refit
from jaxmetrics.models.fits.sandwiched import SandwichFit
from jaxmetrics.models.methods.method import Method
from jaxmetrics.report.figures import Figure, fixed, listed, readable
from jaxmetrics.report.table import Cell
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.precision import own_settings
from jaxmetrics.runtime.types import PyTree
from jaxmetrics.solvers.rank import Factor
from jaxmetrics.solvers.status import Status


class Inputs(NamedTuple):
    """What an estimator reads beside the outcome and the weights."""

    x: PyTree
    factor: Factor | None = None
    """Of a linear index, with the formula's choice among collinear columns."""


@dataclasses.dataclass(frozen=True)
class LossMethod(Method):
    statistics = ("loss", "df_resid")
    result: ClassVar[type["LossFit"] | None] = None

    @property
    def label(self) -> str:
        """The estimator, in a table."""
        return self.title

    def estimator_for(self, mean: Mean, inputs: Inputs) -> Smooth:
        """A fit does not keep it, since a traced function cannot be pickled."""
        raise NotImplementedError

    def loglik(self, loss: float, y: np.ndarray, sample: Sample) -> float:
        raise AttributeError("this loss is not a likelihood, so the fit has no loglik, aic or bic")

    def facts(self, fit: "LossFit") -> list[tuple[str, str]]:
        return []

    def undetermined(self, names: str) -> str:
        """Why these parameters have no estimate."""
        return (
            f"Not identified: {names}. The loss is flat along some mix of these, or falls for ever. "
            "A loss with a corner, such as abs, needs quantreg."
        )

    def prepared(self, mean: Mean, inputs: Inputs, weights: np.ndarray) -> tuple[Smooth, PyTree, PyTree]:
        estimator, x = self.estimator_for(mean, inputs), inputs.x
        design = estimator.prepare(x, weights, inputs.factor) if isinstance(estimator, IndexLoss) else None
        return estimator, x, design

    def solve(self, problem: Problem, mean: Mean, inputs: Inputs, X: np.ndarray) -> "LossFit":
        sample = problem.sample
        with own_settings():
            estimator, x, design = self.prepared(mean, inputs, sample.weights)
            solution = estimator.fit(design, rows := Rows(x, problem.y, sample.weights, sample.counts))
            if solution.status == Status.INVALID_START:
                raise InputError(
                    "the loss or one of its first two derivatives is NaN or infinite at the start"
                )
            linearization = estimator.linearize(design, solution.coef, rows)
        inputs = inputs._replace(factor=design and design.factor)
        errors = self.options.apply(linearization, sample)
        fitted, held = self.values(solution.coef, X), np.asarray(estimator.held(solution.coef))
        return (self.result or LossFit)(
            problem,
            mean,
            solution.coef,
            fitted,
            bool(solution.converged),
            linearization,
            self.options,
            errors,
            self,
            inputs,
            solution,
            held,
        )


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LossFit(SandwichFit):
    """A `Fit` of a smooth loss. `fitted`, `resid`, `predict` and `slopes` are on the outcome's scale."""

    _model: LossMethod
    _inputs: Inputs
    _solution: Solution
    _held: np.ndarray
    """At a bound."""

    @property
    def loss(self) -> float:
        return float(self._solution.loss)

    @property
    def iterations(self) -> int:
        return int(self._solution.iterations)

    @property
    def loglik(self) -> float:
        """The log-likelihood, if the loss is one."""
        value = self._model.loglik(self.loss, self._problem.y, self._problem.sample)
        return value if self._is_minimum else np.nan

    @property
    def _is_minimum(self) -> bool:
        """Where some parameters are not identified, the others still have their errors."""
        return self.converged or self._solution.status == Status.NOT_IDENTIFIED

    @property
    def _collinear(self) -> np.ndarray:
        factor, p = self._inputs.factor, len(self._coef)
        return np.zeros(p, bool) if factor is None else np.pad(factor.dropped, (0, p - len(factor.dropped)))

    @property
    def _flat(self) -> np.ndarray:
        return self._solution.dropped & ~self._collinear

    @property
    def _dropped(self) -> np.ndarray:
        """If a search is still running away when it stops, no estimate means anything."""
        if self.converged:
            return self._collinear
        return self._solution.dropped | (self._flat.any() and not self._is_minimum)

    @property
    def _undetermined(self) -> np.ndarray:
        return self._solution.dropped | self._regression.dropped

    @property
    def _dropped_as_collinear(self) -> str:
        return self._named(self._collinear)

    def _named(self, mask: np.ndarray) -> str:
        return listed([name for name, chosen in zip(self._mean.names, mask, strict=True) if chosen])

    @property
    def _failure(self) -> tuple[Status, str]:
        status = Status(int(self._solution.status))
        if self._flat.any():
            others = (
                " The other estimates stand." if self._is_minimum and not self._solution.dropped.all() else ""
            )
            return Status.NOT_IDENTIFIED, self._model.undetermined(self._named(self._flat)) + others
        advice = (
            "Try another start, or more max_steps."
            if status == Status.MAX_ITERATIONS
            else "Is the loss smooth?"
        )
        return (
            status,
            f"The solver did not converge ({status.name}). {advice}",
        )

    def _reasons(self) -> np.ndarray:
        why = (
            "a range of values is equally good, as when all the term's rows are outliers"
            if self.converged
            else self._failure[1]
        )
        return np.where(self._flat, np.array(why, object), super()._reasons())

    @functools.cached_property
    def _design(self) -> Linearization | None:
        factor = self._inputs.factor
        return factor and with_residuals(self._inputs.x.X, None, self._problem.sample.weights, factor=factor)

    def _not_estimable(self, values: np.ndarray, gradients: np.ndarray, accuracy: float = 0.0) -> np.ndarray:
        width = 0 if self._inputs.factor is None else len(self._inputs.factor.dropped)
        return super()._not_estimable(values, gradients[:, :width], accuracy)

    def _inference(self, values: np.ndarray, gradients: np.ndarray, level: float) -> dict[str, np.ndarray]:
        """A function of undetermined parameters alone has no sampling distribution here."""
        unknown = np.asarray(gradients.any(1) & ~gradients[:, ~self._undetermined].any(1))
        return super()._inference(values, np.where(unknown[:, None], np.nan, gradients), level)

    def _refits(self) -> Refit:
        """Draws share the sample's design, in which a term that one of them loses is flat."""
        y, weights, is_finite = (
            self._problem.y,
            self._problem.sample.weights,
            not self._dropped[self._flat].any(),
        )
        with own_settings():
            estimator, x, design = self._model.prepared(self._mean, self._inputs, weights)
        estimator = estimator.starting_at(self._coef[None]) if is_finite else estimator

        def refit(multipliers: np.ndarray) -> np.ndarray:
            with own_settings():
                found = fit_batch(estimator, Data(x, y, multipliers * weights, False, y.dtype), design=design)
            is_minimum = np.isin(found.status, [Status.CONVERGED, Status.NOT_IDENTIFIED])
            return np.where(is_minimum[:, None] & ~np.asarray(found.dropped), found.coef, np.nan)

        return refit

    def _influence(self) -> np.ndarray:
        return np.where(self._undetermined, np.nan, self._regression.influence())

    def _method(self) -> str:
        return self._model.label

    def _goodness(self) -> dict[str, str]:
        if not self._regression.is_likelihood or np.isnan(self.loglik):
            return {"Loss": readable(self.loss)}
        return {"Log-likelihood": fixed(self.loglik, 2), "AIC": fixed(self.aic, 2)}

    def _facts(self) -> list[tuple[str, str]]:
        return [*super()._facts(), *self._model.facts(self), *self._goodness().items()]

    def _statistics(self) -> dict[str, Cell]:
        return super()._statistics() | {name: Figure(text) for name, text in self._goodness().items()}

    def _notes(self) -> list[str]:
        held = [f"At a bound, and treated as known: {self._named(self._held)}."] if self._held.any() else []
        return super()._notes() + held
