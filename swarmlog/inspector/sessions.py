"""Keeps the sessions that the page shows in memory, so that a step reads and folds little."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import suppress

from swarmlog.events import types as ev
from swarmlog.events.errors import InvalidRequest, StoreError
from swarmlog.events.log import CHILD, PAGE, Gone, Log, session_stream
from swarmlog.events.tenants import beside
from swarmlog.events.values import NO_USAGE, Usage
from swarmlog.inspector import tokens
from swarmlog.inspector.attempts import AttemptIndex
from swarmlog.projections.session import fold
from swarmlog.projections.state import SessionState

_SESSIONS = 8
_STRIDE = 200  # events between the states that are kept


class NotFound(InvalidRequest):
    """No such session or event."""


async def readable_pages(
    log: Log, stream: str, after: int = 0, incarnation: int | None = None, end: int = 2**62
) -> AsyncIterator[list[ev.Event]]:
    """Like `read_pages`, but it gives every event before a damaged one, and only then raises."""
    limit = PAGE
    while after < end:
        limit = min(limit, end - after)
        try:
            page = await log.read(stream, after, limit, incarnation)
        except StoreError:
            if not (limit := limit // 2):
                raise
            continue
        yield page
        if len(page) < limit:
            return
        after += limit


class LoadedSession:
    """A session's events, as far as they can be read."""

    def __init__(self, id: str, incarnation: int) -> None:
        self.id, self.incarnation = id, incarnation
        self.events: list[ev.Event] = []
        self.damage: str | None = None
        self.calls: dict[str, ev.ToolCall] = {}
        self.requests: list[ev.ModelRequested | ev.ModelConsulted] = []
        self.attempts = AttemptIndex()
        self.copied = 0
        """In a fork, the `seq` at which the copied events end."""
        self.children: dict[str, tokens.Spent] = {}
        """What each child has spent that this stream does not tell of, by the child's id."""
        self._spent: list[tokens.Spent] = []
        self._forks: set[tuple[int, float]] = set()
        self._ended_children: dict[str, Usage] = {}
        self._child_tokens = tokens.ChildTokens()
        self._states = [SessionState(horizon=0)]

    def extend(self, events: list[ev.Event]) -> None:
        self.events += events
        for event in events:
            self.attempts.add(event)
            if spent := tokens.spent_by(event):
                self._spent.append(spent)
            if type(event) is ev.Forked:
                self.copied = event.seq
                self._forks.add((event.commit, event.time))
            elif type(event) is ev.ChildEnded:
                told = self._ended_children.get(event.session, NO_USAGE)
                self._ended_children[event.session] = told + event.usage
            elif type(event) is ev.ToolCall:
                self.calls[event.call_id] = event
            elif type(event) is ev.ModelRequested or type(event) is ev.ModelConsulted:
                self.requests.append(event)

    def spent(self) -> list[tokens.Spent]:
        return [*self._spent, *self.children.values()]

    def is_written_by_fork(self, event: ev.Event) -> bool:
        """Whether the event closes what a fork has cut off, and so has the time of the fork."""
        return (event.commit, event.time) in self._forks

    def is_imported(self, event: ev.Event) -> bool:
        """Whether the event has the time of an import, and not that at which it happened."""
        return bool(vars(first := self.events[0]).get("imported")) and event.commit == first.commit

    async def read_children(self, log: Log) -> None:
        ended, state = self._ended_children, self.state(len(self.events))
        ids = [*ended, *(CHILD + each.call.call_id for each in state.open_calls if each.started)]
        calls = {id: self.calls.get(id.removeprefix(CHILD)) for id in ids}
        own = {id: call for id, call in calls.items() if call and call.seq > self.copied}
        found = await self._child_tokens.of(log, [beside(self.id, id) for id in own])
        spent = {str(id): each for id, each in found.items()}
        untold = {id: tokens.beyond(each, ended.get(id, NO_USAGE)) for id, each in spent.items()}
        self.children = {
            id: tokens.Spent(call.seq, call.turn, None, untold[id])
            for id, call in own.items()
            if id in untold and (untold[id].total or id not in ended)
        }

    async def is_in(self, log: Log, incarnation: int) -> bool:
        """An erased id can be used again, and a backup can take the place of the store."""
        if incarnation != self.incarnation or not self.events:
            return False
        last = self.events[-1]
        with suppress(StoreError, Gone):
            stored = await log.read(session_stream(self.id), last.seq - 1, 1, incarnation)
            return [each.commit for each in stored] == [last.commit]
        return False

    def event(self, seq: int) -> ev.Event:
        if not 1 <= seq <= len(self.events):
            raise NotFound(f"There is no event {seq}: the session has 1 to {len(self.events)}.")
        return self.events[seq - 1]

    def state(self, seq: int) -> SessionState:
        """The state after that event."""
        while len(self._states) <= seq // _STRIDE:
            last = self._states[-1]
            self._states.append(fold(last, self.events[last.seq : last.seq + _STRIDE]))
        nearest = self._states[seq // _STRIDE]
        return fold(nearest, self.events[nearest.seq : seq])


class LoadedSessions:
    def __init__(self) -> None:
        self._loaded: OrderedDict[str, LoadedSession] = OrderedDict()
        self._reading = asyncio.Lock()

    async def open(self, log: Log, id: str) -> LoadedSession:
        """The session with all that has been appended to it by now."""
        stream = session_stream(id)
        async with self._reading:
            session = self._loaded.pop(id, None)
            if (incarnation := (await log.incarnations([stream])).get(stream)) is None:
                raise NotFound(f"There is no session '{id}'.")
            if session is None or not await session.is_in(log, incarnation):
                session = LoadedSession(id, incarnation)
            try:
                after = len(session.events)
                async for page in readable_pages(log, stream, after, incarnation):
                    session.extend(page)
                session.damage = None
            except Gone:
                raise NotFound(f"Session '{id}' has been erased.") from None
            except StoreError as error:
                if not session.events:
                    raise
                session.damage = str(error)
            await session.read_children(log)
            self._loaded[id] = session
            if len(self._loaded) > _SESSIONS:
                self._loaded.popitem(last=False)
            return session
