"""Inference across the quantiles of one model, from their joint covariance."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxmetrics.data.formulas.design import INTERCEPT
from jaxmetrics.data.formulas.terms import canonical, positions_of, term_index
from jaxmetrics.inference.hypotheses import HypothesisTest, critical_value, t_table, wald
from jaxmetrics.inference.quantile import largest_statistics
from jaxmetrics.inference.sandwich import Covariance
from jaxmetrics.models.fits.batch import Batch, locate
from jaxmetrics.models.quantile.errors import QuantileErrors
from jaxmetrics.models.quantile.fit import QuantileFit, Quantiles
from jaxmetrics.runtime.faults import InputError


class AcrossQuantiles(Batch):
    _all: Quantiles

    def _fit(self, position: int) -> QuantileFit:
        return QuantileFit.of(self._all, position)

    def _position(self, key: Any) -> int:
        return locate(self._index, key)

    @property
    def _errors(self) -> QuantileErrors:
        return self._fit(0)._errors

    def _positions(self, terms: str | Sequence[str] | None) -> list[int]:
        if terms is None:
            return [
                k
                for k, estimate in enumerate(self.coef.iloc[0])
                if self._names[k] != INTERCEPT and not np.isnan(estimate)
            ] or [0]
        asked = [terms] if isinstance(terms, str) else terms
        return [k for term in asked for k in positions_of(term, self._names, self._all.mean.terms)]

    def _joint(self, positions: list[int]) -> tuple[np.ndarray, np.ndarray]:
        covariance = self._errors.joint(positions)
        if (unknown := np.isnan(np.diagonal(covariance))).any():
            fit, term = divmod(int(unknown.argmax()), len(positions))
            reason = self._fit(fit)._reasons()[positions[term]] or "it was dropped"
            raise InputError(
                f"{self._names[positions[term]]} has no error at tau {self._index[fit]:g}: {reason}"
            )
        return self._all.solved.coef[:, positions].ravel(), covariance

    def difference(self, high: float, low: float, level: float = 0.95) -> pd.DataFrame:
        """Each coefficient at the quantile `high` less that at `low`, with its standard error."""
        signs = np.eye(len(self))[self._position(high)] - np.eye(len(self))[self._position(low)]
        pair = np.flatnonzero(signs)
        joints = (self._errors.joint([k])[np.ix_(pair, pair)] for k in range(len(self._names)))
        se = np.sqrt([signs[pair] @ joint @ signs[pair] for joint in joints])
        return pd.DataFrame(
            t_table(signs @ self.coef.to_numpy(), se, self._errors.df, level), term_index(self._names)
        )

    def _refuse_one_quantile(self) -> None:
        if len(self) < 2:
            raise InputError("a comparison across quantiles needs at least two")

    def test_equal_slopes(self, terms: str | Sequence[str] | None = None) -> HypothesisTest:
        """Wald's F test that `terms`, by default all but the intercept, are the same at every quantile.

        It suits a few quantiles. For a fine grid use `test_constant`.
        """
        self._refuse_one_quantile()
        positions = self._positions(terms)
        values, covariance = self._joint(positions)
        steps, sizes = (
            np.kron(np.diff(np.eye(len(self)), axis=0), np.eye(len(positions))),
            np.sqrt(np.diagonal(covariance)),
        )
        clusters = (self._errors.df + 1,) if self._errors.clusters else ()
        df = self._errors.df if clusters else self._fit(0).nobs * len(self) - len(steps)
        scaled = Covariance(np.diag(sizes), covariance / np.outer(sizes, sizes), df, clusters)
        return wald(
            f"Wald test of equal slopes at {len(self)} quantiles", scaled, steps * sizes, steps @ values
        )

    def _largest_t_test(self, name: str, term: str, transform: np.ndarray, seed: int) -> HypothesisTest:
        values, covariance = self._joint([self._names.index(canonical(term, self._names))])
        covariance = transform @ covariance @ transform.T
        statistic = np.abs(transform @ values / np.sqrt(np.diagonal(covariance))).max()
        draws = largest_statistics(covariance, self._errors.df, seed)
        pvalue = (1 + np.sum(draws >= statistic)) / (1 + len(draws))
        return HypothesisTest(
            f"Test that the coefficient of {term} is {name}", float(statistic), float(pvalue), "sup-t"
        )

    def test_zero(self, term: str, *, seed: int = 0) -> HypothesisTest:
        """By the largest t statistic. It rejects exactly when the uniform band leaves out zero somewhere."""
        return self._largest_t_test("zero at every quantile", term, np.eye(len(self)), seed)

    def test_constant(self, term: str, *, seed: int = 0) -> HypothesisTest:
        """By the largest t statistic of a departure from the mean over the quantiles."""
        self._refuse_one_quantile()
        return self._largest_t_test(
            "the same at every quantile", term, np.eye(len(self)) - 1 / len(self), seed
        )

    def bands(
        self, terms: str | Sequence[str] | None = None, level: float = 0.95, *, seed: int = 0
    ) -> pd.DataFrame:
        """By term and quantile: a band that holds the coefficient at all the quantiles at once."""
        critical_value(level, 1)
        frames = {}
        for k in range(len(self._names)) if terms is None else self._positions(terms):
            covariance, values = self._errors.joint([k]), self.coef.iloc[:, k]
            se = np.sqrt(np.diagonal(covariance))
            known = np.flatnonzero(se > 0)
            draws = (
                largest_statistics(covariance[np.ix_(known, known)], self._errors.df, seed)
                if len(known)
                else np.nan
            )
            margin = np.quantile(draws, level) * se
            frames[self._names[k]] = pd.DataFrame(
                {"estimate": values, "conf_low": values - margin, "conf_high": values + margin}
            )
        return pd.concat(frames, names=["term"])
