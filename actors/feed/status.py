"""How far each subscription has got, and what holds it up. It is read from the store alone."""

from typing import NamedTuple

from swarmlog.events.consumers import Delivery
from swarmlog.events.log import Log, session_of, split_stream_name
from swarmlog.events.tenants import tenant_of_stream

MAX_LISTED = 100


class HeldUp(NamedTuple):
    session: str
    """The session's id or, for state, storage and bans outside a session, the stream's name."""
    seq: int
    attempts: int
    error: str
    tenant: str | None = None

    @classmethod
    def of(cls, delivery: Delivery) -> "HeldUp":
        session = session_of(delivery.stream) or delivery.stream
        tenant = tenant_of_stream(delivery.stream)
        return cls(str(session), delivery.seq, delivery.attempts, delivery.error or "", tenant)


class SubscriptionStatus(NamedTuple):
    swarm: str
    name: str
    kind: str
    """`subscription`, or `hook` for the hooks and adapters, which show while they have a lag."""
    position: int | None
    """All up to here has been delivered. A hook has none."""
    lag: int
    """The events that wait to be delivered, and those that are yet to be looked at."""
    stopped: str | None
    held_up_count: int
    held_up: list[HeldUp]
    """The first `MAX_LISTED`."""


async def statuses(
    log: Log, swarm: str | None = None, tenant: str | None = None
) -> list[SubscriptionStatus]:
    """With `tenant`, only its sessions count as held up. The position and the lag are of all."""
    table, found = log.deliveries, []
    for consumer in await table.consumers():
        its_swarm, name = split_stream_name(consumer)
        if swarm not in (None, its_swarm):
            continue
        checkpoint, backlog = await table.checkpoint(consumer), await table.backlog(consumer)
        position, lag, first = None, backlog.deliveries, backlog.first_position
        if checkpoint:
            position = checkpoint.position if first is None else first - 1
            lag += max(await log.last_position() - checkpoint.position, 0)
        count = (backlog if tenant is None else await table.backlog(consumer, tenant)).held_up
        held = await table.held_up(consumer, MAX_LISTED, tenant) if count else []
        status = SubscriptionStatus(
            *(its_swarm, name, consumer.partition("/")[0], position, lag),
            stopped=checkpoint.stopped if checkpoint else None,
            held_up_count=count,
            held_up=list(map(HeldUp.of, held)),
        )
        found.append(status)
    return found
