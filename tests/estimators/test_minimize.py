"""Smooth losses on arrays: closed forms against autodiff, and minima against SciPy and scikit-learn."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from support import close, log_cosh, regression

from jaxmetrics import core, losses
from jaxmetrics.estimators.smooth.expectile import Expectile
from jaxmetrics.estimators.smooth.huber import Huber
from jaxmetrics.estimators.smooth.index import IndexLoss
from jaxmetrics.estimators.smooth.logit import Logit
from jaxmetrics.estimators.smooth.poisson import Poisson


@pytest.mark.parametrize("estimator", [Poisson(), Logit(), Huber(1.3, 0.7), Expectile(np.array(0.2))])
def test_closed_forms_equal_the_derivatives_of_the_loss(estimator, rng, x64):
    arguments = 5 * rng.normal(size=50), rng.random(50), np.zeros(0)
    chex.assert_trees_all_close(
        estimator.derivatives(*arguments), IndexLoss.derivatives(estimator, *arguments), rtol=1e-8
    )


@pytest.mark.filterwarnings("ignore:'C' was deprecated")
@pytest.mark.parametrize("n", [200, 70_000])
def test_the_public_losses_are_least_at_the_fits_which_equal_scikit_learn(n, rng):
    X, y = regression(rng, n)
    counts, events, w = rng.poisson(np.exp(y / 2)), y > rng.logistic(size=n), rng.random(n)
    options = {"solver": "newton-cholesky", "tol": 1e-12, "fit_intercept": False}
    for fit, loss, outcome, other in [
        (core.poisson, losses.poisson, counts, PoissonRegressor(alpha=0, **options)),
        (core.logit, losses.logit, events, LogisticRegression(C=1e300, **options)),
    ]:
        solution = fit(X, outcome, weights=w)
        close(solution.coef, other.fit(X, outcome, w).coef_.ravel(), 1e-8, 1e-10)
        close(solution.loss, loss(solution.coef, X, outcome, w), 1e-9, 1e-9)
    robust, high = core.huber(X, y), core.expectile(X, y, 0.9)
    limit = 1.345 * np.median(np.abs(y - X @ robust.coef)) / 0.6745
    close(
        [robust.loss, high.loss],
        [losses.huber(robust.coef, X, y, limit), losses.expectile(high.coef, X, y, 0.9)],
    )
    close(np.clip(y - X @ robust.coef, -limit, limit) @ X / n, np.zeros(4), atol=1e-10)


def test_the_linear_route_equals_the_general_one(rng):
    (X, y), scales = regression(rng, 200), rng.uniform(1, 2, 200)

    def linear(b, x, y):
        return log_cosh(b, x["X"], y) / x["scales"]

    x, options = {"X": X, "scales": scales}, {"bounds": ([-9, -9, 0.1, -9], None), "vcov": "HC1"}
    fast = core.minimize(linear, np.zeros(4), x, y, **options)
    general = core.minimize(
        lambda b, x, y: linear(b["b"], x, y),
        {"b": np.zeros(4)},
        x,
        y,
        **options | {"bounds": ({"b": [-9, -9, 0.1, -9]}, None)},
    )
    assert fast.coef[2] == general.coef["b"][2] == 0.1
    close([fast.coef, fast.se], [general.coef["b"], general.se["b"]], 1e-8)


def test_only_a_loss_of_each_rows_own_index_takes_the_linear_route(rng):
    X, y = regression(rng)
    doubled = np.column_stack([X, X[:, 1]])
    own = core.minimize(lambda b, X, y: (y - X @ b) ** 2, np.zeros(5), doubled, y, vcov="HC3")
    close(own.se, core.ols(doubled, y, vcov="HC3").se)
    mixed = core.minimize(lambda b, X, y: (y - jnp.cumsum(X @ b)) ** 2, np.zeros(4), X, y)
    close(mixed.coef, np.linalg.lstsq(X.cumsum(0), y)[0])


def test_a_start_at_a_saddle_or_a_maximum_reaches_a_minimum(rng):
    x = rng.normal(size=80)
    y = 2 * x + 1 + rng.normal(size=80) / 5
    fit = core.minimize(lambda b, x, y: (y - b[0] * b[1] * x - b[0] ** 2) ** 2, np.zeros(2), x, y)
    close([fit.coef.prod(), fit.coef[0] ** 2], np.polyfit(x, y, 1))
    peak = core.minimize(lambda m, _, y: jnp.log1p((y - m) ** 2), 0.0, None, np.array([-5.0, 5.0]))
    close(abs(peak.coef), np.sqrt(24))


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
@pytest.mark.parametrize(
    ("loss", "marked"),
    [
        (lambda b, x, y: (y - b[0]) ** 2, [False, True]),
        (lambda b, x, y: (y - b[0]) ** 2 + jnp.exp(b[1]), [False, True]),
        (lambda b, x, y: (y - b[0]) ** 2 - b[1], [False, True]),
        (lambda b, x, y: (y - b[0] - b[1]) ** 2, [True, True]),
    ],
)
@pytest.mark.filterwarnings("ignore::jaxmetrics.core.ConvergenceWarning")
def test_a_flat_or_endless_loss_marks_its_parameter(loss, marked, transform, rng):
    fit = transform(lambda y: core.minimize(loss, np.ones(2), None, y))(rng.normal(size=30))
    assert not fit.converged
    assert list(fit.dropped) == marked


@pytest.mark.parametrize("n", [100, 20_000])
def test_one_separated_row_is_found_in_both_precisions(n, rng):
    X, y = regression(rng, n, 3)
    X[:, 2], events = np.arange(n) == 0, (y > rng.logistic(size=n)) * 1.0
    for enabled in (True, False):
        with jax.enable_x64(enabled):
            fit = jax.jit(core.logit)(X, events)
        assert fit.status == core.Status.NOT_IDENTIFIED
        assert list(fit.dropped) == [False, False, True]
        close(fit.coef[:2], core.logit(X[1:, :2], events[1:]).coef, 1e-8 if enabled else 1e-3)


@pytest.mark.parametrize("seed", range(12))
def test_no_search_finds_a_lower_loss_near_a_converged_fit(seed, x64):
    rng = np.random.default_rng(seed)
    sizes, x = 10.0 ** rng.integers(-6, 7, 3), rng.uniform(0, 5, 60)
    y = sizes[0] * (3 * np.exp(-x) + 1 + rng.standard_t(2, 60) / 10)

    def cauchy(b, x, y):
        return jnp.log1p(((y - b[0] * jnp.exp(b[1] * x[0]) - b[2]) / x[1]) ** 2)

    data, units = (x * sizes[1], sizes[0] / 5), np.array([sizes[0], 1 / sizes[1], sizes[0]])
    fit = core.minimize(cauchy, units * [2, -0.5, 0.5], data, y)
    total = jax.jit(lambda b: cauchy(b * units, data, y).sum())
    assert fit.converged
    assert fit.loss <= minimize(total, fit.coef / units, method="Nelder-Mead", tol=1e-12).fun * (1 + 1e-12)


def test_bad_input_raises_or_under_jit_fails_alone(rng):
    X, y = regression(rng)
    ys = np.stack([abs(y), y])
    with pytest.raises(ValueError, match="y must be zero or more; got -"):
        core.poisson(X, ys)
    assert list(jax.jit(core.poisson)(X, ys).status) == [0, core.Status.INVALID_INPUT]
    with pytest.raises(ValueError, match="not their sum"):
        core.minimize(lambda b, X, y: log_cosh(b, X, y).sum(), np.zeros(4), X, y)
    with pytest.raises(ValueError, match="NaN or infinite at start"):
        core.minimize(lambda b, X, y: jnp.log(X @ b), np.zeros(4), X, y)
    with pytest.raises(TypeError, match=r"jax\.numpy"):
        core.minimize(lambda b, X, y: np.exp(X @ b), np.zeros(4), X, y)


def test_derivatives_in_an_offset_a_bound_and_a_closed_over_number(rng, x64):
    X, y = regression(rng)

    def results(t):
        bounded = core.minimize(
            lambda b, X, y: (y - X @ b) ** 2 * jnp.exp(t * X[:, 1]), np.zeros(4), X, y, bounds=(None, t)
        )
        return jnp.stack(
            [
                core.poisson(X, abs(y), offset=t * y).coef,
                core.huber(X, y, 1 + t).coef,
                core.expectile(X, y, t).coef,
                bounded.coef,
            ]
        )

    close(jax.jit(jax.jacfwd(results))(0.3), (results(0.3 + 1e-6) - results(0.3 - 1e-6)) / 2e-6, 1e-5, 1e-7)
