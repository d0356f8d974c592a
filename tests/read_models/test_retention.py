import asyncio
from datetime import timedelta

import pytest

from swarmlog import Agent, InvalidRequest, Projection, Runtime, State, Swarm, tool
from swarmlog.events.stores.sqlite import file
from swarmlog.testing import FakeClock, ScriptedModel, call

DAYS = timedelta(days=90)


@tool(approval=True)
def refund() -> str:
    return "Paid."


def shop(tools=(refund,)):
    def script(request):
        last = request.messages[-1]
        return call(last.text) if last.role == "user" and last.text != "hi" else "Hello."

    turns = Projection("turns", 0, lambda n, item: n + 1, ["turn-started"], "shared")
    states = [State("kept", 0, scope="client"), State("draft", 0, "session", persist=False)]
    agent = Agent("a", ScriptedModel(script), tools=tools, settings={"wait_timeout": None})
    return Swarm("shop", [agent], projections=[turns], states=states)


async def test_idle_sessions_go_in_one_rewrite_and_usage_keeps_its_totals(store, monkeypatch):
    wipes, wipe = [], file.wipe
    monkeypatch.setattr(file, "wipe", lambda db: wipes.append(wipe(db)))
    clock = FakeClock()
    async with Runtime(shop(), store, "inline", clock=clock) as runtime:
        for name in ("old-marker", "older-marker", "timed", "back"):
            await runtime.session(name, "ann").send("hi")
        await runtime.session("old-marker").state("kept").set(1)
        await runtime.session("old-marker").state("draft").set(1)
        await runtime.session("waits").send("refund")
        await runtime.session("timed").schedule("Wake up.", after=timedelta(days=365))
        await clock.advance(timedelta(days=91))
        await runtime.session("back").send("hi")
        assert await runtime.projection("turns").get() == 6

        assert await runtime.erase(idle_for=DAYS) == 2 and len(wipes) == 1
        assert {each.id for each in await runtime.sessions()} == {"timed", "back", "waits"}
        assert b"-marker" not in store.read_bytes()
        assert await runtime.projection("turns").get() == 4
        rows = await runtime.usage(["client", "session"])
        assert {(row["client"], row["session"]): row["calls"] for row in rows} == {
            ("ann", "back"): 2,
            ("ann", "timed"): 1,
            ("waits", "waits"): 1,
            (None, None): 2,
        }
        again = runtime.session("old-marker", "ann")
        assert (await again.state("kept").get(), await again.state("draft").get()) == (1, 0)
        assert await runtime.erase(idle_for=DAYS) == 0
        for mistake in ({"idle_for": 90}, {"idle_for": -DAYS}, {"idle_for": DAYS, "client": "a"}):
            with pytest.raises(InvalidRequest, match="idle_for"):
                await runtime.erase(**mistake)


async def test_a_session_whose_background_call_waits_stays(store):
    @tool(approval=True, background=True)
    def later() -> str:
        return "Done."

    async with Runtime(shop([later]), store, "inline") as runtime:
        await runtime.session("s").send("later")
        assert await runtime.erase(idle_for=timedelta(0)) == 0


async def test_the_command_lists_asks_and_erases_and_a_copy_keeps_the_totals(store, agents):
    async with Runtime(shop(), store, "inline") as runtime:
        await runtime.session("s").send("hi")
        await runtime.session("waits").send("refund")

    def run():
        erase = "erase", "--store", store, "--idle-for"
        assert "No session" in agents(*erase, "90d").err
        assert agents(*erase, "0s", "--dry-run", "--yes").out == "s\n"
        assert agents("erase", "s", "--store", store, "--dry-run").out == "s\n"
        assert agents(*erase, "0s", piped=b"no\n").status == 1
        for unclear in ("90", "6M", "soon"):
            assert "90d" in agents(*erase, unclear, "--yes").error(2)
        assert "or else" in agents(*erase, "0s", "s").error(2)
        assert "1 session" in agents(*erase, "0s", piped=b"y\n").err
        rows = agents("usage", "--json", "--store", store).json
        assert {row["session"] for row in rows} == {None, "waits"}
        assert "(erased)" in agents("usage", "--store", store).out
        for _ in "12":
            assert agents("copy", store, copy := store.with_name("copy.db")).status == 0
            assert agents("usage", "--json", "--store", copy).json == rows

    await asyncio.to_thread(run)
