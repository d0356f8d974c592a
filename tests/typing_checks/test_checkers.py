"""mypy and pyright, both strict, agree with every line of `sample.py`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.programs import program

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
SAMPLE = Path(__file__).with_name("sample.py")


def check(*command):
    # Without the variable, pyright's wrapper asks PyPI whether there is a newer version.
    environment = os.environ | {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}
    done = subprocess.run(
        [sys.executable, "-m", *command], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_mypy_knows_the_types():
    check("mypy", SAMPLE)


def test_pyright_knows_the_types(tmp_path):
    program("node", "apt-get install nodejs")
    (tmp_path / "sample.py").write_text(SAMPLE.read_text())
    settings = {
        "typeCheckingMode": "strict",
        "reportUnnecessaryTypeIgnoreComment": "error",
        "extraPaths": [str(ROOT)],
    }
    (tmp_path / "pyrightconfig.json").write_text(json.dumps(settings))
    check("pyright", "--pythonpath", sys.executable, "--project", tmp_path)
