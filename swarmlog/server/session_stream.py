"""All of a session's turns as one stream of server-sent events.

An event's id is a position in one turn, as in that turn's own stream. A new connection goes through
that turn from its start, sends what the reader lacks, and goes on to the later turns.
"""

from collections.abc import AsyncGenerator, Iterator

from swarmlog.chunks import MODES, Chunk, Chunker
from swarmlog.events import types as ev
from swarmlog.server.access import SessionAccess
from swarmlog.server.schemas import visible_reply
from swarmlog.server.streams import EventEncoder, StreamPosition


class SessionEncoder(EventEncoder):
    """A reply counts as a step here, since the stream goes on after it."""

    def take(self, chunk: Chunk) -> Iterator[str]:
        if (chunk.turn or 0) > self.position.turn:
            self.position = StreamPosition(chunk.turn or 0, self.position.seq, self.position.place)
            self._text = ""
        if not chunk.reply:
            yield from super().take(chunk)
        elif self._is_new_step(chunk):
            reply = visible_reply(chunk.reply, self._rights).model_dump(mode="json")
            yield from self._step_event({"type": "reply", "reply": reply})


async def events(
    access: SessionAccess, position: StreamPosition, after: int
) -> AsyncGenerator[str, None]:
    """`after` is the `seq` just before the start of the position's turn."""
    chunker, encoder = Chunker(after, [*MODES]), SessionEncoder(position, access.rights)
    hidden = {position.turn} if await access.hides(position.turn) else set()
    while True:
        update = await access.poll(chunker.cursor, None)
        for event in update.events:
            if type(event) is ev.TurnStarted and await access.hides(event.turn, event):
                hidden.add(event.turn)
        shown = (e for e in chunker.chunks(update) if e.turn not in hidden or e.type == "said")
        lines = [line for chunk in shown for line in encoder.take(chunk)]
        if chunker.cursor.seq >= position.seq:  # Before that, the reader is ahead of us.
            lines += encoder.text()
        if lines:
            yield "".join(lines)
