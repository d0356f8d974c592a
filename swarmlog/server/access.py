"""What one caller may do with one session. Each route to a session starts at `SessionAccess.to`."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, Self

from starlette.exceptions import HTTPException

from swarmlog.actors.aggregate import ban_stream
from swarmlog.actors.session.host import SessionHost
from swarmlog.actors.session.streaming import Accepted, Cursor, Update
from swarmlog.actors.turn.bans import bans_in_force
from swarmlog.definitions.context import TurnContext
from swarmlog.events import types as ev
from swarmlog.events.codec import unpack
from swarmlog.events.errors import InvalidRequest
from swarmlog.events.log import SessionInfo, read_backwards, read_pages, session_stream
from swarmlog.events.tenants import qualified, sought
from swarmlog.events.types.turns import Door
from swarmlog.events.values import Attachment
from swarmlog.namespace import Namespace
from swarmlog.projections.history import unread_messages
from swarmlog.projections.loading import load_branch, load_state
from swarmlog.projections.reply import Reply, reply_of
from swarmlog.projections.state import SessionState
from swarmlog.runtime import Runtime
from swarmlog.server import schemas
from swarmlog.server.callers import Rights
from swarmlog.session import Session
from swarmlog.tools.hook_calls import HookCaller

TurnOpening = ev.TurnStarted | ev.MessageQueued

_INTERNAL_ID = re.compile(r"(child|run)-[0-9a-f]{24}")
COMPLETION = "completion-"
_DERIVED_ID = re.compile(COMPLETION + "[0-9a-f]{24}")
"""Such an id follows from a request. No caller can take one, or learn whether another has."""
_NO_SESSION = "There is no such session."
_NEEDS_OPERATOR = "Only an operator may decide that."


def namespace_of(runtime: Runtime, rights: Rights) -> Namespace:
    """What an operator's lists and feed cover."""
    return runtime if rights.tenant is None else runtime.tenant(rights.tenant)


def listed_client(rights: Rights, client: str | None) -> str | None:
    """Only an operator's list may cover the clients of that id in all tenants."""
    return (sought if rights.operator else qualified)(client, rights.tenant)


async def visible_sessions(
    runtime: Runtime, rights: Rights, client: str | None, status: str | None, limit: int | None
) -> list[SessionInfo]:
    """The client's sessions that `SessionAccess.to` lets this caller reach."""
    if rights.operator:
        namespace = namespace_of(runtime, rights)
        return await namespace.sessions(client=client, status=status, limit=limit)
    client = listed_client(rights, client)
    with runtime._store() as log:
        own = await log.sessions(swarm=runtime.swarm.name, client=client, status=status)
        forks = {each.id for each in await log.sessions(client=client, fork=True)}
    return [each for each in own if each.id not in forks and not _is_internal(each.id)][:limit]


def _is_internal(session: str) -> bool:
    """Whether the runtime makes such ids, for an agent as a tool and for `run`."""
    return _INTERNAL_ID.fullmatch(session) is not None


class SessionAccess:
    is_new = False
    """Whether the session did not exist when access was checked."""

    def __init__(self, runtime: Runtime, rights: Rights, id: str, client: str | None) -> None:
        id = qualified(id, rights.tenant)
        self._runtime, self._stream, self.rights = runtime, session_stream(id), rights
        self._client = client
        door: Door = "code" if rights.operator else "client"
        # The session's actor checks the client once more.
        self.session = Session(runtime._ref, id, client, door=door)

    @classmethod
    async def to(
        cls,
        runtime: Runtime,
        rights: Rights,
        id: str,
        client: str | None = None,
        new: bool = False,
        is_derived: bool = False,
    ) -> Self:
        """Check access. To a client, a fork or another's session looks as if it did not exist."""
        if new and _is_internal(id):
            raise InvalidRequest("Ids of that form are the runtime's own. Choose another.")
        access = cls(runtime, rights, id, client or rights.client)
        with runtime._store() as log:
            first = await log.read(access._stream, 0, 1)
            if first and not rights.operator and await log.is_fork(access._stream):
                raise HTTPException(404, _NO_SESSION)
        if new and not first and (is_derived or not _DERIVED_ID.fullmatch(id)):
            access.is_new = True
            return access
        if first and isinstance(created := first[0], ev.SessionCreated):
            is_own = created.client == rights.client and not rights.is_visiting
            is_own = is_own and not (created.parent or _is_internal(id))
            if created.swarm == runtime.swarm.name and (is_own or rights.operator):
                # An operator who sends to another's session is not taken to have named its client.
                implied = None if new and not is_own else created.client
                return cls(runtime, rights, id, client or implied)
        raise HTTPException(404, _NO_SESSION)

    def check_operator(self, action: str) -> None:
        """It follows the check of access, so that another client's session is simply not there."""
        if not self.rights.operator:
            raise HTTPException(403, f"Only an operator may {action}.")

    @property
    def own_deps(self) -> Any:
        """The caller's `deps`, unless an operator would lend them to another client's turn."""
        is_own = self._client == self.rights.client and not self.rights.is_visiting
        return self.rights.deps if is_own else None

    async def accept(self, text: str, followed: bool, **keywords: Any) -> Accepted:
        try:
            return await self.session._accept(text, followed, self._keywords(text, keywords))
        except InvalidRequest:
            await self._check_again()
            raise

    async def send(self, text: str, **keywords: Any) -> Reply:
        try:
            reply = await self.session.send(text, **self._keywords(text, keywords))
        except InvalidRequest:
            await self._check_again()
            raise
        return schemas.visible_reply(reply, self.rights)

    async def poll(self, cursor: Cursor, only: Accepted | None) -> Update:
        update = await self.session._call(SessionHost.poll, self.session._address, cursor, only)
        replies = {seq: self.session._typed(each) for seq, each in update.replies.items()}
        return update._replace(replies=replies)

    async def turn(self, number: int) -> Accepted:
        opening = await self._opening(number)
        if opening is None:  # A message in the inbox may be about to start it.
            if first := next((e for e in (await self._state()).inbox if e.turn == number), None):
                return Accepted.of(first)
            opening = await self._opening(number)
        if opening is None or self._is_hidden(opening):
            raise HTTPException(404, f"The session has no turn {number}.")
        return Accepted(number, opening.seq - 1)

    async def before(self, turn: int) -> int:
        """The `seq` of the event that precedes a turn's start, or 0 for turn 0."""
        async with aclosing(self._backwards()) as events:
            while turn and (event := await anext(events, None)):
                if type(event) is ev.TurnStarted and event.turn == turn:
                    return event.seq - 1
        if turn:
            raise InvalidRequest(f"That Last-Event-ID is from turn {turn}, which has not begun.")
        return 0

    async def hides(self, turn: int, started: ev.TurnStarted | None = None) -> bool:
        """Whether this caller may see nothing of the turn."""
        if self.rights.operator or not turn:
            return False
        return self._is_hidden(started if started and started.ask else await self._opening(turn))

    async def is_running(self, turn: int) -> bool:
        state = await self._state()
        return turn >= state.turn.number and not reply_of(self.session.id, state, turn)

    async def reply_to(self, turn: Accepted) -> Reply:
        cursor = Cursor(turn.after)
        while not (update := await self.poll(cursor, turn)).replies:
            cursor = update.cursor
        return schemas.visible_reply(update.replies.popitem()[1], self.rights)

    async def visible(self, reply: Reply) -> Reply:
        """What this caller may see of the reply to a turn that somebody else may have started."""
        if not self.rights.operator and self._is_hidden(await self._opening(reply.turn)):
            reply = reply.model_copy(update={"text": "", "files": [], "output": None})
        return schemas.visible_reply(reply, self.rights)

    async def check_call(self, call_id: str, is_approval: bool = False) -> None:
        """Refuse unless this caller may answer the call, or the call has been answered already."""
        call = (await self._state()).around(call_id).turn.call(call_id)
        waiting = call.waiting if call else None
        with self._runtime._store() as log:
            if not waiting and not await log.find(self._stream, ev.answer_key(call_id)):
                raise HTTPException(404, "The session has no such call that waits.")
        is_open_to_client = not waiting or (waiting.kind == "external" and waiting.for_client)
        if not self.rights.operator and (is_approval or not is_open_to_client):
            raise HTTPException(403, _NEEDS_OPERATOR)

    async def check_retry(self) -> None:
        """Refuse a client's retry of a direct tool call, and any retry while it is banned."""
        if self.rights.operator:
            return
        state = await self._state()
        with self._runtime._store() as log:
            bans = await ban_stream(log, state.swarm, state.client).refresh()
        swarm, who = self._runtime.swarm, (self.session.id, state.client, state.answering)
        context = TurnContext(*who, self.own_deps, swarm=swarm.name, turn=state.turn.number)
        caller = HookCaller(context, swarm.in_force.settings.tool_timeout)
        if state.turn.ask.errand or await bans_in_force(swarm, caller, bans):
            raise HTTPException(403, "Only an operator may retry that turn.")

    async def messages(self, after: int) -> AsyncGenerator[schemas.MessageSchema, None]:
        """The messages after an event. A file that a tool made comes with its turn's next one."""
        made: list[Attachment] = []
        with self._runtime._store() as log:
            is_kept = await load_branch(log, self._stream)
            async for page in read_pages(log, self._stream, after):
                for event in filter(is_kept, page):
                    if isinstance(event, ev.FileCreated):
                        made.append(event.file)
                    elif isinstance(event, ev.TurnEnded):
                        made = []
                    elif isinstance(event, ev.Message):
                        if event.role != "system" or self.rights.operator:
                            yield _message(event, made, self.rights)
                        made = []

    async def with_queued(self, after: int) -> AsyncGenerator[schemas.MessageSchema, None]:
        """The messages after an event, and among them those that wait for their turn."""
        state = await self._state()
        queued = [
            _message(each, [], self.rights).model_copy(update={"queued": True})
            for each in unread_messages(state)
            if each.seq > after and (self.rights.operator or not each.notice)
        ]
        async with aclosing(self.messages(after)) as messages:
            async for message in messages:
                if message.seq > state.seq:
                    break
                while queued and queued[0].seq < message.seq:
                    yield queued.pop(0)
                yield message
        for each in queued:
            yield each

    async def file(self, digest: str) -> tuple[Attachment, bytes]:
        """A file of this session. Sessions share blobs, so a digest alone gives no right."""
        async with aclosing(self._backwards()) as events:
            async for event in events:
                file = next((each for each in _files_of(event) if each.data == digest), None)
                if file and not self._is_hidden(await self._opening(event.turn)):
                    with self._runtime._store() as log:
                        return file, bytes(unpack(await log.blob(digest)))
        raise HTTPException(404, "The session has no such file.")

    def _keywords(self, text: str, given: dict[str, Any]) -> dict[str, Any]:
        keywords = {**given, "deps": self.rights.deps, "surface": "web"}
        # The setting is sent only if it matters, since turns without settings share one setup.
        if not self.rights.markers and text.lstrip().startswith("["):
            keywords["settings"] = {"debug_markers": False}
        return keywords

    async def _check_again(self) -> None:
        """Check access again, since another client may have taken the id in the meantime."""
        await self.to(self._runtime, self.rights, self.session.id, new=True, is_derived=True)

    async def _state(self) -> SessionState:
        with self._runtime._store() as log:
            return await load_state(log, self._stream)

    def _is_hidden(self, opening: TurnOpening | None) -> bool:
        """Whether the turn is a direct tool call, whose result a client may not see."""
        return bool(opening and opening.ask and opening.ask.errand) and not self.rights.operator

    async def _opening(self, turn: int) -> TurnOpening | None:
        async with aclosing(self._backwards()) as events:
            async for event in events:
                if isinstance(event, TurnOpening) and event.ask and event.turn <= turn:
                    return event if event.turn == turn else None
        return None

    async def _backwards(self) -> AsyncGenerator[ev.Event, None]:
        """The events, newest first, so that finding a recent one is quick in any session."""
        with self._runtime._store() as log:
            end = (await log.heads([self._stream])).get(self._stream, 0)
            async for event in read_backwards(log, self._stream, end):
                yield event


def _message(said: ev.Message, made: list[Attachment], rights: Rights) -> schemas.MessageSchema:
    fields = {
        name: getattr(said, name) for name in schemas.MessageSchema.model_fields if name != "queued"
    }
    fields["files"] = [schemas.file_of(each) for each in (*said.files, *made)]
    fields["metadata"] = said.metadata if rights.operator else None  # The app may have set it.
    return schemas.MessageSchema.model_construct(**fields)


def _files_of(event: ev.Event) -> tuple[Attachment, ...]:
    if isinstance(event, ev.FileCreated):
        return (event.file,)
    return event.files if isinstance(event, ev.Message) else ()
