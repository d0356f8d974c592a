"""Layers, `configure`, and the rules that all hooks share."""

import asyncio
import json
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest

from swarmlog import Agent, ConfigurationError, Hooks, Settings, Swarm
from tests.actors.hosts.probes import kill, session_pid, supervisor_pid
from tests.actors.swarms.desk import Clerk, fresh, texts, to
from tests.puppet import arrival, held, lines, of_type, pass_gate, script, until, use


async def test_settings_and_hooks_layer(start, seen, tmp_path):
    model = Clerk(tmp_path / "requests")
    own = {"settings": {"system_prompt": "agent"}, "hooks": {"transform_output": str.upper}}
    swarm = Swarm(
        "s",
        [Agent("a", model), Agent("b", model, **own)],
        settings=Settings(system_prompt="swarm", max_tool_calls=3),
        hooks=Hooks(transform_output=str.title, map_output=lambda message: f"{message.text}!"),
    )
    runtime = await start(swarm)
    a, b = runtime.agent("a"), runtime.agent("b")
    assert [(await each.run("hi")).text for each in (a, b)] == ["Heard Hi!", "HEARD HI!"]
    await b.run("hi", settings={"system_prompt": "call"})
    await runtime.configure(system_prompt="configured")
    await a.run("hi")
    await b.run("hi")
    assert [each["system"] for each in seen.all] == [
        "swarm",
        "agent",
        "call",
        "configured",
        "agent",
    ]
    assert {each["max_tool_calls"] for each in seen.all} == {3}
    await (await start(swarm)).agent("a").run("hi")
    assert seen.last["system"] == "swarm"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"keep_mesages": 1}, "keep_messages"),
        ({"CC_RESCUE_STRATEGY": "flush"}, "CC_RESQUE_STRATEGY"),
        ({"CC_RESQUE_STRATEGY": print}, "Setting 'rescue'"),
        ({"CC_TOOL_CALL_EXCEPTION_CUSTOM_FUNCTION": "flush"}, "Hook 'rescue'"),
        ({"keep_messages": True}, "keep_messages"),
        ({"placeholders": []}, "placeholders"),
        ({"ban_adapter": print}, "get and set"),
        ({"active_provider": "opnai"}, "openai"),
        ({"purposes": {"summary": "mock/m"}}, "summarization"),
    ],
)
async def test_a_wrong_change_is_refused_by_name_and_whole(start, changes, message):
    runtime = await start()
    with pytest.raises(ConfigurationError, match=message):
        await runtime.configure(ban_message="Changed.", **changes)
    assert (await runtime.session("s").send("darn")).text == Settings().ban_message


async def test_what_holds_for_a_whole_swarm_is_refused_on_a_call(session):
    with pytest.raises(ConfigurationError, match="'persist' holds for a whole swarm"):
        await session.send("hi", settings={"persist": False})
    assert await session.events() == []


async def test_a_change_applies_from_the_next_turn(runtime, session, seen, gate, ledger):
    await session.start(script(held(gate, use("pay_approved", ledger=ledger))))
    await arrival(gate)
    await runtime.configure(system_prompt="New.", transform_output=str.upper)
    gate.touch()
    reply = await session.approve((await session.wait()).pending[0].call_id)
    assert (reply.text, (await session.send("hi")).text) == ("done", "HEARD HI")
    assert [each["system"] for each in seen.all] == ["", "", "New."]


@pytest.mark.parametrize("kind", ["ray"], indirect=True)
async def test_a_change_reaches_every_actor_and_those_that_replace_them(runtime):
    async def all_have_it():
        replies = await asyncio.gather(*(fresh(runtime).send("darn") for _ in range(4)))
        return {each.text for each in replies} == {"Out."}

    session = fresh(runtime)
    await runtime.configure(ban_message="Out.")
    assert await all_have_it()
    await session.go_to("c")
    await kill(await session_pid(session))
    assert (await session.send("darn")).text == "Out."
    await kill(await supervisor_pid(runtime))
    await until(lambda: supervisor_pid(runtime))
    assert await all_have_it()
    lock = threading.Lock()
    with pytest.raises(ConfigurationError, match="cannot be sent"):
        await runtime.configure(ban_message="Lost.", on_event=lambda: lock)
    assert await all_have_it()


def broken():
    raise KeyError("oops")


async def broken_later():
    raise KeyError("oops")


DECIDING = [
    *("history_filter", "map_output", "transform_output", "validate_output"),
    *("map_tool_calls", "validate_tool_call"),
]


@pytest.mark.parametrize("hook", [broken, broken_later])
@pytest.mark.parametrize("name", DECIDING)
async def test_a_deciding_hook_that_raises_fails_the_step_closed(start, ledger, name, hook):
    runtime = await start()
    session = runtime.session("s")
    await session.send("earlier")
    await runtime.configure(**{name: hook})
    reply = await session.send(script(use("pay", ledger=ledger) if "tool" in name else "Secret."))
    assert (reply.status, reply.text, lines(ledger)) == ("failed", "", [])
    assert f"The hook {name} raised KeyError" in reply.error
    await runtime.configure(**{name: None})
    assert (await session.send("on")).text == "heard on"


async def test_a_hook_that_hangs_is_given_up_on(start, gate):
    hooks = {"transform_output": lambda: pass_gate(gate)}
    session = (await start(hooks=hooks, settings={"tool_timeout": 0.05})).session("s")
    assert "took over 0.05 s" in (await session.send("hi")).error


@pytest.mark.parametrize("hook", [broken, broken_later, sys.exit])
async def test_a_notifying_hook_that_raises_is_logged(start, caplog, hook):
    names = ["on_event", "on_waiting", "on_agent_changed", "on_stack_changed"]
    session = (await start(hooks=dict.fromkeys(names, hook))).session("s")
    reply = await session.send(script(to("human")))
    assert (await session.answer(reply.pending[0].call_id, "Hello.")).status == "done"
    await until(lambda: all(f"The hook {name} raised" in caplog.text for name in names))
    assert {(each.session, each.turn) for each in caplog.records} == {("s", 1)}


async def test_notifying_hooks_follow_the_commit_and_never_a_replay(
    runtime, session, folder, notes
):
    async def on_event(event, ctx):
        notes(event.seq, event.type, ctx.session)

    await runtime.configure(on_event=on_event, on_waiting=lambda pending: notes(pending.tool))
    await session.send(script(to("human")))
    told = [[each.seq, each.type, session.id] for each in await session.events()]
    told.insert(-1, ["human"])
    await until(lambda: notes.all == told)
    command = [sys.executable, "-m", "swarmlog.cli", "replay", session.id, "--request", "1"]
    shown = subprocess.check_output([*command, "--json", "--store", folder / "log.db"])
    assert texts(json.loads(shown)) == [script(to("human"))]
    assert notes.all == told


async def test_waking_a_session_calls_no_hook_again(start, notes):
    hooks = {"default_agent": lambda: notes("asked"), "on_agent_changed": lambda: notes("moved")}
    first = await start(hooks=hooks)
    await first.session("s").send(script(to("b")))
    await first.close()
    second = await start(hooks=hooks)
    assert (await second.session("s").send("hi")).agent == "b"
    await second.close()
    assert notes.all == [["asked"], ["moved"]]


async def test_a_slow_notifying_hook_does_not_hold_a_turn_up(start, gate):
    session = (await start(hooks={"on_event": lambda: pass_gate(gate)})).session("s")
    assert (await session.send("hi")).status == "done"


async def test_a_long_loaded_history_is_cut_like_any_other(start, seen):
    earlier = [{"role": ("user", "assistant")[n % 2], "text": str(n)} for n in range(40)]
    hooks = {"history_adapter": SimpleNamespace(get=lambda: earlier)}
    session = (await start(hooks=hooks, settings={"keep_messages": 15})).session("s")
    await session.send("hi")
    assert texts(seen.last) == [*map(str, range(26, 40)), "hi"]
    assert len(await of_type(session, "message")) == 42


async def test_records_reach_pythons_logging(start, caplog):
    caplog.set_level("INFO", "swarmlog")
    await (await start()).session("s").send("a private word")
    records = [(each.session, each.turn, each.message) for each in caplog.records]
    assert records == [("s", 1, "started with a"), ("s", 1, "ended as done")]
