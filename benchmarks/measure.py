"""Time one contender in a process of its own, so that its first call and its memory are its own."""

import multiprocessing
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import contenders

_PACKAGE_MISSING = 3
_SECONDS = 2
"""On a shared machine, a few quick runs can all fall within one slow spell."""
_WARMING_SECONDS = 8
"""Ours goes over to compiled code within that time, if it gains by it."""


class MissingPeerError(Exception):
    pass


class Timing(NamedTuple):
    answer: np.ndarray
    warm: float
    first: float = np.nan
    peak_megabytes: float = np.nan


def print_cells(cells, heading=False):
    """A row of a Markdown table."""
    print("| " + " | ".join(cells) + " |" + ("\n|" + " --- |" * len(cells)) * heading, flush=True)


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def in_own_process(function, *arguments):
    # A fork server is small, so its children do not inherit this process's peak memory.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()


def best_time(call, repeats, at_least=0.0):
    """The last answer, the first call's time, and the best of later ones that fill `at_least` seconds."""
    seconds = []
    while len(seconds) <= repeats or sum(seconds[1:]) < at_least:
        began = time.perf_counter()
        answer = call()
        seconds.append(time.perf_counter() - began)
    return answer, seconds[0], min(seconds[1:], default=np.nan)


def _time_here(name, folder, repeats, seconds=_SECONDS):
    call = getattr(contenders, name)(**np.load(folder / "data.npz"))
    answer, first, warm = best_time(call, repeats, seconds)
    return Timing(answer, warm, first, peak_megabytes())


def _time_python(name, folder, repeats, is_ours):
    try:
        return in_own_process(_time_here, name, folder, repeats, _WARMING_SECONDS if is_ours else _SECONDS)
    except ModuleNotFoundError as error:
        raise MissingPeerError(str(error)) from None


def _time_r(name, data, folder, repeats):
    if not shutil.which("Rscript"):
        raise MissingPeerError("Rscript is not on the PATH")
    for key, array in data.items():
        matrix = array.reshape(len(np.atleast_1d(array)), -1)
        np.concatenate([matrix.shape, matrix.ravel("F")]).tofile(folder / f"{key}.f64")
    script = Path(__file__).with_name("peers.R")
    return _time_command(["Rscript", script, name, folder, str(repeats), str(_SECONDS)], folder)


def _time_command(command, folder):
    """It leaves its best time, its first, and then its answer in the file `answer`."""
    run = subprocess.run(command, check=False, cwd=Path(__file__).parents[1])
    if run.returncode == _PACKAGE_MISSING:
        raise MissingPeerError("its package is not installed")
    run.check_returncode()
    values = np.fromfile(folder / "answer")
    return Timing(values[2:], *values[:2])


def measure(name, data, repeats, is_ours=False, python=None):
    """`python` is the interpreter of another environment, for a peer that cannot share ours."""
    with tempfile.TemporaryDirectory() as place:
        folder = Path(place)
        if name.startswith("R:"):
            return _time_r(name.removeprefix("R:"), data, folder, repeats)
        np.savez(folder / "data.npz", **data)
        if python:
            return _time_command([python, "-m", __name__, name, folder, str(repeats)], folder)
        return _time_python(name, folder, repeats, is_ours)


if __name__ == "__main__":
    try:
        timing = _time_here(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
    except ModuleNotFoundError:
        sys.exit(_PACKAGE_MISSING)
    np.append([timing.warm, timing.first], timing.answer).tofile(Path(sys.argv[2]) / "answer")
