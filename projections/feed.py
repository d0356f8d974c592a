"""The feed as users read it: filtered, and with long tool results in full."""

import logging
from collections.abc import AsyncGenerator
from dataclasses import replace

from swarmlog.events.errors import InvalidRequest, StoreError
from swarmlog.events.feed import FeedItem, TypeFilter
from swarmlog.events.log import Log, feed_pages
from swarmlog.projections.loading import in_full

logger = logging.getLogger("swarmlog")


def checked_position(after: object) -> int:
    if type(after) is not int or after < 0:
        raise InvalidRequest(f"after must be the position of an item, or 0, not {after!r}.")
    return after


async def read_feed(
    log: Log, after: int, picks: TypeFilter, follow: bool, swarm: str | None = None
) -> AsyncGenerator[FeedItem, None]:
    """With `swarm`, other swarms' events are left out. An erasure's record belongs to all."""
    if after > (last := await log.last_position()):
        logger.warning(
            "The feed of %s ends at position %d, before %d. If the store has been restored or has "
            "failed over, read from an earlier position, and drop the ids that you know.",
            *(log.title, last, after),
        )
    async for page in feed_pages(log, after, follow):
        for item in page:
            is_ours = swarm is None or item.swarm in (swarm, None)
            if is_ours and picks(item) and (whole := await item_in_full(log, item)):
                yield whole


async def item_in_full(log: Log, item: FeedItem) -> FeedItem | None:
    """None if the event has been erased since it was read."""
    try:
        event = await in_full(log, item.event)
    except StoreError:
        if await log.feed(item.position - 1, 1) == [item]:
            raise
        return None
    return item if event is item.event else replace(item, event=event)
