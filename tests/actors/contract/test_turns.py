import asyncio
import json

import pytest

from swarmlog import (
    ConfigurationError,
    InvalidRequest,
    Overloaded,
    SessionBusy,
    Settings,
    TurnFailed,
)
from tests.puppet import (
    ECHO,
    arrival,
    fail,
    held,
    lines,
    of_type,
    once,
    outcomes,
    said,
    script,
    stop,
    until,
    use,
)


async def test_a_turn_with_a_tool_is_stored_in_order(session):
    reply = await session.send(script(["Looking.", use("look")], "Found it."))
    assert (reply.status, reply.text, reply.agent, reply.turn) == ("done", "Found it.", "clerk", 1)
    events = await session.events()
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    fixed = {"message", "tool-call", "tool-result", "turn-ended"}
    assert [event.type for event in events if event.type in fixed] == [
        *("message", "message", "tool-call", "tool-result", "message", "turn-ended")
    ]
    assert (await said(session))[1:] == [("assistant", "Looking."), ("assistant", "Found it.")]


async def test_messages_sent_together_run_in_order_and_see_each_other(session):
    texts = [f"m{number}" for number in range(6)]
    replies = await asyncio.gather(*map(session.send, [*texts, script(ECHO)]))
    assert [reply.turn for reply in replies] == list(range(1, 8))
    assert [reply.text for reply in replies[:-1]] == [f"heard {text}" for text in texts]
    seen = [message["text"] for message in json.loads(replies[-1].text)["messages"]]
    assert seen[:-1] == [each for text in texts for each in (text, f"heard {text}")]


async def test_a_repeated_key_gives_the_first_reply_and_runs_nothing(session, ledger):
    paying = script(use("pay", ledger=ledger), "Paid.")
    first, twin = await asyncio.gather(session.send(paying, key="k"), session.send(paying, key="k"))
    await session.send("later")
    late = await session.send("other words", key="k", on_busy="reject")
    assert first == twin == late
    assert len(lines(ledger)) == 1
    assert len(await of_type(session, "turn-ended")) == 2


async def test_a_repeated_key_neither_interrupts_nor_is_rejected(session, gate):
    await session.start(script(held(gate, "first")), key="k")
    assert await session.start("again", key="k", on_busy="interrupt") == 1
    assert await session.start("again", key="k", on_busy="reject") == 1
    gate.touch()
    assert (await session.wait()).text == "first"


async def test_a_caller_that_goes_away_does_not_cancel_the_turn(session, gate):
    sending = asyncio.create_task(session.send(script(held(gate, "still here"))))
    await arrival(gate)
    sending.cancel()
    await asyncio.wait([sending])
    gate.touch()
    assert (await session.wait()).text == "still here"


async def test_busy_session_rejects_or_is_interrupted_as_asked(session, gate):
    first = asyncio.create_task(session.send(script(held(gate))))
    await arrival(gate)
    with pytest.raises(SessionBusy):
        await session.send("no", on_busy="reject")
    assert (await session.send("now", on_busy="interrupt")).text == "heard now"
    assert (await first).status == "cancelled"
    assert ("user", "no") not in await said(session)


async def test_a_full_queue_refuses_before_accepting(session, gate):
    await session.start(script(held(gate)))
    await session.start("fits", settings={"max_queued": 1})
    with pytest.raises(Overloaded, match="max_queued"):
        await session.start("too many", settings={"max_queued": 1})
    gate.touch()
    assert (await session.wait()).text == "heard fits"


async def test_cancel_stops_only_the_current_turn(session, gate):
    await session.start(script(held(gate)))
    await session.start("next")
    cancelled = await session.cancel()
    assert (cancelled.status, cancelled.turn, cancelled.text) == ("cancelled", 1, "")
    done = await session.wait()
    assert done.text == "heard next"
    assert await session.cancel() == done


@pytest.mark.parametrize(
    ("tool", "where", "outcome"), [("pay", "after", "unknown"), ("look", "gate", "cancelled")]
)
async def test_a_cancelled_call_has_a_result_in_the_next_request(
    session, gate, ledger, tool, where, outcome
):
    await session.start(script(use(tool, ledger=ledger, **{where: gate})))
    await arrival(gate)
    assert (await session.cancel()).status == "cancelled"
    request = json.loads((await session.send(script(ECHO))).text)
    assert [each.get("outcome") for each in request["messages"]] == [None, None, outcome, None]


async def test_retry_goes_on_from_where_the_turn_failed(session, ledger, tmp_path):
    outage = once(tmp_path / "once", fail("no capacity"), "Paid.")
    failed = await session.send(script(use("pay", ledger=ledger), outage))
    assert failed.status == "failed"
    with pytest.raises(TurnFailed, match="no capacity"):
        failed.raise_for_status()
    retried = await session.retry()
    assert (retried.status, retried.text, retried.turn, retried.error) == ("done", "Paid.", 1, None)
    assert await session.retry() == retried
    assert len(lines(ledger)) == 1


async def test_provider_retries_bounds_the_attempts(session, tmp_path):
    always = once(tmp_path / "n", fail("busy", True), fail("busy", True))
    reply = await session.send(script(always), settings={"provider_retries": 1})
    assert (reply.status, len(lines(tmp_path / "n"))) == ("failed", 2)
    assert (await session.send("hello")).status == "done"


async def test_a_model_that_hangs_times_out(session, gate):
    limits = Settings(model_timeout=0.1, provider_retries=0)
    assert "within 0.1 s" in (await session.send(script(held(gate)), settings=limits)).error


async def test_a_turn_that_never_answers_is_ended(session):
    reply = await session.send(script(*[use("look")] * 9), settings={"max_model_calls": 3})
    assert reply.status == "failed"
    assert "max_model_calls" in reply.error
    assert await outcomes(session) == ["ok"] * 3


async def test_the_cap_and_a_refusal_show_in_the_reply(session):
    cut = await session.send(script(stop("length", "Half an")))
    assert (cut.status, cut.truncated, cut.text) == ("done", True, "Half an")
    refused = await session.send(script(stop("refusal", "No.")))
    assert (refused.status, refused.text) == ("refused", "No.")


@pytest.mark.parametrize(
    ("keep", "brief", "whole"),
    [(None, 0, 9), (0, 0, 0), (3, 1, 0), (4, 0, 1), (15, 1, 3), (40, 0, 9)],
)
async def test_the_cut_never_parts_a_call_from_its_result(session, keep, brief, whole):
    for _ in range(9):
        await session.send(script(use("look")))
    settings = None if keep is None else {"keep_messages": keep}
    request = json.loads((await session.send(script(ECHO), settings=settings)).text)
    roles = [message["role"] for message in request["messages"]]
    turn = ["user", "assistant", "tool", "assistant"]
    assert roles == [*turn[:2] * brief, *turn * whole, "user"]
    assert request["system"] == "Serve."


async def test_a_session_keeps_its_client(runtime, session):
    await runtime.session(session.id, client="ann").send("hello")
    await session.send(script(use("who")))
    assert json.loads((await of_type(session, "tool-result"))[0].content)["client"] == "ann"
    intruder = runtime.session(session.id, client="bob")
    for attempt in (intruder.send("hi"), intruder.history(), intruder.wait(), intruder.cancel()):
        with pytest.raises(InvalidRequest, match="another client"):
            await attempt
    with pytest.raises(InvalidRequest, match="another client"):
        await anext(intruder.follow())
    assert session.id in [each.id for each in await runtime.sessions(client="ann", status="done")]
    assert await runtime.sessions(client="bob") == []


@pytest.mark.parametrize("id", ["../../etc/passwd", "a\0b", "\ud83d", "Ünï 会話", "' OR 1=1 --"])
async def test_ids_are_opaque(runtime, id):
    assert (await runtime.session(id).send("hello", key=id)).session == id
    assert [each.id for each in await runtime.sessions(client=id)] == [id]


@pytest.mark.parametrize(
    ("text", "keywords", "error", "words"),
    [
        ("é" * (2**19 + 1), {}, InvalidRequest, "max_message_bytes"),
        ("12345", {"settings": {"max_message_bytes": 4}}, InvalidRequest, "limit is 4"),
        (" \n", {}, InvalidRequest, "empty"),
        (b"bytes", {}, InvalidRequest, "must be text"),
        ("hi", {"options": {"extra_body": {"a": "x" * 2**21}}}, InvalidRequest, "options are over"),
        ("hi", {"on_busy": "qeue"}, InvalidRequest, "Did you mean 'queue'"),
        ("hi", {"output": dict}, InvalidRequest, "pydantic model"),
        ("hi", {"key": ""}, InvalidRequest, "A key"),
        ("hi", {"options": {"temprature": 1}}, ConfigurationError, "Did you mean 'temperature'"),
        ("hi", {"settings": {"retrys": 1}}, ConfigurationError, "Did you mean 'retries'"),
    ],
    ids=range(10),
)
async def test_bad_input_gets_one_error_and_stores_nothing(session, text, keywords, error, words):
    with pytest.raises(error, match=words):
        await session.send(text, **keywords)
    assert await session.events() == []


async def test_a_session_that_does_not_exist_cannot_be_waited_for(session):
    for attempt in (session.wait(), session.cancel(), session.retry(), session.approve("x")):
        with pytest.raises(InvalidRequest, match="no session"):
            await attempt


async def test_two_runtimes_keep_one_order(session, neighbour):
    other = neighbour.session(session.id)
    replies = await asyncio.gather(*((session, other)[n % 2].send(f"m{n}") for n in range(10)))
    assert sorted(reply.turn for reply in replies) == list(range(1, 11))
    assert [reply.text for reply in replies] == [f"heard m{n}" for n in range(10)]
    texts = [text for _, text in await said(session)]
    assert texts[1::2] == [f"heard {text}" for text in texts[::2]]


async def test_another_runtime_leaves_a_long_tool_alone(session, neighbour, gate, ledger):
    await session.start(script(use("pay", ledger=ledger, after=gate)))
    await arrival(gate)
    other = neighbour.session(session.id)
    queued = asyncio.create_task(other.send(script(use("who")), deps={"token": "abc"}))
    await until(lambda: of_type(session, "message-queued"))
    gate.touch()
    assert (await queued).status == "done"
    assert await of_type(session, "turn-resumed") == []
    paid, asked = await of_type(session, "tool-result")
    assert (paid.outcome, json.loads(asked.content)["token"]) == ("ok", 3)


async def test_another_runtime_can_cancel(session, neighbour, gate):
    sending = asyncio.create_task(session.send(script(held(gate))))
    await arrival(gate)
    assert (await neighbour.session(session.id).cancel()).status == "cancelled"
    assert (await sending).status == "cancelled"


def test_send_sync_needs_no_event_loop(session):
    assert session.send_sync("hello").text == "heard hello"
