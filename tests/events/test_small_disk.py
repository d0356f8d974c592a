"""A real disk that fills up: a small tmpfs, in a mount namespace of the test's own."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

MOUNTED = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=24m none "$0" && exec "$@"']


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    disk = tmp_path_factory.mktemp("disk")
    if not shutil.which("unshare") or subprocess.run([*MOUNTED, disk, "true"]).returncode:
        pytest.skip("This needs user namespaces, and `unshare` from util-linux.")
    script = Path(__file__).with_name("small_disk.py")
    command = [*MOUNTED, disk, sys.executable, "-P", script, disk]
    return json.loads(subprocess.check_output(command, timeout=120))


@pytest.mark.parametrize("kind", ["text", "file"])
def test_cancel_ends_a_turn_whose_result_does_not_fit(found, kind):
    assert found[kind] == ["done", "cancelled", "ok", "done"]
    assert found["runs"].count(kind) == 1


def test_a_result_that_does_not_fit_takes_no_room(found):
    assert found["used"] < 4_000_000


def test_a_closed_store_on_a_full_disk_is_read_and_a_writer_is_told_why_not(found):
    assert found["read"] == "turn-ended"
    assert "its disk is full" in found["writer"]
