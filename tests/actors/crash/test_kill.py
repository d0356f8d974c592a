"""`kill -9` of each process, with one session standing at each named point of a turn."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from collections import Counter

import psutil
import pytest

from swarmlog import Runtime
from tests.actors.crash.points import agent, cases, client
from tests.puppet import arrival, lines, of_type, outcomes, said, until

NOT_YET_STARTED = [
    *("before-turn-started", "after-turn-started", "in-first-reply", "before-tool-call"),
    *("before-tool-started", "before-call-waiting", "before-turn-waiting", "before-call-approved"),
]
RESULT_IS_STORED = ["after-tool-result", "in-last-reply", "before-turn-ended", "after-turn-ended"]


async def parked(everyone):
    """The process in which each point is."""
    pids = {case.point: await arrival(case.file("gate")) for case in everyone}
    for case in everyone:
        if case.point in NOT_YET_STARTED:
            assert lines(case.file("ledger")) == [], "a tool ran before its start was stored"
        if case.point == "before-turn-started":
            assert lines(case.file("told")) == [], "a message was accepted before it was stored"
    return pids


async def kill(pid, also_dying=()):
    dying = [psutil.Process(pid), *also_dying]
    os.kill(pid, signal.SIGKILL)
    await until(lambda: all(map(is_gone, dying)))


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def release(everyone):
    for case in everyone:
        case.file("gate").touch()


async def check_promises(runtime, case, runner_lived):
    session, payments = runtime.session(case.id), lines(case.file("ledger"))
    reply = await session.send(case.message, key="the key")
    assert (reply.status, reply.turn, reply.text) == ("done", 1, "The end."), case
    assert await said(session) == [("user", case.message), ("assistant", "The end.")], case
    (call,), (outcome,) = await of_type(session, "tool-call"), await outcomes(session)
    assert set(payments) <= {call.call_id}, case
    if case.tool == "pay_idempotent":
        assert (outcome, bool(payments)) == ("ok", True), case
        assert len(payments) == 1 or not (runner_lived or case.point in RESULT_IS_STORED), case
    elif runner_lived or case.point in RESULT_IS_STORED:
        assert (outcome, len(payments)) == ("ok", 1), case
    elif case.tool == "pay_reconciled":
        assert (outcome, len(payments)) in [("ok", 1), ("error", 0)], case
    else:
        assert (outcome, len(payments)) in [("ok", 1), ("unknown", 0), ("unknown", 1)], case
        if case.point.startswith("in-tool"):
            assert (outcome, len(payments)) == ("unknown", "after" in case.point), case
    check_no_stored_reply_was_asked_for_again(case)


def check_no_stored_reply_was_asked_for_again(case):
    requests = map(json.loads, lines(case.folder / "requests"))
    asked = Counter(r["number"] for r in requests if r["messages"][0]["text"] == case.message)
    in_flight = {
        1: ["in-first-reply", "before-tool-call", "before-call-waiting", "before-turn-waiting"],
        2: ["in-last-reply", "before-turn-ended"],
    }
    if case.tool != "pay_approved":  # Its start is in one commit with the reply.
        in_flight[1].append("before-tool-started")
    assert set(asked) == {1, 2}, case
    for number, count in asked.items():
        assert count <= 1 + (case.point in in_flight[number]), case


@pytest.mark.parametrize("kind", ["inline", "ray"])
async def test_the_driver_is_killed(kind, tmp_path, store):
    everyone = cases(tmp_path)
    program = "from tests.actors.crash.points import main; main()"
    with subprocess.Popen([sys.executable, "-c", program, tmp_path, kind]) as driver:
        try:
            pids = await parked(everyone)
            family = psutil.Process(driver.pid).children(recursive=True)
            await kill(driver.pid, [psutil.Process(pid) for pid in set(pids.values())])
        finally:
            driver.kill()
    for process in family:  # Ray's helpers would stay for a minute.
        if not is_gone(process):
            process.kill()
    release(everyone)
    async with Runtime(agent(tmp_path), store, kind) as runtime:

        async def all_at_rest():
            return not await runtime.sessions(status="running")

        await until(all_at_rest)  # with no client asking
        stored = {each.id: each.status for each in await runtime.sessions()}
        for case in everyone:
            if lines(case.file("told")):
                assert stored[case.id] in ("done", "waiting"), case
            await client(runtime, case)
            await check_promises(runtime, case, runner_lived=False)


@pytest.mark.parametrize("victim", ["session actor", "agent actor"])
@pytest.mark.ray
async def test_an_actor_is_killed(victim, tmp_path, store):
    everyone = cases(tmp_path)
    async with Runtime(agent(tmp_path), store, session_actors=1) as runtime:
        clients = asyncio.gather(*(client(runtime, case) for case in everyone))
        pids = await parked(everyone)
        await kill(pids["after-tool-call" if victim == "session actor" else "in-first-reply"])
        release(everyone)
        assert {reply.text for reply in await clients} == {"The end."}
        for case in everyone:
            await check_promises(runtime, case, runner_lived=victim == "session actor")
