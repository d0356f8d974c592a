"""Work that kills its process every time harms only its own session."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.actors.crash.poison import CULPRITS
from tests.puppet import lines


def live_through(folder, culprit):
    command = [sys.executable, "-m", "tests.actors.crash.poison", folder, culprit]
    subprocess.run(command, cwd=Path(__file__).parents[3], check=True, timeout=120)
    assert (folder / "statuses").read_text().split() == ["done"] * 5


@pytest.mark.parametrize("culprit", CULPRITS[:4])
def test_only_the_poisoned_turn_or_call_is_given_up(tmp_path, culprit):
    live_through(tmp_path, culprit)
    assert lines(tmp_path / "deaths") == [culprit] * 4


@pytest.mark.parametrize("culprit", CULPRITS[4:])
def test_no_turn_is_blamed_for_a_poisoned_delivery(tmp_path, culprit):
    live_through(tmp_path, culprit)
    assert lines(tmp_path / "deaths") == [culprit] * 4
