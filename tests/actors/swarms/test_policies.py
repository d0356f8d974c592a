import asyncio
import json
import time
from types import SimpleNamespace

import pytest

from swarmlog import Agent, InvalidRequest, Policy, Runtime, Settings, Swarm
from swarmlog.events import ambient
from swarmlog.events.log import read_all, session_stream
from swarmlog.projections.session import fold
from swarmlog.projections.state import SessionState
from tests.actors.swarms.desk import MANNERS, desk, fresh, texts, to
from tests.puppet import arrival, held, lines, of_type, pass_gate, script, until, use

BANNED = Settings().ban_message
SECRECY = Policy("secrecy", check_output=lambda text: "1234" not in text, message="No.")


async def status(runtime, client):
    return (await fresh(runtime, client).send("Hi")).status


def slow(gate, verdict):
    async def check(text):
        await pass_gate(gate)
        return verdict(text)

    return Policy("slow", check)


async def test_nothing_starts_while_an_input_check_runs(start, seen, gate, ledger):
    session = (await start(policies=[slow(gate, lambda _: False)])).session("s")
    await session.start(script(use("pay", ledger=ledger)))
    await arrival(gate)
    assert not await of_type(session, "model-requested")
    gate.touch()
    reply = await session.wait()
    assert (reply.status, reply.text, seen.all, lines(ledger)) == ("refused", BANNED, [], [])


async def test_bans_come_first_and_then_the_checks_as_listed(start, notes):
    policies = [
        Policy("one", lambda text, ctx: notes("one", ctx.client) or text != "1", message="Text."),
        Policy("two", lambda text: notes("two") or False, message=lambda ctx: f"No, {ctx.client}."),
    ]
    runtime = await start(policies=policies)
    session = runtime.session("s", "ann")
    assert [(await session.send(text)).text for text in "12"] == ["Text.", "No, ann."]
    await runtime.ban("ann", policy="one")
    reply = await session.send("3")
    assert (reply.text, reply.error) == ("Text.", "The client is banned under policy 'one'.")
    assert notes.all == [["one", "ann"], ["one", "ann"], ["two"]]


async def test_refused_text_stays_out_of_later_context(session, seen):
    for text in "one", "darn it", "darn again":
        await session.send(text)
    await session.add_message("A note.")
    await session.send("two")
    assert texts(seen.last) == ["one", "heard one", "A note.", "two"]


async def test_a_check_that_raises_fails_closed_until_a_retry_passes(start, seen, gate):
    session = (await start(policies=[Policy("p", lambda: bool(gate.stat()))])).session("s")
    await session.send("unchecked")
    reply = await session.send("checked later")
    assert (reply.status, seen.all) == ("failed", [])
    assert "input check of policy 'p' raised FileNotFoundError" in reply.error
    gate.touch()
    assert (await session.retry()).status == "done"
    assert texts(seen.last) == ["checked later"]


async def test_a_message_that_is_cancelled_during_its_check_is_never_shown(start, seen, gate):
    session = (await start(policies=[slow(gate, bool)])).session("s")
    await session.start("unchecked")
    await session.cancel()
    gate.touch()
    await session.send("next")
    assert texts(seen.last) == ["next"]


async def test_refused_text_stays_out_of_summaries(start, seen, gate):
    quoting = Policy("quoting", lambda text: "heck" not in text, message=lambda text: text)
    policies = [quoting, slow(gate, lambda text: "darn" not in text), SECRECY]
    runtime = await start(policies=policies, settings={"compact": True, "keep_messages": 2})
    session = runtime.session("s")
    await session.start("darn, and flushed meanwhile")
    await arrival(gate)
    await session.flush()
    gate.touch()
    await session.wait()
    await session.add_message("A note.")
    for text in "one", "two", "heck", "three", "darn", "four", "five", "heck", "six", "seven":
        await session.send(text)
    await session.send(script("1234").replace("1", "\\u0031"))
    for text in "eight", "nine", "ten":
        await session.send(text)
    everything = json.dumps(seen.all)
    assert [word for word in ("darn", "heck", " 1234", '"1234') if word in everything] == []
    assert "A note." in next(texts(each)[0] for each in seen.all if each["purpose"] != "chat")
    assert "one two three four five six seven" in seen.last["system"]


async def test_refused_text_does_not_reach_a_history_adapter(start, notes):
    adapter = SimpleNamespace(set=lambda message: notes(message.text))
    session = (await start(hooks={"history_adapter": adapter})).session("s")
    for text in "one", "darn", "two":
        await session.send(text)
    await until(lambda: len(notes.all) >= 4)
    assert notes.all == [["one"], ["heard one"], ["two"], ["heard two"]]


async def test_a_flood_of_refused_turns_neither_grows_the_state_nor_empties_it(start, seen):
    runtime = await start()
    session = runtime.session("s")
    await session.send("one")
    for _ in range(80):
        await session.send("darn")
    state = fold(SessionState(15), await read_all(runtime._log, session_stream("s")))
    assert [len(each.said) for each in state.past] == [2]
    await session.send("two")
    assert texts(seen.last) == ["one", "heard one", "two"]


async def test_no_text_is_streamed_before_the_output_check(start, seen, gate):
    session = (await start(policies=[SECRECY], settings={"autoban": True})).session("s")

    async def read(text):
        return [each async for each in session.stream(text, "messages")]

    reading = asyncio.create_task(read(script(held(gate, "It is 1234.", say="It is 1234."))))
    await arrival(gate)
    gate.touch()
    *chunks, last = await reading
    assert ([each.text for each in chunks], last.reply.status) == (["No."], "refused")
    assert [each.text for each in await read("more")] == ["heard more", ""]
    assert texts(seen.last)[1:] == ["No.", "more"]
    assert not await of_type(session, "ban")


async def test_all_that_a_client_would_be_given_is_checked(start, ledger):
    session = (await start(policies=[SECRECY])).session("s")
    reply = await session.send(script(["1234", use("pay", ledger=ledger)]))
    assert (reply.status, lines(ledger)) == ("refused", [])
    [pending] = (await session.send(script(to("human")))).pending
    assert (await session.answer(pending.call_id, "1234")).text == "No."


async def test_autoban_is_written_once_to_both_streams(start):
    runtime = await start(policies=[Policy("manners", MANNERS.check_input, autoban=True)])
    session = runtime.session("s", "ann")
    await session.send("darn")
    await session.send("darn")
    [ban] = await of_type(session, "ban")
    [stream] = await runtime._log.streams("bans")
    [own] = await read_all(runtime._log, stream)
    assert (ban.client, ban.policy) == (own.client, own.policy) == ("ann", "manners")
    assert [await status(runtime, each) for each in ("ann", "bob")] == ["refused", "done"]


async def test_a_ban_covers_every_session_and_runtime_of_one_swarm(runtime, folder):
    old = fresh(runtime, "cy")
    await old.send("Hi")
    async with Runtime(desk(policies=[]), folder / "log.db", "inline", resume=False) as other:
        assert await status(other, "cy") == "done"
        await runtime.ban("cy", "manners", "Rude.")
        await runtime.ban("cy", "manners")
        await runtime.ban("cy")
        assert {(await old.send("Hi")).status, await status(other, "cy")} == {"refused"}
        await other.unban("cy", "manners")
        assert (await old.send("Hi")).error == "The client is banned."
        await other.unban("cy")
        assert {(await old.send("Hi")).status, await status(other, "cy")} == {"done"}
    with pytest.raises(InvalidRequest, match=r"no policy 'maners'.*manners"):
        await runtime.ban("cy", "maners")


async def test_a_ban_holds_from_the_next_turn_with_no_policy_at_all(start, gate):
    runtime = await start(policies=[])
    session = runtime.session("ann")
    first = asyncio.create_task(session.send(script(held(gate))))
    await arrival(gate)
    await session.start("queued")
    await runtime.ban("ann")
    gate.touch()
    assert [(await first).status, (await session.wait()).status] == ["done", "refused"]


async def test_a_ban_holds_beside_an_adapter_that_cannot_be_told_of_it(start):
    runtime = await start(hooks={"ban_adapter": {"get": list}})
    await runtime.ban("ann", "manners")
    assert await status(runtime, "ann") == "refused"
    await runtime.unban("ann")
    assert await status(runtime, "ann") == "done"


async def test_a_ban_adapter_decides_and_is_kept_up_to_date(start):
    listed = {"manners": [7]}
    adapter = SimpleNamespace(
        get=lambda policy: listed[policy],
        set=lambda clients, policy: listed.update({policy: clients}),
    )
    runtime = await start(hooks={"ban_adapter": adapter}, settings={"autoban": True})
    assert await status(runtime, "7") == "refused"
    await runtime.session("ann").send("darn")
    await until(lambda: listed == {"manners": ["7", "ann"]})
    await runtime.unban("7")
    assert listed == {"manners": ["ann"]}
    listed["manners"] = []
    assert await status(runtime, "ann") == "done"
    listed.clear()
    assert await status(runtime, "ann") == "failed"


async def test_the_rate_limit_counts_a_client_across_sessions_and_runtimes(start):
    runtimes = [await start(policies=[Policy.rate_limit(3, per=600)]) for _ in range(2)]
    ends = await asyncio.gather(*(status(each, "ann") for each in runtimes * 5))
    assert sorted(ends) == ["done"] * 3 + ["refused"] * 7
    assert await status(runtimes[0], "bob") == "done"
    later = SimpleNamespace(time=lambda: time.time() + 601, monotonic=time.monotonic)
    with ambient.replaced(later):
        assert await status(runtimes[0], "ann") == "done"


async def test_the_rate_limit_holds_across_actors(kind, store):
    swarm = Swarm("small", [Agent("a", "mock/m")], policies=[Policy.rate_limit(3, per=600)])
    async with Runtime(swarm, store, kind, session_actors=2) as runtime:
        ends = await asyncio.gather(*(status(runtime, "ann") for _ in range(10)))
    assert sorted(ends) == ["done"] * 3 + ["refused"] * 7
