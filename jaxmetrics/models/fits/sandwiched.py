"""A fit whose covariance is a sandwich, and so can be changed without fitting again."""

import dataclasses
import functools
from typing import Any, Self

import numpy as np

from jaxmetrics.data.types import Column, SomeColumns
from jaxmetrics.data.vcov import Described, VcovOptions
from jaxmetrics.estimators.linearization import Linearization
from jaxmetrics.models.fits.fit import Fit
from jaxmetrics.report.table import Cell
from jaxmetrics.solvers.rank import resolution

_BEYOND_THE_SAMPLE = 100
"""New rows may be larger than the sample's, and so may their rounding."""


class Collinear:
    """For a fit whose design may have lost columns."""

    @property
    def _design(self) -> Linearization | None:
        raise NotImplementedError

    @functools.cached_property
    def _cancelling(self) -> tuple[np.ndarray, np.ndarray]:
        """For each dropped column, the combination that is zero in the sample, and its rounding."""
        if (design := self._design) is None or not design.dropped.any():
            return np.zeros((0, 0)), np.zeros(0)
        X, dropped = design.X, design.dropped
        combinations = np.eye(len(dropped))[:, dropped] - design.project(X[:, dropped])
        floor = resolution(X) * np.linalg.norm(X, axis=0) @ np.abs(combinations)
        return combinations, floor + _BEYOND_THE_SAMPLE * np.abs(X @ combinations).max(0)

    def _not_estimable(self, values: np.ndarray, gradients: Any, accuracy: float = 0.0) -> np.ndarray:
        """Whether a quantity would change with the choice of which collinear column to drop."""
        combinations, rounding = self._cancelling
        if not rounding.size:
            return np.zeros(len(gradients), bool)
        terms = np.abs(gradients) @ np.abs(combinations)
        return (np.abs(gradients @ combinations) > rounding + max(accuracy, resolution(terms)) * terms).any(1)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SandwichFit(Collinear, Fit):
    _regression: Linearization
    _options: VcovOptions
    _described: Described

    @property
    def _computed_vcov(self) -> Described:
        return self._described

    @property
    def _without_variation(self) -> str:
        if self._is_minimum and self.df_resid <= 0:
            return "with as many coefficients as rows, there are no standard errors"
        if self._is_minimum and self._regression.is_exact:
            return "the fit is exact, so its residuals are only rounding"
        return super()._without_variation

    @property
    def _dropped(self) -> np.ndarray:
        return self._regression.dropped

    @property
    def nobs(self) -> int:
        return int(self._regression.nobs)

    @property
    def df_resid(self) -> int:
        return int(self._regression.df_resid)

    @property
    def loglik(self) -> float:
        raise AttributeError(f"{self._method()} has no likelihood, and so no loglik, aic or bic")

    @property
    def _parameter_count(self) -> int:
        return self.nobs - self.df_resid

    @property
    def aic(self) -> float:
        """`-2 loglik + 2 k` for `k` parameters, as R's."""
        return -2 * self.loglik + 2 * self._parameter_count

    @property
    def bic(self) -> float:
        """`-2 loglik + k log(nobs)`, as R's."""
        return float(-2 * self.loglik + np.log(self.nobs) * self._parameter_count)

    def with_vcov(
        self,
        vcov: str | None = None,
        *,
        cluster: SomeColumns | None = None,
        lags: int | None = None,
        time: Column | None = None,
        unit: Column | None = None,
    ) -> Self:
        """The same estimates with another covariance. `time` and `unit` stay unless they are given."""
        return self._with_options(
            self._options.changed(self._problem.sample, vcov, cluster, lags, time, unit)
        )

    def _with_options(self, options: VcovOptions) -> Self:
        return dataclasses.replace(
            self, _options=options, _described=options.apply(self._regression, self._problem.sample)
        )

    @property
    def _design(self) -> Linearization | None:
        return self._regression

    @property
    def _dependence(self) -> VcovOptions:
        return self._options

    def _facts(self) -> list[tuple[str, str]]:
        df = self._vcov.covariance.df
        tests = "normal tests" if np.isinf(df) else f"t with {int(df):,} df"
        return [*super()._facts(), ("Covariance", f"{self._vcov.description}; {tests}")]

    def _notes(self) -> list[str]:
        repair = "The covariance had negative eigenvalues, now set to zero."
        return super()._notes() + ([repair] if self._vcov.covariance.repaired else [])

    def _statistics(self) -> dict[str, Cell]:
        return {"Estimator": self._method(), "Covariance": self._vcov.label} | super()._statistics()

    def __maketables_stat__(self, key: str) -> Any:
        clusters = self._vcov.covariance.clusters
        known = {"se_type": self._vcov.label, "n_clusters": int(min(clusters)) if clusters else None}
        return known.get(key) or super().__maketables_stat__(key)
