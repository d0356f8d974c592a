"""Copying one log into another, in the order of its feed, so that events keep their positions.

A stream keeps its incarnation, so a second run recognises it.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from itertools import groupby

from swarmlog.events.codec import Blob, encode
from swarmlog.events.consumers import Checkpoint
from swarmlog.events.errors import InvalidRequest, StoreError
from swarmlog.events.feed import FeedItem
from swarmlog.events.log import (
    ERASURES,
    PAGE,
    Append,
    Conflict,
    Entry,
    Gone,
    Log,
    Summary,
    feed_pages,
    read_pages,
)
from swarmlog.events.references import blobs_named
from swarmlog.events.stores.projection_tables import ProjectionTables
from swarmlog.events.types import Event
from swarmlog.events.values import Digest
from swarmlog.projections.session import fold
from swarmlog.projections.state import SessionState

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
        self._ends: dict[str, int] = {}
        """The last `seq` to copy, for each stream that has grown since the copy began."""
        self._noted = 0
        """The position up to which `_ends` knows of that."""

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
        await self._copy_erased_usage()
        table = self._source.deliveries  # Checkpoints are read first, so none is past the copy.
        checkpoints = {name: await table.checkpoint(name) for name in await table.consumers()}
        end = self._noted = await self._source.last_position()
        try:
            async for page in feed_pages(self._source, 0, end):
                page.check()
                await self._copy([each for each in page.items if each.position <= end])
            async for names in self._source.stream_pages():
                await _for_each(self._check, names)
        except (Conflict, Gone) as error:
            raise StoreError(
                f"Another process changed {error.args[0]!r} during the copy. "
                "Stop it, and copy again."
            ) from None
        if await self._target.last_position() == end:
            await self._copy_consumers(checkpoints)
        elif checkpoints:
            self._warn(
                f"{self._target.title} has events of its own, so the subscriptions' checkpoints "
                "and the deliveries that are due were not copied."
            )
        return self._copied

    async def _copy_consumers(self, checkpoints: dict[str, Checkpoint | None]) -> None:
        """They replace an earlier copy's, whose deliveries may have been made since."""
        source, target = self._source.deliveries, self._target.deliveries
        for name in await target.consumers():
            await target.remove(name)
        for name, checkpoint in checkpoints.items():
            after = 0
            while page := await source.page(name, after, PAGE):
                heads = await self._target.heads({each.stream for each in page})
                await target.restore(None, [d for d in page if d.seq <= heads.get(d.stream, 0)])
                after = page[-1].id
            await target.restore(checkpoint, ())

    async def _copy_erased_usage(self) -> None:
        """Only an empty target gets it, since another may still have the sessions behind it."""
        tables = ProjectionTables(self._source)
        if tables.exist and not await self._target.last_position():
            await ProjectionTables(self._target).set_erased_usage(await tables.erased_usage())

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
        if ours > theirs and await self._may_hold_erased():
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

    async def _may_hold_erased(self) -> bool:
        async for names in self._target.stream_pages():
            if len(await self._source.heads(names)) < len(names):
                return True
        return False

    async def _copy(self, page: list[FeedItem]) -> None:
        """Append what the target lacks of a page, in commits of the page's own order."""
        heads = await self._target.heads({each.stream for each in page})
        new = [each for each in page if each.event.seq > heads.get(each.stream, 0)]
        entries = {name: await self._source.entry(name) for name in {each.stream for each in new}}
        await self._note_later_events()
        items: list[FeedItem] = []
        blobs: dict[Digest, bytes] = {}
        for item in new:
            items.append(item)
            for digest in set(blobs_named(item.event)).difference(blobs):
                blobs[digest] = await self._source.blob(digest)
            if item is new[-1] or sum(map(len, blobs.values())) > _BLOB_BYTES:
                runs = (list(run) for _, run in groupby(items, _run_of))
                appends = [await self._append(run, entries[run[0].stream], blobs) for run in runs]
                await self._target.append(*appends)
                items, blobs = [], {}
        self._copied.added += len(new)

    async def _append(
        self, run: list[FeedItem], entry: Entry | None, blobs: dict[Digest, bytes]
    ) -> Append:
        stream, events = run[0].stream, [each.event for each in run]
        if entry is None:
            raise Gone(stream)
        summary, snapshot, last = entry.summary, None, events[-1].seq
        if last == entry.head:
            snapshot = await self._source.snapshot(stream)
            snapshot = snapshot if snapshot and snapshot.seq <= last else None
        elif summary and self._ends.get(stream) == last:
            summary = await self._summary_at(stream, last)
        elif summary:  # No sweep must resume half of a session.
            summary = summary._replace(owner=None, deadline=None, waits=())
        named = {digest for event in events for digest in blobs_named(event)}
        return Append(
            *(stream, events[0].seq - 1, events, [Blob(each, blobs[each]) for each in named]),
            summary=summary,
            snapshot=snapshot,
            client=None if summary else await self._source.client_of(stream),
            incarnation=entry.incarnation,
            position=run[0].position,
        )

    async def _note_later_events(self) -> None:
        """Find where the copy ends in each stream that has grown since it began."""
        end = await self._source.last_position()
        async for page in feed_pages(self._source, self._noted, end):
            page.check()
            for item in page.items:
                self._ends.setdefault(item.stream, item.event.seq - 1)
                self._noted = item.position

    async def _summary_at(self, stream: str, last: int) -> Summary:
        state = SessionState(0)
        async for page in read_pages(self._source, stream, end=last, limit=_PAGE):
            state = fold(state, page)
        return state.summary()

    async def _check(self, stream: str) -> None:
        """Read the copy back. Reading a blob checks its hash."""
        target, entry = self._target, await self._source.entry(stream)
        copy = await target.entry(stream)
        if entry and copy != entry:
            await self._note_later_events()
        if not entry or not (end := self._ends.get(stream, entry.head)):
            return
        is_ahead = copy and (copy.head > entry.head or end <= copy.head < entry.head)
        is_right = bool(copy == entry or is_ahead)
        async for page in read_pages(
            self._source, stream, 0, entry.incarnation, end=end, limit=_PAGE
        ):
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
        self._copied.streams += 1
        self._copied.events += end


def _run_of(item: FeedItem) -> tuple[str, int]:
    """This is the same for events of a stream whose positions have no gap between them."""
    return item.stream, item.position - item.event.seq


def _same(ours: list[Event], theirs: list[Event]) -> bool:
    return list(map(encode, ours)) == list(map(encode, theirs))


async def _for_each(work: Callable[[str], Awaitable[None]], streams: Iterable[str]) -> None:
    """Work on several streams at once, so that one store reads while the other is asked."""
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
