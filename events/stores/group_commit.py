"""Group commit: appends that wait together commit together, so one sync to disk serves them all.

`GroupCommit` collects a group. `Batch` works out which of its appends are refused, and which rows
the others write.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from swarmlog.events.consumers import Delivery
from swarmlog.events.log import (
    ANYWHERE,
    Append,
    Conflict,
    DuplicateKey,
    Gone,
    Snapshot,
    Summary,
    new_incarnation,
    session_stream,
)
from swarmlog.events.tenants import tenant_of_stream
from swarmlog.events.values import Digest

Request = list[tuple[Append, list[bytes]]]
"""Appends that are stored atomically, each with its encoded events."""


class StreamHead(NamedTuple):
    """Where a stream ends before the group is written."""

    head: int = 0
    incarnation: int | None = None
    last_commit: int = 0


_NEW = StreamHead()


class Run(NamedTuple):
    """The events of one append, which get consecutive positions."""

    stream: str
    seq: int
    length: int
    wanted: int
    """`Append.position`."""


@dataclass(slots=True)
class StreamWrite:
    """All that a group adds to one stream."""

    first: Append
    incarnation: int | None
    updated: float = 0
    last_commit: int = 0
    summary: Summary | None = None
    snapshot: Snapshot | None = None
    events: list[bytes] = field(default_factory=list)
    keys: dict[str, int] = field(default_factory=dict)
    digests: set[Digest] = field(default_factory=set)

    @property
    def head(self) -> int:
        return self.first.expected + len(self.events)

    @property
    def ownership(self) -> tuple[str | None, ...]:
        """The swarm, the client, the parent's stream and the tenant, should the stream be new."""
        tenant = tenant_of_stream(self.first.stream)
        if summary := self.first.summary:
            parent = summary.parent and session_stream(summary.parent)
            return summary.swarm, summary.client, parent, tenant
        return None, self.first.client, None, tenant

    @property
    def flags(self) -> tuple[bool, bool]:
        """The summary's `fork` and `terminal`, should the stream be new."""
        summary = self.first.summary
        return (summary.fork, summary.terminal) if summary else (False, False)


class Batch:
    """Checks a group's requests in order. `has_key` is asked only about streams that exist."""

    def __init__(
        self,
        group: list[Request],
        stored: Mapping[str, StreamHead],
        has_key: Callable[[str, str], bool],
    ) -> None:
        self._stored, self._has_key = dict(stored), has_key
        self.changes: dict[str, StreamWrite] = {}
        self.blobs: dict[Digest, bytes] = {}
        self.runs: list[Run] = []
        self.deliveries: list[Delivery] = []
        self.refusals = [self._add(request) for request in group]

    def _add(self, request: Request) -> Exception | None:
        heads: dict[str, int] = {}  # as the request's own earlier appends would leave them
        keys: set[tuple[str, str]] = set()
        for append, _ in request:
            head, incarnation, last_commit = self._stored.get(append.stream, _NEW)
            is_checked = append.expected and append.incarnation is not None
            if is_checked and append.incarnation != incarnation and append.stream not in heads:
                return Gone(append.stream)
            if append.expected == ANYWHERE:
                continue
            if heads.get(append.stream, head) != append.expected:
                return Conflict(append.stream)
            if 0 < append.last_commit != last_commit and append.stream not in heads:
                return Conflict(append.stream)
            heads[append.stream] = append.expected + len(append.events)
            for event in append.events:
                if key := event.lookup_key():
                    if (append.stream, key) in keys or self._is_used(append.stream, key):
                        return DuplicateKey(key)
                    keys.add((append.stream, key))
        for append, encoded in request:
            self.deliveries += append.deliveries
            if encoded:
                self._accept(append, encoded)
        return None

    def _is_used(self, stream: str, key: str) -> bool:
        if change := self.changes.get(stream):
            return key in change.keys or (change.first.expected > 0 and self._has_key(stream, key))
        return stream in self._stored and self._has_key(stream, key)

    def _accept(self, append: Append, encoded: list[bytes]) -> None:
        if not (change := self.changes.get(append.stream)):
            if append.expected:
                incarnation = self._stored[append.stream].incarnation
            elif (incarnation := append.incarnation) is None:
                incarnation = new_incarnation()
            change = self.changes[append.stream] = StreamWrite(append, incarnation)
        for seq, event in enumerate(append.events, append.expected + 1):
            if key := event.lookup_key():
                change.keys[key] = seq
        change.events += encoded
        self.runs.append(Run(append.stream, append.expected + 1, len(encoded), append.position))
        change.updated, change.last_commit = append.events[-1].time, append.events[-1].commit
        change.summary = append.summary or change.summary
        change.snapshot = append.snapshot or change.snapshot
        for digest, data in append.blobs:
            change.digests.add(digest)
            self.blobs[digest] = data
        self._stored[append.stream] = StreamHead(
            change.head, change.incarnation, change.last_commit
        )


T = TypeVar("T")


class GroupCommit(Generic[T]):
    """`write` commits a group, and gives each member's refusal or None. If it raises, all fail."""

    def __init__(self, write: Callable[[list[T]], Awaitable[Sequence[Exception | None]]]) -> None:
        self._write = write
        self._waiting: list[tuple[T, asyncio.Future[None]]] = []
        self._writer: asyncio.Task[None] | None = None

    @property
    def is_idle(self) -> bool:
        return self._writer is None or self._writer.done()

    def submit(self, item: T) -> asyncio.Future[None]:
        loop = asyncio.get_running_loop()
        done: asyncio.Future[None] = loop.create_future()
        self._waiting.append((item, done))
        if self.is_idle:
            self._writer = loop.create_task(self._write_waiting())
        return done

    async def flush(self) -> None:
        if self._writer and not self._writer.done():
            await asyncio.shield(self._writer)  # Others wait on it too.

    async def _write_waiting(self) -> None:
        while self._waiting:
            group, self._waiting = self._waiting, []
            try:
                refusals = await self._write([item for item, _ in group])
            except Exception as error:
                refusals = [error] * len(group)
            for (_, done), refusal in zip(group, refusals, strict=True):
                if done.cancelled():
                    continue
                if refusal is None:
                    done.set_result(None)
                else:
                    done.set_exception(refusal)
