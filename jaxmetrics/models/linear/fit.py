"""A fitted linear model: its R-squared, tests of its specification, and omitted variables."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxmetrics.data.formulas.design import INTERCEPT
from jaxmetrics.data.formulas.terms import canonical, positions_of, term_index
from jaxmetrics.estimators.linearization import Linearization
from jaxmetrics.estimators.ols import regress
from jaxmetrics.inference import diagnostics
from jaxmetrics.inference.hypotheses import HypothesisTest, UntestableError, f_test, wald
from jaxmetrics.inference.nested import nested_test
from jaxmetrics.models.fits.least_squares import LinearRefitting
from jaxmetrics.models.linear.omitted import BiasBounds, Decomposition, bound_bias, decompose
from jaxmetrics.report.figures import Figure, fixed, share
from jaxmetrics.report.table import Cell
from jaxmetrics.runtime.arguments import checked_count
from jaxmetrics.runtime.faults import InputError


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LinearFit(LinearRefitting):
    """A `Fit` of least squares, with `r2`, `adj_r2`, `f_test` and tools for misspecification."""

    _X: np.ndarray

    def _method(self) -> str:
        weighting = self._problem.sample.weighting
        return "WLS" if weighting and not weighting.frequencies else "OLS"

    def _whiten(self, columns: np.ndarray) -> np.ndarray:
        """Take columns in the user's units to those of `_regression`."""
        return columns

    def _extended(self, wider: Linearization) -> Linearization:
        """A regression of the residuals on more columns, with what its covariance takes from this fit."""
        return wider._replace(noise=self._regression.noise)

    @functools.cached_property
    def _constant(self) -> np.ndarray:
        """The whitened constant as one column if the design spans it, and otherwise no column."""
        ones = self._whiten(np.ones((len(self._X), 1)))
        spanned = ones.any() and (INTERCEPT in self._mean.names or self._regression.spans(ones)[0])
        return ones if spanned else ones[:, :0]

    @functools.cached_property
    def _null_resid(self) -> np.ndarray:
        """Of the model with the constant alone, or with nothing."""
        weights, y = self._regression.weights, self._problem.y
        if not self._constant.size:
            return self._whiten(y)
        return np.asarray(diagnostics.null_residuals(self._whiten(y - y[0]), self._constant[:, 0], weights))

    @property
    def r2(self) -> float:
        """Centred exactly when a constant is in the span of the regressors."""
        return float(diagnostics.r_squared(self._regression, self._null_resid, self._constant.shape[1])[0])

    @property
    def adj_r2(self) -> float:
        return float(diagnostics.r_squared(self._regression, self._null_resid, self._constant.shape[1])[1])

    @functools.cached_property
    def _overall_test(self) -> tuple[HypothesisTest, list[str]]:
        """With a note, if the covariance cannot test it."""
        q, covariance = self._regression.rank - self._constant.shape[1], self._vcov.covariance
        name = f"F test that the mean is {'constant' if self._constant.size else 'zero'} ({self._vcov.label})"
        if not q or not self._null_resid.any():
            return f_test(name, np.nan, int(q), covariance.df), []
        try:
            return nested_test(name, self._regression, covariance, self._constant, self._null_resid), []
        except UntestableError as error:
            note = f"There is no overall F test: {error}."
            return f_test(note, np.nan, int(q), covariance.df), [note]

    @property
    def f_test(self) -> HypothesisTest:
        """That the mean is constant, or zero without a constant. NaN if the covariance cannot test it."""
        return self._overall_test[0]

    def _r2_label(self) -> str:
        return "centred" if self._constant.size else "uncentred, as there is no constant"

    def _facts(self) -> list[tuple[str, str]]:
        r2, adjusted = (share(value) or "undefined" for value in (self.r2, self.adj_r2))
        facts = [("R-squared", f"{r2}, adjusted {adjusted} ({self._r2_label()})")]
        if not np.isnan((test := self.f_test).statistic):
            facts.append((test.symbol, f"{fixed(test.statistic, 3)}, p = {test.pvalue:.2g}"))
        return super()._facts() + facts

    def _notes(self) -> list[str]:
        return super()._notes() + self._overall_test[1]

    def _statistics(self) -> dict[str, Cell]:
        label, test = "R-squared" if self._constant.size else "R-squared (uncentred)", self.f_test
        return super()._statistics() | {
            label: Figure(share(self.r2)),
            f"Adjusted {label}": Figure(share(self.adj_r2)),
            "F": Figure(fixed(test.statistic, 3)),
        }

    def compare(self, other: "LinearFit") -> HypothesisTest:
        """The F test of the smaller of two nested fits, under the larger one's covariance.

        The result also has `rss_restricted` and `rss_unrestricted`.
        """
        if not isinstance(other, LinearFit):
            raise TypeError(f"compare takes another linear fit; got {type(other).__name__}")
        short, long = sorted([self, other], key=lambda fit: fit._regression.rank)
        short._refuse_other_data(long)
        X = long._whiten(short._X[:, ~short._regression.dropped])
        if X.shape[1] == long._regression.rank or not long._regression.spans(X).all():
            raise InputError(
                f"the fits are not nested: neither {short.formula} nor {long.formula} extends the other"
            )
        resid = regress(X, long._whiten(long._problem.y), long._regression.weights, long._regression.counts)[
            1
        ].resid
        name = f"F test of {short.formula} against {long.formula} ({long._vcov.label})"
        return nested_test(name, long._regression, long._vcov.covariance, X, resid)

    def reset(self, degree: int = 3) -> HypothesisTest:
        """Ramsey's RESET: add powers of the fitted values, from 2 to `degree`, under the fit's covariance."""
        self._problem.sample.require_rows("the RESET test")
        degree, base = checked_count("degree", degree, 2), self._tested
        # Neither a shift nor a scale changes the span, and raw powers of large values would be collinear.
        index = diagnostics.centered(self._fitted, base.counts) if self._constant.size else self._fitted
        index = index / (np.abs(index).max() or 1)
        powers = self._whiten(np.vander(index, degree + 1, increasing=True)[:, 2:])
        solution, wider = regress(np.hstack([base.X, powers]), base.resid, base.weights, base.counts)
        added = len(self._coef) + np.flatnonzero(~wider.dropped[len(self._coef) :])
        if not len(added):
            raise InputError(
                "the model already spans the powers of its fitted values, as a saturated one does"
            )
        covariance, label, _ = self._options.apply(self._extended(wider), self._problem.sample)
        name = f"RESET test that powers of the fitted values up to {degree} add nothing ({label})"
        return wald(name, covariance, covariance.basis[added], solution.coef[added])

    @property
    def _regressors(self) -> np.ndarray:
        return self._X[:, int(INTERCEPT in self._mean.names) :]

    def vif(self) -> pd.Series:
        """Each coefficient's variance inflation factor. That of a dropped term is infinite."""
        factors = diagnostics.variance_inflation(self._regression, self._constant)
        shown = [k for k, name in enumerate(self._mean.names) if name != INTERCEPT]
        return pd.Series(factors[shown], term_index(self._mean.names[k] for k in shown), name="vif")

    def omitted(self, terms: str | Sequence[str]) -> Decomposition:
        """Show how leaving out one or several of this fit's terms changes the other coefficients."""
        omit = np.zeros(len(self._coef), bool)
        for term in [terms] if isinstance(terms, str) else terms:
            omit[positions_of(term, self._mean.names, self._mean.terms)] = True
        return decompose(self._regression, self.coef, omit)

    def omitted_bounds(self, term: str, *, effect: Any, association: Any) -> BiasBounds:
        """The bias in `term` from a variable that is not observed.

        Args:
            term: One of this fit's coefficients.
            effect: Its coefficient, were it added: `"+"`, `"-"`, a number or a range `(low, high)`.
            association: Likewise, the coefficient of `term` in its regression on this fit's terms.
        """
        name = canonical(term, self._mean.names)
        return bound_bias(name, float(self.coef[name]), effect, association)
