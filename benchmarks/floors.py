"""The least time that a row's work could take here: its arithmetic or its reading, at this machine's rates.

Each entry gives the operations and the passes over the input that any exact method needs, with nothing for
searching. So a floor is a bound, and no solver is expected to reach it.
"""

import functools

import numpy as np

from benchmarks.measure import best_time

_STEPS = 5
"""Of Gauss-Newton, from a fair start."""
_EXP = 20


@functools.cache
def rates():
    """Operations and bytes per second."""
    square, long = np.ones((1500, 1500)), np.ones(2**25)
    other = square.copy()
    return 2 * 1500**3 / best_time(lambda: square @ other, 3)[2], long.nbytes / best_time(
        lambda: long @ long, 3
    )[2]


def _least_squares(X, draws=1, **_):
    """A symmetric product for each fit, and a second pass for the residuals."""
    n, p = X.shape
    return n * p * (draws * (p + 3) + 2), 2


def _robust(X, **_):
    return 2 * _least_squares(X)[0], 2


def _quantiles(X, tau, draws=1, **_):
    """Each fit's residuals and the balance of their signs."""
    return X.size * (X.shape[1] + 4 * tau.size * draws), 2


def _quantiles_with_errors(X, tau, **_):
    """Two more fits and a weighted product for each quantile."""
    return X.size * (X.shape[1] + tau.size * (12 + X.shape[1])), 3


def _path(X, lam, folds=0, **_):
    """The Gram matrix if it is the smaller, and one check of each penalty's conditions on all the columns."""
    n, p = X.shape
    return (n * p**2 if p <= n else 0) + (1 + folds) * lam.size * 2 * min(n, p) * p, 1


def _curves(y, parameters, **_):
    return _STEPS * y.size * (_EXP + (parameters + 1) * (parameters + 4)), 1


def _network(X, **_):
    """Twenty gradients of eight units."""
    return 20 * len(X) * 8 * (6 * X.shape[1] + _EXP), 1


_WORK = {
    **dict.fromkeys(["ols", "ols_clustered", "ols_by_group", "ols_bootstrap"], _least_squares),
    **dict.fromkeys(["ols_hac", "prais"], _robust),
    **dict.fromkeys(["quantreg", "quantreg_bootstrap"], _quantiles),
    **dict.fromkeys(["quantreg_errors", "quantreg_by_group"], _quantiles_with_errors),
    **dict.fromkeys(["lasso", "ridge"], _path),
    "lasso_cv": functools.partial(_path, folds=10),
    "nls": functools.partial(_curves, parameters=4),
    "decay": functools.partial(_curves, parameters=3),
    "network": _network,
}


def seconds(contender, data):
    if contender not in _WORK:
        return None
    (operations, passes), (compute, reading) = _WORK[contender](**data), rates()
    return max(operations / compute, passes * sum(array.nbytes for array in data.values()) / reading)
