"""Custom events, and the feed as a runtime gives it."""

import asyncio

import pytest

from swarmlog import Agent, InvalidRequest, Runtime, ToolContext, tool
from swarmlog.testing import ScriptedModel, assert_replays, call


@tool
def refund(ctx: ToolContext, amount: int) -> str:
    data = {"amount": amount, "secret": "unseen"}
    ctx.emit("refund-paid", data)
    data["amount"] = 0
    ctx.emit("audited")
    return "Paid."


def answer(request):
    assert "unseen" not in repr(request)
    return call("refund", amount=49) if request.messages[-1].text == "Refund." else "Done."


till = Agent("till", ScriptedModel(answer), tools=[refund])


async def test_emitted_events_commit_with_the_result_reach_a_follower_and_replay(kind, store):
    async with Runtime(till, store, kind) as runtime:
        following = runtime.feed(types=["refund-paid"], follow=True)
        first = asyncio.ensure_future(anext(following))
        session = runtime.session("s", client="ann")
        await session.emit("visited", ["unseen"])
        assert (await session.send("Refund.")).text == "Done."
        with pytest.raises(InvalidRequest, match="event 'odd' cannot be stored: a object"):
            await session.emit("odd", {"value": object()})
        item, events = await first, await session.events()
        await following.aclose()
        assert [each.event async for each in runtime.feed()] == events
    assert (item.session, item.client, item.event.data["amount"]) == ("s", "ann", 49)
    together = [each for each in events if each.commit == item.event.commit]
    assert [getattr(each, "name", each.type) for each in together[:3]] == [
        "refund-paid",
        "audited",
        "tool-result",
    ]
    await asyncio.to_thread(assert_replays, till, await exported(store))


async def exported(store):
    from swarmlog.cli.program import run

    path = store.with_name("s.jsonl")
    await asyncio.to_thread(run, ["export", "s", "--to", str(path), "--store", str(store)])
    return path
