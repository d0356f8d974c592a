"""The routes that replace a turn or rate one. Their docstrings are in the OpenAPI document."""

from typing import Any

from fastapi import APIRouter, Request, Response
from starlette.exceptions import HTTPException

from swarmlog.actors.requests import LAST_MESSAGE
from swarmlog.projections.reply import Reply
from swarmlog.sending import as_edit
from swarmlog.server import parsing, routes, schemas
from swarmlog.server.access import SessionAccess
from swarmlog.server.routes import AccessWithBody, Context, Key, LastEventId, Turn, Wait

router = APIRouter(responses=routes.router.responses)


class Edit(schemas.Body):
    text: str
    metadata: dict[str, Any] | None = None


class Feedback(schemas.Body):
    score: float
    comment: str | None = None
    by: str | None = None


@router.post("/sessions/{session}/regenerate", response_model=Reply, responses=routes.SENT)
async def regenerate(
    request: Request,
    context: Context,
    rights: routes.CallerRights,
    id: routes.Id,
    client: routes.Client,
    wait: Wait = True,
    key: Key = None,
    last_event_id: LastEventId = None,
) -> Response:
    """Answer the last message again. The answer comes as that to a new message does."""
    return await _replace(request, context, rights, id, client, None, wait, key, last_event_id)


@router.post(
    "/sessions/{session}/turns/{turn}/edit",
    response_model=Reply,
    responses=routes.SENT,
    openapi_extra=parsing.request_body(Edit),
)
async def edit(
    request: Request,
    context: Context,
    rights: routes.CallerRights,
    id: routes.Id,
    client: routes.Client,
    turn: Turn,
    wait: Wait = True,
    key: Key = None,
    last_event_id: LastEventId = None,
) -> Response:
    """Replace a turn's message, drop the turns after it, and answer."""
    return await _replace(request, context, rights, id, client, turn, wait, key, last_event_id)


@router.post(
    "/sessions/{session}/turns/{turn}/feedback",
    response_model=Feedback,
    openapi_extra=parsing.request_body(Feedback),
)
async def feedback(
    request: Request, context: Context, access: AccessWithBody, turn: Turn
) -> Feedback:
    """Rate a turn from 0 to 1. Only an operator may name who rates it."""
    await access.turn(turn)
    body = await parsing.read_json(request, Feedback, context.json_limit("max_message_bytes"))
    rights = access.rights
    if not rights.operator and body.by not in (None, rights.client):
        raise HTTPException(403, "Only an operator may rate in another's name.")
    by = (rights.client or "token") if body.by is None else body.by
    await access.session.feedback(turn, body.score, body.comment, by)
    return Feedback(score=body.score, by=by)


async def _replace(
    request: Request,
    context: routes.ServerContext,
    rights: routes.CallerRights,
    id: str,
    client: str | None,
    turn: int | None,
    wait: bool,
    key: str | None,
    last_event_id: str | None,
) -> Response:
    """Replace a turn by the body's message or, with no turn, answer the last message again."""
    position = routes.resumed_at(last_event_id, key)
    # The session must exist, and an operator must name its client as for a new message.
    await SessionAccess.to(context.runtime, rights, id, client)
    access = await SessionAccess.to(context.runtime, rights, id, client, new=True)
    if turn is None:
        await parsing.read_nothing(request)
        text, keywords = "", as_edit(LAST_MESSAGE, {"key": key})
    else:
        await access.turn(turn)
        body = await parsing.read_json(request, Edit, context.json_limit("max_message_bytes"))
        text, keywords = body.text, as_edit(turn, {"key": key, "metadata": body.metadata})
    return await routes.run_turn(request, context, access, text, keywords, wait, position)
