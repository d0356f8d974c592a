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
from swarmlog.events.errors import ConfigurationError, InvalidRequest, describe, suggestion
from swarmlog.events.feed import FEED_PAGE, FeedItem
from swarmlog.events.log import Log, session_stream, stream_name
from swarmlog.events.stores.projection_tables import ProjectionTables
from swarmlog.projections.feed import item_in_full
from swarmlog.tools import user_code


def projection_named(swarm: Swarm, name: str) -> Projection:
    if not isinstance(name, str) or name not in swarm.projections:
        choices = suggestion(str(name), swarm.projections)
        raise InvalidRequest(f"Swarm '{swarm.name}' has no projection {name!r}. {choices}")
    return swarm.projections[name]


async def value_of(log: Log, swarm: str, projection: Projection, whose: str = "") -> Any:
    """The value after every event that was stored before the call.

    Args:
        whose: The session or the client, as the projection's scope has it.
    """
    tables, end = ProjectionTables(log), await log.last_position()
    session = whose if projection.scope == "session" else None
    client = whose if projection.scope == "client" else None
    # Bans outlast their client, so their stream is the only one that is not marked as the client's.
    stream = session_stream(whose) if session else client and stream_name("bans", swarm, client)
    name = [swarm, projection.name, projection.version, projection.scope, projection.types.names]
    key = hashlib.sha256(pack([*name, whose])).digest()
    while True:
        start, data = await tables.value(key)
        at, data = start, data or pack(projection.initial)
        while at.position < end:
            types = projection.types.stored
            page = await log.scan(at.position, types=types, stream=stream, client=client)
            page.check()
            picked = (each for each in page.items if _counts(projection, swarm, each))
            items = [whole for each in picked if (whole := await item_in_full(log, each))]
            if items:
                data = await user_code.call(partial(_folded, projection, data, items))
            at = at._replace(position=page.end)
            if items or page.end - start.position >= FEED_PAGE:
                await tables.set_value(key, session, client, start, page, data)
            if not page.is_full:
                break
        # Events from before and after an erasure would make a value that the log never had.
        if at == start or (await tables.checkpoint("")).epoch == start.epoch:
            return unpack(data)


def _counts(projection: Projection, swarm: str, item: FeedItem) -> bool:
    is_counted_elsewhere = item.copied and projection.scope != "session"
    return item.swarm == swarm and not is_counted_elsewhere and projection.types(item)


def _folded(projection: Projection, data: bytes, items: list[FeedItem]) -> bytes:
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
