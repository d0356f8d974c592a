"""A restart, a deploy or a restored backup pays nothing twice."""

import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from swarmlog import Runtime, Swarm, tool
from tests.bank import TOOLS, refund, teller, through
from tests.history.taping import replays
from tests.puppet import arrival, held, lines, of_type, outcomes, script, until, use


def running(agent, store):
    return Runtime(agent, store, "inline", drain=0)


@pytest.mark.parametrize("path", ["", "junior"])
async def test_a_renamed_tool_waits(store, ledger, gate, path):
    first, renamed = use("refund", ledger=ledger, gate=gate), use("pay_back", ledger=ledger)
    async with running(teller(), store) as runtime:
        await runtime.session("s").start(script(through(path, first), use("balance"), renamed))
        await arrival(gate)
    tools = [tool(refund.function, name="pay_back"), *TOOLS[1:]]
    async with running(teller(tools), store) as runtime:
        (pending,) = (await runtime.session("s").wait()).pending
        assert (pending.tool, "'refund'" in pending.reason) == ("pay_back", True)
        assert (await outcomes(runtime.session("s")), len(lines(ledger))) == (["unknown", "ok"], 1)


@pytest.mark.parametrize("path", ["", "junior"])
async def test_a_restored_backup_makes_the_call_under_the_same_id(store, ledger, gate, path):
    ledger.write_text("earlier\n")
    backup = store.with_name("backup.db")
    async with running(teller(), store) as runtime:
        call = through(path, use("refund_keyed", ledger=ledger))
        await runtime.session("s").start(script(held(gate, call)))
        await arrival(gate)
        with closing(sqlite3.connect(store)) as connection:
            connection.execute("VACUUM INTO ?", [str(backup)])
        gate.touch()
        await runtime.session("s").wait()
    async with running(teller(), backup) as runtime:
        assert (await runtime.session("s").wait()).status == "done"
    _, first, second = lines(ledger)
    assert first == second


async def test_reconcile_is_believed_that_nothing_ran_once_the_process_is_gone(store, ledger):
    message = script(use("refund_reconciled", ledger=ledger))
    program = (
        "import sys; from swarmlog import Runtime; from tests.bank import teller\n"
        "Runtime(teller(), sys.argv[1], 'inline').session('s').send_sync(sys.argv[2])"
    )
    subprocess.run([sys.executable, "-c", program, store, message], check=True)
    async with running(teller(), store) as runtime:
        assert (await runtime.session("s").send(message)).status == "done"
        assert await outcomes(runtime.session("s")) == ["unknown", "ok"]
    await replays(teller(), store, holding=["call-reconciled"])


@pytest.mark.parametrize("path", ["", "junior"])
async def test_an_approval_after_the_deadline_comes_too_late(store, ledger, path):
    swarm = Swarm("bank", [teller()], settings={"wait_timeout": 1})
    call = through(path, use("refund_checked", ledger=ledger, amount=150))
    async with running(swarm, store) as runtime:
        (pending,) = (await runtime.session("s").send(script(call))).pending
        (wait,) = await of_type(runtime.session("s"), "call-waiting")
    await until(lambda: time.time() > wait.deadline)
    async with Runtime(swarm, store, "inline", resume=False) as runtime:
        assert (await runtime.session("s").approve(pending.call_id)).status == "done"
        assert ((await outcomes(runtime.session("s")))[0], lines(ledger)) == ("denied", [])
    await replays(swarm, store)
