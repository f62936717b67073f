"""Fit on a mesh and on one device, and compare. `test_devices` runs this in processes of its own.

Arguments: the coordinator's address, the count of processes, and this one's number.
"""

import re
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec
from support import ESTIMATORS, close, curved_mean, regression

import jaxmetrics as jm
from jaxmetrics import core
from jaxmetrics.estimators import shards

ROWS = 4000


def sharded(mesh, array):
    with jax.enable_x64(True):
        sharding = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)


def check_rows_stay_on_their_devices(mesh, X, y, weights):
    original, sizes = shards._on_shards, []

    def watched(*arguments):
        program = original.lower(*arguments).as_text()
        exchanges = re.findall(
            r"stablehlo\.all_(?:gather|reduce).*?\) -> (\(?tensor<[^\n]*)", program, re.DOTALL
        )
        shapes = [shape for line in exchanges for shape in re.findall(r"tensor<([\dx]*)x[fi]", line)]
        sizes.append(max(np.prod(list(map(int, shape.split("x")))) for shape in shapes))
        return original(*arguments)

    shards._on_shards = watched
    fits = [
        lambda X, y, w: core.ols(X, y, weights=w),
        lambda X, y, w: core.lasso(X, y, [0.1, 0.01], weights=w),
        lambda X, y, w: core.nls(curved_mean, np.zeros(4), X, y, weights=w, row_wise=True),
    ]
    for fit in fits:
        spread, single = fit(*(sharded(mesh, array) for array in (X, y, weights))), fit(X, y, weights)
        assert spread.converged.all()
        close(spread.coef, single.coef, 1e-10)
        close(spread.loss, single.loss, 1e-12)
    assert len(sizes) == len(fits)
    assert max(sizes) <= mesh.size * (X.shape[1] + 2) ** 2
    shards._on_shards = original
    with pytest.raises(ValueError, match=r"1 row\(s\) hold NaN"):
        core.ols(sharded(mesh, X), sharded(mesh, np.append(y[1:], np.nan)))


def check_batches_spread(mesh, X, y, more):
    frame = {"y": y[:300], "x": X[:300, 1], "g": np.arange(300) % 7}
    curves = np.outer(np.arange(1, 6), np.exp(-np.arange(9) / 4))
    calls = [
        lambda: jm.ols("y ~ x", frame, by="g", vcov="HC1").se,
        lambda: (
            core.nls(lambda b, x: b[0] * jnp.exp(b[1] * x), np.array([1, 0]), np.arange(9.0), curves).coef
        ),
    ]
    if more:
        calls += [
            lambda: core.quantreg(X[:61], y[:61], np.arange(1, 20) / 20).loss,
            lambda: jm.ridge("y ~ x", frame, 0.1).bootstrap(10).draws,
        ]
    for call in calls:
        with jax.set_mesh(mesh), jm.use_mesh(mesh):
            spread = call()
        close(spread, call(), 1e-9)


def check_explicit_axes_under_jit(mesh, X, y):
    X, y = X[:60].astype(np.float32), y[:60].astype(np.float32)
    for name in ("ols", "nls"):
        gradient = jax.jit(jax.grad(lambda X, y, name=name: ESTIMATORS[name](X, y).coef[1], 1))
        close(gradient(sharded(mesh, X), sharded(mesh, y)), gradient(X, y), 1e-3)


def main(address, count, process):
    jax.config.update("jax_num_cpu_devices", 4 // count)
    if count > 1:
        jax.distributed.initialize(address, count, process, coordinator_bind_address=address)
    mesh = jax.make_mesh((2, 2), ("hosts", "cores"))
    rng = np.random.default_rng(0)
    X, y = regression(rng, ROWS)
    weights = rng.random(ROWS) * (np.arange(ROWS) > 1200)  # one device has no row to use
    check_rows_stay_on_their_devices(mesh, X, y, weights)
    check_batches_spread(mesh, X, y, more=count == 1)
    if count == 1:
        check_explicit_axes_under_jit(mesh, X, y)
        options = {"lam": [0.1, 0.01], "l1_ratio": 0, "folds": 3}
        spread = core.cross_validate(sharded(mesh, X), sharded(mesh, y), **options)
        close(spread.mse, core.cross_validate(X, y, **options).mse)
    print("equal")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
