"""Choosing a penalty without folds: information criteria, and the plug-in penalty."""

from typing import Any

import numpy as np
from scipy import special

from jaxmetrics import core
from jaxmetrics.estimators.linearization import Linearization, with_residuals
from jaxmetrics.inference.diagnostics import centered
from jaxmetrics.runtime.groups import Groups, group_sums
from jaxmetrics.solvers.rank import negligible

_PLUG_IN_ROUNDS = 15
_FIRST_CONTROLS = 5


def degrees_of_freedom(
    Z: np.ndarray, l2_weight: np.ndarray, supports: np.ndarray, lam: np.ndarray
) -> np.ndarray:
    """The trace of each fit's hat matrix on its support, where `Z'Z` is the Gram matrix of the objective."""
    if not l2_weight.any():
        return supports.sum(1).astype(float)
    Z, free = np.asarray(np.linalg.qr(Z, mode="r")) if len(Z) > Z.shape[1] else Z, l2_weight == 0
    unpenalized = with_residuals(Z[:, free], None, np.ones(len(Z)))
    scaled = (Z - unpenalized.X @ unpenalized.project(Z)) / np.sqrt(np.where(free, np.inf, l2_weight))
    spectra: dict[bytes, np.ndarray] = {}
    for support in supports:
        if support.tobytes() not in spectra:
            values = np.linalg.svd(scaled[:, support], compute_uv=False)
            spectra[support.tobytes()] = values[~negligible(values, values.max(initial=0))] ** 2
    squares = (spectra[support.tobytes()] for support in supports)
    return unpenalized.rank + np.array(
        [np.sum(values / (values + penalty)) for values, penalty in zip(squares, lam, strict=True)]
    )


def information_criteria(mse: np.ndarray, df: np.ndarray, nobs: float) -> dict[str, np.ndarray]:
    with np.errstate(divide="ignore"):
        deviance = nobs * np.log(mse)
    return {"df": df, "aic": deviance + 2 * df, "bic": deviance + np.log(nobs) * df}


def plug_in_support(
    X: np.ndarray, y: np.ndarray, weights: np.ndarray, forced: np.ndarray, clusters: Groups | None
) -> Any:
    """The columns that the LASSO of Belloni, Chernozhukov and Hansen keeps, with the `forced` ones.

    Each penalty is just above the noise in its column's score, measured from the residuals of a refit.
    """
    n, weights = len(y), weights / weights.mean()

    def on(support: np.ndarray) -> Linearization:
        return with_residuals(np.column_stack([np.ones(n), X[:, support]]), None, weights)

    def residuals(support: np.ndarray, target: np.ndarray) -> np.ndarray:
        regression = on(support)
        return target - regression.X @ regression.project(target)

    rest = residuals(forced, centered(X, weights))
    sizes = np.sqrt(weights @ rest**2)
    candidates = ~forced & ~on(forced).spans(X)
    if not candidates.any():
        return forced
    rest, outcome = rest * candidates, residuals(forced, y[:, None])[:, 0]
    lam = 1.1 * special.ndtri(1 - 0.1 / np.log(n) / (2 * candidates.sum())) / np.sqrt(n)
    strength = np.abs(weights * outcome @ rest) / np.where(candidates, sizes, 1)
    support = forced.copy()
    support[np.argsort(-strength)[: min(_FIRST_CONTROLS, n // 4)]] = True
    for _ in range(_PLUG_IN_ROUNDS):
        score = weights * residuals(support, y[:, None])[:, 0]
        parts = rest * score[:, None] if clusters is None else group_sums(rest, score, clusters)
        loadings = np.maximum(np.sqrt((parts**2).sum(0) / n), 1e-9 * sizes * outcome.std() / np.sqrt(n))
        coef = core.lasso(
            rest, outcome, lam, weights=weights, penalty_factor=loadings, standardize=False
        ).coef
        previous, support = support, forced | (coef != 0)
        if (previous == support).all():
            break
    return support
