"""The feed as server-sent events. An event's id is its item's position."""

import json
import re
from collections.abc import AsyncGenerator, AsyncIterator

from swarmlog.events.errors import InvalidRequest
from swarmlog.events.feed import FeedItem


def position_of(last_event_id: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", last_event_id):
        raise InvalidRequest("That Last-Event-ID is not one of the feed's, which are positions.")
    return int(last_event_id)


async def encoded(items: AsyncIterator[FeedItem]) -> AsyncGenerator[str, None]:
    async for item in items:
        # The id comes last, so that no parser has it without the data.
        yield f"data: {json.dumps(item.as_json())}\nid: {item.position}\n\n"
