"""What a store keeps for its consumers: their checkpoints, and the deliveries that are due.

A delivery is a row that names one event and one consumer. It is stored before anything is
delivered, and deleted afterwards, so a crash in between only repeats it.
`tests/events/test_consumers.py` is the contract.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple, Protocol

from swarmlog.events import ambient

FURTHEST = 120.0
"""No pause is this long, so a delivery that is further off shows that the clock was set back."""


class Checkpoint(NamedTuple):
    consumer: str
    position: int
    """Each event up to here that the consumer takes has been delivered, or has its `Delivery`."""
    owner: str | None = None
    """The process that follows the feed for it."""
    stopped: str | None = None
    """Why nothing is delivered until an operator resumes it."""


class Delivery(NamedTuple):
    id: int
    """It is random, so that a late write cannot hit the row of a stream that has begun anew."""
    consumer: str
    stream: str
    seq: int
    owner: str
    """The only process that may deliver it, for as long as that one lives."""
    position: int = 0
    """The event's position, if the delivery was made from the feed."""
    due: float = 0
    """The Unix time before which it is not tried."""
    attempts: int = 0
    error: str | None = None

    def is_due(self, now: float) -> bool:
        return not now < self.due <= now + FURTHEST


def new_delivery_id() -> int:
    return ambient.random().getrandbits(62) + 1


class Backlog(NamedTuple):
    deliveries: int
    first_position: int | None
    held_up: int
    """How many streams wait behind a delivery that has an error."""


class Deliveries(Protocol):
    """Each write is one transaction, and is safe to repeat."""

    async def checkpoint(self, consumer: str) -> Checkpoint | None: ...

    async def register(self, consumer: str, position: int) -> None:
        """Give the consumer a checkpoint, unless it has one."""

    async def claim(self, seen: Checkpoint, owner: str) -> None:
        """Become the checkpoint's owner, unless it has got another since it was read."""

    async def advance(self, seen: Checkpoint, position: int, ids: Mapping[int, int]) -> bool:
        """Move the checkpoint and add deliveries, or give False if it is no longer as seen.

        `ids` has the id for each new delivery, by its event's position. Erased events get none.
        """

    async def remove(self, consumer: str) -> None:
        """Delete the consumer's checkpoint and deliveries."""

    async def restore(
        self, checkpoint: Checkpoint | None, deliveries: Collection[Delivery]
    ) -> None:
        """Add what another log had and this one lacks, for any process to take over."""

    async def rewind(self, consumer: str, position: int) -> None:
        """Move the checkpoint back, if it is further, and drop the deliveries after `position`."""

    async def stop(self, consumer: str, reason: str) -> None: ...

    async def resume(self, consumer: str) -> None:
        """Lift a stop, and make the consumer's held-up deliveries due at once."""

    async def of_stream(self, consumer: str, stream: str, limit: int) -> list[Delivery]:
        """The stream's first deliveries, in the order of their events."""

    async def first_of_client(self, consumer: str, client: str) -> Delivery | None:
        """A delivery from any of the client's streams. One with an error is preferred."""

    async def page(self, consumer: str, after: int, limit: int) -> list[Delivery]:
        """The consumer's deliveries whose ids are above `after`, by id."""

    async def held_up(self, consumer: str, limit: int, tenant: str | None = None) -> list[Delivery]:
        """The deliveries that have an error, of one tenant or of all, oldest first."""

    async def backlog(self, consumer: str, tenant: str | None = None) -> Backlog: ...

    async def consumers(self) -> list[str]:
        """The names of all that have a checkpoint or a delivery, sorted, except the reports."""

    async def owners(self, consumer: str) -> list[str]: ...

    async def due_streams(self, consumer: str, owner: str, now: float, limit: int) -> list[str]:
        """The streams in which the owner has a delivery that is due, longest due first."""

    async def adopt(self, consumer: str, dead: str, owner: str) -> None:
        """They become due at once, since the new process may have mended code."""

    async def note(self, delivery: Delivery) -> None:
        """Store its `attempts` and `error`, and put all of its stream's off until its `due`."""

    async def delete(self, ids: Collection[int]) -> None: ...

    async def skip(self, delivery: Delivery) -> None:
        """Delete it undelivered, and make the rest of its stream's due at once."""
