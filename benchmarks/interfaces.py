"""Time every public function through each interface, on small and large untidy data, beside a Python peer.

The main benchmark and the tests check the answers. This one looks for any call that is slower than its peer,
and for any formula that costs much more than its parts.
"""

import argparse
import functools
import warnings

import numpy as np

from benchmarks import datasets
from benchmarks.calls import Calls
from benchmarks.measure import best_time, print_cells
from jaxmetrics import use_backend

SIZES = [(730, 7), (83_000, 27)]
_SECONDS = 0.2


@functools.cache
def _seconds(call):
    return best_time(call, 1, _SECONDS)[2]


def _cells(call):
    ours = _seconds(call.ours)
    return [
        f"{1e3 * ours:.3g}",
        f"{_seconds(call.peer) / ours:.1f}x" if call.peer else "",
        f"{ours / sum(map(_seconds, call.parts)):.1f}" if call.parts else "",
    ]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.interfaces", description=__doc__)
    parser.add_argument("names", nargs="*", help="beginnings of the calls' names (default: all)")
    parser.add_argument("--seed", type=int, default=2027)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    use_backend("jax")  # where a loop of calls ends up
    sized = [Calls(**datasets.untidy(np.random.default_rng(args.seed), *shape)) for shape in SIZES]
    headings = [heading for n, p in SIZES for heading in (f"ms, {n:,} x {p}", "ratio", "over parts")]
    print_cells(["call", "interface", *headings], heading=True)
    for calls in zip(*sized, strict=True):
        if calls[0].name.startswith(tuple(args.names) or ""):
            print_cells([*calls[0][:2], *(cell for call in calls for cell in _cells(call))])


if __name__ == "__main__":
    main()
