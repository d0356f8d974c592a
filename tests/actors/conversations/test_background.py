import asyncio
import json
import signal
import subprocess
import sys
import uuid

import pytest

from swarmlog import Agent, ConfigurationError, InvalidRequest, Policy, Runtime, tool
from swarmlog.testing import FakeClock
from tests.actors.conversations.refunds import do, last_request, shop, together, waits
from tests.history.taping import replays, running
from tests.puppet import arrival, lines, of_type, outcomes, pass_gate, until


@pytest.fixture(scope="module", params=["inline", "ray"])
def place(request, tmp_path_factory):
    return request.param, tmp_path_factory.mktemp(request.param)


@pytest.fixture(scope="module")
def runtime(place):
    kind, folder = place
    with Runtime(shop(folder / "requests"), folder / "log.db", kind, session_actors=1) as opened:
        yield opened


@pytest.fixture
def requests(place):
    return place[1] / "requests"


@pytest.fixture
async def session(runtime, place):
    """Whatever a test does with it must replay."""
    yield (handle := runtime.session(uuid.uuid4().hex))
    if await handle.events():
        await handle.wait()
        await replays(shop(), place[1] / "log.db", handle.id)


async def told(session, words):
    async def found():
        said = await session.history()
        return next((e.text for e in said if e.role == "assistant" and words in e.text), None)

    return await until(found, 30)


async def test_the_chat_goes_on_while_a_call_waits(runtime, session, ledger, requests):
    reply = await session.send(do("refund", ledger=ledger))
    assert (reply.status, reply.pending) == ("done", []) and "is pending" in reply.text
    (pending,) = await waits(runtime, session)
    assert (await session.send("Still there?")).text == "Seen: Still there?"
    assert f"Call {pending.call_id} of refund" in last_request(requests)["system"]
    assert lines(ledger) == []
    reply = await session.approve(pending.call_id, by="ann")
    assert (reply.status, reply.turn, reply.decision) == ("done", 3, "approved")
    assert "ended as ok" in reply.text and reply.text.endswith("Paid 40.")
    assert [each.role for each in await session.history()][-2:] == ["system", "assistant"]
    assert last_request(requests)["system"] == ""
    assert await session.approve(pending.call_id) == reply
    assert (lines(ledger), await waits(runtime, session)) == (["40"], [])


async def test_a_denial_and_an_external_result_wake_the_agent(runtime, session, ledger):
    await session.send(together(do("refund", ledger=ledger), do("sign", order="7")))
    approval, external = sorted(await waits(runtime, session), key=lambda each: each.kind)
    reply = await session.answer(external.call_id, "Signed by Bo.")
    assert reply.decision == "answered" and reply.text.endswith("Signed by Bo.")
    reply = await session.deny(approval.call_id, "Too old.")
    assert reply.decision == "denied" and reply.text.endswith("Too old.")
    assert lines(ledger) == []


async def test_a_long_call_outlasts_turns_a_cancel_and_an_interruption(
    session, ledger, gate, tmp_path
):
    assert "is under way" in (await session.send(do("pay", ledger=ledger, gate=gate))).text
    await arrival(gate)
    await session.start(f"after {tmp_path / 'never'} hello")
    await session.start(f"after {tmp_path / 'never'} again", on_busy="interrupt")
    assert (await session.cancel()).status == "cancelled"
    assert "has started" in (await session.send("withdraw")).text
    (call, _) = await of_type(session, "tool-call")
    with pytest.raises(InvalidRequest, match="that waits"):
        await session.approve(call.call_id)
    gate.touch()
    await told(session, "Paid 40.")
    assert lines(ledger) == ["40"]


async def test_the_same_call_again_makes_no_second_request(runtime, session, ledger):
    message = do("refund", ledger=ledger, amount=40)
    await session.send(together(message, message))
    assert "is already pending" in (await session.send(do("refund", ledger=ledger))).text
    assert len(await waits(runtime, session)) == 1
    await session.send(do("refund", ledger=ledger, amount=41))
    assert len(await waits(runtime, session)) == 2


async def test_a_call_that_ends_while_the_model_repeats_it_runs_once(
    session, ledger, gate, tmp_path
):
    message, writing = do("pay", ledger=ledger, gate=gate), tmp_path / "writing"
    await session.send(message)
    await session.start(f"after {writing} {message}")
    await arrival(writing)
    gate.touch()
    await until(lambda: of_type(session, "message-received"))
    writing.touch()
    reply = await session.wait()
    assert (reply.turn, lines(ledger)) == (2, ["40"]) and reply.text.endswith("Paid 40.")


async def test_the_model_withdraws_a_call_that_has_not_started(runtime, session, ledger):
    await session.send(do("refund", ledger=ledger))
    (pending,) = await waits(runtime, session)
    assert "is withdrawn" in (await session.send("withdraw")).text
    assert (await session.approve(pending.call_id)).decision == "withdrawn"
    assert (lines(ledger), await waits(runtime, session)) == ([], [])
    assert "is not pending" in (await session.send(do("withdraw_call", call_id="x"))).text
    assert await of_type(session, "message-received") == []


async def test_after_an_unknown_outcome_any_call_in_the_notices_turn_waits(
    runtime, session, ledger, gate
):
    await session.send(do("pay", ledger=ledger, amount=-1, gate=gate))
    await session.send(f"on the notice {do('pay', ledger=ledger, amount=5)}")
    gate.touch()
    (pending,) = await until(lambda: waits(runtime, session))
    assert "may or may not" in pending.reason
    await session.wait()
    await session.deny(pending.call_id)  # The model answers that by asking once more.
    assert len(await waits(runtime, session)) == 1
    assert lines(ledger) == ["-1"]


async def test_the_call_and_its_notice_have_the_deps_of_their_turn(runtime, session, ledger):
    await session.send(do("refund", ledger=ledger), deps="ann")
    await session.send("Hello?", deps="another")
    (pending,) = await waits(runtime, session)
    assert (await session.approve(pending.call_id)).text.endswith("Paid 40 as ann.")


async def test_files_come_with_the_reply_to_the_outcome(session):
    await session.start(do("export", text="1,2"))
    await told(session, "Exported.")
    (file,) = (await session.wait()).files
    assert await file.read() == b"1,2"


async def test_a_fork_inherits_no_call_and_its_model_is_told(
    runtime, session, ledger, place, requests
):
    await session.send(do("refund", ledger=ledger))
    (pending,) = await waits(runtime, session)
    fork = await session.fork(f"{session.id}-2")
    assert await waits(runtime, session) == [pending]
    assert (await fork.approve(pending.call_id)).decision == "withdrawn"
    await fork.send("Well?")
    assert "no longer pending" in json.dumps(last_request(requests))
    await fork.send(do("pay", ledger=ledger))
    assert (len(await waits(runtime, session)), lines(ledger)) == (2, [])
    await replays(shop(), place[1] / "log.db", fork.id)


async def test_erasure_stops_a_running_call_and_removes_a_waiting_one(runtime, ledger, gate):
    session = runtime.session(uuid.uuid4().hex)
    await session.send(together(do("refund", ledger=ledger), do("pay", ledger=ledger, gate=gate)))
    await arrival(gate)
    await runtime.erase(client=session.id)
    gate.touch()
    assert await waits(runtime, session) == []
    assert (await session.send("Hello.")).turn == 1
    assert await outcomes(session) == []


async def test_a_child_and_a_direct_call_wait_for_the_result(session, ledger):
    assert await session.call_tool("pay", {"ledger": str(ledger)}) == "Paid 40."
    reply = await session.send(do("clerk", input=do("refund", ledger=ledger)))
    assert (await session.approve(reply.pending[0].call_id)).text == "Seen: Seen: Paid 40."


async def test_a_deadline_passes_with_no_turn_open(store, ledger):
    async with running(shop(), store, clock=(clock := FakeClock())) as runtime:
        await (session := runtime.session("s")).send(do("refund", ledger=ledger, amount=3))
        (pending,) = await runtime.pending()
        await clock.advance(299)
        assert await runtime.pending() == [pending]
        await clock.advance(1)
        assert "Nobody approved" in (await session.history())[-1].text
        assert ((await session.approve(pending.call_id)).decision, lines(ledger)) == ("expired", [])
    await replays(shop(), store)


async def test_a_waiting_call_holds_no_process_and_asks_for_its_lost_deps(store, ledger):
    async with running(shop(), store) as runtime:
        await runtime.session("s").send(do("refund", ledger=ledger), deps="ann")
    async with running(shop(), store) as runtime:
        session, (pending,) = runtime.session("s"), await runtime.pending()
        before = await session.events()
        with pytest.raises(InvalidRequest, match="Approve it with deps="):
            await session.approve(pending.call_id)
        assert await session.events() == before
        assert (await session.approve(pending.call_id, deps="ann")).text.endswith("as ann.")
    await replays(shop(), store, holding=["call-resumed"])


async def test_a_session_stays_in_memory_only_while_its_call_runs(store, ledger, gate):
    async with running(shop(), store, idle_timeout=0.01) as runtime:
        await runtime.session("a").send(do("pay", ledger=ledger, gate=gate))
        await runtime.session("b").send(do("refund", ledger=ledger), deps="ann")
        cache = runtime._ref.hosting()._sessions.host._cache
        await until(lambda: cache.driver("b") is None)
        assert cache.driver("a")
        gate.touch()
        await told(runtime.session("a"), "Paid 40.")
        (pending,) = await runtime.pending()
        assert (await runtime.session("b").approve(pending.call_id)).text.endswith("as ann.")


async def test_closing_drains_a_call_and_the_next_runtime_tells_the_agent(store, ledger, gate):
    runtime = await Runtime(shop(), store, "inline").start()
    await runtime.session("s").send(do("pay", ledger=ledger, gate=gate))
    await arrival(gate)
    asyncio.get_running_loop().call_later(0.05, gate.touch)
    await runtime.close()
    async with running(shop(), store) as runtime:
        await told(runtime.session("s"), "Paid 40.")
    assert lines(ledger) == ["40"]


PROGRAM = """
import sys, time
from swarmlog import Runtime
from tests.actors.conversations.refunds import shop
with Runtime(shop(), sys.argv[1], "inline") as runtime:
    runtime.session("s").send_sync(sys.argv[2])
    print(flush=True)
    time.sleep(60)
"""


async def test_after_a_kill_only_an_idempotent_call_runs_again(store, tmp_path, gate):
    ledgers = {name: tmp_path / name for name in ("pay", "charge")}
    message = together(*(do(name, ledger=each, gate=gate) for name, each in ledgers.items()))
    command = [sys.executable, "-c", PROGRAM, str(store), message]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as program:
        try:
            await arrival(gate, 2)
            await asyncio.to_thread(program.stdout.readline)
        finally:
            program.send_signal(signal.SIGKILL)
    gate.touch()
    async with running(shop(), store) as runtime:
        await told(session := runtime.session("s"), "Paid 40.")
        assert await outcomes(session) == ["unknown", "ok"]
        await session.send(do("pay", ledger=ledgers["pay"], gate=gate))
        assert len(await runtime.pending()) == 1
    assert [len(lines(each)) for each in ledgers.values()] == [1, 2]
    await replays(shop(), store, holding=["call-resumed"])


async def test_a_refused_file_ends_no_other_turn(store):
    swarm = shop(
        policies=[
            Policy("secrets", check_output=lambda text: "secret" not in text or "Seen" in text)
        ]
    )
    async with running(swarm, store) as runtime:
        await (session := runtime.session("s")).start(do("export", text="secret"))
        await told(session, "have not passed")
        assert (await session.wait()).files == []
        assert {each.status for each in await of_type(session, "turn-ended")} == {"done"}
    await replays(swarm, store, holding=["refused"])


async def test_the_pending_calls_are_limited(store):
    async with running(shop(settings={"max_background_calls": 1}), store) as runtime:
        await runtime.session("s").send(do("sign", order="1"))
        assert (
            "max_background_calls" in (await runtime.session("s").send(do("sign", order="2"))).text
        )
        assert len(await runtime.pending()) == 1


def test_only_an_agent_with_a_background_tool_can_withdraw():
    def look() -> str: ...

    assert [*Agent("a", tools=[look]).tools] == ["look"]
    assert [*Agent("a", tools=[tool(look, background=True)]).tools] == ["look", "withdraw_call"]
    for rules in ({"background": "yes"}, {"background": True, "rollup": str}):
        with pytest.raises(ConfigurationError, match="background"):
            tool(look, **rules)


async def test_a_reply_that_a_refused_message_held_up_waits_for_no_call(
    store, ledger, gate, tmp_path
):
    writing, checking = tmp_path / "writing", tmp_path / "checking"

    async def is_polite(text):
        if text == "Rude.":
            await pass_gate(checking)
        return text != "Rude."

    async with running(shop(policies=[Policy("manners", is_polite)]), store) as runtime:
        await (session := runtime.session("s")).send(do("pay", ledger=ledger, gate=gate))
        sending = asyncio.create_task(session.send(f"after {writing} Hello."))
        await arrival(writing)
        await session.start("Rude.", on_busy="merge")
        await arrival(checking)
        writing.touch()
        driver = runtime._ref.hosting()._sessions.host._cache.driver("s")
        await until(lambda: driver._prepared.held)
        checking.touch()
        assert (await sending).status == "done"
