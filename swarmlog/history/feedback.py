"""Selecting sessions by their ratings. It reads the ratings alone, through the log's keys."""

from swarmlog.events import types as ev
from swarmlog.events.errors import InvalidRequest
from swarmlog.events.log import Log, session_of
from swarmlog.events.tenants import beside


async def rated_below(log: Log, score: float) -> dict[str, list[ev.Rated]]:
    """For each session that has some, the ratings under `score` that still stand, oldest first."""
    if isinstance(score, bool) or not isinstance(score, int | float) or not 0 <= score <= 1:
        raise InvalidRequest(f"Ratings go from 0 to 1, so none can be selected below {score!r}.")
    standing: dict[tuple[str, int, str], ev.Rated] = {}
    for stream, event in await log.find_all(ev.RATING_KEY):
        session = session_of(stream) or ""
        if type(event) is ev.Rated and session == beside(session, event.session):
            standing[session, event.turn, event.by] = event
    found: dict[str, list[ev.Rated]] = {}
    for (session, *_), each in sorted(standing.items(), key=lambda each: each[1].seq):
        if each.score < score:
            found.setdefault(session, []).append(each)
    return found
