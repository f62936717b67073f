import jax
import numpy as np
import pytest
from support import correct_digits, nist, regression

import jaxmetrics as jm
from jaxmetrics import core

NIST = ["Longley", "NoInt1", "NoInt2", "Norris", "Pontius", "Wampler1", "Wampler2", "Wampler3", "Wampler4"]
NIST_DIGITS = dict.fromkeys(NIST, 7) | {"Filip": 6.5, "Wampler5": 5.5}


@pytest.mark.parametrize(("name", "digits"), NIST_DIGITS.items())
def test_nist_certified_values(name, digits):
    problem, columns, y = nist("linear", name)
    model = problem["model"]
    terms = [columns["x"] ** (k + 1) for k in range(model["degree"])] if model["degree"] else columns.values()
    fit = core.ols(np.column_stack([*[np.ones(len(y))] * model["intercept"], *terms]), y)
    assert fit.converged
    assert correct_digits(fit.coef, problem["params"]) >= digits


@pytest.mark.parametrize(("name", "digits"), NIST_DIGITS.items())
def test_nist_certified_values_from_a_formula(name, digits):
    problem, columns, y = nist("linear", name)
    model = problem["model"]
    terms = [f"I(x^{k + 1})" for k in range(model["degree"])] if model["degree"] else columns
    fit = jm.ols(f"y ~ {int(model['intercept'])} + {' + '.join(terms)}", columns | {"y": y})
    assert fit.converged
    assert correct_digits(fit.coef, problem["params"]) >= digits
    if problem["rss"]:
        assert correct_digits(fit.se, problem["std_errors"]) >= 6
        explained = np.sum((y - model["intercept"] * y.mean()) ** 2) - problem["rss"]
        certified = explained / len(terms) / (problem["rss"] / problem["df"])
        assert fit.f_test.statistic == pytest.approx(certified, rel=1e-6)


@pytest.mark.parametrize(("n", "p"), [(4, 4), (60, 4), (30_001, 7), (1_500, 300)])
def test_weighted_fit_matches_lapack(rng, n, p):
    X, y = regression(rng, n, p)
    root = rng.random(n) + 0.1
    expected = np.linalg.lstsq(X * root[:, None], y * root)[0]
    np.testing.assert_allclose(core.ols(X, y, weights=root**2).coef, expected, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("n", [60, 30_001])
def test_the_later_of_collinear_columns_is_dropped(rng, n):
    dummies = np.eye(3)[np.arange(n) % 3]
    x, z, y = rng.normal(size=(3, n))
    X = np.column_stack([np.ones(n), dummies, x, 1e9 * x, np.zeros(n), z])
    fit = core.ols(X, y)
    assert list(np.flatnonzero(fit.dropped)) == [3, 5, 6]
    assert (fit.coef[fit.dropped] == 0).all()
    np.testing.assert_allclose(fit.coef[~fit.dropped], np.linalg.lstsq(X[:, ~fit.dropped], y)[0], rtol=1e-9)


@pytest.mark.parametrize("n", [60, 30_001])
def test_calendar_years_and_their_powers_are_kept(rng, n):
    year, y = rng.integers(1990, 2020, n), rng.normal(size=n)
    fit = core.ols(np.vander(year, 4, increasing=True), y)
    centered = np.linalg.lstsq(np.vander(year - 2005, 4, increasing=True), y)
    assert not fit.dropped.any()
    assert fit.coef[3] == pytest.approx(centered[0][3], rel=1e-6)
    assert fit.loss == pytest.approx(centered[1][0], rel=1e-9)


def test_a_draw_that_loses_a_dummy_drops_it_in_that_draw_alone(rng):
    X, y = regression(rng)
    X[:, 2] = np.arange(60) == 0
    fit = core.ols(X, y, weights=np.stack([np.ones(60), 1 - X[:, 2]]))
    assert fit.dropped.tolist() == [[False] * 4, [False, False, True, False]]


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["alone", "jit"])
def test_half_a_million_float32_rows(rng, transform):
    X, y = (array.astype(np.float32) for array in regression(rng, 500_000, 5))
    X[:, 1] += 10
    fit = transform(core.ols)(X, y)
    assert fit.converged
    assert fit.coef.dtype == np.float32
    np.testing.assert_allclose(fit.coef, np.linalg.lstsq(X.astype(float), y.astype(float))[0], rtol=1e-5)


def test_a_batch_with_a_thousand_columns(rng):
    (X, y), weights = regression(rng, 1500, 1000), rng.random((3, 1500)) + 0.1
    root = np.sqrt(weights[2])
    expected = np.linalg.lstsq(X * root[:, None], y * root)[0]
    np.testing.assert_allclose(core.ols(X, y, weights=weights).coef[2], expected, atol=1e-9)
