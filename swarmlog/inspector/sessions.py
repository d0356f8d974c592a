"""Keeps the sessions that the page shows in memory, so that a step reads and folds little."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator

from swarmlog.events import types as ev
from swarmlog.events.errors import InvalidRequest, StoreError
from swarmlog.events.log import PAGE, Gone, Log, session_stream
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
        self._states = [SessionState(horizon=0)]

    def extend(self, events: list[ev.Event]) -> None:
        self.events += events
        for event in events:
            if type(event) is ev.ToolCall:
                self.calls[event.call_id] = event
            elif type(event) is ev.ModelRequested or type(event) is ev.ModelConsulted:
                self.requests.append(event)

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
    def __init__(self, log: Log) -> None:
        self._log = log
        self._loaded: OrderedDict[str, LoadedSession] = OrderedDict()
        self._reading = asyncio.Lock()

    async def open(self, id: str) -> LoadedSession:
        """The session with all that has been appended to it by now."""
        stream = session_stream(id)
        async with self._reading:
            session = self._loaded.pop(id, None)
            if (incarnation := (await self._log.incarnations([stream])).get(stream)) is None:
                raise NotFound(f"There is no session '{id}'.")
            # An erased id can be used again.
            if session is None or session.incarnation != incarnation:
                session = LoadedSession(id, incarnation)
            try:
                after = len(session.events)
                async for page in readable_pages(self._log, stream, after, incarnation):
                    session.extend(page)
                session.damage = None
            except Gone:
                raise NotFound(f"Session '{id}' has been erased.") from None
            except StoreError as error:
                if not session.events:
                    raise
                session.damage = str(error)
            self._loaded[id] = session
            if len(self._loaded) > _SESSIONS:
                self._loaded.popitem(last=False)
            return session
