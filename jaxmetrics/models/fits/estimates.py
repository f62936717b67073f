"""A model's estimates, and the inference that follows from their covariance."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
import pandas as pd

from jaxmetrics.core import Status
from jaxmetrics.data.formulas.restrictions import read_restrictions
from jaxmetrics.data.formulas.terms import Coefficients, term_index
from jaxmetrics.data.problem import Problem
from jaxmetrics.data.vcov import Described
from jaxmetrics.estimators.fitting import warn_of_failure
from jaxmetrics.inference.delta import Estimate, linearize
from jaxmetrics.inference.hypotheses import HypothesisTest, t_table, wald
from jaxmetrics.models.fits.mean import Mean
from jaxmetrics.runtime.faults import InputError


class _Outcome(Protocol):
    @property
    def converged(self) -> bool: ...

    @property
    def _failure(self) -> tuple[Status, str]: ...


Result = TypeVar("Result", bound=_Outcome)


def warned(result: Result) -> Result:
    """A fit, or several quantiles, with the one warning if it did not converge."""
    if not result.converged:
        warn_of_failure(result._failure[1])
    return result


def with_reasons(table: pd.DataFrame, reasons: np.ndarray) -> pd.DataFrame:
    return table.assign(reason=reasons.ravel()) if (reasons != "").any() else table


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Estimates:
    """The first layer of a `Fit`."""

    _problem: Problem
    _mean: Mean
    _coef: np.ndarray
    _fitted: np.ndarray
    converged: bool

    _without_errors = ""
    """Why a model has no standard errors, if it has none."""

    @property
    def _computed_vcov(self) -> Described:
        raise InputError(self._without_errors)

    @property
    def _is_minimum(self) -> bool:
        return self.converged

    @property
    def _vcov(self) -> Described:
        """Away from the minimum, a covariance means nothing."""
        vcov = self._computed_vcov
        return vcov if self._is_minimum else vcov._replace(covariance=vcov.covariance.voided())

    @property
    def _dropped(self) -> np.ndarray:
        """The coefficients that have no estimate."""
        return np.zeros(len(self._coef), bool)

    @property
    def _undetermined(self) -> np.ndarray:
        """The coefficients that have no standard error."""
        return self._dropped

    @property
    def formula(self) -> str:
        return self._problem.formula

    @property
    def nobs(self) -> int:
        """The rows used, or the sum of their frequency weights."""
        return int(self._problem.sample.counts.sum())

    @property
    def dropped(self) -> list[str]:
        """The terms that the data cannot determine."""
        return [name for name, lost in zip(self._mean.names, self._dropped, strict=True) if lost]

    def _by_row(self, name: str) -> pd.Series:
        problem = self._problem
        if stream := problem.sample.stream:
            return stream.by_row(self._coef[None], name)[0].rename(name)
        values = problem.y - self._fitted if name == "resid" else self._fitted.copy()
        return pd.Series(values, problem.sample.index, name=name, copy=False)

    @property
    def fitted(self) -> pd.Series:
        return self._by_row("fitted")

    @property
    def resid(self) -> pd.Series:
        return self._by_row("resid")

    @property
    def _failure(self) -> tuple[Status, str]:
        """Of a fit that did not converge."""
        return Status.INACCURATE, "The solver did not converge."

    @property
    def _without_variation(self) -> str:
        """Why no error of any kind can be estimated, if none can."""
        return "" if self._is_minimum else self._failure[1]

    @property
    def _without_variance(self) -> tuple[np.ndarray, str]:
        """The terms that are meant to have a standard error, and why some of them may not."""
        return ~self._undetermined, self._without_variation or (
            "the variance is only rounding, as when its rows are fitted exactly or lie in too few clusters"
        )

    def _reasons(self) -> np.ndarray:
        """For each term, why its standard error is NaN; or no text."""
        if self.converged and self._without_errors:
            return np.full(len(self._coef), "", object)
        expected, reason = self._without_variance if self.converged else (~self._dropped, self._failure[1])
        return np.where(expected & np.isnan(self._columns()["se"]), np.array(reason, object), "")

    @property
    def reasons(self) -> pd.Series:
        """For each term whose standard error would mean nothing and is NaN, why."""
        reasons = pd.Series(self._reasons(), term_index(self._mean.names), str, "reason")
        return reasons[reasons != ""]

    def _inference(self, values: np.ndarray, gradients: Any, level: float) -> dict[str, np.ndarray]:
        if self._without_errors:
            return t_table(values, np.full(len(values), np.nan), np.inf, level)
        covariance = self._vcov.covariance
        return t_table(values, covariance.standard_errors(gradients), covariance.df, level)

    @property
    def _estimates(self) -> np.ndarray:
        return np.where(self._dropped, np.nan, self._coef)

    def _columns(self, level: float = 0.95) -> dict[str, np.ndarray]:
        values = self._estimates
        if self._without_errors:
            return self._inference(values, None, level)
        covariance = self._vcov.covariance
        return t_table(
            values, np.where(self._undetermined, np.nan, covariance.standard_errors()), covariance.df, level
        )

    def _by_term(self, column: str, name: str) -> pd.Series:
        return pd.Series(self._columns()[column], term_index(self._mean.names), name=name)

    def _table(self, level: float = 0.95) -> pd.DataFrame:
        return pd.DataFrame(self._columns(level), term_index(self._mean.names))

    @property
    def coef(self) -> pd.Series:
        return pd.Series(self._estimates, term_index(self._mean.names), name="coef")

    @property
    def se(self) -> pd.Series:
        return self._by_term("se", "se")

    @property
    def tvalue(self) -> pd.Series:
        return self._by_term("statistic", "tvalue")

    @property
    def pvalue(self) -> pd.Series:
        return self._by_term("pvalue", "pvalue")

    @property
    def vcov(self) -> pd.DataFrame:
        index = term_index(self._mean.names)
        return pd.DataFrame(self._vcov.covariance.without(self._undetermined), index, index)

    def conf_int(self, level: float = 0.95) -> pd.DataFrame:
        return self._table(level)[["conf_low", "conf_high"]]

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """A row per term: `term`, `estimate`, `se`, `statistic`, `pvalue`, `conf_low` and `conf_high`.

        If there are any `reasons`, they are a last column.
        """
        return with_reasons(pd.DataFrame({"term": self._mean.names, **self._columns(level)}), self._reasons())

    def test(self, hypothesis: str | Sequence[str]) -> HypothesisTest:
        """Wald's F test of linear restrictions, such as `"exper = 0, 2 * educ = tenure"`.

        A term without `=` is tested against zero, and one with several columns, such as `C(region)`, jointly.
        """
        text = hypothesis if isinstance(hypothesis, str) else ", ".join(hypothesis)
        rows, values = read_restrictions(text, self._mean.names, self._mean.terms, self._undetermined)
        covariance = self._vcov.covariance
        name = f"Wald test of {text} ({self._vcov.label})"
        test = wald(name, covariance, rows @ covariance.basis, rows @ self._coef - values)
        return self._qualified(test, rows, values)

    def _qualified(self, test: HypothesisTest, rows: np.ndarray, values: np.ndarray) -> HypothesisTest:
        """Where the F distribution is not enough for `rows @ coef = values`."""
        return test

    def delta(self, function: Callable[[Mapping[str, Any]], Any], level: float = 0.95) -> Any:
        """A `jax.numpy` function of a mapping from term to coefficient, with its delta-method standard error.

        A number gives an object with `tidy`'s fields. A vector or a dict gives a frame with a row per entry.
        """
        if self._without_errors:
            raise InputError(self._without_errors)
        labels: list[Any] = []

        def on_vector(coef: Any) -> Any:
            value = function(Coefficients(self._mean.names, coef, self.dropped))
            labels.extend(value if isinstance(value, Mapping) else ())
            return list(value.values()) if labels else value

        values, gradients = linearize(on_vector, self._coef)
        columns = self._inference(np.atleast_1d(values), gradients, level)
        if values.ndim:
            return pd.DataFrame(columns, labels or None)
        return Estimate(**{name: float(column[0]) for name, column in columns.items()}, level=level)
