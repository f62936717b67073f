"""A fitted nonlinear mean."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxmetrics.core import Status
from jaxmetrics.data.formulas.terms import canonical
from jaxmetrics.inference.differences import ACCURACY
from jaxmetrics.inference.hypotheses import HypothesisTest, at_least, f_test
from jaxmetrics.inference.threshold import Threshold, accepted, likelihood_ratios
from jaxmetrics.models.fits.least_squares import LeastSquaresFit
from jaxmetrics.models.fits.resampled import Refit
from jaxmetrics.models.nonlinear.mean import NonlinearMean
from jaxmetrics.models.nonlinear.no_threshold import NoThreshold, ThresholdTests
from jaxmetrics.models.nonlinear.search import Found, Search
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.precision import own_settings


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class NonlinearFit(LeastSquaresFit):
    """A `Fit` whose inference comes from the Jacobian of the mean."""

    _mean: NonlinearMean
    _search: Search
    _found: Found
    _limits: np.ndarray
    _thresholds: Mapping[int, Threshold]
    """Those at which the mean jumps. At the `_bends` it is continuous."""
    _bends: Mapping[int, Threshold] | None = None

    @property
    def params(self) -> Any:
        """The estimates, laid out like `start`."""
        return self._mean.function.parameters.unflatten(self._coef.copy())

    @property
    def iterations(self) -> int:
        return int(self._found.solution.iterations)

    @property
    def starts(self) -> int:
        """How many starts were tried."""
        return self._found.starts

    @property
    def reached(self) -> int:
        """How many of them converged to this fit's loss."""
        return self._found.reached if self.converged else 0

    @property
    def _is_minimum(self) -> bool:
        """Where some parameters are not identified, the others still have their errors."""
        return self.converged or self._found.solution.status == Status.NOT_IDENTIFIED

    @property
    def _parameter_count(self) -> int:
        return super()._parameter_count + len(self._thresholds)

    @property
    def _stepped(self) -> np.ndarray:
        return np.isin(np.arange(len(self._coef)), list(self._thresholds))

    @property
    def _held(self) -> np.ndarray:
        return (self._coef == self._limits).any(0) | self._stepped

    @property
    def _dropped(self) -> np.ndarray:
        return np.zeros(len(self._coef), bool)

    @property
    def _unidentified(self) -> np.ndarray:
        """In the solver's `J'J`, rounding can also mark bystanders. The factor of `J` is sharper."""
        marked, combinations = self._found.solution.dropped, self._cancelling[0]
        if (self._regression.dropped & ~self._held).any():
            sizes = np.abs(self._regression.X).max(0)
            parts = np.abs(combinations) * sizes[:, None]
            marked = (parts > 1e-6 * parts.max(0)).any(1) | self._regression.dropped
        return marked & ~self._held

    @property
    def _undetermined(self) -> np.ndarray:
        return self._held | self._unidentified

    @property
    def _regressors(self) -> np.ndarray:
        return self._search.X

    def _not_estimable(self, values: np.ndarray, gradients: Any, accuracy: float = 0.0) -> np.ndarray:
        return super()._not_estimable(values, gradients * ~self._held, ACCURACY) & self._unidentified.any()

    def _inference(self, values: np.ndarray, gradients: Any, level: float) -> dict[str, np.ndarray]:
        """A function of held parameters alone has no sampling distribution here."""
        only_held = gradients.any(1) & ~gradients[:, ~self._held].any(1)
        unknown = self._not_estimable(values, gradients) | only_held
        return super()._inference(values, np.where(unknown[:, None], np.nan, gradients), level)

    def _reweighted(self, multipliers: Any) -> Any:
        """A threshold stays where it is: resampling does not give its distribution."""
        return self._search.reweighted(
            self._coef, np.where(self._stepped, self._coef, self._limits), multipliers
        )

    def _refits(self) -> Refit:
        def refit(multipliers: np.ndarray) -> np.ndarray:
            solution = self._reweighted(multipliers)
            coefs = np.where(solution.converged[:, None] & ~solution.dropped, solution.coef, np.nan)
            coefs[:, list(self._thresholds)] = np.nan
            return coefs

        return refit

    def _influence(self) -> np.ndarray:
        with own_settings():
            effects = jax.jit(jax.jacrev(lambda m: self._reweighted(m).coef))(np.ones(len(self._fitted)))
        return np.where(self._undetermined, np.nan, np.asarray(effects).T)

    def _ratios(self, threshold: Threshold) -> np.ndarray:
        fit, ratios = self._regression, likelihood_ratios(threshold.profile.losses, self.nobs)
        return (
            ratios
            if self._vcov.label == "iid"
            else ratios / threshold.variance_ratio(fit.resid, fit.weights, fit.counts)
        )

    def _columns(self, level: float = 0.95) -> dict[str, np.ndarray]:
        columns = at_least(super()._columns(level), self._least_pvalues(), level)
        for k, threshold in self._thresholds.items() if self._is_minimum else ():
            columns["conf_low"][k], columns["conf_high"][k] = threshold.interval(
                self._ratios(threshold), level
            )
        return columns

    @functools.cached_property
    def _absences(self) -> dict[str | None, NoThreshold]:
        thresholds, sample = {**self._thresholds, **(self._bends or {})}, self._problem.sample
        if not thresholds:
            return {}
        is_serial = self._options.kind(sample) == "HAC"
        options = self._options if is_serial else dataclasses.replace(self._options, vcov="HC0")
        tests = ThresholdTests(
            self._search,
            self._coef,
            self._limits,
            thresholds,
            lambda fit: options.apply(fit, sample).covariance.meat,
        )
        return tests.of_all_and_each(options.describe(sample))

    def test_threshold(self, name: str | None = None) -> HypothesisTest:
        """Hansen's (1996) sup-LM test that there is no threshold, with a simulated p-value.

        It is robust to heteroskedasticity, and to the fit's clusters or serial correlation. Of several
        thresholds it tests all, or the one with this `name` given the others.
        """
        if not self._absences:
            raise InputError("the mean has no threshold to estimate, such as c in (q > c)")
        names = [one for one in self._absences if one is not None]
        return self._absences[None if name is None else canonical(name, names, "threshold")].test

    def _least_pvalues(self) -> np.ndarray:
        """That of no threshold, for each term that is zero without one."""
        each = (np.where(null.zeros, null.test.pvalue, 0) for null in self._absences.values())
        return functools.reduce(np.maximum, each, np.zeros(len(self._coef)))

    def _qualified(self, test: HypothesisTest, rows: np.ndarray, values: np.ndarray) -> HypothesisTest:
        nulls, gaps = self._absences.values(), rows @ self._coef - values
        each = [null.pvalue_of(rows, values, gaps, self._vcov.covariance) for null in nulls]
        if not (pvalues := [pvalue for pvalue in each if pvalue is not None]):
            return test
        name = f"{test.name}, with a p-value that allows for there being no threshold"
        return dataclasses.replace(test, name=name, pvalue=float(np.max([test.pvalue, *pvalues])))

    def profile(self, name: str) -> pd.DataFrame:
        """The `loss` and the likelihood `ratio` at each candidate for a threshold."""
        thresholds = {self._mean.names[k]: threshold for k, threshold in self._thresholds.items()}
        threshold = thresholds[canonical(name, list(thresholds), "threshold")]
        index = pd.Index(threshold.profile.candidates, name=name)
        return pd.DataFrame({"loss": threshold.profile.losses, "ratio": self._ratios(threshold)}, index)

    def compare(self, other: LeastSquaresFit) -> HypothesisTest:
        """The F test from the sums of squares of two fits, one of which you know to nest the other."""
        self._refuse_other_data(other)
        short, long = sorted([self, other], key=lambda fit: -fit.df_resid)
        if any(getattr(fit, name, None) for fit in (short, long) for name in ("_thresholds", "_bends")):
            raise InputError(
                "a threshold is not identified under the null, so this is no F; use test_threshold()"
            )
        if long._vcov.label != "iid" or short.df_resid == long.df_resid:
            raise InputError("this test needs iid errors and fits of different sizes; otherwise use test()")
        q, sums = (
            short.df_resid - long.df_resid,
            {"rss_restricted": short.loss, "rss_unrestricted": long.loss},
        )
        name, reason = f"F test of {short.formula} against {long.formula}", long._without_variation
        reason = reason if short._is_minimum else short._without_variation
        statistic = np.nan if reason else (short.loss - long.loss) / q / long.sigma**2
        test = f_test(f"{name}: {reason}" if reason else name, statistic, q, long.df_resid)
        return dataclasses.replace(test, details=sums)

    def _method(self) -> str:
        return "NLS"

    def _facts(self) -> list[tuple[str, str]]:
        starts = f"; {self.reached} of {self.starts} starts reached this fit" if self.starts > 1 else ""
        tests = [
            (f"No threshold {name}", f"sup-LM = {null.test.statistic:.3f}, p = {null.test.pvalue:.3g}")
            for name, null in self._absences.items()
            if name
        ]
        return [*super()._facts(), ("Search", f"{self.iterations} steps{starts}"), *tests]

    def _named(self, mask: np.ndarray) -> str:
        return ", ".join(name for name, chosen in zip(self._mean.names, mask, strict=True) if chosen)

    @property
    def _failure(self) -> tuple[Status, str]:
        if self._unidentified.any():
            return Status.NOT_IDENTIFIED, (
                f"Not identified: {self._named(self._unidentified)}. The fit does not change along some mix "
                "of these. Fix one, or try other starts. A step needs (q > c), or in a function thresholds=."
            )
        status = Status(int(self._found.solution.status))
        advice = (
            "Raise max_steps. " if status == Status.MAX_ITERATIONS else ""
        ) + "The best fit may lie at infinity; try bounds."
        return status, f"The solver did not converge ({status.name}). {advice}"

    def _notes(self) -> list[str]:
        stepped, fixed = self._stepped, np.equal(*self._limits)
        edges, anywhere = np.zeros((2, len(fixed)), bool)
        for k, threshold in self._thresholds.items():
            anywhere[k] = accepted(self._ratios(threshold), 0.95)[[0, -1]].all()
            edges[k] = threshold.profile.losses.argmin() in (0, len(threshold.profile.losses) - 1)
        of_jump = self._least_pvalues() != 0
        lists = {
            "Fixed": fixed,
            "At a bound, and treated as known": self._held & ~fixed & ~stepped,
            "Without effect at that bound, and so not estimated": self._unidentified & self.converged,
            "With Hansen's likelihood-ratio interval, and treated as known for the other errors": stepped,
            "At the end of the range searched, so change trim or bounds": edges & ~anywhere,
            "Not located by the data, since its 95% interval is the whole range searched": anywhere,
            "Taken to differ from zero only if the test of no threshold rejects too": of_jump,
        }
        return super()._notes() + [
            f"{why}: {self._named(mask)}." for why, mask in lists.items() if mask.any()
        ]
