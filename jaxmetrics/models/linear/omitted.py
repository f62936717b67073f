"""Omitted-variable bias: short = long + omitted coefficient x auxiliary coefficient."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from jaxmetrics.data.formulas.terms import term_index
from jaxmetrics.estimators.linearization import Linearization
from jaxmetrics.estimators.ols import regress
from jaxmetrics.inference.nested import product_range
from jaxmetrics.runtime.faults import InputError

_SIGNS = {"+": (0.0, np.inf), "positive": (0.0, np.inf), "-": (-np.inf, 0.0), "negative": (-np.inf, 0.0)}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Decomposition:
    """`short = long + auxiliary @ omitted`, on the same rows and weights.

    Attributes:
        short: The coefficients without the omitted terms.
        long: The same terms' coefficients with them.
        omitted: The omitted terms' coefficients in the long regression.
        auxiliary: A column per omitted term: its regression on the terms that are kept.
    """

    short: pd.Series
    long: pd.Series
    omitted: pd.Series
    auxiliary: pd.DataFrame

    @property
    def contributions(self) -> pd.DataFrame:
        """Each omitted term's part of the bias."""
        return self.auxiliary * self.omitted

    @property
    def bias(self) -> pd.Series:
        return (self.auxiliary @ self.omitted).rename("bias")

    def __repr__(self) -> str:
        width = max(map(len, self.short.index))
        lines = [f"short = long + omitted x auxiliary, omitting {', '.join(self.omitted.index)}"]
        for term, auxiliary in self.auxiliary.iterrows():
            products = " + ".join(f"{a:.7g} x {b:.7g}" for a, b in zip(self.omitted, auxiliary, strict=True))
            lines.append(f"{term:<{width}}  {self.short[term]:.7g} = {self.long[term]:.7g} + {products}")
        return "\n".join(lines)


def decompose(long: Linearization, coef: pd.Series, omit: np.ndarray) -> Decomposition:
    omit, keep, lost = omit & ~long.dropped, ~omit & ~long.dropped, ~omit & long.dropped
    if not omit.any() or not keep.any():
        raise InputError("omit at least one estimated term, and keep at least one")
    y = long.X @ coef.fillna(0).to_numpy() + long.resid
    solution, short = regress(long.X[:, keep], y, long.weights, long.counts)
    if not short.spans(long.X[:, lost]).all():
        raise InputError(
            "a term that was dropped as collinear depends on the omitted ones; fit again without it"
        )
    kept, omitted = term_index(coef.index[keep]), term_index(coef.index[omit])
    return Decomposition(
        pd.Series(solution.coef, kept, name="short"),
        pd.Series(coef.to_numpy()[keep], kept, name="long"),
        pd.Series(coef.to_numpy()[omit], omitted, name="omitted"),
        pd.DataFrame(short.project(long.X[:, omit]), kept, omitted),
    )


@dataclasses.dataclass(frozen=True)
class BiasBounds:
    """What assumptions about an unobserved variable imply. The ranges ignore sampling error.

    Attributes:
        term: The coefficient in question.
        short: Its estimate without that variable.
        direction: Of the bias: `"upward"`, `"downward"`, `"none"` or `"unknown"`.
        bias: The least and greatest value of short - long.
        long: The least and greatest coefficient if the variable were included.
    """

    term: str
    short: float
    direction: str
    bias: tuple[float, float]
    long: tuple[float, float]


def _range(name: str, given: Any) -> tuple[float, float]:
    if isinstance(given, str) and given in _SIGNS:
        return _SIGNS[given]
    if np.shape(given) in ((), (2,)) and np.asarray(given).dtype.kind in "iuf":
        low, high = np.broadcast_to(given, 2)
        if low <= high:
            return float(low), float(high)
    raise InputError(f'{name} must be "+", "-", a number or a range (low, high); got {given!r}')


def bound_bias(term: str, short: float, effect: Any, association: Any) -> BiasBounds:
    if np.isnan(short):
        raise InputError(f"{term} has no estimate")
    low, high = product_range(_range("effect", effect), _range("association", association))
    direction = (
        "none" if low == high == 0 else "upward" if low >= 0 else "downward" if high <= 0 else "unknown"
    )
    return BiasBounds(term, short, direction, (low, high), (short - high, short - low))
