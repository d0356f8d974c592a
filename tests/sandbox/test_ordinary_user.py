import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.programs import missing, program

HERE = Path(__file__).parent


def unprivileged_python(environment):
    """Ours may lie in root's home. At worst, a user namespace takes root's powers away."""
    nobody = [
        program("setpriv", "apt install util-linux"),
        "--reuid=65534",
        "--regid=65534",
        "--clear-groups",
        "env",  # setpriv itself would start Python while it still had root's powers.
    ]
    for command in (
        [*nobody, sys.executable],
        [*nobody, f"/usr/bin/python3.{sys.version_info.minor}"],
        ["unshare", "--map-user=1000", "--map-group=1000", sys.executable],
    ):
        probe = [*command, "-c", "import swarmlog, pytest"]
        if not subprocess.run(probe, env=environment, capture_output=True).returncode:
            return command
    return missing("A Python that an ordinary user can run", "apt install python3")


@pytest.mark.skipif(os.getuid() != 0, reason="The other tests ran as an ordinary user.")
@pytest.mark.timeout(900)  # It is some eighty tests.
def test_limits_and_bounds_hold_for_an_ordinary_user():
    with tempfile.TemporaryDirectory() as home:
        os.chmod(home, 0o777)
        path = [each for each in sys.path if each.endswith("-packages")]
        environment = os.environ | {
            "HOME": home,
            "TMPDIR": home,
            "PYTEST_DEBUG_TEMPROOT": home,
            "PYTHONPATH": ":".join([str(HERE.parents[1]), *path]),
        }
        tests = [HERE / "test_limits.py", HERE / "test_bounds.py"]
        command = [
            *unprivileged_python(environment),
            "-m",
            "pytest",
            "-q",
            "-p",
            "no:cacheprovider",
        ]
        ran = subprocess.run(
            [*command, *tests], env=environment, cwd=home, capture_output=True, text=True
        )
    assert ran.returncode == 0, ran.stdout + ran.stderr
