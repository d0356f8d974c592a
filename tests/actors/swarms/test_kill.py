"""After `kill -9`, a swarm's sessions come back from the log alone."""

import asyncio
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from swarmlog import Runtime
from tests.actors.swarms.desk import desk, results, texts, to
from tests.puppet import arrival, lines, of_type, outcomes, script, until, use


async def live(folder, kind):
    swarm = desk(folder / "requests", settings={"autoban": True})
    async with Runtime(swarm, folder / "log.db", kind, session_actors=2) as runtime:
        moved = runtime.session("moved")
        await moved.send(script(to("b"), to("c")))
        await moved.state("count").set(7)
        await moved.storage("faq").upsert({"id": 1, "text": "x"})
        for number in range(50):
            await moved.send(f"m{number}")
        await runtime.session("rude").send("darn")
        await runtime.ban("listed")
        await runtime.session("operator").send(script(to("human")))
        waiting = script(use("pay_approved", ledger=folder / "approved"), "Paid.")
        await runtime.session("waiting").send(script(use("expert", input=waiting)))
        running = script(use("pay", ledger=folder / "paid", after=folder / "gate"))
        await runtime.session("running").send(script(use("expert", input=running)))


def main():
    asyncio.run(live(Path(sys.argv[1]), sys.argv[2]))


@pytest.mark.parametrize("killed", ["inline", "ray"])
async def test_all_comes_back_with_the_snapshots_deleted(
    killed, start, store, tmp_path, gate, seen
):
    program = "from tests.actors.swarms.test_kill import main; main()"
    command = [sys.executable, "-c", program, tmp_path, killed]
    environment = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    with subprocess.Popen(command, env=environment, start_new_session=True) as process:
        try:
            await arrival(gate)
        finally:
            os.killpg(process.pid, signal.SIGKILL)  # with its cluster
    with closing(sqlite3.connect(store)) as database, database:
        assert database.execute("DELETE FROM snapshots").rowcount
    runtime = await start()

    running = runtime.session("running")
    await until(lambda: of_type(running, "turn-ended"))
    assert (await outcomes(running), len(lines(tmp_path / "paid"))) == (["unknown"], 1)

    moved = runtime.session("moved")
    assert ((await moved.send("on")).agent, await moved.stack()) == ("c", ["b", "c"])
    assert texts(seen.last)[-3:] == ["m49", "heard m49", "on"]
    assert await moved.state("count").get() == 7
    assert await moved.storage("faq").search("x") == [{"id": 1, "text": "x"}]
    for client in "rude", "listed":
        assert (await runtime.session(f"new {client}", client).send("Hi")).status == "refused"

    pending = {each.session: each.call_id for each in await runtime.pending()}
    assert (await runtime.session("operator").answer(pending["operator"], "Hi.")).text == "Hi."
    await runtime.session("waiting").approve(pending["waiting"])
    assert (await results(runtime.session("waiting")))[-1] == "Paid."
    assert len(lines(tmp_path / "approved")) == 1
