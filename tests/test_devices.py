"""Several CPU devices in one process, and in two processes on loopback."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest

import jaxmetrics as jm


@pytest.mark.parametrize("processes", [1, 2])
def test_results_on_a_mesh_equal_those_on_one_device(processes):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, "-W", "error", Path(__file__).with_name("on_devices.py")]
    runs = [
        subprocess.Popen(
            [*command, str(k), str(processes), address],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for k in range(processes)
    ]
    try:
        outputs = [run.communicate(timeout=400)[0] for run in runs]
    finally:
        for run in runs:
            run.kill()
    assert [run.returncode for run in runs] == [0] * processes, "\n".join(outputs)
    assert all("equal" in output for output in outputs)


def test_a_mesh_is_required():
    with pytest.raises(TypeError, match=r"jax\.make_mesh; got list"), jm.use_mesh([]):
        pass
