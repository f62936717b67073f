"""Data, outside references and a uniform view of the estimators."""

import json
import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import linprog
from tobit import tobit_on_arrays

from jaxmetrics import core


def regression(rng, n=60, p=4, *, constant=True):
    X = rng.normal(size=(n, p))
    if constant:
        X[:, 0] = 1
    return X, X @ np.linspace(1, -0.5, p) + rng.normal(size=n) / 2


def curved_mean(b, X):
    return X @ b + jnp.tanh(b[1] * X[:, 2]) / 2


def rising_variances(power):
    return jnp.arange(1.0, 61) ** power


def log_cosh(b, X, y):
    return jnp.logaddexp(y - X @ b, X @ b - y)


def _array(values):
    return values if isinstance(values, jax.Array) else np.asanyarray(values)


def _variances(X):
    return 1 + (jnp if isinstance(X, jax.Array) else np).nan_to_num(X[:, 1] * 1.0) ** 2


# Each takes (X, y, weights), for X from `regression` with four columns, and the options of a covariance.
UNPENALIZED = {
    "ols": lambda X, y, w=None, **o: core.ols(X, y, weights=w, **o),
    "gls": lambda X, y, w=None, **o: core.gls(X, y, _variances(X), weights=w, **o),
    "nls": lambda X, y, w=None, **o: core.nls(curved_mean, np.zeros(4), X, y, weights=w, **o),
    "quantreg": lambda X, y, w=None, **o: core.quantreg(X, y, np.array([0.31, 0.77]), weights=w, **o),
    "poisson": lambda X, y, w=None, **o: core.poisson(X, 20 + _array(y), weights=w, **o),
    "logit": lambda X, y, w=None, **o: core.logit(X, 0.5 + _array(y) / 40, weights=w, **o),
    "huber": lambda X, y, w=None, **o: core.huber(X, y, weights=w, **o),
    "expectile": lambda X, y, w=None, **o: core.expectile(X, y, np.array([0.2, 0.7]), weights=w, **o),
    "minimize": lambda X, y, w=None, **o: core.minimize(log_cosh, np.zeros(4), X, y, weights=w, **o),
    "tobit": lambda X, y, w=None, **o: tobit_on_arrays(X, y, weights=w, **o),
}
# The LASSO is the elastic net's code.
ESTIMATORS = UNPENALIZED | {
    "ridge": lambda X, y, w=None: core.ridge(X[:, 1:], y, np.array([0.1, 1.0]), weights=w),
    "elastic_net": lambda X, y, w=None: core.elastic_net(X[:, 1:], y, np.array([0.02, 0.3]), 0.6, weights=w),
}
every_estimator = pytest.mark.parametrize("fit", ESTIMATORS.values(), ids=ESTIMATORS)


def check_loss(X, y, coef, tau, weights=1):
    resid = y - X @ coef
    return np.sum(weights * resid * (tau - (resid < 0)))


def highs_loss(X, y, tau, weights=None):
    """The least check loss according to HiGHS, which solves the dual program."""
    w = np.ones(len(y)) if weights is None else weights
    basis = np.linalg.qr(X)[0] * np.sqrt(len(y))
    bounds = np.column_stack([(tau - 1) * w, tau * w])
    tight = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    result = linprog(
        -y, A_eq=basis.T, b_eq=np.zeros(X.shape[1]), bounds=bounds, method="highs-ds", options=tight
    )
    assert result.success
    return -result.fun


def nist(kind, name):
    folder = os.environ.get("JAXMETRICS_REFERENCE_DATA")
    if not folder:
        pytest.skip("set JAXMETRICS_REFERENCE_DATA to the folder that holds nist/")
    problem = json.loads(Path(folder, "nist", kind, f"{name}.json").read_text())
    columns = {key: np.array(values) for key, values in problem["data"].items()}
    y = columns.pop("y")
    return problem, columns, np.log(y) if problem["response"] == "log(y)" else y


def from_r(name):
    """The output of the script of that name under `reference/`."""
    results = json.loads((Path(__file__).parent / "reference" / f"{name}.json").read_text())
    return {key: np.squeeze(value) for key, value in results.items()}


def close(actual, expected, rtol=1e-9, atol=0):
    np.testing.assert_allclose(np.asarray(actual, float), np.asarray(expected, float), rtol, atol)


def same_fit(actual, expected, rtol=1e-9):
    close(actual.coef, expected.coef, rtol)
    close(actual.se, expected.se, rtol)
    assert (actual.nobs, actual.df_resid) == (expected.nobs, expected.df_resid)


def correct_digits(estimate, certified):
    return -np.log10(np.abs(estimate / np.array(certified) - 1).max() + 1e-17)
