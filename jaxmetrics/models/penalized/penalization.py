"""A penalised problem on arrays: its fits, and their information criteria."""

import dataclasses
import functools
from typing import Any

import numpy as np
import pandas as pd

from jaxmetrics import core
from jaxmetrics.inference.selection import degrees_of_freedom, information_criteria


@dataclasses.dataclass(frozen=True)
class Penalization:
    """The arrays and options of `core`. `X` has no constant."""

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    penalty_factor: np.ndarray | None
    intercept: bool
    standardize: bool

    @property
    def options(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("X", "y")}

    @functools.cached_property
    def deviations(self) -> np.ndarray:
        """Each column's standard deviation."""
        shares = self.weights / self.weights.sum()
        return np.sqrt(shares @ (self.X - shares @ self.X) ** 2) * (
            np.ptp(self.X if shares.all() else self.X[shares > 0], 0) > 0
        )

    @property
    def scales(self) -> np.ndarray:
        return np.where(self.standardize & (self.deviations > 0), self.deviations, 1)

    def solve(self, lam: Any, l1_ratio: float, **changes: Any) -> core.Solution:
        if l1_ratio == 0:
            return core.ridge(self.X, self.y, lam, **self.options | changes)
        return core.elastic_net(self.X, self.y, lam, l1_ratio, **self.options | changes)

    def criteria(self, path: core.Solution, lam: np.ndarray, l1_ratio: float, nobs: float) -> pd.DataFrame:
        shares, pairs = self.weights / self.weights.sum(), zip(path.coef, path.intercept, strict=True)
        mse = np.array([shares @ (self.y - constant - self.X @ coef) ** 2 for coef, constant in pairs])
        Z = (self.X - self.intercept * shares @ self.X) * np.sqrt(shares)[:, None]
        l2_weight = (
            (1 - l1_ratio) * self.scales**2 * (1 if self.penalty_factor is None else self.penalty_factor)
        )
        df = self.intercept + degrees_of_freedom(Z, l2_weight, path.coef != 0, lam)
        return pd.DataFrame(information_criteria(mse, df, nobs), pd.Index(lam, name="lam"))
