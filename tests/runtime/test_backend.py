"""The choice between NumPy and JAX, the store of compiled code, and a caller's own `vmap`."""

import gc
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.extend.backend import get_backend
from support import close, every_estimator, regression

import jaxmetrics as jm
from jaxmetrics import core
from jaxmetrics.runtime import backend as dispatcher


@every_estimator
def test_the_backends_agree(fit, rng):
    X, y = regression(rng, 900)
    ys, results = y + rng.normal(size=(3, 900)), []
    for name in ("numpy", "jax"):
        with jm.use_backend(name):
            results.append(fit(X, ys))
    close(results[0].coef, results[1].coef, 1e-7, 1e-10)
    close(results[0].loss, results[1].loss, 1e-12)


def test_small_fits_compile_nothing_but_a_users_function(wage1, compilations):
    formula = "lwage ~ educ + exper + female"
    for model in (jm.ols, jm.quantreg, jm.lasso, jm.ridge, jm.huber, jm.poisson):
        str(model("wage ~ educ + exper + female", wage1))
        str(model("wage ~ educ + exper", wage1, by="female"))
    jm.quantreg(formula, wage1, [0.2, 0.7]).bootstrap(20)
    jm.double_selection(formula, wage1, "educ")
    assert not compilations
    str(jm.nls("lwage ~ a + g * (1 - exp(-k * exper))", wage1, {"k": 0.2, "a": 0, "g": 0.5}))
    assert len(compilations) == 1


def test_a_loop_or_a_large_batch_is_compiled_without_being_asked(rng, compilations):
    X, y = regression(rng, 3100, 5)
    taus, calls = np.linspace(0.1, 0.9, 50), 0
    while not compilations and calls < 100:
        calls += 1
        core.quantreg(X, y, taus)
    assert 5 < calls < 100
    compilations.clear()
    core.quantreg(X[:70], y[:70] + rng.normal(size=(3000, 70)), 0.5)
    assert compilations


def test_a_choice_of_backend_holds_until_its_block_ends():
    with jm.use_backend("numpy"):
        with jm.use_backend("jax"):
            assert not dispatcher.prefers_numpy("job", 0, 1)
        assert dispatcher.prefers_numpy("job", 9, 1)
        assert not jax.jit(lambda: dispatcher.prefers_numpy("job", 0, 1))()
    with pytest.raises(ValueError, match='"jax", "numpy" or "auto"'):
        jm.use_backend("gpu")


def test_compiled_code_that_is_no_longer_used_is_freed():
    double = dispatcher.jitted(lambda values: 2 * values)

    def live_after(sizes):
        for size in sizes:
            double(np.ones(size))
        gc.collect()
        return len(get_backend().live_executables())

    assert live_after(range(1, 80)) >= live_after(range(80, 160))


def test_a_callers_vmap_of_many_factorisations_does_not_hang():
    script = """
import jax, numpy as np
from jaxmetrics import core
X = np.random.default_rng(0).normal(size=(1000, 300, 20))
X[0, :, 1] = X[0, :, 0]
for fit in (core.ols, lambda X, y: core.ridge(X, y, 0.1)):
    compiled = jax.jit(jax.vmap(lambda X: fit(X, X.sum(1)).converged))
    assert all(compiled(X).all() for _ in range(4))
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)
