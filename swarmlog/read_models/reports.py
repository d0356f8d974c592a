"""What the built-in reports share: a checkpoint that any reader or runtime may move on."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from typing import NamedTuple

from swarmlog.events.errors import Outage, StoreError
from swarmlog.events.feed import FeedPage
from swarmlog.events.log import Log, feed_pages
from swarmlog.events.stores.projection_tables import Insert, ProjectionTables

logger = logging.getLogger("swarmlog")

WORTH_STORING = 1000
"""Fewer events than this after a checkpoint are folded in memory by each reader."""
_PAGE = 2000


class Report(NamedTuple):
    name: str
    types: frozenset[str]
    rows: Callable[[Log, FeedPage], Awaitable[Sequence[Insert]]]


async def step(log: Log, report: Report, end: int, least: int | None = None) -> bool:
    """Store one more page, and say so, if the checkpoint is `least` events or more before `end`.

    Without `least`, storing only saves later readers time, so it is done only where it is harmless.
    """
    tables = ProjectionTables(log)
    seen = await tables.checkpoint(report.name)
    is_due = end - seen.position >= (least or WORTH_STORING)
    if not (is_due and tables.exist and (least or await tables.may_write())):
        return False
    page = await log.scan(seen.position, _PAGE, types=report.types)
    if page.end == seen.position:
        return False
    # If this is refused, another process has moved on or has erased, and the next step reads anew.
    await tables.advance(report.name, seen, page, await report.rows(log, page))
    return True


async def catch_up(log: Log, report: Report, least: int | None = None) -> int:
    """Store what can be stored, and give the log's last position as it was at the start."""
    end = await log.last_position()
    try:
        while await step(log, report, end, least):
            pass
    except Outage:
        raise
    except StoreError:  # If the disk is full, a reader goes on from the checkpoint that it finds.
        pass
    return end


async def pages(log: Log, report: Report, after: int, end: int) -> AsyncIterator[FeedPage]:
    """The events that the report's tables lack at the checkpoint `after`, at least up to `end`."""
    async for page in read_again(log, await ProjectionTables(log).unread(report.name, after)):
        yield page
    async for page in feed_pages(log, after, end, _PAGE, types=report.types):
        yield page


async def read_again(log: Log, positions: Iterable[int]) -> AsyncIterator[FeedPage]:
    """An event that could not be read may have been repaired, or have needed a newer release."""
    for position in positions:
        if (page := await log.scan(position - 1, 1)).end == position:
            yield page


def warn_of(subject: str, errors: Sequence[StoreError]) -> None:
    if errors:
        more = f" `agents verify` lists the other {len(errors) - 1:,}." * (len(errors) > 1)
        logger.warning("%s leaves out what cannot be read. %s%s", subject, errors[0], more)
