"""Background calls, managers and operators: their actions, their model and their rules.

They go to a session of their own. A client's text is a key such as `d3`, and perhaps calls that the
model makes, or `withdraw`. With `?`, the model answers a bad outcome with another call of the tool.
"""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from random import Random

from swarmlog import InvalidRequest
from swarmlog.testing import call

RULES = {
    "announced": "A background call's outcome is given to the agent once, as a notice.",
    "pending twice": "The same call makes no second request until the model has seen its outcome.",
    "withdrawn": "A call that is withdrawn has not started.",
    "corrected": "A call runs with the arguments that its manager approved.",
    "listed": "`pending()` lists each background call that waits.",
    "said": "What an operator says is in the log once.",
    "taken over": "A turn does not go on waiting for others once an operator has the session.",
}
SESSION = "bd"
"""Like a burst's, its turns are not one for each message."""
OPERATOR = "human"
_KEY = re.compile(r"d\d+( |$)")
_BAD_OUTCOME = re.compile(r"of (\w+) .* has ended as (unknown|denied)")
_WAYS = {"write": 8, "approve": 3, "correct": 1, "deny": 2, "say": 2, "take over": 1, "cancel": 1}
_TOOLS = ("pay_later", "pay_later", "refund_later", "refund_later", "charge_later", "refund")


@dataclass(frozen=True)
class Desk:
    at: float
    text: str = ""
    way: str = "write"
    """Or "approve", "correct" or "deny" the longest wait, "say", "take over" or "cancel"."""
    runtime: int = 0
    session: str = SESSION


def generate(seed, span):
    random, at, actions, calls = Random(f"desk {seed}"), 0.1, [], []
    for number in range(random.choice([0, 6, 12])):
        at = round(at + random.choice([0.01, 0.1, 0.5, span / 3]) * random.random(), 3)
        way = random.choices([*_WAYS], _WAYS.values())[0] if number else "write"
        how = random.choice(["", "", "-slow", "-slow", "-hang", "-drop"])
        calls.append(f"{random.choice(_TOOLS)}:d{number}{how}")
        word = random.choice([calls[-1], calls[-1], random.choice(calls), "+".join(calls[-2:])])
        word = random.choice([word, word, f"{word} ?", "withdraw", ""]) if way == "write" else ""
        actions.append(Desk(at, f"d{number} {word}".strip(), way, random.randrange(2)))
    return actions


async def perform(action, ask, world, deps):
    """`ask` makes a request of the session, again and again until a runtime has served it."""
    text, ledger = action.text, world.ledger
    if action.way == "write":
        await ask(lambda handle: handle.start(text, key=text.split()[0], deps=deps))
    elif action.way == "say":
        await ask(lambda handle: handle.say(text, by="ann", key=text))
        ledger.note("spoken", text=text)
    elif action.way == "take over":
        await ask(lambda handle: handle.go_to(OPERATOR))
    elif action.way == "cancel":
        ledger.note("stopping", session=SESSION, id=(number := len(ledger.notes)))
        with suppress(InvalidRequest):  # It has had no turn.
            await ask(lambda handle: handle.cancel())
        ledger.note("stopped", id=number)
    else:
        await _manage(action, ask, world, deps)


async def _manage(action, ask, world, deps):
    async def listed(handle):
        before = _waiting(await handle.events())
        found = await world.runtimes[action.runtime].pending(client="ann")
        if missing := before & _waiting(await handle.events()) - {each.call_id for each in found}:
            world.ledger.note("unlisted", calls=missing)
        return [each for each in found if each.session == SESSION]

    if not (pending := next(iter(await ask(listed)), None)):
        return
    id, arguments = pending.call_id, pending.arguments
    if pending.kind == "operator":
        await ask(lambda handle: handle.answer(id, "Seen to.", then="back", deps=deps))
        return
    facts = {"session": SESSION, "call": id, "tool": pending.tool, "arguments": arguments}
    what = "denied" if action.way == "deny" else "approved"
    world.ledger.note(what, clock=world.scheduler.time(), **facts)
    corrected = {"order": action.text} if action.way == "correct" else None
    if action.way == "deny":
        await ask(lambda handle: handle.deny(id))
    else:
        await ask(lambda handle: handle.approve(id, arguments=corrected, deps=deps))


def _waiting(events):
    last = {each.call_id: each.type for each in events if hasattr(each, "call_id")}
    waited = {each.call_id for each in _of(events, "call-waiting")}
    return {id for id in waited if last[id] == "call-backgrounded"}


def is_for_us(messages):
    return any(
        (each.role == "user" and _KEY.match(each.text))
        or (each.role == "system" and re.search(r"\bd\d+\b", each.text))
        for each in messages
    )


def reply(request):
    messages = request.messages
    last = next(each for each in reversed(messages) if "human operator" not in each.text)
    asked = [
        at for at, each in enumerate(messages) if each.role == "user" and _KEY.match(each.text)
    ]
    key, *words = messages[asked[-1]].text.split() if asked else [""]
    if last.role == "system" and "?" in words and (bad := _BAD_OUTCOME.search(last.text)):
        tries = sum(len(each.calls) for each in messages[asked[-1] :])
        return call(bad[1], order=f"{key}.{tries}") if tries < 4 else "I give up."
    if not (words and last is messages[asked[-1]]):
        return "Noted."
    if words[0] == "withdraw":
        return call("withdraw_call", call_id=[*re.findall(r"Call (\w+)", request.system), "x"][0])
    return [call(each.split(":")[0], order=each.split(":")[1]) for each in words[0].split("+")]


def is_no_attempt(result):
    """Whether the result is one that the core gives, in place of a tool."""
    return result.withdrawn or result.content.startswith("No second request")


def _of(events, *types):
    return [each for each in events if each.type in types]


def violations(sessions, ledger):
    events = sessions.get(SESSION, [])
    for each in ledger.read("unlisted"):
        yield "listed", f"pending() left out {each.calls}."
    spoken = Counter(each.text for each in _of(events, "message") if each.by)
    for each in ledger.read("spoken"):
        if spoken[each.text] != 1:
            yield "said", f"{each.text!r} is in the log {spoken[each.text]} times."
    yield from _calls(events, ledger)
    yield from _take_overs(events)


def _calls(events, ledger):
    calls = {each.call_id: each for each in _of(events, "tool-call")}
    results = {each.call_id: each for each in _of(events, "tool-result")}
    started = {each.call_id for each in _of(events, "tool-started")}
    approvals = {each.call_id: each for each in _of(events, "call-approved")}
    for start in ledger.read("start"):
        corrected = getattr(approvals.get(start.call), "arguments", None)
        if corrected and start.order != corrected["order"]:
            yield "corrected", f"Call {start.call} ran for {start.order}, not with {corrected}."
    moved = _of(events, "call-backgrounded")
    for first in moved:
        id, asked = first.call_id, calls[first.call_id]
        if not (result := results.get(id)):
            continue  # The rule `malformed` reports it.
        if result.withdrawn and id in started:
            yield "withdrawn", f"Call {id} was withdrawn after its start."
        notices = [each for each in _of(events, "message-received") if id in each.text]
        if len(notices) != (not result.withdrawn):
            yield "announced", f"The outcome of call {id} has {len(notices)} notices."
        told = [each for each in _of(events, "message") if each.notice and id in each.text]
        until = result.seq if result.withdrawn else told[0].seq if told else len(events)
        for other in (calls[each.call_id] for each in moved if each.seq > first.seq):
            is_same = (other.tool, other.arguments) == (asked.tool, asked.arguments)
            if is_same and other.seq < until and other.tool != "refund":
                yield "pending twice", f"Call {other.call_id} repeats the pending {id}."
        if result.outcome == "unknown" and told:
            yield from _repeats(events, asked, told[0], calls, approvals)


def _repeats(events, unknown, notice, calls, approvals):
    """In the turn that reads of an unknown outcome, any call of the tool waits for a person."""
    for each in _of(events[notice.seq :], "tool-started"):
        again = calls[each.call_id]
        is_lifted = any(unknown.seq < one.seq < each.seq for one in approvals.values())
        is_repeat = again.seq > notice.seq and again.tool == unknown.tool
        if is_repeat and again.turn == notice.turn and not is_lifted:
            yield "repeat", f"Call {again.call_id} ran unasked, after {unknown.call_id}."


def _take_overs(events):
    is_waiting, active, questions = False, "", set()
    for each, following in zip(events, [*events[1:], None], strict=False):
        if each.type in ("turn-waiting", "turn-resumed", "turn-ended"):
            is_waiting = each.type == "turn-waiting"
        elif each.type == "agent-changed":
            active = each.agent
        elif each.type == "tool-call" and each.question:
            questions.add(each.call_id)
        elif each.type == "tool-result":
            questions.discard(each.call_id)
        ends_commit = not following or following.commit != each.commit
        if ends_commit and is_waiting and active == OPERATOR and not questions:
            yield "taken over", f"At event {each.seq} the turn waits, and not for the operator."
