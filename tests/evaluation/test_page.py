import subprocess
import sys
from pathlib import Path

import pytest

from tests.actors.cluster.namespace import ROOT, unshare
from tests.inspector import chromium

pytestmark = pytest.mark.browser


def test_a_runs_page_in_chromium(tmp_path):
    """Runs in_chromium.py, with a network that has loopback and nothing else."""
    chromium.find()
    tests = Path(__file__).with_name("in_chromium.py")
    pytest = [sys.executable, "-m", "pytest", "-q", "--basetemp", tmp_path / "inner", tests]
    command = [*unshare(), "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *pytest]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=170)
    assert done.returncode == 0, done.stdout + done.stderr
