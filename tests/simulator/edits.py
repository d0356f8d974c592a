"""Edits, regenerations and ratings: their actions, and the rules that they must keep."""

from dataclasses import dataclass, replace
from random import Random

from tests.simulator import app
from tests.simulator.internals import CHILD

RULES = {
    "branch": "A request holds nothing of a dropped turn, and an edit drops what it names.",
    "undone": "3: The model is told of a dropped turn's effects, and a repeat waits for a person.",
    "rating": "1: A rating that was accepted is in the log.",
}
_MARKS = "tool-started", "call-approved"
REGENERATED = "again-"
"""The start of a regeneration's key. Its turn has the text of another."""


@dataclass(frozen=True)
class Regenerate:
    at: float
    session: str
    runtime: int = 0


@dataclass(frozen=True)
class Rate:
    at: float
    session: str
    score: float = 0
    runtime: int = 0


def with_edits(plan):
    """Some episodes get these actions too. The seed's other choices stay as they are."""
    random, actions = Random(f"edits {plan.seed}"), []
    if random.random() < 0.6:
        return plan
    for each in plan.actions:
        is_plain = getattr(each, "way", None) in ("send", "stream", "leave", "interrupt")
        if is_plain and (roll := random.random()) < 0.5:
            later = round(each.at + random.choice([0.01, 0.1, 1]) * random.random(), 3)
            if roll < 0.25:
                each = replace(each, way="edit", back=random.choice([1, 1, 2, 3, 5]))
            elif roll < 0.42:
                actions.append(Regenerate(later, each.session, random.randrange(2)))
            else:
                actions.append(Rate(later, each.session, roll, random.randrange(2)))
        actions.append(each)
    return replace(plan, actions=tuple(sorted(actions, key=lambda e: e.at)), redacts=True)


def is_regenerated(turn):
    asks = (getattr(each, "ask", None) for each in turn.events)
    return any(each and each.key.startswith(REGENERATED) for each in asks)


def violations(sessions, ledger):
    for name, events in sessions.items():
        yield from _branch(name, events)
        for drop in (each for each in events if each.type == "turns-dropped"):
            yield from _effects(sessions, name, drop)
    erased = {each.session for each in ledger.read("erasing")}
    for each in (each for each in ledger.read("rated") if each.session not in erased):
        if not any(e.type == "feedback" and e.by == each.by for e in sessions[each.session]):
            yield "rating", f"{each} is not in the log."


def _branch(name, events):
    dropped, replaces = set(), {}
    for event in events:
        if (ask := getattr(event, "ask", None)) and ask.replaces:
            replaces[event.turn] = ask.replaces
        if event.type == "turns-dropped":
            first = replaces.pop(event.turn, None)
            said = (each for each in events[: event.seq] if each.type == "message")
            dropped |= {each.seq for each in said if first and first <= each.turn < event.turn}
        elif event.type == "model-requested":
            if event.turn in replaces:
                yield "branch", f"Turn {event.turn} of {name} is an edit, and dropped nothing."
            if any(first <= seq <= last for first, last in event.context for seq in dropped):
                yield "branch", f"Request {event.seq} of {name} holds a dropped message."


def _paying(sessions, events):
    """The calls with an effect that started, each with whether it was approved."""
    ids = {kind: {e.call_id for e in events if e.type == kind} for kind in _MARKS}
    for call in (each for each in events if each.type == "tool-call"):
        if call.call_id not in ids["tool-started"]:
            continue  # In a fork that was cut before the start, the child is the source's alone.
        yield from _paying(sessions, sessions.get(CHILD + call.call_id, ()))
        if call.tool in app.PAYING:
            yield call, call.call_id in ids["call-approved"]


def _first(events, drop):
    """The first dropped turn may itself have replaced others, whose effects still count."""
    own = [e for e in events if e.type == "turns-dropped" and e.turn == drop.first_turn]
    return _first(events, own[0]) if own else drop.first_turn


def _effects(sessions, name, drop):
    events = sessions[name]
    if any(each.type == "forked" for each in events[drop.seq :]):  # It was checked in its source.
        return
    first = _first(events, drop)
    before = [each for each in events[: drop.seq] if first <= each.turn < drop.turn]
    own = [each for each in events[drop.seq :] if each.turn == drop.turn]
    note = "".join(each.text for each in own if each.type == "briefed")
    done = [call for call, _ in _paying(sessions, before)]
    for call in done:
        if f"- {call.tool} " not in note or call.arguments["order"] not in note:
            yield "undone", f"Turn {drop.turn} of {name} was not told of {call.call_id}."
    for call, is_approved in _paying(sessions, own):
        if not is_approved and call.tool in {each.tool for each in done}:
            yield "undone", f"{call.call_id} repeated a call of a dropped turn of {name} unasked."
