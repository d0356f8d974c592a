"""The log is enough to go through forging, use and promotion again."""

from types import SimpleNamespace

import pytest

from swarmlog import Swarm, SwarmlogError
from swarmlog.actors.turn.core.decide import Decision
from swarmlog.actors.turn.core.planning import plan_step
from swarmlog.actors.turn.core.setups import Setups
from swarmlog.actors.turn.core.steps import RunTool
from swarmlog.actors.turn.executor import LiveExecutor
from swarmlog.actors.turn.journal import Journal
from swarmlog.actors.turn.step_context import HostContext, StepContext
from swarmlog.events.stores.locations import open_log
from swarmlog.projections.forged import forged_in
from swarmlog.projections.session import fold
from swarmlog.projections.snapshot import from_snapshot, to_snapshot
from swarmlog.projections.state import Horizon, SessionState
from tests.features.forging.smithy import MARKER, composed, cues, running, sandboxed, smith, used
from tests.puppet import script, use

DECIDED = ("tool-forged", "tool-reviewed", "tool-removed", "tool-result")


@pytest.fixture
async def events(store):
    async with running(store, promotion_threshold={"uses": 9}) as runtime:
        session = runtime.session("s")
        await session.forge(sandboxed())
        await session.send(script(use("forge_tool", **sandboxed("x", "broken("))))
        with pytest.raises(SwarmlogError):
            await session.forge(sandboxed("x", description=cues(judge="no")))
        await session.forge(composed("c", ("halve", {"n": 1}), expected={"half": 10}))
        await used(session, "c")
        await session.forge(composed("d", ("look", {}), expected="seen"))
        await used(session, "d")
    async with running(store) as runtime:
        await runtime.session("s").promote("d")
        return await runtime.session("s").events()


def plain(events):
    return [
        each.model_dump(exclude={"seq", "time", "commit"})
        for each in events
        if each.type in DECIDED
    ]


async def test_each_workflow_ends_as_recorded_with_no_agent_actor(store, events):
    """With no actor there is no judge, no sandbox and no source."""
    log, replayed = await open_log(str(store)), []
    host = HostContext(
        "replay",
        log,
        Setups(Swarm("smithy", [smith()])),
        SimpleNamespace(locate=None, ready=lambda *_: None),
    )
    tools = {each.call_id: each.tool for each in events if each.type == "tool-call"}
    for end in [each for each in events if each.type == "tool-result"]:
        if tools[end.call_id] in ("halve", "look"):  # Their results are taken from the log.
            continue
        start = end.seq - 1
        while events[start - 1].type in DECIDED[:-1]:
            start -= 1
        journal = Journal(log, "s", Horizon(15, 32_000))
        state = journal.state = fold(SessionState(15), events[:start])
        ctx = StepContext(
            session="s", setups=host.setups, host=host, journal=journal, executor=LiveExecutor(None)
        )
        env = ctx.env(state)
        decision = Decision.empty(state, env)
        decision.add(await ctx.perform(plan_step(state, RunTool(end.call_id, 1), env)))
        assert plain(decision.unit.events) == plain(events[start : end.seq])
        replayed.append(tools[end.call_id])
    await log.close()
    assert set(replayed) == {"forge_tool", "c", "d", "promote_tool"}


def test_a_snapshot_at_any_event_keeps_what_was_forged(events):
    state = SessionState(15)
    for event in events:
        state = fold(state, [event])
        read = from_snapshot(to_snapshot(state), 15)
        assert read == state and repr(forged_in(read)) == repr(forged_in(state))
    assert forged_in(state).tallies


def test_the_command_shows_the_redaction(store, events, agents):
    shown = agents("replay", "s", "--request", 1, "--store", store).out
    assert "[redacted source: sha256 " in shown and MARKER not in shown
