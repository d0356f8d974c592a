"""Whole sessions on Ray, beside a tool that breaches its limits."""

import asyncio
import ctypes
import os
import signal
import subprocess
import time
import uuid

import psutil
import pytest

from swarmlog import Limits, Runtime, tool
from tests.actors.hosts.probes import kill, session_pid
from tests.markers import needs
from tests.puppet import of_type, said, script, use
from tests.sandbox.watching import ROOMY, until
from tests.shop import clerk

PR_SET_NAME = 15


def misbehave(how: str) -> int:
    while how == "loop":
        pass
    while how == "flood":
        print("a" * 9999)
    if how == "sleep":
        time.sleep(99)
    if how == "children":
        subprocess.run("true")
    return misbehave(how) if how == "recursion" else len(b"x" * 2**30)


@tool(sandbox=ROOMY)
def swell(name: str) -> int:
    """Takes this name as a process, and eats memory once it gets a signal."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    ctypes.CDLL(None).prctl(PR_SET_NAME, name.encode())
    signal.sigwait([signal.SIGUSR1])
    return len([str(n) * 10**6 for n in range(400)])


@pytest.fixture(scope="module")
@needs("ray")
def runtime(tmp_path_factory):
    tools = [
        tool(misbehave, name="hurried", sandbox=Limits(timeout_ms=1500)),
        tool(misbehave, name="patient", sandbox=ROOMY),
        swell,
    ]
    agent = clerk(tools=tools, instructions=lambda: f"pid={os.getpid()}=")
    with Runtime(agent, tmp_path_factory.mktemp("store") / "log.db", session_actors=1) as running:
        yield running


@pytest.mark.parametrize(
    ("name", "how", "words"),
    [
        ("hurried", "loop", "time limit"),
        ("hurried", "sleep", "time limit"),
        ("patient", "gigabyte", "memory limit"),
        ("patient", "recursion", "recursion limit"),
        ("patient", "flood", "output limit"),
        ("patient", "children", "child processes"),
    ],
)
async def test_a_breach_costs_one_call_and_a_neighbour_keeps_its_turns(runtime, name, how, words):
    session, neighbour = runtime.session(how), runtime.session(f"beside {how}")
    actor = await session_pid(neighbour)
    breach = asyncio.create_task(session.send(script(use(name, how=how), "Sorry.")))
    while not breach.done():
        assert (await neighbour.send("hello")).text == "heard hello"
        await asyncio.wait([breach], timeout=0.05)
    [result] = await of_type(session, "tool-result")
    assert words in result.content
    assert (result.outcome, breach.result().text) == ("error", "Sorry.")
    assert await session_pid(session) == actor


async def test_a_bystander_that_is_killed_beside_a_glutton_wakes_from_the_log(runtime):
    session, bystander = runtime.session("glutton"), runtime.session("bystander")
    name, actor = uuid.uuid4().hex[:15], await session_pid(bystander)
    breach = asyncio.create_task(session.send(script(use("swell", name=name), "Sorry.")))
    [glutton] = await until(
        lambda: [each for each in psutil.process_iter(["name"]) if each.info["name"] == name]
    )
    assert (await bystander.send("during")).text == "heard during"
    before = await said(bystander)
    await kill(actor)  # As Ray's memory monitor would. Both sessions live there.
    glutton.send_signal(signal.SIGUSR1)
    assert (await breach).text == "Sorry."
    [result] = await of_type(session, "tool-result")
    assert "memory limit" in result.content
    await bystander.send("after")
    assert await said(bystander) == [*before, ("user", "after"), ("assistant", "heard after")]
