"""Editing and regenerating. After each test, replay must give every request as it was seen."""

import asyncio
import json
from random import Random

import pytest

from swarmlog import Agent, InvalidRequest, SessionBusy, tool
from swarmlog.events.codec import encode
from tests.actors.swarms.desk import BACK, desk, fresh, texts, to
from tests.bank import through
from tests.history.taping import replays
from tests.puppet import Puppet, arrival, lines, note, of_type, said, script, use


@pytest.fixture
async def session(runtime, folder):
    yield (session := fresh(runtime))
    if await session.events():
        await replays(desk(), folder / "log.db", session.id)


async def asked(session):
    return [text for role, text in await said(session) if role == "user"]


async def chat(session, *messages):
    for each in messages:
        await session.send(each)


async def test_regenerating_answers_the_last_message_in_place_of_its_turn(session, seen):
    await chat(session, "one", "two")
    for turn in (3, 4):
        reply = await session.regenerate()
        assert (reply.session, reply.turn, reply.text) == (session.id, turn, "heard two")
        assert texts(seen.last) == ["one", "heard one", "two"]
    assert [each.turn for each in await session.history()] == [1, 1, 4, 4]
    assert len(await of_type(session, "message")) == 8
    assert not await of_type(session, "window-restored")


async def test_an_edit_drops_the_later_turns_also_from_a_fork(session, seen):
    await chat(session, "one", "two", "three")
    assert (await session.edit(2, "deux")).text == "heard deux"
    assert texts(seen.last) == ["one", "heard one", "deux"]
    await (fork := await session.fork(f"{session.id}-fork")).send("four")
    assert texts(seen.last) == ["one", "heard one", "deux", "heard deux", "four"]
    assert await asked(fork) == ["one", "deux", "four"]
    await session.send("five")
    await session.edit(4, "zwei")
    assert texts(seen.last) == ["one", "heard one", "zwei"]
    await session.edit(1, "eins")
    assert (texts(seen.last), await asked(session)) == (["eins"], ["eins"])


async def test_a_repeated_key_runs_nothing(session):
    await chat(session, "one", "two")
    edited, again = await session.edit(1, "un", key="e"), await session.regenerate(key="r")
    events = await session.events()
    assert await session.edit(1, "un", key="e") == edited
    assert await session.regenerate(key="r") == again
    assert await session.events() == events


async def test_what_cannot_be_edited_is_refused_and_nothing_is_stored(session):
    with pytest.raises(InvalidRequest, match="no message to answer again"):
        await session.regenerate()
    with pytest.raises(InvalidRequest, match="has no turn 1"):
        await session.edit(1, "x")
    assert await session.events() == []
    await session.send("one")
    await session.regenerate()
    await session.call_tool("echo", {"value": 1})
    events = await session.events()
    for turn, text, why in [
        (1, "x", "replaced by turn 2"),
        (3, "x", "no message from the client"),
        (4, "x", "has no turn 4"),
        (0, "x", "number from 1"),
        ("2", "x", "number from 1"),
        (2, " ", "empty"),
        (2, "x" * 2**21, "max_message_bytes"),
    ]:
        with pytest.raises(InvalidRequest, match=why):
            await session.edit(turn, text)
    assert await session.events() == events
    assert (await session.regenerate()).text == "heard one"


async def test_a_refused_edit_drops_nothing(runtime, session, seen):
    await chat(session, "one", "two")
    assert (await session.edit(1, "darn")).status == "refused"
    await runtime.ban(session.id)
    assert (await session.edit(1, "polite")).status == "refused"
    await runtime.unban(session.id)
    await session.send("three")
    assert texts(seen.last) == ["one", "heard one", "two", "heard two", "three"]
    await session.edit(5, "trois")
    await session.send("four")
    await session.edit(6, "drei")
    assert texts(seen.last) == ["one", "heard one", "two", "heard two", "drei"]


async def test_the_message_keeps_its_files_and_metadata(session, seen):
    await session.send("Read.", files=[("a.txt", b"Tea is $5.")], metadata={"page": 1})
    await session.regenerate()
    await session.edit(2, "Sum up.")
    assert texts(seen.last) == ['Sum up.\n\n<file name="a.txt">\nTea is $5.\n</file>']
    assert (await session.history())[0].metadata == {"page": 1}


@pytest.mark.parametrize("again", ["", "expert intern"])
@pytest.mark.parametrize("first", ["", "expert intern"])
async def test_a_tool_that_had_an_effect_waits_by_any_path(session, seen, ledger, first, again):
    await session.send(script(through(first, use("pay", ledger=ledger))))
    reply = await session.edit(1, script(through(again, use("pay", ledger=ledger))))
    assert (reply.status, reply.pending[0].tool, len(lines(ledger))) == ("waiting", "pay", 1)
    assert (await session.approve(reply.pending[0].call_id)).status == "done"
    note = texts(seen.last)[0]
    assert "- pay {" in note and str(ledger) in note and "ended as ok" in note
    assert (await session.send(script(use("pay", ledger=ledger)))).status == "done"
    assert (texts(seen.last)[0], len(lines(ledger))) == (note, 3)


async def test_an_effect_is_remembered_through_further_edits(session, seen, ledger):
    await session.send(paying := script(use("pay", ledger=ledger)))
    await session.edit(1, "never mind")
    await session.regenerate()
    assert texts(seen.last)[0].count("- pay") == 1
    assert (await session.edit(3, paying)).status == "waiting"
    assert len(await asked(session)) == len(lines(ledger)) == 1


async def test_calls_without_an_effect_are_made_again_unasked(session, seen, ledger):
    reply = await session.send(script(use("look"), use("pay_approved", ledger=ledger)))
    await session.deny(reply.pending[0].call_id)
    assert (await session.edit(1, text := script(use("look")))).status == "done"
    assert texts(seen.last)[0] == text


async def test_an_external_tool_waits_for_a_person_first(session):
    reply = await session.send(script(use("ask_browser", question="?")))
    await session.answer(reply.pending[0].call_id, "yes")
    (call,) = (await session.regenerate()).pending
    assert call.kind == "approval"
    assert (await session.approve(call.call_id)).pending[0].kind == "external"


async def test_a_background_call_stays_pending_and_its_repeat_waits(start, store, seen, tmp_path):
    @tool(background=True, approval=lambda amount: amount > 100)
    def refund(amount: int) -> None:
        note(tmp_path / "ledger", amount)

    agent = Agent("a", Puppet(tmp_path / "requests"), tools=[refund])
    session = (runtime := await start(agent)).session("s")
    await session.send(script(use("refund", amount=500)))
    await session.say("I am on it.", by="bo")
    await session.regenerate()
    told = texts(seen.last)[0]
    assert "500} was still pending" in told and "operator told the user: I am on it." in told
    await session.edit(2, script(use("refund", amount=5)))
    assert [each.arguments["amount"] for each in await runtime.pending()] == [500, 5]
    assert lines(tmp_path / "ledger") == []
    await replays(agent, store)


async def test_a_key_is_sent_only_with_the_address_that_it_came_with(start):
    session = (await start(desk())).session("s")
    options = {"base_url": "http://proxy.invalid", "api_key": "first"}
    await session.send("one", options=options)
    with pytest.raises(InvalidRequest, match="'api_key', which is not stored"):
        await session.regenerate()
    assert (await session.regenerate(options={"api_key": "second"})).status == "done"
    assert (await session.regenerate(options={"base_url": None})).status == "done"
    asks = [each.ask for each in await of_type(session, "turn-started")]
    assert [(bool(e.options), e.secrets) for e in asks] == [(True, ("api_key",))] * 2 + [
        (False, ())
    ]


async def test_state_stays_as_it_is(session):
    await session.send("one")
    await session.state("count").set(3)
    await session.regenerate()
    assert await session.state("count").get() == 3


async def test_hand_offs_are_taken_back(start, store):
    session = (await start()).session("s")
    await chat(session, "one", script(to("b")), script(to("c")), script(BACK), "five")
    for turn, agent, stack in [(4, "c", ["b", "c"]), (3, "b", ["b"]), (2, "a", [])]:
        assert (await session.edit(turn, "again")).agent == agent
        assert [each.agent for each in (await session.history())[-2:]] == [agent, agent]
        assert (await session.regenerate()).agent == agent
        assert (await session.active_agent(), await session.stack()) == (agent, stack)
    await replays(desk(), store)


async def test_a_move_by_code_stands(session):
    await session.send("one")
    await session.go_to("b")
    assert (await session.regenerate()).agent == "b"


async def test_an_edit_stops_the_running_turn_and_the_queued_ones(session, seen, gate):
    await session.send("one")
    await session.start(script(use("look", gate=gate)))
    await arrival(gate)
    queued = asyncio.create_task(session.send("three"))
    await session.start("three", key="k")
    with pytest.raises(SessionBusy):
        await session.regenerate(on_busy="reject")
    assert (await session.edit(2, "two")).text == "heard two"
    assert (await queued).status == "cancelled"
    assert await asked(session) == ["one", "two"]
    assert not any("three" in texts(each) for each in seen.all)


async def test_an_edit_withdraws_a_call_that_waits(runtime, session, ledger):
    reply = await session.send(script(use("pay_approved", ledger=ledger)))
    assert (await session.edit(1, "no refund")).status == "done"
    await session.approve(reply.pending[0].call_id)
    assert (lines(ledger), await runtime.pending(client=session.id)) == ([], [])


async def test_pressing_regenerate_many_times_leaves_one_answer(session):
    await chat(session, "one", "two")
    await asyncio.gather(*(session.regenerate() for _ in range(4)))
    await session.wait()
    assert [text for _, text in await said(session)] == ["one", "heard one", "two", "heard two"]


async def test_a_burst_is_answered_again_whole_and_a_notice_is_not_lost(session, seen):
    await session.start("one", debounce=60)
    await session.send("two", debounce=0.05)
    await session.notify("Parcel delivered")
    await session.regenerate()
    note, message = texts(seen.last)
    assert ("Parcel delivered" in note, message) == (True, "one\n\ntwo")


@pytest.mark.parametrize("settings", [{"keep_messages": 4}, {"keep_tokens": 40}])
@pytest.mark.parametrize("turn", [2, 20, 49, 50])
async def test_the_window_is_that_of_the_edited_turn(start, store, seen, settings, turn):
    runtime = await start(settings=settings)
    session = runtime.session("s")
    await chat(session, *(f"message {n}" for n in range(1, 51)))
    then = [each for each in texts(seen.all[turn - 1])[:-1] if "message " in each]
    await session.edit(turn, "changed")
    *now, last = [each for each in texts(seen.last) if "left out" not in each]
    assert (last, now[-4:]) == ("changed", then[-4:])
    await chat(session, *(f"later {n}" for n in range(2)))
    await runtime.close()
    await (await start(settings=settings)).session("s").regenerate()
    assert texts(seen.last) == texts(seen.all[-2])
    await replays(desk(settings=settings), store)


@pytest.mark.parametrize("turn", [1, 3, 9, 14])
async def test_no_summary_tells_of_a_dropped_turn(start, store, seen, turn):
    settings = {"keep_messages": 4, "compact": True}
    session = (await start(settings=settings)).session("s")
    await chat(session, *(f"<{n}>" for n in range(1, 15)))
    await session.edit(turn, "changed")
    for text in "abcdef":
        request = json.dumps(seen.last)
        assert [n for n in range(1, 15) if f"<{n}>" in request] == [*range(1, turn)]
        await session.send(text)
    await replays(desk(settings=settings), store)


async def test_an_edit_stores_no_more_in_a_longer_session(start):
    session, sizes = (await start(settings={"keep_messages": 6})).session("s"), []
    for _ in range(3):
        await chat(session, *["hello"] * 40)
        before = await session.events()
        await session.edit(before[-1].turn - 5, "hello")
        sizes.append(sum(len(encode(each)) for each in await session.events(len(before))))
    assert sizes[2] < sizes[0] * 1.1


@pytest.mark.parametrize("seed", range(3))
async def test_any_run_of_edits_leaves_what_a_list_would(start, store, seen, seed):
    settings = {"keep_messages": 6}
    session, random, branch = (await start(settings=settings)).session("s"), Random(seed), []
    for turn in range(1, 70):
        text, roll = f"text {turn}", random.random() if branch else 1
        if roll < 0.15:
            await session.regenerate()
            text = branch.pop()[1]
        elif roll < 0.35:
            place = max(len(branch) - random.choice([1, 2, 2, 3, 6]), 0)
            await session.edit(branch[place][0], text)
            del branch[place:]
        else:
            await session.send(text)
        branch.append((turn, text))
        assert texts(seen.last)[::2] == [text for _, text in branch[-4:]]
    assert await asked(session) == [text for _, text in branch]
    await replays(desk(settings=settings), store)
