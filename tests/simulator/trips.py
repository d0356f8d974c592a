"""Workflows: their actions, their tools and their rules. Each trip has a session of its own.

A trip takes four steps that can be undone, two of them side by side, and sleeps and waits for a
signal on the way. The signal says whether it then ends well or raises.
"""

import asyncio
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from random import Random

from swarmlog import Agent, Flow, InvalidRequest, ToolContext, tool, workflow
from swarmlog.testing import call

RULES = {
    "step twice": "Each step and each undo of a workflow starts at most once.",
    "not undone": "A workflow that fails or is cancelled undoes each ok call, last first.",
    "guessed": "A call is undone only if its workflow has failed, and it is known to have run.",
    "signal": "A signal is stored once, and ends at most one wait.",
}
AGENT, PREFIX = "travel", "trip-"
_LEGS = ("taxi", "hotel", "train", "flight")


@dataclass(frozen=True)
class Trip:
    at: float
    session: str = f"{PREFIX}0"
    ending: str = "raise"
    cancel_after: float | None = None
    in_background: bool = False
    signals_early: bool = False
    runtime: int = 0


def generate(seed, span):
    random = Random(f"trips {seed}")
    return [
        Trip(
            round(0.1 + span * random.random(), 3),
            f"{PREFIX}{number}",
            random.choice(["raise", "raise", "finish"]),
            random.choice([None, round(random.random(), 3)]),
            *(random.random() < 0.4 for _ in range(2)),
            random.randrange(2),
        )
        for number in range(random.choice([0, 1, 2]))
    ]


def agent(model, ledger, point):
    def acting(name):
        async def act(leg: str, ctx: ToolContext) -> None:
            ledger.note("leg", tool=name, leg=leg, session=ctx.session)
            await point("before effect")
            ledger.mark(f"{name} {leg} {ctx.session}")
            await point("after effect")

        return tool(act, name=name)

    book, unbook = acting("book"), acting("unbook")

    async def trip(flow: Flow) -> None:
        first, *both, last = ({"leg": each} for each in _LEGS)
        await flow.call(book, first, undo=unbook)
        await flow.gather(*(flow.call(book, each, undo=unbook) for each in both))
        await flow.sleep(0.01)
        ending = await flow.wait("ending")
        await flow.now()
        await flow.call(book, last, undo=unbook)
        if ending == "raise":
            raise RuntimeError("The trip is off.")

    tools = [workflow(trip), workflow(trip, name="trip_later", background=True)]
    return Agent(AGENT, model, tools=tools)


def reply(messages):
    return call(messages[-1].text) if messages[-1].role == "user" else "Noted."


async def perform(action, ask, world):
    """`ask` makes a request of the session, again and again until a runtime has served it."""
    name = "trip_later" if action.in_background else "trip"
    await ask(lambda handle: handle.go_to(AGENT))

    async def signal():
        await ask(lambda handle: handle.signal("ending", action.ending, key="end"))

    async def cancel():
        await asyncio.sleep(action.cancel_after)
        with suppress(InvalidRequest):
            moved = _of(await ask(lambda handle: handle.events()), "call-backgrounded")
            await ask(lambda handle: handle.cancel(moved[0].call_id if moved else None))

    async def manage():
        """A manager says truly whether each unknown call ran, until the session is at rest."""
        while True:
            events = await ask(lambda handle: handle.events())
            calls = {each.call_id: each for each in _of(events, "tool-call")}
            ended = {each.call_id for each in _of(events, "tool-result", "call-approved")}
            for wait in _of(events, "call-waiting"):
                if wait.call_id not in ended and wait.kind == "signal":
                    await signal()
                elif wait.call_id not in ended and wait.kind == "approval":
                    await decide(calls[wait.call_id])
            results = {each.call_id for each in _of(events, "tool-result")}
            if _of(events, "turn-ended") and results >= calls.keys():
                return
            await asyncio.sleep(0.3)

    async def decide(asked):
        has_run = world.ledger.is_marked(f"book {asked.arguments['leg']} {action.session}")
        verdict = "approve" if has_run else "deny"
        await ask(lambda handle: getattr(handle, verdict)(asked.call_id))

    if action.signals_early:
        await signal()
        await signal()
    await ask(lambda handle: handle.start(name, key="start"))
    await asyncio.gather(manage(), *([] if action.cancel_after is None else [cancel()]))


def _of(events, *types):
    return [each for each in events if each.type in types]


def violations(sessions, ledger):
    starts = Counter((each.session, each.tool, each.leg) for each in ledger.read("leg"))
    for (session, name, leg), count in starts.items():
        if count > 1:
            yield "step twice", f"{name} {leg} of {session} started {count} times."
    for session, events in sessions.items():
        if session.startswith(PREFIX):
            undone = [leg for whose, name, leg in starts if (whose, name) == (session, "unbook")]
            yield from _trip(session, events, undone)


def _trip(session, events, undone):
    if len(_of(events, "signal-received")) > 1 or len(_of(events, "signal-taken")) > 1:
        yield "signal", f"{session} has stored or taken its signal twice."
    calls = _of(events, "tool-call")
    outcomes = {each.call_id: each.outcome for each in _of(events, "tool-result")}
    approved = {each.call_id for each in _of(events, "call-approved")}
    has_failed = bool(calls) and outcomes.get(calls[0].call_id) != "ok"
    booked = {e.arguments["leg"]: outcomes.get(e.call_id) for e in calls if e.tool == "book"}
    undos = [each for each in calls if each.tool == "unbook"]
    vouched = {each.arguments["leg"] for each in undos if each.call_id in approved}
    for leg in undone:
        if not (has_failed and (booked[leg] == "ok" or leg in vouched)):
            yield "guessed", f"{session} undid {leg}, whose call was {booked[leg]}."
    due = [leg for leg in reversed(booked) if booked[leg] in ("ok", "unknown") and has_failed]
    if (asked := [each.arguments["leg"] for each in undos]) != due:
        yield "not undone", f"{session} called the undos of {asked}, and not of {due}."
    for each in undos:
        if outcomes.get(each.call_id) == "cancelled":
            yield "not undone", f"{session} cancelled the undo of {each.arguments['leg']}."
