"""No content locks a session: a request that is refused for its length is made smaller."""

import pytest

from tests.projections.chatting import Chat
from tests.puppet import of_type

PASTE = "word " * 40_000


@pytest.mark.parametrize(
    "sent",
    [
        {"text": PASTE},
        {"text": "字" * 100_000},
        {"text": "Read.", "files": [("a.txt", PASTE.encode())]},
        {"text": "fetch 45000 45000"},
    ],
)
async def test_content_larger_than_the_window_is_cut_and_later_turns_pay_no_refusal(store, sent):
    chat = Chat(limit=20_000)
    async with chat.running(store) as session:
        await session.send("No nuts.")
        reply = await session.send(sent["text"], files=sent.get("files"))
        assert reply.status == "done"
        assert any("characters are cut" in each for each in chat.shown)
        assert len(await of_type(session, "request-too-long")) == len(chat.refused)
    refusals = len(chat.refused)
    async with chat.running(store) as session:
        for number in range(15):
            assert (await session.send(f"short {number}")).status == "done"
    assert "No nuts." in chat.shown
    assert len(chat.refused) == refusals


async def test_a_conversation_that_outgrows_a_small_model_goes_on(store):
    chat = Chat(limit=8000)
    async with chat.running(store) as session:
        for _ in range(60):
            assert (await session.send("word " * 100)).status == "done"
            assert chat.shown[-1] == "word " * 100
        await session.send("word " * 1500)
    assert (len(chat.refused), chat.shown[-1]) == (1, "word " * 1500)


async def test_instructions_that_are_too_long_fail_the_turn_and_shrink_no_later_one(store):
    chat = Chat(limit=8000)
    async with chat.running(store) as session:
        await session.send("word " * 1000)
        reply = await session.send("Well?", settings={"system_prompt": "rule " * 2000})
        assert (reply.status, "too long" in reply.error) == ("failed", True)
        await session.send("Again.")
    assert chat.shown == ["word " * 1000, "OK.", "Well?", "Again."]
