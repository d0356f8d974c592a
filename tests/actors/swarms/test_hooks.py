"""Hooks and adapters where they meet queues, slowness, each other and replay."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest

from swarmlog import Agent, ConfigurationError, Hooks, Runtime
from swarmlog.actors.feed import consumer, hook_consumers
from tests.actors.feed.waiting import caught_up
from tests.actors.swarms.desk import results, to
from tests.puppet import fail, lines, note, once, outcomes, script, until, use


class BanList:
    """As slow to write as a database."""

    def __init__(self, path):
        self._path = path

    def get(self):
        return json.loads(["[]", *lines(self._path)][-1])

    async def set(self, clients):
        await asyncio.sleep(0.05)
        note(self._path, json.dumps(clients))


async def test_a_queued_message_does_not_outrun_an_autoban(runtime, session, ledger):
    await runtime.configure(ban_adapter=BanList(ledger), autoban=True)
    _, reply = await asyncio.gather(session.start("darn"), session.send("hello"))
    assert reply.error == "The client is banned under policy 'manners'."


async def test_bans_made_at_once_all_reach_the_adapter(start, ledger):
    runtime = await start(hooks={"ban_adapter": BanList(ledger)})
    await asyncio.gather(*(runtime.ban(client, "manners") for client in "xyz"))
    assert sorted(BanList(ledger).get()) == ["x", "y", "z"]


@pytest.mark.parametrize(
    ("answer", "status"),
    [(1, "refused"), (0, "done"), (None, "done"), ([("s",)], "failed"), ([b"s"], "failed")],
)
async def test_no_answer_of_a_database_lets_a_banned_client_in(start, answer, status):
    runtime = await start(hooks={"ban_adapter": {"get": lambda: answer}})
    reply = await runtime.session("s").send("hello")
    assert reply.status == status
    assert status != "failed" or "must give clients' ids" in reply.error


def test_a_dictionary_of_data_is_no_adapter():
    with pytest.raises(ConfigurationError, match="embedding_cache"):
        Hooks(embedding_cache={})


async def test_a_hook_can_refuse_a_hand_off(runtime, session):
    await runtime.configure(validate_tool_call=lambda tool: tool != "transfer_to_human" or "Shut.")
    reply = await session.send(script(to("human"), to("b")))
    assert (reply.status, reply.agent, await outcomes(session)) == ("done", "b", ["error", "ok"])
    assert "Shut." in (await results(session))[0]


async def test_a_failed_turn_is_retried_where_its_session_has_moved(session, ledger):
    await session.send(script(once(ledger, fail("No power."), "Here.")))
    await session.go_to("human")
    [pending] = (await session.retry()).pending
    assert (await session.answer(pending.call_id, "Hello.")).agent == "human"


async def test_a_hook_that_changes_state_does_not_wait_for_itself(start, monkeypatch):
    monkeypatch.setattr(hook_consumers, "PATIENCE", 600)
    runtime = await start(hooks={"on_agent_changed": lambda ctx: ctx.memory.write(moved=True)})
    session = runtime.session("s")
    await asyncio.wait_for(session.go_to("b"), 60)
    assert await session.memory.read() == {"moved": True}


async def test_slow_hooks_hold_few_commits_and_miss_none(start, monkeypatch):
    monkeypatch.setattr(hook_consumers, "PATIENCE", 0)
    monkeypatch.setattr(consumer, "MAX_KEPT_PER_STREAM", 2)
    free, events, messages, waits = asyncio.Event(), [], [], []

    async def on_event(event):
        await free.wait()
        events.append(event)

    history = {"set": lambda message: messages.append(message.text)}
    hooks = {
        "on_event": on_event,
        "history_adapter": history,
        "on_waiting": lambda p: waits.append(p),
    }
    runtime = await start(hooks=hooks)
    session = runtime.session("s")
    for text in "one", "darn", "two", script(to("human")):
        reply = await session.send(text)
    await session.answer(reply.pending[0].call_id, "Hello.")
    consumers = (await runtime._ref.hosting().locate("s")).host._consumers
    assert consumers._consumer("hooks")._kept_count == 2
    free.set()
    stored = await session.events()
    await until(lambda: len(events) >= len(stored))
    assert (events, waits) == (stored, reply.pending)
    assert messages == ["one", "heard one", "two", "heard two", script(to("human")), "Hello."]


async def test_replay_calls_no_hook_and_no_adapter(runtime, session, folder, notes, seen):
    def noting(name, answer=None):
        return lambda: notes(name) or answer

    answers = {"history_filter": True, "validate_tool_call": True, "transform_output": "Changed."}
    answers |= dict.fromkeys(["map_output", "validate_output", "default_agent", "default_stack"])
    answers |= dict.fromkeys(["on_agent_changed", "on_stack_changed", "logger"])
    hooks = {name: noting(name, answer) for name, answer in answers.items()}
    for name in "history_adapter", "ban_adapter", "state_adapter":
        hooks[name] = {"get": noting(name), "set": noting(name)}
    await runtime.configure(**hooks, on_event=lambda event: notes("on_event", event.seq))
    await session.state("count").set(1)
    await session.send(script(use("deps"), to("b")))
    await session.send("again")
    await caught_up(runtime)
    before = notes.all
    told = [each[1] for each in before if each[0] == "on_event"]
    assert told == [each.seq for each in await session.events()]
    assert {each[0] for each in before} == {*hooks, "on_event"}

    def replay(*how):
        command = [Path(sys.executable).with_name("agents"), "replay", session.id, "--json", *how]
        return json.loads(subprocess.check_output([*command, "--store", folder / "log.db"]))

    assert (replay()["agent"], replay("--request", "4")) == ("b", seen.last)
    assert notes.all == before


async def test_records_reach_the_callers_handlers(kind, store, caplog):
    caplog.set_level("INFO", "swarmlog")
    async with Runtime(Agent("clerk", "mock/chat"), store, kind, session_actors=1) as runtime:
        await runtime.session("s").send("hello")
    records = [(each.session, each.message) for each in caplog.records if hasattr(each, "seq")]
    assert records == [("s", "started with clerk"), ("s", "ended as done")]
