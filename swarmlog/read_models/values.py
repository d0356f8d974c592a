"""The values of users' projections. Each is brought up to date when it is read.

A value and its position are one row, so however many processes fold it or die, each event counts
once. A failing `apply` therefore holds up only the value that it fails on.
"""

import hashlib
from functools import partial
from typing import Any

from swarmlog.definitions.projection import Projection, impurity
from swarmlog.definitions.swarm import Swarm
from swarmlog.events.codec import pack, unpack
from swarmlog.events.errors import (
    ConfigurationError,
    InvalidRequest,
    Outage,
    StoreError,
    describe,
    quoted,
    suggestion,
)
from swarmlog.events.feed import FEED_PAGE, Damage, FeedItem, FeedPage
from swarmlog.events.log import Log, feed_pages, session_stream, stream_name
from swarmlog.events.stores.projection_tables import ProjectionTables
from swarmlog.events.tenants import tenant_of, tenant_of_stream
from swarmlog.read_models import reports
from swarmlog.read_models.feed import is_ours, item_in_full
from swarmlog.tools import user_code


def projection_named(swarm: Swarm, name: str) -> Projection:
    if not isinstance(name, str) or name not in swarm.projections:
        choices = suggestion(str(name), swarm.projections)
        raise InvalidRequest(f"Swarm '{swarm.name}' has no projection {quoted(name)}. {choices}")
    return swarm.projections[name]


async def value_of(log: Log, swarm: str, projection: Projection, whose: str = "") -> Any:
    """The value after every event that was stored before the call.

    Args:
        whose: The session or the client, as the projection's scope has it. For a shared value,
            it is empty, and only its tenant counts.
    """
    data, errors = await folded(log, swarm, projection, whose)
    reports.warn_of(f"Projection '{projection.name}'", errors)
    return unpack(data)


async def folded(
    log: Log, swarm: str, projection: Projection, whose: str = ""
) -> tuple[bytes, list[StoreError]]:
    """The value, packed, and the error of each event that it lacks."""
    tables, end = ProjectionTables(log), await log.last_position()
    session = whose if projection.scope == "session" else None
    client = whose if projection.scope == "client" else None
    # Bans outlast their client, so their stream is the only one that is not marked as the client's.
    stream = session_stream(whose) if session else client and stream_name("bans", swarm, client)
    tenant = None if projection.scope == "global" else tenant_of(whose)
    name = [swarm, projection.name, projection.version, projection.scope, projection.types.names]
    key, types = hashlib.sha256(pack([*name, whose, tenant])).digest(), projection.types.stored
    while True:
        start, row = await tables.value(key)
        data, positions = unpack(row) if row else (pack(projection.initial), [])
        unread: dict[int, StoreError] = {}
        async for page in reports.read_again(log, positions):
            unread |= (await _read(log, swarm, tenant, projection, page))[1]
        if len(unread) < len(positions):  # The fold takes events only in their order.
            start, data, unread = start._replace(position=0), pack(projection.initial), {}
        after = reached = start.position
        async for page in feed_pages(
            log, after, end, types=types, stream=stream, client=client, tenant=tenant
        ):
            items, errors = await _read(log, swarm, tenant, projection, page)
            if errors and session:
                raise errors[min(errors)]
            unread, reached = unread | errors, page.end
            if items:
                data = await user_code.call(partial(_applied, projection, data, items))
            if items or page.end - after >= FEED_PAGE:
                await tables.set_value(key, session, client, start, page, pack([data, [*unread]]))
        # A quiet tenant's checkpoint moves on, or each read would pass the others' events again.
        is_behind = tenant and not stream and end - reached >= FEED_PAGE
        if is_behind and (page := await log.scan(end - 1, 1, types=())).end == end:
            await tables.set_value(key, None, None, start, page, pack([data, [*unread]]))
        # Events from before and after an erasure would make a value that the log never had.
        if after >= end or (await tables.checkpoint("")).epoch == start.epoch:
            return data, [*unread.values()]


async def _read(
    log: Log, swarm: str, tenant: str | None, projection: Projection, page: FeedPage
) -> tuple[list[FeedItem], dict[int, StoreError]]:
    """The page's items that count, and by position the error of each that cannot be read."""

    def is_in_scope(found: FeedItem | Damage) -> bool:
        is_tenants = projection.scope == "global" or tenant_of_stream(found.stream) == tenant
        return is_tenants and is_ours(found, swarm)

    items, errors = [], {each.position: each.error for each in page.damage if is_in_scope(each)}
    for item in filter(is_in_scope, page.items):
        try:
            if _counts(projection, swarm, item) and (whole := await item_in_full(log, item)):
                items.append(whole)
        except Outage:
            raise
        except StoreError as error:
            errors[item.position] = error
    return items, errors


def _counts(projection: Projection, swarm: str, item: FeedItem) -> bool:
    is_counted_elsewhere = item.copied and projection.scope != "session"
    return item.swarm == swarm and not is_counted_elsewhere and projection.types(item)


def _applied(projection: Projection, data: bytes, items: list[FeedItem]) -> bytes:
    value = unpack(data)
    for item in items:
        try:
            value = projection.apply(value, item)
        except BaseException as error:
            raise _failure(projection, item, f"raised {describe(error)}") from error
    if cause := impurity(value):
        raise _failure(projection, items[-1], f"has given a value that is not plain: {cause}")
    return pack(value)


def _failure(projection: Projection, item: FeedItem, cause: str) -> ConfigurationError:
    where = f"session {item.session!r}" if item.session else repr(item.stream)
    return ConfigurationError(
        f"Projection '{projection.name}' is stuck at event {item.event.seq} of {where} "
        f"({item.event.type}): its apply {cause.rstrip('.')}. Mend apply, and the next get() "
        "goes on with no event lost."
    )
