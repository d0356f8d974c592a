"""What sessions have left in other streams: an erasure removes it, or else says that it stays."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from swarmlog.events import types as ev
from swarmlog.events.errors import Outage, StoreError
from swarmlog.events.log import (
    CHILD,
    Log,
    Redaction,
    SessionInfo,
    Summary,
    session_stream,
    stream_name,
)
from swarmlog.projections import persona
from swarmlog.projections.aggregate import Aggregate
from swarmlog.projections.forged import AGENT_STREAMS, Lasting, fold_lasting, without_test_cases

T = TypeVar("T")
_MOST_NAMED = 20


@dataclass
class _Output:
    """What one session has produced, leaving out what it copied as a fork."""

    first: ev.Event | None = None
    notes: set[str] = field(default_factory=set)
    tools: set[str] = field(default_factory=set)
    calls: set[str] = field(default_factory=set)


def _fold_output(output: _Output, events: Iterable[ev.Event]) -> _Output:
    for event in events:
        match event:
            case ev.SessionCreated() | ev.Forked():
                output = _Output(event)
            case ev.ModelConsulted(purpose=persona.PURPOSE):
                added, _ = persona.parse_change(event.text) or ([], [])
                output.notes.update(added)
            case ev.ToolForged():
                output.tools.add(event.tool.id)
            case ev.ToolStarted():
                output.calls.add(event.call_id)
    return output


def _fold_relevant(kept: list[ev.Event], events: Iterable[ev.Event]) -> list[ev.Event]:
    """Keep the events about promoted tools, and those that hold the persona's notes."""
    return kept + [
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


class Traces:
    """The traces of the sessions that are about to be erased.

    Args:
        single: The summary of the session, if one is erased and its client stays.
    """

    def __init__(self, log: Log, sessions: list[str], single: Summary | None) -> None:
        self._log, self._sessions, self._single = log, list(sessions), single
        self._holders: dict[str, Aggregate[list[ev.Event]]] = {}
        self._outputs: dict[str, Aggregate[_Output]] = {}
        self._damage: dict[str, StoreError] = {}

    async def redactions(self) -> list[Redaction]:
        """Each call reads only what has been appended since the last."""
        names = await self._log.streams(f"{AGENT_STREAMS}/")
        if self._single:
            names.append(stream_name("client", self._single.swarm, self._single.client))
        # These are read before the sessions, since a note's cause is stored before the note.
        for name in names:
            # Naming a client makes the reader check the stream's origin.
            holder = Aggregate[list[ev.Event]](self._log, name, [], _fold_relevant, client="")
            await self._refresh(self._holders.setdefault(name, holder))
        if self._single or any(each.state for each in self._holders.values()):
            await self._read_sessions()
        notes = self._notes()
        return [
            Redaction(
                stream.appending(),
                [new for old in stream.state if (new := _redacted(old, notes)) != old],
            )
            for name, stream in self._holders.items()
            if name not in self._damage
        ]

    async def remains(self) -> list[str]:
        """Say what is left after the erasure, and how to remove it."""
        remains = [
            f"What the erased sessions left in other streams may stay. {error}"
            for error in self._damage.values()
        ]
        forged = {id for each in self._outputs.values() for id in each.state.tools}
        for stream in self._holders.values():
            remains += [
                f"The promoted tool {each.tool.name!r} stays, with its definition and verdicts. "
                f"To take it out of use, run: agents tools --retire {shlex.quote(each.tool.id)}"
                for each in fold_lasting(Lasting(), stream.state).tools.values()
                if each.tool.id in forged
            ]
        if not (single := self._single):
            return remains
        others = await self._log.sessions(swarm=single.swarm, client=single.client)
        forks = await self._log.sessions(swarm=single.swarm, client=single.client, fork=True)
        if copies := [shlex.quote(each.id) for each in forks if await self._is_copy(each)]:
            commands = "; ".join(f"agents erase --session {id}" for id in copies[:_MOST_NAMED])
            more = f" (and so for {len(copies) - _MOST_NAMED:,} more)" * (len(copies) > _MOST_NAMED)
            remains.append(f"The session's forks stay. To remove them, run: {commands}{more}")
        if others and self._notes():
            remains.append(
                "The client's other sessions keep the persona's notes that they were shown. "
                f"To remove those sessions, run: agents erase {shlex.quote(single.client)}"
            )
        return remains

    def _notes(self) -> set[str]:
        return {note for each in self._outputs.values() for note in each.state.notes}

    async def _read_sessions(self) -> None:
        for session in self._sessions:  # The list grows by each session's children.
            new = Aggregate(self._log, session_stream(session), _Output(), _fold_output)
            await self._refresh(stream := self._outputs.setdefault(session, new))
            if self._single:
                children = {session_stream(CHILD + id): CHILD + id for id in stream.state.calls}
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
