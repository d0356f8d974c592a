"""No content locks a session: a request that is refused for its length is made smaller."""

import pytest

from swarmlog import Agent, Runtime
from swarmlog.definitions.model import ProviderError
from swarmlog.testing import call
from tests.files.samples import picture
from tests.projections.chatting import Chat
from tests.providers.server import server
from tests.puppet import of_type

__all__ = ["server"]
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


@pytest.mark.parametrize("content", [PASTE, list(range(20_000))], ids=["text", "list"])
async def test_the_arguments_of_a_call_that_has_run_are_cut_too(store, content):
    saved = []

    def save(path: str, content: str | list[int]) -> str:
        saved.append(content)
        return "Saved."

    def reply(request):
        if len(str(request.messages)) > 20_000:
            return ProviderError("The prompt is too long.", too_long=True)
        return "Done." if saved else call("save", path="a.txt", content=content)

    chat = Chat(reply=reply)
    async with chat.running(store, tools=[save]) as session:
        assert (await session.send("Save it.")).text == "Done."
    shown = chat.requests[-1].messages[1].calls[0].arguments
    assert saved == [content]
    assert shown["path"] == "a.txt" and "characters are cut" in shown["content"]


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


async def test_earlier_images_give_way_first_and_cost_no_text(store):
    chat = Chat(limit=12_000)
    async with chat.running(store) as session:
        await session.send("No nuts.")
        for name in "a.png", "b.png":
            await session.send("Look.", files=[(name, picture("PNG"))])
        assert [file.name for each in chat.requests[-1].messages for file in each.files] == [
            "b.png"
        ]
        assert "Left out" in chat.shown[2]
        await session.send("Well?")
    assert (len(chat.refused), len(chat.shown)) == (1, 7)


async def test_more_images_than_a_model_takes_lock_nothing(store):
    chat = Chat(limit=20_000)
    async with chat.running(store) as session:
        files = [(f"{number}.png", picture("PNG")) for number in range(6)]
        assert (await session.send("Look.", files=files)).status == "done"
        assert 0 < len(chat.requests[-1].messages[-1].files) < 6
        refusals = len(chat.refused)
        assert (await session.send("Well?")).status == "done"
    assert len(chat.refused) == refusals


@pytest.mark.parametrize("protocol", ["anthropic", "chat", "responses"])
async def test_a_provider_s_own_refusal_shrinks_the_request(store, server, monkeypatch, protocol):
    server.context_limit, server.default = 4000, "OK."
    agent = Agent("a", **server.model(protocol, monkeypatch))
    async with Runtime(agent, store, "inline") as runtime:
        assert (await runtime.session("s").send(PASTE)).text == "OK."
        sent = len(server.bodies)
        for _ in range(3):
            assert (await runtime.session("s").send("Well?")).text == "OK."
    assert len(server.bodies) == sent + 3
