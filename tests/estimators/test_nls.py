import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import least_squares

from jaxmetrics import core

X = np.linspace(0, 4, 41)


def decay(b, x, xp=jnp):
    return b[0] * xp.exp(-b[1] * x) + b[2]


@pytest.fixture
def y(rng):
    return decay([3, 1.2, 0.5], X, np) + rng.normal(size=len(X)) / 10


def scipy_fit(residuals, start, **options):
    return least_squares(residuals, start, jac="3-point", xtol=1e-15, ftol=1e-15, gtol=1e-15, **options).x


def test_pytrees_weights_and_integer_starts_match_scipy(rng, y):
    w = rng.random(len(X))
    start = {"curve": (1, 1), "floor": np.array([0])}
    fit = core.nls(lambda b, x: decay([*b["curve"], b["floor"][0]], x["t"]), start, {"t": X}, y, weights=w)
    expected = scipy_fit(lambda b: np.sqrt(w) * (decay(b, X, np) - y), [1, 1, 0])
    assert jax.tree.structure(fit.coef) == jax.tree.structure(start)
    np.testing.assert_allclose([*fit.coef["curve"], *fit.coef["floor"]], expected, rtol=1e-7)


@pytest.mark.parametrize("kind", [np.array, list, tuple])
def test_bounds_match_scipy(y, kind):
    bounds = ([-np.inf, 0, 0.6], [2.5, 5, np.inf])
    fit = core.nls(decay, kind([1.0, 9.0, 0.0]), X, y, bounds=bounds)
    np.testing.assert_allclose(
        fit.coef, scipy_fit(lambda b: decay(b, X, np) - y, [1, 1, 1], bounds=bounds), rtol=1e-7
    )
    assert (fit.coef[0], fit.coef[2]) == (2.5, 0.6)


def test_equal_bounds_fix_a_parameter_and_pass_it_a_derivative(y, x64):
    @jax.jit
    def fit(floor):
        start, bounds = {"a": 1, "k": 1, "c": 0}, ({"c": floor}, {"c": floor})
        coef = core.nls(lambda b, x: decay([b["a"], b["k"], b["c"]], x), start, X, y, bounds=bounds).coef
        return jnp.array([coef["a"], coef["k"], coef["c"]])

    np.testing.assert_allclose(
        fit(0.3), [*scipy_fit(lambda b: decay([*b, 0.3], X, np) - y, [1, 1]), 0.3], rtol=1e-7
    )
    np.testing.assert_allclose(jax.jacfwd(fit)(0.3), (fit(0.3001) - fit(0.2999)) / 2e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("mean", "start", "truth"),
    [
        (lambda b, x: b[0] * x ** b[1], [1, 1], [2, 0.5]),
        (lambda b, x: (x / b[0]) ** b[1], [1, 1], [2, 0.5]),
        (lambda b, x: jnp.log(b[0] + x) * b[1], [30, 1], [0.01, 2]),
        (lambda b, x: b[0] * jnp.exp(b[1] * 1e9 * x), [3e5, 1e-10], [1e6, -1e-9]),
        (lambda b, x: b[0] * jnp.exp(-b[1] * x), [0, 0], [2, 1]),
    ],
    ids=["power at zero", "scaled power at zero", "trial steps give NaN", "unequal sizes", "a flat start"],
)
def test_perfect_fits_of_awkward_means(mean, start, truth, x64):
    fit = core.nls(mean, np.array(start), X, mean(np.array(truth), X))
    assert fit.converged
    np.testing.assert_allclose(fit.coef, truth, rtol=1e-10)


def test_a_power_of_zero_leaves_the_derivative_finite(rng, x64):
    def exponent(y):
        return core.nls(lambda b, x: b[0] * x ** b[1], np.ones(2), X, y).coef[1]

    y, direction = 2 * np.sqrt(X) + rng.normal(size=len(X)) / 10, rng.normal(size=len(X))
    difference = (exponent(y + 1e-4 * direction) - exponent(y - 1e-4 * direction)) / 2e-4
    np.testing.assert_allclose(jax.grad(exponent)(y) @ direction, difference, rtol=1e-5)


def test_a_mean_with_a_while_loop():
    def power(b, x):
        return jax.lax.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] * b), (0, x))[1]

    assert core.nls(power, 1.0, X, 8 * X).coef == pytest.approx(2)


def test_a_small_network_has_more_parameters_than_the_inline_solver_takes(rng, x64):
    def network(b, x):
        return jnp.tanh(x @ b["in"]) @ b["out"]

    x, truth = rng.normal(size=(200, 3)), {"in": rng.normal(size=(3, 3)), "out": np.array([2.0, -1.0, 1.5])}
    start = jax.tree.map(lambda leaf: leaf + rng.normal(size=leaf.shape) / 5, truth)
    np.testing.assert_allclose(
        core.nls(network, start, x, network(truth, x)).coef["in"], truth["in"], rtol=1e-8
    )


@pytest.mark.parametrize(
    ("mean", "marked"),
    [
        (lambda b, x: b[0] * b[1] * x + b[2], [True, True, False]),
        (lambda b, x: b[0] + b[1] * (x > b[2]), [False, False, True]),
    ],
    ids=["product", "indicator"],
)
def test_parameters_that_the_data_cannot_determine_are_marked(y, mean, marked):
    with pytest.warns(core.ConvergenceWarning, match="1 NOT_IDENTIFIED"):
        fit = core.nls(mean, np.ones(3), X, y)
    assert not fit.converged
    assert list(fit.dropped) == marked


def test_a_fit_with_no_finite_optimum_stops_early_and_says_so():
    with pytest.warns(core.ConvergenceWarning):
        fit = core.nls(decay, np.ones(3), X, 5 - X + np.resize([0.1, -0.1], len(X)) - X**2 / 50)
    assert fit.iterations < 3000


def test_running_out_of_iterations_is_reported(y):
    with pytest.warns(
        core.ConvergenceWarning, match=r"1 of 1 fits did not converge \(1 MAX_ITERATIONS\)"
    ) as caught:
        core.nls(decay, np.ones(3), X, y, max_iterations=1)
    assert [warning.filename for warning in caught] == [__file__]


def test_a_start_where_the_mean_is_nan(y, x64):
    def fit(start, x):
        return core.nls(lambda b, x: -jnp.log(b + x) + 2, start, x, y)

    with pytest.raises(ValueError, match="NaN or infinite at start"):
        fit(-1.0, X)
    batch, starts = jax.vmap(fit, (0, None)), np.array([1.0, -1.0])
    assert list(batch(starts, X).status) == [core.Status.CONVERGED, core.Status.INVALID_START]
    shared = jax.grad(lambda x: batch(starts, x).coef[0])(X)
    np.testing.assert_allclose(shared, jax.grad(lambda x: fit(1.0, x).coef)(X), rtol=1e-9)


@pytest.mark.parametrize("exp", [np.exp, math.exp])
def test_a_mean_written_without_jax(y, exp):
    with pytest.raises(TypeError, match=r"jax\.numpy"):
        core.nls(lambda b, x: exp(b) * x, 1.0, X, y)


def test_a_mean_sees_the_current_value_of_what_it_closes_over():
    scale, column = 1.0, X.copy()

    def mean(b, _):
        return b * scale * jax.nn.relu(column)

    assert core.nls(mean, 0.0, None, 8 * X).coef == pytest.approx(8)
    scale = 2.0
    assert core.nls(mean, 0.0, None, 8 * X).coef == pytest.approx(4)
    column = 4 * X
    assert core.nls(mean, 0.0, None, 8 * X).coef == pytest.approx(1)


def test_the_derivative_reaches_what_the_mean_closes_over(x64):
    slope = jax.grad(lambda scale: core.nls(lambda b, x: b * scale * x, 0.0, X, 8 * X).coef)(2.0)
    assert slope == pytest.approx(-2, rel=1e-10)


def test_whole_numbers_in_x_neither_overflow_nor_stop_being_indices():
    big, group = np.arange(50_000, 50_006, dtype=np.int32), np.array([0, 1, 1, 0, 1, 0])
    assert core.nls(lambda b, x: b * x**5, 1, big, 2 * big.astype(float) ** 5).coef == pytest.approx(2)
    fit = core.nls(
        lambda b, x: b[x[0]] * x[1] ** 2, np.ones(2), (group, big), (2 + group) * big.astype(float) ** 2
    )
    np.testing.assert_allclose(fit.coef, [2, 3])


def test_many_curves_equal_scipy_one_by_one(rng):
    curves = decay(rng.uniform(0.5, 2, (3, 301, 1)), X, np) + rng.normal(size=(301, len(X))) / 20
    fit = core.nls(decay, np.ones(3), X, curves)
    assert fit.converged.all()
    for k in (0, 150, 300):
        np.testing.assert_allclose(
            fit.coef[k], scipy_fit(lambda b, k=k: decay(b, X, np) - curves[k], [1, 1, 1]), rtol=1e-6
        )


def test_many_starts_keep_the_best_for_each_outcome_and_pass_a_derivative(x64):
    def wave(b, x):
        return jnp.sin(b["w"] * x) + jnp.log(b["w"]) * 0

    starts, ys = {"w": np.array([-1, 0.3, 2.1, 2.9, 3.1, 9])}, np.sin(np.array([[3], [2]]) * X)
    fit = core.nls_multistart(wave, starts, X, ys)
    np.testing.assert_allclose(fit.coef["w"], [3, 2])
    assert fit.each.status[:, 0].tolist() == [core.Status.INVALID_START] * 2
    assert (
        fit.reached.tolist() == (np.abs(fit.each.coef["w"] - fit.coef["w"][:, None]) < 1e-6).sum(1).tolist()
    )
    slope = jax.jit(jax.grad(lambda w: core.nls_multistart(wave, starts, X, jnp.sin(w * X)).coef["w"]))(3.0)
    assert slope == pytest.approx(1)
    with pytest.raises(ValueError, match="same leading axis"):
        core.nls_multistart(decay, [np.ones(2), np.ones(3), 1], X, ys)


def test_a_product_of_parameters_is_never_identified_whatever_the_rounding(rng):
    x = rng.integers(20, size=640)
    with pytest.warns(core.ConvergenceWarning):
        fit = core.nls_multistart(
            lambda b, x: b[0] + b[1] * b[2] * x, rng.normal(size=(64, 3)), x, x + rng.normal(size=640)
        )
    assert fit.each.dropped[:, 1:].all()
    assert not fit.each.converged.any()


def test_large_data_in_blocks_gives_the_same_fit(rng):
    x = rng.uniform(0, 4, 133_000)
    y, w = decay([3, 1.2, 0.5], x, np) + rng.normal(size=133_000), rng.random(133_000)
    fit = core.nls(decay, np.ones(3), x, y, weights=w, row_wise=True)
    expected = scipy_fit(lambda b: np.sqrt(w) * (decay(b, x, np) - y), [1, 1, 1])
    np.testing.assert_allclose(fit.coef, expected, rtol=1e-6)
