"""Thinking that leads a reply is no part of the answer."""

import threading

import pytest

from swarmlog import Agent, Runtime
from swarmlog.providers.thinking import ThinkingFilter
from swarmlog.testing import ScriptedModel
from tests.providers.server import Say, call

THOUGHTS = [
    "<think>Secret.</think>It is noon.",
    "\n<think>\nSecret, 1 < 2.\n</think>\n\nIt is noon.",
    "<thinking>Secret </think> secret.</thinking> It is noon.",
    "<THINK>Secret.</THINK><thought>Secret.</thought>\nIt is noon.",
    "<think></think>It is noon.",
    "Secret.</think>It is noon.",
    'Secret, "half quoted \n</think>\n\nIt is noon.',
    "Secret words </think>\nIt is noon.",
    "</think>It is noon.",
]
ANSWERS = [
    "  It is noon.",
    "<",
    "<thin",
    "<thinker>Rodin</thinker>",
    "1 < 2 </thi",
    "Models write <think>this</think>\nfirst.",
    "The tag </think> ends it.",
    "End it with </think>",
    "Split on `</think>`.",
    "```\n</think>\n```",
    '{"tag": "a</think>b"}',
]


def shown(text, size, is_open):
    pieces = []
    filter = ThinkingFilter(pieces.append, is_open)
    for start in range(0, len(text), size):
        filter.add(text[start : start + size])
    filter.add("", is_last=True)
    return pieces


@pytest.mark.parametrize("is_open", [False, True])
def test_the_cuts_between_pieces_change_nothing(is_open):
    meant = dict.fromkeys(THOUGHTS, "It is noon.") | {each: each for each in ANSWERS}
    meant |= {"<think>Secret, and cut": "", "<think>a</think>Use </think>\n": "Use </think>\n"}
    for text, answer in meant.items():
        for size in range(1, len(text) + 1):
            pieces = shown(text, size, is_open)
            if None in pieces:
                assert not is_open and "<think>" not in text
                pieces = pieces[pieces.index(None) + 1 :]
            assert "".join(pieces) == answer, (text, size)


async def test_a_scripted_model_and_its_summaries(store):
    def reply(request):
        return f"<think>Secret plan.</think>\nA {request.purpose}."

    model = ScriptedModel(reply, word_delay=0.001)
    agent = Agent("a", model, settings={"compact": True, "keep_messages": 2})
    async with Runtime(agent, store, "inline") as runtime:
        session = runtime.session("s")
        for _ in range(3):
            chunks = [each async for each in session.stream("Hi.", "messages")]
            assert "".join(each.text for each in chunks) == chunks[-1].reply.text == "A chat."
        events = await session.events()
    assert [each.text for each in events if each.type == "summarized"] == ["A summarization."]
    assert "Secret" not in str(events)


async def test_a_served_model_beside_a_call_and_at_the_cap(server, talk):
    server.script(Say("<think>Secret.</think>", [call("clock")]), THOUGHTS[1])
    server.script(Say("<think>Secret, and", stop="length"))
    session = await talk()
    assert (await session.send("Time?")).text == "It is noon."
    assert "max_tokens" in (await session.send("Sure?")).error
    assert "Secret" not in str(await session.history())


@pytest.mark.parametrize("protocol", ["chat"])
async def test_a_model_that_omits_the_opening_tag_is_held_from_then_on(server, talk):
    text, hold = "Secret one two three.\n</think>\nNoon.", threading.Event()
    server.script(Say(text, hold=hold), text, Say("Secret, and", stop="length"))
    session = await talk()
    first = []
    async for chunk in session.stream("Time?", "messages"):
        first.append(chunk)
        hold.set()
    assert ("discard" in [each.type for each in first], first[-1].reply.text) == (True, "Noon.")
    second = [each async for each in session.stream("Sure?", "messages")]
    assert "".join(each.text for each in second) == "Noon."
    assert "max_tokens" in (await session.send("Really?")).error


@pytest.mark.parametrize("protocol", ["chat"])
async def test_a_summary_that_is_all_thinking_names_the_cap(server, talk, caplog):
    server.script("One.", "Two.", Say("<think>Secret", stop="length"), "Three.")
    session = await talk(settings={"compact": True, "keep_messages": 2})
    assert [(await session.send("Hi.")).text for _ in range(3)][-1] == "Three."
    assert "max_tokens" in caplog.text


@pytest.mark.parametrize("protocol", ["messages"])
async def test_a_tag_that_a_hosted_model_repeats_costs_no_later_answer(server, talk):
    server.script("You wrote:\n</think>\nOdd.", Say("A long answer that", stop="length"))
    session = await talk()
    await session.send("Repeat this.")
    assert (await session.send("Explain.")).text == "A long answer that"
