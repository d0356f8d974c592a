"""The routes for notices and timers. Only operators may use them: the model trusts a notice."""

from datetime import datetime
from urllib.parse import unquote

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from swarmlog.definitions.timer import Timer
from swarmlog.events.errors import InvalidRequest
from swarmlog.projections.reply import Reply
from swarmlog.server import parsing, routes, schemas
from swarmlog.server.access import SessionAccess
from swarmlog.server.routes import Access, CallerRights, Client, Context, Id, Key, json_response


class NewNotice(schemas.Body):
    text: str


class NewTimer(schemas.Body):
    text: str
    after: float | None = Field(None, description="Seconds from now.")
    at: str | None = Field(None, description="ISO 8601, with Z or an offset.")
    key: str | None = None
    cancel_on_message: bool = False


class Timers(BaseModel):
    timers: list[Timer]


_ACTIONS = "send notices, or see and change timers"

router = APIRouter(responses=routes.router.responses)


@router.post(
    "/sessions/{session}/notices",
    response_model=Reply,
    openapi_extra=parsing.request_body(NewNotice),
)
async def notify(
    request: Request,
    context: Context,
    rights: CallerRights,
    id: Id,
    client: Client,
    key: Key = None,
) -> Response:
    """Tell the agent something, in the running turn or in a new one. For operators."""
    access = await SessionAccess.to(context.runtime, rights, id, client, new=True)
    access.check_operator(_ACTIONS)
    notice = await parsing.read_json(request, NewNotice, context.json_limit("max_message_bytes"))
    return json_response(await access.session.notify(notice.text, key, deps=access.own_deps))


@router.post(
    "/sessions/{session}/timers", response_model=Timer, openapi_extra=parsing.request_body(NewTimer)
)
async def schedule(
    request: Request, context: Context, rights: CallerRights, id: Id, client: Client
) -> Response:
    """Have the agent told something later. The same key replaces a timer. For operators."""
    access = await SessionAccess.to(context.runtime, rights, id, client, new=True)
    access.check_operator(_ACTIONS)
    asked = await parsing.read_json(request, NewTimer, context.json_limit("max_message_bytes"))
    try:
        at = None if asked.at is None else datetime.fromisoformat(asked.at)
    except ValueError:
        raise InvalidRequest("The field 'at' must be a time like 2027-01-31T09:00:00Z.") from None
    given = asked.text, asked.after, at, asked.key, asked.cancel_on_message
    return json_response(await access.session.schedule(*given))


@router.get("/sessions/{session}/timers", response_model=Timers)
async def timers(access: Access) -> Response:
    """The pending timers, earliest first. For operators."""
    access.check_operator(_ACTIONS)
    return json_response(Timers(timers=await access.session.timers()))


@router.delete("/sessions/{session}/timers/{key}", status_code=204)
async def unschedule(access: Access, key: str) -> Response:
    """Cancel a timer, if it is pending. For operators."""
    access.check_operator(_ACTIONS)
    await access.session.unschedule(unquote(key))
    return Response(status_code=204)
