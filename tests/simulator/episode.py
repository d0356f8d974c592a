"""Runs one plan to its end and checks it, and cuts a plan that fails down to a short one."""

import asyncio
import gc
import hashlib
import logging
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from random import Random

from tests.simulator import deliveries, internals, projections, trips
from tests.simulator.app import digest_of
from tests.simulator.checker import turns_in, violations
from tests.simulator.clients import DEPS, Clients
from tests.simulator.scheduler import Stuck
from tests.simulator.world import TOOL_SECONDS, WAIT_SECONDS, World

PATIENCE = 120
"""Virtual seconds after which what has not happened counts as never happening."""


@dataclass
class Outcome:
    broken: list
    """The name of each broken rule, with a sentence."""
    trace: list
    counts: Counter

    @property
    def rules(self):
        return {rule for rule, _ in self.broken}

    @property
    def digest(self):
        return hashlib.sha256("\n".join(self.trace).encode()).hexdigest()


def run(plan):
    with ExitStack() as stack:
        if gc.isenabled():  # The collector would run finalizers at moments that no seed fixes.
            gc.disable()
            stack.callback(gc.enable)
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        stack.enter_context(internals.ambient.replaced(random=Random(f"ids {plan.seed}")))
        stack.enter_context(internals.folding_without_threads())
        world = World(plan)
        stack.enter_context(internals.ambient.replaced(clock=world.scheduler))
        stack.callback(world.store.tables.db.close)
        stack.callback(world.scheduler.close)
        try:
            sessions, broken = world.scheduler.run(world.outside.create_task(_play(world)))
        except Stuck as error:
            sessions, broken = {}, [("open", str(error))]
        counts = Counter(("faults", each.kind) for each in world.ledger.read("fault"))
        for turn in turns_in(sessions):
            counts["turns", str(turn.status)] += 1
            counts.update(("calls", e.outcome) for e in turn.events if e.type == "tool-result")
        return Outcome(broken, [_line(each) for each in world.ledger.notes], counts)


async def _play(world):
    clients, broken = Clients(world), []
    try:
        async with asyncio.timeout(PATIENCE):
            await asyncio.gather(*map(clients.perform, world.plan.actions))
            await _come_to_rest(world)
            for each in await world.log.sessions():
                if not each.id.startswith((internals.CHILD, trips.PREFIX)):
                    await clients.read_state(each.id)
            if world.plan.delivers:
                await deliveries.come_to_rest(world.log)
    except TimeoutError:
        broken.append(("open", f"Clients or turns still wait after {PATIENCE} s."))
    for process in world.processes():
        process.kill()
    while world.store.outages:
        await asyncio.sleep(0.1)
    sessions = await internals.sessions_in(world.log)
    broken += violations(sessions, world.ledger, WAIT_SECONDS, world.store.tables.db.serialize())
    broken += [("projected", each) for each in projections.faults_of_reads(world.ledger)]
    read = partial(internals.projected, world.log)
    broken += [("projected", each) async for each in projections.faults_at_rest(sessions, read)]
    broken += deliveries.faults(sessions, world.ledger) if world.plan.delivers else []
    broken += [("request", each) async for each in _inexact_requests(world, sessions)]
    if not (broken or world.plan.renames):  # Two versions of the app have made that log.
        broken += [("replay", each) async for each in _replay_faults(world, sessions)]
    return sessions, broken


async def _come_to_rest(world):
    """Nobody asks for anything now, so only the runtimes can finish what is left."""
    while True:
        with suppress(internals.Outage):
            # One reading, since a session may pass from waiting to running between two.
            summaries = [each.summary for each in await world.log.session_heads(None)]
            if not any(
                e.status in ("running", "waiting") or e.owner or e.deadline for e in summaries
            ):
                break
        await asyncio.sleep(0.25)
    world.armed.clear()
    await asyncio.sleep(TOOL_SECONDS)  # A tool that has been cut off may still have its effect.
    while world.store.outages:
        await asyncio.sleep(0.1)


async def _inexact_requests(world, sessions):
    seen = {each.digest for each in world.ledger.read("request")}
    for name, events in sessions.items():
        asked = None
        for event in events:
            asked = event if event.type == "model-requested" else asked
            if event.type == "model-replied":
                request = await internals.request_at(world.log, events, asked)
                if digest_of(request) not in seen:
                    yield f"No model saw the request that event {asked.seq} of {name} gives."


async def _replay_faults(world, sessions):
    before = len(world.ledger.notes)
    for name in [name for name, events in sessions.items() if not events[0].parent]:
        try:
            if found := await internals.replay_difference(world.swarms[0], world.log, name, DEPS):
                yield str(found)
        except Exception as error:
            yield f"The check of {name} raised {error!r}."
    if calls := [each for each in world.ledger.notes[before:] if each.what in ("start", "request")]:
        yield f"The check made a call: {calls[0]}"


def _line(note):
    facts = {name: value for name, value in vars(note).items() if name not in ("what", "time")}
    shown = " ".join(f"{name}={str(value)[:400]}" for name, value in facts.items())
    return f"{note.time:9.4f} {note.what:9} {shown}"


def shrink(plan, rule):
    """Drop actions, and then words of scripts, for as long as the rule is still broken."""

    def attempt(start, end, *replacement):
        nonlocal plan
        actions = (*plan.actions[:start], *replacement, *plan.actions[end:])
        # Any change moves the schedule, so a race may need another seed to show again.
        for seed in (plan.seed, *"12" * (len(actions) < 8)):
            if rule in run(shorter := replace(plan, actions=actions, seed=seed)).rules:
                plan = shorter
                return True
        return False

    before = None
    while before != plan:
        before, size = plan, len(plan.actions)
        while size := size // 2:
            for end in range(len(plan.actions), 0, -size):
                attempt(max(end - size, 0), end)
        for at in range(len(plan.actions)):
            words = getattr(plan.actions[at], "text", "").split()
            for drop in reversed(range(1, len(words))):
                fewer = words[:drop] + words[drop + 1 :]
                if attempt(at, at + 1, replace(plan.actions[at], text=" ".join(fewer))):
                    words = fewer
    return plan
