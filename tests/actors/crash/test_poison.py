"""Work that kills its process every time harms only its own session."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

from swarmlog import Runtime
from swarmlog.cli.program import run
from tests.actors.crash.poison import CULPRITS, swarm
from tests.puppet import lines, until


def live_through(folder, culprit):
    command = [sys.executable, "-m", "tests.actors.crash.poison", folder, culprit]
    subprocess.run(command, cwd=Path(__file__).parents[3], check=True, timeout=120)
    assert (folder / "statuses").read_text().split() == ["done"] * 5


@pytest.mark.parametrize("culprit", CULPRITS[:4])
def test_only_the_poisoned_turn_or_call_is_given_up(tmp_path, culprit):
    live_through(tmp_path, culprit)
    assert lines(tmp_path / "deaths") == [culprit] * 4


@pytest.mark.parametrize("culprit", CULPRITS[4:])
def test_a_poisoned_delivery_is_held_up_until_it_is_resumed(tmp_path, culprit):
    live_through(tmp_path, culprit)
    assert lines(tmp_path / "deaths") == [culprit] * 5
    assert lines(tmp_path / "heard").count("done") >= 5
    assert "cyanide" not in lines(tmp_path / "heard")
    (tmp_path / "mended").touch()
    name = "hooks" if culprit == "hook" else "s"
    run(["subscriptions", name, "--resume", "--store", str(tmp_path / "log.db")])
    with Runtime(swarm(tmp_path, culprit), tmp_path / "log.db", "inline"):
        asyncio.run(until(lambda: "cyanide" in lines(tmp_path / "heard")))
