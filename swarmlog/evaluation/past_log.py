"""The log as it was when a turn began. What is appended to it stays in memory."""

from collections import OrderedDict
from collections.abc import Collection, Sequence
from concurrent.futures import Future

from swarmlog.evaluation.recorded import RecordedTurn
from swarmlog.events import types as ev
from swarmlog.events.errors import StoreError
from swarmlog.events.log import ERASURES, Append, Conflict, Log, read_all, session_of
from swarmlog.events.scratch_log import ScratchLog
from swarmlog.events.tenants import split_tenant
from swarmlog.events.values import Digest

_MOST_CACHED = 64


class SourceStreams:
    """Reads the streams that turns share, such as a client's state, and keeps the latest few."""

    def __init__(self, log: Log, has_positions: bool) -> None:
        self.log, self._has_positions = log, has_positions
        self._events: OrderedDict[str, list[ev.Event]] = OrderedDict()
        self._positions: OrderedDict[str, dict[int, int]] = OrderedDict()

    async def events(self, stream: str) -> list[ev.Event]:
        if (events := self._events.pop(stream, None)) is None:
            events = await read_all(self.log, stream)
        self._events[stream] = events
        if len(self._events) > _MOST_CACHED:
            self._events.popitem(last=False)
        return events

    async def precedes(self, stream: str, event: ev.Event, own: str, moment: ev.Event) -> bool:
        """Finding a position may take a pass over the feed, so it only settles equal times."""
        if event.time != moment.time or not self._has_positions:
            return event.time < moment.time
        return await self._position(stream, event.seq) < await self._position(own, moment.seq)

    async def _position(self, stream: str, seq: int) -> int:
        if seq not in (found := self._positions.get(stream, {})):
            after = 0
            while (page := await self.log.scan(after, stream=stream)).items:
                found |= {item.event.seq: item.position for item in page.items}
                after = page.end
            self._positions[stream] = found
            if len(self._positions) > _MOST_CACHED:
                self._positions.popitem(last=False)
        return found[seq]


class PastLog(ScratchLog):
    """As much of a `Log` as the host of one evaluated turn uses. It never writes to its source."""

    shared, title = False, "of an evaluation"

    def __init__(self, source: SourceStreams, stream: str, turn: RecordedTurn, origin: int) -> None:
        super().__init__({}, {})
        self.lost: Future[StoreError] = Future()
        self._source, self._own, self._turn = source, stream, turn
        self._streams = {stream: list(turn.session[: turn.start.seq - 1]), ERASURES: []}
        self._origins = {stream: origin}
        self._blobs: dict[Digest, bytes] = {}
        self._calls: list[tuple[ev.Event, ev.Event]] = []

    @property
    def events(self) -> Sequence[ev.Event]:
        return self._streams[self._own]

    def start_with(self, stream: str, events: Sequence[ev.Event]) -> None:
        self._streams[stream] = _numbered(events, 0)

    async def replay_call(self, started: ev.Event, ended: ev.Event) -> None:
        """Let in what a recorded call has changed in other streams, such as its client's state."""
        self._calls.append((started, ended))
        for stream in [each for each in self._streams if _may_change(each)]:
            changes = await self._between(stream, started, ended)
            self._streams[stream] += _numbered(changes, len(self._streams[stream]))

    async def _between(self, stream: str, start: ev.Event | None, end: ev.Event) -> list[ev.Event]:
        source, own = self._source, self._own
        return [
            each
            for each in await source.events(stream)
            if not vars(each).get("loaded")
            and await source.precedes(stream, each, own, end)
            and not (start and await source.precedes(stream, each, own, start))
        ]

    async def _stream(self, stream: str) -> list[ev.Event]:
        if stream not in self._streams:
            events = await self._source.events(stream)
            if session_of(stream) is None:
                # What an adapter gave is stored when it is first read, and held before that too.
                events = [each for each in events if vars(each).get("loaded")]
                for start, end in [(None, self._turn.start), *self._calls]:
                    events += await self._between(stream, start, end)
            else:
                events = [each for each in events if each.time <= self._turn.start.time]
            self._streams.setdefault(stream, _numbered(events, 0))
        return self._streams[stream]

    async def append(self, *appends: Append) -> None:
        streams = [await self._stream(each.stream) for each in appends]
        for each, events in zip(appends, streams, strict=True):
            if each.events and each.expected != len(events):
                raise Conflict(each.stream)
        for each, events in zip(appends, streams, strict=True):
            if each.events and not events and each.incarnation is not None:
                self._origins[each.stream] = each.incarnation
            events += each.events
            self._blobs.update(each.blobs)

    async def find(self, stream: str, key: str) -> ev.Event | None:
        return next((e for e in await self._stream(stream) if e.lookup_key() == key), None)

    async def incarnations(self, streams: Collection[str]) -> dict[str, int]:
        return {each: self._origins.get(each, 1) for each in await self.heads(streams)}

    async def blob(self, digest: Digest) -> bytes:
        return self._blobs.get(digest) or await self._source.log.blob(digest)

    async def hold(self, owner: str) -> "PastLog":
        return self

    def release(self) -> None:
        """No other process can see this log, so it needs no locks."""


def _may_change(stream: str) -> bool:
    return split_tenant(stream)[1].startswith(("client/", "state/", "storage/", "global-"))


def _numbered(events: Sequence[ev.Event], after: int) -> list[ev.Event]:
    return [
        each if each.seq == seq else each.stamped(seq, each.time, each.turn, each.commit)
        for seq, each in enumerate(events, after + 1)
    ]
