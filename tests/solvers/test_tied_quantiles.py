"""Of several optimal planes, one rule picks the same one by every route."""

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.optimize import linprog
from support import check_loss, close, highs_loss

import jaxmetrics as jm
from jaxmetrics import core
from jaxmetrics.inference.resampling import Scheme
from jaxmetrics.models.quantile import stream

TAUS = np.arange(1, 10) / 10


def balanced(rng, copies, whole=False):
    """Two crossed factors with the same number of rows in every cell, which makes most quantiles tie."""
    a, b = np.divmod(np.arange(20 * copies) % 20, 5)
    X = np.column_stack([np.ones(len(a)), *(a == k for k in range(1, 4)), *(b == k for k in range(1, 5))])
    y = a - b / 2 + 2 * rng.normal(size=len(a))
    return X, y.round() if whole else y


@pytest.mark.parametrize("tau", [0.2, 0.5])
def test_the_plane_is_the_lowest_at_the_documented_point(rng, tau):
    X, y = balanced(rng, 2)
    (n, p), point = X.shape, (1 + 0.03 * (y - y.mean()) / y.std()) @ X
    checks = np.concatenate([np.zeros(p), np.full(n, tau), np.full(n, 1 - tau)])

    def extreme(sign):
        return linprog(
            np.append(sign * point, np.zeros(2 * n)),
            [checks],
            [highs_loss(X, y, tau) + 1e-10],
            np.hstack([X, np.eye(n), -np.eye(n)]),
            y,
            [(None, None)] * p + [(0, None)] * (2 * n),
        ).x[:p]

    assert np.abs(extreme(1) - extreme(-1)).max() > 0.01
    close(core.quantreg(X, y, tau).coef, extreme(1), atol=1e-6)


def test_a_sample_quantile_is_the_lower_one(rng):
    y = rng.normal(size=40)
    close(core.quantreg(np.ones((40, 1)), y, TAUS).coef[:, 0], np.sort(y)[3:36:4])


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("copies", [1, 5, 300])
def test_every_route_gives_the_same_plane(rng, copies, whole):
    X, y = balanced(rng, copies, whole)
    alone, rows = np.array([core.quantreg(X, y, tau).coef for tau in TAUS]), rng.permutation(len(y))
    with jax.enable_x64(True):
        traced = jax.jit(core.quantreg)(X, y, TAUS).coef
    routes = [
        traced,
        core.quantreg(X, y, TAUS).coef,
        core.quantreg(X[rows], y[rows], TAUS[::-1]).coef[::-1],
        core.quantreg(X, np.tile(y, (5, 1)), TAUS).coef[3],
        core.quantreg(X, y, TAUS, weights=np.full(len(y), 7.0)).coef,
        core.quantreg(1e3 * X, 1e-9 * y, TAUS).coef * 1e12,
    ]
    for coef in routes:
        close(coef, alone, atol=1e-9)


def test_the_coding_of_a_factor_does_not_move_the_plane(rng):
    a, b = np.divmod(np.arange(100) % 20, 5)
    data = {"a": a, "b": b, "y": rng.normal(size=100)}
    fits = [jm.quantreg(f"y ~ {terms}", data, TAUS) for terms in ("C(a) + C(b)", "0 + C(b) + C(a, Sum)")]
    close(fits[0].fitted, fits[1].fitted, atol=1e-10)


def test_a_tied_draw_is_the_refit(rng):
    data = pd.DataFrame({"g": np.arange(60) % 3, "h": np.arange(60) % 2, "y": rng.normal(size=60)})
    draws = jm.quantreg("y ~ C(g) + h", data).bootstrap(20).draws
    for k in range(20):
        counts = Scheme("pairs", np.ones(60), False).draw(np.random.default_rng([0, k]))
        close(draws.iloc[k], jm.quantreg("y ~ C(g) + h", data, freq_weights=counts).coef, atol=1e-12)


def test_the_passes_over_many_rows_agree_with_the_sweep(rng, monkeypatch):
    X, y = balanced(rng, 15_000)
    swept = core.quantreg(X, y, [0.1, 0.5, 0.9]).coef[1]
    close(core.quantreg(X, y, 0.5).coef, swept, atol=1e-11)
    monkeypatch.setattr(stream, "_SUBSAMPLE_ELEMENTS", 2**18)
    data = pl.from_pandas(pd.DataFrame(X[:, 1:]).add_prefix("x").assign(y=y)).lazy()
    close(jm.quantreg("y ~ .", data).coef, swept, atol=1e-11)


@pytest.mark.parametrize("excess", [1e-5, 1e-7, 1.5e-9, 3e-11])
def test_a_plane_that_is_barely_better_still_wins(excess):
    X, y = np.ones((10, 1)), np.arange(10.0)
    fit = core.quantreg(X, y, 0.3 + excess)
    assert fit.converged
    assert check_loss(X, y, fit.coef, 0.3 + excess) < check_loss(X, y, np.array([2.0]), 0.3 + excess)
