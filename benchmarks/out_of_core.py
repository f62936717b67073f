"""Fit a Parquet file that is larger than the memory used, and print each fit's time and peak memory."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.measure import in_own_process, peak_megabytes, print_cells

LIMIT_MEGABYTES = 1500
_ROW_GROUP = 2**20
_SLOPES = np.arange(1, 9) / 4
_FORMULA = "y ~ " + " + ".join(f"x{k}" for k in range(len(_SLOPES)))
FITS = {
    "OLS": ("ols", {}),
    "OLS, HC3": ("ols", {"vcov": "HC3"}),
    "OLS, 100,000 clusters": ("ols", {"cluster": "firm"}),
    "ridge": ("ridge", {"lam": 1e-6}),
    "LASSO, 10-fold CV": ("lasso", {}),
    "median with nid errors": ("quantreg", {}),
}


def _write(path, rows):
    """Ten columns: the outcome, eight regressors and a cluster."""
    import pyarrow as pa
    from pyarrow import parquet

    rng, writer = np.random.default_rng(0), None
    for first in range(0, rows, _ROW_GROUP):
        X = rng.standard_normal((len(_SLOPES), min(_ROW_GROUP, rows - first)))
        y = _SLOPES @ X + np.exp(X[0] / 4) * rng.standard_t(5, X.shape[1])
        table = pa.table(
            {"y": y, "firm": rng.integers(100_000, size=len(y))} | {f"x{k}": x for k, x in enumerate(X)}
        )
        writer = writer or parquet.ParquetWriter(path, table.schema, use_dictionary=["firm"])
        writer.write_table(table)
    writer.close()


def _fit(path, reader, estimator, options):
    import jaxmetrics as jm

    if reader == "Polars":
        from polars import scan_parquet as read
    else:
        from pyarrow.dataset import dataset as read
    began = time.perf_counter()
    fit = getattr(jm, estimator)(_FORMULA, read(path), progress=False, **options)
    miss = np.abs(fit.coef.to_numpy()[1:] - _SLOPES).max() if fit.converged else np.inf
    return time.perf_counter() - began, peak_megabytes(), miss


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.out_of_core", description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000_000)
    parser.add_argument("--readers", nargs="+", choices=["Arrow", "Polars"], default=["Arrow", "Polars"])
    args, passed = parser.parse_args(), True
    with tempfile.TemporaryDirectory() as folder:
        in_own_process(_write, path := Path(folder, "data.parquet"), args.rows)
        print(f"{args.rows:,} rows, {path.stat().st_size / 1e9:.1f} GB of Parquet\n")
        print_cells(["fit", "reader", "seconds", "peak MB", "furthest slope from the truth"], heading=True)
        for title, fit in FITS.items():
            for reader in args.readers:
                seconds, peak, miss = in_own_process(_fit, path, reader, *fit)
                print_cells([title, reader, f"{seconds:.1f}", f"{peak:.0f}", f"{miss:.0e}"])
                # Polars decides for itself how far to read ahead.
                passed &= (peak < LIMIT_MEGABYTES or reader == "Polars") and miss < 30 / args.rows**0.5 + 0.01
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
