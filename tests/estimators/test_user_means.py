"""The function that is fitted is the one that the user wrote, on the rows that the user gave."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from scipy.optimize import least_squares
from scipy.signal import lfilter
from support import ESTIMATORS, close, regression

import jaxmetrics as jm
from jaxmetrics import core

KEY, FIRST, KERNEL = jax.random.key(3), jnp.array([1.0])[0], jnp.array([[[0.25, 0.5, 0.25]]])
MEANS = {
    "draws": lambda p, x: p[0] + p[1] * jax.random.normal(jax.random.key(0), x.shape),
    "a key in a closure": lambda p, x: p[0] + p[1] * jax.random.uniform(KEY, x.shape),
    "scan": lambda p, x: p[0] * jax.lax.scan(lambda level, _: (level * (1 - p[1]), level), FIRST, x)[1],
    "conv": lambda p, x: jax.lax.conv((p[0] * jnp.exp(-p[1] * x))[None, None], KERNEL, (1,), "SAME")[0, 0],
}


@pytest.mark.parametrize("mean", MEANS.values(), ids=MEANS)
def test_a_mean_that_float64_would_change_or_break(mean):
    x, truth = jnp.arange(50.0), jnp.array([2, 0.1])
    y = mean(truth, x)
    close(core.nls(mean, np.array([1, 0.2]), x, y).coef, truth, 1e-5)
    data = {"x": np.asarray(x), "y": np.asarray(y)}
    close(jm.nls(lambda p, d: mean(p, d["x"]), data, np.array([1, 0.2]), outcome="y").params, truth, 1e-5)


def test_an_array_that_a_float32_jit_has_seen_is_not_rounded():
    t = 1.7e9 + np.arange(0, 1000, 5.0)

    def mean(p, _):
        return p[0] * jnp.exp(-(jnp.asarray(t) - 1.7e9) / p[1])

    seen = jax.jit(mean)
    seen(jnp.array([1.0, 300]), None)
    close(core.nls(mean, np.array([1.0, 300]), None, 2 * np.exp(-(t - 1.7e9) / 400)).coef, [2, 400], 1e-9)


def test_a_corrected_derivative_rule_is_used(rng):
    x = np.linspace(0, 1, 50)
    data, start = {"x": x, "y": 2 * np.exp(-x) + rng.normal(size=50) / 20}, {"a": 1, "b": -0.5}

    def errors(scale):
        f = jax.custom_jvp(jnp.exp)
        f.defjvp(lambda z, dz: (jnp.exp(z[0]), scale * jnp.exp(z[0]) * dz[0]))
        return jm.nls("y ~ a * f(b * x)", data, start).se

    wrong = errors(2.0)
    close(errors(1.0), jm.nls("y ~ a * exp(b * x)", data, start).se, 1e-6)
    close(errors(1.0), wrong * [1, 2], 1e-6)


def level(p, data):
    """A drug's, after doses whose rows have no measurement."""

    def step(amount, dose):
        return (amount := amount * p["keep"] + dose), amount / p["volume"]

    return jax.lax.scan(step, 0.0, data["dose"])[1]


@pytest.fixture
def visits(rng):
    parts = []
    for subject, n in enumerate([23, 31, 17]):
        dose = 10.0 * (np.arange(n) % 6 == 0)
        y = lfilter([0.5], [1, -0.7], dose) + rng.normal(size=n) / 20
        parts.append(pd.DataFrame({"subject": subject, "dose": dose, "y": np.where(dose > 0, np.nan, y)}))
    return pd.concat(parts).sort_index(kind="stable").reset_index(drop=True)


def test_a_function_with_state_sees_its_groups_rows_with_or_without_an_outcome(visits):
    start = {"keep": 0.5, "volume": 1.0}
    groups = jm.nls(level, visits, start, outcome="y", by="subject")
    for subject, own in visits.groupby("subject"):

        def residuals(b, own=own):
            return (own.y - lfilter([1 / b[1]], [1, -b[0]], own.dose)).dropna()

        expected = least_squares(residuals, [0.5, 1], xtol=1e-14, ftol=1e-14, gtol=1e-14)
        alone = jm.nls(level, own, start, outcome="y")
        weighted = jm.nls(level, own.fillna(0), start, outcome="y", weights=own.dose == 0)
        for fit in (alone, weighted, groups[subject]):
            close(fit.coef, expected.x, 1e-6)
            assert fit.nobs == len(expected.fun)
        close(groups.resid[alone.resid.index], expected.fun, 1e-5)
        close(alone.predict(interval="confidence").estimate, alone.fitted)
    close(
        alone.slopes().estimate,
        [np.mean(lfilter([1 / expected.x[1]], [1, -expected.x[0]], own.dose * 0 + 1)[own.dose == 0])],
        1e-6,
    )
    close(alone.bootstrap(20).draws.mean(), alone.coef, 0.02)
    close(jm.quantreg(level, own, start=start, outcome="y").coef, [0.7, 2], 0.02)


def test_a_function_that_mixes_rows_is_never_given_padding(visits):
    lengths = set()

    def mean(p, data):
        jax.debug.callback(lambda dose: lengths.add(dose.shape[-1]), data["dose"])
        return level(p, data)

    jm.nls(mean, visits, {"keep": 0.5, "volume": 1.0}, outcome="y", by="subject")
    assert lengths == {23, 31, 17}


def test_a_function_may_close_over_an_array_as_long_as_one_group():
    wave = np.sin(np.arange(9))
    data = {"g": np.repeat([0, 1], 9), "x": np.ones(18), "y": np.append(2 * wave, 3 * wave)}
    fit = jm.nls(lambda p, data: p["a"] * wave * data["x"], data, {"a": 1}, outcome="y", by="g")
    close(fit.coef["a"], [2, 3])


@pytest.mark.parametrize("name", ESTIMATORS)
def test_strict_promotion_of_dtypes(name, rng):
    X, y = map(np.float32, regression(rng))
    expected = ESTIMATORS[name](X, y).coef
    with jax.numpy_dtype_promotion("strict"):
        close(ESTIMATORS[name](X, y).coef, expected)
        close(jax.jit(ESTIMATORS[name])(X, y).coef, expected, 2e-3)


def test_lookahead_trains(rng):
    X, y = regression(rng)
    optimizer = optax.lookahead(optax.adam(1e-2), sync_period=5, slow_step_size=0.5)
    fit = core.train(lambda b, X: X @ b, [np.zeros(4)], X, y, optimizer=optimizer, holdout=0)
    close(fit.coef, np.linalg.lstsq(X, y)[0], 1e-2)
