"""The feed as users read it: filtered, and with long tool results in full."""

import logging
from collections.abc import AsyncGenerator
from dataclasses import replace
from typing import cast

from swarmlog.events.errors import InvalidRequest, Outage, StoreError, quoted
from swarmlog.events.feed import Damage, FeedItem, TypeFilter
from swarmlog.events.log import Log, feed_pages
from swarmlog.events.tenants import tenant_of_stream
from swarmlog.events.types import AnyEvent, Erased
from swarmlog.events.types.sessions import hashed
from swarmlog.projections.loading import in_full

logger = logging.getLogger("swarmlog")


def checked_position(after: object) -> int:
    if type(after) is not int or after < 0:
        raise InvalidRequest(f"after must be the position of an item, or 0, not {quoted(after)}.")
    return after


async def read_feed(
    log: Log,
    after: int,
    picks: TypeFilter,
    follow: bool,
    swarm: str | None = None,
    tenant: str | None = None,
) -> AsyncGenerator[FeedItem, None]:
    """With `swarm`, other swarms' events are left out. An erasure's record belongs to all.

    With `tenant`, only its own events are given, and the records of the erasures within it.
    """
    if after > (last := await log.last_position()):
        logger.warning(
            "The feed of %s ends at position %d, before %d. If the store has been restored or has "
            "failed over, read from an earlier position, and drop the ids that you know.",
            *(log.title, last, after),
        )
    while True:
        async for page in feed_pages(log, after, last, types=picks.stored, tenant=tenant):
            damage = next((each for each in page.damage if is_ours(each, swarm, tenant)), None)
            for item in page.items:
                if item.position > (min(last, damage.position) if damage else last):
                    break
                if is_ours(item, swarm, tenant) and picks(item):
                    try:
                        whole = await item_in_full(log, item)
                    except StoreError as error:
                        raise _with_way_past(error, item.position) from None
                    if whole:
                        yield whole
            if damage and damage.position <= last:
                raise _with_way_past(damage.error, damage.position)
        if not follow:
            return
        last = await log.wait_for_position(after := max(after, last))


def is_ours(found: FeedItem | Damage, swarm: str | None, tenant: str | None = None) -> bool:
    if tenant is not None and tenant_of_stream(found.stream) != tenant:
        record = found.event if isinstance(found, FeedItem) else None
        return isinstance(record, Erased) and record.tenant_sha256 == hashed(tenant)
    return swarm is None or found.swarm in (swarm, None)


def _with_way_past(error: StoreError, position: int) -> StoreError:
    if isinstance(error, Outage):
        return error
    return StoreError(f"{error} To go on without that event, read after position {position}.")


async def item_in_full(log: Log, item: FeedItem) -> FeedItem | None:
    """None if the event has been erased since it was read."""
    try:
        event = await in_full(log, item.event)
    except StoreError:
        if await log.feed(item.position - 1, 1) == [item]:
            raise
        return None
    return item if event is item.event else replace(item, event=cast(AnyEvent, event))
