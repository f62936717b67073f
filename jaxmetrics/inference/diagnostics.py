"""Tests of a regression's specification, each from an auxiliary regression or from its residuals."""

import numpy as np
from scipy import special
from scipy.sparse import csr_array

from jaxmetrics.estimators.linearization import Linearization
from jaxmetrics.estimators.ols import regress
from jaxmetrics.inference.hypotheses import HypothesisTest, chi2_test
from jaxmetrics.runtime.arguments import namespace, nan_if
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.memory import refuse_beyond_memory
from jaxmetrics.runtime.padding import from_columns
from jaxmetrics.runtime.types import Array

_EXACT_BELOW = 100
_FEW_TERMS = 200
_ALTERNATIVES = {"greater": "positive", "less": "negative", "two-sided": "any"}


def _whitened_resid(fit: Linearization) -> np.ndarray:
    """The residual of one observation in each row, scaled to be at most one."""
    resid = fit.resid * np.sqrt(fit.weights / np.maximum(fit.counts, 1))
    if fit.df_resid <= 0 or fit.is_exact:
        raise InputError("the fit is exact, so it has no residuals to test")
    return resid / np.abs(resid).max()


def centered(X: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Taking off a row first makes a constant column exactly zero."""
    shifted = X - X[np.argmax(weights)]
    return shifted - weights @ shifted / weights.sum()


def null_residuals(y: Array, constant: Array, weights: Array) -> Array:
    return y - constant * ((weights * constant) @ y) / (weights @ constant**2)


def r_squared(fit: Linearization, null_resid: Array, is_centred: Array | int) -> tuple[Array, Array]:
    """And its adjusted form."""
    total = fit.weights @ null_resid**2
    r2 = namespace(total).maximum(1 - fit.rss / nan_if(total <= 0, total), 0)
    return r2, 1 - (1 - r2) * (fit.nobs - is_centred) / nan_if(fit.df_resid <= 0, fit.df_resid)


def _variance_test(name: str, fit: Linearization, Z: np.ndarray) -> HypothesisTest:
    """Koenker's n R-squared, from the squared residuals on `Z`, which holds a constant."""
    squares = centered(_whitened_resid(fit) ** 2, fit.counts)
    auxiliary = regress(Z, squares, fit.counts, fit.counts)[1]
    if auxiliary.rank < 2:
        raise InputError(f"the {name} test needs a regressor that varies")
    if auxiliary.df_resid <= 0:
        raise InputError(f"the {name} test needs more than {fit.nobs:.0f} rows for its {Z.shape[1]} terms")
    statistic = fit.nobs * (1 - auxiliary.rss / (fit.counts @ squares**2))
    return chi2_test(f"{name} test that the variance is constant", statistic, auxiliary.rank - 1)


def breusch_pagan(fit: Linearization, Z: np.ndarray) -> HypothesisTest:
    return _variance_test("Breusch-Pagan", fit, np.column_stack([np.ones(len(Z)), Z]))


def white(fit: Linearization, Z: np.ndarray) -> HypothesisTest:
    """Breusch-Pagan on the columns of `Z`, their squares and their products."""
    # Dummies stay as they are, so that most of their products are plainly zero, and their squares repeats.
    is_dummy = ((Z == 0) | (Z == 1)).all(0) | ((Z == 0).mean(0) >= 0.5)
    columns = np.where(is_dummy, Z, centered(Z, fit.counts)).T
    sizes = np.abs(columns).max(1)
    columns = np.vstack([np.ones(len(Z)), columns[sizes > 0] / sizes[sizes > 0, None]])
    filled = (columns != 0).astype(np.float32)
    wanted = np.triu(filled @ filled.T > 0)
    np.fill_diagonal(wanted[1:, 1:], (columns[1:] ** 2 != columns[1:]).any(1))
    if (k := int(wanted.sum())) >= max(fit.nobs, _FEW_TERMS):
        raise InputError(f"the White test needs more than {fit.nobs:.0f} rows for its {k:,} terms")
    refuse_beyond_memory(f"the White test, with {k:,} terms,", k * (len(Z) + 6 * k), 'Give a formula "~ z"')
    products = from_columns(
        len(Z), k, lambda rows: (columns[:, rows][own] * columns[j, rows] for j, own in enumerate(wanted))
    )
    return _variance_test("White", fit, products)


def rows_before(periods: np.ndarray, lag: int) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the row that is `lag` periods earlier, and whether there is one."""
    order = np.argsort(periods, kind="stable")
    earlier = order[np.searchsorted(periods, periods - lag, sorter=order)]
    return earlier, periods[earlier] == periods - lag


def breusch_godfrey(fit: Linearization, periods: np.ndarray, order: int) -> HypothesisTest:
    """n R-squared from the residuals on the regressors and their own lags. A lag not observed is zero."""
    resid = _whitened_resid(fit)
    lags = [resid[rows] * found for rows, found in (rows_before(periods, k + 1) for k in range(order))]
    X = np.column_stack([fit.X * np.sqrt(fit.weights)[:, None], *lags])
    auxiliary = regress(X, resid, fit.counts, fit.counts)[1]
    if auxiliary.df_resid <= 0 or auxiliary.rank < fit.rank + order:
        raise InputError(f"too few rows have the earlier periods that a test of order {order} needs")
    name = f"Breusch-Godfrey test of no serial correlation up to order {order}"
    return chi2_test(name, fit.nobs * (1 - auxiliary.rss / (resid @ resid)), order)


def _chance_below_zero(weights: np.ndarray) -> float:
    """For a weighted sum of squared standard normals, by Imhof's integral over a logarithmic grid."""
    step = 0.02
    products = np.exp(np.arange(-40, 80, step))[:, None] * weights[None]
    integrand = np.sin(np.arctan(products).sum(1) / 2) * np.exp(-np.log1p(products**2).sum(1) / 4)
    return float(np.clip(0.5 - step * integrand.sum() / np.pi, 0, 1))


def durbin_watson(fit: Linearization, periods: np.ndarray, alternative: str) -> HypothesisTest:
    """The p-value is exact below 100 rows, and otherwise normal with the exact mean and variance."""
    if alternative not in _ALTERNATIVES:
        raise InputError(f"alternative must be one of {', '.join(_ALTERNATIVES)}; got {alternative!r}")
    used = fit.counts > 0
    resid, n, df = _whitened_resid(fit)[used], int(used.sum()), fit.df_resid
    earlier, found = rows_before(periods[used], 1)
    pairs = np.column_stack([np.flatnonzero(found), earlier[found]])
    if not len(pairs):
        raise InputError("the Durbin-Watson test needs rows in consecutive periods")
    signs = np.tile([1.0, -1.0], len(pairs))
    difference = csr_array((signs, pairs.ravel(), 2 * np.arange(len(pairs) + 1)), shape=(len(pairs), n))
    form = difference.T @ difference
    statistic = resid @ (form @ resid) / (resid @ resid)

    Q = (fit.X @ fit.basis * np.sqrt(fit.weights)[:, None])[used][:, ~fit.dropped]
    if n < _EXACT_BELOW:
        rest = np.linalg.qr(Q, mode="complete")[0][:, Q.shape[1] :]
        below = _chance_below_zero(np.linalg.eigvalsh(rest.T @ (form @ rest)) - statistic)
        above = 1 - below
    else:
        image = form @ Q
        inner = Q.T @ image
        mean = (form.trace() - np.trace(inner)) / df
        square = np.sum(form.data**2) - 2 * np.vdot(image, image) + np.vdot(inner, inner)
        z = (statistic - mean) / np.sqrt(2 * (square - df * mean**2) / (df * (df + 2)))
        below, above = special.ndtr(z), special.ndtr(-z)
    pvalue = {"greater": below, "less": above, "two-sided": 2 * min(below, above)}[alternative]
    name = f"Durbin-Watson test against {_ALTERNATIVES[alternative]} serial correlation"
    return HypothesisTest(name, float(statistic), float(pvalue), "DW")


def variance_inflation(fit: Linearization, constant: np.ndarray) -> np.ndarray:
    """`1 / (1 - R-squared)` of each column on the others, centred on the column of `constant`, if any."""
    weighted = fit.weights[:, None] * constant
    X = fit.X - constant @ (weighted.T @ fit.X) / (np.vdot(weighted, constant) or 1)
    return np.where(fit.dropped, np.inf, np.einsum("i,ij,ij->j", fit.weights, X, X) * (fit.basis**2).sum(1))
