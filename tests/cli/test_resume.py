import asyncio

import pytest

from swarmlog import Agent, Runtime
from swarmlog.cli.commands import turns
from swarmlog.testing import ScriptedModel
from tests.cli.apps import CLERK, ECHO, arrived, eventually, finished
from tests.puppet import held, lines, script, use


@pytest.fixture
def leave():
    """Leave a turn as a process does that dies before the model replies."""

    async def abandon(swarm, session):
        agent = Agent(swarm, ScriptedModel(["never"], delay=600))
        async with Runtime(agent, runtime="inline", resume=False, drain=0) as runtime:
            await runtime.session(session).start(f"from {session}")

    return lambda swarm, session: asyncio.run(abandon(swarm, session))


def statuses(agents):
    return {each["id"]: each["status"] for each in agents("sessions", "--json").json}


def test_resume_finishes_the_orphans_of_its_swarm(agents, leave):
    for swarm, session in [("clerk", "a"), ("clerk", "b"), ("mock/echo", "c")]:
        leave(swarm, session)
    ran = agents("resume", *CLERK)
    assert ran.status == 0 and sorted(ran.out.splitlines()) == ["heard from a", "heard from b"]
    assert "Session a, turn 1: done" in ran.err
    assert statuses(agents) == {"a": "done", "b": "done", "c": "running"}


def test_tell_and_a_named_resume_take_only_their_own_session(agents, leave):
    for session in "abc":
        leave("mock/echo", session)
    assert agents("tell", "hi", *ECHO, "--session", "a").out == "You said: hi\n"
    assert agents("resume", "b").out == "You said: from b\n"
    assert statuses(agents) == {"a": "done", "b": "done", "c": "running"}


def test_a_bare_resume_does_what_the_log_tells_and_names_the_rest(agents, leave):
    leave("mock/echo", "a")
    leave("clerk", "b")
    leave("anthropic/claude-sonnet-5-5", "c")
    ran = agents("resume", "--json")
    assert ran.status == 1 and [each["text"] for each in ran.json] == ["You said: from a"]
    assert "Pass the --app" in ran.err and "ANTHROPIC_API_KEY" in ran.err
    assert statuses(agents) == {"a": "done", "b": "running", "c": "running"}


def test_cancel_needs_neither_the_built_in_name_nor_its_key(agents, leave, monkeypatch):
    leave("anthropic/claude-sonnet-5-5", "a")
    monkeypatch.setenv("AGENTS_ACTOR", "mock/echo")
    assert agents("cancel", "a") == (0, "", "Turn 1 was cancelled.\n")


def test_a_payment_that_is_killed_is_not_made_again(agents, spawn, ledger, gate):
    child = spawn("tell", script(use("pay", ledger=ledger, after=gate)), *CLERK, "--session", "s")
    arrived(gate)
    child.kill()
    ran = agents("resume", *CLERK)
    assert ran[:2] == (0, "done\n") and "<- pay unknown" in ran.err
    events = agents("log", "s", "--json").events
    assert [each["outcome"] for each in events if "outcome" in each] == ["unknown"]
    assert len(lines(ledger)) == 1


def test_resume_ends_a_wait_that_has_run_out(agents, ledger):
    app = "--app", "tests.cli.apps:hurried"
    assert agents("tell", script(use("pay_approved", ledger=ledger)), *app).status == 3
    eventually(lambda: agents("resume", *app).out == "done\n")
    assert not lines(ledger)


def test_a_live_turn_is_left_by_resume_and_stopped_by_cancel(agents, spawn, gate, monkeypatch):
    monkeypatch.setattr(turns, "GRACE", 0)
    child = spawn("tell", script(held(gate)), *CLERK, "--session", "s")
    arrived(gate)
    ran = agents("resume", *CLERK)
    assert ran.status == 0 and "live process" in ran.err
    assert agents("cancel", "s", *CLERK).status == 0
    assert finished(child) == (1, "", "Turn 1 was cancelled.\n")
