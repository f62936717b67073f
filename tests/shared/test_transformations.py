"""Every estimator under `jit`, `vmap`, `grad`, `jacfwd` and their compositions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import every_estimator, regression

from jaxmetrics import core

pytestmark = pytest.mark.usefixtures("x64")


def outputs(solution):
    parts = [solution.coef, solution.loss, 0.0 if solution.intercept is None else solution.intercept]
    return jnp.concatenate([jnp.ravel(part) for part in parts])


def central_difference(function, data, direction, step=1e-5):
    up, down = (function(*(a + h * d for a, d in zip(data, direction, strict=True))) for h in (step, -step))
    return (up - down) / (2 * step)


@pytest.fixture
def data(rng):
    return (*regression(rng), rng.uniform(0.5, 2, 60))


@every_estimator
def test_first_derivatives_in_x_y_and_weights_match_finite_differences(fit, data, rng):
    def result(*data):
        return outputs(fit(*data))

    forward, backward = (jax.jit(jacobian(result, (0, 1, 2)))(*data) for jacobian in (jax.jacfwd, jax.jacrev))
    for k, array in enumerate(data):
        direction = [rng.normal(size=array.shape) if j == k else 0 for j in range(3)]
        slope = np.tensordot(forward[k], direction[k], array.ndim)
        np.testing.assert_allclose(slope, central_difference(result, data, direction), rtol=1e-5, atol=1e-6)
        np.testing.assert_allclose(backward[k], forward[k], rtol=1e-9, atol=1e-11)


@every_estimator
def test_second_derivatives_match_finite_differences(fit, data, rng):
    direction = [rng.normal(size=array.shape) / 10 for array in data]

    @jax.jit
    @jax.grad
    def slope(step):
        return jnp.sum(outputs(fit(*(a + step * d for a, d in zip(data, direction, strict=True)))) ** 2)

    np.testing.assert_allclose(jax.jacfwd(slope)(0.0), central_difference(slope, [0.0], [1.0]), rtol=1e-5)


@every_estimator
def test_a_bad_fit_spoils_neither_the_values_nor_the_gradients_of_its_batch(fit, data):
    X, y, w = data
    ys, ws = np.tile(y, (4, 1)), np.tile(w, (4, 1))
    ys[1, 5], ws[2, 7], ws[3] = np.nan, -1, 0

    def first(X, batched):
        solution = batched(X, ys, ws)
        return jnp.sum(solution.coef[0] ** 2), solution

    expected = jax.grad(lambda X: jnp.sum(fit(X, y, w).coef ** 2))(X)
    for batched in (fit, jax.vmap(fit, (None, 0, 0))):
        gradient, solution = jax.grad(first, has_aux=True)(X, batched)
        assert solution.converged[0].all()
        assert (solution.status[1:] == core.Status.INVALID_INPUT).all()
        assert np.isnan(solution.coef[1:]).all()
        np.testing.assert_allclose(gradient, expected, rtol=1e-7, atol=1e-10)


@every_estimator
def test_vmap_of_grad_over_designs_with_unused_nan_rows(fit, rng):
    Xs, ys = (np.stack(arrays) for arrays in zip(*(regression(rng) for _ in range(3)), strict=True))
    w = np.where(np.arange(60) < 2, 0, rng.uniform(0.5, 2, 60))
    Xs[:, 0, 2], ys[:, 1] = np.nan, np.inf

    def total(X, y, w):
        return outputs(fit(X, y, w)).sum()

    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(total, (0, 1, 2)), (0, 0, None)))(Xs, ys, w)
    assert all(np.isfinite(gradient).all() for gradient in gradients)
    for X, y, value, slope in zip(Xs, ys, values, gradients[1], strict=True):
        kept, direction = (X[2:], y[2:], w[2:]), rng.normal(size=58)
        np.testing.assert_allclose(value, total(*kept), rtol=1e-8)
        np.testing.assert_allclose(
            slope[2:] @ direction, central_difference(total, kept, [0, direction, 0]), atol=1e-5
        )


@every_estimator
def test_float32_stays_float32_under_jit_whatever_the_setting(fit, data):
    single, exact = [array.astype(np.float32) for array in data], fit(*data)
    for enabled in (True, False):
        with jax.enable_x64(enabled):
            solution = jax.jit(fit)(*single)
        assert solution.coef.dtype == solution.loss.dtype == np.float32
        assert solution.converged.all()
        np.testing.assert_allclose(solution.coef, exact.coef, atol=2e-4)


def test_concrete_arguments_inside_jit(data):
    X, y, _ = data
    np.testing.assert_allclose(jax.jit(lambda: core.ols(X, y).coef)(), np.linalg.lstsq(X, y)[0])


def test_a_bad_tau_or_lam_fails_alone(data):
    X, y, _ = data
    values = np.array([0.3, np.nan, -1, 0.6])
    for fit in (core.quantreg, core.lasso, core.ridge):
        solution = jax.jit(fit)(X, y, values)
        assert list(solution.status) == [0, core.Status.INVALID_INPUT, core.Status.INVALID_INPUT, 0]
        np.testing.assert_allclose(solution.coef[::3], fit(X, y, values[::3]).coef, atol=1e-12)


def test_a_dropped_column_has_no_derivative_and_leaves_the_others_theirs(data):
    X, y, _ = data
    doubled = np.column_stack([X, X[:, 1]])
    for fit in (core.ols, lambda X, y: core.quantreg(X, y, 0.31)):
        full, reduced = (
            jax.jacfwd(lambda X, y, fit=fit: fit(X, y).coef, 1)(design, y) for design in (doubled, X)
        )
        np.testing.assert_allclose(full, np.vstack([reduced, np.zeros(60)]), atol=1e-10)


@every_estimator
def test_memory_does_not_grow_with_the_batch_beyond_input_and_result(fit):
    n, p = 2048, 4

    def scratch_bytes(batch):
        shapes = [jax.ShapeDtypeStruct(shape, float) for shape in ((n, p), (n,), (batch, n))]
        gradient = jax.jit(jax.grad(lambda X, y, w: fit(X, y, w).coef.sum(), 1))
        return gradient.lower(*shapes).compile().memory_analysis().temp_size_in_bytes

    # One cleaned copy of the weights is allowed; anything of the size of X per fit is not.
    assert scratch_bytes(1200) - scratch_bytes(600) <= 1.5 * 600 * n * 8
