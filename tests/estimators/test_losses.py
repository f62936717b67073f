import jax
import numpy as np
import pytest
from sklearn.metrics import mean_pinball_loss, mean_squared_error
from support import curved_mean, regression

from jaxmetrics import core, losses

LOSSES = {
    "weighted_sse": losses.weighted_sse,
    "nlls": lambda b, X, y, w: losses.nlls(b, curved_mean, X, y, w),
    "penalized": lambda b, X, y, w: losses.penalized(b, X, y, 0.3, 0.4, w),
    "check": lambda b, X, y, w: losses.check(b, X, y, 0.3, w),
}


def test_values_match_scikit_learn(rng):
    X, y = regression(rng)
    b, w = rng.normal(size=4), rng.random(60)
    mse = mean_squared_error(y, X @ b, sample_weight=w)
    expected = {
        "weighted_sse": mse * w.sum(),
        "nlls": mean_squared_error(y, X @ b + np.tanh(b[1] * X[:, 2]) / 2, sample_weight=w) * w.sum(),
        "penalized": mse / 2 + 0.3 * (0.4 * np.abs(b).sum() + 0.3 * b @ b),
        "check": mean_pinball_loss(y, X @ b, sample_weight=w, alpha=0.3) * w.sum(),
    }
    assert {name: loss(b, X, y, w) for name, loss in LOSSES.items()} == pytest.approx(expected, rel=1e-13)


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_nan_in_a_row_of_weight_zero_reaches_neither_value_nor_gradient(loss, rng, x64):
    X, y = regression(rng)
    b, w = rng.normal(size=4), rng.random(60)
    X[0, 2], y[1], w[:2] = np.nan, np.inf, 0
    both = jax.jit(jax.value_and_grad(loss))
    for got, expected in zip(both(b, X, y, w), both(b, X[2:], y[2:], w[2:]), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-12)


def test_each_fit_reports_its_loss_function(rng):
    X, y = regression(rng)
    w, plain = rng.random(60), {"intercept": False, "standardize": False}
    fits = {
        "weighted_sse": core.ols(X, y, weights=w),
        "nlls": core.nls(curved_mean, np.zeros(4), X, y, weights=w),
        "penalized": core.elastic_net(X, y, 0.3, 0.4, weights=w, **plain),
        "check": core.quantreg(X, y, 0.3, weights=w),
    }
    for name, fit in fits.items():
        assert fit.loss == pytest.approx(LOSSES[name](fit.coef, X, y, w), rel=1e-12)


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_arrays_that_a_float32_jit_has_captured_keep_their_digits(loss, rng):
    X, y = regression(rng)
    b, w = rng.normal(size=4), rng.random(60)
    captured = jax.jit(lambda k: (k * X).sum() + (k * y).sum() + (k * b).sum() + (k * w).sum())
    captured(1.0)
    assert loss(b, X, y, w) == loss(b.copy(), X.copy(), y.copy(), w.copy())


def test_a_column_of_outcomes_is_an_error_and_not_broadcast(rng):
    X, y = regression(rng)
    with pytest.raises(ValueError, match=r"y must have shape \(60,\).*got \(60, 1\)"):
        losses.weighted_sse(np.zeros(4), X, y[:, None])
