"""A fitted ridge, LASSO or elastic net."""

import dataclasses
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxmetrics import core
from jaxmetrics.data.formulas.design import INTERCEPT
from jaxmetrics.data.formulas.terms import term_index
from jaxmetrics.models.fits.fit import Fit
from jaxmetrics.models.fits.resampled import Refit, one_at_a_time
from jaxmetrics.models.penalized.choice import Choice
from jaxmetrics.models.penalized.penalization import Penalization
from jaxmetrics.report import plots
from jaxmetrics.report.figures import Figure, readable, share
from jaxmetrics.report.table import Cell
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.precision import own_settings

_ALWAYS_LISTED = 20


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class PenalizedFit(Fit):
    """A `Fit` at the chosen penalty. Its `se` and `pvalue` are NaN.

    Attributes:
        lam, l1_ratio: The penalty of `coef`.
        loss: The penalised objective there.
    """

    lam: float
    l1_ratio: float
    loss: float
    _penalization: Penalization
    _grid: np.ndarray
    _path: core.Solution
    _validation: core.CrossValidation | None
    _ratios: Any
    _choice: str
    _refitted: bool
    _estimation: Choice | None = None
    """If the penalty or its factors came from the data."""

    _without_errors = (
        "penalised coefficients have no valid standard errors; for chosen regressors use double_selection"
    )

    @property
    def _slopes(self) -> slice:
        return slice(int(self._penalization.intercept), None)

    @property
    def selected(self) -> list[str]:
        """The terms whose coefficient is not zero, without the intercept."""
        names, coef = self._mean.names[self._slopes], self._coef[self._slopes]
        return [name for name, value in zip(names, coef, strict=True) if value]

    @property
    def path(self) -> pd.DataFrame:
        """The penalised coefficients, a row per `lam`."""
        values = np.column_stack([self._path.intercept, self._path.coef])[
            :, 1 - self._penalization.intercept :
        ]
        return pd.DataFrame(values, pd.Index(self._grid, name="lam"), term_index(self._mean.names))

    @property
    def penalty_factor(self) -> pd.Series:
        factor = self._penalization.penalty_factor
        return pd.Series(1.0 if factor is None else factor.copy(), term_index(self._mean.names[self._slopes]))

    @property
    def _validated(self) -> core.CrossValidation:
        if self._validation is None:
            raise AttributeError("this fit was not cross-validated")
        return self._validation

    @property
    def cv(self) -> pd.DataFrame:
        """`mse` and `se` by `lam`, at the chosen `l1_ratio`."""
        return self.cv_by_ratio.loc[self.l1_ratio]

    @property
    def cv_by_ratio(self) -> pd.DataFrame:
        found = self._validated
        levels = [np.repeat(self._ratios, found.lam.shape[-1]), found.lam.ravel()]
        index = pd.MultiIndex.from_arrays(levels, names=["l1_ratio", "lam"])
        return pd.DataFrame({"mse": found.mse.ravel(), "se": found.se.ravel()}, index)

    @property
    def lam_min(self) -> float:
        return float(self._validated.best)

    @property
    def lam_1se(self) -> float:
        return float(self._validated.one_se)

    @property
    def criteria(self) -> pd.DataFrame:
        """`df`, `aic` and `bic` by `lam`."""
        return self._penalization.criteria(self._path, self._grid, self.l1_ratio, self.nobs)

    @property
    def r2(self) -> float:
        """On the rows that were fitted."""
        y, weights = self._problem.y, self._problem.sample.weights
        total = weights @ (y - self._penalization.intercept * np.average(y, weights=weights)) ** 2
        return float(1 - weights @ (y - self._fitted) ** 2 / total) if np.ptp(y) else np.nan

    def _refits(self) -> Refit:
        if self._estimation is None:
            return self._at_this_penalty()
        return one_at_a_time(self._estimation.redraw, len(self._coef))

    def _at_this_penalty(self) -> Refit:
        problem = self._penalization

        def refit(multipliers: np.ndarray) -> np.ndarray:
            solution = problem.solve(self.lam, self.l1_ratio, weights=multipliers * problem.weights)
            coefs = np.column_stack([solution.intercept, solution.coef])[:, 1 - problem.intercept :]
            return np.where(solution.converged[:, None], coefs, np.nan)

        return refit

    def _deletions(self) -> Refit:
        if self._refitted:
            raise InputError("a sign flip is for the penalised coefficients; fit with refit=False")
        return self._at_this_penalty()

    def _influence(self) -> np.ndarray:
        """With the selected terms and `lam` held, since the others' derivatives are zero."""
        problem, active = self._penalization, np.flatnonzero(self._coef[self._slopes])
        columns = active if len(active) else np.zeros(1, int)
        factors = None if problem.penalty_factor is None else problem.penalty_factor[columns]
        small = dataclasses.replace(problem, X=problem.X[:, columns], penalty_factor=factors)

        def coefficients(multipliers: Any) -> Any:
            solution = small.solve(
                0.0 if self._refitted else self.lam, self.l1_ratio, weights=multipliers * small.weights
            )
            return solution.intercept, solution.coef

        with own_settings():
            constant, slopes = jax.device_get(jax.jit(jax.jacrev(coefficients))(np.ones(len(problem.y))))
        effects = np.zeros((len(problem.y), 1 + problem.X.shape[1]))
        effects[:, 0], effects[:, 1 + columns] = constant, slopes.T
        return effects[:, 1 - problem.intercept :]

    def _method(self) -> str:
        return {0.0: "Ridge", 1.0: "LASSO"}.get(self.l1_ratio, "Elastic net") + (
            ", OLS refit" if self._refitted else ""
        )

    def _facts(self) -> list[tuple[str, str]]:
        ratio = f", l1_ratio {self.l1_ratio:g}" if 0 < self.l1_ratio < 1 or len(self._ratios) > 1 else ""
        facts = [*super()._facts(), ("Penalty", f"lam {self.lam:.4g}{ratio} ({self._choice})")]
        facts.append(("Terms", f"{len(self.selected):,} of {self._penalization.X.shape[1]:,} are not zero"))
        if self._validation is not None:
            mse, se = self.cv.loc[[self.lam]].iloc[0]
            facts.append(
                (
                    "Held-out MSE",
                    f"{readable(mse)} (se {readable(se)}{', before the refit' if self._refitted else ''})",
                )
            )
        return [*facts, ("R-squared", f"{share(self.r2) or 'undefined'} (in sample)")]

    def _notes(self) -> list[str]:
        at_end = len(self._grid) > 1 and self.lam == float(self._grid.min()) > 0
        notes = ["The smallest lam tried was chosen, so a smaller one may be better."] * at_end
        return [
            *super()._notes(),
            *notes,
            "Penalised or selected coefficients have no valid standard errors.",
        ]

    def _statistics(self) -> dict[str, Cell]:
        return super()._statistics() | {
            "R-squared": Figure(share(self.r2)),
            "lam": Figure(readable(self.lam)),
        }

    def _shown(self, level: float = 0.95) -> pd.DataFrame:
        table = self._table(level)
        return (
            table
            if len(table) <= _ALWAYS_LISTED
            else table[(table.estimate != 0) | (table.index == INTERCEPT)]
        )

    def plot(self, kind: str | None = None, x: str | None = None, *, ax: Any = None, **options: Any) -> Any:
        """`"path"` (the default with several penalties), `"cv"`, or one of the kinds that every fit has."""
        if kind == "cv":
            return plots.validation_curve(self.cv, self.lam_min, self.lam_1se, ax)
        if kind == "path" or (kind is None and len(self._grid) > 1):
            return plots.coefficient_path(
                self.path.iloc[:, self._slopes] * self._penalization.deviations, self.lam, ax
            )
        return super().plot(kind or "residuals", x, ax=ax, **options)
