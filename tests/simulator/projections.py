"""Projections that list the events they have counted, and the check of those lists."""

from swarmlog import Projection

SCOPES = ("session", "client", "shared")
TYPES = ("tool-result", "turn-ended")


def _counted(marks, item):
    return [*marks, mark(item.session, item.event)]


def mark(session, event):
    return f"{session} {event.seq} {event.commit}"


PROJECTIONS = [Projection(scope, [], _counted, TYPES, scope) for scope in SCOPES]


def due(scope, session, events):
    """What one session adds to a projection of that scope."""
    forked = [each.seq for each in events if each.type == "forked" and scope != "session"]
    return [mark(session, e) for e in events[max(forked, default=0) :] if e.type in TYPES]


def faults_of_reads(ledger):
    erased = {each.session for each in ledger.read("erasing")}
    for read in ledger.read("projected"):
        if len(set(read.value)) < len(read.value):
            yield f"A read of {read.scope} through {read.session} counts an event twice."
        if read.session not in erased and (lacks := set(read.due) - set(read.value)):
            yield f"A read of {read.scope} through {read.session} lacks {sorted(lacks)}."


async def faults_at_rest(sessions, read):
    """Every session here is of one client. `read` takes a projection and whose value is meant."""
    of_session, *of_all = PROJECTIONS
    for name, events in sessions.items():
        if (value := await read(of_session, name)) != due("session", name, events):
            yield f"The projection of session {name} is {value}."
    everything = sorted(m for name, events in sessions.items() for m in due("", name, events))
    for projection, whose in zip(of_all, ("ann", ""), strict=True):
        if sorted(value := await read(projection, whose)) != everything:
            yield f"The {projection.scope} projection is {value}, and not {everything}."
