"""A log in memory, for code that reads recorded sessions or runs their turns again."""

from collections.abc import Collection, Mapping, Sequence

from swarmlog.events import types as ev
from swarmlog.events.errors import StoreError
from swarmlog.events.log import PAGE, Append, Page, session_stream
from swarmlog.events.values import Digest


class ScratchLog:
    """As much of a `Log` as a reader or a lone `Driver` uses. It keeps only sessions' events."""

    def __init__(
        self, sessions: Mapping[str, Sequence[ev.Event]], blobs: Mapping[Digest, bytes]
    ) -> None:
        self._streams = {session_stream(name): [*events] for name, events in sessions.items()}
        self._blobs = blobs

    def alias(self, name: str, session: str) -> None:
        self._streams[session_stream(name)] = self._streams[session_stream(session)]

    async def _stream(self, stream: str) -> list[ev.Event]:
        return self._streams.get(stream, [])

    async def append(self, own: Append, *others: Append) -> None:
        self._streams[own.stream] += own.events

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
        return Page.of(await self._stream(stream), after, limit)

    async def find_all(self, prefix: str, stream: str) -> list[tuple[str, ev.Event]]:
        events = await self._stream(stream)
        return [(stream, each) for each in events if (each.lookup_key() or "").startswith(prefix)]

    async def heads(self, streams: Collection[str]) -> dict[str, int]:
        return {each: head for each in streams if (head := len(await self._stream(each)))}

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

    async def tenant_tokens(self, swarm: str, tenant: str) -> tuple[int, int]:
        return 0, 0

    async def is_alive(self, owner: str) -> bool:
        """No owner counts as dead, so nothing that one had begun is taken over."""
        return True
