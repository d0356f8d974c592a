import asyncio
import os
import subprocess

import psutil
import pytest

from swarmlog import Agent, Runtime
from swarmlog.testing import ScriptedModel, call
from tests.features.actor_files.conftest import MOCK
from tests.programs import missing, program


def left_in(folder):
    others = [each for each in psutil.process_iter(["cwd"]) if each.pid != os.getpid()]
    return [each for each in others if each.info["cwd"] == str(folder)]


@pytest.mark.parametrize("runtime", ["inline", "ray"])
async def test_a_command_works_in_the_folder_with_no_secrets(use, folder, monkeypatch, runtime):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-hidden")
    result = await use("shell_execute", runtime=runtime, command="echo é > made; env; exit 3")
    assert (result.outcome, (folder / "made").read_text()) == ("ok", "é\n")
    assert result.content.startswith("Exit status 3.\n") and "sk-hidden" not in result.content


async def test_a_command_reaches_neither_the_registry_nor_the_network(use, add, home):
    add(MOCK)
    command = (
        f"cat {home}/actors/a.json; touch {home}/x; python -c 'import socket; socket.socket()'"
    )
    result = await use("shell_execute", command=command)
    assert result.content.count("Permission denied") == 3 and not (home / "x").exists()


async def test_a_command_cannot_touch_what_is_off_limits(use, write, folder, monkeypatch):
    if subprocess.run([program("unshare", "apt install util-linux"), "-Urm", "true"]).returncode:
        missing("Leave to make namespaces", "sysctl kernel.unprivileged_userns_clone=1")
    monkeypatch.setenv("AGENTS_HOME", str(folder / "home"))
    monkeypatch.setenv("AGENTS_STORE", str(folder / "own.db"))
    kept = [".env", "sub/.env.local", "home/actors/a.json", ".swarmlog/log.db", ".git/hooks/x"]
    for name in kept:
        write("repository" if name.startswith(".git") else "hidden", name)
    names = " ".join([*kept, "own.db", "own.db-wal"])
    result = await use(
        "shell_execute",
        command=f"cat {names}; for f in {names}; do echo no > $f; chmod 0 $PWD/$f; rm $f; done; "
        "mv .git moved; touch .git/hooks/new made",
    )
    assert "repository" in result.content and (folder / "made").exists()
    assert "hidden" not in result.content and "SQLite" not in result.content
    assert {(folder / name).read_text() for name in kept} == {"hidden", "repository"}
    assert all((folder / name).stat().st_mode & 0o400 for name in kept)
    assert os.listdir(folder / ".git/hooks") == ["x"]


async def test_a_time_out_leaves_no_process(use, folder):
    result = await use("shell_execute", command="sleep 999 & echo begun; wait", timeout=3)
    assert result.outcome == "unknown" and "timed out" in result.content
    assert "begun" in result.content and not left_in(folder)


async def test_a_cancel_leaves_no_process(write, folder):
    agent = Agent.from_file(write(f"{MOCK}tools: [shell_execute]"), unsafe=True)
    model = ScriptedModel([call("shell_execute", command="sleep 999 & touch begun; wait")])
    async with Runtime(agent, runtime="inline", model=model) as runtime:
        await (session := runtime.session("s")).start("Go.")
        while not (folder / "begun").exists():
            await asyncio.sleep(0.01)
        assert left_in(folder)
        assert (await session.cancel()).status == "cancelled"
        assert not left_in(folder)
