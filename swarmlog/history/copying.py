"""Copying one log into another. A stream keeps its incarnation, so a second run recognises it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from dataclasses import dataclass

from swarmlog.events.codec import Blob, encode
from swarmlog.events.errors import InvalidRequest, StoreError
from swarmlog.events.log import ERASURES, Append, Conflict, Entry, Gone, Log
from swarmlog.events.references import blobs_named
from swarmlog.events.types import Event
from swarmlog.events.values import Digest

# These three bound the memory that a copy takes.
_AT_ONCE = 16
_PAGE = 64
_BLOB_BYTES = 4_000_000


@dataclass
class Copied:
    streams: int = 0
    events: int = 0
    added: int = 0
    """How many of the events the target did not have yet."""


class Copy:
    def __init__(self, source: Log, target: Log, warn: Callable[[str], None]) -> None:
        self._source, self._target, self._warn = source, target, warn
        self._copied = Copied()

    async def run(self) -> Copied:
        """Copy the log. Nothing is written unless the streams that both logs have agree."""
        await self._check_overlap()
        if alive := [
            each for each in await self._source.owners() if await self._source.is_alive(each)
        ]:
            self._warn(
                f"{self._source.title} is in use ({len(alive):,} running). Stop what runs on it "
                "and copy again before you use the copy, or both will finish the same turns."
            )
        await self._copy(ERASURES)  # First, so that an interruption is not taken for an erasure.
        async for names in self._source.stream_pages():
            await _for_each(self._copy, (name for name in names if name != ERASURES))
        return self._copied

    async def _check_overlap(self) -> None:
        source, target = self._source, self._target
        async for names in source.stream_pages():
            await _for_each(self._check_same, await target.heads(names))
        # What has been erased leaves no name, so nothing shows whether the other store has it.
        ours, theirs = [(await log.heads([ERASURES])).get(ERASURES, 0) for log in (source, target)]
        if theirs > ours:
            raise InvalidRequest(
                f"Something has been erased from {target.title} that a copy could bring back. "
                "Copy into an empty store."
            )
        has_streams = await anext(target.stream_pages(), None) is not None
        if ours > theirs and has_streams:
            self._warn(
                f"Something has been erased from {source.title} that an earlier copy may "
                f"have taken. A copy deletes nothing, so erase it from {target.title} too."
            )

    async def _check_same(self, stream: str) -> None:
        ours, theirs = await self._source.entry(stream), await self._target.entry(stream)
        if ours and theirs:
            before = min(ours.head, theirs.head) - 1
            lasts = [await log.read(stream, before, 1) for log in (self._source, self._target)]
            if ours.incarnation != theirs.incarnation or not _same(*lasts):
                raise InvalidRequest(
                    f"{self._target.title} has a different stream named {stream!r}, so nothing "
                    "was copied. Copy into an empty store."
                )

    async def _copy(self, stream: str) -> None:
        if not (entry := await self._source.entry(stream)):
            return
        start = (await self._target.heads([stream])).get(stream, 0)
        try:
            async for page in self._pages(stream, entry, start):
                await self._write(stream, entry, page)
            await self._check(stream, entry)
        except (Conflict, Gone):
            raise StoreError(
                f"Another process changed {stream!r} during the copy. Stop it, and copy again."
            ) from None
        self._copied.streams += 1
        self._copied.events += entry.head
        self._copied.added += max(entry.head - start, 0)

    async def _pages(self, stream: str, entry: Entry, start: int) -> AsyncIterator[list[Event]]:
        """The events up to the entry's head, which its summary describes, and none added since."""
        for after in range(start, entry.head, _PAGE):
            yield await self._source.read(
                stream, after, min(_PAGE, entry.head - after), entry.incarnation
            )

    async def _write(self, stream: str, entry: Entry, page: list[Event]) -> None:
        events: list[Event] = []
        blobs: dict[Digest, bytes] = {}
        for event in page:
            events.append(event)
            for digest in set(blobs_named(event)).difference(blobs):
                blobs[digest] = await self._source.blob(digest)
            if event is page[-1] or sum(map(len, blobs.values())) > _BLOB_BYTES:
                await self._append(stream, entry, events, [Blob(*each) for each in blobs.items()])
                events, blobs = [], {}

    async def _append(
        self, stream: str, entry: Entry, events: list[Event], blobs: list[Blob]
    ) -> None:
        summary, snapshot = entry.summary, None
        if events[-1].seq == entry.head:
            snapshot = await self._source.snapshot(stream)
            snapshot = snapshot if snapshot and snapshot.seq <= entry.head else None
        elif summary:  # No sweep must resume half of a session.
            summary = summary._replace(owner=None, deadline=None)
        client = None if summary else await self._source.client_of(stream)
        await self._target.append(
            Append(
                *(stream, events[0].seq - 1, events, blobs, summary, snapshot),
                client=client,
                incarnation=entry.incarnation,
            )
        )

    async def _check(self, stream: str, entry: Entry) -> None:
        """Read the copy back. Reading a blob checks its hash."""
        target, copy = self._target, await self._target.entry(stream)
        is_right = bool(copy and (copy == entry or copy.head > entry.head))
        async for page in self._pages(stream, entry, 0):
            digests = {digest for event in page for digest in blobs_named(event)}
            is_right &= _same(page, await target.read(stream, page[0].seq - 1, len(page)))
            is_right &= await target.held(stream, digests) == digests
            for digest in digests:
                await target.blob(digest)
        if not is_right:
            raise StoreError(
                f"The copy of {stream!r} in {target.title} differs from the original. "
                "`agents verify` checks each store."
            )


def _same(ours: list[Event], theirs: list[Event]) -> bool:
    return list(map(encode, ours)) == list(map(encode, theirs))


async def _for_each(work: Callable[[str], Awaitable[None]], streams: Iterable[str]) -> None:
    """Work on several streams at once, so that their appends share commits."""
    remaining = iter(streams)

    async def worker() -> None:
        for stream in remaining:
            await work(stream)

    try:
        async with asyncio.TaskGroup() as workers:
            for _ in range(_AT_ONCE):
                workers.create_task(worker())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
