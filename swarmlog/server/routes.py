"""The routes. Their docstrings are the text of the OpenAPI document."""

import re
from contextlib import aclosing
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import quote, unquote

from fastapi import APIRouter, Depends, Header, Path, Query, Request, Response
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from swarmlog.events.errors import InvalidRequest, RuntimeClosed
from swarmlog.events.plain import well_formed
from swarmlog.projections.reply import Reply
from swarmlog.runtime import Runtime
from swarmlog.server import bodies, metrics, queries, shapes, streams
from swarmlog.server.callers import Door, Rights
from swarmlog.server.streams import Mark
from swarmlog.server.visit import Visit, seen_sessions

router = APIRouter(responses={"default": {"model": shapes.Failure, "description": "An error"}})

_LARGEST = 2**53
_PAGE_CHARS = 2**22
_BYTES = "application/octet-stream"
_EVENT = {
    "type": "object",
    "properties": {
        "id": {"type": "string"},
        "data": {"type": "string", "contentMediaType": bodies.JSON},
    },
}
_EVENTS = {"content": {streams.MEDIA_TYPE: {"schema": _EVENT}}}
_NOT_YET = {"model": shapes.Accepted, "description": "The message is stored"}
_OVER = {"description": "Last-Event-ID is that of the turn's last event"}


class Site(NamedTuple):
    runtime: Runtime
    door: Door
    metrics: metrics.Metrics
    max_body_bytes: int

    def most(self, setting: str) -> int:
        """The widest limit of any agent. The session holds a message to its own agent's."""
        swarm = self.runtime.swarm
        layers = [swarm.settings, *(each.settings for each in swarm.everyone.values())]
        return max(int(getattr(swarm.settings.under(each), setting)) for each in layers)


async def _site(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


Here = Annotated[Site, Depends(_site)]


async def _refuse_unread(request: Request) -> None:
    """For the routes that are open to anybody, which take nothing."""
    queries.check_query(request)
    await bodies.read_nothing(request)


async def _rights(
    request: Request, site: Here, _: Annotated[object, Depends(HTTPBearer(auto_error=False))]
) -> Rights:
    queries.watch_query(request)
    rights = await site.door.admit(request)
    request.state.is_operator = rights.operator
    queries.check_query(request)
    chosen = site.runtime.swarm.settings.given()  # Its default is for the terminal.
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


Who = Annotated[Rights, Depends(_rights)]
Id = Annotated[str, Depends(_id)]


async def _visit(site: Here, rights: Who, id: Id) -> Visit:
    return await Visit.to(site.runtime, rights, id)


async def _bodiless_visit(request: Request, visit: Annotated[Visit, Depends(_visit)]) -> Visit:
    await bodies.read_nothing(request)
    return visit


async def _bodiless_rights(request: Request, rights: Who) -> Rights:
    await bodies.read_nothing(request)
    return rights


async def _client(
    rights: Who,
    client: Annotated[str | None, Query(min_length=1, description="For operators.")] = None,
) -> str | None:
    if not rights.operator and client not in (None, rights.client):
        raise HTTPException(403, "Only an operator may name another client.")
    return client if rights.operator else rights.client


Visiting = Annotated[Visit, Depends(_bodiless_visit)]
Answering = Annotated[Visit, Depends(_visit)]
"""Its route reads the body, once it knows that the caller may answer the call."""
Asking = Annotated[Rights, Depends(_bodiless_rights)]
Client = Annotated[str | None, Depends(_client)]
Turn = Annotated[int, Path(ge=1, le=_LARGEST)]
Limit = Annotated[int, Query(ge=1, le=1000)]
Wait = Annotated[bool, Query(description="Whether to wait for the reply.")]
LastEventId = Annotated[str | None, Header(alias="Last-Event-ID")]
Status = Literal["running", "waiting", "done", "cancelled", "refused", "failed"]


def _json(value: BaseModel, status: int = 200) -> Response:
    return JSONResponse(well_formed(value.model_dump()), status)


def _reply(reply: Reply) -> Response:
    return JSONResponse(reply.model_dump(mode="json"))


@router.post(
    "/sessions/{session}/messages",
    response_model=Reply,
    responses={200: _EVENTS, 202: _NOT_YET, 204: _OVER},
    openapi_extra=bodies.described(shapes.NewMessage),
)
async def send(
    request: Request,
    site: Here,
    rights: Who,
    id: Id,
    client: Client,
    wait: Wait = True,
    key: Annotated[str | None, Header(alias="Idempotency-Key")] = None,
    last_event_id: LastEventId = None,
) -> Response:
    """Run a turn. With `Accept: text/event-stream`, the answer is the turn's stream."""
    mark = Mark.read(last_event_id) if last_event_id else None
    if mark and key is None:
        raise InvalidRequest("Without its Idempotency-Key, the message would be sent again.")
    visit = await Visit.to(site.runtime, rights, id, client, new=True)
    limits = site.most("max_message_bytes"), site.max_body_bytes
    message, files = await bodies.read_message(request, *limits)
    keywords = {"key": key, "on_busy": message.on_busy, "files": files or None}
    is_streamed = wait and streams.MEDIA_TYPE in request.headers.get("accept", "").lower()
    if wait and not is_streamed:
        return _reply(await visit.send(message.text, **keywords))
    accepted = await visit.accept(message.text, is_streamed, **keywords)
    turn = accepted.turn
    if is_streamed:
        mark = mark if mark and mark.turn == turn else Mark(turn)
        response = streams.stream(visit, accepted, mark, site.metrics.streams)
    else:
        response = _json(shapes.Accepted(session=id, turn=turn), 202)
    root = quote(request.scope.get("root_path", ""))
    response.headers["Location"] = f"{root}/sessions/{quote(id, safe='')}/turns/{turn}"
    return response


@router.get("/sessions/{session}/messages", response_model=shapes.Messages)
async def history(
    visit: Visiting, after: Annotated[int, Query(ge=0, le=_LARGEST)] = 0, limit: Limit = 1000
) -> Response:
    """The conversation, oldest first. While there is `more`, ask `after` the last `seq`."""
    page: list[shapes.Message] = []
    chars = 0
    async with aclosing(visit.messages(after)) as messages:
        async for message in messages:
            if len(page) == limit or chars > _PAGE_CHARS:
                return _json(shapes.Messages(messages=page, more=True))
            page.append(message)
            chars += len(message.text)
    return _json(shapes.Messages(messages=page, more=False))


@router.get("/sessions/{session}/turns/{turn}", response_model=Reply, responses={202: _NOT_YET})
async def reply(visit: Visiting, turn: Turn, wait: Wait = True) -> Response:
    """A turn's reply, once it has ended or waits."""
    accepted = await visit.turn(turn)
    if not wait and await visit.is_running(turn):
        return _json(shapes.Accepted(session=visit.session.id, turn=turn), 202)
    return _reply(await visit.reply_to(accepted))


@router.get(
    "/sessions/{session}/turns/{turn}/stream",
    response_class=Response,
    responses={200: _EVENTS, 204: _OVER},
)
async def stream(
    request: Request, site: Here, rights: Who, id: Id, turn: Turn, last_event_id: LastEventId = None
) -> Response:
    """A turn as server-sent events, from its start or after `Last-Event-ID`."""
    mark = Mark.read(last_event_id) if last_event_id else Mark(turn)
    if mark.turn != turn:
        raise InvalidRequest(f"That Last-Event-ID is from turn {mark.turn}, not {turn}.")
    try:
        visit = await Visit.to(site.runtime, rights, id)
        await bodies.read_nothing(request)
        return streams.stream(visit, await visit.turn(turn), mark, site.metrics.streams)
    except RuntimeClosed:  # At an error status, an EventSource would give up for good.
        return Response(streams.RETRY, media_type=streams.MEDIA_TYPE)


@router.post("/sessions/{session}/cancel", response_model=Reply)
async def cancel(visit: Visiting) -> Response:
    """Stop the current turn."""
    return _reply(await visit.seen(await visit.session.cancel()))


@router.post("/sessions/{session}/retry", response_model=Reply)
async def retry(visit: Visiting) -> Response:
    """Go on with the last turn, if it failed, from where it stopped."""
    await visit.check_retry()
    return _reply(await visit.seen(await visit.session.retry(deps=visit.own_deps)))


@router.post("/sessions/{session}/calls/{call_id}/approve", response_model=Reply)
async def approve(request: Request, visit: Answering, call_id: str) -> Response:
    """Let a call run. For operators."""
    await visit.check_call(call_id, is_approval=True)
    await bodies.read_nothing(request)
    return _reply(await visit.session.approve(call_id, **_answering(visit)))


@router.post(
    "/sessions/{session}/calls/{call_id}/deny",
    response_model=Reply,
    openapi_extra=bodies.described(shapes.Denial, required=False),
)
async def deny(request: Request, site: Here, visit: Answering, call_id: str) -> Response:
    """Turn a call down. A client may do so only for a tool with `external="client"`."""
    await visit.check_call(call_id)
    limit = min(site.max_body_bytes, site.most("max_message_bytes"))
    reason = (await bodies.read_json(request, shapes.Denial, limit)).reason
    return _reply(await visit.seen(await visit.session.deny(call_id, reason, **_answering(visit))))


@router.post(
    "/sessions/{session}/calls/{call_id}/answer",
    response_model=Reply,
    openapi_extra=bodies.described(shapes.Answer),
)
async def answer(request: Request, site: Here, visit: Answering, call_id: str) -> Response:
    """Give the result that a call waits for. A client may, if its tool has `external="client"`."""
    await visit.check_call(call_id)
    limit = min(site.max_body_bytes, bodies.json_room(site.most("max_result_bytes")))
    result = (await bodies.read_json(request, shapes.Answer, limit)).result
    given = await visit.session.answer(call_id, result, **_answering(visit))
    return _reply(await visit.seen(given))


def _answering(visit: Visit) -> dict[str, Any]:
    return {"by": visit.rights.client or "token", "deps": visit.own_deps}


@router.get(
    "/sessions/{session}/files/{digest}",
    response_class=Response,
    responses={200: {"content": {_BYTES: {"schema": {"type": "string", "format": "binary"}}}}},
)
async def download(visit: Visiting, digest: str) -> Response:
    """A file that came with a message of this session, or that a tool made in it."""
    file, data = await visit.file(digest)
    name = "".join(c if c.isprintable() and c not in "/\\" else "_" for c in file.name[-200:])
    plain = re.sub(r"[^\w .()-]", "_", name, flags=re.ASCII)
    disposition = f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(name, safe='')}"
    # Under its own type, a page could load it as a script of this origin.
    return Response(data, media_type=_BYTES, headers={"Content-Disposition": disposition})


@router.get("/sessions", response_model=shapes.Sessions)
async def sessions(
    site: Here, rights: Asking, client: Client, status: Status | None = None, limit: Limit = 100
) -> Response:
    """The caller's sessions, last changed first. An operator gets everybody's."""
    shown = await seen_sessions(site.runtime, rights, client, status, limit)
    listed = [shapes.Session.model_construct(**each._asdict()) for each in shown]
    return _json(shapes.Sessions(sessions=listed))


@router.get("/pending", response_model=shapes.Waits)
async def pending(site: Here, rights: Asking, client: Client) -> Response:
    """The calls that the caller's sessions wait for, oldest first. An operator gets all."""
    found = await site.runtime.pending(client=client)
    if not rights.operator:
        own = {
            each.id for each in await seen_sessions(site.runtime, rights, client, "waiting", None)
        }
        found = [each for each in found if each.session in own]
    seen = [shapes.seen_pending(each, rights) for each in found]
    return _json(shapes.Waits(pending=seen))


@router.get("/openapi.json", include_in_schema=False, dependencies=[Depends(_refuse_unread)])
async def document(request: Request) -> Response:
    root = request.scope.get("root_path", "").rstrip("/")
    return JSONResponse(request.app.openapi() | ({"servers": [{"url": root}]} if root else {}))


@router.get("/health", response_model=shapes.Health, dependencies=[Depends(_refuse_unread)])
async def health(site: Here) -> Response:
    """Whether the runtime is open and its store can be read. It needs no token."""
    with site.runtime._store() as log:
        await log.heads(["health"])
    return _json(shapes.Health(status="ok"))


@router.get(
    "/metrics",
    name="metrics",
    response_class=Response,
    responses={200: {"content": {"text/plain": {"schema": {"type": "string"}}}}},
)
async def report(site: Here, rights: Asking) -> Response:
    """For Prometheus. Where there is a token or a hook, it takes an operator."""
    if not (rights.operator or site.door.is_open):
        raise HTTPException(403, "Only an operator may read the metrics.")
    return Response(await site.metrics.report(site.runtime), media_type=metrics.MEDIA_TYPE)
