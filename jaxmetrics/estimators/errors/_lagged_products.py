"""The steps of feasible GLS with autoregressive errors, on the products of `[X, y]` with its lags.

One pass over the rows then serves every step. Products hold fewer digits than rows, so this is only a start.
"""

import numpy as np

from jaxmetrics.estimators.errors._series import predictors
from jaxmetrics.solvers.blocks import row_blocks
from jaxmetrics.solvers.least_squares import try_cholesky

_MOST_LAGS = 5


def are_worthwhile(n: int, k: int, lags: int) -> bool:
    """Their cost grows with the square of the lags, and their size with the cube."""
    return lags <= _MOST_LAGS and lags**3 * k**2 <= max(n * k, 2**20)


@np.errstate(all="ignore")
def by_run(table: np.ndarray, earlier: np.ndarray, run: np.ndarray) -> np.ndarray:
    """`[r, i, j]` is lag i times lag j of `table`, over the rows that follow r consecutive periods."""
    lags, k = earlier.shape[1], table.shape[1]
    grams = np.zeros((lags, lags * k, lags * k))
    for length, gram in enumerate(grams):
        own = earlier.compress(run == length, 0)
        for rows in row_blocks(len(own), lags * k):
            block = table.take(own[rows], 0).reshape(-1, lags * k)
            gram += block.T @ block
    return grams.reshape(lags, lags, k, lags, k).swapaxes(2, 3)


@np.errstate(all="ignore")
def iterate(grams: np.ndarray, keep_first: bool, goal: float, limit: int) -> tuple[np.ndarray, int] | None:
    """As `ErrorStructure._head_start`. Without `keep_first`, only the rows with all their lags are fitted."""
    whole = grams[:, 0, 0].sum(0)
    _, inverse, trusted = try_cholesky(whole)
    if not trusted:
        return None
    # In this basis the columns are orthonormal, and the last is the residual of OLS.
    grams = inverse.T @ grams @ inverse
    mix, count = np.eye(len(whole))[-1], 0
    while count < limit:
        lagged = grams[-1] @ mix @ mix
        _, root, trusted = try_cholesky(lagged[1:, 1:])
        rho = root @ (lagged[0, 1:] @ root)
        table, stationary = predictors(rho)
        if not keep_first:
            table = np.outer(np.arange(len(grams)) == len(rho), np.append(1, -rho))
        product = np.einsum("ri,rj,rijab->ab", table, table, grams)
        _, root, regular = try_cholesky(product)
        if not (trusted and regular and (stationary or not keep_first)):
            return None
        moved = root[:, -1] / root[-1, -1]
        if np.linalg.norm(moved - mix) <= goal * np.linalg.norm(mix):
            break
        mix, count = moved, count + 1
    combination = inverse @ mix
    return -combination[:-1] / combination[-1], count
