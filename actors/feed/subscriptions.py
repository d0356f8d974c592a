"""A subscription's host, which follows the feed from the checkpoint and runs the consumer.

Every runtime of the swarm has one for each subscription. The one that the checkpoint names works,
and the others wait for its lock to be freed.
"""

import asyncio
import logging
from contextlib import suppress
from contextvars import Context

from swarmlog.actors.feed.consumer import SCAN_SECONDS, Consumer
from swarmlog.actors.feed.receivers import Unsubscribed, receiver_of
from swarmlog.actors.suspects import Suspects
from swarmlog.definitions.subscription import Subscription
from swarmlog.definitions.swarm import Swarm
from swarmlog.events import ambient
from swarmlog.events.consumers import Checkpoint, Delivery, new_delivery_id
from swarmlog.events.errors import Outage, StoreError
from swarmlog.events.feed import Damage, FeedItem
from swarmlog.events.log import Log, stream_name
from swarmlog.read_models.feed import is_ours, item_in_full

logger = logging.getLogger("swarmlog")

LONGEST_PAUSE = 60.0
MAX_DRAIN = 5.0
"""A close waits no longer for deliveries, since the next runtime makes those that are left."""
_GATHER_SECONDS = 0.01
"""In a busy store, events gather for so long between two reads."""


async def register(log: Log, swarm: Swarm, name: str) -> None:
    """Fix where the subscription starts, if the store has not seen its name."""
    consumer = stream_name("subscription", swarm.name, name)
    if await log.deliveries.checkpoint(consumer) is None:
        is_new = swarm.subscriptions[name].start == "now"
        await log.deliveries.register(consumer, await log.last_position() if is_new else 0)


class SubscriptionHost:
    def __init__(
        self, swarm: Swarm, name: str, owner: str, log: Log, suspects: Suspects | None = None
    ) -> None:
        """`suspects` are those of the session host, if that shares the process."""
        self._suspects = suspects or Suspects()
        self._swarm, self._subscriber = swarm, swarm.subscriptions[name]
        self._name = stream_name("subscription", swarm.name, name)
        self._owner, self._log, self._table = owner, log, log.deliveries
        self._consumer: Consumer | None = None
        self._stored = self._read = 0
        """The checkpoint's position, and one up to which nothing after it is to be delivered."""
        self._stored_at = 0.0

    async def start(self) -> None:
        self._receiver = receiver_of(self._subscriber)
        self._lock = await self._log.hold(self._owner)
        self._following = asyncio.create_task(self._keep_following(), context=Context())

    async def drain(self, seconds: float) -> None:
        """Deliver what has been stored by now, for at most so long."""
        self._following.cancel()
        if (seconds := min(seconds, MAX_DRAIN)) > 0:
            deadline = ambient.monotonic() + seconds
            with suppress(TimeoutError, StoreError):
                async with asyncio.timeout(seconds):
                    await self._catch_up()
            await self._step_down(deadline - ambient.monotonic())

    async def close(self) -> None:
        self._following.cancel()
        try:
            await self._step_down(0)
        finally:
            self._lock.release()
            await self._receiver.close()

    async def _keep_following(self) -> None:
        reported = None
        while not self._log.lost.done():
            try:
                if not (seen := await self._lead()):
                    await asyncio.sleep(SCAN_SECONDS)
                elif not await self._take_page(seen):
                    await asyncio.sleep(_GATHER_SECONDS)
                    with suppress(TimeoutError):  # An operator may change the checkpoint too.
                        async with asyncio.timeout(SCAN_SECONDS):
                            await self._log.wait_for_position(self._read)
            except Exception as error:
                if str(error) != reported:
                    reported, is_bug = str(error), not isinstance(error, StoreError)
                    name = self._subscriber.name
                    logger.warning("Subscription %r waits: %s", name, error, exc_info=is_bug)
                await asyncio.sleep(SCAN_SECONDS)

    async def _catch_up(self) -> None:
        end = await self._log.last_position()
        while (seen := await self._lead()) and seen.position < end:
            self._stored_at = 0
            if not await self._take_page(seen):
                await asyncio.sleep(_GATHER_SECONDS)

    async def _lead(self) -> Checkpoint | None:
        """The checkpoint, if it is this host that is to deliver. It takes a free one over."""
        while True:
            if (seen := await self._table.checkpoint(self._name)) is None:
                await register(self._log, self._swarm, self._subscriber.name)
            elif seen.owner == self._owner or (seen.owner and await self._log.is_alive(seen.owner)):
                break
            else:
                await self._table.claim(seen, self._owner)
        is_leading = seen.owner == self._owner and not seen.stopped
        if not is_leading or (self._consumer and self._consumer.is_halted):
            await self._step_down(0)
        if is_leading and not self._consumer:
            suspects = self._suspects if isinstance(self._subscriber, Subscription) else None
            self._consumer = Consumer(
                self._log, self._name, self._owner, lambda _: self._deliver, LONGEST_PAUSE, suspects
            )
            self._consumer.scan()
        return seen if is_leading else None

    async def _step_down(self, drain: float) -> None:
        if self._consumer:
            await self._consumer.close(drain)
            self._consumer = None

    async def _take_page(self, seen: Checkpoint) -> bool:
        """Turn the next page into deliveries, and give whether to go on at once."""
        assert self._consumer
        if not self._consumer.has_room:
            await asyncio.sleep(SCAN_SECONDS)
            return True
        if seen.position != self._stored:
            self._stored = self._read = seen.position
        picks = self._subscriber.picks
        page = await self._log.scan(self._read, types=picks.stored)
        # A damaged event may be a reply, so it holds its session up until it is skipped.
        due: list[FeedItem | Damage] = [*await self._news(page.items), *page.damage]
        streams = {e.position: e.stream for e in due if e.stream and is_ours(e, self._swarm.name)}
        for lost in (each for each in page.damage if not each.stream):
            logger.warning("Subscription %r misses: %s", self._subscriber.name, lost.error)
        if streams or (page.end > seen.position and self._is_time_to_store()):
            ids = {position: new_delivery_id() for position in streams}
            if not await self._table.advance(seen, page.end, ids):
                return True
            self._stored, self._stored_at = page.end, ambient.monotonic()
            for stream in streams.values():
                self._consumer.wake(stream)
        self._read = page.end
        return page.is_full

    async def _news(self, items: list[FeedItem]) -> list[FeedItem]:
        """The picked items, less copied and imported history, which nobody must act on again."""
        picked = [each for each in items if self._subscriber.picks(each) and not each.copied]
        imports = set()
        for stream in {each.stream for each in picked if each.session and not each.is_reply}:
            try:
                start = await self._log.read(stream, 0, 1)
            except Outage:
                raise
            except StoreError:  # Damage in one session must not hold up the others.
                continue
            imports |= {(stream, each.commit) for each in start if vars(each).get("imported")}
        return [each for each in picked if (each.stream, each.event.commit) not in imports]

    def _is_time_to_store(self) -> bool:
        """A checkpoint that only passes over events is stored seldom, since each costs a sync."""
        return not self._stored_at or ambient.monotonic() - self._stored_at >= SCAN_SECONDS

    async def _deliver(self, delivery: Delivery) -> None:
        page = await self._log.scan(delivery.position - 1, 1)
        if page.end != delivery.position:  # It has been erased.
            return
        page.check()
        for item in filter(self._subscriber.picks, page.items):  # It may have been unreadable.
            if whole := await item_in_full(self._log, item):
                try:
                    await self._receiver.send(whole)
                except Unsubscribed as error:
                    await self._stop(str(error))
                    raise

    async def _stop(self, reason: str) -> None:
        await self._table.stop(self._name, reason)
        logger.error("%s The subscription has stopped: see `agents subscriptions`.", reason)
        if self._consumer:
            self._consumer.halt()
