"""What the model sees."""

import random

import pytest

from swarmlog import tool
from swarmlog.events.log import read_all, session_stream
from swarmlog.events.stores.locations import open_log
from swarmlog.history.reports import recorded_request
from tests.projections.conftest import look


@pytest.mark.parametrize(
    ("keep", "earlier"),
    [
        (0, []),
        (1, []),
        (2, ["2", "re 2"]),
        (3, ["2", "re 2"]),
        (5, ["look", "re look", "2", "re 2"]),
        (6, ["look", "look", "seen", "re look", "2", "re 2"]),
        (99, ["1", "re 1", "look", "look", "seen", "re look", "2", "re 2"]),
    ],
)
async def test_the_cut_moves_forward_to_a_user_s_message(talk, keep, earlier):
    await talk.say("1", "look", "2", "3", settings={"keep_messages": keep})
    assert talk.shown == [*earlier, "3"]


async def test_the_prompt_and_the_running_turn_are_outside_the_count(talk):
    await talk.say("1", "look", instructions="Serve.", settings={"keep_messages": 2})
    assert talk.requests[-1].system == "Serve."
    assert talk.shown == ["1", "re 1", "look", "look", "seen"]


async def test_a_rejected_reply_is_seen_only_in_its_own_turn(talk):
    await talk.say("think stumble")
    assert talk.shown[1].startswith("Your reply was empty")
    await talk.say("next", settings={"keep_messages": 2})
    assert talk.shown == ["think stumble", "re think stumble", "next"]


async def test_the_message_of_a_failed_turn_stays(talk):
    await talk.say("fail", "next")
    assert talk.shown == ["fail", "next"]


async def test_a_wider_window_brings_back_what_had_left_it(talk):
    await talk.say(*map(str, range(50)), settings={"keep_messages": 2})
    async with talk.running(settings={"keep_messages": 2}) as session:
        await session.send("wide", settings={"keep_messages": 100})
        assert talk.shown[::2] == [*map(str, range(50)), "wide"]
        await session.send("narrow")
        assert talk.shown == ["wide", "re wide", "narrow"]
    await talk.say("wide again", settings={"keep_messages": 104})
    assert talk.shown[0] == "0"


@pytest.mark.parametrize("seed", range(3))
async def test_any_conversation_is_cut_by_the_rule_and_replayed_as_it_was(talk, seed):
    chance, words = random.Random(seed), ["look", "look", "aloud", "think", "stumble", "fail"]
    async with talk.running(settings={"max_tool_calls": 2, "keep_messages": 6}) as session:
        turns = []
        for number in range(30):
            chosen = [str(number), *chance.sample(words, chance.randrange(4))]
            text, keep, first = " ".join(chosen), chance.randrange(12), len(talk.requests)
            await session.send(text, settings={"keep_messages": keep})
            kept = [message for turn in by_the_rule(turns, keep) for message in turn]
            shown = [(each.role, each.text) for each in talk.requests[first].messages]
            assert shown == [*kept, ("user", text)]
            turns.append([("user", text), *answers_to(text)])
    log = await open_log(str(talk.store), create=False)
    events = await read_all(log, session_stream("s"))
    for number, request in enumerate(talk.requests, 1):
        assert await recorded_request(log, events, number) == request
    await log.close()


def by_the_rule(turns, keep):
    forms, room = [], keep
    for turn in reversed(turns):
        if len(turn) > 1:
            turn = turn if len(turn) <= room else [turn[0], turn[-1]]
            if (room := room - len(turn)) < 0:
                break
        forms.append(turn)
    kept, room = [], keep - sum(len(turn) for turn in forms if len(turn) > 2)
    for turn in forms:  # Unanswered messages share the room that the results leave.
        if len(turn) > 2 or (room := room - len(turn)) >= 0:
            kept.insert(0, turn)
    return kept


def answers_to(text):
    if "fail" in text:
        return []
    looks = 0 if "stumble" in text else text.count("look")
    calling = [("assistant", "Wait." if "aloud" in text else "")] if looks else []
    return [*calling, *[("tool", "seen")] * looks, ("assistant", f"re {text}")]


async def test_signed_thinking_goes_back_with_its_call_also_after_a_restart(talk):
    async with talk.running(tools=[tool(look, approval=True)]) as session:
        (pending,) = (await session.send("think look aloud")).pending
    async with talk.running(tools=[tool(look, approval=True)]) as session:
        await session.approve(pending.call_id)
    reply = talk.requests[-1].messages[1]
    assert (reply.native.parts, reply.text, reply.calls[0].tool) == ((1,), "Wait.", "look")
    await talk.say("next")
    assert talk.thoughts == [1, 2]


@pytest.mark.parametrize(
    "change", [{"instructions": "New."}, {"tools": []}, {"settings": {"keep_messages": 2}}]
)
@pytest.mark.parametrize(("text", "thoughts"), [("think", []), ("think loosely", [2])])
async def test_signed_thinking_is_left_out_once_what_came_before_it_changes(
    talk, change, text, thoughts
):
    await talk.say("first", text)
    await talk.say("next", **change)
    assert talk.shown[-3:] == [text, f"re {text}", "next"]
    assert talk.thoughts == thoughts


async def test_the_running_turn_keeps_its_thinking_while_the_window_slides(talk):
    await talk.say("think", "think", "think look", settings={"keep_messages": 2})
    assert talk.thoughts == [3]
