"""What linear and nonlinear least-squares fits share: their residual variance, and tests on residuals."""

from typing import Any

import numpy as np

from jaxmetrics.core import Status
from jaxmetrics.data.formulas.columns import RowChoice
from jaxmetrics.data.formulas.frames import Frame
from jaxmetrics.data.problem import side_design
from jaxmetrics.data.sample import checked_weights
from jaxmetrics.data.types import Column
from jaxmetrics.estimators.linearization import Linearization
from jaxmetrics.inference import diagnostics
from jaxmetrics.inference.hypotheses import HypothesisTest
from jaxmetrics.inference.resampling import LinearRefits
from jaxmetrics.models.fits.resampled import Refit
from jaxmetrics.models.fits.sandwiched import SandwichFit
from jaxmetrics.report.figures import Figure, readable
from jaxmetrics.report.table import Cell
from jaxmetrics.runtime.arguments import checked_count
from jaxmetrics.runtime.faults import InputError


class LeastSquaresFit(SandwichFit):
    _has_likelihood = True

    @property
    def loss(self) -> float:
        """The weighted sum of squared residuals."""
        return float(self._regression.rss)

    @property
    def sigma(self) -> float:
        """The residual standard error."""
        return float(self._regression.sigma)

    @property
    def loglik(self) -> float:
        """With normal errors, whose variance is one more parameter."""
        sample, n = self._problem.sample, self.nobs
        if not self._has_likelihood:
            return super().loglik
        if not self._is_minimum or self._regression.is_exact:
            return np.nan
        precisions = 0.0
        if sample.weighting and not sample.has_frequencies:
            sample.require_rows("the likelihood of a weighted fit")
            precisions = np.log(sample.weights).sum()
        return float(precisions - n * (1 + np.log(2 * np.pi * self.loss / n))) / 2

    @property
    def _parameter_count(self) -> int:
        return super()._parameter_count + 1

    def _facts(self) -> list[tuple[str, str]]:
        return [*super()._facts(), ("Residual SE", readable(self.sigma))]

    def _statistics(self) -> dict[str, Cell]:
        return super()._statistics() | {"Residual SE": Figure(readable(self.sigma))}

    def _error_variance(self, frame: Frame, rows: RowChoice, weights: Any) -> Any:
        """Of a new outcome about its mean."""
        weighting = self._problem.sample.weighting
        if weights is None and (weighting is None or weighting.frequencies):
            return self.sigma**2
        if weights is None and weighting and weighting.given not in frame.names:
            raise InputError(
                "a weighted fit's prediction interval needs the new rows' weights: give weights="
            )
        given = weighting.given if weights is None and weighting else weights
        column = frame.option(
            "weights", np.full(len(frame), given) if isinstance(given, int | float) else given
        )
        with np.errstate(divide="ignore"):
            return self.sigma**2 / checked_weights(column)[rows]

    def _refuse_other_data(self, other: "LeastSquaresFit") -> None:
        own, theirs = self._problem, other._problem
        for problem in (own, theirs):
            problem.sample.require_rows("a comparison")
        if not own.sample.index.equals(theirs.sample.index):
            sizes = f"{len(own.sample)} and {len(theirs.sample)}"
            raise InputError(f"the fits use different rows ({sizes}); fit both to the same ones")
        if not (
            np.array_equal(own.y, theirs.y) and np.array_equal(own.sample.weights, theirs.sample.weights)
        ):
            raise InputError("the fits must have the same outcome and weights")

    @property
    def _regressors(self) -> np.ndarray:
        raise NotImplementedError

    @property
    def _tested(self) -> Linearization:
        """For a test on the residuals."""
        if not self._is_minimum:
            raise InputError(f"the residuals cannot be tested. {self._failure[1]}")
        return self._regression

    def _variance_terms(self, formula: str | None) -> np.ndarray:
        self._problem.sample.require_rows("a test of the variance")
        return self._regressors if formula is None else side_design(formula, self._problem.sample)[1]

    def breusch_pagan(self, formula: str | None = None) -> HypothesisTest:
        """Koenker's test that the variance does not depend on the regressors, or on a formula `"~ z"`."""
        return diagnostics.breusch_pagan(self._tested, self._variance_terms(formula))

    def white(self, formula: str | None = None) -> HypothesisTest:
        """`breusch_pagan` with the squares and products of the columns too."""
        return diagnostics.white(self._tested, self._variance_terms(formula))

    def _periods(self, reach: int, time: Any, unit: Any) -> np.ndarray:
        self._problem.sample.require_rows("a test of serial correlation")
        if self._problem.sample.has_frequencies:
            raise InputError("tests of serial correlation need one observation per row, not freq_weights")
        return self._options.timeline.overridden(time, unit).periods(self._problem.sample, reach)

    def breusch_godfrey(
        self, order: int = 1, *, time: Column | None = None, unit: Column | None = None
    ) -> HypothesisTest:
        """The LM test of no serial correlation up to `order`. `time` and `unit` default to the fit's."""
        order = checked_count("order", order, 1)
        return diagnostics.breusch_godfrey(self._tested, self._periods(order, time, unit), order)

    def durbin_watson(
        self, alternative: str = "greater", *, time: Column | None = None, unit: Column | None = None
    ) -> HypothesisTest:
        """Against first-order correlation that is `"greater"` than zero, `"less"` or `"two-sided"`."""
        return diagnostics.durbin_watson(self._tested, self._periods(1, time, unit), alternative)


class LinearRefitting(LeastSquaresFit):
    """For a mean that is linear, where a refit is one Newton step."""

    @property
    def _failure(self) -> tuple[Status, str]:
        return (
            Status.INACCURATE,
            "The solver did not converge. The columns may be nearly collinear: centre them.",
        )

    @property
    def _stepper(self) -> LinearRefits:
        return LinearRefits(self._regression, np.where(self._undetermined, np.nan, self._coef))

    def _refits(self) -> Refit:
        return self._stepper.reweighted

    def _wild_refits(self) -> Refit:
        return self._stepper.wild

    def _influence(self) -> np.ndarray:
        return np.where(self._undetermined, np.nan, self._regression.influence())
