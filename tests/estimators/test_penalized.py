import jax
import numpy as np
import pytest
from sklearn.linear_model import ElasticNet, Ridge
from support import regression

from jaxmetrics import core

SOLVERS = {"ridge": (core.ridge, 0), "lasso": (core.lasso, 1)}
both_solvers = pytest.mark.parametrize(("solve", "l1_ratio"), SOLVERS.values(), ids=SOLVERS)


def moments(X, w):
    mean = np.average(X, 0, w)
    return mean, np.sqrt(np.average((X - mean) ** 2, 0, w))


def grid(X, y, smallest, count=25):
    mean, sd = moments(X, None)
    return np.abs((y - y.mean()) @ (X - mean) / sd).max() / len(y) * np.geomspace(1, smallest, count)


def kkt_violation(X, y, fit, lam, l1_ratio=1, factor=1):
    """The largest violation on the standardised scale, relative to lam."""
    sd, lam = X.std(0), lam[:, None]
    resid = y - fit.intercept[:, None] - fit.coef @ X.T
    force = resid @ ((X - X.mean(0)) / sd) / len(y) - lam * factor * (1 - l1_ratio) * fit.coef * sd
    l1 = lam * factor * l1_ratio
    return np.max(np.where(fit.coef == 0, np.abs(force) - l1, np.abs(force - l1 * np.sign(fit.coef))) / lam)


def test_orthonormal_columns_give_the_closed_forms(rng):
    X = np.linalg.qr(rng.normal(size=(60, 6)))[0] * np.sqrt(60)
    y = X @ np.linspace(-1, 1, 6) + rng.normal(size=60)
    ols, lam = core.ols(X, y).coef, np.array([0.5, 0, 2, 0.1, 0.5])[:, None]
    plain = {"intercept": False, "standardize": False}
    soft = np.sign(ols) * np.maximum(np.abs(ols) - lam, 0)
    np.testing.assert_allclose(core.ridge(X, y, lam[:, 0], **plain).coef, ols / (1 + lam), rtol=1e-12)
    np.testing.assert_allclose(core.lasso(X, y, lam[:, 0], **plain).coef, soft, rtol=1e-12)
    np.testing.assert_allclose(
        core.elastic_net(X, y, 2 * lam[:, 0], 0.5, **plain).coef, soft / (1 + lam), rtol=1e-12
    )


@pytest.mark.parametrize("p", [6, 100])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("l1_ratio", [0, 0.3, 1])
def test_matches_scikit_learn(rng, p, standardize, intercept, l1_ratio):
    X, y = regression(rng, 60, p, constant=False)
    X, w, lams = X * rng.uniform(0.5, 3, p) + 0.5, rng.random(60), np.array([0.3, 0.05, 1, 0.3, 0.1])
    options = {"weights": w, "intercept": intercept, "standardize": standardize}
    fit = core.elastic_net(X, y, lams, l1_ratio, **options) if l1_ratio else core.ridge(X, y, lams, **options)
    scale = moments(X, w)[1] if standardize else 1
    for k, lam in enumerate(lams):
        net = ElasticNet(lam, l1_ratio=l1_ratio, fit_intercept=intercept, tol=1e-14, max_iter=10**6)
        peer = (net if l1_ratio else Ridge(lam * w.sum(), fit_intercept=intercept)).fit(
            X / scale, y, sample_weight=w
        )
        np.testing.assert_allclose(fit.coef[k], peer.coef_ / scale, atol=1e-9)
        np.testing.assert_array_equal(fit.coef[k] == 0, peer.coef_ == 0)
        assert fit.intercept[k] == pytest.approx(peer.intercept_, abs=1e-8)
        mse = np.average((y - peer.predict(X / scale)) ** 2, weights=w)
        loss = mse / 2 + lam * (
            l1_ratio * np.abs(peer.coef_).sum() + (1 - l1_ratio) / 2 * peer.coef_ @ peer.coef_
        )
        assert fit.loss[k] == pytest.approx(loss if l1_ratio else 2 * loss, rel=1e-10)


@pytest.mark.parametrize(
    ("n", "p", "correlation", "l1_ratio", "smallest"),
    [
        (250, 1500, 0, 1, 1e-4),
        (250, 1500, 0.999, 1, 1e-4),
        (250, 1500, 0.3, 0.02, 1e-1),
        (1000, 300, 0, 1, 1e-4),
        (1000, 300, 0.999, 1, 1e-6),
        (60, 100, 0.999, 0.5, 1e-5),
    ],
)
def test_paths_meet_the_kkt_conditions_with_duplicate_and_correlated_columns(
    rng, n, p, correlation, l1_ratio, smallest
):
    X = np.sqrt(1 - correlation) * rng.normal(size=(n, p)) + np.sqrt(correlation) * rng.normal(size=(n, 1))
    X[:, -2:] = X[:, :2]
    y = X[:, :8] @ rng.normal(size=8) + rng.normal(size=n)
    lam = grid(X, y, smallest) / l1_ratio
    fit = core.elastic_net(X, y, lam, l1_ratio)
    assert fit.converged.all()
    assert kkt_violation(X, y, fit, lam, l1_ratio) <= 1e-6
    assert not fit.coef[0].any()
    assert fit.coef[1].any()


def test_one_small_penalty_from_a_cold_start(rng):
    X, y = regression(rng, 250, 1500, constant=False)
    lam = grid(X, y, 1e-4)[-1:]
    assert kkt_violation(X, y, core.lasso(X, y, lam), lam) <= 1e-6


@both_solvers
@pytest.mark.parametrize("p", [6, 100])
def test_penalty_factors_are_used_as_given(rng, solve, l1_ratio, p):
    X, y = regression(rng, 60, p, constant=False)
    factor, lam = np.where(np.arange(p) < 2, 0, rng.uniform(0.5, 5, p)), np.array([1e6, 1, 0.3, 0.1, 0.03])
    fit = solve(X, y, lam, penalty_factor=factor)
    assert kkt_violation(X, y, fit, lam, l1_ratio, factor) <= 1e-9
    unpenalized = np.linalg.lstsq(np.column_stack([np.ones(60), X[:, :2]]), y)[0]
    np.testing.assert_allclose(fit.coef[0, :2], unpenalized[1:], atol=1e-3)


@both_solvers
def test_no_penalty_is_least_squares(rng, solve, l1_ratio):
    x = rng.uniform(0, 40, 60)
    X, y = np.vander(x, 7, increasing=True), np.sin(x / 8) + rng.normal(size=60)
    fit, ols = solve(X[:, 1:], y, 0), core.ols(X, y)
    np.testing.assert_allclose([fit.intercept, *fit.coef], ols.coef, rtol=1e-6)


def test_an_elastic_net_without_l1_is_ridge(rng):
    X, y = regression(rng, 60, 100, constant=False)
    lam = np.geomspace(10, 1e-3, 5)
    np.testing.assert_allclose(core.elastic_net(X, y, lam, 0).coef, core.ridge(X, y, lam).coef, atol=1e-9)


@both_solvers
@pytest.mark.parametrize("p", [6, 100])
def test_a_constant_column_is_dropped_unless_there_is_no_intercept(rng, solve, l1_ratio, p):
    X, y = regression(rng, 60, p, constant=False)
    X[:, 0], y, w = 10.1, y + 50, rng.random(60)
    fit = solve(X, y, 0.1, weights=w)
    assert list(np.flatnonzero(fit.dropped)) == [0]
    np.testing.assert_allclose(fit.coef, [0, *solve(X[:, 1:], y, 0.1, weights=w).coef], atol=1e-9)

    scale = np.where(np.arange(p) == 0, 1, moments(X, w)[1])
    kept = solve(X, y, 0.1, weights=w, intercept=False)
    by_hand = solve(X / scale, y, 0.1, weights=w, intercept=False, standardize=False)
    assert kept.coef[0] != 0
    np.testing.assert_allclose(kept.coef, by_hand.coef / scale, atol=1e-8)


@both_solvers
def test_a_constant_outcome_needs_no_slopes(rng, solve, l1_ratio):
    X, _ = regression(rng, 60, 6, constant=False)
    fit = solve(X, np.full(60, 0.3), 0.1)
    np.testing.assert_allclose([fit.intercept, *fit.coef], [0.3] + [0] * 6, atol=1e-15)


@both_solvers
def test_columns_of_very_different_sizes_without_standardising(rng, solve, l1_ratio):
    X, y = regression(rng, 60, 6, constant=False)
    sizes = np.array([1, 1e12, 1e-12, 1, 1e6, 1])
    fit = solve(X * sizes, y, 0.1, standardize=False)
    same = solve(X, y, 0.1, standardize=False, penalty_factor=sizes ** (l1_ratio - 2.0))
    np.testing.assert_allclose(fit.coef * sizes, same.coef, atol=1e-9)
    limit = solve(X[:, [0, 1, 3, 4, 5]], y, 0.1, standardize=False, penalty_factor=[1, 0, 1, 0, 1])
    np.testing.assert_allclose((fit.coef * sizes)[[0, 1, 3, 4, 5]], limit.coef, atol=1e-6)


@both_solvers
@pytest.mark.parametrize("p", [6, 300])
def test_derivatives_in_the_penalty(rng, x64, solve, l1_ratio, p):
    X, y = regression(rng, 60, p, constant=False)
    factor, direction = rng.uniform(0.5, 2, (2, p))
    factor[0] = direction[0] = 0

    @jax.jit
    def fit(step):
        solution = solve(X, y, 0.1 + step, penalty_factor=factor + step * direction)
        return solution.coef, solution.intercept, solution.loss

    # The step is long enough that the solver's tolerance does not show in the difference.
    for slope, up, down in zip(jax.jacrev(fit)(0.0), fit(1e-4), fit(-1e-4), strict=True):
        np.testing.assert_allclose(slope, (up - down) / 2e-4, atol=1e-5, rtol=1e-5)


@both_solvers
@pytest.mark.parametrize(("n", "p"), [(1000, 300), (250, 1500)])
def test_float32_under_jit(rng, solve, l1_ratio, n, p):
    X, y = regression(rng, n, p, constant=False)
    lam = grid(X, y, 1e-2)
    fit, exact = jax.jit(solve)(X, y, lam), solve(X, y, lam)
    assert fit.coef.dtype == np.float32
    assert fit.converged.all()
    np.testing.assert_allclose(fit.loss, exact.loss, rtol=1e-4)
