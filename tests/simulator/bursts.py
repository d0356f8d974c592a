"""Merged messages, notices and timers: their actions, their model and their rules.

They go to sessions of their own, whose ids start with `b`. A text is a key such as `a3`, and
perhaps a call that the model makes if it reads that text last. An answer lists the keys it covers.
"""

import asyncio
from collections import Counter
from dataclasses import dataclass
from random import Random

from swarmlog.testing import call

RULES = {
    "merged": "A merged message or a notice is read once, and its sender gets that turn's reply.",
    "overtaken": "A reply that was asked for before a merged message came is dropped.",
    "debounce": "A debounced turn starts only once its client has been quiet, or after five times.",
    "timer": "11: A timer fires once, and not early, unless it is replaced or cancelled.",
}
DEBOUNCE = 0.3
_WAYS = ("merge", "merge", "merge", "debounce", "debounce", "notify", "schedule", "schedule")
_CALLS = ("", "", "", "!forbidden", "look:{}-slow", "pay:{}", "pay:{}-hang", "refund:{}")


@dataclass(frozen=True)
class Burst:
    at: float
    session: str
    text: str
    way: str = "merge"
    """Or "debounce", "notify", "schedule" or "unschedule"."""
    runtime: int = 0
    after: float = 0.5
    timer: str = "t"


def is_burst(session):
    return session.startswith("b")


def generate(seed, span):
    random, at, actions = Random(f"bursts {seed}"), 0.1, []
    for number in range(random.choice([0, 4, 10])):
        at = round(at + random.choice([0.005, 0.05, 0.2, span / 2]) * random.random(), 3)
        way = random.choice([*_WAYS, "unschedule"] if number > 3 else _WAYS)
        word = random.choice(_CALLS).format(f"b{number}") if way in ("merge", "debounce") else ""
        timer = random.choice([-1, 0.1, 1]), random.choice("tuv")
        text = f"a{number} {word}".strip()
        actions.append(Burst(at, "b0", text, way, random.randrange(2), *timer))
    return actions


async def perform(action, ask, ledger, deps):
    """`ask` makes a request of the session, again and again until a runtime has served it."""
    text, key = action.text, action.text.split()[0]
    if action.way == "unschedule":
        await ask(lambda handle: handle.unschedule(action.timer))
        return
    if action.way == "schedule":
        await ask(lambda handle: handle.schedule(text, action.after, key=action.timer))
        ledger.note("scheduled", session=action.session, text=text)
        return

    def request(handle):
        if action.way == "notify":
            return handle.notify(text, key)
        debounce = DEBOUNCE if action.way == "debounce" else None
        return handle.send(text, key=key, deps=deps, on_busy="merge", debounce=debounce)

    while (reply := await ask(request)).status == "waiting":
        await asyncio.sleep(0.5)
    ledger.note("answered", text=text, reply=reply, session=action.session)


def is_for_us(messages):
    return any(each.role in ("user", "system") and _key(each.text) for each in messages)


def reply(messages, ledger):
    keys = []
    for each in messages:
        if each.role == "assistant" and not each.calls:
            keys = []
        elif each.role in ("user", "system") and _key(each.text):
            keys.append(_key(each.text))
            ledger.note("read", text=each.text)
    if _key(last := messages[-1].text) and ":" in last:
        name, order = last.split()[1].split(":")
        return call(name, order=order)
    return " ".join(["Covered", *keys])


def _key(text):
    first = text.partition(" ")[0]
    return first if first[:1] == "a" and first[1:].isdigit() else None


def violations(sessions, ledger):
    for each in ledger.read("read"):
        if "!forbidden" in each.text:
            yield "policy", f"The model saw {each.text!r}."
    for name, events in sessions.items():
        if is_burst(name):
            yield from _senders(events, [e for e in ledger.read("answered") if e.session == name])
            yield from _inbox(events)
            yield from _debounced(events)
            yield from _timers(events, [e for e in ledger.read("scheduled") if e.session == name])


def _of(events, *types):
    return [each for each in events if each.type in types]


def _is_suspended(events):
    """Notices wait behind a turn that lacks its `deps`, so as not to end it."""
    last = _of(events, "stop-requested", "turn-started")[-1:]
    return any(getattr(each, "suspends", False) for each in last)


def _senders(events, answered):
    for told in answered:
        reply, is_forbidden = told.reply, "!forbidden" in told.text
        if reply.status == ("done" if is_forbidden else "refused"):
            yield "policy", f"{told.text!r} is {reply.status}."
        elif reply.status == "done":
            said = [each.text for each in _of(events, "message") if each.turn == reply.turn]
            is_covered = _key(told.text) in reply.text.split()
            if not (said.count(told.text) == 1 and said[-1] == reply.text and is_covered):
                yield "merged", f"The sender of {told.text!r} got {reply!r}, of a turn with {said}."


def _inbox(events):
    taken = Counter(getattr(each, "received", None) for each in events)
    for each in _of(events, "message-received"):
        if taken[each.seq] != 1 and not (each.ask.notice and _is_suspended(events)):
            yield "merged", f"{each.text!r} was taken in {taken[each.seq]} times."
    for message in _of(events, "message"):
        if message.received and not message.notice:
            for late in _of(events[message.received : message.seq], "model-replied"):
                if late.turn == message.turn:
                    yield "overtaken", f"The reply at {late.seq} came after {message.text!r}."


def _debounced(events):
    for first in _of(events, "message-queued"):
        started = [each for each in _of(events, "turn-started") if each.turn == first.turn]
        if first.ask.debounce and started:
            burst = _of(events[first.seq : started[0].seq], "message-received")
            last = [first, *(each for each in burst if not each.ask.notice)][-1]
            if started[0].time < min(last.time + DEBOUNCE, first.time + 5 * DEBOUNCE) - 1e-6:
                yield "debounce", f"Turn {first.turn} started while its client was writing."


def _timers(events, scheduled):
    pending = {}
    for each in _of(events, "timer-set", "timer-cancelled", "timer-fired"):
        timer = pending.pop(each.key, None)
        if each.type == "timer-set":
            pending[each.key] = each
        elif each.type == "timer-fired":
            notice = getattr(next(iter(events[each.seq :]), None), "text", None)
            if not (timer and timer.due <= each.time and notice == timer.text):
                yield "timer", f"Event {each.seq} fires {timer}, at {each.time}."
    for timer in pending.values():
        yield "timer", f"{timer} never fired."
    texts = {each.text for each in _of(events, "timer-set")}
    for each in scheduled:
        if each.text not in texts:
            yield "lost", f"The timer for {each.text!r} is not in the log."
