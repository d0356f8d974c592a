import asyncio
import json
import subprocess
import sys
from decimal import Decimal
from itertools import count
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Annotated

import pytest
from pydantic import BaseModel, BeforeValidator

from swarmlog import (
    Agent,
    ConfigurationError,
    Flow,
    State,
    Swarm,
    ToolContext,
    tool,
    workflow,
)
from swarmlog.cli.reading import opened
from swarmlog.evaluation import evaluate
from swarmlog.history.stranded import stranded
from swarmlog.inspector.outline import _depth
from swarmlog.inspector.search import Query, search
from swarmlog.testing import ScriptedModel
from tests.actors.workflows.conftest import reply

B1 = {"booking": "B1"}


def desk(*tools, name="desk", former_names=(), **options):
    agent = Agent(name, ScriptedModel(reply), tools=tools, former_names=former_names)
    return Swarm("air", [Agent("front", ScriptedModel(reply), tools=tools), agent], **options)


def trip(air, first, last=None, **rules):
    unfreeze, last = air.unfreeze, last or air.charge

    @workflow(**rules)
    async def trip(flow: Flow, booking: str):
        await flow.call(first, {"booking": booking}, undo=unfreeze)
        await flow.wait("go")
        return await flow.call(last, {"booking": booking})

    return trip


async def kinds(air, swarm):
    async with opened(str(air.store)) as log:
        before = await log.last_position()
        found = [each.kind async for each in stranded(log, swarm)]
        assert await log.last_position() == before
    return found


@pytest.mark.parametrize("background", [False, True])
async def test_changed_code_halts_a_workflow_until_the_old_code_is_back(air, background):
    old, new = (desk(trip(air, each, background=background)) for each in (air.freeze, air.hold))
    async with air.running(swarm=old) as session:
        await session.send("trip")
        await session.signal("unrelated")
    assert (await kinds(air, old), await kinds(air, new)) == ([], ["workflow"])
    async with air.running(swarm=new, replays=False) as session:
        halted = await session.signal("go")
        assert halted.status == "failed"
        assert 'freeze {"booking": "B1"}' in halted.error and "call hold" in halted.error
        await session.retry()
        await session.signal("unrelated")
    assert air.done == ["freeze B1"]
    async with air.running(swarm=old) as session:
        async with asyncio.timeout(20):  # Nobody asks for it.
            while "charge done" not in (await session.history())[-1].text:
                await asyncio.sleep(0.005)
    assert air.done == ["freeze B1", "charge B1"]


async def test_a_workflow_that_is_not_repeatable_halts_and_can_be_given_up(air):
    numbers, freeze, unfreeze = count(), air.freeze, air.unfreeze

    @workflow
    async def erratic(flow: Flow):
        try:
            await flow.call(freeze, {"booking": f"B{next(numbers)}"}, undo=unfreeze)
            await flow.wait("go")
        finally:
            await flow.call(unfreeze, {"booking": "last"})

    async with air.running(erratic, replays=False) as session:
        await session.start_tool("erratic")
        halted = await session.signal("go")
        assert all(
            each in halted.error for each in ("B0", "B1", "random number", "default_factory")
        )
        assert air.done == ["freeze B0"]
        assert "gave the workflow up" in (await session.deny(halted.pending[0].call_id)).error
    assert air.done == ["freeze B0", "unfreeze B0"]


async def test_code_that_ends_early_or_is_gone_undoes_nothing(air):
    @workflow(name="trip")
    async def shorter(flow: Flow, booking: str):
        raise ValueError("Closed.")

    async with air.running(swarm=desk(trip(air, air.freeze))) as session:
        await session.start_tool("trip", B1)
    for swarm, error in (desk(shorter), "to end with ValueError"), (desk(), "no workflow 'trip'"):
        async with air.running(swarm=swarm, replays=False) as session:
            assert error in (await session.signal("go", key="k")).error
    async with air.running(swarm=desk(trip(air, air.freeze))) as session:
        assert (await session.retry()).text == "charge done"
    assert air.done == ["freeze B1", "charge B1"]


async def test_a_step_whose_tool_is_gone_keeps_its_approval(air):
    old = desk(trip(air, air.freeze, air.refund))
    async with air.running(swarm=old) as session:
        await session.start_tool("trip", B1)
        [pending] = (await session.signal("go")).pending
    new = desk(trip(air, air.freeze))
    assert await kinds(air, new) == ["workflow", "tool"]
    async with air.running(swarm=new, replays=False) as session:
        assert "no tool 'refund'" in (await session.approve(pending.call_id)).error
    async with air.running(swarm=old) as session:
        assert (await session.wait()).text == "refund done"


async def test_approvals_and_the_active_agent_carry_over_to_new_names(air):
    async with air.running(swarm=desk(air.refund)) as session:
        await session.go_to("desk")
        [pending] = (await session.send("refund")).pending
    repay = air.tool("repay", approval=True, former_names=["refund"])
    assert await kinds(air, desk(air.tool("repay"), name="care")) == ["agent", "tool"]
    new = desk(repay, name="care", former_names=["desk"])
    assert await kinds(air, new) == []
    async with air.running(swarm=new, replays=False) as session:
        done = await session.approve(pending.call_id)
        assert (done.text, await session.active_agent()) == ("repay done", "care")
    assert await kinds(air, desk()) == []


async def test_an_unknown_outcome_holds_up_the_renamed_tool(air):
    air.loses("charge")
    async with air.running(air.charge) as session:
        await session.send("charge")
    async with air.running(air.tool("bill", former_names=["charge"]), replays=False) as session:
        assert (await session.send("bill")).status == "waiting"


async def test_an_operators_answer_carries_over_to_a_new_name(air):
    def swarm(name, **rules):
        return Swarm("air", [desk().default, Agent(name, operator=True, **rules)])

    async with air.running(swarm=swarm("human")) as session:
        await session.go_to("human")
        [pending] = (await session.send("Help.")).pending
    async with air.running(swarm=swarm("staff", former_names=["human"]), replays=False) as session:
        assert (await session.answer(pending.call_id, "Here.", then="back")).text == "Here."
        assert await session.active_agent() == "front"


async def test_the_check_names_a_changed_schema(air):
    @tool(approval=True)
    def refund(booking: str, amount: int = 0) -> None: ...

    async with air.running(swarm=desk(air.refund)) as session:
        await session.send("refund")
    assert await kinds(air, desk(refund)) == ["schema"]


@pytest.mark.parametrize("scope", ["session", "client", "shared"])
async def test_a_state_is_migrated_once_on_first_use(air, scope):
    migrated = []

    def migrate(value, from_version):
        migrated.append(from_version)
        return {"items": value}

    @tool
    async def add(ctx: ToolContext) -> None:
        await ctx.state("cart").update(lambda cart: {"items": [*cart["items"], 2]})

    def swarm(**rules):
        return desk(add, states=[State("cart", [], scope, **rules)])

    async with air.running(swarm=swarm()) as session:
        await session.send("Hello")
        await session.state("cart").set([1])
    assert await kinds(air, swarm(version=2)) == ["state"]
    async with air.running(swarm=swarm(version=2)) as session:
        with pytest.raises(ConfigurationError, match="no migration"):
            await session.state("cart").get()
    new = swarm(version=2, migrate=migrate)
    assert await kinds(air, new) == []
    for items in [1, 2], [1, 2, 2]:
        async with air.running(swarm=new) as session:
            await asyncio.gather(session.call_tool("add"), session.state("cart").get())
            assert await session.state("cart").get() == {"items": items}
    assert migrated == [1]
    async with air.running(swarm=swarm()) as session:
        with pytest.raises(ConfigurationError, match="older version"):
            await session.state("cart").get()


@pytest.mark.parametrize("scope", ["session", "client", "shared", "global"])
async def test_the_check_names_a_value_that_no_longer_fits_its_type(air, scope):
    def swarm(kind, **rules):
        return desk(states=[State("credit", 0, scope, type=kind, **rules)])

    async with air.running(swarm=swarm(Decimal), replays=False):
        session = air.runtime.tenant("acme").session("s")
        await session.send("Hello")
        await session.state("credit").set(Decimal("1.50"))
    assert await kinds(air, swarm(int)) == ["state"]
    whole = Annotated[int, BeforeValidator(lambda value: value // 1)]
    assert await kinds(air, swarm(whole)) == ["state"]
    assert await kinds(air, swarm(Decimal)) == await kinds(air, swarm(float)) == []
    assert await kinds(air, swarm(int, version=2, migrate=lambda *_: 150)) == []


async def test_a_halt_says_that_a_recorded_answer_does_not_fit_a_new_output(air):
    class Fare(BaseModel):
        cents: int

    def swarm(output):
        pricer = Agent("pricer", "mock/echo", output=output)

        @workflow
        async def quote(flow: Flow):
            await flow.run(pricer, "How much?")
            await flow.wait("go")

        return desk(quote)

    async with air.running(swarm=swarm(None)) as session:
        await session.start_tool("quote")
    async with air.running(swarm=swarm(Fare), replays=False) as session:
        error = (await session.signal("go")).error
    assert "'pricer' gave no Fare. Its answer is not JSON. Its code" in error


async def test_turns_and_usage_have_their_version(air):
    for version in "1.0", "1.1":
        async with air.running(swarm=desk(air.freeze, version=version)) as session:
            await session.send("freeze")
            starts = [each for each in await session.events() if each.type == "turn-started"]
            rows = await air.runtime.usage(by="version")
    assert [each.app_version for each in starts] == ["1.0", "1.1"]
    assert {each["version"]: each["calls"] for each in rows} == {"1.0": 2, "1.1": 2}


async def test_the_command_line_starts_signals_and_checks(air, capfd, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[3] / "examples" / "airline")
    monkeypatch.delitem(sys.modules, "app", raising=False)
    monkeypatch.setattr(sys, "path", [*sys.path])
    first = "--app", "app:first"
    await air.command("start", "s", "cancel_flight", "--arguments", json.dumps(B1), *first)
    assert "agents signal s airline" in capfd.readouterr().err
    assert await air.command("check", "--app", "app:careless", "--json") == 1
    assert [each["kind"] for each in json.loads(capfd.readouterr().out)] == ["workflow"]
    assert await air.command("signal", "s", "other", *first) != 1
    assert await air.command("signal", "nobody", "airline", *first) != 0
    assert "no session 'nobody'" in capfd.readouterr().err
    await air.command("signal", "s", "airline", "confirmed", "--json", *first)
    assert json.loads(capfd.readouterr().out)["pending"][0]["tool"] == "refund"
    del sys.modules["app"]


async def test_the_check_names_a_state_that_a_rollback_could_not_read(air):
    async with air.running(swarm=desk(states=[State("cart", [], version=2)])) as session:
        await session.state("cart").set([1])
    assert await kinds(air, desk(states=[State("cart", [])])) == ["state"]


async def test_the_command_line_cancels_a_background_workflow(air, capfd, monkeypatch):
    swarm = desk(trip(air, air.freeze, background=True))
    monkeypatch.setitem(sys.modules, "trips", module := ModuleType("trips"))
    module.swarm = swarm
    async with air.running(swarm=swarm) as session:
        await session.send("trip")
        await session.signal("unrelated")
        [pending] = await air.runtime.pending()
    words = "cancel", "s", pending.call_id, "--app", "trips:swarm", "--runtime", "inline"
    assert await air.command(*words) == 0
    assert "ended as cancelled" in capfd.readouterr().out
    assert air.done == ["freeze B1", "unfreeze B1"]


def test_the_example():
    demo = Path(__file__).parents[3] / "examples" / "airline" / "demo.py"
    shown = subprocess.run(
        [sys.executable, demo], capture_output=True, text=True, check=True
    ).stdout
    expected = ["AB1 is refunded", "CD2 is valid again", "no migration", "call hold_booking"]
    expected += ["exits with 1", "exits with 0", "{'card': ['AB1', 'EF3'], 'voucher': []}"]
    places = [shown.index(each) for each in expected]
    assert places == sorted(places) and shown.count("is frozen") == 3


async def test_the_inspector_nests_steps_and_filters_by_version(air):
    async with air.running(swarm=desk(trip(air, air.freeze), version="7")) as session:
        await session.send("trip")
        await session.cancel()
        events = await session.events()
    async with opened(str(air.store)) as log:
        for version, listed in ("7", 1), ("8", 0):
            lines = [each async for each in search(log, Query(app_version=version))]
            assert sum("session" in each for each in lines) == listed
    calls = {each.call_id: each for each in events if each.type == "tool-call"}
    depths = [(each.tool, _depth(SimpleNamespace(calls=calls), each)) for each in calls.values()]
    assert depths == [("trip", 0), ("freeze", 1), ("go", 1), ("unfreeze", 1)]


async def test_an_evaluation_counts_verdicts_by_version(air):
    for version in "1", "2":
        async with air.running(swarm=desk(trip(air, air.freeze), version=version)) as session:
            await session.send("trip")
            await session.signal("go")
    report = await evaluate(desk(trip(air, air.freeze)), store=air.store)
    assert {name: each["same"] for name, each in report.summary.versions.items()} == {
        "1": 1,
        "2": 1,
    }
