"""Erasing a client or a session from the log, and stopping what an erased session had begun."""

import asyncio
import hashlib
import logging
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import suppress

from swarmlog.actors.agent.host import AgentHost
from swarmlog.actors.session.erasure_traces import Traces
from swarmlog.actors.state.backends import ScopeCache
from swarmlog.actors.turn.step_context import HostContext
from swarmlog.definitions.swarm import BUILD
from swarmlog.events import ambient
from swarmlog.events import types as ev
from swarmlog.events.errors import InvalidRequest, StoreError
from swarmlog.events.log import Conflict, Gone, Log, read_pages, session_stream
from swarmlog.events.types.base import new_commit_id
from swarmlog.projections.request import file_blobs, with_files
from swarmlog.projections.state import OpenCall

logger = logging.getLogger("swarmlog")

_STOP_SECONDS = 0.1


def hashed(id: str) -> str:
    return hashlib.sha256(id.encode("utf-8", "surrogatepass")).hexdigest()


async def doomed(log: Log, client: str | None, session: str | None) -> list[str]:
    """The sessions that an erasure names, and the builds that hold a copy of their messages."""
    if session is None:
        if client is None:
            raise InvalidRequest("Name the client, or the session, that is to be erased.")
        named = [each.id for each in await log.sessions(client=client)]
    elif (entry := await log.entry(session_stream(session))) and (summary := entry.summary):
        if client not in (None, summary.client):
            raise InvalidRequest(f"Session '{session}' belongs to another client.")
        if summary.parent:
            raise InvalidRequest(
                f"Session '{session}' serves a tool call of '{summary.parent}', which holds its "
                "request and its answer. Erase that session."
            )
        named = [session]
    else:
        named = []
    return named + await _builds_of(log, named)


async def erase(log: Log, client: str | None, session: str | None) -> list[str]:
    """Give the names of the streams that have gone. Hosts find out from the log.

    What stays is named in warnings.
    """
    sessions = await doomed(log, client, session)
    entry = None if session is None else await log.entry(session_stream(session))
    traces = Traces(log, sessions, entry.summary if entry else None)
    record = ev.Erased(
        scope="client" if session is None else "session",
        sha256=hashed(session or client or ""),
        streams=0,
        time=ambient.now(),
        commit=new_commit_id(),
    )
    named = client if session is None else None, [session_stream(each) for each in sessions]
    while True:
        with suppress(Conflict, Gone):  # A stream that is to be redacted has changed.
            erased = await log.erase(record, *named, await traces.redactions())
            break
    for remainder in await traces.remains() if erased else ():
        logger.warning("%s", remainder)
    return erased


async def _builds_of(log: Log, sessions: Collection[str]) -> list[str]:
    builds = [each.id for each in await log.sessions(swarm=BUILD) if each.id not in sessions]
    if not builds or not sessions:
        return []
    copying = set()
    try:
        requests = [(build, text) for build in builds async for text in _told(log, build)]
        for session in sessions:
            async for text in _told(log, session):
                # A request is one instruction, or a numbered list of them.
                item = f". {text}\n\n"
                copying |= {build for build, each in requests if each == text or item in each}
    except StoreError:  # Damage must neither stop an erasure nor hide a copy.
        return builds
    return sorted(copying)


async def _told(log: Log, session: str) -> AsyncIterator[str]:
    async for page in read_pages(log, session_stream(session)):
        for event in page:
            if isinstance(event, ev.MessageQueued):
                yield event.text
            elif isinstance(event, ev.Message) and event.role == "user":
                yield with_files(event, await file_blobs(log, [event])).text


def is_erased(cache: ScopeCache, records: Iterable[ev.Event]) -> bool:
    ids = {"client": cache.client, "session": cache.scope_id if cache.scope == "session" else None}
    return any(
        isinstance(each, ev.Erased) and (id := ids[each.scope]) and hashed(id) == each.sha256
        for each in records
    )


async def stop_call(home: HostContext, session: str, call: OpenCall) -> None:
    """Return once the call's code has ended. A thread cannot be cancelled, so that may be long."""
    assert call.started
    try:
        runner = await home.runners.find(home.setups.swarm.agent(call.call.agent).name, session)
        if runner.id != call.started.runner:
            return
        while (await runner.call(AgentHost.stop_tool, call.call.call_id)).how == "still-running":
            if home.closing:
                return
            await asyncio.sleep(_STOP_SECONDS)
        await runner.call(_forget, call.call.call_id)
    except Exception:
        logger.info("Call %s could not be stopped.", call.call.call_id, exc_info=True)


async def _forget(host: AgentHost, call_id: str) -> None:
    host.forget(call_id)
