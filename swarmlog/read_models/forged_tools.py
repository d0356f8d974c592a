"""The report of forged tools: for each session that has had one, its tools and their uses."""

from collections.abc import AsyncIterator

from swarmlog.events import types as ev
from swarmlog.events.codec import decode, encode, pack, unpack
from swarmlog.events.errors import Outage, StoreError
from swarmlog.events.feed import FeedPage
from swarmlog.events.log import Log, session_of, session_stream
from swarmlog.events.stores.projection_tables import Insert, ProjectionTables
from swarmlog.projections.forged import Forged, Tally, forged_in
from swarmlog.projections.loading import load_state
from swarmlog.read_models import reports
from swarmlog.read_models.feed import is_ours

_TYPES = {"tool-forged", "tools-inherited", "tool-removed", "tool-reviewed", "tool-result"}


async def _rows(log: Log, page: FeedPage) -> list[Insert]:
    """A row is its session's whole fold, so one that is ahead of the checkpoint does no harm."""
    tables = ProjectionTables(log)
    changed = set(_gaining(page))
    if others := set(_sessions_in(page)) - changed:
        changed |= await tables.among_forging(others)
    folds = {id: await _folded(log, id) for id in sorted(changed)}
    # Empty data makes each reader fold the session, and so meet its damage.
    packed = {id: _packed(each) if isinstance(each, Forged) else b"" for id, each in folds.items()}
    return [tables.set_forging(packed)]


REPORT = reports.Report("forged tools", frozenset(_TYPES), _rows)


async def forging_sessions(
    log: Log, swarm: str | None, session: str | None
) -> AsyncIterator[tuple[str, str, Forged]]:
    """Each session's id, its swarm, and its tools with their tallies and reviews."""
    tables, end = ProjectionTables(log), await reports.catch_up(log, REPORT)
    after = (await tables.checkpoint(REPORT.name)).position
    stored = await tables.forging() if tables.exist else []
    found = {id: (its_swarm, data) for id, its_swarm, data in reversed(stored)}
    errors: dict[str, StoreError] = {}
    async for page in reports.pages(log, REPORT, after, end):
        for damage in page.damage:
            if is_ours(damage, swarm) and session in (None, damage.session):
                errors[str(damage.error)] = damage.error
        found |= {id: (its_swarm, b"") for id, its_swarm in _gaining(page).items()}
        for id in filter(found.__contains__, _sessions_in(page)):
            found[id] = found.pop(id)[0], b""
    for id, (its_swarm, data) in reversed(found.items()):
        if swarm in (None, its_swarm) and session in (None, id):
            forged = _unpacked(id, data) if data else await _folded(log, id)
            if isinstance(forged, Forged):
                yield id, its_swarm, forged
            else:
                errors[str(forged)] = forged
    reports.warn_of("The list of tools", [*errors.values()])


def _gaining(page: FeedPage) -> dict[str, str]:
    """The swarm of each session that gains a tool."""
    return {
        session: each.swarm or ""
        for each in page.items
        if isinstance(each.event, ev.ToolForged | ev.ToolsInherited)
        if (session := session_of(each.stream))
    }


def _sessions_in(page: FeedPage) -> list[str]:
    return [session for each in page.items if (session := session_of(each.stream))]


async def _folded(log: Log, session: str) -> Forged | StoreError:
    try:
        return forged_in(await load_state(log, session_stream(session)))
    except Outage:
        raise
    except StoreError as error:
        return error


def _packed(forged: Forged) -> bytes:
    events = [(each.seq, encode(each)) for each in (*forged.tools, *forged.reviews.values())]
    return pack([events, {id: [*tally] for id, tally in forged.tallies.items()}])


def _unpacked(session: str, data: bytes) -> Forged:
    encoded, tallies = unpack(data)
    events = [decode(each, session_stream(session), seq) for seq, each in encoded]
    return Forged(
        tools=tuple(each for each in events if isinstance(each, ev.ToolForged)),
        reviews={each.id: each for each in events if isinstance(each, ev.ToolReviewed)},
        tallies={id: Tally(*tally) for id, tally in tallies.items()},
    )
