"""What model calls have cost. A child's calls are in its own stream, and are counted there."""

from collections.abc import AsyncIterator, Iterable
from datetime import date
from typing import NamedTuple

from swarmlog.events.log import Log, read_pages, session_stream
from swarmlog.events.types import Event, Forked, ModelConsulted, ModelReplied, SessionCreated
from swarmlog.events.values import NO_USAGE, Usage

GROUPS = ("session", "client", "agent", "model", "day", "purpose")


class Cost(NamedTuple):
    """One model call, with a field for each of `GROUPS`."""

    session: str
    """For a child's call, the session that its client talks to."""
    client: str
    agent: str
    model: str
    day: str
    """In local time."""
    purpose: str
    usage: Usage


def usage_by_model(events: Iterable[Event]) -> dict[str, Usage]:
    totals: dict[str, Usage] = {}
    for event in events:
        if isinstance(event, ModelReplied | ModelConsulted):
            totals[event.model] = totals.get(event.model, NO_USAGE) + event.usage
    return totals


async def costs(log: Log, client: str | None, since: float | None) -> AsyncIterator[Cost]:
    for info in await log.sessions(client=client, since=since):
        session = await _root_of(log, info.id)
        for call in await _own_calls(log, info.id):
            if call.time >= (since or 0):
                day = date.fromtimestamp(call.time).isoformat()
                purpose = call.purpose if isinstance(call, ModelConsulted) else "chat"
                yield Cost(session, info.client, call.agent, call.model, day, purpose, call.usage)


async def _own_calls(log: Log, session: str) -> list[ModelReplied | ModelConsulted]:
    calls: list[ModelReplied | ModelConsulted] = []
    async for page in read_pages(log, session_stream(session)):
        for event in page:
            if isinstance(event, ModelReplied | ModelConsulted):
                calls.append(event)
            elif isinstance(event, Forked):  # Its source has paid for all that it copied.
                calls.clear()
    return calls


async def _root_of(log: Log, session: str) -> str:
    for first in await log.read(session_stream(session), 0, 1):
        if isinstance(first, SessionCreated) and first.parent:
            return await _root_of(log, first.parent)
    return session
