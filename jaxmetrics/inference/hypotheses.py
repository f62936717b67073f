"""Reference distributions, and the one Wald test."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from jaxmetrics.inference.sandwich import Covariance
from jaxmetrics.runtime.faults import InputError


@dataclasses.dataclass(frozen=True, repr=False)
class HypothesisTest:
    """A test's outcome. The entries of `details` are attributes too.

    Attributes:
        name: The test and its null hypothesis.
        statistic: Its value.
        pvalue: The chance of a value as extreme under the null.
        distribution: `"F"`, `"chi2"`, `"DW"` or `"sup-LM"`.
        df: The distribution's degrees of freedom.
        details: Figures behind the statistic, such as the residual sums of squares.
    """

    name: str
    statistic: float
    pvalue: float
    distribution: str
    df: tuple[int, ...] = ()
    details: Mapping[str, float] = dataclasses.field(default_factory=dict)

    def __getattr__(self, name: str) -> float:
        try:
            return vars(self)["details"][name]
        except KeyError:
            raise AttributeError(f"this test has no {name!r}") from None

    @property
    def symbol(self) -> str:
        return self.distribution + (f"({', '.join(map(str, self.df))})" if self.df else "")

    def __repr__(self) -> str:
        details = "".join(f", {name} = {value:.5g}" for name, value in self.details.items())
        return f"{self.name}\n{self.symbol} = {self.statistic:.3f}, p = {self.pvalue:.3g}{details}"


def f_test(name: str, statistic: float, q: int, df: float) -> HypothesisTest:
    if np.isinf(df):
        return chi2_test(name, q * statistic, q)
    return HypothesisTest(name, float(statistic), float(special.fdtrc(q, df, statistic)), "F", (q, int(df)))


def chi2_test(name: str, statistic: float, df: int) -> HypothesisTest:
    return HypothesisTest(name, float(statistic), float(special.chdtrc(df, statistic)), "chi2", (int(df),))


def critical_value(level: float, df: Any) -> Any:
    if not 0 < level < 1:
        raise InputError(f"level must be between 0 and 1, such as 0.95; got {level}")
    return special.stdtrit(df, (1 + level) / 2)


def t_table(estimate: np.ndarray, se: np.ndarray, df: Any, level: float) -> dict[str, Any]:
    """The columns that every table of estimates has."""
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = estimate / se
    margin = critical_value(level, df) * se
    return {
        "estimate": estimate,
        "se": se,
        "statistic": statistic,
        "pvalue": 2 * special.stdtr(df, -np.abs(statistic)),
        "conf_low": estimate - margin,
        "conf_high": estimate + margin,
    }


def at_least(columns: dict[str, Any], pvalues: np.ndarray, level: float) -> dict[str, Any]:
    """A table in which zero is rejected only if these `pvalues` reject it too."""
    holds_zero = pvalues > 1 - level
    return columns | {
        "pvalue": np.maximum(columns["pvalue"], pvalues),
        "conf_low": np.minimum(columns["conf_low"], np.where(holds_zero, 0, np.inf)),
        "conf_high": np.maximum(columns["conf_high"], np.where(holds_zero, 0, -np.inf)),
    }


class UntestableError(InputError):
    """The covariance is singular in the directions that a hypothesis restricts."""


def wald(name: str, covariance: Covariance, directions: np.ndarray, gaps: np.ndarray) -> HypothesisTest:
    """F = Wald / q, for `q` independent restrictions that miss by `gaps`.

    `directions` is `(q, p)`: the restrictions' gradients times `covariance.basis`.
    """
    q = len(gaps)
    orthonormal, triangle = np.linalg.qr(directions.T)
    meat = orthonormal.T @ covariance.meat @ orthonormal
    if not np.isfinite(meat).all():
        return f_test(name, np.nan, q, covariance.df)
    axes = np.linalg.eigh(meat)[1]
    variances = covariance.variances((orthonormal @ axes).T)
    if not (rank := np.sum(variances > 0)):
        return f_test(f"{name}: there is no variance to judge by", np.nan, q, covariance.df)
    if rank < q:
        cause = "there are too few clusters" if covariance.clusters else "some rows are fitted exactly"
        raise UntestableError(f"the covariance of the {q} restriction(s) has rank {rank}, as when {cause}")
    misses = np.linalg.solve(triangle.T, gaps) @ axes
    return f_test(name, np.sum(misses**2 / variances) / q, q, covariance.df)
