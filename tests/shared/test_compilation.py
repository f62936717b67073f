"""What compiles, what is imported, and what lowers for a GPU."""

import ast
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from support import every_estimator, regression

import jaxmetrics
from jaxmetrics import core, inference, losses
from jaxmetrics.estimators.smooth.logit import Logit
from jaxmetrics.estimators.smooth.poisson import Poisson

pytestmark = pytest.mark.jax_only


def test_new_values_and_a_new_lambda_do_not_recompile(rng, compilations):
    def fit_all():
        (X, y), w, levels = regression(rng, 50, 3), rng.random(50), rng.random(2)
        core.ols(X, y, weights=w)
        core.quantreg(X, y, levels, weights=w)
        core.ridge(X, y, levels, weights=w)
        core.elastic_net(X, y, levels, rng.random(), weights=w)
        core.nls(lambda b, X: jax.nn.softplus(X @ b), rng.random(3), X, np.exp(y), weights=w)

    fit_all()
    assert compilations
    compilations.clear()
    fit_all()
    assert not compilations


def test_least_squares_and_losses_on_the_host_compile_nothing(rng, compilations):
    X, y = regression(rng, 83, 3)
    core.ols(np.column_stack([X, X[:, 1]]), y)
    core.fgls(X, y, core.AR(1))
    inference.covariance(X, y, "HC3")
    losses.check(np.ones(3), X, y, 0.3, rng.random(83))
    losses.penalized(np.ones(3), X, y, 0.1, 0.5)
    assert not compilations


def test_one_compilation_serves_any_number_of_quantiles_and_a_batch_of_long_sweeps(rng, compilations):
    X, y = regression(rng, 9000, 7)
    core.quantreg(X, y, 0.5)
    assert len(compilations) == 1
    taus, weights = np.linspace(0.1, 0.9, 41), rng.random((3, 9000))
    batch = core.quantreg(X, y, taus, weights=weights)
    np.testing.assert_allclose(batch.coef[2, 7], core.quantreg(X, y, taus[7], weights=weights[2]).coef)
    assert len(compilations) == 1


def test_two_hundred_sample_sizes_compile_a_handful_of_times(rng, compilations):
    X, y = regression(rng, 1400, 2)
    for n in range(400, 1400, 5):
        core.ols(X[:n], y[:n])
        core.ridge(X[:n], y[:n], 0.1)
    assert 1 <= max(map(compilations.count, compilations)) <= 4


@every_estimator
def test_the_accelerator_chunking_gives_the_same_fit_and_lowers_for_cuda(fit, rng, x64, monkeypatch):
    X, y = regression(rng, 700)
    ys = y + rng.normal(size=(3, 700))
    expected = fit(X, ys).coef
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    np.testing.assert_allclose(fit(X, ys).coef, expected, atol=1e-9)
    gradient = jax.jit(jax.grad(lambda X, y: fit(X, y).coef.sum()))
    assert "callback" not in jax.export.export(gradient, platforms=["cuda"])(X, ys).mlir_module()


def test_importing_changes_no_setting_and_loads_no_frames_or_plots():
    script = (
        "import sys, jax; before = dict(jax.config.values); import jaxmetrics.core, jaxmetrics.losses;"
        "print(before == jax.config.values, {'pandas', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "True set()"


def test_imports_point_to_earlier_layers_and_never_to_jax_internals():
    layers = [
        "runtime",
        "losses",
        "solvers",
        "estimators",
        "inference",
        "core",
        "data",
        "report",
        "models",
        "upgrading",
        "sklearn",
        "__init__",
    ]
    root = Path(jaxmetrics.__file__).parent
    for path in root.rglob("*.py"):
        own = layers.index(path.relative_to(root).with_suffix("").parts[0])
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                assert not node.module.startswith("jax._src"), path
                if node.module.startswith("jaxmetrics."):
                    assert layers.index(node.module.split(".")[1]) <= own, f"{path} imports {node.module}"


def test_two_classes_with_like_fields_cannot_share_compiled_code():
    class First(jaxmetrics.ErrorStructure):
        rho: float

    class Second(jaxmetrics.ErrorStructure):
        rho: float

    assert jax.tree.structure(First(0.5)) != jax.tree.structure(Second(0.5))
    assert jax.tree.structure(Poisson()) != jax.tree.structure(Logit())
