"""A turn as server-sent events.

The server remembers no reader. An event's id says all that its reader has: up to which step, and
the length and hash of its text. Every connection goes through the turn from its start and sends
the difference, so it can be to any server, and text that died with another can be taken back.
"""

import asyncio
import hashlib
import json
import logging
import re
from collections.abc import AsyncGenerator, Iterator
from typing import Any, NamedTuple

from prometheus_client import Gauge
from starlette.responses import Response, StreamingResponse

from swarmlog.actors.session.streaming import Accepted
from swarmlog.chunks import MODES, Chunk, Chunker
from swarmlog.events.errors import InvalidRequest, RuntimeClosed, SwarmlogError
from swarmlog.events.plain import well_formed
from swarmlog.projections.reply import Reply
from swarmlog.server.access import SessionAccess
from swarmlog.server.callers import Rights
from swarmlog.server.schemas import visible_reply, visible_step

logger = logging.getLogger("swarmlog")

MEDIA_TYPE = "text/event-stream"
KEEP_ALIVE_SECONDS = 15.0
# Neither ends in a blank line, at which a parser may forget the id from its last connection.
RETRY, KEEP_ALIVE = "retry: 1000\n", ": keep-alive\n"
_ID = re.compile(r"([0-9]{1,18})-" * 4 + r"([0-9a-f]{16})-(open|end|[0-9a-f]{16})")


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class StreamPosition(NamedTuple):
    """How much of a turn a reader has received. It is sent as the id of each event."""

    turn: int
    seq: int = 0
    place: int = 0
    """The index of the last step received, among the steps at that `seq`."""
    length: int = 0
    text: str = _hash("")
    reply: str = "open"
    """It is "end" after the last reply, or a hash of the waiting calls that the reader knows of."""

    @classmethod
    def read(cls, id: str) -> "StreamPosition":
        if not (found := _ID.fullmatch(id)):
            raise InvalidRequest("Last-Event-ID must be the id of an event, as it was sent.")
        turn, seq, place, length = map(int, found.groups()[:4])
        return cls(turn, seq, place, length, found[5], found[6])


class EventEncoder:
    """Turns all of a turn's chunks into the events that one reader lacks."""

    def __init__(self, position: StreamPosition, rights: Rights) -> None:
        self.position, self._rights = position, rights
        self.has_reply = False
        self._text = ""
        self._step = 0, 0

    def take(self, chunk: Chunk) -> Iterator[str]:
        if chunk.type == "text":
            self._text += chunk.text
        elif chunk.type == "discard":
            self._text = self._text.removesuffix(chunk.content or "")
        elif chunk.reply:
            yield from self._reply(chunk.reply)
        elif self._is_new_step(chunk) and (data := visible_step(chunk, self._rights)):
            yield from self._step_event(data)

    def _is_new_step(self, chunk: Chunk) -> bool:
        """Count a step, and say whether the reader lacks it."""
        self._step = chunk.seq, self._step[1] + 1 if chunk.seq == self._step[0] else 0
        return self._step > (self.position.seq, self.position.place)

    def _step_event(self, data: dict[str, Any]) -> Iterator[str]:
        yield from self.text()
        yield self._event(data, seq=self._step[0], place=self._step[1])

    def text(self) -> Iterator[str]:
        """The event, if any, that brings the reader's text up to date."""
        text, had = well_formed(self._text), self.position
        now = {"length": len(text), "text": _hash(text)}
        if now["text"] == had.text:
            return
        if _hash(text[: had.length]) == had.text:
            yield self._event({"type": "text", "text": text[had.length :]}, **now)
        else:
            yield self._event({"type": "discard", "text": text}, **now)

    def _reply(self, reply: Reply) -> Iterator[str]:
        calls = " ".join(each.call_id for each in reply.pending)
        told = _hash(calls) if reply.status == "waiting" else "end"
        yield from self.text()
        if told != self.position.reply:
            self.has_reply = True
            visible = visible_reply(reply, self._rights).model_dump(mode="json")
            yield self._event({"type": "reply", "reply": visible}, reply=told)

    def _event(self, data: dict[str, Any], /, **changes: Any) -> str:
        self.position = self.position._replace(**changes)
        # The id comes last, so that no parser has it without the data.
        line = json.dumps({**data, "turn": data.get("turn", self.position.turn)})
        return f"data: {line}\nid: {'-'.join(map(str, self.position))}\n\n"


def stream(
    access: SessionAccess, turn: Accepted, position: StreamPosition, gauge: Gauge
) -> Response:
    if position.reply == "end":
        return Response(status_code=204)  # This status stops an EventSource.
    return response(_events(access, turn, position), gauge)


def response(events: AsyncGenerator[str, None], gauge: Gauge, opening: str = RETRY) -> Response:
    body = _kept_alive(events, gauge, opening)
    return StreamingResponse(body, media_type=MEDIA_TYPE, headers={"X-Accel-Buffering": "no"})


async def _events(
    access: SessionAccess, turn: Accepted, position: StreamPosition
) -> AsyncGenerator[str, None]:
    chunker, encoder = Chunker(turn.after, [*MODES]), EventEncoder(position, access.rights)
    while not encoder.has_reply:
        update = await access.poll(chunker.cursor, turn)
        events = [event for chunk in chunker.chunks(update) for event in encoder.take(chunk)]
        if chunker.cursor.seq >= position.seq:  # Before that, the reader is ahead of us.
            events += encoder.text()
        if events:
            yield "".join(events)
        if update.at_rest and not encoder.has_reply:  # The reader knows of this wait already.
            await access.poll(chunker.cursor, None)


async def _kept_alive(
    events: AsyncGenerator[str, None], gauge: Gauge, opening: str
) -> AsyncGenerator[str, None]:
    """Add keep-alive comments. An error ends the stream, and the reader gets it on reconnecting."""
    with gauge.track_inprogress():
        yield opening
        while True:
            coming = asyncio.ensure_future(anext(events, None))
            try:
                while not (await asyncio.wait([coming], timeout=KEEP_ALIVE_SECONDS))[0]:
                    yield KEEP_ALIVE
            finally:
                coming.cancel()
            try:
                text = coming.result()
            except SwarmlogError as error:
                if not isinstance(error, RuntimeClosed):
                    logger.warning("A stream was cut short.", exc_info=error)
                return
            if text is None:
                return
            yield text
