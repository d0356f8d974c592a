"""Promise 11 for a subscription, a hook and an adapter: unreliable receivers, and their rules."""

import asyncio
import copy
from collections import Counter, defaultdict
from contextlib import suppress

from swarmlog import Subscription
from tests.simulator.internals import Outage, has_lag

RULES = {
    "undelivered": "11: A subscription, a hook and an adapter get all that is stored for them.",
    "misordered": "11: They first get a session's events in the order of the log.",
    "repeated": "11: They get an event a second time only after a fault.",
}
_REPEATS = ("kill actor", "kill runtime", "poison", "depose", "deploy", "freeze")
"""The faults after which a delivery may be made again. A frozen one runs into its time limit."""


def delivering(plain, ledger, point):
    """The swarm with receivers. The subscription and the adapter fail at every other event."""

    async def receive(by, session, key):
        await point("before effect")
        if ledger.mark(f"{by} {session} {key}") and len(ledger.read("got")) % 2 == 0:
            raise ConnectionError("The receiver is away.")
        ledger.note("got", by=by, session=session, key=key)
        await point("after effect")

    async def on_item(item):
        await receive("subscription", item.session, _key(item.event))

    async def on_event(event, session):
        ledger.note("got", by="hook", session=session, key=_key(event))
        await point("after effect")  # A hook that a freeze times out is not called again.

    async def save(value, session):
        await receive("adapter", session, value)

    hooks = {"on_event": on_event, "state_adapter": {"set": save}}
    swarm = copy.copy(plain.with_configuration(plain.configuration.changed(hooks)))
    swarm.subscriptions = {"out": Subscription("out", on_item, ["message"], "beginning")}
    swarm.built = swarm.configuration
    return swarm


def _key(event):
    return event.seq, event.commit


def _due(events):
    """What each receiver must get of a session, in order."""
    forked = [each.commit for each in events if each.type == "forked"]
    own = events[max((each.seq for each in events if each.commit in forked), default=0) :]
    is_fork = forked or any(each.type == "fork-inherited" for each in events)
    changes = [e.value for e in own if e.type == "state-changed" and e.name == "count"]
    return {
        "subscription": [_key(each) for each in own if each.type == "message"],
        "hook": [_key(each) for each in own],
        "adapter": [] if is_fork else changes,
    }


async def come_to_rest(log, seconds=20):
    """Wait until nothing is due, but not for ever: what is left breaks a rule."""
    for _ in range(seconds * 4):
        with suppress(Outage):
            if not await has_lag(log):
                return
        await asyncio.sleep(0.25)


def faults(sessions, ledger):
    got = defaultdict(list)
    for each in ledger.read("got"):
        got[each.by, each.session].append(each.key)
    may_repeat = any(each.kind in _REPEATS for each in ledger.read("fault"))
    for session, events in sessions.items():
        for by, due in _due(events).items():
            told = got[by, session]
            # An erased session of the same id may have been told of too.
            firsts = [key for key in dict.fromkeys(told) if key in due]
            if missing := [key for key in due if key not in told]:
                yield "undelivered", f"The {by} never got {missing} of {session}."
            elif firsts != due:
                yield "misordered", f"The {by} got {firsts} of {session}."
            repeated = [key for key, count in Counter(told).items() if count > 1 and key in due]
            if repeated and not may_repeat and not (by == "adapter" and ledger.read("erasing")):
                yield "repeated", f"The {by} got {repeated} of {session} again, with no fault."
