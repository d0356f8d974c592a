"""Each kind of turn, run again by the app that recorded it."""

import asyncio
import sqlite3
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

from swarmlog import (
    Agent,
    MCPServer,
    Persona,
    Policy,
    Runtime,
    State,
    Subscription,
    Swarm,
    ToolContext,
    tool,
)
from swarmlog.evaluation import evaluate
from swarmlog.testing import FakeClock, ScriptedModel, call
from tests.evaluation.desk import desk, find, obey, ran, record, refund, verdicts


def dump(store):
    with closing(sqlite3.connect(store)) as db:
        return list(db.iterdump())


async def is_unchanged(app, store, turns):
    ran.clear()
    report = await evaluate(app, store)
    assert [(e.verdict, e.after.error) for e in report.turns] == [
        ("same", e.before.error) for e in report.turns
    ]
    assert len(report.turns) == turns and ran == []
    return report


async def test_it_touches_nothing_real(store):
    def spy(name, value=None):
        return lambda *_: ran.append(name) or value

    def lifespan():
        ran.append("lifespan")
        yield

    async def instructions(ctx):
        return f"{ctx.session} {ctx.client} {await ctx.state('mood').get()}"

    def script(request):
        ran.extend(["post-turn work"] * (request.purpose != "chat"))
        if request.messages[-1].text == "ask":
            return call("helper", input="refund 2")
        return obey(request) if "glad" in request.system else "Lost."

    told = "on_event", "on_waiting", "on_agent_changed", "on_stack_changed", "logger"
    hooks = {name: spy(name) for name in told}
    for name in "history_adapter", "ban_adapter", "state_adapter":
        value = "glad" if name == "state_adapter" else []
        hooks[name] = SimpleNamespace(get=spy(name, value), set=spy(name))
    helper = Agent("helper", ScriptedModel(obey), tools=[refund])
    tools = [refund, helper.as_tool(), Persona()]
    app = Swarm(
        "desk",
        [desk(script, tools, instructions=instructions, lifespan=lifespan)],
        hooks=hooks,
        states=[State("mood", "", scope="client")],
        subscriptions=[Subscription("out", spy("subscription"))],
    )
    async with Runtime(app, store, "inline", clock=FakeClock(1e9)) as runtime:
        session = runtime.session("a", "alice")
        await session.schedule("Wake up.", after=60)
        assert (await session.send("refund 1", surface="web")).text == "So: Paid 1."
        assert (await session.send("ask")).text == "So: So: Paid 2."
    assert {"on_event", "state_adapter", "lifespan", "post-turn work"} <= set(ran)
    before = dump(store)
    report = await is_unchanged(app, store, 3)
    assert report.turns[2].session.startswith("child-")
    assert dump(store) == before


async def test_an_mcp_server_is_not_started(store, tmp_path):
    (server := tmp_path / "server.py").write_text(
        "from mcp.server import MCPServer\n"
        f"open({str(tmp_path / 'started')!r}, 'w')\n"
        "server = MCPServer('shop')\n"
        "@server.tool()\n"
        "def ship(order: int) -> str: return 'Shipped.'\n"
        "server.run()\n"
    )
    await record(desk(), store, earlier=["hello"])
    app = desk(tools=[MCPServer("shop", [sys.executable, str(server)], connect_timeout=60)])
    await record(app, store, a=["ship 1"])
    (tmp_path / "started").unlink()
    earlier, turn = (await evaluate(app, store)).turns
    assert (turn.verdict, turn.after.calls[0].outcome) == ("same", "ok")
    assert earlier.verdict == "failed" and "live_reads" in earlier.after.error
    assert not (tmp_path / "started").exists()


@pytest.mark.parametrize("scope", ["session", "client", "shared"])
@pytest.mark.parametrize("clock", [None, FakeClock])
async def test_state_is_as_it_was(store, scope, clock):
    async def add(ctx: ToolContext) -> str:
        """Count."""
        await ctx.state("n").update(lambda n: n + 1)
        return "Added."

    async def instructions(ctx):
        return f"{ctx.session}, {ctx.client}, {ctx.deps}: {await ctx.state('n').get()}"

    def script(request):
        return call("add") if request.messages[-1].text == "add" else request.system

    agent = desk(script, [add], instructions=instructions, hooks={"load_deps": lambda: "db"})
    app = Swarm("desk", [agent], states=[State("n", 0, scope=scope)])
    async with Runtime(app, store, "inline", clock=clock and clock()) as runtime:
        for id, text in ("a", "hi"), ("a", "add"), ("b", "add"), ("a", "hi"), ("b", "add"):
            await runtime.session(id, "alice").send(text, deps="db")
        await runtime.session("a").state("n").set(99)
    report = await is_unchanged(app, store, 5)
    assert report.turns[2].after.text == f"a, alice, db: {1 if scope == 'session' else 2}"
    assert (await evaluate(app, store, deps="test")).turns[0].after.text == "a, alice, test: 0"


async def test_people_answer_as_they_did(store):
    app = desk(tools=[tool(refund, approval=True), tool(find.function, external=True)])
    async with Runtime(app, store, "inline") as runtime:
        session = runtime.session("a")

        async def waiting(text):
            return (await session.send(text)).pending[0].call_id

        await session.approve(await waiting("refund 1"))
        await session.approve(await waiting("refund 2"), arguments={"order": 3})
        first = await waiting("refund 4")
        await session.send("a queued message")
        await session.deny(first, "Too late.")
        await session.wait()
        await session.answer(await waiting("find 5"), "Lost.")
        await waiting("refund 6")
    report = await is_unchanged(app, store, 5)
    assert report.turns[2].after.calls[0].outcome == "denied"
    assert report.summary.passed_over == 1


async def test_hand_offs_and_operators(store):
    def app(script):
        billing = Agent("billing", ScriptedModel(obey), handoffs=["human"])
        first = desk(script, handoffs=["billing"])
        return Swarm("desk", [first, billing, Agent("human", operator=True)])

    async with Runtime(app(obey), store, "inline") as runtime:
        session = runtime.session("a")
        await session.send("transfer_to_billing")
        for text in "transfer_to_human", "Are you a person?":
            await session.answer((await session.send(text)).pending[0].call_id, "Yes.")
    report = await is_unchanged(app(obey), store, 2)
    assert [each.after.agent for each in report.turns] == ["billing", "human"]
    assert verdicts(await evaluate(app(lambda _: "No."), store)) == ["diverged", "same"]


async def test_notices_and_merged_messages_join_where_they_did(store):
    began, go = asyncio.Event(), asyncio.Event()

    async def slow() -> str:
        """Take a while."""
        began.set()
        await go.wait()
        return "Done."

    def script(request):
        texts = [each.text for each in request.messages]
        return {"slow": call("slow"), "quiet": ""}.get(texts[-1], " | ".join(texts))

    app = desk(script, [slow])
    async with Runtime(app, store, "inline") as runtime:
        session = runtime.session("a")
        await session.start("slow")
        await began.wait()
        await session.start("and this", on_busy="merge")
        go.set()
        await session.wait()
        await session.notify("It has shipped.")
        await session.notify("quiet")
        await session.start("one", debounce=60)
        await session.send("two", debounce=0.05)
    report = await is_unchanged(app, store, 4)
    assert report.turns[0].after.text.endswith("Done. | and this")
    hasty = desk(lambda request: request.messages[-1].text, [slow])
    assert (await evaluate(hasty, store)).turns[0].after.said == ["and this"]


async def test_background_calls(store):
    quick = tool(find.function, background=True)
    app = desk(tools=[tool(refund, approval=True, background=True), quick])
    async with Runtime(app, store, "inline") as runtime:
        session = runtime.session("a")
        await session.send("refund 1")
        await session.send("hello")
        await session.approve((await runtime.pending())[0].call_id)
        while "Paid 1." not in (await session.wait()).text:
            await asyncio.sleep(0.01)
        await session.send("find 2")
        while "has left" not in (await session.wait()).text:
            await asyncio.sleep(0.01)
        turns = (await session.wait()).turn
    await is_unchanged(app, store, turns)


async def test_edits(store):
    app = desk(lambda request: " | ".join(each.text for each in request.messages))
    async with Runtime(app, store, "inline") as runtime:
        session = runtime.session("a")
        for text in "one", "two", "three":
            await session.send(text)
        await session.edit(2, "2")
        await session.regenerate()
        await session.send("four", settings={"keep_tokens": 1_000_000})
    report = await is_unchanged(app, store, 6)
    assert report.turns[3].after.text == "one | one | 2"


async def test_bans_and_the_rate_limit_hold_as_they_did(store):
    app = Swarm("desk", [desk()], policies=[Policy.rate_limit(2, 60)])
    async with Runtime(app, store, "inline", clock=FakeClock(1e9)) as runtime:
        for text in "one", "two", "three":
            await runtime.session("a").send(text)
        await runtime.session("b").send("one")
        await runtime.ban("b")
        await runtime.session("b").send("two")
    report = await is_unchanged(app, store, 5)
    assert [each.after.status for each in report.turns].count("refused") == 2
