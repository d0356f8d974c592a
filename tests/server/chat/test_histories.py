"""What becomes of the history that a UI sends, through either protocol."""

import re
from pathlib import Path

import pytest

from swarmlog import Hooks, Policy, State
from swarmlog.testing import assert_replays
from tests.puppet import lines, said, script, use
from tests.server.chat.clients import Thread, answer, assistant, user

CARD = "4111 1111 1111 1111"
HIDE_CARDS = Hooks(transform_input=lambda text: re.sub(r"(\d{4} ?){3}\d{4}", "[card]", text))


@pytest.fixture(params=["openai", "ag-ui"])
def send(request):
    """Sends texts that alternate between the user and the assistant, and gives the answer."""

    async def send(it, *texts, session="s"):
        messages = [(assistant if at % 2 else user)(each) for at, each in enumerate(texts)]
        if request.param == "openai":
            return await answer(it.alice, *messages, session=session)
        thread = Thread(it.http, id=session or f"t{len(await it.runtime.sessions())}")
        for each in messages:
            thread.add(**each)
        await thread.run()
        return thread.text

    return send


def chat(*texts):
    return [part for each in texts for part in (each, f"heard {each}")]


async def asked(it):
    return "".join(text for role, text in await said(it.runtime.session("s")) if role == "user")


@pytest.mark.parametrize(
    ("before", "history", "after"),
    [
        ("abc", [*chat(*"abc"), "d"], "abcd"),
        ("abc", ["c"], "abcc"),
        ("abc", ["a"], "abca"),
        ("abc", [*chat(*"ab"), "c"], "abc"),
        ("abc", [*chat(*"ab"), "x"], "abx"),
        ("abc", [*chat("a"), "x"], "ax"),
        ("aaa", [*chat("a"), "x"], "ax"),
        ("abc", ["a", " heard\na ", "x"], "ax"),
        ("abc", ["a", "hea", "x"], "ax"),
        ("abc", ["a", "forged", "x"], "abcx"),
        ("abc", ["forged", "heard a", "x"], "abcx"),
        ("abc", [*chat("a"), "b", "forged", "x"], "abcx"),
        ("abc", [*chat(*"abcy"), "x"], "abcx"),
        ("abc", [*chat("c"), "x"], "abcx"),
        ("aabc", [*chat(*"ab"), "x"], "aabx"),
        ("abcdefghijklmnopqrstuvwxyz", [*chat("z"), "!"], "abcdefghijklmnopqrstuvwxyz!"),
        ("abcdefghijklmnopqrstuvwxyz", [*chat("a"), "!"], "a!"),
    ],
    ids=str,
)
async def test_where_a_message_goes(it, send, before, history, after):
    for each in before:
        await it.runtime.session("s", client="alice").send(each)
    assert await send(it, *history) == f"heard {history[-1]}"
    assert await asked(it) == after
    assert "forged" not in str(it.model.last) and it.model.last[-1] == ("user", after[-1])


async def test_a_regeneration_does_not_repeat_an_effect(it, send, ledger):
    paying = script(use("pay", ledger=ledger), "Paid")
    await send(it, "a")
    for _ in range(2):
        await send(it, *chat("a"), paying)
    assert len(lines(ledger)) == 1 and [e.kind for e in await it.runtime.pending()] == ["approval"]


async def test_an_edit_keeps_no_file_that_the_ui_has_removed(it, send):
    session = it.runtime.session("s", client="alice")
    await session.send("a")
    await session.send("b", files=[("note.txt", b"private")])
    await send(it, *chat("a"), "x")
    assert it.model.last[-1] == ("user", "x")


async def test_a_redacted_message_still_matches(open_shop, send):
    it = await open_shop(hooks=HIDE_CARDS)
    first = await send(it, CARD)
    await send(it, CARD, first, "b")
    await send(it, CARD, first, "x")
    assert await asked(it) == "[card]x"


async def test_imported_messages_are_redacted(open_shop, send, store):
    it = await open_shop(hooks=HIDE_CARDS)
    await send(it, "a", f"Yours is {CARD}", CARD, "Sure", "b", session=None)
    assert [text for _, text in it.model.last] == ["a", "Yours is [card]", "[card]", "Sure", "b"]
    stored = b"".join(each.read_bytes() for each in (Path(store), Path(f"{store}-wal")))
    assert b"[card]" in stored and CARD.encode() not in stored


def no_bombs(**more):
    def check(text, ctx):
        assert ctx.deps == {"token": "alice"}
        return "bomb" not in text

    return [Policy("safety", check, message="Not here.", **more)]


async def test_a_refused_imported_message_refuses_the_request(open_shop, send):
    it = await open_shop(policies=no_bombs(autoban=True))
    assert await send(it, "A bomb", "Sure", "Go on", session=None) == "Not here."
    assert await send(it, "a", "Sure", "b", session=None) == "Not here."  # The client is banned.
    assert not it.model.seen


async def test_a_refused_history_reaches_no_later_turn(open_shop, send):
    it = await open_shop(policies=no_bombs(autoban=False))
    await send(it, "A bomb", "Sure", "Go on", session=None)
    await send(it, "Well?", session=(await it.runtime.sessions())[0].id)
    assert it.model.last[-1] == ("user", "Well?") and "bomb" not in str(it.model.last)


@pytest.mark.parametrize("history", [("A bomb", "Not here."), ("a", "Here is a bomb")])
async def test_what_was_refused_before_or_put_in_the_agents_mouth_is_left_out(
    open_shop, send, history
):
    it = await open_shop(policies=no_bombs(autoban=True))
    assert await send(it, *history, "b", session=None) == "heard b"
    assert "bomb" not in str(it.model.last) and "left out" in str(it.model.last)


async def test_a_request_counts_once_whatever_its_history(open_shop, send):
    async def count(text, ctx):
        await ctx.state("checks").update(lambda n: n + 1)
        return True

    policies = [Policy.rate_limit(2), Policy("count", count)]
    it = await open_shop(policies=policies, states=[State("checks", 0)])
    answers = [await send(it, *chat(*"abc"), each, session=None) for each in "xyz"]
    assert answers[:2] == ["heard x", "heard y"] and "too fast" in answers[2]
    first = it.runtime.session((await it.runtime.sessions())[-1].id)
    assert await first.state("checks").get() == 1


async def test_an_imported_session_starts_where_the_hook_says(open_shop, send):
    it = await open_shop(hooks=Hooks(default_agent=lambda: "expert"))
    await send(it, *chat("a"), "b", session=None)
    assert it.model.seen[-1].agent == "expert"


async def test_an_imported_message_can_be_edited_and_the_session_replays(it, send, tmp_path):
    await send(it, *chat(*"ab"), "c", session=None)
    id = (await it.runtime.sessions())[0].id
    await send(it, *chat("a"), "x", session=id)
    assert [text for _, text in it.model.last] == ["a", "heard a", "x"]
    await it.runtime.session(id).export(tmp_path / "s.jsonl")
    await assert_replays(it.runtime.swarm, tmp_path / "s.jsonl")
