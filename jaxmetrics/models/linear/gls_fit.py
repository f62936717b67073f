"""A fitted GLS or feasible GLS model."""

import copy
import dataclasses
import inspect
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxmetrics.core import AR, ErrorStructure, Heteroskedastic, RandomEffects, Status
from jaxmetrics.data.formulas.columns import RowChoice
from jaxmetrics.data.formulas.frames import Frame
from jaxmetrics.data.sample import Sample
from jaxmetrics.data.vcov import Described, VcovOptions
from jaxmetrics.estimators.errors.known import prepare
from jaxmetrics.estimators.gls import (
    MAX_ITERATIONS,
    reestimate,
    scaled,
    solve_feasible,
    solve_known,
    whitened,
)
from jaxmetrics.estimators.linearization import Linearization
from jaxmetrics.estimators.ols import regress
from jaxmetrics.inference.sandwich import Covariance
from jaxmetrics.models.fits.resampled import Refit, one_at_a_time
from jaxmetrics.models.linear.errors import Binding
from jaxmetrics.models.linear.estimated_variances import allowing_for_estimation
from jaxmetrics.models.linear.fit import LinearFit
from jaxmetrics.report.figures import Figure, readable
from jaxmetrics.report.table import Cell
from jaxmetrics.runtime.precision import own_settings
from jaxmetrics.solvers.least_squares import factorize

_MOST_LISTED = 8


def _listed(value: Any) -> str:
    if isinstance(value, pd.Series) and len(value) > _MOST_LISTED:
        return f"{value.min():.4g} to {value.max():.4g}"
    if isinstance(value, pd.Series | dict):
        return ", ".join(f"{key}: {_listed(entry)}" for key, entry in value.items())
    leaves = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(value)])
    return ", ".join(f"{leaf:.4g}" for leaf in leaves[:_MOST_LISTED]) + (
        ", ..." if len(leaves) > _MOST_LISTED else ""
    )


def weighed(array: np.ndarray, sample: Sample) -> np.ndarray:
    """The error structure describes the rows once they are scaled by their weights."""
    return np.asarray(scaled(array, sample.weights)) if sample.weighting else array


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class GLSFit(LinearFit):
    """A `LinearFit` of the whitened model. `fitted`, `resid` and `predict` are in the user's units.

    Attributes:
        iterations: How often the parameters were estimated: 0 for GLS, and 1 for two-step feasible GLS.
    """

    _binding: Binding
    _errors: ErrorStructure
    _parameters: dict[str, Any]
    iterations: int

    _has_likelihood = False

    @property
    def parameters(self) -> dict[str, Any]:
        """Those of the error structure."""
        return copy.deepcopy(self._parameters)

    def _method(self) -> str:
        return "FGLS" if self.iterations else "GLS"

    @property
    def _failure(self) -> tuple[Status, str]:
        if self.iterations and self._errors.iterate:
            return Status.MAX_ITERATIONS, f"The fit did not converge in {self.iterations} iterations."
        return super()._failure

    def _weighed(self, array: np.ndarray) -> np.ndarray:
        return weighed(array, self._problem.sample)

    def _whiten(self, columns: np.ndarray) -> np.ndarray:
        with own_settings():
            return whitened(self._errors, self._weighed(columns))

    def _r2_label(self) -> str:
        return f"of the whitened model, {super()._r2_label()}"

    def _facts(self) -> list[tuple[str, str]]:
        steps = f"; {self.iterations} iterations" if self._errors.iterate else "; two steps"
        facts = [("Errors", self._binding.describe() + (steps if self.iterations else ""))]
        return facts + [(name, _listed(value)) for name, value in self._parameters.items()] + super()._facts()

    def _notes(self) -> list[str]:
        lost = len(self._X) - self.nobs
        return super()._notes() + (
            [f"Whitening loses {lost:,} row(s), which leaves {self.nobs:,}."] if lost else []
        )

    def _statistics(self) -> dict[str, Cell]:
        renamed = {
            f"{name}, whitened" if "R-squared" in name or name == "Residual SE" else name: cell
            for name, cell in super()._statistics().items()
        }
        numbers = {name: value for name, value in self._parameters.items() if isinstance(value, float)}
        return renamed | {name: Figure(readable(value)) for name, value in numbers.items()}

    def _error_variance(self, frame: Frame, rows: RowChoice, weights: Any) -> Any:
        if weights is not None and not self._problem.sample.weighting:
            return super()._error_variance(frame, rows, weights)
        return super()._error_variance(frame, rows, weights) * self._binding.variance(
            self._errors, frame, rows
        )

    @property
    def _dependence(self) -> VcovOptions:
        errors, options = self._binding.errors, self._options
        if options.cluster is None and isinstance(errors, RandomEffects):
            return dataclasses.replace(options, cluster=errors.unit)
        return (
            dataclasses.replace(options, vcov="HAC")
            if options.cluster is None and isinstance(errors, AR)
            else options
        )

    def _extended(self, wider: Linearization) -> Linearization:
        wider = super()._extended(wider)
        return (
            allowing_for_estimation(wider, self._errors) if self._regression.score_rows is not None else wider
        )

    def _without(self, multipliers: np.ndarray) -> np.ndarray | None:
        """A whitened row mixes several of the user's, so rows are removed by fitting again from the start."""
        keep = np.flatnonzero(multipliers)
        X, y = self._kept_columns[keep], self._weighed(self._problem.y)[keep]
        sample = self._problem.sample.subset(keep)
        with own_settings():
            errors = prepare(copy.copy(self._binding).on(sample), len(y))
            solution = (
                solve_feasible(X, y, errors, MAX_ITERATIONS) if self.iterations else solve_known(X, y, errors)
            )[0]
        return solution.coef if solution.converged and (solution.dropped == self._dropped).all() else None

    def _deletions(self) -> Refit:
        return one_at_a_time(self._without, len(self._coef))

    @property
    def _kept_columns(self) -> np.ndarray:
        return self._weighed(self._X * ~self._dropped if self._dropped.any() else self._X)

    def _refits(self) -> Refit:
        """Each draw estimates the parameters again, if the structure can weigh its rows."""
        if not self.iterations or "multipliers" not in inspect.signature(self._errors.estimate).parameters:
            return super()._refits()
        X, y, held = self._kept_columns, self._weighed(self._problem.y), super()._refits()

        def refit(multipliers: np.ndarray) -> np.ndarray | None:
            coef, dropped = reestimate(X, y, self._errors, multipliers, self._coef)
            return coef if (dropped == self._dropped).all() else coef + 0 * held(multipliers[None])[0]

        return one_at_a_time(refit, len(self._coef))

    def _wild_refits(self) -> Refit:
        """Only where whitening keeps the rows apart is a whitened row's sign that of the user's row."""
        if not self.iterations or not isinstance(self._errors, Heteroskedastic):
            return super()._wild_refits()
        X, fitted, ones = self._kept_columns, self._weighed(self._fitted), np.ones(len(self._X))
        resid = self._regression._replace(resid=self._weighed(self._problem.y) - fitted).inflated_resid
        return one_at_a_time(
            lambda signs: reestimate(X, fitted + signs * resid, self._errors, ones, self._coef)[0],
            len(self._coef),
        )

    def ols_under_omega(self) -> LinearFit:
        """OLS on the same rows and weights, with its true covariance if this fit's Omega and sigma are right.

        That is `sigma^2 inv(X'X) X'Omega X inv(X'X)`. Beside this fit in a table, it shows what GLS gains.
        """
        y, weights = self._problem.y, self._problem.sample.weights
        solution, regression = regress(
            self._X, y, weights, factor=factorize(self._kept_columns, np.ones(len(y)))
        )
        with own_settings():
            meat = self.sigma**2 * np.asarray(
                self._errors.sandwiched(self._weighed(self._X) @ regression.basis)
            )
        covariance = Covariance(regression.basis, meat, self.df_resid).voided(regression.is_exact)
        vcov = Described(covariance, "under Omega", f"that of OLS under Omega ({self._binding.describe()})")
        options = VcovOptions(timeline=self._options.timeline)
        return LinearFit(
            self._problem,
            self._mean,
            solution.coef,
            y - regression.resid,
            self.converged,
            regression,
            options,
            vcov,
            self._X,
        )
