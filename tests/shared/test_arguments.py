"""Bad arguments name themselves, and good ones of any kind give the same fit."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from support import curved_mean, every_estimator, regression

from jaxmetrics import core

X, Y = regression(np.random.default_rng(0))
W = np.ones(60)


def spoiled(array, value):
    array = array.copy()
    array[..., 3] = value
    return array


@every_estimator
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((spoiled(X.T, np.nan).T, Y), "(?i)x must be finite.*1 row.*row 3"),
        ((X, spoiled(Y, np.inf)), "y must be finite.*row 3"),
        ((X, np.stack([Y, spoiled(Y, np.nan)])), "y must be finite.*row 3 of fit 1"),
        ((X, np.ma.masked_array(Y, np.arange(60) == 3)), "y must be finite.*row 3"),
        ((X, Y, spoiled(W, -1)), "weights must be zero or more; got -1"),
        ((X, Y, spoiled(W, np.nan)), "weights must be finite"),
        ((X, Y, 0 * W), "weights must not all be zero"),
        ((X, Y, W[1:]), r"weights must have shape \(60,\) or \(B, 60\).*got \(59,\)"),
        ((X, np.tile(Y, (3, 1)), np.tile(W, (2, 1))), r"weights must have shape.*\(3, 60\).*got \(2, 60\)"),
        ((X, Y[1:]), r"(?=.*\by\b)(?=.*\(59,\))(?=.*\(60,\))"),
        ((X, Y[:, None]), r"(?=.*\by\b)(?=.*\(60, 1\))"),
        ((X[:0], Y[:0]), "empty"),
    ],
)
def test_bad_data(fit, arguments, message):
    with pytest.raises(ValueError, match=message):
        fit(*arguments)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: core.ols(X[:, 0], Y), r"X must have shape \(n, p\); got \(60,\)"),
        (lambda: core.ols(X[:3], Y[:3]), "3 rows and 4 columns"),
        (lambda: core.quantreg(X, Y, 0), "tau must be strictly between 0 and 1; got 0"),
        (lambda: core.quantreg(X, Y, 1), "tau must be strictly between 0 and 1; got 1"),
        (lambda: core.quantreg(X, Y, [0.5, 50]), "tau must be strictly between 0 and 1; got 50"),
        (lambda: core.quantreg(X, Y, []), "tau must have shape.*empty"),
        (lambda: core.lasso(X, Y, -1), "lam must be finite and zero or more; got -1"),
        (lambda: core.ridge(X, Y, [[1]]), r"lam must have shape \(\) or \(L,\)"),
        (lambda: core.elastic_net(X, Y, 1, 1.5), "l1_ratio must be from 0 to 1; got 1.5"),
        (lambda: core.lasso(X, Y, 1, penalty_factor=[1, 1]), r"penalty_factor must have shape \(4,\)"),
        (
            lambda: core.ridge(X, Y, 1, penalty_factor=[1, 1, -2, 1]),
            "penalty_factor must be finite and zero or more",
        ),
        (lambda: core.nls(curved_mean, np.full(4, np.nan), X, Y), "start must be finite"),
        (lambda: core.nls(curved_mean, {}, X, Y), "start must hold at least one parameter"),
        (lambda: core.nls(curved_mean, np.zeros(4), X, Y, bounds=(1, 0)), "bounds must have lower <= upper"),
        (
            lambda: core.nls(curved_mean, np.zeros(4), X, Y, bounds=([0, 0], 1)),
            "bounds must be.*shaped like start",
        ),
        (lambda: core.nls(lambda b, x: b["a"], {"a": 1}, X, Y, bounds=({"c": 0}, None)), "bounds must be"),
        (lambda: core.nls(lambda b, x: b * x, 1, X, Y), r"mean\(params, x\) must have shape \(60,\)"),
    ],
)
def test_bad_options(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: core.ols(X.astype(str), Y), "X must hold real numbers"),
        (lambda: core.ols(X, Y + 1j), "y must hold real numbers"),
        (lambda: core.ols(scipy.sparse.csr_array(X), Y), "X must be a dense array.*csr_array"),
        (lambda: core.lasso(X, Y, None), "lam must hold real numbers; got None"),
        (lambda: core.lasso(X, Y, 1, intercept="no"), "intercept must be True or False"),
        (lambda: core.nls("a * x", 1, X, Y), "mean must be a function"),
    ],
)
def test_bad_types(call, message):
    with pytest.raises(TypeError, match=message):
        call()


@every_estimator
def test_numpy_input_is_computed_in_float64_without_a_global_setting(fit):
    whole, outcome = np.round(3 * X).astype(np.int8), Y.copy()
    solution = fit(whole, outcome)
    assert not jax.config.jax_enable_x64
    assert all(isinstance(leaf, np.ndarray | np.generic) for leaf in jax.tree.leaves(solution))
    assert (solution.coef * 2).dtype == np.float64
    np.testing.assert_array_equal(outcome, Y)
    np.testing.assert_array_equal(solution.coef, fit(np.asfortranarray(whole, float), list(Y)).coef)


@every_estimator
def test_jax_arrays_come_back_as_jax_arrays(fit):
    solution = fit(jnp.asarray(X), jnp.asarray(Y))
    assert isinstance(solution.coef, jax.Array)
    assert solution.coef.dtype == np.float32
    np.testing.assert_allclose(solution.coef, fit(X, Y).coef, atol=1e-6)


def test_a_frame_of_mixed_columns():
    frame = pd.DataFrame({"one": 1, "flag": X[:, 1] > 0, "x": X[:, 2]})
    np.testing.assert_allclose(core.ols(frame, pd.Series(Y)).coef, np.linalg.lstsq(frame.astype(float), Y)[0])
