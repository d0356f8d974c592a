"""The calls that wait for people, a page at a time. Only the page's sessions are loaded."""

from bisect import insort
from collections.abc import Callable
from contextlib import aclosing
from typing import NamedTuple, get_args

from swarmlog.events.errors import InvalidRequest, check_choice, quoted
from swarmlog.events.log import Log, session_stream
from swarmlog.events.tenants import qualified, tenant_of
from swarmlog.events.types import CallWaiting
from swarmlog.events.values import WaitKind
from swarmlog.projections.loading import last_of_call, load_state
from swarmlog.projections.reply import Pending, all_pending
from swarmlog.projections.state import SessionState


class _Place(NamedTuple):
    """A wait's place in the order of the list."""

    created: float
    tenant: str = ""
    session: str = ""
    seq: int = 0
    call_id: str = ""

    @classmethod
    def of(cls, created: float, session: str, seq: int, call_id: str) -> "_Place":
        return cls(created, tenant_of(session) or "", session, seq, call_id)


class PendingQuery(NamedTuple):
    swarm: str | None = None
    client: str | None = None
    kind: str | None = None
    shows: Callable[[str], bool] = lambda session: True
    """Whether the caller may see a session."""
    tenant: str | None = None

    def covers(self, session: str) -> bool:
        return self.tenant in (None, tenant_of(session)) and self.shows(session)


async def pending_page(
    log: Log, query: PendingQuery, limit: int | None, after: Pending | str | None
) -> list[Pending]:
    if query.kind is not None:
        check_choice(query.kind, get_args(WaitKind), "kind")
    if limit is not None and (type(limit) is not int or limit < 0):
        raise InvalidRequest(f"limit must be a whole number, 0 or more, not {quoted(limit)}.")
    start = _Place(0) if after is None else await _place_of(log, query, after)
    page: list[Pending] = []
    while (room := None if limit is None else limit - len(page)) != 0:
        places = await _places(log, query, start, room)
        loaded: dict[str, dict[str, Pending]] = {}
        for *_, session, _, call_id in places:
            if session not in loaded:
                calls = all_pending(session, await _state(log, session))
                loaded[session] = {each.call_id: each for each in calls}
            page += filter(None, [loaded[session].get(call_id)])
        if room is None or len(places) < room:
            break
        start = places[-1]  # Others take the room of any that were answered in the meantime.
    return page


async def _places(log: Log, query: PendingQuery, after: _Place, limit: int | None) -> list[_Place]:
    places: list[_Place] = []
    async with aclosing(
        log.waiting(query.swarm, query.client, query.kind, after.created, query.tenant)
    ) as rows:
        async for session, since, waits in rows:
            if len(places) == limit and since > places[-1].created:
                break
            if not query.shows(session):
                continue
            for each in (await _state(log, session)).waits if waits is None else waits:
                place = _Place.of(each.created, session, each.seq, each.call_id)
                if place > after and query.kind in (None, each.kind):
                    insort(places, place)
            if limit is not None:
                del places[limit:]
    return places


async def _place_of(log: Log, query: PendingQuery, after: Pending | str) -> _Place:
    """A call keeps its place once it is answered, so a page can be worked off before the next."""
    if isinstance(after, Pending):
        named = qualified(after.session, after.tenant)
        wait = await _wait(log, named, after.call_id) if query.covers(named) else None
        return _Place.of(after.created, named, wait.seq if wait else 0, after.call_id)
    if not isinstance(after, str):
        raise InvalidRequest(f"after must be a Pending or its call_id, not {type(after).__name__}.")
    session = await log.session_of_call(after, query.client)
    session = session or await _unlisted_session(log, query, after)
    if not (session and query.covers(session) and (wait := await _wait(log, session, after))):
        raise InvalidRequest(
            f"No call {after[:100]!r} has waited, or its session is erased. Start from the top."
        )
    return _Place.of(wait.time, session, wait.seq, after)


async def _unlisted_session(log: Log, query: PendingQuery, call_id: str) -> str | None:
    """Search the sessions that an earlier release has left waiting. They come first."""
    async with aclosing(log.waiting(query.swarm, query.client, None, 0, query.tenant)) as rows:
        async for session, _, waits in rows:
            if waits is not None:
                break
            if (await _state(log, session)).turn.call(call_id):
                return session
    return None


async def _wait(log: Log, session: str, call_id: str) -> CallWaiting | None:
    head = (await log.heads([stream := session_stream(session)])).get(stream, 0)
    found = await last_of_call(log, stream, call_id, (CallWaiting,), head)
    return found if isinstance(found, CallWaiting) else None


async def _state(log: Log, session: str) -> SessionState:
    return await load_state(log, session_stream(session))
