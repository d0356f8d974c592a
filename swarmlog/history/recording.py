"""A session with its children and its blobs, held in memory."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, cast

from swarmlog.events import types as ev
from swarmlog.events.codec import unpack
from swarmlog.events.errors import StoreError
from swarmlog.events.log import CHILD, PAGE, Append, Log, read_all, session_stream
from swarmlog.events.references import blobs_named
from swarmlog.events.values import Digest


class Recording(NamedTuple):
    sessions: dict[str, list[ev.Event]]
    """The session itself, and then its descendants."""
    blobs: dict[Digest, bytes]

    @property
    def session(self) -> str:
        return next(iter(self.sessions))

    def value(self, digest: Digest) -> Any:
        return unpack(self.blobs[digest])

    def as_log(self) -> Log:
        return cast(Log, ScratchLog(self.sessions, self.blobs))


def children_of(events: Iterable[ev.Event]) -> dict[str, int]:
    """The sessions that its calls may have made, each with the `seq` at which it would begin."""
    return {CHILD + each.call_id: each.seq for each in events if type(each) is ev.ToolStarted}


async def recording_of(log: Log, session: str) -> Recording:
    recording, due = Recording({}, {}), [session]
    for name in due:
        stream = session_stream(name)
        events = recording.sessions[name] = await read_all(log, stream)
        for event in events:
            for digest in blobs_named(event):
                try:
                    recording.blobs[digest] = recording.blobs.get(digest) or await log.blob(digest)
                except StoreError as error:
                    raise StoreError(f"Event {event.seq} of {stream!r}: {error}") from error
        children = {session_stream(each): each for each in children_of(events)}
        found = await log.heads(children)
        due += [child for stream, child in children.items() if stream in found and child not in due]
    return recording


class ScratchLog:
    """As much of a `Log` as a reader or a lone `Driver` uses. It keeps only sessions' events."""

    def __init__(
        self, sessions: Mapping[str, Sequence[ev.Event]], blobs: Mapping[Digest, bytes]
    ) -> None:
        self._streams = {session_stream(name): [*events] for name, events in sessions.items()}
        self._blobs = blobs

    def alias(self, name: str, session: str) -> None:
        self._streams[session_stream(name)] = self._streams[session_stream(session)]

    async def append(self, own: Append, *others: Append) -> None:
        self._streams[own.stream] += own.events

    async def read(
        self,
        stream: str,
        after: int = 0,
        limit: int = PAGE,
        incarnation: int | None = None,
        last_commit: int = 0,
    ) -> list[ev.Event]:
        return self._streams.get(stream, [])[after : after + limit]

    async def heads(self, streams: Collection[str]) -> dict[str, int]:
        return {each: len(self._streams[each]) for each in streams if self._streams.get(each)}

    async def incarnations(self, streams: Collection[str]) -> dict[str, int]:
        return dict.fromkeys(await self.heads(streams), 1)

    async def blob(self, digest: Digest) -> bytes:
        if digest not in self._blobs:
            raise StoreError(f"Blob {digest} is not in the recording.")
        return self._blobs[digest]

    async def snapshot(self, stream: str) -> None:
        return None

    async def tokens(self, swarm: str, client: str) -> int:
        return 0

    async def is_alive(self, owner: str) -> bool:
        return True
