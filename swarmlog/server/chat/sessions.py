"""What both protocols do with a session that their caller may reach."""

import hmac
import json
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Sequence
from contextlib import aclosing, asynccontextmanager
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request

from swarmlog.actors.requests import Answer, Transcript
from swarmlog.actors.session.host import SessionHost
from swarmlog.actors.session.streaming import Accepted
from swarmlog.chunks import MODES, Chunk, Chunker
from swarmlog.events import types as ev
from swarmlog.events.codec import Blob
from swarmlog.events.errors import InvalidRequest
from swarmlog.events.log import read_backwards
from swarmlog.projections.history import unread_messages
from swarmlog.projections.loading import load_branch
from swarmlog.projections.state import SessionState
from swarmlog.sending import FromChatUi, as_edit, private_of
from swarmlog.server.access import SessionAccess
from swarmlog.server.chat.comparison import HistoryComparison, Said
from swarmlog.server.chat.messages import UiMessage


def fingerprint(request: Request, value: Any) -> str:
    """Stands for a request in the store.

    The caller's credential keys it, or a reader could guess what `transform_input` took out.
    """
    secret = request.headers.get("authorization") or request.headers.get("cookie", "")
    text = json.dumps(value, sort_keys=True)
    return hmac.new(secret.encode(), text.encode(), "sha256").hexdigest()


class ChatSession:
    def __init__(self, access: SessionAccess) -> None:
        self.access, self.id, self.rights = access, access.session.id, access.rights
        self._store, self.stream = access._runtime._store, access._stream

    async def state(self) -> SessionState:
        return await self.access._state()

    async def sent(self, key: str) -> Accepted | None:
        """The message that was stored under this key."""
        with self._store() as log:
            found = await log.find(self.stream, ev.send_key(key))
        if found and await self.access.hides(found.turn):
            raise InvalidRequest("That key has been used for something else. Choose another.")
        return Accepted.of(found) if found else None

    async def sent_under(self, prefix: str) -> list[ev.Event]:
        """The events that stored the messages whose keys start so, in order."""
        with self._store() as log:
            return [each for _, each in await log.find_all(ev.send_key(prefix), self.stream)]

    @asynccontextmanager
    async def comparison(self) -> AsyncIterator[HistoryComparison]:
        async with aclosing(self._said_backwards()) as said:
            yield HistoryComparison(said, self._redacted)

    async def send(
        self,
        message: UiMessage,
        key: str,
        *,
        replaces: int | None = None,
        earlier: Sequence[UiMessage] = (),
        imported_as: str = "",
        tools: Blob | None = None,
        is_followed: bool = True,
        **keywords: Any,
    ) -> Accepted:
        """Store a message. If the session is new, the earlier ones are imported before it."""
        most = self.access._runtime.swarm.in_force.settings.max_imported_messages
        if sum(1 + len(each.uploads) for each in earlier) > most:
            raise InvalidRequest(
                f"A new session can import {most:,} earlier messages and files "
                "(max_imported_messages). Send only the latest ones."
            )
        said = [each.as_earlier() for each in earlier]
        keywords |= {"key": key, "files": [*message.uploads] or None}
        keywords["_from_ui"] = FromChatUi(
            Transcript("", said, imported_as) if said else None, tools
        )
        if replaces:
            keywords = as_edit(replaces, keywords)
        return await self.access.accept(message.checked().text, is_followed, **keywords)

    async def answer(self, given: Answer) -> None:
        """Store an answer that the caller may give. It does not wait for what follows."""
        session, private = self.access.session, private_of(self.access.own_deps)
        await session._call(SessionHost.accept_answer, session._address, given, private)

    async def has_waited(self, call_id: str, state: SessionState) -> bool:
        """Whether the call holds its turn up, or has done so."""
        if call := state.turn.call(call_id):
            return call.waiting is not None
        with self._store() as log:
            ended = await log.find(self.stream, ev.answer_key(call_id))
        return isinstance(ended, ev.ToolResult) and not ended.background

    async def last_wait(self, calls: Collection[str], state: SessionState) -> ev.Event | None:
        """The event at which a turn stopped for the latest of these calls."""
        waited = {each for each in calls if await self.has_waited(each, state)}
        if not waited:
            return None
        stop, types = None, ("call-waiting", "turn-waiting")
        with self._store() as log:
            async with aclosing(read_backwards(log, self.stream, state.seq, types)) as events:
                async for event in events:
                    if type(event) is ev.TurnWaiting:
                        stop = event
                    elif vars(event)["call_id"] in waited:
                        return stop if stop and stop.turn == event.turn else event
        return None

    async def last_stop(self) -> ev.Event | None:
        """The event at which a turn last ended, or began to wait."""
        end, types = (await self.state()).seq, ("turn-ended", "turn-waiting")
        with self._store() as log:
            async with aclosing(read_backwards(log, self.stream, end, types)) as events:
                return await anext(events, None)

    async def turns(self, first: int, last: int) -> AsyncIterator[Accepted]:
        """Those of these turns that the caller may see."""
        for number in range(first, last + 1):
            try:
                yield await self.access.turn(number)
            except HTTPException:
                continue

    async def chunks(self, turn: Accepted) -> AsyncGenerator[Chunk, None]:
        """All of a turn's chunks, as an operator may see them. The last has the reply."""
        chunker = Chunker(turn.after, [*MODES])
        while True:
            update = await self.access.poll(chunker.cursor, turn)
            for chunk in chunker.chunks(update):
                yield chunk
            if update.at_rest:
                return

    async def _said_backwards(self) -> AsyncGenerator[Said, None]:
        state, types = await self.state(), ("message", "reply-interrupted")
        for unread in reversed(unread_messages(state)):
            if not unread.notice:  # With no turn, it is not edited: that would cancel a wait.
                yield unread.model_copy(update={"turn": 0})
        with self._store() as log:
            is_kept = await load_branch(log, self.stream)
            async for event in read_backwards(log, self.stream, state.seq, types):
                is_system = isinstance(event, ev.Message) and event.role == "system"
                if isinstance(event, Said) and is_kept(event) and not is_system:
                    yield event

    async def _redacted(self, text: str) -> str:
        session = self.access.session
        try:
            return await session._call(
                SessionHost.redacted, session._address, text, self.rights.deps
            )
        except InvalidRequest:  # The hook refuses it, and so it is in no log.
            return text
