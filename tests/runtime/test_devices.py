"""Several CPU devices in one process, and in two processes on loopback."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import jaxmetrics as jm


def launch(script, processes):
    """Each process's output."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, "-W", "error", script, address, str(processes)]
    options = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
        "text": True,
        "env": os.environ | {"JAX_PLATFORMS": "cpu"},
    }
    runs = [subprocess.Popen([*command, str(rank)], **options) for rank in range(processes)]
    try:
        outputs = [run.communicate(timeout=400)[0] for run in runs]
    finally:
        for run in runs:
            run.kill()
    assert [run.returncode for run in runs] == [0] * processes, "\n".join(outputs)
    return outputs


@pytest.mark.parametrize("processes", [1, 2])
def test_results_on_a_mesh_equal_those_on_one_device(processes):
    assert all("equal" in output for output in launch(Path(__file__).parents[1] / "on_devices.py", processes))


def test_the_manuals_recipe_for_several_hosts(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "scale.md").read_text()
    (script := tmp_path / "fit.py").write_text(page.split("```python\n")[1].split("```")[0])
    assert all("[1. 2. 3.]" in output for output in launch(script, 2))


def test_a_mesh_is_required():
    with pytest.raises(TypeError, match=r"jax\.make_mesh; got list"), jm.use_mesh([]):
        pass
