"""What every log offers. `tests/events/test_log.py` is the contract."""

import sys
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Iterable, Sequence
from concurrent.futures import Future
from typing import NamedTuple, Protocol

from swarmlog.events import ambient
from swarmlog.events.codec import Blob
from swarmlog.events.consumers import Deliveries, Delivery
from swarmlog.events.errors import StoreError
from swarmlog.events.feed import FEED_PAGE, FeedItem, FeedPage
from swarmlog.events.tenants import beside, qualified, split_tenant, tenant_of, tenant_prefix
from swarmlog.events.types import Erased, Event
from swarmlog.events.values import Digest

PAGE = 2000
PAGE_BYTES = 4 * 2**20
"""A page that goes by bytes ends with the event that takes it past this."""
STATUSES = ("running", "waiting", "done", "cancelled", "refused", "failed")
ERASURES = "erasures"
"""The stream of `Erased` events."""
ANYWHERE = -1
"""As `expected` in an append of no events, this checks the stream's incarnation and not its end."""
CHILD = "child-"
"""This prefix and a call's id name the child session that runs an agent as a tool."""
_SESSION = "session/"


def new_incarnation() -> int:
    """A random id that tells a stream from an erased one of the same name and length."""
    return ambient.random().getrandbits(63)


def session_stream(session: str) -> str:
    if type(session) is str:
        return _SESSION + session
    return tenant_prefix(tenant_of(session)) + _SESSION + session


def session_of(stream: str) -> str | None:
    tenant, name = split_tenant(stream)
    return qualified(name.removeprefix(_SESSION), tenant) if name.startswith(_SESSION) else None


def child_of(session: str, call_id: str) -> str:
    """The session that serves this call, if the call's tool is an agent."""
    return beside(session, CHILD + call_id)


def owner_name(runtime: str, host: str | int) -> str:
    return f"{runtime}.{host}"


def runtime_of(owner: str) -> str:
    return owner.partition(".")[0]


def stream_name(kind: str, swarm: str, name: str) -> str:
    """An aggregate's stream, in the tenant of `name`. The length keeps any two pairs apart."""
    return f"{tenant_prefix(tenant_of(name))}{kind}/{len(swarm)}:{swarm}/{name}"


def split_stream_name(stream: str) -> tuple[str, str]:
    """The swarm and the name that were given to `stream_name`."""
    tenant, name = split_tenant(stream)
    length, _, rest = name.partition("/")[2].partition(":")
    return rest[: int(length)], qualified(rest[int(length) + 1 :], tenant)


class WaitEntry(NamedTuple):
    """A call that waits for a person. `seq` is that of its `call-waiting` event."""

    created: float
    seq: int
    call_id: str
    kind: str


class WaitingSession(NamedTuple):
    id: str
    since: float
    """When the session's longest wait began."""
    waits: tuple[WaitEntry, ...] | None


class Summary(NamedTuple):
    """Facts about a session, stored beside its events so that lists and sweeps need no fold."""

    swarm: str
    client: str
    status: str
    owner: str | None = None
    """The process that must act next, if any must."""
    deadline: float | None = None
    tokens: int = 0
    parent: str | None = None
    """The session whose erasure also erases this one. The first append fixes it and the names."""
    fork: bool = False
    """Whether the session is a fork, or a child of one. The first append fixes it."""
    terminal: bool = False
    """Whether the command line opened the session. The first append fixes it."""
    waits: tuple[WaitEntry, ...] | None = ()
    """What `pending` lists. It is None if an earlier release has left the session waiting."""


class Entry(NamedTuple):
    """What a log stores about a stream, read at one moment so that it can be verified."""

    incarnation: int
    head: int
    last: int
    """The highest `seq` that is really stored, or 0."""
    summary: Summary | None
    keys: int
    """How many lookup keys the stream has."""


class SessionInfo(NamedTuple):
    """One session, as `Runtime.sessions` lists it.

    `status` is `running`, or one of a `Reply`'s. `seq` is the number of the session's last event.
    `created` and `updated` are Unix times.
    """

    id: str
    swarm: str
    client: str
    status: str
    seq: int
    created: float
    updated: float
    tenant: str | None = None
    """The tenant whose session it is, if it has one."""

    def unqualified(self) -> "SessionInfo":
        return self._replace(id=str(self.id), client=str(self.client)) if self.tenant else self


class SessionHead(NamedTuple):
    """Where a session ends, and what it then was. `updated` is the time of its last event."""

    id: str
    incarnation: int
    head: int
    updated: float
    summary: Summary
    is_waiting: bool
    """Whether a call waits for a person, in a turn or in the background."""


class Page(list[Event]):
    """The events of one read. `next` is the `after` of the next read, or None at the end."""

    def __init__(self, events: Iterable[Event] = (), next: int | None = None) -> None:
        super().__init__(events)
        self.next = next

    @classmethod
    def of(cls, events: Sequence[Event], after: int, limit: int) -> "Page":
        """A page of a stream that is all in memory."""
        end = after + limit
        return cls(events[after:end], end if end < len(events) else None)


class Snapshot(NamedTuple):
    seq: int
    data: bytes


class Append(NamedTuple):
    """Events for the end of one stream. An append of no events only checks `expected`."""

    stream: str
    expected: int
    """The `seq` of the stream's last event, or 0 for a new stream."""
    events: Sequence[Event] = ()
    blobs: Collection[Blob] = ()
    summary: Summary | None = None
    """A stream is a session if its first append has a summary. None keeps the stored summary."""
    snapshot: Snapshot | None = None
    client: str | None = None
    """For an aggregate's stream, the client whose erasure also erases it."""
    incarnation: int | None = None
    """A new stream is given this incarnation, and an existing one must have it. None takes any."""
    last_commit: int = 0
    """The `commit` of event `expected`. If it is positive, the stored event must have it too."""
    position: int = 0
    """For a copy, the position that the first event had. It gets it unless the log is past it."""
    deliveries: Sequence[Delivery] = ()
    """These are stored in the same commit. They may be of any of its streams."""


class Redaction(NamedTuple):
    """Events that an erasure overwrites, in a stream that stays."""

    check: Append
    """An append of no events, which says where the stream must still end."""
    events: Sequence[Event]
    """Each replaces the one with its `seq`, and must have that one's keys and blobs."""


class Conflict(Exception):
    """The named stream does not end where the writer expected. Nothing was written."""


class Gone(Exception):
    """The named stream has been erased since its incarnation was read. Nothing was written."""


class Rewound(Exception):
    """The named stream has lost events that were read from it, as in a failover."""


class DuplicateKey(Exception):
    """A stream already has an event with this lookup key. Nothing was written."""


class Lock(Protocol):
    def release(self) -> None: ...


class Log(Protocol):
    shared: bool
    """Whether processes on several machines can use the log."""
    title: str
    """What messages call the store. It holds no password."""
    lost: Future[StoreError]
    """This is set once the log's living owners are declared dead. Appends are then refused."""

    @property
    def is_outdated(self) -> bool:
        """Whether the store is of an older format, which the first write will migrate."""

    async def append(self, *appends: Append) -> None:
        """Write all of them or none, and return once they are synced to disk.

        `Gone` comes before `Conflict`, and only where `expected` is not 0. Once it has returned,
        even with nothing to write, each earlier append that failed is stored or never will be.
        """

    async def read(
        self,
        stream: str,
        after: int = 0,
        limit: int = PAGE,
        incarnation: int | None = None,
        last_commit: int = 0,
        *,
        by_bytes: bool = False,
        types: Collection[str] | None = None,
    ) -> Page:
        """Give the events that follow `after`.

        Args:
            by_bytes: Whether the page also ends at `PAGE_BYTES`.
            types: Events of other types may be left out. Of a large one, only the start is read.

        Raises:
            Gone: An `incarnation` is given, and no stream of that name has it.
            Rewound: A `last_commit` is given, and event `after` is lost or of another commit.
        """

    async def feed(self, after: int = 0, limit: int = FEED_PAGE) -> list[FeedItem]:
        """The next events of all streams, by position, up to `limit` or `PAGE_BYTES`.

        Positions may have holes, and no event ever appears at or below one that has been given.
        """

    async def scan(
        self,
        after: int,
        limit: int = FEED_PAGE,
        *,
        types: Collection[str] | None = None,
        stream: str | None = None,
        client: str | None = None,
        tenant: str | None = None,
    ) -> FeedPage:
        """As `feed`, but it goes on past damage. It has all that `last_position` has covered.

        Args:
            types: Events of other types may be left out, which saves decoding them.
            stream: Only this stream's events, and those of the streams of `client`.
            tenant: Only the events of this tenant's streams, and the records of erasures.
        """

    async def last_position(self) -> int:
        """The highest position, or 0. Each event that was stored before the call has one."""

    async def wait_for_position(self, after: int) -> int:
        """Give `last_position` as soon as it is above `after`, whichever process wrote."""

    @property
    def deliveries(self) -> Deliveries: ...

    async def incarnations(self, streams: Collection[str]) -> dict[str, int]:
        """The incarnation of each of these streams that exists."""

    async def heads(self, streams: Collection[str]) -> dict[str, int]:
        """The last `seq` of each of these streams that exists."""

    async def streams(self, prefix: str = "") -> list[str]:
        """The names of the streams that start with `prefix`, oldest first."""

    async def aggregates(self, kind: str, tenant: str | None = None) -> list[str]:
        """The streams that `stream_name` gave that kind, of one tenant or of all, oldest first."""

    def stream_pages(self) -> AsyncIterator[list[str]]:
        """The names of all streams, oldest first, a page at a time."""

    async def find(self, stream: str, key: str) -> Event | None:
        """The event with this lookup key."""

    async def find_all(self, prefix: str, stream: str | None = None) -> list[tuple[str, Event]]:
        """The events whose lookup keys start with `prefix`, each after the name of its stream.

        They are those of one stream or of all, and each stream's are in order.
        """

    async def blob(self, digest: Digest) -> bytes: ...

    async def snapshot(self, stream: str) -> Snapshot | None: ...

    async def sessions(
        self,
        *,
        swarm: str | None = None,
        tenant: str | None = None,
        client: str | None = None,
        status: str | None = None,
        since: float | None = None,
        owner: str | None = None,
        due: float | None = None,
        fork: bool | None = None,
        terminal: bool | None = None,
        limit: int | None = None,
    ) -> list[SessionInfo]:
        """The matching sessions, last changed first. `due` picks those with a deadline by then.

        `fork` and `terminal` are those of `Summary`, so `fork=False` leaves forks out.
        Here as in every query, a `client` is the one in its own tenant, or with none.
        """

    async def session_heads(self, swarm: str | None) -> list[SessionHead]:
        """All sessions of the swarm or of the store, children too, oldest first."""

    def waiting(
        self,
        swarm: str | None,
        client: str | None,
        kind: str | None,
        since: float,
        tenant: str | None = None,
    ) -> AsyncGenerator[WaitingSession, None]:
        """The sessions that may have a wait of that kind from `since` on, longest waiting first."""

    async def session_of_call(self, call_id: str, client: str | None = None) -> str | None:
        """The session in which the call waits or has waited, among the client's if one is named.

        An ended call takes one lookup for each of those sessions.
        """

    async def tokens(self, swarm: str, client: str) -> int:
        """The tokens that all of the client's sessions have used."""

    async def tenant_tokens(self, swarm: str, tenant: str) -> tuple[int, int]:
        """The tokens that the tenant has used, in erased sessions too, and the rows summed."""

    async def running(self, swarm: str, tenant: str) -> set[str]:
        """The tenant's sessions that a process works on, without their children."""

    async def owners(self) -> list[str]:
        """Every process that is the owner of some session."""

    async def erase(
        self,
        record: Erased,
        client: str | None,
        streams: Collection[str],
        redactions: Sequence[Redaction] = (),
        tenant: str | None = None,
    ) -> list[str]:
        """Delete the client's streams, `streams` and all their children, and return their names.

        The same commit deletes the blobs that only they used and, unless there was nothing to
        delete, adds `record` to `ERASURES` with their number. Then the freed bytes are wiped,
        also if nothing was deleted, so that asking again finishes an erasure that was cut short.

        That commit also makes the redactions, or raises `Conflict` or `Gone` and does nothing. A
        redacted stream loses its snapshot and gets a new incarnation, so its readers start again.

        Args:
            tenant: All of its streams go too, and its usage no longer names it. The record is
                always added, since hosts may hold values of the tenant that are in no stream.
        """

    async def entry(self, stream: str) -> Entry | None: ...

    async def is_fork(self, stream: str) -> bool:
        """`Summary.fork`, at a cost that does not grow with the stream."""

    async def client_of(self, stream: str) -> str | None:
        """The client whose erasure also erases the stream, if there is one."""

    async def keyed(self, stream: str, keys: Collection[str]) -> dict[str, int]:
        """The `seq` that each of these lookup keys points to, for those that the stream has."""

    async def held(self, stream: str, digests: Collection[Digest]) -> set[Digest]:
        """Which of these blobs were stored with the stream, and so last as long as it does."""

    async def faults(self) -> list[str]:
        """Damage to the store's own structure, which belongs to no one stream."""

    async def hold(self, owner: str) -> Lock:
        """Take the lock that shows this owner to be alive. It dies with the process."""

    async def try_lock(self, name: str) -> Lock | None:
        """Take the lock of that name, unless anybody has it. It dies with the process."""

    async def is_alive(self, owner: str) -> bool:
        """Whether the owner's lock is held. Once false it stays false: no name is used twice."""

    async def has_stopped(self, owner: str) -> bool:
        """Whether an owner that is not alive surely runs no tool. It may wait until that is so.

        An owner that has only fallen silent may be frozen, or cut off from the store.
        """

    async def close(self) -> None: ...


async def read_pages(
    log: Log,
    stream: str,
    after: int = 0,
    incarnation: int | None = None,
    last_commit: int = 0,
    end: int = sys.maxsize,
    limit: int = PAGE,
) -> AsyncIterator[list[Event]]:
    """The events that follow `after`, up to `end`, in pages of a bounded size."""
    while after < end:
        count = min(limit, end - after)
        if page := await log.read(stream, after, count, incarnation, last_commit, by_bytes=True):
            yield page
        after, last_commit = page.next or end, 0


async def feed_pages(
    log: Log,
    after: int,
    end: int,
    limit: int = FEED_PAGE,
    *,
    types: Collection[str] | None = None,
    stream: str | None = None,
    client: str | None = None,
    tenant: str | None = None,
) -> AsyncIterator[FeedPage]:
    """The pages of `Log.scan` that follow `after`, at least up to `end`."""
    while after < end:
        page = await log.scan(
            after, limit, types=types, stream=stream, client=client, tenant=tenant
        )
        yield page
        after = page.end if page.is_full else end


async def read_backwards(
    log: Log, stream: str, end: int, types: Collection[str] | None = None
) -> AsyncGenerator[Event, None]:
    """The events from `end` down. The pages grow, so that finding a recent event reads little."""
    count = 16
    while end > 0:
        start = max(0, end - count)
        for event in reversed(await log.read(stream, start, end - start, types=types)):
            yield event
        end, count = start, min(count * 2, PAGE)


async def read_all(log: Log, stream: str) -> list[Event]:
    return [event async for page in read_pages(log, stream) for event in page]
