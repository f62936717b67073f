"""The LASSO and the elastic net."""

from jax.typing import ArrayLike

from jaxmetrics.estimators.fitting import conclude
from jaxmetrics.estimators.penalized.elastic_net import fit_all
from jaxmetrics.estimators.penalized.standardize import (
    Options,
)
from jaxmetrics.estimators.solution import Solution
from jaxmetrics.runtime.precision import full_precision


@full_precision("X", "y")
def elastic_net(
    X: ArrayLike,
    y: ArrayLike,
    lam: ArrayLike,
    l1_ratio: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    penalty_factor: ArrayLike | None = None,
    intercept: bool = True,
    standardize: bool = True,
) -> Solution:
    """Minimise `sum w u^2 / (2 sum w) + lam sum f (l1_ratio |s b| + (1 - l1_ratio) (s b)^2 / 2)`.

    Here `u = y - intercept - X b`, `f` is a column's penalty factor and `s` its standard deviation.

    Args:
        X: `(n, p)`, with no column for the intercept. p may exceed n.
        y: `(n,)` or `(B, n)`.
        lam: A penalty or `(L,)` of them, in any order, zero or more.
        l1_ratio: From 0 (ridge) to 1 (LASSO).
        weights: `(n,)` or `(B, n)`, zero or more.
        penalty_factor: `(p,)`, used as given. Zero leaves a column unpenalised.
        intercept: Whether to fit an unpenalised constant.
        standardize: If false, `s = 1`. Either way `coef` is in the units of `X`.

    Returns:
        A `Solution` with exact zeros. Its `optimality` is the largest violation of the KKT conditions,
        relative to `lam`.

    >>> elastic_net([[-1], [1]], [-2, 2], lam=1.0, l1_ratio=0.5).coef.round(12)
    array([1.])
    """
    given = Options(lam, l1_ratio, penalty_factor, intercept, standardize)
    return conclude(*fit_all(X, y, weights, given))


@full_precision("X", "y")
def lasso(
    X: ArrayLike,
    y: ArrayLike,
    lam: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    penalty_factor: ArrayLike | None = None,
    intercept: bool = True,
    standardize: bool = True,
) -> Solution:
    """Minimise `sum w u^2 / (2 sum w) + lam sum f |s b|`: `elastic_net` with `l1_ratio=1`.

    >>> lasso([[-1], [1]], [-2, 2], lam=[3.0, 0.5]).coef.round(12)
    array([[0. ],
           [1.5]])
    """
    given = Options(lam, 1.0, penalty_factor, intercept, standardize)
    return conclude(*fit_all(X, y, weights, given))
