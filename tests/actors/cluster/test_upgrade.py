"""Two versions of an app on one PostgreSQL store, each with Ray actors of its own."""

import asyncio

import pytest

from swarmlog import Agent, Runtime, RuntimeClosed, tool
from tests.events.postgres.server import Server
from tests.puppet import (
    Puppet,
    arrival,
    held,
    lines,
    note,
    of_type,
    outcomes,
    pass_gate,
    script,
    until,
    use,
)

pytestmark = [pytest.mark.ray, pytest.mark.postgres]


def app(version, ledger):
    @tool(approval=True)
    def refund() -> str:
        note(ledger, f"{version} refunds")
        return "refunded"

    @tool
    async def pay(gate: str) -> str:
        note(ledger, f"{version} pays")
        await pass_gate(gate)
        return "paid"

    return Agent("shop", Puppet(), instructions=f"Version {version}.", tools=[refund, pay])


@pytest.fixture
def database():
    with Server() as server:
        yield server.database()


@pytest.mark.timeout(600)
async def test_stopping_the_old_version_loses_no_turn_and_no_approval(database, ledger, tmp_path):
    paying, thinking, after = (tmp_path / name for name in ("paying", "thinking", "after"))
    old = Runtime(app("old", ledger), database, session_actors=1, drain=120)
    async with old, Runtime(app("new", ledger), database, session_actors=1) as new:
        waiting = await old.session("waits").send(script(use("refund")))
        await old.session("waits").start("behind the approval")
        await old.session("pays").start(script(use("pay", gate=paying), held(after)), key="k")
        await old.session("thinks").start(script(held(thinking, "thought")))
        await old.session("thinks").start("queued at the old")
        await new.session("thinks").start("queued at the new")
        await arrival(paying), await arrival(thinking)
        assert (await new.session("fresh").send("hello")).text == "heard hello"

        closing = asyncio.create_task(old.close())
        await until(lambda: refuses(old))
        paying.touch(), thinking.touch()
        await closing
        after.touch()

        async def all_but_the_approval_are_done():
            return not await new.sessions(status="running")

        await until(all_but_the_approval_are_done)
        unread = {"unread": ["behind the approval"]}
        assert await new.pending() == [waiting.pending[0].model_copy(update=unread)]
        assert (await new.session("waits").approve(waiting.pending[0].call_id)).status == "done"
        assert (await new.session("pays").send("again", key="k")).text == "done"
        for name, turns in {"waits": 2, "pays": 1, "thinks": 3}.items():
            await new.session(name).wait()
            ends = await of_type(new.session(name), "turn-ended")
            assert [each.status for each in ends] == ["done"] * turns
        assert await outcomes(new.session("pays")) == ["ok"]
    assert lines(ledger) == ["old pays", "new refunds"]


async def refuses(runtime):
    try:
        await runtime.session("fresh").wait()
    except RuntimeClosed:
        return True
    return False
