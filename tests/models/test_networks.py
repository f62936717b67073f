"""Training, and networks from formulas."""

import pickle

import equinox
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from flax import linen
from support import close, regression

import jaxmetrics as jm
from jaxmetrics import core
from jaxmetrics.runtime import progress

NOISE = 0.2


@pytest.fixture
def waves(rng):
    x, z = rng.uniform(-4, 4, (2, 800))
    frame = pd.DataFrame({"x": x, "z": z, "g": rng.choice(["a", "b"], 800)})
    truth = 2 * np.sin(x) + z / 2 + (frame.g == "b")
    return frame.assign(truth=truth, y=truth + NOISE * rng.normal(size=800))


def error(fit, frame):
    return np.sqrt(np.mean((fit.predict(frame) - frame.truth) ** 2))


def test_a_small_network_recovers_the_mean_and_its_marginal_effects(waves):
    fit = jm.neural_net("y ~ x + z + g", waves, seeds=3)
    assert fit.converged
    assert error(fit, waves) < NOISE / 3
    close(fit.slopes().estimate, [2 * np.cos(waves.x).mean(), 0.5, 1], 0, 0.04)
    close(fit.holdout_mse, np.mean(fit.resid[fit.held_out] ** 2))
    close(fit.loss, np.mean(fit.resid[~fit.held_out] ** 2))
    assert fit.held_out.sum() == 160
    assert fit.holdout_mse == fit.runs.holdout_mse.min() < fit.runs.holdout_mse.max()
    assert "gauss-newton" in str(fit.summary())
    assert "g[b - a]" in str(jm.table(fit, jm.ols("y ~ x + z", waves)))
    close(pickle.loads(pickle.dumps(fit)).predict(waves[:3]), fit.fitted[:3])
    assert fit.se.isna().all()
    for method in (
        lambda: fit.test("a0 = 0"),
        lambda: fit.predict(waves, "confidence"),
        lambda: fit.delta(len),
    ):
        with pytest.raises(ValueError, match="not identified"):
            method()


def test_units_and_held_out_outcomes_do_not_move_the_weights(waves):
    options = {"max_iterations": 5, "holdout": "late"}
    frame = waves.assign(late=waves.index >= 640)
    moved = frame.assign(x=1e9 * frame.x + 5e9, y=1e-6 * frame.y + frame.late * 1e-9)
    with pytest.warns(core.ConvergenceWarning, match="MAX_ITERATIONS"):
        fit, other = (jm.neural_net("y ~ x + z + g", data, **options) for data in (frame, moved))
    assert not fit.converged
    close(other.fitted * 1e6, fit.fitted, 0, 1e-6)


def test_a_column_that_never_varies_has_no_effect(waves):
    assert jm.neural_net("y ~ x + z + g", waves.assign(z=3)).slopes("z").estimate.item() == 0


def test_strong_weight_decay_leaves_the_linear_part(waves):
    fit = jm.neural_net("y ~ x + z + g", waves, weight_decay=10, holdout=0)
    close(fit.fitted, jm.ols("y ~ x + z + g", waves).fitted, 0, 0.02)


def test_a_large_network_takes_minibatches(waves):
    fit = jm.neural_net("y ~ x + z + g", waves, hidden=(32, 32), activation="gelu", batch_size=32)
    assert "adam" in str(fit.summary())
    assert error(fit, waves) < NOISE / 2


def test_flax_and_equinox_models_are_mean_functions(waves):
    flax_model = linen.Sequential([linen.Dense(12), jnp.tanh, linen.Dense(1)])
    fit = jm.neural_net(
        "y ~ x + z + g",
        waves,
        mean=flax_model.apply,
        start=lambda key: flax_model.init(key, jnp.ones((1, 3))),
    )
    assert error(fit, waves) < NOISE / 2
    model = equinox.nn.MLP(3, "scalar", 24, 1, jnp.tanh, key=jax.random.key(0))
    options = {"optimizer": optax.adamw(0.02), "batch_size": 32, "patience": 40}
    fit = jm.neural_net(
        "y ~ x + z + g", waves, mean=lambda model, Z: jax.vmap(model)(Z), start=model, **options
    )
    assert error(fit, waves) < NOISE
    assert fit.params(jnp.zeros(3)).shape == ()

    unit = equinox.nn.Sequential([equinox.nn.Linear(1, 1, key=jax.random.key(0)), equinox.nn.Lambda(jnp.exp)])
    data = {"x": waves.x, "y": 2 * np.exp(waves.x / 3)}
    close(
        jm.nls(lambda model, d: jax.vmap(model)(d.x[:, None]), data, unit, outcome="y").coef,
        [1 / 3, np.log(2)],
        1e-7,
    )


def test_training_a_linear_mean_gives_weighted_ridge_alone_and_under_jit(rng, x64, monkeypatch, capsys):
    (X, y), w, decay = regression(rng), rng.random(60), np.array([0, 0.1, 0.2, 0.3])
    expected = np.linalg.solve(X.T * w @ X / w.sum() + np.diag(decay), X.T * w @ y / w.sum())

    def fit(y):
        return core.train(lambda b, X: X @ b, [np.zeros(4)], X, y, weights=w, weight_decay=decay, holdout=0)

    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    for solution in (fit(y), jax.jit(fit)(y)):
        assert solution.converged
        close(solution.coef, expected, 1e-6)
    assert "step" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden": 0}, "hidden must be"),
        ({"activation": "step"}, "activation must be"),
        ({"holdout": 1}, "below 1"),
        ({"optimizer": "sgd"}, "optimizer must be"),
        ({"weight_decay": -1}, "zero or more"),
        ({"mean": len}, "needs start"),
    ],
)
def test_bad_options(waves, options, message):
    with pytest.raises(ValueError, match=message):
        jm.neural_net("y ~ x", waves, **options)
