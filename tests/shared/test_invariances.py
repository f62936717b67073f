"""Four properties of every estimator, on generated data: units, weights, batches and derivatives."""

import functools

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ESTIMATORS, close, regression

import jaxmetrics as jm

# One shape, so that each estimator compiles once.
ROWS = 40
seeds = st.integers(0, 2**32 - 1)
units = st.integers(-12, 12).map(lambda power: 10.0**power)
counts = st.lists(st.integers(0, 2), min_size=ROWS // 2, max_size=ROWS // 2).map(
    lambda some: np.append(some, np.ones(ROWS // 2, int))
)
FORMULA = "y ~ a + b + c"


def curve(data, unit=1, **options):
    start = {"k": unit, "s": unit, "t": 0}
    return jm.nls("y ~ k + s * a + t * (b + c^2)", data, start, **options)


# Each takes the data and the outcome's unit.
MODELS = {
    "ols": lambda data, unit=1, **options: jm.ols(FORMULA, data, vcov="HC1", **options),
    "nls": curve,
    "ridge": lambda data, unit=1, **options: jm.ridge(FORMULA, data, 0.1, **options),
    "lasso": lambda data, unit=1, **options: jm.lasso(FORMULA, data, 0.05 * unit, **options),
    "quantreg": lambda data, unit=1, **options: jm.quantreg(FORMULA, data, 0.37, **options),
    "huber": lambda data, unit=1, **options: jm.huber(FORMULA, data, **options),
    "expectile": lambda data, unit=1, **options: jm.expectile(FORMULA, data, 0.8, **options),
}
STRUCTURES = {
    "gls": lambda data, unit=1: jm.gls(FORMULA, data, "v"),
    "heteroskedastic": lambda data, unit=1: jm.fgls(FORMULA, data, jm.Heteroskedastic("~ a")),
    "ar": lambda data, unit=1: jm.fgls(FORMULA, data, jm.AR(1)),
    "random effects": lambda data, unit=1: jm.fgls(FORMULA, data, jm.RandomEffects("firm")),
    "double selection": lambda data, unit=1: jm.double_selection(FORMULA, data, "a"),
}
every_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def arrays(seed, rows=ROWS):
    rng = np.random.default_rng(seed)
    X, y = regression(rng, rows)
    X[:, 3] = np.exp(X[:, 3] / 2)
    return X, y + rng.standard_t(3, rows) / 4


def frame(seed):
    X, y = arrays(seed)
    return pd.DataFrame(X[:, 1:], columns=list("abc")).assign(y=y, v=X[:, 3], firm=np.arange(ROWS) % 10)


@pytest.mark.parametrize("model", (MODELS | STRUCTURES).values(), ids=MODELS | STRUCTURES)
@given(seeds, units, units)
def test_a_change_of_units_changes_nothing_but_units(model, seed, outcome_unit, regressor_unit):
    data = frame(seed)
    plain = model(data)
    changed = model(data.assign(y=data.y * outcome_unit, a=data.a * regressor_unit), outcome_unit)
    factors = outcome_unit / np.where(plain.coef.index.isin(["a", "s"]), regressor_unit, 1)
    close(changed.coef / factors, plain.coef, 1e-6, 1e-8)
    close(changed.se / factors, plain.se, 1e-6)
    close(changed.fitted / outcome_unit, plain.fitted, 1e-6, 1e-7)


@every_model
@given(seeds, counts)
def test_whole_weights_are_repeated_rows_and_zero_weights_deleted_ones(model, seed, weights):
    data = frame(seed).assign(w=weights)
    data.loc[data.w == 0, "b"] = np.nan
    repeated, counted = model(data.loc[data.index.repeat(weights)]), model(data, freq_weights="w")
    close(model(data, weights="w").coef, repeated.coef, 1e-7, 1e-9)
    close(
        [*counted.coef, *counted.se, counted.nobs], [*repeated.coef, *repeated.se, repeated.nobs], 1e-6, 1e-9
    )
    assert repr(model(data, weights="w").tidy()) == repr(model(data[data.w > 0], weights="w").tidy())


@every_model
@given(seeds, st.permutations(range(ROWS)))
def test_a_fit_by_group_equals_a_loop(model, seed, order):
    data = frame(seed).assign(g=np.array(order) < 17)
    batch = model(data, by="g")
    for label, rows in data.groupby("g"):
        close([batch.coef.loc[label], batch.se.loc[label]], [model(rows).coef, model(rows).se], 1e-6, 1e-8)


@pytest.mark.parametrize("name", ESTIMATORS)
@given(seeds, counts)
def test_on_arrays_a_batch_of_weights_equals_a_loop_over_repeated_rows(name, seed, weights):
    X, y = arrays(seed)
    batch = np.array([weights, weights[::-1]])
    for coef, own in zip(ESTIMATORS[name](X, y, batch).coef, batch, strict=True):
        spare = (0, 60 - own.sum())  # rows of weight zero keep the shape
        rows = np.pad(np.arange(ROWS).repeat(own), spare)
        close(coef, ESTIMATORS[name](X[rows], y[rows], np.pad(np.ones(own.sum()), spare)).coef, 1e-6, 1e-8)


@functools.cache
def with_derivative(name):
    return jax.jit(lambda point, move: jax.jvp(lambda *data: ESTIMATORS[name](*data).coef, point, move))


@pytest.mark.parametrize("name", ESTIMATORS)
@given(seeds)
def test_a_derivative_equals_a_finite_difference(name, seed):
    rng, step = np.random.default_rng([seed, 1]), 1e-6
    point = (*arrays(seed), rng.uniform(0.5, 2, ROWS))
    move = tuple(rng.normal(size=array.shape) for array in point)
    with jax.enable_x64(True):
        shifted = (
            tuple(a + side * step * b for a, b in zip(point, move, strict=True)) for side in (1, -1, 0)
        )
        (up, _), (down, _), (_, derivative) = (with_derivative(name)(at, move) for at in shifted)
        close(derivative, (up - down) / (2 * step), 1e-3, 1e-4)
