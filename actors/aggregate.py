"""An aggregate: a stream that belongs to no session, so that any process may append to it."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Generic, TypeVar

from swarmlog.events import ambient
from swarmlog.events.codec import Blob
from swarmlog.events.log import (
    Append,
    Conflict,
    Gone,
    Log,
    Rewound,
    Snapshot,
    new_incarnation,
    read_pages,
    stream_name,
)
from swarmlog.events.tenants import tenant_of_stream
from swarmlog.events.types import Event
from swarmlog.events.types.base import new_commit_id
from swarmlog.projections.bans import Bans, fold_bans
from swarmlog.projections.forged import AgentState, fold_agent_state
from swarmlog.projections.snapshot import SNAPSHOT_EVERY, Unsaved, decode_state, encode_state

logger = logging.getLogger("swarmlog")
T = TypeVar("T")
Telling = Callable[[Append], AbstractContextManager[Sequence[Append]]]
"""Surrounds the commit of an append, and gives the deliveries that are to be stored with it."""


class Aggregate(Generic[T]):
    """`state` is the fold of the stream's events up to `seq`, and may lag behind the log.

    Args:
        shape: The state's type, for a stream that grows long enough to need snapshots.
        client: The client whose erasure also erases the stream.
    """

    def __init__(
        self,
        log: Log,
        name: str,
        empty: T,
        fold: Callable[[T, Iterable[Event]], T],
        shape: type[T] | None = None,
        client: str | None = None,
    ) -> None:
        self.name, self.state, self.seq = name, empty, 0
        self._log, self._fold, self._shape, self._client = log, fold, shape, client
        self._is_erasable = client is not None or tenant_of_stream(name) is not None
        self._empty, self._snapshot_due = empty, SNAPSHOT_EVERY
        self._unsaved = Unsaved()
        self._incarnation: int | None = None
        """This is set only for a stream that can be erased, and so may start again."""
        self._last_commit = 0
        self._resets = 0
        """How often `state` was emptied. What was read before the last time must not be folded."""

    async def refresh(self) -> T:
        while True:
            if self._is_erasable and self._incarnation is None:
                found = (await self._log.incarnations([self.name])).get(self.name)
                self._incarnation = found if self._incarnation is None else self._incarnation
                if self._incarnation is None:
                    return self.state
            resets = self._resets
            try:
                await self._read(resets)
            except Gone:
                if self._resets == resets:
                    self._reset()
                    self._incarnation = None
            except Rewound:
                if self._resets == resets:
                    self._reset()
                    logger.warning(
                        "The store %s has lost the latest events of %r, as after a failover to a "
                        "standby that was behind. The stream is being reloaded.",
                        *(self._log.title, self.name),
                    )
            else:
                if self._resets == resets:
                    return self.state

    async def _read(self, resets: int) -> None:
        if self._shape and not self.seq and (snapshot := await self._log.snapshot(self.name)):
            state = decode_state(self._fold, self._shape, snapshot)
            if state is not None and snapshot.seq > self.seq and self._resets == resets:
                self.state, self.seq, self._last_commit = state, snapshot.seq, 0
                self._count_from(snapshot)
        pages = read_pages(self._log, self.name, self.seq, self._incarnation, self._last_commit)
        async for page in pages:
            self._take(page, resets)

    def _reset(self) -> None:
        self.state, self.seq, self._last_commit = self._empty, 0, 0
        self._snapshot_due, self._unsaved = SNAPSHOT_EVERY, Unsaved()
        self._resets += 1

    def appending(self, events: Sequence[Event] = (), blobs: Sequence[Blob] = ()) -> Append:
        """An append that succeeds only if the stream still ends at `seq`."""
        now, commit = ambient.now(), new_commit_id() if events else 0
        numbered = enumerate(events, self.seq + 1)
        stamped = [each.stamped(seq, now, 0, commit) for seq, each in numbered]
        snapshot = None
        if self._shape and events and (self.seq >= self._snapshot_due or self._unsaved.is_much):
            snapshot = self._count_from(encode_state(self._fold, self._shape, self.state, self.seq))
        is_new = self._is_erasable and self._incarnation is None
        incarnation = new_incarnation() if is_new else self._incarnation
        own = self.name, self.seq, stamped, blobs, None, snapshot
        return Append(*own, self._client, incarnation, self._last_commit)

    async def append(
        self,
        command: Callable[[T], Sequence[Event]],
        blobs: Sequence[Blob] = (),
        *checks: Append,
        telling: Telling = lambda _: nullcontext(()),
    ) -> Sequence[Event]:
        """Store the events that `command` gives for the latest state, and return them.

        It raises `Gone` if the stream of one of the `checks` has been erased.
        """
        while True:
            append = self.appending(command(await self.refresh()), blobs)
            resets = self._resets
            try:
                if append.events:
                    with telling(append) as deliveries:
                        await self._log.append(append, *checks, *deliveries)
            except (Conflict, Gone) as refusal:
                if isinstance(refusal, Gone) and refusal.args != (self.name,):
                    raise
                continue
            if append.events and not append.expected and self._incarnation is None:
                self._incarnation = append.incarnation
            if append.incarnation == self._incarnation:
                self._take(append.events, resets)
            return append.events

    def _take(self, events: Sequence[Event], resets: int) -> None:
        new = [each for each in events if each.seq > self.seq]  # Readers may overlap.
        if new and resets == self._resets:
            self.state, self.seq = self._fold(self.state, new), new[-1].seq
            self._last_commit = new[-1].commit
            self._unsaved.add(new)

    def _count_from(self, snapshot: Snapshot) -> Snapshot | None:
        """A large state is saved seldom, so that an event's share of the cost stays flat."""
        self._snapshot_due = self.seq + max(SNAPSHOT_EVERY, len(snapshot.data) // 1000)
        return self._unsaved.saved(snapshot)


def ban_stream(log: Log, swarm: str, client: str) -> Aggregate[Bans]:
    return Aggregate(log, stream_name("bans", swarm, client), (), fold_bans)


def agent_stream(log: Log, name: str) -> Aggregate[AgentState]:
    return Aggregate(log, name, AgentState(), fold_agent_state, AgentState)
