"""Slopes at the edges of a function and far from zero, and the cost of many dummies."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from support import close

import jaxmetrics as jm

X = np.array([0, 0, 1, 4, 9, 16.0])


@pytest.mark.parametrize(
    ("term", "slope"),
    [
        ("I(x^1.5)", 1.5 * X**0.5),
        ("I(x^1.1)", 1.1 * X**0.1),
        ("I(x^2.5 + x)", 2.5 * X**1.5 + 1),
        ("I(sqrt(x)^2)", 1 + 0 * X),
        ("I((16 - x)^1.5)", -1.5 * (16 - X) ** 0.5),
        ("I(sqrt(x)^3 + 7)", 1.5 * X**0.5),
    ],
)
def test_at_the_edge_of_the_domain(term, slope):
    fit = jm.ols(f"y ~ {term}", {"x": X, "y": [1, 0, 2, 9, 27, 66]})
    close(fit.slopes().estimate["x"], fit.coef.iloc[1] * slope.mean(), 1e-6)


@pytest.mark.parametrize(
    ("term", "origin"), [("sqrt(x)", 0), ("I(x^0.9)", 0), ("I(x > 4)", 0), ("I(x > 1.7e9 + 4)", 1.7e9)]
)
def test_where_there_is_no_slope(term, origin):
    with pytest.warns(UserWarning, match="has no slope"):
        assert jm.ols(f"y ~ {term}", {"x": origin + X, "y": X}).slopes().estimate.isna().all()


@pytest.mark.parametrize(("origin", "span"), [(1.7e9, 600), (1.7e9, 6), (2.46e6, 0.1), (1.7e12, 6e5)])
def test_on_a_small_range_far_from_zero(rng, origin, span):
    t, period = origin + np.linspace(0, span, 200), span / 20
    fit = jm.ols("y ~ sin(t / period)", {"t": t, "y": np.sin(t / period) + rng.normal(size=200) / 10})
    close(fit.slopes().estimate["t"], fit.coef.iloc[1] * np.cos(t / period).mean() / period, 1e-4)


def levels(rng, count, rows=5):
    x, u = rng.normal(size=(2, count * rows))
    return pd.DataFrame({"g": np.arange(count * rows) // rows, "x": x, "y": x + u * np.exp(x / 4)})


def peak_of(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_contrasts_of_many_levels_build_no_dummies(rng):
    fit = jm.ols("y ~ x + C(g)", levels(rng, 200, 100))
    slopes, peak = peak_of(lambda: fit.slopes("g"))
    close(slopes[["estimate", "se"]], np.column_stack([fit.coef, fit.se])[2:])
    assert peak < 8 * 200 * 20_000 / 5


def test_contrasts_through_interactions_are_differences_of_predictions(rng):
    data = levels(rng, 4, 40).assign(h=np.arange(160) % 3)
    fit = jm.ols("y ~ poly(x, 2) * C(g, Sum) * C(h) + I(g * x^3)", data)
    means = [fit.predict(data.assign(g=level)).mean() for level in range(4)]
    close(fit.slopes("g").estimate, np.subtract(means[1:], means[0]))


def test_draws_with_many_dummies_are_taken_a_few_at_a_time(rng):
    fit = jm.ols("y ~ x + C(g)", levels(rng, 300))
    assert peak_of(lambda: fit.bootstrap(60))[1] < 2e8


def test_whites_test_with_many_dummies(rng):
    data = levels(rng, 100, 20)
    fit = jm.ols("y ~ x + C(g)", data)
    auxiliary = jm.ols("e ~ x * C(g) + I(x^2)", data.assign(e=fit.resid**2))
    test, peak = peak_of(fit.white)
    close([test.statistic, *test.df], [2000 * auxiliary.r2, 200])
    assert peak < 5e7
    with pytest.raises(ValueError, match="needs more than 2000 rows"):
        jm.ols("y ~ x + C(g) + C(t)", data.assign(t=data.index % 20)).white()
