"""Print a Markdown table of our times beside the peers'. Exit with 1 on a wrong answer or a ratio too low."""

import argparse
import sys
from importlib.metadata import version

import numpy as np

from benchmarks import floors
from benchmarks.measure import MissingPeerError, measure, print_cells
from benchmarks.rows import ROWS

OWN_ENVIRONMENTS = ("adelie", "nlsq")
HEADINGS = [
    "work",
    "peer",
    "peer (s)",
    "ours (s)",
    "floor (s)",
    "ratio",
    "least / target",
    "first call (s)",
    "first-call ratio",
    "peak MB",
    "check",
]


def run_row(row, seed, repeats, pythons):
    """Print the row, and return whether it passed."""
    data = row.make(np.random.default_rng(seed))
    ours = measure(row.ours, data, repeats, is_ours=True)
    try:
        peer = measure(row.peer, data, repeats, python=pythons.get(row.peer.split("_")[0]))
    except MissingPeerError as error:
        passed, peer_time, ratio, first_ratio, remark = True, "", "", "", f"peer missing: {error}"
    else:
        right, remark = row.check(data, ours.answer, peer.answer)
        fast = peer.warm / ours.warm >= (row.least or 0)
        passed, peer_time = right and fast, f"{peer.warm:.3f}"
        first_ratio = f"{peer.first / ours.first:.2f}x"
        ratio = f"{peer.warm / ours.warm:.2f}x{'' if fast else ' TOO SLOW'}" if right else "WRONG"
    aims = " / ".join(f"{aim:g}x" if aim else "-" for aim in (row.least, row.target))
    costs = [f"{ours.first:.3f}", first_ratio, f"{ours.peak_megabytes:.0f}"]
    floor = f"{seconds:.2g}" if (seconds := floors.seconds(row.ours, data)) else ""
    print_cells([row.title, row.peer, peer_time, f"{ours.warm:.3f}", floor, ratio, aims, *costs, remark])
    return passed


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of: {', '.join(ROWS)} (default: all)")
    parser.add_argument("--seed", type=int, default=0, help="for the simulated data")
    parser.add_argument("--repeats", type=int, default=5, help="the least runs of each side; the best counts")
    for package in OWN_ENVIRONMENTS:
        parser.add_argument(f"--{package}", metavar="PYTHON", help=f"the interpreter that has {package}")
    args = parser.parse_args()
    if unknown := set(args.rows) - set(ROWS):
        parser.error(f"no such row: {', '.join(sorted(unknown))}")

    print(f"jax {version('jax')}, Python {sys.version.split()[0]}, seed {args.seed}")
    print(
        "{:.0f} GFLOP/s in a float64 product, {:.0f} GB/s in reading\n".format(
            *np.divide(floors.rates(), 1e9)
        )
    )
    print_cells(HEADINGS, heading=True)
    pythons = {package: getattr(args, package) for package in OWN_ENVIRONMENTS}
    passed = [run_row(ROWS[name], args.seed, args.repeats, pythons) for name in args.rows or ROWS]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
