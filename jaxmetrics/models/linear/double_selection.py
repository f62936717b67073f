"""The effects of a few regressors among many controls (Belloni, Chernozhukov and Hansen, 2014)."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxmetrics.data.formulas.design import INTERCEPT
from jaxmetrics.data.formulas.frames import Frame
from jaxmetrics.data.formulas.snapshots import copying_options
from jaxmetrics.data.formulas.terms import positions_of
from jaxmetrics.data.lags import declare_time
from jaxmetrics.data.problem import linear_problem
from jaxmetrics.data.types import Column, DataLike, SomeColumns
from jaxmetrics.data.vcov import VcovOptions
from jaxmetrics.estimators.ols import regress
from jaxmetrics.inference.selection import plug_in_support
from jaxmetrics.models.fits.estimates import warned
from jaxmetrics.models.fits.least_squares import LinearRefitting
from jaxmetrics.models.fits.mean import LinearMean
from jaxmetrics.models.fits.resampled import Refit, one_at_a_time
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.groups import Groups


@dataclasses.dataclass(frozen=True)
class _Selection:
    """The first column is the constant."""

    treated: np.ndarray
    forced: np.ndarray
    clusters: Groups | None

    def columns(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those that are kept, as a mask and in the order in which to fit them."""
        included, controls = self.forced.copy(), ~self.treated & (np.arange(X.shape[1]) > 0)
        for target in (y, *X[:, self.treated].T):
            included[controls] |= plug_in_support(
                X[:, controls], target, weights, self.forced[controls], self.clusters
            )
        if included.sum() >= len(y):
            raise InputError(
                f"the selection kept {included.sum()} terms for {len(y)} rows, so the model is not sparse"
            )
        # The treatments go last, so that one that the controls explain exactly is the term to be dropped.
        return included, np.append(np.flatnonzero(included & ~self.treated), np.flatnonzero(self.treated))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class DoubleSelectionFit(LinearRefitting):
    """OLS on the treatments and the selected controls. Only the treatments have standard errors."""

    _treated: np.ndarray
    _included: np.ndarray
    _selection: _Selection | None = None
    """A fit that 0.1.0 pickled has none, and its draws keep its controls."""

    _has_likelihood = False

    @property
    def selected(self) -> list[str]:
        """The controls that were kept."""
        names = zip(self._mean.names, self._included & ~self._treated, strict=True)
        return [name for name, kept in names if kept and name != INTERCEPT]

    @property
    def _dropped(self) -> np.ndarray:
        return self._regression.dropped & self._included

    @property
    def _undetermined(self) -> np.ndarray:
        return ~self._treated | self._dropped

    @property
    def _regressors(self) -> np.ndarray:
        return self._regression.X[:, self._included]

    def _not_estimable(self, values: np.ndarray, gradients: Any, accuracy: float = 0.0) -> np.ndarray:
        return np.zeros(len(values), bool)

    def _inference(self, values: np.ndarray, gradients: Any, level: float) -> dict[str, np.ndarray]:
        uses_controls = gradients[:, self._undetermined].any(1, keepdims=True)
        return super()._inference(values, np.where(uses_controls, np.nan, gradients), level)

    def _redraw(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
        assert self._selection is not None
        X, coef = self._regression.X, np.full(len(self._coef), np.nan)
        order = self._selection.columns(X, y, weights)[1]
        solution, small = regress(X[:, order], y, weights)
        coef[order] = np.where(small.dropped | self._undetermined[order], np.nan, solution.coef)
        return coef if solution.accurate else None

    def _refits(self) -> Refit:
        y, weights = self._problem.y, self._regression.weights
        again = one_at_a_time(lambda multipliers: self._redraw(y, multipliers * weights), len(self._coef))
        return again if self._selection else super()._refits()

    def _wild_refits(self) -> Refit:
        fit = self._regression
        again = one_at_a_time(
            lambda signs: self._redraw(self._fitted + signs * fit.inflated_resid, fit.weights),
            len(self._coef),
        )
        return again if self._selection else super()._wild_refits()

    def _deletions(self) -> Refit:
        return super()._refits()

    def _method(self) -> str:
        return "Double selection"

    def _facts(self) -> list[tuple[str, str]]:
        kept = f"{len(self.selected):,} of {np.sum(~self._treated) - 1:,} kept, by the plug-in penalty"
        return [*super()._facts(), ("Controls", kept)]

    def _shown(self, level: float = 0.95) -> pd.DataFrame:
        return self._table(level)[self._treated]


@copying_options
def double_selection(
    formula: str,
    data: DataLike,
    treatment: str | Sequence[str],
    *,
    keep: str | Sequence[str] = (),
    weights: Column | None = None,
    vcov: str = "HC1",
    cluster: SomeColumns | None = None,
    time: Column | None = None,
    unit: Column | None = None,
) -> DoubleSelectionFit:
    """Keep each control that a LASSO finds for the outcome or for a treatment, then run OLS.

    Args:
        formula: With the treatments and all the controls, which may outnumber the rows.
        data: A frame.
        treatment: The terms whose effects you want.
        keep: Controls that are always kept.
        weights: Analytic weights.
        vcov: As for `ols`.
        cluster: A column. The penalties then allow for clustering too.
        time, unit: As for `ols`.
    """
    frame = Frame(data)
    options = VcovOptions(vcov, cluster, None, declare_time(frame, time, unit))
    problem, design, X = linear_problem(formula, frame, weights, None, options, wide=True)
    sample, y = problem.sample, problem.y

    def marked(terms: str | Sequence[str]) -> np.ndarray:
        mask = np.zeros(len(design.names), bool)
        for term in [terms] if isinstance(terms, str) else terms:
            mask[positions_of(term, design.names, design.terms)] = True
        return mask

    treated = marked(treatment)
    if INTERCEPT not in design.names or treated[0] or not treated.any():
        raise InputError("double selection needs an intercept, and at least one other term as the treatment")
    clusters = list(options.clusters(sample).values())
    if len(clusters) > 1:
        raise InputError("the plug-in penalty allows for one grouping in cluster=, not two")
    selection = _Selection(treated, treated | marked(keep) | marked(INTERCEPT), next(iter(clusters), None))
    included, order = selection.columns(X, y, sample.weights)
    solution, small = regress(X[:, order], y, sample.weights)
    coef, basis, dropped = np.zeros(len(included)), np.zeros((len(included), len(order))), ~included
    coef[order], basis[order], dropped[order] = solution.coef, small.basis, small.dropped
    regression = small._replace(X=X, basis=basis, dropped=dropped)
    fit = DoubleSelectionFit(
        problem,
        LinearMean(design, sample.columns),
        coef,
        y - small.resid,
        bool(solution.accurate),
        regression,
        options,
        options.apply(regression, sample),
        treated,
        included,
        selection,
    )
    return warned(fit)
