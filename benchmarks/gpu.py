"""Run the tests on the GPU, time the GPU rows there and on the same machine's CPU, and profile each.

Times are warm and in float64, with the data already on the device.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks import datasets
from benchmarks.measure import best_time, in_own_process, print_cells


def _quantiles(rng, scale):
    data = datasets.linear(rng, 1_000_000 // scale, 20)
    return lambda core, X, y: core.quantreg(X, y, datasets.PERCENTILES), (data["X"], data["y"])


def _peaks(rng, scale):
    import jax.numpy as jnp

    data = datasets.peaks(rng, 1_000_000 // scale, 100)
    return (
        lambda core, x, y: core.nls(lambda b, x: datasets.peak(b, x, jnp), data["start"], x, y),
        (data["x"], data["y"]),
    )


def _validation(rng, scale):
    data = datasets.sparse(rng, 100_000 // scale, max(2000 // scale, 20))
    return lambda core, X, y: core.cross_validate(X, y, data["lam"]).path, (data["X"], data["y"])


def _draws(rng, scale):
    data, draws = datasets.linear(rng, 10_000, 10), max(1000 // scale, 3)
    weights = rng.multinomial(10_000, np.full(10_000, 1e-4), draws) * 1.0
    return (
        lambda core, X, y, weights: core.quantreg(X, y, datasets.PERCENTILES, weights=weights),
        (data["X"], data["y"], weights),
    )


ROWS = {
    "99 quantiles, n=1,000,000, p=20": (_quantiles, 0.5),
    "1,000,000 Gaussian peaks": (_peaks, 0.25),
    "LASSO, 100 lambdas, 10-fold CV, n=100,000, p=2,000": (_validation, 0.5),
    "99 quantiles x 1,000 draws, n=10,000, p=10": (_draws, 3),
}


def _time(title, platform, scale, profile):
    os.environ["JAX_PLATFORMS"] = platform
    import jax

    from jaxmetrics import core

    jax.config.update("jax_enable_x64", True)
    function, arrays = ROWS[title][0](np.random.default_rng(0), scale)
    arrays = jax.device_put(arrays)
    solution, first, warm = best_time(lambda: jax.block_until_ready(function(core, *arrays)), 2)
    if profile:
        with jax.profiler.trace(profile):
            jax.block_until_ready(function(core, *arrays))
    return np.where(solution.converged, solution.loss, np.nan), first, warm


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--platform", default="cuda", help="as in JAX_PLATFORMS")
    parser.add_argument("--shrink", type=int, default=1, help="divide the sizes by this, for a trial")
    parser.add_argument("--skip-tests", action="store_true")
    parser.add_argument("--profiles", type=Path, default=Path("profiles"), help="a folder for XProf's traces")
    args, passed = parser.parse_args(), True
    if not args.skip_tests:
        # Several processes share the device, so none may reserve most of its memory.
        settings = {"JAX_PLATFORMS": args.platform, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        tests = subprocess.run([sys.executable, "-m", "pytest", "-q", "-n", "4"], env=os.environ | settings)
        passed = tests.returncode == 0
    print_cells(
        ["work", f"{args.platform} (s)", "target (s)", "first call (s)", "CPU (s)", "losses within"], True
    )
    for k, (title, (_, target)) in enumerate(ROWS.items()):
        losses, first, warm = in_own_process(_time, title, args.platform, args.shrink, args.profiles / str(k))
        expected, _, on_cpu = in_own_process(_time, title, "cpu", args.shrink, None)
        difference = np.abs(losses / expected - 1).max()
        print_cells(
            [title, f"{warm:.3f}", f"{target:g}", f"{first:.1f}", f"{on_cpu:.3f}", f"{difference:.0e}"]
        )
        passed &= difference <= 1e-8
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
