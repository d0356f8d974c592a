"""What the built-in reports share: a checkpoint that any reader or runtime may move on."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import NamedTuple

from swarmlog.events.errors import Outage, StoreError
from swarmlog.events.feed import FeedPage
from swarmlog.events.log import Log
from swarmlog.events.stores.projection_tables import Insert, ProjectionTables

WORTH_STORING = 1000
"""Fewer events than this after a checkpoint are folded in memory by each reader."""
_PAGE = 2000


class Report(NamedTuple):
    name: str
    types: frozenset[str]
    rows: Callable[[Log, FeedPage], Awaitable[Sequence[Insert]]]


async def step(log: Log, report: Report, end: int, least: int | None = None) -> bool:
    """Store one more page, and say so, if the checkpoint is `least` events or more before `end`."""
    tables = ProjectionTables(log)
    seen = await tables.checkpoint(report.name)
    is_due = end - seen.position >= (least or WORTH_STORING)
    if not (is_due and tables.exist and await tables.may_write()):
        return False
    page = await log.scan(seen.position, _PAGE, types=report.types)
    if page.end == seen.position:
        return False
    # If this is refused, another process has moved on or has erased, and the next step reads anew.
    await tables.advance(report.name, seen, page, await report.rows(log, page))
    return True


async def catch_up(log: Log, report: Report, least: int | None = None) -> int:
    """Store what can be stored, and give the log's last position as it was at the start.

    If the disk is full, a reader goes on from the checkpoint that it finds. It meets damage again.
    """
    end = await log.last_position()
    try:
        while await step(log, report, end, least):
            pass
    except StoreError as error:
        if isinstance(error, Outage):
            raise
    return end


async def pages(log: Log, report: Report, after: int, end: int) -> AsyncIterator[FeedPage]:
    """The events that follow a checkpoint, at least up to `end`."""
    while after < end:
        yield (page := await log.scan(after, _PAGE, types=report.types))
        after = page.end if page.is_full else end
