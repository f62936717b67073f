import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[1].glob("notebooks/*.ipynb")), ids=lambda path: path.name
)
def test_the_notebook_runs(path):
    run = subprocess.run(
        [Path(sys.executable).with_name("jupyter-execute"), path], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
