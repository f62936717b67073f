"""Time one contender in a process of its own, so that its first call and its memory are its own."""

import multiprocessing
import os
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

_R_PACKAGE_MISSING = 3


class MissingPeerError(Exception):
    pass


class Timing(NamedTuple):
    answer: np.ndarray
    warm: float
    first: float = np.nan
    peak_megabytes: float = np.nan
    cached: float = np.nan
    """The first call in a new process that finds the compiled code on disk."""


def print_cells(cells, heading=False):
    """A row of a Markdown table."""
    print("| " + " | ".join(cells) + " |" + ("\n|" + " --- |" * len(cells)) * heading, flush=True)


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def in_own_process(function, *arguments):
    # A fork server is small, so its children do not inherit this process's peak memory.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()


def best_time(call, repeats):
    """The last answer, the first call's time and the best of the later ones."""
    seconds = []
    for _ in range(1 + repeats):
        began = time.perf_counter()
        answer = call()
        seconds.append(time.perf_counter() - began)
    return answer, seconds[0], min(seconds[1:], default=np.nan)


def _time_here(name, folder, repeats, cached):
    if cached:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder / "compiled")
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    call = getattr(contenders, name)(**np.load(folder / "data.npz"))
    answer, first, warm = best_time(call, repeats)
    return Timing(answer, warm, first, peak_megabytes())


def _time_python(name, data, folder, repeats, cached):
    np.savez(folder / "data.npz", **data)
    try:
        timing = in_own_process(_time_here, name, folder, repeats, cached)
    except ModuleNotFoundError as error:
        raise MissingPeerError(str(error)) from None
    return (
        timing._replace(cached=in_own_process(_time_here, name, folder, 0, cached).first)
        if cached
        else timing
    )


def _time_r(name, data, folder, repeats):
    if not shutil.which("Rscript"):
        raise MissingPeerError("Rscript is not on the PATH")
    for key, array in data.items():
        matrix = array.reshape(len(np.atleast_1d(array)), -1)
        np.concatenate([matrix.shape, matrix.ravel("F")]).tofile(folder / f"{key}.f64")
    run = subprocess.run(
        ["Rscript", Path(__file__).with_name("peers.R"), name, folder, str(repeats)], check=False
    )
    if run.returncode == _R_PACKAGE_MISSING:
        raise MissingPeerError("its R package is not installed")
    run.check_returncode()
    values = np.fromfile(folder / "answer")
    return Timing(values[1:], values[0])


def measure(name, data, repeats, cached=False):
    with tempfile.TemporaryDirectory() as folder:
        if name.startswith("R:"):
            return _time_r(name.removeprefix("R:"), data, Path(folder), repeats)
        return _time_python(name, data, Path(folder), repeats, cached)
