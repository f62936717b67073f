"""No other search finds a materially lower loss than a converged fit's, on badly scaled and shifted data."""

import functools
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import least_squares, minimize
from sklearn.linear_model import ElasticNet
from support import check_loss, highs_loss

import jaxmetrics as jm
from jaxmetrics import core

SAMPLES = 40
N = 80
MATERIAL = {np.float32: 2e-2, np.float64: 1e-6}
"""Of the loss. A standard error's move in one coefficient adds `1 / N`."""
FARTHEST = {np.float32: 6, np.float64: 9}
"""The most powers of ten by which a variable's level exceeds its spread."""

in_both_precisions = pytest.mark.parametrize("dtype", MATERIAL)


def disguised(rng, values, dtype, reach=1.0):
    """In odd units, and half of the time far from zero. It also returns the shift and the unit."""
    shift = 10 ** rng.uniform(0, reach * FARTHEST[dtype], values.shape[1:]) * rng.integers(
        0, 2, values.shape[1:]
    )
    unit = 10 ** rng.uniform(-4, 4, values.shape[1:])
    return ((values + shift) * unit).astype(dtype), shift, unit


def linear_data(rng, dtype):
    X = rng.normal(size=(N, 3))
    X[:, 2] = X[:, 1] + X[:, 2] * 10 ** rng.uniform(-2, 0)
    y = X @ rng.normal(size=3) + rng.normal(size=N)
    return disguised(rng, X, dtype, 0.7)[0], disguised(rng, y, dtype)[0]


def audit(dtype, solve, draw, losses, least_share=0.5):
    """`losses(fit, *data)` gives the fit's own, and the least that the other search found."""
    solve, excess = jax.jit(solve) if dtype is np.float32 else solve, {}
    for seed in range(SAMPLES):
        data = draw(np.random.default_rng(seed), dtype)
        with warnings.catch_warnings(action="ignore"):
            fit = solve(*data)
            if fit.converged and not np.any(fit.dropped):
                own, least = losses(jax.tree.map(np.float64, fit), *map(np.float64, data))
                excess[seed] = own / least - 1
    assert {seed: value for seed, value in excess.items() if not value < MATERIAL[dtype]} == {}
    assert len(excess) >= least_share * SAMPLES


def with_constant(X):
    return jnp.column_stack([jnp.ones_like(X[:, 0]), X]) if isinstance(X, jax.Array) else np.c_[np.ones(N), X]


def centred(intercept, coef, X, y):
    """The columns and the outcome about their means, and the constant that then gives the same fit."""
    return X - X.mean(0), y - y.mean(), intercept + X.mean(0) @ coef - y.mean()


@in_both_precisions
@pytest.mark.parametrize("is_weighted", [False, True])
def test_least_squares(dtype, is_weighted):
    variances = 0.6 ** np.abs(np.arange(N) - np.arange(N)[:, None]) if is_weighted else np.eye(N)
    whiten = np.linalg.inv(np.linalg.cholesky(variances))

    def solve(X, y):
        return (
            core.gls(with_constant(X), y, variances.astype(dtype))
            if is_weighted
            else core.ols(with_constant(X), y)
        )

    def losses(fit, X, y):
        X, y, constant = centred(fit.coef[0], fit.coef[1:], X, y)
        least = np.linalg.lstsq(whiten @ with_constant(X / X.std(0)), whiten @ y)[1][0]
        return np.sum((whiten @ (y - constant - X @ fit.coef[1:])) ** 2), least

    audit(dtype, solve, linear_data, losses, 0.3)


@in_both_precisions
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_penalties(dtype, l1_ratio):
    def draw(rng, dtype):
        X, y = linear_data(rng, dtype)
        return X, y, dtype(10 ** rng.uniform(-5, -1) * (np.float64(y).std() if l1_ratio else 1))

    def solve(X, y, lam):
        return core.elastic_net(X, y, lam, l1_ratio) if l1_ratio else core.ridge(X, y, lam)

    def losses(fit, X, y, lam):
        X, y, constant = centred(fit.intercept, fit.coef, X, y)
        Z, own = X / X.std(0), fit.coef * X.std(0)
        other = ElasticNet(lam, l1_ratio=l1_ratio, tol=1e-12, max_iter=10**5, warm_start=True)
        other.coef_ = own.copy()
        other.fit(Z, y)
        return [
            np.mean((y - a - Z @ b) ** 2) / 2
            + lam * (l1_ratio * np.abs(b).sum() + (1 - l1_ratio) * b @ b / 2)
            for a, b in [(constant, own), (other.intercept_, other.coef_)]
        ]

    audit(dtype, solve, draw, losses)


@in_both_precisions
def test_quantiles(dtype):
    def losses(fit, X, y):
        X, y, constant = centred(fit.coef[0], fit.coef[1:], X, y)
        least = y.std() * highs_loss(with_constant(X / X.std(0)), y / y.std(), 0.3)
        return check_loss(X, y - constant, fit.coef[1:], 0.3), least

    audit(dtype, lambda X, y: core.quantreg(with_constant(X), y, 0.3), linear_data, losses, 0.3)


SHAPES = {
    "peak": lambda z, xp: xp.exp(-(z**2)),
    "step": lambda z, xp: 1 / (1 + xp.exp(-2 * z)),
    "pole": lambda z, xp: 1 / (z + 4),
    "kink": lambda z, xp: xp.minimum(z, 0),
}


def curve(shape, b, x, xp=jnp):
    """The width of a kink or a pole could not be told from its height."""
    if shape in ("kink", "pole"):
        return b[0] + b[1] * SHAPES[shape]((x - b[2]) / ((x[-1] - x[0]) / 6), xp)
    return b[0] + b[1] * SHAPES[shape]((x - b[2]) / b[3], xp)


def curve_data(shape, rng, dtype):
    z = np.linspace(-3, 3, N)
    x, x_shift, x_unit = disguised(rng, z, dtype, 0.8)
    y, y_shift, y_unit = disguised(rng, 20 * SHAPES[shape](z, np) + rng.normal(size=N), dtype)
    start = np.array([y_shift, 20, x_shift, 1]) + rng.normal(size=4) * [3, 5, 0.5, 0.2]
    return (
        (start * [y_unit, y_unit, x_unit, x_unit])[: 3 if shape in ("kink", "pole") else 4].astype(dtype),
        x,
        y,
    )


def residuals_near(shape, coef, x, y):
    """As a function of a move from `coef` in natural units, free of the shifts' rounding."""
    units = np.array([y.std(), y.std(), x.std(), x.std()])[: len(coef)]
    near = coef * [0, 1, 0, 1][: len(coef)]
    return lambda move: (y - coef[0] - curve(shape, near + move * units, x - coef[2], np)) / y.std()


def simplex_search(loss, count):
    corners = 1e-4 * np.vstack([np.zeros(count), np.eye(count)])
    options = {"initial_simplex": corners, "xatol": 1e-9, "fatol": 1e-12}
    return minimize(loss, corners[0], method="Nelder-Mead", options=options).fun


@in_both_precisions
@pytest.mark.parametrize("shape", SHAPES)
def test_curves(dtype, shape):
    def losses(fit, start, x, y):
        residuals, zero = residuals_near(shape, fit.coef, x, y), np.zeros(len(start))
        if shape == "kink":
            return np.sum(residuals(zero) ** 2), simplex_search(lambda move: np.sum(residuals(move) ** 2), 3)
        return np.sum(residuals(zero) ** 2), 2 * least_squares(residuals, zero, ftol=1e-12).cost

    solve = functools.partial(core.nls, functools.partial(curve, shape))
    audit(dtype, solve, functools.partial(curve_data, shape), losses, 0.8)


@pytest.mark.parametrize("shape", SHAPES)
def test_quantiles_of_curves(shape):
    def solve(start, x, y):
        names = "abcd"[: len(start)]
        fit = jm.quantreg(
            lambda b, data: curve(shape, [b[name] for name in names], data["x"]),
            {"x": x, "y": y},
            0.3,
            start=dict(zip(names, start, strict=True)),
            outcome="y",
        )
        return core.Solution(fit.coef.to_numpy(), None, 0, 0, 0, int(not fit.converged), False)

    def losses(fit, start, x, y):
        def loss(move):
            resid = residuals_near(shape, fit.coef, x, y)(move)
            return resid @ (0.3 - (resid < 0))

        return loss(np.zeros(len(start))), simplex_search(loss, len(start))

    audit(np.float64, solve, functools.partial(curve_data, shape), losses, 0.9)
