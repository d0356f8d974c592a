"""A session of each example replays, in a process that can reach nothing."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

from swarmlog import Runtime
from swarmlog.cli.targets import load_actor
from swarmlog.testing import ScriptedModel, call
from tests.features.graphs import project

EXAMPLES = Path(__file__).parents[2] / "examples"

SHUT_IN = """
import os, sys

def forbid(event, arguments):
    reaching = ("socket.connect", "socket.bind", "socket.send", "socket.get", "sqlite3.")
    starting = ("subprocess.", "os.fork", "os.exec", "os.posix_spawn", "os.system")
    is_heavy = event == "import" and arguments[0] in ("ray", "openai", "anthropic")
    if is_heavy or event.startswith(reaching + starting):
        print("Forbidden:", event, arguments[0], file=sys.stderr, flush=True)
        os._exit(9)

sys.addaudithook(forbid)
from swarmlog.cli.program import main
main()
"""

SUPPORT = """
import asyncio
from app import swarm
from swarmlog import Runtime

async def main():
    async with Runtime(swarm, runtime="inline") as runtime:
        session = runtime.session("s")
        await session.send("Can you ship it abroad?")
        await session.send("My card is 4111 1111 1111 1111")
        await session.approve((await session.send("Refund order 1044.")).pending[0].call_id)
        await session.answer((await session.send("A person, please.")).pending[0].call_id, "Hi.")

asyncio.run(main())
"""
TOOLSMITH = "import app, asyncio; asyncio.run(app.main(app.Path('.swarmlog/log.db')))"
ASSISTANT = """
import app, asyncio, swarmlog
app.Runtime = lambda swarm, _, kind: swarmlog.Runtime(swarm, None, kind)
asyncio.run(app.main())
"""


def assert_checks(agents, session, *flags, holding):
    agents("export", session, "--to", "kept.jsonl")
    assert holding in Path("kept.jsonl").read_text()
    Path(".swarmlog").rename("elsewhere")
    command = [sys.executable, "-c", SHUT_IN, "replay", "kept.jsonl", "--check", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert done.stdout.startswith("No difference in ")
    assert not Path(".swarmlog").exists()


@pytest.mark.parametrize(
    ("example", "name", "program", "session", "holding"),
    [
        ("support", "swarm", SUPPORT, "s", "call-approved"),
        ("toolsmith", "smith", TOOLSMITH, "first", "[redacted source"),
        ("assistant", "swarm", ASSISTANT, "demo", '"purpose": "memory"'),
    ],
    ids=["support", "toolsmith", "assistant"],
)
def test_an_app(agents, monkeypatch, example, name, program, session, holding):
    monkeypatch.setenv("PYTHONPATH", str(EXAMPLES / example), prepend=":")
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
    assert_checks(agents, session, "--app", f"{EXAMPLES / example}/app.py:{name}", holding=holding)


@pytest.mark.parametrize(
    ("name", "replies", "holding"),
    [
        ("planner", [project.BROKEN, project.RIGHT], "node-entered"),
        ("reviewer", [call("code_search", pattern="discounted"), "It adds."], "pricing.py"),
    ],
)
def test_an_actor(agents, folder, name, replies, holding):
    project.make(folder)
    file = str(EXAMPLES / "actors" / f"{name}.yaml")

    async def tell():
        model = ScriptedModel(replies)
        async with Runtime(load_actor(file), runtime="inline", model=model) as runtime:
            (await runtime.session("s").send(project.REQUEST)).raise_for_status()

    asyncio.run(tell())
    assert_checks(agents, "s", "--actor", file, holding=holding)
