"""What whole sessions leave in the store."""

import itertools
import time

from swarmlog import Agent, Runtime, ToolContext
from swarmlog.events.codec import encode
from swarmlog.testing import ScriptedModel, call
from tests.events.test_sqlite import sql


async def test_order_holds_when_the_clock_stands_still_or_steps_back(store, monkeypatch):
    async with Runtime(Agent("a", "mock/echo"), store, "inline") as runtime:
        for number, now in enumerate([2e9, 2e9, 1e9, 1.5e9]):
            with monkeypatch.context() as patch:
                patch.setattr(time, "time", lambda now=now: now)
                await runtime.session("s").send(str(number))
    async with Runtime(Agent("a", "mock/echo"), store, "inline") as runtime:
        assert (await runtime.session("s").wait()).text == "You said: 3"
        asked = (await runtime.session("s").history())[::2]
    assert [(each.text, each.time) for each in asked] == list(
        zip("0123", [2e9, 2e9, 1e9, 1.5e9], strict=True)
    )


async def test_a_thousand_turns_grow_in_a_straight_line(store):
    window = {"keep_messages": 15}  # Until the window is full, the snapshot grows with it.
    agent = Agent("a", "mock/echo", instructions="Be of use. " * 1000, settings=window)
    sizes = []
    async with Runtime(agent, store, "inline") as runtime:
        session = runtime.session("s")
        for number in range(1, 1001):
            await session.send(f"Message {number:04}")
            if number % 250 == 0:
                sizes += sql(store, "SELECT page_count * 4096 FROM pragma_page_count")[0]
        events = await session.events()
    growth = [after - before for before, after in itertools.pairwise(sizes)]
    assert max(growth) < 1.15 * min(growth)
    assert max(growth) < 250 * 1000
    tenth, last = (sum(len(encode(e)) for e in events if e.turn == turn) for turn in (10, 1000))
    assert last < 1.1 * tenth  # Larger numbers take a byte or two more.


async def test_no_key_and_no_deps_reach_any_byte_of_the_store(store, monkeypatch):
    def check(ctx: ToolContext) -> str:
        return f"token of {len(ctx.deps)} characters, in {ctx}"

    def model(request):
        return call("check") if request.messages[-1].role == "user" else request.messages[-1].text

    monkeypatch.setenv("ANTHROPIC_API_KEY", "SECRET-environment")
    options = {"api_key": "SECRET-agent", "extra_headers": {"X-Key": "SECRET-header"}}
    agent = Agent("a", ScriptedModel(model), tools=[check], options=options)
    given = {"deps": "SECRET-deps", "options": {"api_key": "SECRET-call", "temperature": 0.5}}
    async with Runtime(agent, store, "inline") as runtime:
        session = runtime.session("s")
        for _ in range(40):  # so that some are queued, and some are in a snapshot
            await session.start("visible", **given)
        assert "token of 11 characters" in (await session.wait()).text
        assert "message-queued" in {event.type for event in await session.events()}
        assert sql(store, "SELECT count(*) FROM snapshots") == [(1,)]
        written = store.with_name("log.db-wal").read_bytes()
    written += b"".join(path.read_bytes() for path in store.parent.rglob("*") if path.is_file())
    assert b"visible" in written
    assert b"SECRET" not in written
