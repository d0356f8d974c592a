"""What `types` picks from the feed, and what `emit` refuses."""

import asyncio
from datetime import date
from types import SimpleNamespace

import pytest

from swarmlog import (
    Agent,
    Hooks,
    InvalidRequest,
    Policy,
    Runtime,
    RuntimeClosed,
    State,
    Swarm,
    ToolContext,
    tool,
)
from swarmlog.testing import ScriptedModel, call


def reply(request):
    cues = {
        "Ask.": ["One moment.", call("scout", input="Look.")],
        "Swear.": "Darn.",
        "Say nothing.": "",
    }
    last = request.messages[-1]
    is_mute = any(each.text == "Say nothing." for each in request.messages)
    return "" if is_mute else cues.get(last.text, f"Heard: {last.text}")


def desk(**more):
    scout = Agent("scout", ScriptedModel(reply))
    agent = Agent("desk", ScriptedModel(reply), tools=[scout.as_tool()])
    return Swarm("shop", [agent], **more)


async def read(runtime, *types, **more):
    return [each async for each in runtime.feed(types=types or None, **more)]


async def test_reply_picks_what_the_client_is_meant_to_get(store):
    policy = Policy("manners", lambda text: text != "Rude.", lambda text: text != "Darn.")
    adapter = SimpleNamespace(get=lambda: [{"role": "assistant", "text": "Loaded."}])
    settings = {"placeholders": ["Sorry."], "ban_message": "No.", "retries": 0}
    swarm = desk(policies=[policy], settings=settings, hooks=Hooks(history_adapter=adapter))
    async with Runtime(swarm, store, "inline") as runtime:
        session = runtime.session("s", client="ann")
        for text in ("Ask.", "Rude.", "Swear."):
            await session.send(text)
        await session.add_message("Remembered.", role="assistant")
        await session.say("I am a person.", by="eve")
        await (await session.fork("fork")).send("Forked.")
        await session.send("Say nothing.")
        items = await read(runtime, "reply")
        texts = ["One moment.", "Heard: Heard: Look.", "No.", "No.", "I am a person.", "Sorry."]
        assert [each.event.text for each in items] == texts
        assert {(each.session, each.client) for each in items} == {("s", "ann")}
        for message in await read(runtime, "message"):  # A page may begin anywhere.
            later = [each for each in items if each.position >= message.position]
            assert await read(runtime, "reply", after=message.position - 1) == later


async def test_an_item_says_whose_it_is_and_no_id_comes_twice(store):
    swarm = desk(states=[State("credit", 0, scope="client")])
    async with Runtime(swarm, store, "inline") as runtime:
        session = runtime.session("s", client="ann")
        await session.send("Ask.")
        await session.state("credit").set(1)
        await runtime.ban("bob")
        await (await session.fork("fork")).emit("own")
        before = await read(runtime)
        await runtime.erase(session="fork")
        await session.fork("fork")
        after = await read(runtime, after=before[-1].position)
    assert len({each.id for each in before + after}) == len(before + after)
    assert {each.parent for each in before if (each.session or "").startswith("child-")} == {"s"}
    of_fork = [each for each in before if each.fork]
    assert [e.event.type for e in of_fork if not e.copied] == ["forked", "steered", "custom"]
    others = {e.event.type: (e.client, e.swarm) for e in before + after if not e.session}
    assert others == {
        "state-changed": ("ann", "shop"),
        "ban": ("bob", "shop"),
        "erased": (None, None),
    }


async def test_a_runtime_gives_only_its_swarm_and_a_follower_ends_with_it(store):
    async with Runtime(Agent("other", "mock/echo"), store, "inline") as other:
        await other.session("theirs").emit("note")
    async with Runtime(desk(), store, "inline") as runtime:
        following = asyncio.create_task(read(runtime, follow=True))
        await runtime.session("ours").emit("note")
        assert [each.session for each in await read(runtime, "note")] == ["ours"]
    with pytest.raises(RuntimeClosed):
        await following


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"types": ["tool_result"]}, "Did you mean 'tool-result'"),
        ({"types": ["replies"]}, "Did you mean 'reply'"),
        ({"types": "call-wating"}, "Did you mean 'call-waiting'"),
        ({"types": ["replay"]}, "Did you mean 'reply'"),
        ({"types": ["repyl"]}, "Did you mean 'reply'"),
        ({"types": ["tool-reslut"]}, "Did you mean 'tool-result'"),
        ({"types": ["turn-end"]}, "Did you mean 'turn-ended'"),
        ({"types": ["bans"]}, "Did you mean 'ban'"),
        ({"types": "reply,message"}, "a list of names"),
        ({"types": []}, "types is empty"),
        ({"types": [1]}, "must hold names"),
        ({"after": -1}, "after must be"),
        ({"after": "5"}, "after must be"),
    ],
)
def test_a_mistake_is_refused_at_once(store, given, said):
    with pytest.raises(InvalidRequest, match=said):
        Runtime(desk(), store, "inline").feed(**given)


async def test_a_custom_event_may_have_any_name_but_a_built_in_one(store):
    async with Runtime(desk(settings={"max_result_bytes": 1000}), store, "inline") as runtime:
        session = runtime.session("s")
        for name, data, said in [
            ("reply", None, "swarmlog's own"),
            ("", None, "must be text"),
            ("big", "x" * 1000, "max_result_bytes"),
        ]:
            with pytest.raises(InvalidRequest, match=said):
                await session.emit(name, data)
        assert await read(runtime) == []
        await session.emit("tool_result", {"on": date(2026, 1, 2)})
        (item,) = await read(runtime, "custom:tool_result")
        assert item.event.data == {"on": "2026-01-02"} and await read(runtime, "custom") == [item]


async def test_a_call_keeps_the_events_before_its_error_and_none_once_it_is_cut_off(store):
    contexts = []

    @tool(timeout=0.05)
    async def work(ctx: ToolContext, then: str) -> str:
        contexts.append(ctx)
        ctx.emit(then)
        if then == "hang":
            await asyncio.Event().wait()
        ctx.emit("never", {"odd": object(), "big": "x" * 50_000}[then])
        return "Done."

    calls = [call("work", then=each) for each in ("odd", "big", "hang")]
    agent = Agent("a", ScriptedModel([*calls, "Done."]), tools=[work])
    swarm = Swarm("shop", [agent], settings={"max_result_bytes": 40_000})
    async with Runtime(swarm, store, "inline") as runtime:
        await runtime.session("s").send("Work.")
        assert [each.event.name for each in await read(runtime, "custom")] == ["odd", "big"]
        odd, big, cut = [each.event for each in await read(runtime, "tool-result")]
    assert "cannot be stored" in odd.content and "max_result_bytes" in big.content
    assert cut.outcome == "unknown"
    with pytest.raises(InvalidRequest, match="after its tool has returned"):
        contexts[0].emit("late")


async def test_a_long_result_is_whole(store):
    @tool
    def long() -> str:
        return "x" * 300_000

    agent = Agent("a", ScriptedModel([call("long"), "Done."]), tools=[long])
    async with Runtime(agent, store, "inline") as runtime:
        await runtime.session("s").send("Go.")
        (item,) = await read(runtime, "tool-result")
    assert item.event.whole and len(item.event.content) == 300_000


def test_ordinary_names_of_custom_events_are_no_mistakes(store):
    names = ["note", "bank", "repay", "refunded", "customer", "massage", "tool-used", "custom:a,b"]
    assert Runtime(desk(), store, "inline").feed(types=names)


async def test_reply_holds_through_merges_edits_notices_and_refused_text_beside_calls(store):
    began, free = asyncio.Event(), asyncio.Event()

    @tool(read_only=True)
    def look() -> str:
        return "Seen."

    async def answer(request):
        began.set()
        await free.wait()
        text = request.messages[-1].text
        return "" if "Psst." in text else ["Darn.", call("look")] if text == "Swear." else text

    policy = Policy("manners", check_output=lambda text: text != "Darn.", message="No.")
    swarm = Swarm("shop", [Agent("desk", ScriptedModel(answer), tools=[look])], policies=[policy])
    async with Runtime(swarm, store, "inline") as runtime:
        session = runtime.session("s")
        await session.add_message("Remembered.", role="assistant")
        first = asyncio.create_task(session.send("One."))
        await began.wait()
        second = asyncio.create_task(session.send("Two.", on_busy="merge"))
        await anext(runtime.feed(types=["message-received"], follow=True))
        free.set()
        given = [await second]
        assert await first == given[0] and "Two." in given[0].text
        await session.notify("Psst.")
        assert (await session.wait()).text == ""
        given += [last := await session.send("Swear."), await session.edit(last.turn, "Three.")]
        given.append(await session.regenerate())
        texts = [each.event.text for each in await read(runtime, "reply")]
    assert texts == [each.text for each in given] and texts[1:] == ["No.", "Three.", "Three."]
