"""What must hold for every estimator: units, weights, batches."""

import jax
import numpy as np
import pytest
from support import ESTIMATORS, every_estimator, regression

from jaxmetrics import core


@every_estimator
def test_integer_weights_are_repeated_rows_and_zero_weights_deleted_ones(fit, rng):
    X, y = regression(rng)
    counts = np.resize([0, 1, 2, 1], 60)
    X[0, 1] = y[4] = np.nan
    weighted, repeated = fit(X, y, counts), fit(X.repeat(counts, 0), y.repeat(counts))
    np.testing.assert_allclose(weighted.coef, repeated.coef, atol=1e-10)
    np.testing.assert_allclose(weighted.loss, repeated.loss, rtol=1e-10)


@every_estimator
@pytest.mark.parametrize("batched", ["y", "weights", "both"])
def test_a_batch_equals_a_loop(fit, rng, batched):
    X, y = regression(rng)
    ys, ws = y + rng.normal(size=(37, 60)), rng.integers(1, 9, (37, 60))
    ys, ws = ys[0] if batched == "weights" else ys, ws[0] if batched == "y" else ws
    batch = fit(X, ys, ws)
    for k in (0, 17, 36):
        one = fit(X, np.broadcast_to(ys, (37, 60))[k], np.broadcast_to(ws, (37, 60))[k])
        for field in ("coef", "loss", "status", "dropped"):
            np.testing.assert_allclose(getattr(batch, field)[k], getattr(one, field), atol=1e-8, strict=True)


@every_estimator
@pytest.mark.parametrize("size", [1e-20, 1e20])
def test_the_unit_of_the_weights_does_not_matter(fit, rng, size):
    X, y = regression(rng)
    w = rng.random(60)
    np.testing.assert_allclose(fit(X, y, w * size).coef, fit(X, y, w).coef, atol=1e-10)


LINEAR = {
    "ols": lambda X, y, unit: core.ols(X, y),
    "quantreg": lambda X, y, unit: ESTIMATORS["quantreg"](X, y),
    "huber": lambda X, y, unit: core.huber(X, y),
    "expectile": lambda X, y, unit: core.expectile(X, y, 0.9),
    "ridge": lambda X, y, unit: core.ridge(X, y, 0.1),
    "lasso": lambda X, y, unit: core.lasso(X, y, 0.1 * unit),
    "nls": lambda X, y, unit: core.nls(lambda b, X: X @ b, np.zeros(4), X, y),
}


@pytest.mark.parametrize("fit", LINEAR.values(), ids=LINEAR)
@pytest.mark.parametrize("unit", [1e-40, 1e-9, 1e40])
def test_a_change_of_units_changes_only_units(fit, rng, unit):
    X, y = regression(rng, 600)
    sizes = np.array([1, 1e14, 1e-14, 1e-12])
    changed = fit(X * sizes, y * unit, unit)
    np.testing.assert_allclose(changed.coef * sizes / unit, fit(X, y, 1).coef, atol=1e-8)


@pytest.mark.parametrize("fit", LINEAR.values(), ids=LINEAR)
def test_float32_data_whose_squares_are_out_of_range_is_right_or_says_so(fit, rng):
    X, y = regression(rng)
    exact, compiled = fit(X, y, 1).coef, jax.jit(fit)
    for size, unit in [(1e-25, 1), (1e25, 1), (1, 1e-25), (1, 1e25), (1e14, 1e-9), (1e-9, 1e3)]:
        sizes = np.array([1, 1, 1, size])
        solution = jax.device_get(compiled(X * sizes, y * unit, float(unit)))
        assert not solution.converged.all() or np.allclose(solution.coef * sizes / unit, exact, atol=1e-3)
    assert solution.converged.all()


def test_batch_axes_lead_and_scalars_add_none(rng):
    X, y = regression(rng)
    for fit in (core.quantreg, core.ridge):
        for outcome, level, axes in [
            (y, 0.5, ()),
            (y, [0.5], (1,)),
            (y[None], 0.5, (1,)),
            ([y, y], [0.2, 0.5, 0.4], (2, 3)),
        ]:
            solution = fit(X, outcome, level)
            assert {leaf.shape for leaf in jax.tree.leaves(solution)} == {axes, (*axes, 4)}
