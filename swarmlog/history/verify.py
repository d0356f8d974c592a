"""Checking a whole store, a page of events at a time."""

from collections.abc import AsyncIterator
from typing import NamedTuple

from swarmlog.events import types as ev
from swarmlog.events.errors import StoreError, describe
from swarmlog.events.log import PAGE, Entry, Gone, Log, Summary, session_of
from swarmlog.events.references import blobs_named
from swarmlog.events.tenants import tenant_of_stream, tenant_prefix
from swarmlog.events.values import Digest
from swarmlog.projections.session import apply
from swarmlog.projections.state import SessionState

_REMEMBERED_BLOBS = 100_000


class Fault(NamedTuple):
    stream: str | None
    seq: int | None
    problem: str


class Verifier:
    """Checks a store while runtimes may write to it. `streams` and `events` count its progress."""

    def __init__(self, log: Log, tenant: str | None = None) -> None:
        self.log, self._tenant = log, tenant
        self.streams = self.events = 0
        self._whole: set[Digest] = set()

    async def faults(self) -> AsyncIterator[Fault]:
        try:
            for problem in await self.log.faults() if self._tenant is None else ():
                yield Fault(None, None, problem)
        except StoreError as error:
            yield Fault(None, None, str(error))
        for stream in await self.log.streams(tenant_prefix(self._tenant)):
            try:
                if entry := await self.log.entry(stream):
                    async for fault in self._in_stream(stream, entry):
                        yield fault
            except StoreError as error:
                yield Fault(stream, None, str(error))
            except Gone:
                continue

    async def blob_fault(self, digest: Digest) -> str | None:
        if digest not in self._whole:
            try:
                await self.log.blob(digest)
            except StoreError as error:
                return str(error)
            if len(self._whole) >= _REMEMBERED_BLOBS:
                self._whole.clear()
            self._whole.add(digest)
        return None

    async def _in_stream(self, stream: str, entry: Entry) -> AsyncIterator[Fault]:
        self.streams += 1
        check, end = _StreamCheck(self, stream, entry), min(entry.head, entry.last)
        while check.seq < end:
            faults = await check.page(min(PAGE, end - check.seq))
            if faults:  # Keys and blobs also vanish when a stream is erased under way.
                await self.log.read(stream, 0, 0, entry.incarnation)
            for fault in sorted(faults, key=lambda each: each.seq or 0):
                yield fault
        for fault in check.ending():
            yield fault


class _StreamCheck:
    def __init__(self, verifier: Verifier, name: str, entry: Entry) -> None:
        self._verifier, self._log, self._name, self._entry = verifier, verifier.log, name, entry
        self._state = SessionState(0)
        self._is_whole = entry.head == entry.last
        """This is False once an event is lost, after which folding the others proves nothing."""
        self._keys = 0
        self.seq = 0
        """The last event that has been checked."""

    async def page(self, count: int) -> list[Fault]:
        events, faults = await self._readable(self.seq, count, by_bytes=True)
        self.seq += len(events) + len(faults) or count
        self._verifier.events += len(events)
        self._is_whole &= not faults
        if self._is_whole and session_of(self._name) is not None:
            faults += self._fold(events)
        return faults + await self._key_faults(events) + await self._blob_faults(events)

    def ending(self) -> list[Fault]:
        name, (_, head, last, stored, keys) = self._name, self._entry
        if last < head:
            return [Fault(name, last + 1, f"Events {last + 1} to {head}, its last, are missing.")]
        if last > head:
            return [Fault(name, head + 1, f"It ends at {head}, but has events up to {last}.")]
        if not self._is_whole:
            return []
        problems = []
        if keys > self._keys:
            problems.append(f"{keys - self._keys:,} of its keys belong to no event.")
        if session_of(name) is not None:
            problems += _differences(stored, self._state.summary())
        return [Fault(name, head, problem) for problem in problems]

    async def _readable(
        self, after: int, count: int, by_bytes: bool = False
    ) -> tuple[list[ev.Event], list[Fault]]:
        """A read fails as a whole, so it is halved until each bad event stands alone."""
        try:
            place = self._name, after, count, self._entry.incarnation
            return await self._log.read(*place, by_bytes=by_bytes), []
        except StoreError as error:
            if count == 1:
                return [], [Fault(self._name, after + 1, str(error))]
        half = count // 2
        first = await self._readable(after, half)
        second = await self._readable(after + half, count - half)
        return first[0] + second[0], first[1] + second[1]

    def _fold(self, events: list[ev.Event]) -> list[Fault]:
        for event in events:
            try:
                if (event.seq == 1) != isinstance(event, ev.SessionCreated):
                    raise StoreError("A session is created by its first event, and by no other.")
                self._state = apply(self._state, event)
                if event.seq == 1 and self._state.tenant != tenant_of_stream(self._name):
                    raise StoreError("It names another tenant than its stream does.")
            except Exception as error:
                self._is_whole = False
                problem = f"It cannot follow the events before it. {describe(error)}"
                return [Fault(self._name, event.seq, problem)]
        return []

    async def _key_faults(self, events: list[ev.Event]) -> list[Fault]:
        keys = {event.seq: key for event in events if (key := event.lookup_key())}
        found = await self._log.keyed(self._name, keys.values())
        self._keys += len(found)
        return [
            Fault(self._name, seq, f"Its key leads to event {found[key]}.")
            if key in found
            else Fault(self._name, seq, "Its key is missing, so a repeat would not be noticed.")
            for seq, key in keys.items()
            if found.get(key) != seq
        ]

    async def _blob_faults(self, events: list[ev.Event]) -> list[Fault]:
        named = [(event.seq, digest) for event in events for digest in blobs_named(event)]
        digests = {digest for _, digest in named}
        held = await self._log.held(self._name, digests)
        problems = {digest: await self._verifier.blob_fault(digest) for digest in digests}
        for digest in digests - held:
            loose = f"Blob {digest} is not kept for this stream, so an erasure may take it."
            problems[digest] = problems[digest] or loose
        return [Fault(self._name, seq, text) for seq, digest in named if (text := problems[digest])]


def _differences(stored: Summary | None, folded: Summary) -> list[str]:
    if stored is None:
        return ["It has no summary, so it is not listed as a session."]
    return [
        f"Its summary has the {field} {kept!r}, but its events give {right!r}."
        for field, kept, right in zip(Summary._fields, stored, folded, strict=True)
        if kept != right and not (field == "waits" and kept is None)
    ]
