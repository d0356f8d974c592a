import asyncio
import json

import pytest

from swarmlog import InvalidRequest
from tests.puppet import arrival, fail, held, once, script, use


def text_of(chunks):
    text = ""
    for chunk in chunks:
        text = text.removesuffix(chunk.content) if chunk.type == "discard" else text + chunk.text
    return text


async def collect(chunks):
    return [chunk async for chunk in chunks]


async def test_a_stream_tells_of_text_tools_and_nodes_and_ends_with_the_reply(session):
    chunks = await collect(session.stream(script(["Looking. ", use("look")], "Found.")))
    assert text_of(chunks) == "Looking. \n\nFound."
    tools = [(each.type, each.tool, each.outcome) for each in chunks if each.mode == "tools"]
    assert tools == [("on_tool_start", "look", None), ("on_tool_end", "look", "ok")]
    assert [each.node for each in chunks if each.node] == ["model", "tools", "model"]
    assert [each.reply for each in chunks if each.reply] == [chunks[-1].reply]
    assert chunks[-1].reply == await session.wait()
    assert [each.seq for each in chunks] == sorted(each.seq for each in chunks)
    assert all(json.loads(each.model_dump_json())["mode"] for each in chunks)


async def test_modes_choose_the_chunks(session):
    chunks = await collect(session.stream(script(use("look")), modes=["tools"]))
    assert [each.type for each in chunks] == ["on_tool_start", "on_tool_end", "reply"]
    with pytest.raises(InvalidRequest, match="Did you mean 'messages'"):
        await anext(session.stream("hi", modes=["message"]))


async def test_text_comes_while_the_model_is_still_writing(session, gate):
    stream = session.stream(script(held(gate, "One two", say="One")), modes="messages")
    assert (await anext(stream)).text == "One"
    gate.touch()
    assert [each.text for each in await collect(stream)] == [" two", ""]


async def test_half_an_answer_is_taken_back(session, tmp_path):
    broken = once(tmp_path / "n", fail("broken", True, say="The wro"), "The right one.")
    chunks = await collect(session.stream(script(broken), modes="messages"))
    assert [each.type for each in chunks] == ["text", "discard", "text", "reply"]
    assert text_of(chunks) == chunks[-1].reply.text == "The right one."


async def test_a_cancelled_answer_is_taken_back(session, gate):
    stream = session.stream(script(held(gate, say="Half")), modes="messages")
    await anext(stream)
    await session.cancel()
    assert [each.type for each in await collect(stream)] == ["discard", "reply"]


async def test_follow_gives_the_past_then_the_text_so_far_then_the_rest(session, gate):
    await session.send("first")
    after = (await session.events())[-1].seq
    await session.start(script(use("look"), held(gate, "One two", say="One")))
    await arrival(gate)
    following = session.follow(after=after, modes=["tools", "messages"])
    seen = [await anext(following) for _ in range(3)]
    assert [each.type for each in seen] == ["on_tool_start", "on_tool_end", "text"]
    gate.touch()
    assert text_of(seen + await collect(following)) == "One two"


async def test_following_from_the_start_gives_every_reply(session, ledger):
    replies = [await session.send(f"m{number}") for number in range(40)]
    replies.append(await session.send(script(use("pay_approved", ledger=ledger))))
    replies.append(await session.approve(replies[-1].pending[0].call_id))
    assert [each.reply for each in await collect(session.follow()) if each.reply] == replies


async def test_another_runtime_can_follow(session, neighbour):
    following = asyncio.create_task(collect(neighbour.session(session.id).follow()))
    await session.send("hello")
    assert text_of(await following) == "heard hello"


async def test_a_reader_that_never_reads_does_not_slow_the_turn(session):
    stream = session.stream(script(use("look"), use("look"), "End."))
    first = await anext(stream)
    assert (await session.wait()).text == "End."
    await session.send("and on")
    assert text_of([first, *await collect(stream)]) == "End."


async def test_a_queued_or_repeated_stream_shows_only_its_own_turn(session, gate):
    await session.start(script(held(gate, "other", say="oth")))
    await session.start("mine", key="k")
    queued = asyncio.create_task(collect(session.stream("mine", key="k")))
    gate.touch()
    assert text_of(await queued) == "heard mine"
    await session.send("later")
    assert text_of(await collect(session.stream("mine", key="k"))) == "heard mine"


async def test_a_stream_ends_when_it_must_wait(session, ledger):
    for text in (script(use("pay_approved", ledger=ledger)), "behind it"):
        assert (await collect(session.stream(text)))[-1].reply.status == "waiting"


async def test_following_from_an_event_that_is_not_there_is_refused(session):
    await session.send("hi")
    with pytest.raises(InvalidRequest, match="no event 999"):
        await anext(session.follow(after=999))
