"""The support desk's customer gets the reply that follows an approval, whatever dies."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from swarmlog import Runtime
from swarmlog.cli.targets import load_app
from tests.puppet import lines

FOLDER = Path(__file__).parents[2] / "examples" / "support"
APPROVE_AND_DIE = """
import asyncio, os, signal, sys
from app import swarm
from swarmlog import Runtime

async def main():
    async with Runtime(swarm, runtime="inline") as runtime:
        reply = await runtime.session("s").approve(sys.argv[1], by="manager")
        print(reply.text, flush=True)
        os.kill(os.getpid(), signal.SIGKILL)

asyncio.run(main())
"""


async def test_a_reply_after_an_approval_arrives_after_a_kill(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    swarm, outbox = (
        load_app(f"{FOLDER / 'app.py'}:swarm"),
        tmp_path / ".swarmlog/support/outbox.jsonl",
    )
    async with Runtime(swarm, runtime="inline") as runtime:
        session = runtime.session("s", client="ann")
        first = await session.send("Can you ship it abroad?")
        (pending,) = (await session.send("Refund order 1044, please.")).pending
    before = lines(outbox)
    assert json.loads(before[0])["text"] == first.text

    slow = os.environ | {"PYTHONPATH": str(FOLDER), "SUPPORT_CHANNEL_SECONDS": "600"}
    command = [sys.executable, "-c", APPROVE_AND_DIE, pending.call_id]
    killed = subprocess.run(command, env=slow, capture_output=True, text=True)
    assert (killed.returncode, "$320.00" in killed.stdout) == (-signal.SIGKILL, True), killed.stderr
    assert lines(outbox) == before

    async with Runtime(swarm, runtime="inline"):
        pass
    (late,) = map(json.loads, lines(outbox)[len(before) :])
    assert (late["to"], late["text"]) == ("ann", killed.stdout.strip())
