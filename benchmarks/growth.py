"""How the warm time and the memory grow when the rows, the columns or the batch grow tenfold."""

import argparse

import numpy as np

from benchmarks import contenders, datasets
from benchmarks.measure import best_time, in_own_process, peak_megabytes, print_cells
from jaxmetrics import use_backend


def _quantiles(rng, n=50_000, p=10, batch=19):
    return datasets.linear(rng, n, p, tau=np.arange(1, batch + 1) / (batch + 1))


def _path(rng, n=20_000, p=100, batch=50):
    data = datasets.sparse(rng, n, p)
    return data | {"lam": np.geomspace(*data["lam"][[0, -1]], batch)}


def _draws(rng, n=10_000, p=10, batch=200):
    return datasets.linear(rng, n, p, draws=batch)


def _groups(rng, n=100, p=5, batch=1000):
    return datasets.grouped(rng, batch, n, p)


def _peaks(rng, n=100, batch=5000):
    return datasets.peaks(rng, batch, n)


JOBS = {
    "quantreg": _quantiles,
    "lasso": _path,
    "ols_bootstrap": _draws,
    "ols_by_group": _groups,
    "nls": _peaks,
}


def _measure(name, changes):
    use_backend("jax")  # where a loop of calls ends up
    data = JOBS[name](np.random.default_rng(5), **changes)
    seconds = best_time(getattr(contenders, name)(**data), 2)[2]
    return seconds, peak_megabytes(), sum(array.nbytes for array in data.values()) / 2**20


def main():
    argparse.ArgumentParser(prog="python -m benchmarks.growth", description=__doc__).parse_args()
    print_cells(["job", "size", "seconds", "times as long", "peak MB", "data MB"], heading=True)
    for name, make in JOBS.items():
        usual = dict(zip(make.__code__.co_varnames[1:], make.__defaults__, strict=False))
        base = None
        for changes in [{}, *({key: 10 * value} for key, value in usual.items())]:
            seconds, peak, size = in_own_process(_measure, name, changes)
            base, shape = base or seconds, ", ".join(f"{k}={v:,}" for k, v in (changes or usual).items())
            print_cells(
                [name, shape, f"{seconds:.3f}", f"{seconds / base:.1f}", f"{peak:.0f}", f"{size:.0f}"]
            )


if __name__ == "__main__":
    main()
