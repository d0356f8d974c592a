"""Erasing a client or a session, its traces in other streams, and the calls it had begun."""

import asyncio
import logging
import shlex
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from swarmlog.actors.agent.host import AgentHost
from swarmlog.actors.aggregate import Aggregate
from swarmlog.actors.session.evaluation_store import erase_from_runs, turn_streams
from swarmlog.actors.state.backends import ScopeCache
from swarmlog.actors.turn.step_context import HostContext
from swarmlog.definitions.swarm import BUILD
from swarmlog.events import ambient
from swarmlog.events import types as ev
from swarmlog.events.errors import InvalidRequest, Outage, StoreError
from swarmlog.events.log import (
    Conflict,
    Gone,
    Log,
    Redaction,
    SessionInfo,
    Summary,
    child_of,
    read_pages,
    session_stream,
    stream_name,
)
from swarmlog.events.tenants import beside, tenant_of, tenant_of_stream
from swarmlog.events.types.base import new_commit_id
from swarmlog.events.types.sessions import hashed
from swarmlog.projections import persona
from swarmlog.projections.forged import (
    AGENT_STREAMS,
    AgentState,
    fold_agent_state,
    without_test_cases,
)
from swarmlog.projections.loading import file_blobs
from swarmlog.projections.request import with_files
from swarmlog.projections.state import OpenCall
from swarmlog.read_models import reports, usage

logger = logging.getLogger("swarmlog")

SHORT_HASH = 12
_STOP_SECONDS = 0.1


T = TypeVar("T")
Scope = Literal["client", "session", "idle", "tenant"]
_MOST_NAMED = 20


def record_of(scope: Scope, id: str | None, tenant: str | None) -> ev.Erased:
    """The store fills in how many streams have gone."""
    return ev.Erased(
        scope=scope,
        sha256=hashed(id) if id else "",
        tenant_sha256=tenant and hashed(tenant),
        streams=0,
        time=ambient.now(),
        commit=new_commit_id(),
    )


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
    id = session or client
    record = record_of("client" if session is None else "session", id, tenant_of(id))
    whose, own = client if session is None else None, [] if session is None else [session]
    named = [*map(session_stream, sessions), *await turn_streams(log, own)]
    while True:
        with suppress(Conflict, Gone):  # A stream that is to be redacted has changed.
            redactions = await traces.redactions()
            await keep_usage(log)
            erased = await log.erase(record, whose, named, redactions)
            break
    await erase_from_runs(log, record, whose, [*erased, *map(session_stream, own)])
    if erased:
        await traces.warn()
    return erased


async def erase_tenant(log: Log, tenant: str) -> list[str]:
    """A tenant leaves traces only in its own streams, so nothing else has to be redacted."""
    await keep_usage(log)
    erased = await log.erase(record := record_of("tenant", tenant, tenant), None, (), (), tenant)
    await erase_from_runs(log, record, None, erased, tenant)
    return erased


async def keep_usage(log: Log) -> None:
    """Count the calls that are about to go, since an erasure keeps only those that are counted."""
    await log.append()  # This migrates a store that has no tables for them yet.
    await reports.catch_up(log, usage.REPORT, least=1)


async def _builds_of(log: Log, sessions: Collection[str]) -> list[str]:
    builds = [each.id for each in await log.sessions(swarm=BUILD) if each.id not in sessions]
    if not builds or not sessions or any(map(tenant_of, sessions)):  # No build reads a tenant's.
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


def erased_by(records: Sequence[ev.Event]) -> Callable[[ScopeCache], bool]:
    """A test of whether one of these erasures has taken the cache's client or session."""
    erasures = [each for each in records if isinstance(each, ev.Erased)]
    named = {(each.scope, each.sha256) for each in erasures}
    idle = {start for each in erasures for start in each.sessions}

    def is_erased(cache: ScopeCache) -> bool:
        if cache.client and ("client", hashed(cache.client)) in named:
            return True
        if cache.tenant and ("tenant", hashed(cache.tenant)) in named:
            return True
        id = hashed(cache.scope_id)
        return cache.scope == "session" and (("session", id) in named or id[:SHORT_HASH] in idle)

    return is_erased


async def stop_call(host: HostContext, session: str, call: OpenCall) -> None:
    """Return once the call's code has ended. A thread cannot be cancelled, so that may be long."""
    assert call.started
    try:
        agent = host.setups.swarm.agent(call.call.agent).name
        runner = await host.runners.find(
            agent, session, call.started.runner if call.started else None
        )
        if runner.id != call.started.runner:
            return
        while (await runner.call(AgentHost.stop_tool, call.call.call_id)).how == "still-running":
            if host.closing:
                return
            await asyncio.sleep(_STOP_SECONDS)
        await runner.call(_forget, call.call.call_id)
    except Exception:
        logger.info("Call %s could not be stopped.", call.call.call_id, exc_info=True)


async def _forget(host: AgentHost, call_id: str) -> None:
    host.forget(call_id)


@dataclass
class _Output:
    """What one session has produced, leaving out what it copied as a fork."""

    first: ev.Event | None = None
    owner: tuple[str, str] = ("", "")
    """Its swarm and its client, whose memory has its notes."""
    notes: set[str] = field(default_factory=set)
    tools: set[str] = field(default_factory=set)
    calls: set[str] = field(default_factory=set)


def _fold_output(output: _Output, events: Iterable[ev.Event]) -> _Output:
    for event in events:
        match event:
            case ev.SessionCreated():
                output = _Output(event, (event.swarm, event.client))
            case ev.Forked():
                output = _Output(event, output.owner)
            case ev.ModelConsulted(purpose=persona.PURPOSE):
                added, _ = persona.parse_change(event.text) or ([], [])
                output.notes.update(added)
            case ev.ToolForged():
                output.tools.add(event.tool.id)
            case ev.ToolStarted():
                output.calls.add(event.call_id)
    return output


def _fold_relevant(earlier: list[ev.Event], events: Iterable[ev.Event]) -> list[ev.Event]:
    """Keep the events about promoted tools, and those that hold the persona's notes."""
    return earlier + [
        each
        for each in events
        if isinstance(each, ev.ToolPromoted | ev.ToolRemoved) or _notes_in(each)
    ]


def _notes_in(event: ev.Event) -> list[str]:
    is_memory = isinstance(event, ev.StateChanged) and event.name == persona.STATE
    value = getattr(event, "value", None)
    return persona.notes_in(value) if is_memory and isinstance(value, dict) else []


def _redacted(event: ev.Event, notes: set[str]) -> ev.Event:
    if isinstance(event, ev.ToolPromoted):  # Format 1 stored a tool's test cases here too.
        return event.model_copy(update={"tool": without_test_cases(event.tool)})
    if isinstance(event, ev.StateChanged):
        value = persona.changed([], notes, event.value)
        if persona.notes_in(value) != _notes_in(event):
            return event.model_copy(update={"value": value})
    return event


def _tenant_flag(tenant: str | None) -> str:
    return "" if tenant is None else f" --tenant={shlex.quote(tenant)}"


class Traces:
    """The traces of the sessions that are about to be erased.

    Args:
        single: The summary of the session, if one is erased and its client stays.
        clients: The streams of other clients that stay.
    """

    def __init__(
        self, log: Log, sessions: list[str], single: Summary | None, clients: Sequence[str] = ()
    ) -> None:
        self._clients = clients
        self._log, self._sessions, self._single = log, list(sessions), single
        self._holders: dict[str, Aggregate[list[ev.Event]]] = {}
        self._outputs: dict[str, Aggregate[_Output]] = {}
        self._damage: dict[str, StoreError] = {}

    async def redactions(self) -> list[Redaction]:
        """Each call reads only what has been appended since the last."""
        names = [*self._clients]
        for tenant in {*map(tenant_of, self._sessions)} or {None}:
            if tenant is None:
                names += await self._log.streams(f"{AGENT_STREAMS}/")
            else:
                names += await self._log.aggregates(AGENT_STREAMS, tenant)
        if self._single:
            names.append(stream_name("client", self._single.swarm, self._single.client))
        # These are read before the sessions, since a note's cause is stored before the note.
        for name in names:
            # Naming a client makes the reader check the stream's incarnation.
            holder = Aggregate[list[ev.Event]](self._log, name, [], _fold_relevant, client="")
            await self._refresh(self._holders.setdefault(name, holder))
        if self._single or any(each.state for each in self._holders.values()):
            await self._read_sessions()
        notes = self._notes()
        return [
            Redaction(
                stream.appending(),
                [new for old in stream.state if (new := _redacted(old, notes[name])) != old],
            )
            for name, stream in self._holders.items()
            if name not in self._damage
        ]

    async def warn(self) -> None:
        for remainder in await self._remains():
            logger.warning("%s", remainder)

    async def _remains(self) -> list[str]:
        """Say what is left after the erasure, and how to remove it."""
        remains = [
            f"What the erased sessions left in other streams may stay. {error}"
            for error in self._damage.values()
        ]
        forged = {id for each in self._outputs.values() for id in each.state.tools}
        for stream in self._holders.values():
            flag = _tenant_flag(tenant_of_stream(stream.name))
            remains += [
                f"The promoted tool {each.tool.name!r} stays, with its definition and verdicts. "
                f"To take it out of use, run: agents tools --retire {shlex.quote(each.tool.id)}"
                f"{flag}"
                for each in fold_agent_state(AgentState(), stream.state).tools.values()
                if each.tool.id in forged
            ]
        if not (single := self._single):
            return remains
        flag = _tenant_flag(tenant_of(single.client))
        others = await self._log.sessions(swarm=single.swarm, client=single.client)
        forks = await self._log.sessions(swarm=single.swarm, client=single.client, fork=True)
        if copies := [shlex.quote(each.id) for each in forks if await self._is_copy(each)]:
            commands = "; ".join(
                f"agents erase --session {id}{flag}" for id in copies[:_MOST_NAMED]
            )
            more = f" (and so for {len(copies) - _MOST_NAMED:,} more)" * (len(copies) > _MOST_NAMED)
            remains.append(f"The session's forks stay. To remove them, run: {commands}{more}")
        if others and any(self._notes().values()):
            remains.append(
                "The client's other sessions keep the persona's notes that they were shown. "
                f"To remove those sessions, run: agents erase {shlex.quote(single.client)}{flag}"
            )
        return remains

    def _notes(self) -> defaultdict[str, set[str]]:
        """The sessions' notes by their client's stream. Another client may have an equal note."""
        notes = defaultdict[str, set[str]](set)
        for session, output in self._outputs.items():
            swarm, client = output.state.owner
            notes[stream_name("client", swarm, beside(session, client))] |= output.state.notes
        return notes

    async def _read_sessions(self) -> None:
        for session in self._sessions:  # The list grows by each session's children.
            new = Aggregate(self._log, session_stream(session), _Output(), _fold_output)
            await self._refresh(stream := self._outputs.setdefault(session, new))
            if self._single:
                ids = (child_of(session, id) for id in stream.state.calls)
                children = {session_stream(id): id for id in ids}
                found = {children[name] for name in await self._log.heads(children)}
                self._sessions += found.difference(self._sessions)

    async def _refresh(self, stream: Aggregate[T]) -> None:
        try:
            await stream.refresh()
        except Outage:
            raise
        except StoreError as error:  # Damage must not stop an erasure.
            self._damage[stream.name] = error

    async def _is_copy(self, fork: SessionInfo) -> bool:
        """A fork's copies keep their places and their commit ids, also in a fork of a fork."""
        for first in filter(None, (each.state.first for each in self._outputs.values())):
            try:
                same = await self._log.read(session_stream(fork.id), first.seq - 1, 1)
            except StoreError:
                return True
            if any(each.commit == first.commit for each in same):
                return True
        return False
