"""Errors that share a random effect within each unit."""

from typing import Any, Self

from jaxmetrics.estimators.errors.structure import ErrorStructure
from jaxmetrics.estimators.ols import regress
from jaxmetrics.runtime.arguments import namespace, nan_if, reject, shaped
from jaxmetrics.runtime.groups import checked_groups, group_sums, group_totals
from jaxmetrics.solvers.rank import negligible


class RandomEffects(ErrorStructure):
    """Each error is its unit's effect plus an independent part. The panel may be unbalanced.

    Attributes:
        unit: A column, or a label per row.
        sigma2_unit: The variance of the effects. Both variances are estimated as Swamy and Arora do.
        sigma2_error: That of the independent part.
    """

    unit: Any
    sigma2_unit: Any = None
    sigma2_error: Any = None

    columns = ("unit",)

    def prepared(self, n: int) -> Self:
        return self.given({"unit": checked_groups("unit", self.unit, n)})

    def variance_ratio(self) -> Any:
        between, within = (
            shaped(name, self._parameter(name), ()) for name in ("sigma2_unit", "sigma2_error")
        )
        bad = reject(
            ~((between >= 0) & (within > 0) & (between + within < float("inf"))),
            lambda: f"sigma2_unit must be zero or more and sigma2_error positive; got {between} and {within}",
        )
        return nan_if(bad, between / within)

    def theta(self, sizes: Any) -> Any:
        """The share of its mean that whitening takes from each row of a unit of that size."""
        return 1 - (1 + sizes * self.variance_ratio()) ** -0.5

    def whiten(self, array: Any) -> Any:
        units, xp = self.prepared(len(array)).unit, namespace(array, self.sigma2_unit)
        ones = xp.ones(len(array), array.dtype)
        sizes = xp.maximum(group_totals(ones, units), 1)
        return array - (group_sums(array, ones, units) * (self.theta(sizes) / sizes)[:, None])[units.codes]

    def sandwiched(self, X: Any) -> Any:
        sums = group_sums(X, namespace(X).ones(len(X), X.dtype), self.prepared(len(X)).unit)
        return X.T @ X + self.variance_ratio() * sums.T @ sums

    def estimate(self, resid: Any, X: Any, multipliers: Any = None) -> dict[str, Any]:
        units, xp = self.prepared(len(X)).unit, namespace(resid, X)
        ones = xp.ones_like(resid)
        counts = ones if multipliers is None else multipliers
        sizes = group_totals(ones, units)
        shares = 1 / xp.maximum(sizes, 1)
        means, mean_resid = group_sums(X, ones, units) * shares[:, None], group_totals(resid, units) * shares
        largest = xp.maximum(X.max(0), -X.min(0))

        def varying(part: Any) -> Any:
            """Where a column has no such part, subtraction leaves rounding noise that would count as rank."""
            return part * ~negligible(xp.maximum(part.max(0), -part.min(0)), largest)[None]

        within = regress(varying(X - means[units.codes]), resid - mean_resid[units.codes], counts, counts)[1]
        spare = (0, max(X.shape[1] - units.limit, 0))  # the factorisation needs as many rows as columns
        sizes, copies = xp.pad(sizes, spare), xp.pad(group_totals(counts, units) * shares, spare)
        means, mean_resid = xp.pad(varying(means), (spare, (0, 0))), xp.pad(mean_resid, spare)
        between = regress(means, mean_resid, sizes * copies, copies)[1]
        n, count = within.nobs, between.nobs
        df_within, df_between = n - count - within.rank, count - between.rank
        bad = reject(
            (df_within <= 0) | (df_between <= 0),
            lambda: (
                f"random effects need more units ({count:.0f}) than coefficients that vary between them "
                f"({between.rank}), and more rows ({n:.0f}) than units plus those within ({within.rank})"
            ),
        )
        sigma2_error = within.rss / xp.maximum(df_within, 1)
        leverage = between.weights * ((between.X @ between.basis) ** 2).sum(1)
        sigma2_unit = (between.rss - df_between * sigma2_error) / xp.where(bad, 1, n - sizes @ leverage)
        return {"sigma2_unit": nan_if(bad, xp.maximum(sigma2_unit, 0)), "sigma2_error": sigma2_error}
