"""Many quantiles of one model, and inference across them."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxmetrics.core import Status
from jaxmetrics.core._regression import regress
from jaxmetrics.inference.hypotheses import HypothesisTest, critical_value, t_table, wald
from jaxmetrics.inference.quantile import largest_statistics
from jaxmetrics.inference.sandwich import Covariance
from jaxmetrics.models.batch import Batch, locate
from jaxmetrics.models.design import INTERCEPT
from jaxmetrics.models.quantile_errors import QuantileErrors
from jaxmetrics.models.quantile_fit import NO_DENSITY, QuantileFit, Quantiles
from jaxmetrics.models.resampled import Refit, Resampled
from jaxmetrics.models.slopes import effects
from jaxmetrics.models.terms import canonical, positions_of, term_index
from jaxmetrics.models.vcov import VcovOptions
from jaxmetrics.report import estimates, plots
from jaxmetrics.report.table import Table

_MOST_COLUMNS, _SAMPLED_COLUMNS = 7, 5


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class QuantileProcess(Batch, Resampled):
    """`coef`, `se` and `pvalue` have a row per quantile, and `fit[0.5]` is one `Fit`."""

    _all: Quantiles
    _labels: pd.Index

    def __post_init__(self) -> None:
        first = self._fit(0)
        vars(self).update(
            _problem=first._problem,
            _without_errors=first._without_errors,
            formula=first.formula,
            nobs=first.nobs,
        )

    @property
    def _index(self) -> pd.Index:
        return self._labels

    def _fit(self, position: int) -> QuantileFit:
        return QuantileFit.of(self._all, position)

    def __iter__(self) -> Iterator[QuantileFit]:
        return map(self._fit, range(len(self)))

    def _position(self, key: Any) -> int:
        return locate(self._index, key)

    def __getitem__(self, key: Any) -> QuantileFit:
        return self._fit(self._position(key))

    @property
    def _failure(self) -> tuple[Status, str]:
        return next(fit._failure for fit in self if not fit.converged)

    @property
    def _errors(self) -> QuantileErrors:
        return self._fit(0)._errors

    @property
    def _names(self) -> list[str]:
        return self._all.mean.names

    @property
    def coef(self) -> pd.DataFrame:
        return self._by_fit(np.where(self._fit(0)._dropped, np.nan, self._all.solved.coef))

    @property
    def loss(self) -> pd.Series:
        return pd.Series(self._all.solved.loss, self._index, name="loss", copy=True)

    @property
    def pseudo_r2(self) -> pd.Series:
        return pd.Series(self._all.pseudo_r2, self._index, name="pseudo_r2", copy=True)

    @property
    def converged(self) -> np.bool_:
        """Whether every fit did."""
        return self._all.solved.converged.all()

    @property
    def df_resid(self) -> int:
        return self._fit(0).df_resid

    def _by_row(self, name: str) -> pd.DataFrame:
        coefs, problem = self._all.solved.coef, self._problem
        if stream := problem.sample.stream:
            return stream.by_row(coefs, name).set_axis(self._index, axis=1)
        fitted = self._all.model.fitted(coefs)
        return pd.DataFrame(
            (problem.y - fitted if name == "resid" else fitted).T, problem.sample.index, self._index
        )

    @property
    def fitted(self) -> pd.DataFrame:
        return self._by_row("fitted")

    @property
    def resid(self) -> pd.DataFrame:
        return self._by_row("resid")

    @property
    def _point(self) -> pd.Series:
        return self.coef.stack()

    @property
    def vcov(self) -> pd.DataFrame:
        """The joint covariance, by quantile and term."""
        index = self._point.index
        return pd.DataFrame(self._errors.joint(list(range(len(self._names)))), index, index)

    def with_vcov(self, vcov: str | None = None, *, cluster: Any = None) -> "QuantileProcess":
        return dataclasses.replace(self, _all=self._all.with_errors(VcovOptions(vcov, cluster)))

    def predict(self, new_data: Any = None, *, rearrange: bool = False) -> pd.DataFrame:
        """A column per quantile. To `rearrange` sorts each row, so that the quantiles do not cross."""
        if new_data is None:
            table = self.fitted
        else:
            table = pd.concat([fit.predict(new_data) for fit in self], axis=1).set_axis(self._index, axis=1)
        if rearrange:
            if self._index.names != ["tau"]:
                raise ValueError("only the quantiles of one penalty can be rearranged")
            table[:] = np.sort(table.to_numpy(), axis=1)[:, self._all.taus.argsort().argsort()]
        return table

    def slopes(
        self, variables: Any = None, *, at: Any = None, change: Any = None, level: float = 0.95
    ) -> pd.DataFrame:
        """`Fit.slopes` at each quantile."""
        if not self._all.model.is_linear:
            return self._stacked([fit.slopes(variables, at=at, change=change, level=level) for fit in self])
        found = list(
            effects(self._all.mean, self._all.solved.coef[0], self._problem.sample, variables, at, change)
        )
        return self._stacked(
            [
                fit._effects_table([e._replace(value=e.gradient @ fit._coef) for e in found], level)
                for fit in self
            ]
        )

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
            raise ValueError(
                f"{self._names[positions[term]]} has no error at tau {self._index[fit]:g}: {NO_DENSITY}"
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
            raise ValueError("a comparison across quantiles needs at least two")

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

    @property
    def _dependence(self) -> VcovOptions:
        return self._fit(0)._dependence

    def _refits(self) -> Refit:
        return lambda multipliers: self._all.model.refit(self._all.taus, self._all.solved.coef, multipliers)

    def _influence(self) -> np.ndarray:
        return np.stack([self._errors.influence(k) for k in range(len(self))], 1)

    def summary(self) -> Table:
        """The fits side by side: of more than seven, five that are evenly spread."""
        count = len(self) if len(self) <= _MOST_COLUMNS else _SAMPLED_COLUMNS
        shown = np.linspace(0, len(self) - 1, count).round().astype(int)
        fits, facts = [self._fit(k) for k in shown], [("Observations", self._problem.sample.describe())]
        if self._all.errors:
            widths = self._errors.bandwidths
            facts.append(
                ("Covariance", self._errors.describe(f"{widths.min():.3g} to {widths.max():.3g}")[1])
            )
        columns = [
            estimates.Column(
                fit._method().removeprefix("Quantile "),
                fit._problem.outcome,
                fit._shown(),
                {"Pseudo R-squared": fit._statistics()["Pseudo R-squared"]},
            )
            for fit in fits
        ]
        table = estimates.side_by_side(
            columns, self._names, {}, None, True, f"Quantile regression: {self._problem.formula}"
        )
        notes = [f"{len(shown)} of {len(self)} fits are shown."] * (len(shown) < len(self))
        notes += [f"{fit._method()}. {note}" for fit in fits for note in fit._notes()]
        return dataclasses.replace(
            table, header=[["tau", *table.header[0][1:]]], facts=facts, notes=[*table.notes, *notes]
        )

    def plot(
        self,
        terms: str | Sequence[str] | None = None,
        *,
        level: float = 0.95,
        uniform: bool = True,
        axes: Any = None,
    ) -> Any:
        """A panel per term: its coefficient against `tau`, its band and the OLS line. Returns the figure."""
        positions, model = self._positions(terms), self._all.model
        names, coef = [self._names[k] for k in positions], self.coef
        if self._index.nlevels > 1:
            raise ValueError("the plot needs one lam or one tau")
        if self._all.errors is None:
            panels = {name: coef[[name]].set_axis(["estimate"], axis=1) for name in names}
        else:
            bands = self.bands(names, level) if uniform else self.tidy(level).set_index(["term", "tau"])
            panels = {name: bands.loc[name] for name in names}
        means = {}
        if model.is_linear and self._all.errors:
            ols = regress(model.X, self._problem.y, self._problem.sample.weights)[0].coef
            means = {self._names[k]: ols[k] for k in positions}
        return plots.process(
            panels, means, f"{100 * level:g}% {'uniform' if uniform else 'pointwise'} band", axes
        )
