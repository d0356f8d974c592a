"""What a client gave or was shown reaches the model, or the cut is marked."""

import asyncio

import pytest

from swarmlog import Policy, tool
from swarmlog.definitions.model import Completion
from swarmlog.testing import call
from tests.projections.chatting import Chat
from tests.puppet import of_type, said, until

COMPACT = {"compact": True, "keep_messages": 0}


async def test_a_rescue_flushes_for_its_own_turn_only(store):
    chat = Chat(reply=lambda request: "" if 2 <= request.number <= 4 else "OK.")
    async with chat.running(store) as session:
        await session.send("No nuts.")
        await session.send("Hm.")
        assert "No nuts." not in chat.shown
        await session.send("A cake?")
    assert chat.shown == ["No nuts.", "OK.", "Hm.", "OK.", "A cake?"]


async def test_a_summary_at_the_output_cap_is_marked(store):
    chat = Chat(reply=lambda r: "OK." if r.purpose == "chat" else Completion("Half", stop="length"))
    async with chat.running(store, settings=COMPACT) as session:
        await session.send("one")
        await session.send("two")
    assert "Half\n[The summary was cut off" in chat.requests[-1].system


async def test_compaction_reads_long_messages_and_files(store):
    chat = Chat()
    async with chat.running(store, settings=COMPACT) as session:
        await session.send(
            f"{'word ' * 2000} middle {'word ' * 2000}", files=[("a.txt", b"Code 7")]
        )
        await session.send("two")
    (prompt,) = [each.messages[0].text for each in chat.summaries]
    assert ("middle" in prompt, "Code 7" in prompt, "cut" in prompt) == (True, True, False)


async def test_compaction_marks_what_its_model_has_no_room_for(store):
    chat = Chat(limit=20_000)
    async with chat.running(store, settings=COMPACT) as session:
        await session.send("word " * 40_000)
        await session.send("two")
    assert "characters are cut" in chat.summaries[-1].messages[0].text
    assert "The gist." in chat.requests[-1].system


@pytest.mark.parametrize("settings", [{}, COMPACT])
async def test_interrupted_messages_are_checked_by_the_next_turn(store, settings):
    chat, opened, told = Chat(), asyncio.Event(), []

    async def is_polite(text):
        await opened.wait()
        return "darn" not in text

    class Adapter:
        def set(self, message):
            told.append(message.text)

    given = {"settings": settings, "hooks": {"history_adapter": Adapter()}}
    async with chat.running(store, [Policy("manners", is_polite)], **given) as session:
        for text in "one", "darn", "two", "three":
            await session.start(text, on_busy="interrupt")
        opened.set()
        await session.wait()
        await until(lambda: told == ["one", "two", "three", "OK."], 10)
    if settings:
        assert '[{"user": "one"}, {"user": "two"}]' in chat.summaries[0].messages[0].text
    else:
        assert chat.shown == ["one", "two", "three"]


@pytest.mark.parametrize("how", ["shown", "held", "tools", "unread"])
async def test_the_model_sees_what_was_shown_of_a_cancelled_answer(store, how):
    chat = Chat(reply=lambda r: "Tea, or coffee" if len(chat.requests) == 1 else "OK.")
    policies = [Policy("p", check_output=lambda text: True)] * (how == "held")
    async with chat.running(store, policies, word_delay=3600) as session:
        chunks = []

        async def read():
            if how == "unread":
                await session.send("Options?")
                return
            async for chunk in session.stream("Options?", "tools" if how == "tools" else None):
                chunks.append(chunk)

        reading = asyncio.create_task(read())
        await until(lambda: chunks if how == "shown" else chat.requests)
        await session.cancel()
        await reading
        chat.reply = lambda request: RuntimeError("Only the request matters.")
        await session.send("The first one.")
        assert await said(session) == [("user", "Options?"), ("user", "The first one.")]
    cut_off = ["Tea,\n[This reply was cut off here.]"] * (how == "shown")
    assert chat.shown == ["Options?", *cut_off, "The first one."]


async def test_results_are_in_the_order_of_the_calls(store):
    @tool
    async def echo(word: str) -> str:
        if word != "c":
            await until(lambda: is_next(word))
        return word

    async def is_next(word):
        return len(await of_type(session, "tool-result")) == "cab".index(word)

    chat = Chat(reply=lambda r: [call("echo", word=w) for w in "abc"] if r.number == 1 else "OK.")
    async with chat.running(store, tools=[echo], settings={"max_tool_calls": 3}) as session:
        await session.send("Go.")
        assert chat.shown[2:] == ["a", "b", "c"]
        await session.send("Next.")
        assert [each.content for each in await of_type(session, "tool-result")] == ["c", "a", "b"]
    assert chat.shown[2:5] == ["a", "b", "c"]
