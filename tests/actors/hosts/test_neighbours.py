"""On Ray, what one session's code does to its process, and what an unused agent costs."""

import asyncio
import os
import re
import signal
import subprocess
import sys
import time
import uuid

import psutil
import pytest

from swarmlog import Agent, Flow, Policy, Runtime, Swarm, tool, workflow
from swarmlog.actors.session import cache
from swarmlog.testing import ScriptedModel, call
from swarmlog.tools import user_code
from tests.actors.hosts.probes import agent_pid, gone, process, supervisor_pid
from tests.markers import needs
from tests.puppet import Puppet, arrival, held, lines, note, outcomes, script, use

SILENCE = 20
"""An actor of the swarm below is pinged within 5 s, and then has 13 s to answer."""


@tool(timeout=2)
async def block() -> None:
    await asyncio.create_task(_sleep_for_an_hour())


async def _sleep_for_an_hour():
    time.sleep(3600)


@tool(timeout=2)
def hold_the_gil() -> None:
    re.match(r"(a+)+$", "a" * 60 + "b")


@tool(idempotent=True)
async def slow() -> None:
    await asyncio.sleep(1)


@tool(idempotent=True)
async def poison(ledger: str) -> None:
    note(ledger, "died")
    os._exit(1)


@tool
async def labour() -> None:
    time.sleep(SILENCE)


async def dies_of_arsenic(text):
    if text == "ponder":
        time.sleep(SILENCE)
    if text == "arsenic":
        os._exit(1)
    return True


@pytest.fixture(scope="module")
@needs("ray")
def crowded(tmp_path_factory):
    tools = [block, hold_the_gil, slow, poison, process, labour]
    agents = [Agent(f"agent{number}", Puppet(), tools=tools) for number in range(50)]
    swarm = Swarm(
        "crowd", agents, policies=[Policy("p", dies_of_arsenic)], settings={"tool_timeout": 10}
    )
    store = tmp_path_factory.mktemp("crowd") / "log.db"
    with Runtime(swarm, store, session_actors=1, drain=0) as runtime:
        yield runtime


@pytest.fixture
def fresh(crowded):
    return lambda: crowded.session(uuid.uuid4().hex)


async def test_an_agent_has_no_process_until_it_is_used(fresh):
    first = await agent_pid(session := fresh())
    started = psutil.Process(first).parent().children()
    assert sum("AgentActor" in "".join(each.cmdline()[:1]) for each in started) < 10
    await session.go_to("agent49")
    assert await agent_pid(session) != first


async def test_a_policy_that_kills_its_process_fails_only_its_own_turn(fresh, gate):
    waiting = asyncio.gather(*(fresh().send(script(held(gate))) for _ in range(5)))
    await arrival(gate, 5)
    reply = await fresh().send("arsenic")
    assert (reply.status, "without progress" in reply.error) == ("failed", True)
    gate.touch()
    assert [each.status for each in await waiting] == ["done"] * 5


async def test_tools_that_kill_their_process_fail_only_their_own_turns(fresh, gate, ledger):
    waiting = asyncio.gather(*(fresh().send(script(cue)) for cue in (held(gate), use("slow"))))
    await arrival(gate)
    poisoned = [fresh().send(script(use("poison", ledger=ledger))) for _ in range(2)]
    assert [each.status for each in await asyncio.gather(*poisoned)] == ["failed"] * 2
    assert len(lines(ledger)) <= 8
    gate.touch()
    assert [each.status for each in await waiting] == ["done"] * 2


async def test_a_call_may_block_for_a_timeout_that_a_send_or_configure_has_raised(crowded, fresh):
    """Both the agent's actor and the session's are silent for longer than the swarm's timeout."""
    before = await agent_pid(session := fresh())
    reply = asyncio.create_task(session.send(script(use("labour")), settings={"tool_timeout": 60}))
    while not any(each.type == "tool-started" and each.turn > 1 for each in await session.events()):
        await asyncio.sleep(0.05)
    await crowded.configure(tool_timeout=60)
    try:
        assert (await (other := fresh()).send("ponder")).status == "done"
    finally:
        await crowded.configure(tool_timeout=10)
    await reply
    assert ((await outcomes(session))[-1], await agent_pid(session)) == ("ok", before)
    assert "turn-resumed" not in [each.type for each in await other.events()]


@pytest.mark.parametrize("name", ["block", "hold_the_gil"])
async def test_an_actor_that_a_tool_blocks_is_replaced(fresh, name):
    before = await agent_pid(session := fresh())
    assert (await session.send(script(use(name)))).status == "done"
    assert (await outcomes(session))[-1] == "unknown"
    await gone(before)
    assert (await fresh().send("hello")).text == "heard hello"


@pytest.mark.parametrize("name", ["plan", "pay"])
async def test_the_watchdog_sees_a_workflow_or_an_approval_rule_that_blocks(name):
    overdue = []

    async def overrun() -> bool:
        time.sleep(0.02)
        overdue.append(user_code.is_overdue(asyncio.current_task()))
        return False

    @workflow
    async def plan(flow: Flow):
        await overrun()

    @tool(approval=overrun)
    def pay() -> None:
        pass

    model = ScriptedModel([call(name), "Done."])
    agent = Agent("a", model, tools=[plan, pay], settings={"tool_timeout": 0.01})
    async with Runtime(agent, ":memory:", "inline") as runtime:
        await runtime.session("s").send("Go.")
    assert set(overdue) == {True}


async def test_a_frozen_supervisor_is_replaced(crowded, fresh):
    os.kill(frozen := await supervisor_pid(crowded), signal.SIGSTOP)
    assert (await fresh().send("hello")).text == "heard hello"
    await gone(frozen)


CRASHING = """
import asyncio, os, sys
from swarmlog import Agent, Hooks, Runtime, Swarm
from swarmlog.testing import ScriptedModel

store, crash = sys.argv[1:]
asked = asyncio.Event()

async def model(request):
    asked.set()
    await asyncio.sleep(3600 if crash != "no" else 0)
    return "Done."

async def transform_input(text):
    return os._exit(0) if text == "transform_input" else text

async def default_agent(session):
    return os._exit(0) if session == "default_agent" else "a"

async def main():
    hooks = Hooks(transform_input=transform_input, default_agent=default_agent)
    swarm = Swarm("s", [Agent("a", ScriptedModel(model))], hooks=hooks)
    async with Runtime(swarm, store, "inline") as runtime:
        innocent = asyncio.create_task(runtime.session("innocent").send("Hello.", key="k"))
        if crash != "no":
            await asyncio.wait_for(asked.wait(), 20)
            await runtime.session(crash).send(crash)
        print((await innocent).status)

asyncio.run(main())
"""


def test_a_hook_that_kills_the_process_before_any_turn_fails_no_other_turn(tmp_path):
    for crash in [*["transform_input", "default_agent"] * 3, "no"]:
        printed = subprocess.check_output([sys.executable, "-c", CRASHING, tmp_path / "log", crash])
    assert printed == b"done\n"


LAST_TRY = """
import asyncio, os, sys
from types import SimpleNamespace
from swarmlog import Agent, Hooks, Policy, Runtime, Settings, State, Swarm

store, run = sys.argv[1:]
entered, go, heard = asyncio.Event(), asyncio.Event(), []

async def check(ctx):
    if run == "crash":
        os._exit(0)
    entered.set()
    await go.wait()
    await ctx.state("written").set(1)
    return await ctx.state("read").get() == 0

async def main():
    adapter = SimpleNamespace(get=lambda default: default, set=lambda value: None)
    hooks = Hooks(state_adapter=adapter, on_event=lambda event: heard.append(event.type))
    swarm = Swarm(
        "s",
        [Agent("a", "mock/echo")],
        states=[State(name, 0, "client") for name in ("written", "read")],
        policies=[Policy("p", check_input=check)],
        hooks=hooks,
        settings=Settings(tool_timeout=8),
    )
    async with Runtime(swarm, store, "inline") as runtime:
        other = runtime.session("other")
        if run == "first":
            return await other.add_message("Hello.")
        suspect = asyncio.create_task(runtime.session("suspect").send("Hello.", key="k"))
        await asyncio.wait_for(entered.wait(), 20)
        await other.emit("secret")
        await runtime.erase(session="other")
        go.set()
        print((await suspect).status, "custom" in heard)

asyncio.run(main())
"""


def test_a_last_try_reaches_its_adapter_and_what_is_erased_meanwhile_is_not_told(tmp_path):
    for run in ["first", "crash", "crash", "crash", "last"]:
        printed = subprocess.check_output([sys.executable, "-c", LAST_TRY, tmp_path / "log", run])
    assert printed == b"done False\n"


async def test_erasing_a_marked_suspect_stops_no_other_turn(store, monkeypatch):
    async def reply(request):
        if request.messages[-1].text == "Slowly.":
            asked.put_nowait(request)
            await asyncio.Event().wait()
        return "Done."

    # The host learns of the erasure only when it takes the suspect's mark off.
    monkeypatch.setattr(cache, "WATCH_SECONDS", 3600)
    asked, agent = asyncio.Queue(), Agent("a", ScriptedModel(reply))
    for resumes in range(3):
        async with Runtime(agent, store, "inline", drain=0) as runtime:
            await (suspect := runtime.session("suspect")).start("Slowly.", key="k")
            await asked.get()
            if resumes < 2:
                continue
            assert (await suspect.events())[-1].type == "turn-suspected"
            async with Runtime(agent, store, "inline", resume=False) as other:
                await other.erase("suspect")
            async with asyncio.timeout(10):
                assert (await runtime.session("innocent").send("Hello.")).text == "Done."


CRASHING_ADAPTER = """
import asyncio, os, sys
from types import SimpleNamespace
from swarmlog import Agent, Hooks, Runtime, State, Swarm
from swarmlog.testing import ScriptedModel

store, run = sys.argv[1:]
asked, caught_up = asyncio.Event(), asyncio.Event()

async def model(request):
    asked.set()
    await asyncio.sleep(3600 if run != "last" else 0)
    return "Done."

async def keep(value):
    if value == f"begin {run}":
        caught_up.set()
    if value == f"poison {run}":
        os._exit(0)

async def main():
    hooks = Hooks(state_adapter=SimpleNamespace(set=keep))
    agent = Agent("a", ScriptedModel(model))
    swarm = Swarm("s", [agent], states=[State("note", "", "shared")], hooks=hooks)
    async with Runtime(swarm, store, "inline", resume=False) as runtime:
        await runtime.state("note").set(f"begin {run}")
        await caught_up.wait()
        innocent = asyncio.create_task(runtime.session("innocent").send("Hello.", key="k"))
        innocent.add_done_callback(lambda _: asked.set())
        await asked.wait()
        if run != "last":
            await runtime.state("note").set(f"poison {run}")
        print((await innocent).status)

asyncio.run(main())
"""


def test_an_adapter_that_kills_the_process_fails_no_turn_that_waits_for_its_model(tmp_path):
    for run in [*"abcd", "last"]:
        command = [sys.executable, "-c", CRASHING_ADAPTER, tmp_path / "log", run]
        printed = subprocess.check_output(command, timeout=60)
    assert printed == b"done\n"
