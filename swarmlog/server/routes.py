"""The routes. Their docstrings are the text of the OpenAPI document."""

import re
from contextlib import aclosing
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import quote, unquote, urlencode

from fastapi import APIRouter, Depends, Header, Path, Query, Request, Response
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from swarmlog.definitions.settings import SizeSetting
from swarmlog.events.errors import InvalidRequest, RuntimeClosed
from swarmlog.events.feed import TypeFilter
from swarmlog.events.plain import well_formed
from swarmlog.events.sizes import Bounds
from swarmlog.events.values import WaitKind
from swarmlog.pending import PendingQuery, pending_page
from swarmlog.projections.reply import Reply
from swarmlog.runtime import Runtime
from swarmlog.server import feed, metrics, parsing, schemas, session_stream, streams
from swarmlog.server.access import SessionAccess, listed_client, namespace_of, visible_sessions
from swarmlog.server.callers import Authenticator, Rights
from swarmlog.server.streams import StreamPosition

router = APIRouter(responses={"default": {"model": schemas.Failure, "description": "An error"}})

_LARGEST = 2**53
_PAGE_CHARS = 2**22
_BYTES = "application/octet-stream"
_EVENT = {
    "type": "object",
    "properties": {
        "id": {"type": "string"},
        "data": {"type": "string", "contentMediaType": parsing.JSON},
    },
}
EVENTS = {"content": {streams.MEDIA_TYPE: {"schema": _EVENT}}}
_NOT_YET = {"model": schemas.AcceptedSchema, "description": "The message is stored"}
_OVER = {"description": "Last-Event-ID is that of the turn's last event"}
SENT: dict[int | str, dict[str, Any]] = {200: EVENTS, 202: _NOT_YET, 204: _OVER}


class ServerContext(NamedTuple):
    runtime: Runtime
    authenticator: Authenticator
    metrics: metrics.Metrics
    max_body_bytes: int

    def widest_limit(self, setting: SizeSetting) -> Bounds:
        """The widest limit of any agent. The session holds a message to its own agent's."""
        swarm = self.runtime.swarm
        layers = [swarm.settings, *(each.settings for each in swarm.everyone.values())]
        return max(swarm.settings.under(each).bounds(setting) for each in layers)

    def json_limit(self, setting: SizeSetting) -> parsing.BodyLimit:
        """The largest JSON body whose text could be within that limit."""
        return parsing.BodyLimit.of_json(self.widest_limit(setting), self.max_body_bytes)

    @property
    def history_limit(self) -> parsing.BodyLimit:
        """For a body with a whole conversation, and with the files in it."""
        return parsing.BodyLimit(self.max_body_bytes, self.widest_limit("max_message_bytes"))


async def _context(request: Request) -> ServerContext:
    context: ServerContext = request.app.state.context
    return context


Context = Annotated[ServerContext, Depends(_context)]


async def _refuse_unread(request: Request) -> None:
    """Refuse parameters and bodies on the routes that need no authentication."""
    parsing.check_query(request)
    await parsing.read_nothing(request)


async def _rights(
    request: Request,
    context: Context,
    _: Annotated[object, Depends(HTTPBearer(auto_error=False))],
    tenant: Annotated[str | None, Query(description="For operators of no tenant.")] = None,
) -> Rights:
    if request.scope["query_string"]:
        request._query_params = parsing.WatchedQuery(request)
    rights = await context.authenticator.admit(request)
    request.state.is_operator = rights.operator
    is_the_hooks = tenant is not None and parsing.was_read(request, "tenant")
    parsing.check_query(request)
    rights = rights.within(None if is_the_hooks else tenant)
    chosen = context.runtime.swarm.settings.given()  # The default applies only to the terminal.
    return rights._replace(markers=bool(chosen.get("debug_markers")))


async def _id(
    session: Annotated[
        str, Path(description="Any text of 1 to 1,024 characters, percent-encoded.")
    ],
) -> str:
    try:
        return unquote(session, errors="strict")
    except UnicodeDecodeError:
        raise InvalidRequest("A session id must be percent-encoded UTF-8.") from None


CallerRights = Annotated[Rights, Depends(_rights)]
Id = Annotated[str, Depends(_id)]


async def _access(context: Context, rights: CallerRights, id: Id) -> SessionAccess:
    return await SessionAccess.to(context.runtime, rights, id)


async def _access_without_body(
    request: Request, access: Annotated[SessionAccess, Depends(_access)]
) -> SessionAccess:
    await parsing.read_nothing(request)
    return access


async def _rights_without_body(request: Request, rights: CallerRights) -> Rights:
    await parsing.read_nothing(request)
    return rights


async def _client(
    rights: CallerRights,
    client: Annotated[str | None, Query(min_length=1, description="For operators.")] = None,
) -> str | None:
    if not rights.operator and client not in (None, rights.client):
        raise HTTPException(403, "Only an operator may name another client.")
    return client if rights.operator else rights.client


Access = Annotated[SessionAccess, Depends(_access_without_body)]
AccessWithBody = Annotated[SessionAccess, Depends(_access)]
"""For a route that reads the body itself, once it knows that the caller may answer the call."""
RightsWithoutBody = Annotated[Rights, Depends(_rights_without_body)]
Client = Annotated[str | None, Depends(_client)]
Turn = Annotated[int, Path(ge=1, le=_LARGEST)]
Limit = Annotated[int, Query(ge=1, le=1000)]
Wait = Annotated[bool, Query(description="Whether to wait for the reply.")]
Key = Annotated[str | None, Header(alias="Idempotency-Key")]
LastEventId = Annotated[str | None, Header(alias="Last-Event-ID")]
Status = Literal["running", "waiting", "done", "cancelled", "refused", "failed"]


def _json(value: BaseModel, status: int = 200) -> Response:
    return JSONResponse(well_formed(value.model_dump()), status)


def json_response(value: BaseModel) -> Response:
    return JSONResponse(value.model_dump(mode="json"))


@router.post(
    "/sessions/{session}/messages",
    response_model=Reply,
    responses=SENT,
    openapi_extra=parsing.request_body(schemas.NewMessage),
)
async def send(
    request: Request,
    context: Context,
    rights: CallerRights,
    id: Id,
    client: Client,
    wait: Wait = True,
    key: Key = None,
    last_event_id: LastEventId = None,
) -> Response:
    """Run a turn. With `Accept: text/event-stream`, the answer is the turn's stream."""
    position = resumed_at(last_event_id, key)
    access = await SessionAccess.to(context.runtime, rights, id, client, new=True)
    limits = context.widest_limit("max_message_bytes"), context.max_body_bytes
    message, files = await parsing.read_message(request, *limits)
    keywords: dict[str, Any] = {"key": key, "on_busy": message.on_busy, "files": files or None}
    keywords["debounce"] = message.debounce
    keywords["metadata"] = message.metadata
    return await run_turn(request, context, access, message.text, keywords, wait, position)


def resumed_at(last_event_id: str | None, key: str | None) -> StreamPosition | None:
    position = StreamPosition.read(last_event_id) if last_event_id else None
    if position and key is None:
        raise InvalidRequest("Without its Idempotency-Key, the message would be sent again.")
    return position


async def run_turn(
    request: Request,
    context: ServerContext,
    access: SessionAccess,
    text: str,
    keywords: dict[str, Any],
    wait: bool,
    position: StreamPosition | None,
) -> Response:
    """Send a message, and answer with its reply, its stream or only its acceptance."""
    id = access.session.id
    is_streamed = wait and streams.MEDIA_TYPE in request.headers.get("accept", "").lower()
    if wait and not is_streamed:
        return json_response(await access.send(text, **keywords))
    accepted = await access.accept(text, is_streamed, **keywords)
    turn = accepted.turn
    if is_streamed:
        position = position if position and position.turn == turn else StreamPosition(turn)
        response = streams.stream(access, accepted, position, context.metrics.streams)
    else:
        response = _json(schemas.AcceptedSchema(session=id, turn=turn), 202)
    root = quote(request.scope.get("root_path", ""))
    rights = access.rights
    query = f"?{urlencode({'tenant': rights.tenant})}" if rights.is_visiting else ""
    response.headers["Location"] = f"{root}/sessions/{quote(id, safe='')}/turns/{turn}{query}"
    return response


@router.get("/sessions/{session}/messages", response_model=schemas.Messages)
async def history(
    access: Access,
    after: Annotated[int, Query(ge=0, le=_LARGEST)] = 0,
    limit: Limit = 1000,
    queued: Annotated[bool, Query(description="Also those that wait for their turn.")] = False,
) -> Response:
    """The conversation, oldest first. While there is `more`, ask `after` the last `seq`."""
    page: list[schemas.MessageSchema] = []
    chars = 0
    async with aclosing(
        access.with_queued(after) if queued else access.messages(after)
    ) as messages:
        async for message in messages:
            if len(page) == limit or chars > _PAGE_CHARS:
                return _json(schemas.Messages(messages=page, more=True))
            page.append(message)
            chars += len(message.text)
    return _json(schemas.Messages(messages=page, more=False))


@router.get("/sessions/{session}/turns/{turn}", response_model=Reply, responses={202: _NOT_YET})
async def reply(access: Access, turn: Turn, wait: Wait = True) -> Response:
    """A turn's reply, once it has ended or waits."""
    accepted = await access.turn(turn)
    if not wait and await access.is_running(turn):
        return _json(schemas.AcceptedSchema(session=access.session.id, turn=turn), 202)
    return json_response(await access.reply_to(accepted))


@router.get(
    "/sessions/{session}/turns/{turn}/stream",
    response_class=Response,
    responses={200: EVENTS, 204: _OVER},
)
async def stream(
    request: Request,
    context: Context,
    rights: CallerRights,
    id: Id,
    turn: Turn,
    last_event_id: LastEventId = None,
) -> Response:
    """A turn as server-sent events, from its start or after `Last-Event-ID`."""
    position = StreamPosition.read(last_event_id) if last_event_id else StreamPosition(turn)
    if position.turn != turn:
        raise InvalidRequest(f"That Last-Event-ID is from turn {position.turn}, not {turn}.")
    try:
        access = await SessionAccess.to(context.runtime, rights, id)
        await parsing.read_nothing(request)
        return streams.stream(access, await access.turn(turn), position, context.metrics.streams)
    except RuntimeClosed:  # At an error status, an EventSource would give up for good.
        return Response(streams.RETRY, media_type=streams.MEDIA_TYPE)


@router.get("/sessions/{session}/stream", response_class=Response, responses={200: EVENTS})
async def stream_session(
    request: Request,
    context: Context,
    rights: CallerRights,
    id: Id,
    last_event_id: LastEventId = None,
) -> Response:
    """All of a session's turns, and what operators say, from its start or after `Last-Event-ID`."""
    position = StreamPosition.read(last_event_id) if last_event_id else StreamPosition(0)
    try:
        access = await SessionAccess.to(context.runtime, rights, id)
        await parsing.read_nothing(request)
        events = session_stream.events(access, position, await access.before(position.turn))
        return streams.response(events, context.metrics.streams)
    except RuntimeClosed:
        return Response(streams.RETRY, media_type=streams.MEDIA_TYPE)


@router.post("/sessions/{session}/cancel", response_model=Reply)
async def cancel(access: Access) -> Response:
    """Stop the current turn."""
    return json_response(await access.visible(await access.session.cancel()))


@router.post("/sessions/{session}/retry", response_model=Reply)
async def retry(access: Access) -> Response:
    """Go on with the last turn, if it failed, from where it stopped."""
    await access.check_retry()
    return json_response(await access.visible(await access.session.retry(deps=access.own_deps)))


@router.post(
    "/sessions/{session}/calls/{call_id}/approve",
    response_model=Reply,
    openapi_extra=parsing.request_body(schemas.ApprovalSchema, required=False),
)
async def approve(
    request: Request, context: Context, access: AccessWithBody, call_id: str
) -> Response:
    """Let a call run, with corrected arguments if they are given. For operators."""
    await access.check_call(call_id, is_approval=True)
    limit = context.json_limit("max_message_bytes")
    body = await parsing.read_optional_json(request, schemas.ApprovalSchema, limit)
    who = answering(access, body)
    return json_response(await access.session.approve(call_id, arguments=body.arguments, **who))


@router.post(
    "/sessions/{session}/calls/{call_id}/deny",
    response_model=Reply,
    openapi_extra=parsing.request_body(schemas.Denial, required=False),
)
async def deny(
    request: Request, context: Context, access: AccessWithBody, call_id: str
) -> Response:
    """Turn a call down. A client may do so only for a tool with `external="client"`."""
    await access.check_call(call_id)
    reason = context.widest_limit("max_message_bytes")
    limit = parsing.BodyLimit(min(context.max_body_bytes, reason.size), reason)
    body = await parsing.read_json(request, schemas.Denial, limit)
    denied = await access.session.deny(call_id, body.reason, **answering(access, body))
    return json_response(await access.visible(denied))


@router.post(
    "/sessions/{session}/calls/{call_id}/answer",
    response_model=Reply,
    openapi_extra=parsing.request_body(schemas.AnswerSchema),
)
async def answer(
    request: Request, context: Context, access: AccessWithBody, call_id: str
) -> Response:
    """Give the result that a call waits for. A client may, if its tool has `external="client"`."""
    await access.check_call(call_id)
    limit = context.json_limit("max_result_bytes")
    body = await parsing.read_json(request, schemas.AnswerSchema, limit)
    who = answering(access, body)
    given = await access.session.answer(call_id, body.result, then=body.then, **who)
    return json_response(await access.visible(given))


def answering(access: SessionAccess, body: schemas.Signed) -> dict[str, Any]:
    if body.by is not None and not access.rights.operator:
        raise HTTPException(403, "Only an operator may name who decides.")
    by = (access.rights.client or "token") if body.by is None else body.by
    return {"by": by, "deps": access.own_deps}


@router.get(
    "/sessions/{session}/files/{digest}",
    response_class=Response,
    responses={200: {"content": {_BYTES: {"schema": {"type": "string", "format": "binary"}}}}},
)
async def download(access: Access, digest: str) -> Response:
    """A file that came with a message of this session, or that a tool made in it."""
    file, data = await access.file(digest)
    name = "".join(c if c.isprintable() and c not in "/\\" else "_" for c in file.name[-200:])
    plain = re.sub(r"[^\w .()-]", "_", name, flags=re.ASCII)
    disposition = f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(name, safe='')}"
    # Under its own type, a page could load it as a script of this origin.
    return Response(data, media_type=_BYTES, headers={"Content-Disposition": disposition})


@router.get("/sessions", response_model=schemas.SessionsSchema)
async def sessions(
    context: Context,
    rights: RightsWithoutBody,
    client: Client,
    status: Status | None = None,
    limit: Limit = 100,
) -> Response:
    """The caller's sessions, last changed first. An operator gets everybody's."""
    shown = await visible_sessions(context.runtime, rights, client, status, limit)
    listed = [
        schemas.SessionSchema.model_construct(**each.unqualified()._asdict()) for each in shown
    ]
    return _json(schemas.SessionsSchema(sessions=listed))


@router.get("/pending", response_model=schemas.Waits)
async def pending(
    context: Context,
    rights: RightsWithoutBody,
    client: Client,
    kind: WaitKind | None = None,
    limit: Annotated[int | None, Query(ge=1, le=_LARGEST)] = None,
    after: Annotated[str | None, Query(description="The last `call_id` of a page.")] = None,
) -> Response:
    """The calls that the caller's sessions wait for, oldest first. An operator gets all."""
    query = PendingQuery(
        context.runtime.swarm.name, listed_client(rights, client), kind, tenant=rights.tenant
    )
    if not rights.operator:
        own = {e.id for e in await visible_sessions(context.runtime, rights, client, None, None)}
        query = query._replace(shows=own.__contains__)
    with context.runtime._store() as log:
        found = await pending_page(log, query, limit, after)
    visible = [schemas.visible_pending(each, rights) for each in found]
    return _json(schemas.Waits(pending=visible))


@router.get("/feed", name="feed", response_class=Response, responses={200: EVENTS})
async def events(
    context: Context,
    rights: RightsWithoutBody,
    after: Annotated[int, Query(ge=0, le=_LARGEST)] = 0,
    types: Annotated[str | None, Query(description="Names, with commas between them.")] = None,
    follow: Annotated[bool, Query(description="Whether to wait for new events.")] = True,
    last_event_id: LastEventId = None,
) -> Response:
    """All of the swarm's events as server-sent events, after a position. For operators."""
    if not rights.operator:
        raise HTTPException(403, "Only an operator may read the feed.")
    after = feed.position_of(last_event_id) if last_event_id else after
    items = namespace_of(context.runtime, rights).feed(after, TypeFilter.parse(types).names, follow)
    return streams.response(feed.encoded(items), context.metrics.streams)


@router.get("/openapi.json", include_in_schema=False, dependencies=[Depends(_refuse_unread)])
async def document(request: Request) -> Response:
    root = request.scope.get("root_path", "").rstrip("/")
    return JSONResponse(request.app.openapi() | ({"servers": [{"url": root}]} if root else {}))


@router.get("/health", response_model=schemas.Health, dependencies=[Depends(_refuse_unread)])
async def health(context: Context) -> Response:
    """Whether the runtime is open and its store can be read. It needs no token."""
    with context.runtime._store() as log:
        if log.lost.done():  # Others have taken this process for dead, though it can still read.
            raise RuntimeClosed(str(log.lost.result()))
        await log.heads(["health"])
    return _json(schemas.Health(status="ok"))


@router.get(
    "/metrics",
    name="metrics",
    response_class=Response,
    responses={200: {"content": {"text/plain": {"schema": {"type": "string"}}}}},
)
async def report(context: Context, rights: RightsWithoutBody) -> Response:
    """For Prometheus. Where there is a token or a hook, it takes an operator."""
    if not (rights.operator or context.authenticator.is_open):
        raise HTTPException(403, "Only an operator may read the metrics.")
    if rights.tenant is not None:
        raise HTTPException(403, "The metrics cover all tenants, so they are not given for one.")
    return Response(await context.metrics.report(context.runtime), media_type=metrics.MEDIA_TYPE)
